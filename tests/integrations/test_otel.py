import gc
import json
import threading
import time
import weakref

import pytest
from opentelemetry import baggage, trace
from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import jido_actors as jido
from jido_actors._exec import audience
from jido_actors.flow import Flow, Map, Step, ref
from jido_actors.integrations.otel import instrument
from jido_actors.telemetry import attach
from jido_actors.workflow import END, START, Graph, MemorySaver, interrupt
from tests import seams
from tests.support import PATIENCE, eventually, pause, run_script

TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Traced:
    def __init__(self, *processors, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        for processor in (*processors, SimpleSpanProcessor(self.exporter)):
            self.provider.add_span_processor(processor)
        self.span = self.provider.get_tracer("test").start_as_current_span

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def tree(self, parent=None, depth=0):
        lines = []
        for span in self.spans:
            if (span.parent and span.parent.span_id) == parent:
                lines += ["  " * depth + span.name, *self.tree(span.context.span_id, depth + 1)]
        return lines


@pytest.fixture
def traced():
    traced = Traced()
    with instrument(traced.provider):
        yield traced


def double(n: int):
    return 2 * n


def refuse():
    raise ValueError("no")


def current():
    """What a span that is opened here would inherit."""
    found = trace.get_current_span().get_span_context()
    return {
        "ids": (found.trace_id, found.span_id),
        "sampled": found.trace_flags.sampled,
        "state": dict(found.trace_state),
        "baggage": dict(baggage.get_all()),
    }


async def current_in_a_coroutine():
    return current()


def ids(span):
    return span.context.trace_id, span.context.span_id


CALLS = {
    "untimed": jido.run,
    "timed": lambda *call: jido.run(*call, timeout=PATIENCE),
    "async": lambda *call: jido.wait(jido.run_async(*call), PATIENCE),
    "stepwise": lambda *call: jido.start(*call).continue_().result(),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_flow_nests_under_the_callers_span(supervisor, traced, call):
    flow = Flow("f", [Map("each", double, {"n": ref.item}, over=ref.input["all"])], output=ref.result["each"])
    with traced.span("request"):
        assert CALLS[call](flow, {"all": [1, 2]}) == jido.Ok([2, 4])
    assert traced.tree() == [
        "request",
        "  jido.flow f",
        "    jido.flow.node each",
        "      jido.flow.map.item double",
        "      jido.flow.map.item double",
    ]
    assert len({span.context.trace_id for span in traced.spans}) == 1
    assert [span.attributes["jido.item_index"] for span in traced.spans[-2:]] == [0, 1]
    assert not any(span.parent.is_remote for span in traced.spans[1:])


def test_a_span_has_the_ids_of_its_events(supervisor, traced, events):
    jido.run(double, {"n": 1})
    [span], facts = traced.spans, events[0].metadata
    assert (span.parent, ids(span)) == (None, (int(facts["trace_id"], 16), int(facts["span_id"], 16)))
    assert span.attributes["jido.execution_id"] == facts["execution_id"]
    assert span.status.status_code is trace.StatusCode.UNSET


def test_times_are_those_of_the_work_however_late_the_handler(supervisor, gate):
    traced, go_on = Traced(), threading.Event()
    with attach(lambda event: go_on.wait(PATIENCE)), instrument(traced.provider):
        before = time.time_ns()
        handle = jido.run_async(pause, {"path": gate.path})
        visitor = gate.arrival()
        during = time.time_ns()
        visitor.release()
        eventually(lambda: seams.has_closed_its_spans(handle))
        after = time.time_ns()
        go_on.set()
        jido.wait(handle, PATIENCE)
    [span] = traced.spans
    assert before < span.start_time < during < span.end_time < after


def test_an_error_has_its_status_type_and_traceback(supervisor, traced):
    jido.run(refuse)
    [span] = traced.spans
    assert (span.status.status_code, span.status.description) == (trace.StatusCode.ERROR, "ValueError: no")
    assert span.attributes["error.type"] == "execution_error"
    [event] = span.events
    assert (event.attributes["exception.type"], event.timestamp) == ("ValueError", span.end_time)
    assert 'raise ValueError("no")' in event.attributes["exception.stacktrace"]


def test_a_cancel_ends_every_span(supervisor, traced, gate):
    handle = jido.run_async(Flow("f", [Step("s", pause, {"path": gate.path})], output=None))
    gate.arrival()
    jido.cancel(handle)
    eventually(lambda: len(traced.spans) == 3)
    assert {span.attributes["error.type"] for span in traced.spans} == {"async_cancelled"}


@pytest.mark.parametrize("action", [current, current_in_a_coroutine, f"{__name__}:current"])
def test_an_action_runs_inside_its_span_with_the_callers_baggage(supervisor, traced, action):
    token = otel_context.attach(baggage.set_baggage("tenant", "a"))
    seen = jido.run(action).unwrap()
    otel_context.detach(token)
    assert seen == {"ids": ids(traced.spans[0]), "sampled": True, "state": {}, "baggage": {"tenant": "a"}}
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_worker_keeps_nothing_of_a_trace_and_a_detached_bridge_does_nothing():
    traced = Traced()
    with jido.Supervisor(1) as one, one.as_default():
        with instrument(traced.provider):
            assert jido.run(current).value["ids"] != (0, 0)
        assert jido.run(current).value["ids"] == (0, 0)
    assert len(traced.spans) == 1


def test_a_traceparent_beats_the_current_span(supervisor, traced):
    headers = {"traceparent": f"00-{TRACE_ID}-{SPAN_ID}-01", "tracestate": "vendor=1"}
    with traced.span("unrelated"):
        seen = jido.run(current, None, headers).value
    span = traced.spans[1]
    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE_ID, 16), int(SPAN_ID, 16))
    assert span.parent.is_remote
    assert seen["state"] == dict(span.context.trace_state) == {"vendor": "1"}


