"""A start, a kill or the reactor itself may get stuck or fail. No call waits for ever because of that."""

import importlib.util
import logging
import os
import signal
import time

import pytest

import jido_actors as jido
from jido_actors import Ok, errors
from jido_actors._loop.reactor import reactor
from jido_actors._pool.worker import Worker
from jido_actors._process import process
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause, run_script, wait_for_exit


def hanging_once(folder):
    source = f"import os, signal\nif not os.path.exists(p := {str(folder / 'once')!r}):\n"
    return source + "    open(p, 'w').close(); signal.pause()\n"


@pytest.mark.parametrize("stage", ["preload", "initializer"])
def test_a_hung_start_fails_at_start_timeout_and_the_next_may_work(tmp_path, monkeypatch, caplog, stage):
    source = hanging_once(tmp_path)
    (tmp_path / "hanging.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(process, "SLOW_START", 0.01)
    options = {"preload": ["hanging"]} if stage == "preload" else {"initializer": lambda: exec(source, {})}
    with jido.Supervisor(1, start_timeout=3, **options) as supervisor, supervisor.as_default():
        handle = jido.run_async(os.getpid)
        eventually(lambda: supervisor.stats().slow_starts)
        assert supervisor.stats().starting == 1
        error = jido.wait(handle, PATIENCE).error
        assert (type(error), error.details["reason"]) == (errors.ConfigurationError, "start_timeout")
        assert stage in error.message
        assert supervisor.stats().failed_starts == 1
        assert jido.run(os.getpid)
    eventually(lambda: "has been starting" in caplog.text and "longer than start_timeout" in caplog.text)


def test_starts_that_keep_failing_are_tried_ever_less_often():
    with jido.Supervisor(initializer=lambda: 1 / 0) as supervisor:
        began = time.monotonic()
        assert not any(jido.run(os.getpid, supervisor=supervisor) for _ in range(5))
        assert time.monotonic() - began >= 0.05 + 0.1 + 0.2 + 0.4
        assert supervisor.stats().failed_starts == 5


@pytest.mark.parametrize("who", ["worker", "template", "keeper"])
def test_a_stopped_process_holds_up_no_timeout_no_other_call_and_no_stop(gate, who):
    psutil = pytest.importorskip("psutil")
    with jido.Supervisor(2) as supervisor, supervisor.as_default():
        handle = jido.run_async(pause, {"path": gate.path})
        worker = psutil.Process(gate.arrival().pid)
        above = {parent.pid: parent for parent in worker.parents()}
        *_, template, keeper = list(above)[: list(above).index(os.getpid())]
        stopped = {"worker": worker.pid, "template": template, "keeper": keeper}[who]
        os.kill(stopped, signal.SIGSTOP)
        seams.expire(handle)
        assert type(jido.wait(handle, PATIENCE).error) is errors.ActionTimeoutError
        assert not is_alive(worker.pid)
        if who != "worker":
            os.kill(stopped, signal.SIGSTOP)
        assert jido.run(lambda: 1, timeout=PATIENCE) == Ok(1)
        if who != "worker":
            os.kill(stopped, signal.SIGSTOP)
    assert not is_alive(template) and not is_alive(keeper)


def test_a_timeout_names_the_native_threads_that_preload_left(tmp_path, monkeypatch, gate):
    source = """
import ctypes
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(thread := ctypes.c_ulong()), None, libc.pause, None)
libc.pthread_setname_np(thread, b"rayon-0")
"""
    (tmp_path / "threaded.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(preload=["threaded"]) as supervisor:
        handle = jido.run_async(pause, {"path": gate.path}, supervisor=supervisor)
        gate.arrival()
        seams.expire(handle)
        assert "preload left native threads (rayon-0)" in jido.wait(handle, PATIENCE).error.message


def test_retiring_an_idle_worker_starts_no_other():
    with jido.Supervisor(idle_timeout=0.05) as supervisor:
        wait_for_exit(jido.run(os.getpid, supervisor=supervisor).unwrap())
        eventually(lambda: not seams.workers_of(supervisor))
        has_settled = []
        reactor.call_soon(reactor.call_soon, has_settled.append, True)
        eventually(lambda: has_settled)
        assert supervisor.stats() == jido.Stats(completed=1)


def test_an_error_in_the_reactor_fails_that_supervisors_calls_and_no_others(gate, monkeypatch, caplog):
    on_frames = Worker.on_frames

    def fail_once(self, received):
        monkeypatch.setattr(Worker, "on_frames", on_frames)
        raise ZeroDivisionError

    bystander = jido.run_async(pause, {"path": gate.path, "label": "bystander"})
    with jido.Supervisor(2) as supervisor, supervisor.as_default(), caplog.at_level(logging.ERROR):
        handles = [jido.run_async(pause, {"path": gate.path, "label": n}) for n in range(2)]
        visitors = gate.arrivals(3)
        monkeypatch.setattr(Worker, "on_frames", fail_once)
        visitors["0"].release()
        assert {type(jido.wait(each, PATIENCE).error) for each in handles} == {errors.ActionInternalError}
        wait_for_exit(visitors["1"].pid)
        assert jido.run(lambda: 1, timeout=PATIENCE) == Ok(1)
    visitors["bystander"].release()
    assert jido.wait(bystander, PATIENCE) == Ok(None)
    assert "internal error in the reactor" in caplog.text


def test_calls_fail_and_later_ones_work_if_the_application_closes_the_reactors_selector(tmp_path):
    script = """
        import logging, os, signal
        import jido_actors as jido
        from jido_actors._loop.reactor import reactor
        from tests import seams
        from tests.support import eventually

        logging.disable()
        handle = jido.run_async(signal.pause, supervisor=(supervisor := jido.Supervisor()))
        eventually(lambda: supervisor.stats().busy)
        null = os.open(os.devnull, os.O_RDONLY)
        reactor.call_soon(os.dup2, null, seams.selector_descriptor(reactor))
        print(type(jido.wait(handle, None).error).__name__, jido.run(lambda: 1, supervisor=supervisor))
    """
    assert run_script(tmp_path, script) == "ActionInternalError Ok(1)\n"


@pytest.mark.parametrize(
    ("library", "before", "after", "expected"),
    [
        ("gevent", "from gevent import monkey; monkey.patch_all()", "", "timed out"),
        ("gevent", "", "from gevent import monkey; monkey.patch_all()", "call monkey.patch_all() first"),
        ("eventlet", "import eventlet; eventlet.monkey_patch()", "", "eventlet's monkey patches are not"),
        ("eventlet", "", "import eventlet; eventlet.monkey_patch()", "eventlet's monkey patches are not"),
    ],
    ids=["gevent first", "gevent late", "eventlet first", "eventlet late"],
)
def test_with_green_threads_a_call_works_or_is_refused_at_once(tmp_path, library, before, after, expected):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    script = f"""
        import logging, warnings; warnings.simplefilter("ignore"); logging.disable()
        {before}
        import jido_actors as jido
        {after}
        import signal
        print(jido.run(signal.pause, timeout=0.2).error.message)
        print(jido.wait(jido.run_async(signal.pause, timeout=0.2), None).error.message)
    """
    assert [expected in line for line in run_script(tmp_path, script).splitlines()] == [True, True]
