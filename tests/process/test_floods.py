"""Whoever reads slowly costs the host only so much memory, and makes no finished call look late."""

import logging
import threading

import pytest

import jido_actors as jido
from jido_actors import Ok
from jido_actors._exec import audience
from jido_actors.telemetry import attach
from jido_actors.workflow import END, START, Graph, _stream
from tests import seams
from tests.support import PATIENCE, eventually, pause

ITEM = 100_000


def emitting(count, after=None):
    def node(state, context):
        for n in range(count):
            context.emit([n, "x" * ITEM])
        if after:
            after()

    graph = Graph("flood")
    graph.add_node("node", node)
    graph.add_edge(START, "node")
    graph.add_edge("node", END)
    return graph.compile()


def values(events):
    return [each.metadata["value"][0] for each in events if "value" in getattr(each, "metadata", ())]


@pytest.fixture
def small_feed(monkeypatch):
    monkeypatch.setattr(_stream, "MOST_UNREAD", 10 * ITEM)


def test_a_stream_holds_its_node_back_and_loses_nothing(supervisor, small_feed, tmp_path):
    finished = tmp_path / "finished"
    with emitting(400, finished.touch).stream_events({}) as stream:
        eventually(lambda: seams.is_held_back(stream))
        for count, _ in enumerate(stream):
            assert seams.unread_bytes(stream) < 12 * ITEM
            assert count > 300 or not finished.exists()
    assert (count > 400, bool(stream.result)) == (True, True)


def test_a_value_counts_for_the_memory_that_it_takes_and_not_for_its_bytes_on_the_wire(small_feed):
    def node(state, context):
        for _ in range(100):
            context.emit([{"id": n % 100} for n in range(1000)])  # About 2 KB as it travels, and 200 KB here.

    graph = Graph("rows")
    graph.add_node("node", node)
    graph.add_edge(START, "node")
    graph.add_edge("node", END)
    with graph.compile().stream_events({}) as stream:
        eventually(lambda: seams.is_held_back(stream) or stream.result is not None)
        assert seams.unread_items(stream) < 10
        assert sum("value" in each.metadata for each in stream) == 100


def test_a_stream_gives_every_value_in_order(supervisor, small_feed):
    assert values(emitting(200).stream_events({})) == list(range(200))


def test_a_run_that_its_reader_holds_back_still_times_out(supervisor, small_feed):
    with emitting(2000).stream_events({}, run_timeout=0.5) as stream:
        eventually(lambda: stream.result is not None)
        assert stream.result.error.type == "run_timeout"


def test_a_run_that_its_reader_holds_back_can_be_closed(supervisor, small_feed):
    with emitting(2000).stream_events({}) as stream:
        eventually(lambda: seams.is_held_back(stream))
    assert type(stream.result.error) is jido.errors.ExecutionCancelledError


def test_a_stuck_telemetry_handler_is_kept_only_so_many_bytes(monkeypatch, gate):
    seams.limit_bytes_queued_for_a_handler(monkeypatch, 10 * ITEM)
    release, seen, path = threading.Event(), [], gate.path
    with attach(lambda event: release.wait() and seen.append(event)) as subscription:
        handle = emitting(100, lambda: pause(path)).invoke_async({})
        visitor = gate.arrival()
        eventually(lambda: subscription.dropped == 90)
        release.set()
        visitor.release()
        assert jido.wait(handle, PATIENCE)
    assert values(seen) == list(range(10))
    assert seen[-1].name == "jido.workflow.run.completed"


def test_an_answer_does_not_wait_behind_log_records_that_are_slow_to_print(monkeypatch):
    def chatter():
        for n in range(3000):
            logging.getLogger("chatter").warning("row %d skipped", n)
        return "done"

    release, seen, handler = threading.Event(), [], logging.Handler()
    handler.handle = lambda record: release.wait() and seen.append(record.getMessage())
    monkeypatch.setattr(audience, "WINDOW", 0.01)
    monkeypatch.setattr(logging.getLogger("chatter"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("chatter"), "handlers", [handler])
    try:
        assert jido.run(chatter, timeout=PATIENCE) == Ok("done")
    finally:
        release.set()
    eventually(lambda: len(seen) == 3000)
    assert seen == [f"row {n} skipped" for n in range(3000)]
