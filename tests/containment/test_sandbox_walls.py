"""What a sandboxed Action can and cannot do. Each guard is tried on something that the test made.

Every test runs once for each version of Landlock that the sandbox tells apart, and that this kernel has.
"""

import contextlib
import ctypes
import fcntl
import functools
import os
import queue
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from pathlib import Path

import landlockpy
import psutil
import pytest

import jido_actors as jido
from jido_actors._child.sandbox.broker import LARGEST_FILE, MOST_PROCESSES, MOST_THREADS
from jido_actors._sandbox import kernel, syscalls
from tests.containment import old_kernel
from tests.containment.probes import attempt, system_call
from tests.support import PATIENCE, eventually, is_alive


@pytest.fixture(scope="module", params=range(1, kernel.SIGNAL_ABI + 1), ids="abi{}".format)
def abi(request):
    if request.param > landlockpy.abi_version():
        pytest.skip("this kernel's Landlock is older")
    return request.param


@pytest.fixture(scope="module")
def as_old_kernel(abi, tmp_path_factory):
    """What to preload. The last round has the kernel as it is."""
    if abi == kernel.landlock_abi():
        yield []
        return
    folder = tmp_path_factory.mktemp("kernel")
    (folder / f"abi_{abi}.py").write_text(f"{Path(old_kernel.__file__).read_text()}\npretend({abi})")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield [f"abi_{abi}"]


@pytest.fixture(scope="module")
def closed_sandbox(as_old_kernel):
    with jido.Supervisor(sandbox=jido.Sandbox(), preload=as_old_kernel, call_timeout=60) as supervisor:
        yield supervisor


@pytest.fixture
def supervise(supervise, as_old_kernel):
    return lambda preload=(), **options: supervise(preload=[*as_old_kernel, *preload], **options)


@pytest.fixture
def bystander():
    """It blocks signals, so that any which reaches it stays there to be seen."""
    block = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, signal.valid_signals())
    with subprocess.Popen(["sleep", "600"], process_group=0, preexec_fn=block) as process:
        yield process
        process.kill()