def test_an_unsampled_traceparent_is_unsampled_in_the_action_too(supervisor, traced):
    seen = jido.run(current, None, {"traceparent": f"00-{TRACE_ID}-{SPAN_ID}-00"}).value
    assert (seen["ids"][0], seen["sampled"], traced.spans) == (int(TRACE_ID, 16), False, [])


def test_host_and_worker_agree_on_what_is_sampled(supervisor):
    traced = Traced(sampler=sampling.ParentBasedTraceIdRatio(0.5))
    with instrument(traced.provider):
        seen = [jido.run(current).value for _ in range(64)]
    assert [ids(span) for span in traced.spans] == [each["ids"] for each in seen if each["sampled"]]
    assert 0 < len(traced.spans) < 64


def test_a_call_inside_an_action_nests_under_the_actions_own_span(traced):
    def outer():
        with traced.span("own"):
            return jido.run(double, {"n": 1}).unwrap()

    with jido.InProcessSupervisor() as supervisor, supervisor.as_default():
        assert jido.run(outer) == jido.Ok(2)
    assert traced.tree() == ["jido.action outer", "  own", "    jido.action double"]


def test_a_call_inside_a_worker_that_makes_no_spans_belongs_to_the_outer_action(processes, traced):
    seen = jido.run(lambda: jido.run(current).unwrap(), supervisor=processes).unwrap()
    assert [seen["ids"]] == [ids(span) for span in traced.spans]


def test_a_workflow_has_a_span_for_each_call_attempt_and_undo(supervisor, traced):
    graph = Graph("order")
    graph.add_node("hold", lambda state: {"held": current()["ids"]}, compensate=lambda state: None)
    graph.add_node("ask", lambda state: {"answer": interrupt("go?")})
    graph.add_node("pay", lambda state: refuse(), max_attempts=2)
    for edge in [(START, "hold"), ("hold", "ask"), ("ask", "pay"), ("pay", END)]:
        graph.add_edge(*edge)
    workflow = graph.compile(saver=MemorySaver(), retry_backoff=0)
    paused = workflow.invoke({}, run_id="r")
    with traced.span("request"):
        workflow.resume("r", True)
    assert traced.tree() == [
        "jido.workflow.run order",
        "  jido.workflow.node hold",
        "  jido.workflow.node ask",
        "request",
        "  jido.workflow.run order",
        "    jido.workflow.node ask",
        "    jido.workflow.node pay",
        "    jido.workflow.node pay",
        "    jido.workflow.undo hold",
    ]
    first, hold, ask, _, second, _, _, retry, undo = traced.spans
    assert paused.state["held"] == ids(hold)
    assert (first.attributes["jido.outcome"], first.status.is_ok) == ("interrupted", True)
    assert (second.attributes["jido.run_id"], second.status.is_ok) == ("r", False)
    assert (retry.attributes["jido.attempt"], undo.attributes["jido.outcome"]) == (2, "compensated")
    assert [link.context.span_id for link in ask.links] == [hold.context.span_id]


