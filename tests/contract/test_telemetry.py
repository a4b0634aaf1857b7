import contextvars
import queue
import sys
import threading

import pytest

import jido_actors as jido
from jido_actors import Context, Continue, Ok, errors
from jido_actors._exec import audience
from jido_actors._loop.reactor import reactor
from jido_actors.telemetry import attach
from tests import seams
from tests.plugins import add
from tests.support import PATIENCE, eventually, pause

pytestmark = pytest.mark.usefixtures("supervisor")

CALLS = {
    "untimed": lambda *args: jido.run(*args),
    "timed": lambda *args: jido.run(*args, timeout=PATIENCE),
    "async": lambda *args: jido.wait(jido.run_async(*args), None),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture
def stuck(monkeypatch):
    """A handler that does not return until the test is over."""
    monkeypatch.setattr(audience, "WINDOW", 0.02)
    release, entered = threading.Event(), queue.SimpleQueue()
    with attach(lambda event: (entered.put(event), release.wait())) as subscription:
        yield subscription, entered, release
        release.set()


def names(events):
    return [event.name.removeprefix("jido.") for event in events]


def test_a_call_is_one_span(supervisor, events, call):
    def ids(context: Context):
        return [context.execution_id, context.trace_id, context.span_id]

    seen = call(ids, None, {"token": "secret"}).unwrap()
    start, stop = events
    assert names(events) == ["action.start", "action.stop"]
    assert stop.metadata == {**start.metadata, "supervisor": supervisor.name}
    assert [start.metadata[key] for key in ("execution_id", "trace_id", "span_id")] == seen
    assert (start.metadata["name"], start.metadata["parent_span_id"]) == ("ids", None)
    assert set(start.measurements) == {"system_time", "monotonic_time"}
    elapsed = stop.measurements["monotonic_time"] - start.measurements["monotonic_time"]
    assert stop.measurements["duration"] == elapsed
    assert "secret" not in repr(events)


def test_a_chain_has_a_span_for_each_hop(events, call):
    result = call(lambda: Continue(add, {"a": "x"}))
    assert names(events) == ["action.start", "action.stop", "action.start", "action.error"]
    assert len({event.metadata["execution_id"] for event in events}) == 1
    assert (events[-1].metadata["error"], events[-1].metadata["error_type"]) == (
        result.error,
        "validation_error",
    )


def test_a_traceparent_sets_the_parent_and_a_malformed_one_does_not(events):
    jido.run(add, {"a": 1}, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    jido.run(add, {"a": 1}, {"traceparent": f"00-{'0' * 32}-{'b' * 16}-01"})
    assert (events[0].metadata["trace_id"], events[0].metadata["parent_span_id"]) == ("a" * 32, "b" * 16)
    assert events[2].metadata["parent_span_id"] is None


def test_a_prefix_matches_whole_words_and_detaching_ends_delivery():
    whole, partial = [], []
    with attach(whole.append, "jido.action.stop"), attach(partial.append, "jido.act"):
        jido.run(add, {"a": 1})
    jido.run(add, {"a": 1})
    assert (names(whole), partial) == (["action.stop"], [])


def test_handlers_have_the_callers_variables_and_only_an_untimed_call_uses_its_thread(call):
    request, seen = contextvars.ContextVar("request"), []
    request.set("mine")
    with attach(lambda event: seen.append((request.get(None), threading.current_thread()))):
        call(add, {"a": 1})
    assert [value for value, _ in seen] == ["mine", "mine"]
    assert [thread is threading.current_thread() for _, thread in seen] == [call is CALLS["untimed"]] * 2


@pytest.mark.parametrize("misdeed", [lambda: 1 / 0, sys.exit, lambda: jido.run(add, {"a": 5}).unwrap()])
def test_a_handler_that_misbehaves_changes_nothing(call, misdeed):
    seen = []
    with attach(lambda event: misdeed()), attach(seen.append):
        assert call(add, {"a": 1}) == Ok(2)
    assert names(seen) == ["action.start", "action.stop"]


def test_a_handler_that_would_never_run_is_refused():
    async def handler(event): ...

    with pytest.raises(errors.ConfigurationError, match="async def"):
        attach(handler)


def test_a_handler_that_raises_is_logged(caplog):
    with attach(lambda event: 1 / 0):
        jido.run(add, {"a": 1})
    assert "ZeroDivisionError" in caplog.text


def test_a_timeout_or_cancel_closes_the_span_once(events, gate):
    timed_out = jido.run(pause, {"path": gate.path}, timeout=0.02).error
    jido.cancel(jido.run_async(pause, {"path": gate.path}))
    assert names(events) == ["action.start", "action.error"] * 2
    assert events[1].metadata["error"] is timed_out
    assert type(events[3].metadata["error"]) is errors.ExecutionCancelledError


def test_times_are_taken_before_queueing(gate):
    first_arrived, go_on, seen = threading.Event(), threading.Event(), []

    def slow(event):
        first_arrived.set()
        go_on.wait()
        seen.append(event)

    with attach(slow):
        handle = jido.run_async(add, {"a": 1})
        first_arrived.wait()
        eventually(lambda: seams.events_queued(handle) == 1)
        released = reactor.now()
        go_on.set()
        jido.wait(handle, None)
    assert seen[1].measurements["monotonic_time"] < released


def test_a_stuck_handler_delays_no_result_and_gets_no_later_event(stuck, gate):
    subscription, entered, release = stuck
    handle = jido.run_async(pause, {"path": gate.path})
    assert entered.get(timeout=PATIENCE).name == "jido.action.start"
    assert type(jido.wait(handle, 0).error) is errors.AsyncTimeoutError
    eventually(lambda: seams.stuck_calls(subscription) == 1)
    release.set()
    eventually(lambda: seams.stuck_calls(subscription) == 0)
    assert (entered.empty(), subscription.dropped) == (True, 1)


def test_events_that_wait_for_a_thread_past_the_window_are_not_lost(monkeypatch):
    monkeypatch.setattr(audience, "WINDOW", 0.5)
    seen = []
    with attach(seen.append) as subscription:
        with seams.no_thread_for_handlers():
            assert (jido.run(add, {"a": 1}, timeout=PATIENCE), seen) == (Ok(2), [])
        eventually(lambda: len(seen) + subscription.dropped == 2)
    assert names(seen) == ["action.start", "action.stop"]


def test_a_window_that_shuts_as_it_opens_still_gives_the_result(stuck, monkeypatch):
    call_at = reactor.call_at

    def ring_at_once(when, callback):
        if seams.is_a_windows_alarm(callback):
            callback()
        return call_at(when, callback)

    monkeypatch.setattr(reactor, "call_at", ring_at_once)
    assert jido.wait(jido.run_async(add, {"a": 1}), None) == Ok(2)


def test_ten_thousand_calls_with_a_stuck_handler_leave_few_threads(stuck, caplog):
    handles = [jido.run_async(add, {"a": 1}) for _ in range(10_000)]
    assert all(jido.wait(handle, None) for handle in handles)
    assert sum(thread.name == "jido-telemetry" for thread in threading.enumerate()) <= 64
    eventually(lambda: "events dropped" in caplog.text)
    stuck[0].detach()
    arrived = threading.Event()
    with attach(lambda event: arrived.set()):
        eventually(lambda: jido.run(add, {"a": 1}, timeout=PATIENCE) and arrived.is_set())
