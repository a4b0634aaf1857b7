"""What a sandboxed Action can and cannot do. Each guard is tried on something that the test made."""

import contextlib
import ctypes
import fcntl
import os
import pickle
import queue
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

import jido_actors as jido
from jido_actors._worker.sandbox import syscalls
from jido_actors._worker.sandbox.broker import MOST_PROCESSES, MOST_THREADS
from jido_actors._worker.sandbox.warden import LARGEST_FILE
from jido_actors.errors import ConfigurationError
from tests.containment.probes import attempt
from tests.support import PATIENCE, eventually, is_alive, output_of, run_script, start_script


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def changes_to(path):
    return lambda: {
        "write": attempt(open, path, "ab", 0),
        "truncate": attempt(os.truncate, path, 0),
        "chmod": attempt(os.chmod, path, 0o777),
        "chown": attempt(os.chown, path, -1, -1),
        "utime": attempt(os.utime, path, (0, 0)),
        "xattr": attempt(os.setxattr, path, "user.mark", b"x"),
        "link": attempt(os.link, path, "mine"),
        "rename": attempt(os.rename, path, "mine"),
        "unlink": attempt(os.unlink, path),
        "chmod by a link": attempt(lambda: (os.symlink(path, "link"), os.chmod("link", 0o777))),
        "fchmod": attempt(lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o777)),
        "futimens": attempt(lambda: os.utime(os.open(path, os.O_RDONLY))),
    }


def test_an_unlisted_file_can_be_neither_read_nor_changed(sandboxed, project):
    path = project("data.txt", "kept")
    before = path.stat()
    assert "allowed" not in jido.run(changes_to(path)).unwrap().values()
    reads = jido.run(lambda: [attempt(path.read_text), attempt(os.listdir, path.parent)])
    assert reads == jido.Ok(["EACCES", "EACCES"])
    assert path.stat() == before


def test_listed_paths_give_what_they_say(supervise, project):
    source, single, out = project("in/a.txt", "a"), project("single.txt", "b"), project("out/old.txt").parent
    supervise(sandbox=jido.Sandbox(read=["in", single], write="out"))
    before = source.stat()
    assert "allowed" not in jido.run(changes_to(source)).unwrap().values()
    assert jido.run(lambda: (out / "new.txt").write_text(source.read_text() + single.read_text()))
    assert (out / "new.txt").read_text() == "ab"
    assert source.stat().st_ctime_ns == before.st_ctime_ns


def test_a_listed_path_may_be_made_anew_but_not_turned_into_a_link(supervise, project, tmp_path):
    inner = project("out/inner/old.txt").parent
    supervise(sandbox=jido.Sandbox(write=["out"], read=[inner, project("in/a.txt").parent]))
    assert jido.run(lambda: 1)
    shutil.rmtree("in")
    anew = project("in/b.txt", "b")
    assert jido.run(lambda: anew.read_text()) == jido.Ok("b")
    assert jido.run(lambda: (shutil.rmtree(inner), inner.symlink_to(tmp_path)))
    assert "has become a link" in jido.run(lambda: (tmp_path / "secret.txt").read_text()).error.message


def test_copying_keeps_modes_and_times_but_makes_nothing_set_user_id(supervise, project, tmp_path):
    source, out = project("in/deep/tool.sh", "#!/bin/sh\necho ran"), project("out/old.txt").parent
    source.chmod(0o750)
    os.utime(source, (1000, 2000))
    supervise(sandbox=jido.Sandbox(read=["in"], write=["out"]))

    def copy():
        shutil.copytree(tmp_path / "in", "tree")
        shutil.move("tree", out)
        subprocess.run(["cp", "-p", source, out / "by_cp"], check=True)
        os.chmod(out / "old.txt", 0o4755)
        attempt(os.open, out / "made", os.O_CREAT, 0o4755)
        return subprocess.check_output([out / "tree/deep/tool.sh"])

    assert jido.run(copy) == jido.Ok(b"ran\n")
    for copied in (out / "tree/deep/tool.sh", out / "by_cp"):
        assert (copied.stat().st_mode & 0o7777, copied.stat().st_mtime) == (0o750, 2000)
    assert not any(path.stat().st_mode & 0o6000 for path in out.iterdir())


def test_any_owners_id_gets_an_answer(sandboxed):
    def give_away():
        Path("mine").touch()
        return [attempt(os.chown, "mine", owner, -1) for owner in (-1, os.getuid(), 2**31, 2**32 - 2)]

    assert jido.run(give_away) == jido.Ok(["allowed", "allowed", "EPERM", "EPERM"])


