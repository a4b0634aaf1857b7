"""Setting a sandbox up, refusing one that cannot be enforced, and clearing up after it."""

import os
import pickle
import queue
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError
from tests.process.misdeeds import parent_of
from tests.support import PATIENCE, eventually, output_of, run_script, start_script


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
        reaper, folder = host.stdout.readline().split()
        os.kill(host.pid if victim == "host" else parent_of(reaper), signal.SIGKILL)
        eventually(lambda: not os.path.exists(os.path.dirname(folder)))


def test_a_template_that_cannot_start_leaves_no_directory(supervise, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    supervise(sandbox=jido.Sandbox(env={"PYTHONHOME": str(tmp_path)}), stderr=subprocess.DEVNULL)
    assert type(jido.run(lambda: 1).error) is ConfigurationError
    eventually(lambda: not os.listdir(tmp_path))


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


def test_calls_leave_nothing_in_the_template(sandboxed):
    template = psutil.Process(jido.run(lambda: os.getpgid(os.getppid())).unwrap()).children()[0]

    def held():
        return template.num_fds() - 8 * len(template.children())  # At most so many for each spare.

    before = template.num_fds()
    for _ in range(40):
        assert jido.run(lambda: print(end="") or Path("file").touch())
    eventually(lambda: held() <= before and len(os.listdir(template.cwd())) <= len(template.children()))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("import pyseccomp; pyseccomp.get_api = lambda: 3", "needs libseccomp 2.5"),
        ("import landlockpy; landlockpy.abi_version = lambda: 0", "this kernel has no Landlock"),
        (
            "import pyseccomp as s; rules = s.SyscallFilter(s.ALLOW);"
            " rules.add_rule(s.ERRNO(1), 'prctl', s.Arg(0, s.EQ, 36)); rules.load()",
            "needs PR_SET_CHILD_SUBREAPER",
        ),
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


def test_it_needs_no_name_that_libseccomp_2_5_0_lacks(supervise, project):
    source = """
        import pyseccomp
        resolve = pyseccomp.resolve_syscall
        # 438 is `pidfd_getfd`, of Linux 5.6. The library answers -1 for a name that it does not know.
        pyseccomp.resolve_syscall = lambda *name: -1 if resolve(*name) > 438 else resolve(*name)
    """
    project("old_library.py", source)
    supervise(sandbox=jido.Sandbox(), preload=["old_library"])
    assert jido.run(lambda: 1) == jido.Ok(1)


def test_nothing_runs_if_the_template_cannot_build_the_sandbox(supervise, project):
    project("old_kernel.py", "import landlockpy; landlockpy.abi_version = lambda: 0")
    supervise(sandbox=jido.Sandbox(), preload=["old_kernel"])
    error = jido.run(lambda: 1).error
    assert type(error) is ConfigurationError and "no Landlock" in error.message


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
    assert names == ["jido_actors._sandbox", "jido_actors._sandbox.policy"]
