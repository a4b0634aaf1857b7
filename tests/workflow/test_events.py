"""Telemetry events and streams."""

import asyncio
import gc
import subprocess
import threading

import pytest

import jido_actors as jido
from jido_actors.errors import SaverError
from jido_actors.workflow import Completed, Emit, Interrupted, MemorySaver, interrupt
from tests.support import eventually, output_of, pause, start_script, wait_for_exit
from tests.workflow.driver import WatchedSaver, fails, fan, line


def outline(events):
    return [f"{e.name.removeprefix('jido.workflow.')} {e.metadata.get('node', '')}".strip() for e in events]


def nothing(state):
    return None


def waits(state):
    pause(state["gate"])


def test_each_attempt_and_undo_is_a_span_caused_by_the_one_before(supervisor, events):
    workflow = line(("a", nothing, {"compensate": nothing}), fails).compile(max_attempts=2, retry_backoff=0)
    result = workflow.invoke({}, run_timeout=None)
    assert outline(events) == [
        *["run.started", "node.started a", "node.completed a"],
        *["node.started fails", "node.failed fails"] * 2,
        *["node.started a", "node.compensated a", "run.failed"],
    ]
    run, *nodes = [event.metadata for event in events if event.name.endswith("started")]
    assert [each["attempt"] for each in nodes] == [1, 1, 2, 1]
    assert [each["causation_id"] for each in nodes] == [each["span_id"] for each in [run, *nodes[:-1]]]
    assert len({each["span_id"] for each in nodes}) == 4
    assert {(each["parent_span_id"], each["trace_id"], each["branch"]) for each in nodes} == {
        (run["span_id"], run["trace_id"], None)
    }
    assert {event.metadata["run_id"] for event in events} == {result.run_id}
    assert events[-1].metadata["error"] is result.error


def test_branches_are_named_and_the_last_to_arrive_causes_the_join(supervisor):
    events = list(fan({"a": nothing, "b": nothing}, max_concurrency=1).compile().stream_events({}))
    run, a, b, join = [event.metadata for event in events if event.name.endswith("started")]
    assert [each["branch"] for each in (a, b, join)] == ["0", "1", None]
    assert [each["causation_id"] for each in (a, b, join)] == [run["span_id"], run["span_id"], b["span_id"]]


def test_a_pause_and_its_resume(supervisor):
    workflow = line(("ask", lambda state: {"n": interrupt()})).compile(saver=MemorySaver())
    stream = workflow.stream_events({})
    assert outline(stream) == ["run.started", "node.started ask", "node.completed ask", "run.interrupted"]
    assert isinstance(stream.result, Interrupted)
    stream = workflow.resume_events(stream.run_id, 1)
    assert outline(stream) == ["run.resumed", "node.started ask", "node.completed ask", "run.completed"]
    assert stream.result == Completed({"n": 1}, stream.run_id, 1) and list(stream) == []


def test_a_slow_reader_loses_nothing(supervisor):
    def chatter(state, context):
        for n in range(3000):
            context.emit(n)
        return jido.Ok(None, [Emit("done")])

    stream = line(chatter).compile().stream_events({})
    eventually(lambda: stream.result is not None)
    _, _, *progress, completed, message, _ = stream
    assert [event.metadata["value"] for event in progress] == list(range(3000))
    assert (progress[0].name, completed.name, message) == (
        "jido.workflow.node.progress",
        "jido.workflow.node.completed",
        "done",
    )


def test_two_streams_do_not_mix_and_events_come_while_the_run_goes_on(supervisor, gate):
    workflow = line(waits).compile()

    async def read(stream):
        return [event async for event in stream]

    async def main():
        streams = [workflow.stream_events({"gate": gate.path}) for _ in "ab"]
        for stream in streams:
            assert outline([await anext(stream), await anext(stream)]) == [
                "run.started",
                "node.started waits",
            ]
            assert stream.result is None
        reading = asyncio.gather(*map(read, streams))
        for _ in streams:
            (await asyncio.to_thread(gate.arrival)).release()
        for stream, events in zip(streams, await reading, strict=True):
            assert outline(events) == ["node.completed waits", "run.completed"]
            assert {event.metadata["run_id"] for event in events} == {stream.run_id}

    asyncio.run(main())


def test_another_thread_may_read_and_close_a_stream(supervisor, gate):
    stream = line(waits).compile().stream_events({"gate": gate.path})
    reader = threading.Thread(target=list, args=[stream])
    reader.start()
    gate.arrival()
    asyncio.run(stream.aclose())
    reader.join()
    assert stream.result.error.type == "async_cancelled"


def test_dropping_a_stream_cancels_its_run(processes, gate):
    stream = line(waits).compile(supervisor=processes).stream_events({"gate": gate.path})
    visitor = gate.arrival()
    del stream
    gc.collect()
    wait_for_exit(visitor.pid)


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("del stream; gc.collect()", ""),
        ("stream.close()", ""),
        ("asyncio.run(stream.aclose())", ""),
        ("list(stream)", "not_owner\n"),
    ],
)
def test_a_fork_leaves_a_stream_to_its_parent(tmp_path, gate, use, expected):
    script = f"""
        import asyncio, gc, os, signal, sys, warnings
        import jido_actors as jido
        from tests.workflow.driver import line
        from tests.support import pause

        warnings.filterwarnings("ignore", ".*multi-threaded.*")
        workflow = line(("a", lambda state: pause(state["gate"]))).compile()
        stream = workflow.stream_events(dict(gate=sys.argv[1]))
        sys.stdin.readline()
        if (child := os.fork()) == 0:
            signal.alarm(5)
            try:
                {use}
            except jido.errors.InvalidHandleError as error:
                print(error.details["reason"])
            print(jido.run(lambda: 1), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(stream.result)
    """
    host = start_script(tmp_path, script, gate.path, stdin=subprocess.PIPE)
    gate.arrival()
    assert output_of(host) == f"{expected}Ok(1)\nNone\n"


def test_a_failed_write_closes_every_span_once(supervisor):
    def full(write):
        raise SaverError("full")

    stream = line(nothing, fails).compile(saver=WatchedSaver(full)).stream_events({})
    assert outline(stream) == ["run.started", "node.started nothing", "node.completed nothing", "run.failed"]


def test_a_flow_node_nests_its_spans(supervisor):
    flow = jido.flow.Flow("f", [jido.flow.Step("s", lambda: 1)], output={})
    events = {event.name: event.metadata for event in line(("a", flow)).compile().stream_events({})}
    assert events["jido.flow.start"]["parent_span_id"] == events["jido.workflow.node.started"]["span_id"]