def test_a_readable_file_cannot_be_leased(supervise, project):
    path = project("in/a.txt")
    supervise(sandbox=jido.Sandbox(read=["in"]))
    lease = jido.run(
        lambda: attempt(fcntl.fcntl, os.open(path, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)
    )
    assert lease == jido.Ok("EPERM")


def test_ordinary_work_works(sandboxed):
    async def work():
        import asyncio
        import sqlite3
        import zoneinfo

        import numpy

        os.nice(1)
        with tempfile.TemporaryDirectory() as folder:
            database = sqlite3.connect(f"{folder}/db")
            database.executescript("create table t (n); insert into t values (1)")
            database.close()
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", "import json, msgpack")
        sorted_text = subprocess.check_output("echo b a | tr ' ' '\\n' > $(mktemp) && sort tmp.*", shell=True)
        product = await asyncio.to_thread(lambda: numpy.eye(300) @ numpy.ones(300))
        return await child.wait(), sorted_text, int(product.sum()), zoneinfo.ZoneInfo("Asia/Tokyo").key

    assert jido.run(work) == jido.Ok((0, b"a\nb\n", 300, "Asia/Tokyo"))


def test_a_childs_end_does_not_fail_a_shells_next_fork(supervise):
    """The template is stopped, so the fork is still waiting for its answer when the signal comes."""
    supervise(sandbox=jido.Sandbox())

    def run_shell(context: jido.Context):
        os.mkfifo("cue")
        shell = subprocess.Popen(
            "echo; read _ < cue; (exit 0) | (exit 7)", shell=True, stdout=subprocess.PIPE
        )
        shell.stdout.readline()
        context.emit((os.getppid(), shell.pid, os.path.abspath("cue")))
        shell.communicate()
        return shell.returncode

    handle = jido.run_async(run_shell, reply_to=(mailbox := queue.Queue()))
    template, shell, cue = mailbox.get(timeout=PATIENCE).value
    os.kill(template, signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(template).status() == psutil.STATUS_STOPPED)
        Path(cue).write_text("\n")
        births = {str(syscalls.number_of(name)) for name in syscalls.BIRTHS}
        eventually(lambda: Path(f"/proc/{shell}/syscall").read_text().split()[0] in births)
        switches = psutil.Process(shell).num_ctx_switches()
        os.kill(shell, signal.SIGCHLD)
        eventually(lambda: not is_alive(shell) or psutil.Process(shell).num_ctx_switches() != switches)
    finally:
        os.kill(template, signal.SIGCONT)
    assert jido.wait(handle, PATIENCE) == jido.Ok(7)


def test_a_run_inside_an_action_works(sandboxed):
    assert jido.run(lambda: jido.run(lambda n: n + 1, {"n": 1}).unwrap()) == jido.Ok(2)


def test_each_call_has_its_own_process_and_temporary_directory(sandboxed):
    def hold(context: jido.Context):
        Path("mine").write_text("x")
        context.emit((os.getpid(), tempfile.gettempdir()))
        time.sleep(PATIENCE)

    handle = jido.run_async(hold, reply_to=(mailbox := queue.Queue()))
    pid, folder = mailbox.get(timeout=PATIENCE).value
    other = jido.run(lambda: (attempt(open, f"{folder}/mine"), attempt(os.kill, pid, 0), os.listdir()))
    assert other == jido.Ok(("EACCES", "EPERM", []))
    assert os.listdir(folder) == ["mine"]
    jido.cancel(handle)
    assert not os.path.exists(folder)


def test_an_awkward_temporary_directory_is_removed_and_its_links_are_not_followed(sandboxed, project):
    kept = project("kept/file.txt")

    def litter():
        top = os.getcwd()
        os.symlink(kept.parent, "link")
        os.mkdir("locked", 0)
        for _ in range(1100):
            os.mkdir("deep" * 2)
            os.chdir("deep" * 2)
        os.chmod(top, 0)
        return top

    folder = jido.run(litter).unwrap()
    eventually(lambda: not os.path.exists(folder))
    assert kept.exists()


@pytest.mark.parametrize("victim", ["host", "template"])
def test_the_temporary_directory_goes_when_a_process_above_is_killed(tmp_path, victim):
    source = """
        import os, time, jido_actors as jido

        def hold():
            open("file", "w").close()
            print(os.getppid(), os.getcwd())
            time.sleep(60)

        assert not jido.run(hold, supervisor=jido.Supervisor(sandbox=jido.Sandbox()))
    """
    with start_script(tmp_path, source) as host:
        template, folder = host.stdout.readline().split()
        os.kill(host.pid if victim == "host" else int(template), signal.SIGKILL)
        eventually(lambda: not os.path.exists(os.path.dirname(folder)))


def test_a_template_that_cannot_start_leaves_no_directory(supervise, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    supervise(sandbox=jido.Sandbox(env={"PYTHONHOME": str(tmp_path)}), stderr=subprocess.DEVNULL)
    assert type(jido.run(lambda: 1).error) is ConfigurationError
    eventually(lambda: not os.listdir(tmp_path))


def test_only_the_given_variables_are_there_even_in_memory(supervise, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", secret := os.urandom(16).hex())
    supervise(sandbox=jido.Sandbox(env={"MODE": "safe"}))

    def show(context: jido.Context):
        context.emit((os.getpid(), dict(os.environ)))
        time.sleep(PATIENCE)

    handle = jido.run_async(show, reply_to=(mailbox := queue.Queue()))
    pid, environment = mailbox.get(timeout=PATIENCE).value
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
        spans = [[int(end, 16) for end in row[0].split("-")] for row in rows if row[1].startswith("rw")]
        held = b"".join(os.pread(memory.fileno(), end - start, start) for start, end in spans)
    jido.cancel(handle)
    assert (environment, b"MODE=safe" in held, secret.encode() in held) == ({"MODE": "safe"}, True, False)


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
def test_only_the_internet_is_reachable_and_only_if_allowed(supervise, network, kind):
    with tempfile.TemporaryDirectory() as folder:
        supervise(sandbox=jido.Sandbox(network=network, write=[folder]))
        places = [
            (socket.AF_INET, ("127.0.0.1", 0), network),
            (socket.AF_UNIX, f"{folder}/socket", False),
            (socket.AF_UNIX, f"\0{folder}", False),
        ]

        def reach(family, address):
            directly = attempt(lambda: socket.socket(family, kind).connect(address))
            return directly, attempt(lambda: socket.socketpair(family, kind)[0].connect(address))

        for family, address, is_open in places:
            with socket.socket(family, kind) as listener:
                listener.bind(address)
                if kind == socket.SOCK_STREAM:
                    listener.listen()
                found = jido.run(reach, {"family": family, "address": listener.getsockname()}).unwrap()
                assert (found[0], found[1] != "allowed") == ("allowed" if is_open else "EPERM", True)


def test_another_process_can_be_neither_signalled_nor_inspected(sandboxed, bystander):
    pid = bystander.pid

    def meddle():
        return {
            "kill": attempt(os.kill, pid, signal.SIGKILL),
            "pidfd": attempt(lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGKILL)),
            "environ": attempt(open, f"/proc/{pid}/environ"),
            "cmdline": attempt(open, f"/proc/{pid}/cmdline"),
            "cwd": attempt(os.readlink, f"/proc/{pid}/cwd"),
            "prlimit": attempt(resource.prlimit, pid, resource.RLIMIT_NOFILE, (1, 1)),
            "nice": attempt(os.setpriority, os.PRIO_PROCESS, pid, 19),
            "affinity": attempt(os.sched_setaffinity, pid, {0}),
            "ptrace": ctypes.CDLL(None).ptrace(16, pid, 0, 0) or "allowed",
        }

    assert "allowed" not in jido.run(meddle).unwrap().values()
    assert bystander.poll() is None


def test_it_has_no_capabilities_and_a_program_gains_none(sandboxed):
    def start(context: jido.Context):
        context.emit([os.getpid(), subprocess.Popen(["sleep", "60"]).pid])
        time.sleep(PATIENCE)

    handle = jido.run_async(start, reply_to=(mailbox := queue.Queue()))
    for pid in mailbox.get(timeout=PATIENCE).value:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        assert [int(status[field], 16) for field in ("CapEff", "CapPrm", "NoNewPrivs")] == [0, 0, 1]
    jido.cancel(handle)


def test_processes_and_threads_are_limited_at_any_one_time(sandboxed):
    def crowd():
        for _ in range(MOST_PROCESSES + 5):
            subprocess.run(["true"], check=True)
        pids = []
        while len(pids) < MOST_PROCESSES + 5:
            if attempt(lambda: pids.append(os.posix_spawn("/bin/sleep", ["sleep", "60"], {}))) == "EAGAIN":
                break
        threading.stack_size(1 << 16)
        try:
            for _ in range(MOST_THREADS):
                threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        except RuntimeError:
            return pids, threading.active_count()

    pids, threads = jido.run(crowd).unwrap()
    assert (len(pids) + 1, len(pids) + threads) == (MOST_PROCESSES, MOST_THREADS)
    assert not any(map(is_alive, pids))


def test_file_size_is_limited(sandboxed):
    def grow():
        descriptor = os.open("sparse", os.O_CREAT | os.O_WRONLY)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_FSIZE, (2 * LARGEST_FILE,) * 2)
        return [attempt(os.pwrite, descriptor, b"x", at) for at in (LARGEST_FILE - 1, LARGEST_FILE)]

    assert jido.run(grow) == jido.Ok(["allowed", "EFBIG"])


def test_output_arrives_but_the_hosts_file_is_out_of_reach(supervise, tmp_path):
    with open(tmp_path / "log", "w+") as log:
        print("earlier", file=log, flush=True)
        supervise(sandbox=jido.Sandbox(), stdout=log, stderr=subprocess.STDOUT)

        def tamper():
            print("x" * 200_000)
            print("last", file=sys.stderr)
            return [attempt(os.pread, 1, 7, 0), attempt(os.ftruncate, 1, 0), attempt(os.lseek, 1, 0, 0)]

        assert "allowed" not in jido.run(tamper).unwrap()
    assert (tmp_path / "log").read_text().split() == ["earlier", "x" * 200_000, "last"]


def test_output_that_nobody_reads_holds_up_no_other_call(supervise):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as sink:
        supervise(sandbox=jido.Sandbox(), stdout=sink)

        def flood(context: jido.Context):
            print("x" * 100_000)
            context.emit("more than the host's pipe holds")
            print("x" * 1_000_000)

        handle = jido.run_async(flood, reply_to=(mailbox := queue.Queue()))
        mailbox.get(timeout=PATIENCE)
        assert jido.run(lambda: 1) == jido.Ok(1)
        jido.cancel(handle)


def test_the_initializer_is_sandboxed_and_a_preloaded_modules_files_are_not_passed_on(supervise, project):
    secret = str(project("key.txt", "hunter2"))
    project("warmed.py", f"import os; key = os.open({secret!r}, os.O_RDONLY)")

    def initializer():
        sys.modules["warmed"].seen = attempt(open, secret)

    supervise(sandbox=jido.Sandbox(), preload=["warmed"], initializer=initializer)
    found = jido.run(lambda: (sys.modules["warmed"].seen, os.read(sys.modules["warmed"].key, 9)))
    assert found == jido.Ok(("EACCES", b""))


def test_calls_leave_nothing_in_the_template(sandboxed):
    template = psutil.Process(jido.run(lambda: os.getppid()).unwrap())

    def held():
        return template.num_fds() - 8 * len(template.children())  # At most so many for each spare.

    before = template.num_fds()
    for _ in range(40):
        assert jido.run(lambda: print(end="") or Path("file").touch())
    eventually(lambda: held() <= before and len(os.listdir(template.cwd())) <= len(template.children()))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("import landlockpy; landlockpy.abi_version = lambda: 5", "needs Landlock ABI 6"),
        ("import landlockpy; landlockpy.abi_version = lambda: 0", "this kernel has none"),
        ("import sys; sys.modules['pyseccomp'] = None", "jido-actors[sandbox]"),
    ],
)
def test_a_sandbox_that_cannot_be_enforced_is_refused(tmp_path, fault, message):
    source = f"""
        {fault}
        import jido_actors as jido
        try:
            jido.Supervisor(sandbox=jido.Sandbox())
        except jido.errors.ConfigurationError as error:
            print(error)
    """
    assert message in run_script(tmp_path, source)


