"""The processes and the shared memory that Actions leave."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from multiprocessing import shared_memory

import psutil
import pytest

import jido_actors as jido
from jido_actors import Ok
from tests.process.misdeeds import family
from tests.support import eventually, is_alive, pause, run_script, wait_for_exit


@pytest.mark.parametrize("is_sandboxed", [False, True])
def test_a_script_that_waits_for_a_stopped_daemon_ends(is_sandboxed):
    def stop_daemon():
        daemon = int(subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True))
        return subprocess.call(f"kill {daemon}; while kill -0 {daemon} 2>/dev/null; do :; done", shell=True)

    with jido.Supervisor(sandbox=jido.Sandbox() if is_sandboxed else None) as supervisor:
        assert jido.run(stop_daemon, supervisor=supervisor) == Ok(0)


def test_orphans_are_reaped_and_an_action_gets_its_own_childs_status(single):
    def wait_for_any():
        child = os.posix_spawnp("sh", ["sh", "-c", "exit 3"], os.environ)
        ended, status = os.wait()
        return ended == child, os.waitstatus_to_exitcode(status)

    orphan = jido.run(lambda: int(subprocess.check_output("true & echo $!", shell=True))).unwrap()
    eventually(lambda: not psutil.pid_exists(orphan))
    assert jido.run(wait_for_any) == Ok((True, 3))


def test_children_that_nobody_waits_for_do_not_pile_up(single):
    def abandon():
        os.waitid(os.P_PID, child := os.posix_spawnp("true", ["true"], {}), os.WEXITED | os.WNOWAIT)
        return child

    children = [jido.run(abandon).unwrap() for _ in range(40)]
    eventually(lambda: not psutil.pid_exists(children[0]))


def test_killing_a_reaper_costs_only_its_workers_call(single, gate):
    _, *above = jido.run(family).unwrap()
    handle = jido.run_async(pause, {"path": gate.path})
    worker = gate.arrival().pid
    os.kill(psutil.Process(worker).ppid(), signal.SIGKILL)
    assert jido.wait(handle, None).error.details["reason"] == "worker_exit"
    assert not is_alive(worker)
    assert jido.run(family).unwrap()[1:] == above


def test_a_worker_knows_itself_for_a_child_process():
    def look():
        is_child = multiprocessing.parent_process() is not None
        return (
            multiprocessing.current_process().name,
            is_child,
            threading.main_thread().native_id - os.getpid(),
        )

    assert jido.run(look) == Ok(("jido-worker", True, 0))


def hold_shared_memory(path):
    segment = shared_memory.SharedMemory(create=True, size=16)
    lock = multiprocessing.get_context("spawn").Lock()
    pause(path, f"/dev/shm/{segment.name} /dev/shm/sem.{lock._semlock.name[1:]}")


@pytest.mark.parametrize("victim", ["worker", "template"])
def test_a_killed_actions_shared_memory_is_removed(single, gate, victim):
    worker, template, _ = jido.run(family).unwrap()
    handle = jido.run_async(hold_shared_memory, {"path": gate.path})
    files = gate.arrival().label.split()
    assert list(map(os.path.exists, files)) == [True, True]
    os.kill(worker if victim == "worker" else template, signal.SIGKILL)
    assert not jido.wait(handle, None)
    assert list(map(os.path.exists, files)) == [False, False]


def test_shared_memory_that_was_returned_or_only_attached_outlives_the_worker(single):
    def attach_and_crash(name):
        shared_memory.SharedMemory(name).close()
        os._exit(1)

    name = jido.run(lambda: shared_memory.SharedMemory(create=True, size=16).name).unwrap()
    assert jido.run(attach_and_crash, {"name": name}).error.details["exit_code"] == 1
    assert os.path.exists(f"/dev/shm/{name}")
    os.unlink(f"/dev/shm/{name}")


def test_a_preloaded_modules_fork_hooks_run_once_for_a_worker(tmp_path, monkeypatch):
    (tmp_path / "hooked.py").write_text(
        "import os\nran = []\n"
        "os.register_at_fork(before=lambda: ran.append('before'), after_in_child=lambda: ran.append('child'))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(1, preload=["hooked"]) as supervisor:
        assert jido.run(lambda: sys.modules["hooked"].ran, supervisor=supervisor) == Ok(["before", "child"])


@pytest.mark.skipif(os.geteuid() or not shutil.which("setpriv"), reason="it needs root and setpriv")
@pytest.mark.parametrize("who", ["child", "worker"])
def test_a_process_that_cannot_be_signalled_delays_nothing(tmp_path, gate, who):
    source = f"""
        import os, sys, jido_actors as jido
        from tests.support import pause

        def become_another_user(path):
            if {who == "worker"} or os.fork() == 0:
                os.setresuid(65533, 0, 65533)
                os.write(1, b"%d\\n" % os.getpid())
                os.closerange(0, 3)
                open("changed", "w").close()
            pause(path)

        os.mkfifo("changed")
        with jido.Supervisor(1) as supervisor, supervisor.as_default():
            handle = jido.run_async(become_another_user, dict(path=sys.argv[1]))
            open("changed").read()
            jido.cancel(handle)
            print(jido.run(lambda: 1))
    """
    # Without CAP_KILL, root may signal only its own processes.
    start = "import os, sys; os.execvp('setpriv', ['setpriv', '--bounding-set=-kill', *sys.argv[1:]])"
    (tmp_path / "host.py").write_text(textwrap.dedent(source))
    survivor, result = run_script(tmp_path, start, sys.executable, "host.py", gate.path).split()
    assert (is_alive(survivor), result) == (True, "Ok(1)")
    os.kill(int(survivor), signal.SIGKILL)
    wait_for_exit(int(survivor))
