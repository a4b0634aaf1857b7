import threading

import pytest

import jido_actors as jido
from jido_actors import Continue, Ok, errors
from tests.plugins import add
from tests.support import eventually, pause


@pytest.fixture
def own(supervisor):
    """A supervisor of each kind that the test may stop."""
    with type(supervisor)() as own, own.as_default():
        yield own


def test_stop_kills_what_runs_and_refuses_what_comes(own, gate):
    handle = jido.run_async(pause, {"path": gate.path})
    gate.arrival()
    own.stop()
    assert handle.done()
    for result in (jido.wait(handle), jido.run(add, {"a": 1})):
        assert (type(result.error), result.error.details["reason"]) == (
            errors.ActionExecutionError,
            "supervisor_stopped",
        )
    own.stop()
    assert "stopped" in repr(own)


def test_a_drain_lets_a_whole_call_finish(own, gate):
    handle = jido.run_async(lambda path: pause(path) or Continue(add, {"a": 1}), {"path": gate.path})
    visitor = gate.arrival()
    stopper = threading.Thread(target=own.stop, args=[None])
    stopper.start()
    eventually(lambda: not jido.run(add, {"a": 1}))
    visitor.release()
    stopper.join()
    assert jido.wait(handle) == Ok(2)


def test_leaving_a_with_block_waits_for_the_calls_under_way(supervisor, gate):
    def release_once_stopping():
        eventually(lambda: "stopped" in repr(own))
        visitor.release()

    with type(supervisor)() as own, own.as_default():
        handle = jido.run_async(lambda path: pause(path) or Continue(add, {"a": 1}), {"path": gate.path})
        visitor = gate.arrival()
        threading.Thread(target=release_once_stopping).start()
    assert (handle.done(), jido.wait(handle)) == (True, Ok(2))


def test_leaving_a_with_block_by_an_exception_kills_them(supervisor, gate):
    with pytest.raises(ZeroDivisionError), type(supervisor)() as own:
        handle = jido.run_async(pause, {"path": gate.path}, supervisor=own)
        gate.arrival()
        raise ZeroDivisionError
    assert jido.wait(handle).error.details["reason"] == "supervisor_stopped"


def test_stats_count_calls(own, gate):
    assert own.stats().workers == 0
    jido.run(add, {"a": 1})
    jido.run(lambda: 1 / 0)
    handle = jido.run_async(pause, {"path": gate.path})
    gate.arrival()
    eventually(lambda: (own.stats().busy, own.stats().queued, own.stats().completed) == (1, 0, 2))
    jido.cancel(handle)
    jido.run(pause, {"path": gate.path}, timeout=0.01)
    eventually(lambda: (own.stats().busy, own.stats().timed_out, own.stats().crashed) == (0, 1, 0))