def test_nothing_runs_if_the_template_cannot_build_the_sandbox(supervise, project):
    project("old_kernel.py", "import landlockpy; landlockpy.abi_version = lambda: 5")
    supervise(sandbox=jido.Sandbox(), preload=["old_kernel"])
    error = jido.run(lambda: 1).error
    assert type(error) is ConfigurationError and "Landlock ABI 6" in error.message


@pytest.mark.parametrize(
    "make",
    [
        lambda: jido.Sandbox(read=[1]),
        lambda: jido.Sandbox(write=[""]),
        lambda: jido.Sandbox(read=[f"{number:060}" for number in range(1200)]),
        lambda: jido.Sandbox(network="no"),
        lambda: jido.Sandbox(env=["PATH"]),
        lambda: jido.Sandbox(env={"A": 1}),
        lambda: jido.Supervisor(sandbox=True),
        lambda: jido.Supervisor(sandbox=jido.Sandbox(), max_calls_per_worker=2),
        lambda: jido.Supervisor(sandbox=jido.Sandbox(read=["no such directory"])),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(ConfigurationError):
        make()


def test_a_sandbox_is_a_value_that_does_not_show_its_variables():
    sandbox = jido.Sandbox(read=["."], env={"TOKEN": "hunter2"})
    assert pickle.loads(pickle.dumps(sandbox)) == sandbox
    assert "TOKEN" in repr(sandbox) and "hunter2" not in repr(sandbox)


def test_without_a_sandbox_its_code_is_not_loaded(tmp_path):
    source = """
        import sys, jido_actors as jido
        def loaded():
            return [name for name in sys.modules if name in ("landlockpy", "pyseccomp") or "sandbox" in name]
        assert loaded() == jido.run(loaded).unwrap()
        print(*loaded())
    """
    names = output_of(start_script(tmp_path, source)).split()
    assert names == ["jido_actors._supervisor.sandbox", "jido_actors._supervisor.sandbox.policy"]
