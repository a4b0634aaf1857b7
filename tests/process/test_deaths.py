import gc
import gzip
import os
import signal
import sys
import textwrap

import pytest

import jido_actors as jido
from jido_actors import Ok, errors
from tests.plugins import add
from tests.process.misdeeds import breed, family, pid, segfault, stick_in_c
from tests.seams import expire
from tests.support import eventually, is_alive, pause, wait_for_exit


def test_a_call_stuck_in_c_is_dead_when_its_timeout_returns(single, gate):
    worker = jido.run(pid).unwrap()
    handle = jido.run_async(stick_in_c, {"path": gate.path}, timeout=0.5)
    gate.arrival().release()
    error = jido.wait(handle, None).error
    assert (type(error), error.details["started"]) == (errors.ActionTimeoutError, True)
    assert not os.path.exists(f"/proc/{worker}")


@pytest.mark.parametrize(
    ("action", "how", "words"),
    [
        (segfault, {"signal": signal.SIGSEGV}, "SIGSEGV"),
        (lambda: os.abort(), {"signal": signal.SIGABRT}, "SIGABRT"),
        (lambda: os._exit(7), {"exit_code": 7}, "exited with code 7"),
        (lambda: os._exit(0), {"exit_code": 0}, "exited with code 0"),
    ],
)
def test_a_crash_fails_that_call_alone_and_says_how(gate, action, how, words):
    bystander = jido.run_async(pause, {"path": gate.path})
    visitor = gate.arrival()
    error = jido.run(action).error
    assert error.details == {"reason": "worker_exit", "pid": error.details["pid"], **how}
    assert words in error.message
    visitor.release()
    assert jido.wait(bystander, None) == Ok(None)


def test_sys_exit_says_its_code():
    assert jido.run(lambda: sys.exit(4)).error.details == {"exception": "SystemExit", "exit_code": 4}


def test_a_kill_from_outside_is_reported_and_counted(single, gate):
    handle = jido.run_async(pause, {"path": gate.path})
    worker = gate.arrival().pid
    os.kill(worker, signal.SIGKILL)
    assert jido.wait(handle, None).error.details == {"reason": "worker_exit", "pid": worker, "signal": 9}
    assert single.stats().crashed == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_workers_leave_interrupt_and_terminate_to_the_host(single, gate, number):
    processes = jido.run(family).unwrap()
    handle = jido.run_async(pause, {"path": gate.path})
    visitor = gate.arrival()
    for process in processes:
        os.kill(process, number)
    visitor.release()
    assert jido.wait(handle, None) == Ok(None)
    assert jido.run(family) == Ok(processes)


def test_killing_an_idle_worker_fails_nothing(single):
    for _ in range(20):
        os.kill(jido.run(pid).unwrap(), signal.SIGKILL)
    assert single.stats().crashed == 0


def test_a_call_sent_to_a_worker_that_dies_before_taking_it_runs_elsewhere(single):
    first = jido.run(pid).unwrap()
    os.kill(first, signal.SIGSTOP)
    handle = jido.run_async(pid)
    eventually(lambda: single.stats().busy)
    os.kill(first, signal.SIGKILL)
    assert jido.wait(handle, None).unwrap() != first


def test_a_frozen_idle_worker_costs_one_timeout(single):
    os.kill(jido.run(pid).unwrap(), signal.SIGSTOP)
    assert jido.run(pid, timeout=0.05).error.details["started"] is False
    assert jido.run(pid)


@pytest.mark.parametrize("ending", ["timeout", "cancel", "crash", "actor", "stop"])
def test_no_descendant_outlives_a_killed_call(single, gate, ending):
    handle = jido.run_async(breed, {"path": gate.path, "then": ending})
    visitors = gate.arrivals(3)
    if ending == "timeout":
        expire(handle)
    elif ending == "crash":
        visitors["worker"].release()
    elif ending == "actor":
        handle.actor.stop()
    elif ending == "stop":
        single.stop()
    assert not jido.wait(handle, 0 if ending == "cancel" else None)
    assert [label for label, visitor in visitors.items() if os.path.exists(f"/proc/{visitor.pid}")] == []