def changes_to(path):
    return lambda: {
        "write": attempt(open, path, "ab", 0),
        "truncate": attempt(os.truncate, path, 0),
        "truncate by a link": attempt(lambda: (os.symlink(path, "short"), os.truncate("short", 0))),
        "open to read, truncating": attempt(os.open, path, os.O_RDONLY | os.O_TRUNC),
        "open for neither, truncating": attempt(os.open, path, os.O_ACCMODE | os.O_TRUNC),
        "open for neither": attempt(os.open, path, os.O_ACCMODE),
        "ftruncate": attempt(lambda: os.ftruncate(os.open(path, os.O_RDONLY), 0)),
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


def test_its_own_files_can_be_truncated_and_moved(sandboxed, abi):
    def rearrange():
        os.mkdir("inner")
        Path("a").write_text("hello")
        os.truncate("a", 2)
        refusals = [attempt(os.truncate, "a", size) for size in (-1, LARGEST_FILE + 1)]
        os.rename("a", "b")
        shutil.move("b", "inner/c")
        across = [attempt(os.link, "inner/c", "d"), attempt(os.rename, "inner/c", "e")]
        return Path("inner/c" if abi == 1 else "e").read_text(), refusals, across

    across = "EXDEV" if abi == 1 else "allowed"
    assert jido.run(rearrange) == jido.Ok(("he", ["EINVAL", "EFBIG"], [across, across]))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Path.copy is new in 3.14")
def test_pathlib_can_copy_and_move(sandboxed):
    def rearrange():
        os.mkdir("inner")
        Path("a").write_text("hello")
        return Path("a").copy("b", preserve_metadata=True).move("inner/c").read_text()

    assert jido.run(rearrange) == jido.Ok("hello")


def test_a_listed_terminal_cannot_be_controlled(supervise):
    ours, theirs = os.openpty()
    with open(ours), open(theirs):
        path, before = os.ttyname(theirs), (termios.tcgetattr(theirs), termios.tcgetwinsize(theirs))
        supervise(sandbox=jido.Sandbox(read=[path]))

        def control():
            terminal = os.open(path, os.O_RDONLY | os.O_NOCTTY)
            requests = (termios.TIOCSWINSZ, termios.TCSETS, termios.TIOCSTI, termios.TIOCEXCL)
            return [attempt(fcntl.ioctl, terminal, request, b"\1" * 64) for request in requests]

        assert "allowed" not in jido.run(control).unwrap()
        assert (termios.tcgetattr(theirs), termios.tcgetwinsize(theirs)) == before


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
    reaper, shell, cue = mailbox.get(timeout=PATIENCE).value
    template = psutil.Process(reaper).ppid()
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


def test_a_socket_pair_whose_peer_has_gone_reaches_no_abstract_socket(sandboxed):
    def reconnect(kind, address):
        ours, theirs = socket.socketpair(socket.AF_UNIX, kind)
        theirs.close()
        return attempt(ours.connect, address), attempt(ours.sendto, b"x", address)

    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        with socket.socket(socket.AF_UNIX, kind) as listener:
            listener.bind("")
            listener.listen()
            assert (
                "allowed"
                not in jido.run(reconnect, {"kind": kind, "address": listener.getsockname()}).unwrap()
            )


CALLS = {
    name: syscalls.number_of(name)
    for name in (*syscalls.SIGNALLING, "rt_tgsigqueueinfo", "pidfd_open", "pidfd_send_signal")
}
QUEUED = struct.pack("iii", 0, 0, -1).ljust(128, b"\0")  # A `siginfo_t` as from `sigqueue`.


def signals_to(pid, number):
    """`pid` leads a group."""
    calls, queued = CALLS, QUEUED
    return lambda: {
        "kill": attempt(os.kill, pid, number),
        "kill, with stray high bits": attempt(system_call, calls["kill"], pid | 1 << 32, number),
        "killpg": attempt(os.killpg, pid, number),
        "tkill": attempt(system_call, calls["tkill"], pid, number),
        "tgkill": attempt(system_call, calls["tgkill"], pid, pid, number),
        "sigqueue": attempt(system_call, calls["rt_sigqueueinfo"], pid, number, queued),
        "tgsigqueue": attempt(system_call, calls["rt_tgsigqueueinfo"], pid, pid, number, queued),
        "pidfd": attempt(
            lambda: system_call(
                calls["pidfd_send_signal"], system_call(calls["pidfd_open"], pid, 0), number, 0, 0
            )
        ),
    }


def was_signalled(bystander):
    status = Path(f"/proc/{bystander.pid}/status").read_text().splitlines()
    return any(int(line.split()[1], 16) for line in status if line.startswith(("SigPnd:", "ShdPnd:")))


def test_another_process_cannot_be_signalled(sandboxed, bystander):
    assert "allowed" not in jido.run(signals_to(bystander.pid, signal.SIGTERM)).unwrap().values()
    assert not was_signalled(bystander)
    bystander.terminate()
    assert was_signalled(bystander)


def test_a_descriptor_cannot_be_made_to_signal_another_process(sandboxed, bystander):
    pid = bystander.pid
    ways = [
        (fcntl.fcntl, fcntl.F_SETOWN, pid),
        (fcntl.fcntl, fcntl.F_SETOWN, -pid),
        (fcntl.fcntl, 15, struct.pack("ii", 1, pid)),  # F_SETOWN_EX
        (fcntl.ioctl, 0x8901, struct.pack("i", pid)),  # FIOSETOWN
        (fcntl.ioctl, 0x8902, struct.pack("i", pid)),  # SIOCSPGRP
    ]

    def ring():
        for call, command, owner in ways:
            ours, theirs = socket.socketpair()
            attempt(call, ours, command, owner)
            attempt(fcntl.fcntl, ours, fcntl.F_SETSIG, signal.SIGTERM)
            attempt(fcntl.fcntl, ours, fcntl.F_SETFL, os.O_ASYNC)
            attempt(fcntl.ioctl, ours, termios.FIOASYNC, struct.pack("i", 1))
            theirs.send(b"x")
            attempt(theirs.send, b"x", socket.MSG_OOB)
            ours.close()

    assert jido.run(ring)
    assert not was_signalled(bystander)


def test_signals_work_within_the_sandbox(sandboxed):
    def family():
        direct = subprocess.Popen(["sleep", "600"])
        direct.kill()
        # The shell ends at once, which leaves an orphan in a group without a leader.
        shell = subprocess.Popen("sleep 600 & echo $!", shell=True, stdout=subprocess.PIPE, process_group=0)
        orphan = int(shell.stdout.readline())
        shell.wait()
        os.kill(orphan, 0)
        os.killpg(shell.pid, signal.SIGTERM)
        while attempt(os.kill, orphan, 0) == "allowed":  # Until it has been reaped.
            os.sched_yield()
        ends = [direct.wait()]
        ends.append(subprocess.call(["timeout", "0.01", "sleep", "600"]))
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
        waiter = threading.Thread(target=signal.sigwait, args=[[signal.SIGUSR1]])
        waiter.start()
        signal.pthread_kill(waiter.ident, signal.SIGUSR1)
        waiter.join()
        os.kill(0, signal.SIGUSR2)
        gone = [attempt(os.kill, orphan, 0), attempt(os.killpg, shell.pid, 0)]
        return ends, gone, signal.SIGUSR2 in signal.sigpending()

    assert jido.run(family) == jido.Ok(([-signal.SIGKILL, 124], ["ESRCH", "ESRCH"], True))


def test_another_process_can_be_neither_inspected_nor_hindered(sandboxed, bystander):
    pid = bystander.pid

    def meddle():
        return {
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


def test_the_initializer_is_sandboxed_and_a_preloaded_modules_files_are_not_passed_on(supervise, project):
    secret = str(project("key.txt", "hunter2"))
    project("warmed.py", f"import os; key = os.open({secret!r}, os.O_RDONLY)")

    def initializer():
        sys.modules["warmed"].seen = attempt(open, secret)

    supervise(sandbox=jido.Sandbox(), preload=["warmed"], initializer=initializer)
    found = jido.run(lambda: (sys.modules["warmed"].seen, os.read(sys.modules["warmed"].key, 9)))
    assert found == jido.Ok(("EACCES", b""))
