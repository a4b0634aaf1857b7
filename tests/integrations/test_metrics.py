import os
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import jido_actors as jido
from jido_actors._exec import audience
from jido_actors.flow import Flow, Map
from jido_actors.integrations.otel import instrument
from jido_actors.workflow import END, START, Graph
from tests.seams import expire
from tests.support import PATIENCE, eventually, pause


@pytest.fixture
def points():
    """Gives a metric's points for the supervisor that is named "mine", by their other attributes."""

    def read(name):
        data = reader.get_metrics_data()
        scopes = [scope for each in (data.resource_metrics if data else ()) for scope in each.scope_metrics]
        found = [
            metric.data.data_points for scope in scopes for metric in scope.metrics if metric.name == name
        ]
        return {
            " ".join(text for key, text in point.attributes.items() if key != "jido.supervisor"): point
            for point in next(iter(found), ())
            if point.attributes["jido.supervisor"] == "mine"
        }

    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    instrument(meter_provider=provider)
    with instrument(meter_provider=provider):  # The second takes the place of the first.
        yield read


def values(points):
    return {key: point.value for key, point in points.items()}


def invert(n):
    return 1 / n


def crash():
    os._exit(1)


def test_each_call_is_counted_once_by_its_outcome(points):
    graph = Graph("g").add_node("greet", lambda state: {}).add_edge(START, "greet").add_edge("greet", END)
    with jido.Supervisor(name="mine") as supervisor, supervisor.as_default():
        jido.run(invert, {"n": 0})
        jido.run(Flow("f", [Map("m", invert, over=[1, 2, 3], params={"n": 1})], output=None)).unwrap()
        graph.compile().invoke({}).unwrap()
        jido.run(crash)
        eventually(lambda: values(points("jido.worker.restarts")) == {"worker_exit": 1})
    counts = {"invert error execution_error": 1, "invert ok": 3, "crash error execution_error": 1}
    assert values(points("jido.calls")) == {**counts, "greet ok": 1}
    assert {key: point.count for key, point in points("jido.call.duration").items()} == values(
        points("jido.calls")
    )


def test_workers_and_the_wait_for_one_are_measured(points, gate):
    with jido.Supervisor(1, name="mine") as supervisor, supervisor.as_default():
        first, second = jido.run_async(pause, {"path": gate.path}), jido.run_async(invert, {"n": 1})
        visitor = gate.arrival()
        assert values(points("jido.workers")) == {"starting": 0, "busy": 1, "idle": 0}
        assert values(points("jido.calls.queued")) == {"": 1}
        expire(second)
        assert not jido.wait(second, PATIENCE)
        visitor.release()
        assert jido.wait(first, PATIENCE)
        waits, durations = points("jido.call.queue_wait"), points("jido.call.duration")
    assert waits["invert"].sum == durations["invert error timeout"].sum
    assert 0 < waits["pause"].sum < durations["pause ok"].sum
    assert points("jido.workers") == {}


def test_a_stuck_handler_costs_no_measurement(points, monkeypatch):
    monkeypatch.setattr(audience, "WINDOW", 0.02)
    go_on = threading.Event()
    flow = Flow("f", [Map("m", invert, over=[1, 2, 3], params={"n": 1})], output=None)
    with (
        jido.telemetry.attach(lambda event: go_on.wait(PATIENCE), "jido") as stuck,
        jido.Supervisor(name="mine") as supervisor,
    ):
        try:
            assert jido.run(flow, timeout=PATIENCE, supervisor=supervisor)
            assert not jido.run(crash, timeout=PATIENCE, supervisor=supervisor)
            eventually(lambda: stuck.dropped and values(points("jido.worker.restarts")) == {"worker_exit": 1})
            assert values(points("jido.calls")) == {"invert ok": 3, "crash error execution_error": 1}
        finally:
            go_on.set()