def test_killing_the_template_leaks_nothing_and_the_next_call_works(single, gate):
    _, template, keeper = jido.run(family).unwrap()
    handle = jido.run_async(breed, {"path": gate.path})
    visitors = gate.arrivals(3)
    os.kill(template, signal.SIGKILL)
    assert jido.wait(handle, None).error.details["reason"] == "worker_exit"
    assert not any(map(is_alive, [keeper, *(visitor.pid for visitor in visitors.values())]))
    assert jido.run(add, {"a": 1}) == Ok(2)


def test_killing_the_keeper_fails_nothing_and_leaks_nothing(single, gate):
    worker, template, keeper = jido.run(family).unwrap()
    handle = jido.run_async(pause, {"path": gate.path})
    visitor = gate.arrival()
    os.kill(keeper, signal.SIGKILL)
    wait_for_exit(keeper)
    visitor.release()
    assert jido.wait(handle, None) == Ok(None)
    wait_for_exit(worker)
    wait_for_exit(template)
    assert jido.run(add, {"a": 1}) == Ok(2)


def test_stop_leaves_no_process_and_names_the_worker_that_it_killed(single, gate):
    processes = jido.run(family).unwrap()
    handle = jido.run_async(pause, {"path": gate.path})
    gate.arrival()
    single.stop()
    assert not any(map(is_alive, processes))
    assert jido.wait(handle).error.details == {
        "reason": "supervisor_stopped",
        "pid": processes[0],
        "signal": 9,
    }


def test_a_supervisor_that_is_dropped_ends_its_processes():
    processes = jido.run(family, supervisor=jido.Supervisor()).unwrap()
    # With no GIL, the thread that made an object must run for it to be freed, so this one may not just sleep.
    eventually(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("is_sandbox", [False, True])
def test_files_that_are_kept_open_are_written_out(tmp_path, is_sandbox):
    def write():
        os.kept = [open(tmp_path / "plain", "w"), gzip.open(tmp_path / "packed", "wt")]  # noqa: SIM115
        for file in os.kept:
            file.write("row")
        return os.getpid()

    sandbox = jido.Sandbox(write=[tmp_path]) if is_sandbox else None
    with jido.Supervisor(sandbox=sandbox, idle_timeout=0.02) as supervisor:
        wait_for_exit(jido.run(write, supervisor=supervisor).unwrap())
    assert (tmp_path / "plain").read_bytes() == gzip.decompress((tmp_path / "packed").read_bytes()) == b"row"


def test_so_are_files_of_preload_and_what_it_wrote_itself_is_written_once(tmp_path, monkeypatch):
    source = """
        import os, tempfile
        text, data = (open(f"{__file__}.{mode}", mode) for mode in ("w", "ab"))
        text.write("head ")
        data.write(b"head ")
        spooled = tempfile.SpooledTemporaryFile()

        def write():
            text.write("row ")
            data.write(b"row ")
            assert spooled.name is None
            return os.getpid()
    """
    (tmp_path / "keeps_files.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(1, preload=["keeps_files"], max_calls_per_worker=2) as supervisor:
        for _ in range(5):
            pid = jido.run("keeps_files:write", supervisor=supervisor).unwrap()
    wait_for_exit(pid)
    for mode in ("w", "ab"):
        assert (tmp_path / f"keeps_files.py.{mode}").read_text() == "head " + "row " * 5


@pytest.mark.parametrize("is_sandbox", [False, True])
def test_so_is_a_file_that_gc_freeze_has_hidden(tmp_path, is_sandbox):
    def write():
        os.kept = open(tmp_path / "kept", "w")  # noqa: SIM115
        os.kept.write("row")
        gc.freeze()

    with jido.Supervisor(sandbox=jido.Sandbox(write=[tmp_path]) if is_sandbox else None) as supervisor:
        jido.run(write, supervisor=supervisor).unwrap()
    assert (tmp_path / "kept").read_text() == "row"


def test_idle_workers_retire_and_run_their_exit_functions(tmp_path):
    def remember():
        import atexit

        atexit.register((tmp_path / "bye").touch)
        return os.getpid()

    with jido.Supervisor(idle_timeout=0.02) as supervisor:
        wait_for_exit(jido.run(remember, supervisor=supervisor).unwrap())
        assert (tmp_path / "bye").exists()
        eventually(lambda: supervisor.stats().workers == 0)
        assert jido.run(pid, supervisor=supervisor)
