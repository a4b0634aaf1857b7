"""Once a runner knows that its claim is lost, it starts nothing: another may be running the same nodes."""

import threading

import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Step, ref
from jido_actors.workflow import END, START, Graph, MemorySaver
from jido_actors.workflow.savers import Claim
from tests.support import PATIENCE, eventually, pause


class Fickle(MemorySaver):
    def __init__(self):
        super().__init__()
        self.is_lost = threading.Event()

    def create(self, run_id, write):
        return FickleClaim(super().create(run_id, write), self.is_lost)


class FickleClaim(Claim):
    def __init__(self, claim, is_lost):
        self.claim, self.is_lost = claim, is_lost

    def write(self, write):
        self.claim.write(write)

    def release(self):
        self.claim.release()

    def lasts(self):
        return not self.is_lost.is_set()


def alone(node, **options):
    graph = Graph("one")
    graph.add_node("only", node)
    graph.add_edge(START, "only")
    graph.add_edge("only", END)
    return graph.compile(saver=Fickle(), **options)


def test_a_flow_node_starts_no_further_step(supervisor, gate, tmp_path):
    marker = tmp_path / "second"
    steps = [
        Step("first", pause, {"path": gate.path}),
        Step("second", lambda after: marker.touch(), {"after": ref.result["first"]}),
    ]
    workflow = alone(Flow("two", steps, output={}))
    handle = workflow.invoke_async({})
    visitor = gate.arrival()
    workflow.saver.is_lost.set()
    visitor.release()
    assert "lost its right to start" in jido.wait(handle, PATIENCE).error.message
    assert not marker.exists()


def test_a_node_that_waited_for_a_worker_does_not_start(supervisor, gate, tmp_path):
    if isinstance(supervisor, jido.InProcessSupervisor):
        pytest.skip("no call waits for a worker")
    marker, blockers = tmp_path / "ran", []
    with type(supervisor)(1) as small, small.as_default():
        for _ in range(2 if type(small).__name__ == "RaySupervisor" else 1):  # One for each node.
            blockers.append((jido.run_async(pause, {"path": gate.path}), gate.arrival()))
        workflow = alone(lambda state: marker.touch())
        handle = workflow.invoke_async({})
        eventually(lambda: small.stats().queued)
        workflow.saver.is_lost.set()
        for _, visitor in blockers:
            visitor.release()
        assert "lost its right to start" in jido.wait(handle, PATIENCE).error.message
    assert not marker.exists()
