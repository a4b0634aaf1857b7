"""Nodes that join, freeze and die. These come last, since other tests count on two nodes."""

import collections
import os
import signal
import time

import pytest

import jido_actors as jido
from jido_actors import errors
from jido_actors.flow import Flow, Map, ref
from jido_actors.workflow import END, START, Graph
from tests import seams
from tests.actors.cast import Keeper, monitored, refusal
from tests.ray.inside.actions import pause_here, result_of
from tests.ray.nodes import Node
from tests.support import PATIENCE, eventually, is_alive, pause, wait_for_exit

pytestmark = pytest.mark.usefixtures("supervisor")


def run_on(name, gate):
    """A handle and a visitor for a call that is running on that node."""
    while True:
        handle = jido.run_async(pause_here, {"path": gate.path})
        visitor = gate.arrival()
        if visitor.label == name:
            return handle, visitor
        visitor.release()
        result_of(handle).unwrap()


@pytest.fixture
def third(gate, supervisor):
    """A node that joins a supervisor which is at work. It has the most cores, so it is given calls first."""
    assert jido.run(lambda: 1)
    with Node("third", cpus=4) as node:
        handle, visitor = run_on("third", gate)
        visitor.release()
        assert result_of(handle) == jido.Ok("third")
        yield node
        its_id = node.id
    eventually(lambda: not seams.counts_on_node(supervisor, its_id))


def test_a_deadline_means_the_same_on_a_node_with_another_clock(third):
    def report(context: jido.Context):
        return time.monotonic(), context.remaining()

    its_time, remaining = jido.run(report, timeout=1000).unwrap()
    assert its_time - time.monotonic() > 900_000
    assert 1000 - PATIENCE < remaining < 1000
    assert isinstance(jido.run(lambda: time.sleep(1000), timeout=0.1).error, errors.ActionTimeoutError)


def test_a_frozen_node_delays_no_cancel_for_ever_and_a_dead_one_fails_only_its_calls(third, gate):
    handle, visitor = run_on("third", gate)
    third.signal(signal.SIGSTOP)
    jido.cancel(handle)
    assert is_alive(visitor.pid)
    assert jido.run(lambda: os.environ["NODE_NAME"]).unwrap() != "third"
    third.signal(signal.SIGCONT)
    wait_for_exit(visitor.pid)

    calls = [run_on("third", gate)]
    calls += [(jido.run_async(pause_here, {"path": gate.path}), gate.arrival()) for _ in range(7)]
    assert {visitor.label for _, visitor in calls} == {"head", "second", "third"}
    third.kill()
    for handle, visitor in calls:
        visitor.release()
        if visitor.label != "third":
            assert result_of(handle) == jido.Ok(visitor.label)
            continue
        error = result_of(handle).error
        assert (type(error), error.retryable) == (errors.ActionExecutionError, False)
        assert error.details == {"reason": "node_lost", "ray_node": third.id, "address": third.host}
        assert f"lost the Ray node at {third.host} while it was running pause_here" in error.message
    assert not gate.is_anyone_waiting()
    assert jido.run(lambda: 1)


class Lodger(Keeper):
    def where(self):
        return os.environ["NODE_NAME"]

    def left(self, context: jido.Context):
        return context.remaining()

    def left_in(self, other):
        return jido.run(other.action("left"), timeout=1000).unwrap()


def test_actors_keep_time_on_a_node_with_another_clock_and_move_when_it_freezes_or_dies(third, gate):
    frozen, lost = jido.Child(Lodger).start(), jido.Child(Lodger).start()
    assert frozen.ask(("where",)) == lost.ask(("where",)) == "third"
    assert 1000 - PATIENCE < jido.run(lost.action("left"), timeout=1000).unwrap() < 1000
    assert 1000 - PATIENCE < frozen.ask(("left_in", lost)) < 1000
    downs, pid = monitored(lost), frozen.pid
    in_hand, waiting = lost.ask(("hold", gate.path), block=False), lost.ask("kept", block=False)
    gate.arrival()

    third.signal(signal.SIGSTOP)
    frozen.kill()
    assert frozen.ask(("where",), timeout=PATIENCE) != "third"
    third.signal(signal.SIGCONT)
    wait_for_exit(pid)

    third.kill()
    assert refusal(in_hand.get, timeout=PATIENCE) == ("node_lost", True)
    assert waiting.get(timeout=PATIENCE) == "kept" and lost.ask(("where",)) != "third"
    down = downs.next()
    assert (down.restarting, down.error.details["address"], lost.restarts) == (True, third.host, 1)
    assert frozen.stop() and lost.stop()


def test_a_nodes_time_limit_holds_when_its_ray_node_is_frozen(third, gate):
    path = gate.path
    graph = Graph("frozen")
    graph.add_node("wait", lambda state: pause_here(path), timeout=2)
    graph.add_edge(START, "wait")
    graph.add_edge("wait", END)
    workflow, others = graph.compile(), []
    while (call := (workflow.invoke_async({}), gate.arrival()))[1].label != "third":
        others.append(call[0])
    third.signal(signal.SIGSTOP)
    try:
        assert "ran for more than 2 s" in result_of(call[0]).error.message
    finally:
        third.signal(signal.SIGCONT)
    wait_for_exit(call[1].pid)
    for handle in others:
        jido.cancel(handle)


def test_no_item_of_a_batch_on_a_lost_node_runs_again(third, gate, tmp_path):
    (tmp_path / "marks").touch()
    file, path = str(tmp_path / "marks"), gate.path

    def mark(x):
        descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
        os.write(descriptor, b"%d " % x)
        os.close(descriptor)
        if x == 5003:
            pause(path, os.environ["NODE_NAME"])

    items = Map("all", mark, {"x": ref.item}, over=ref.input["xs"], on_error="collect_errors")
    flow = Flow("marks", [items], output=ref.result["all"])
    handle = jido.run_async(flow, {"xs": list(range(6000))}, max_concurrency=1)
    assert gate.arrival().label == "third"
    third.kill()
    results = result_of(handle).unwrap()
    lost = {x for x, result in enumerate(results) if result["status"] == "error"}
    runs = collections.Counter(map(int, (tmp_path / "marks").read_text().split()))
    assert 5003 in lost and {results[x]["error"]["details"]["reason"] for x in lost} == {"node_lost"}
    assert set(runs.values()) == {1} and runs.keys() | lost == set(range(6000))


def test_a_node_without_the_library_is_passed_over_with_a_warning(tmp_path, caplog):
    assert jido.run(lambda: 1)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['jido_actors'] = None")
    with Node("bare", cpus=4, env={"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}) as node:
        eventually(lambda: f"the Ray node at {node.host} cannot run workers" in caplog.text)
        assert jido.run(lambda: os.environ["NODE_NAME"]).unwrap() in ("head", "second")