def test_a_flow_in_a_workflow_node_is_in_the_same_trace(supervisor, traced):
    graph = Graph("g")
    graph.add_node("n", Flow("f", [Step("s", current)], output=ref.result["s"]))
    graph.add_edge(START, "n")
    graph.add_edge("n", END)
    state = graph.compile().invoke({}).unwrap()
    assert traced.tree()[-1] == "        jido.flow.target current"
    assert state["ids"] == ids(traced.spans[-1])


def test_dropped_events_leave_no_span_open_or_in_memory(supervisor, monkeypatch):
    started, go_on = [], threading.Event()

    class Stuck(SpanProcessor):
        def on_start(self, span, parent_context=None):
            started.append(weakref.ref(span))
            go_on.wait(PATIENCE)

    monkeypatch.setattr(audience, "WINDOW", 0.2)
    traced = Traced(Stuck())
    with instrument(traced.provider) as subscription:
        assert jido.run(Flow("f", [Step("s", double, {"n": 1})], output=None), timeout=PATIENCE)
        go_on.set()
        assert subscription.dropped
        eventually(lambda: len(traced.spans) == len(started))
        eventually(lambda: gc.collect() is not None and not any(span() for span in started))


def test_instrumenting_twice_makes_each_span_once(supervisor, traced):
    with instrument(traced.provider):
        jido.run(double, {"n": 1})
    assert traced.tree() == ["jido.action double"]


def test_a_sampler_that_raises_changes_no_result(supervisor, caplog):
    class Broken(sampling.StaticSampler):
        def should_sample(self, *arguments, **options):
            raise RuntimeError("broken sampler")

    with instrument(Traced(sampler=Broken(sampling.Decision.DROP)).provider):
        assert jido.run(double, {"n": 1}) == jido.Ok(2)
    assert "broken sampler" in caplog.text


SET_UP = """
import os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

def set_up():
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + os.linesep)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)
"""


@pytest.mark.parametrize(
    "options",
    ["initializer=set_up", "preload=['preloaded']", "initializer=set_up, max_calls_per_worker=1"],
)
def test_a_workers_own_spans_join_the_trace_and_are_exported_by_exit(tmp_path, options):
    (tmp_path / "tracing.py").write_text(SET_UP)
    (tmp_path / "preloaded.py").write_text("import tracing; tracing.set_up()")
    source = f"""
        from opentelemetry import trace
        import jido_actors as jido
        from jido_actors.integrations.otel import instrument
        from tracing import set_up

        def work():
            with trace.get_tracer("app").start_as_current_span("query"):
                pass

        instrument()
        jido.run(lambda: None).unwrap()  # There is no provider yet.
        set_up()
        with trace.get_tracer("app").start_as_current_span("request"):
            supervisor = jido.Supervisor({options})
            jido.run(work, supervisor=supervisor, timeout=60).unwrap()
    """
    spans = {span["name"]: span for span in map(json.loads, run_script(tmp_path, source).splitlines())}
    names = {span["context"]["span_id"]: name for name, span in spans.items()}
    parents = {name: names.get(span["parent_id"]) for name, span in spans.items()}
    assert parents == {"request": None, "jido.action work": "request", "query": "jido.action work"}
    assert len({span["context"]["trace_id"] for span in spans.values()}) == 1


def test_without_the_extra_the_error_says_what_to_install(tmp_path):
    source = """
        import sys
        sys.modules["opentelemetry"] = None
        try:
            import jido_actors.integrations.otel
        except ImportError as error:
            print(error)
    """
    assert "pip install 'jido-actors[otel]'" in run_script(tmp_path, source)


class Forwarder(jido.ProcessActor):
    def on_receive(self, others):
        return others[0].ask(others[1:]) if others else None


def test_an_actors_messages_are_spans_under_their_senders(traced):
    first, second = Forwarder.start(), Forwarder.start()
    with traced.span("request"):
        first.ask([second])
    first.stop()
    second.stop()
    eventually(lambda: len(traced.spans) == 5)
    life, message = "jido.actor Forwarder", "jido.actor.message Forwarder"
    assert traced.tree() == [life, life, "request", f"  {message}", f"    {message}"]
