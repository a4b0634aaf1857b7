"""Whoever holds a run obeys `saver.cancel`."""

import concurrent.futures
import operator

import pytest

import jido_actors as jido
from jido_actors.workflow import MemorySaver, Runner, _stream, interrupt, receive
from jido_actors.workflow.savers._coordinator import Coordinator, Offer
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause
from tests.workflow.driver import fails, fan, line, logs
from tests.workflow.processes import process
from tests.workflow.test_runner import gated, waits

LOG = {"log": operator.add}


def asking(saver):
    first = ("first", logs("first"), {"compensate": logs("undone")})
    ask = ("ask", lambda state: interrupt() if state.get("asks") else None)
    undo = lambda state, context: {"log": [context.outcome]}  # noqa: E731
    last = ("waits", waits, {"compensate": undo, "max_attempts": 3})
    return line(first, ask, last, channels=LOG).compile(saver=saver)


def drained(stream):
    list(stream)
    return stream.result


def by_a_runner(workflow, state):
    with Runner([workflow]):
        return workflow.result(workflow.enqueue(state, run_id="r"), PATIENCE)


def paused(workflow, state):
    return workflow.invoke({**state, "asks": True}, run_id="r").run_id


def queued(workflow, state):
    return workflow.enqueue(state, run_id="r")


HOLDERS = {
    "Runner": by_a_runner,
    "invoke": lambda workflow, state: workflow.invoke(state, run_id="r"),
    "invoke_async": lambda workflow, state: jido.wait(workflow.invoke_async(state, run_id="r"), PATIENCE),
    "stream_events": lambda workflow, state: drained(workflow.stream_events(state, run_id="r")),
    "resume": lambda workflow, state: workflow.resume(paused(workflow, state), None, run_timeout=None),
    "resume_events": lambda workflow, state: drained(workflow.resume_events(paused(workflow, state), None)),
    "recover": lambda workflow, state: workflow.recover(queued(workflow, state), run_timeout=PATIENCE),
    "recover_async": lambda workflow, state: jido.wait(
        workflow.recover_async(queued(workflow, state)), PATIENCE
    ),
}


def cancelled_in_its_node(workflow, hold, gate, cancel):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        future = thread.submit(hold, workflow, {"gate": gate.path})
        visitor = gate.arrival()
        cancel()
        result = future.result(PATIENCE)
    assert not is_alive(visitor.pid) and not gate.is_anyone_waiting()
    run = workflow.saver.get("r")
    assert (result.error.details["reason"], result.in_doubt) == ("cancelled", ["waits"])
    assert (run.status, run.cancelling, run.state) == ("failed", False, result.state)
    return result.state["log"]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(("undo", "log"), [(True, ["first", "unknown", "undone"]), (False, ["first"])])
def test_the_node_is_killed_and_undo_follows_the_cancel(gate, holder, undo, log):
    workflow = asking(saver := MemorySaver())
    assert cancelled_in_its_node(workflow, HOLDERS[holder], gate, lambda: saver.cancel("r", undo)) == log
    assert workflow.recover("r").state["log"] == log


def cancel_in(store):
    with store() as saver:
        saver.cancel("r")


@pytest.mark.parametrize("holder", ["Runner", "invoke"])
def test_from_another_process(durable_store, gate, holder):
    def cancel():
        with process(cancel_in, durable_store) as child:
            assert child.wait(PATIENCE) == 0

    with durable_store() as saver:
        assert cancelled_in_its_node(asking(saver), HOLDERS[holder], gate, cancel)[-1] == "undone"


@pytest.mark.parametrize(("undo", "log"), [(True, ["first", "undone"]), (False, ["first"])])
def test_a_cancel_that_races_the_end_wins(saver, gate, monkeypatch, undo, log):
    seams.silence_watchers(monkeypatch)
    with gated(saver).stream_events({"gate": gate.path}, run_id="r") as stream:
        visitor = gate.arrival()
        assert saver.cancel("r", undo)
        visitor.release()
        ends = [event.name for event in stream if ".run." in event.name]
    assert ends == ["jido.workflow.run.started", "jido.workflow.run.failed"]
    assert (stream.result.error.details["reason"], stream.result.in_doubt) == ("cancelled", [])
    assert saver.get("r").state["log"] == log


def test_a_runner_undoes_a_cancelled_run_that_waits_or_was_left(saver, gate):
    workflow = asking(saver)
    paused(workflow, {})
    with workflow.stream_events({"gate": gate.path}, run_id="left"):
        gate.arrival()
    with Runner([workflow]):
        assert saver.cancel("r") and saver.cancel("left")
        assert workflow.result("r", PATIENCE).state["log"] == ["first", "undone"]
        assert workflow.result("left", PATIENCE).state["log"] == ["first", "unknown", "undone"]


def test_every_branch_is_killed_and_a_backoff_is_cut_short(gate):
    branches = {"a": waits, "b": waits, "c": (fails, {"max_attempts": 2})}
    workflow = fan(branches).compile(saver=MemorySaver(), retry_backoff=3600)
    handle = workflow.invoke_async({"gate": gate.path}, run_id="r")
    visitors = [gate.arrival(), gate.arrival()]
    eventually(lambda: "retry" in [each.kind for each in workflow.saver.history("r", detailed=True)])
    workflow.saver.cancel("r")
    assert jido.wait(handle, PATIENCE).in_doubt == ["a", "b"]
    assert not any(is_alive(each.pid) for each in visitors)


def test_a_cancel_that_undoes_nothing_stops_an_undo_which_recover_tries_again(gate):
    nodes = ("a", logs("a"), {"compensate": logs("undone")}), ("b", logs("b"), {"compensate": waits}), fails
    workflow = line(*nodes, channels=LOG).compile(saver=MemorySaver())
    handle = workflow.invoke_async({"gate": gate.path}, run_id="r")
    gate.arrival()
    workflow.saver.cancel("r", undo=False)
    result = jido.wait(handle, PATIENCE)
    assert (result.state["log"], len(result.compensation_errors)) == (["a", "b"], 1)
    handle = workflow.recover_async("r")
    gate.arrival().release()
    assert jido.wait(handle, PATIENCE).state["log"] == ["a", "b", "undone"]


def test_a_stream_that_nobody_reads_does_not_keep_the_node_alive(gate, monkeypatch):
    monkeypatch.setattr(_stream, "MOST_UNREAD", 0)
    workflow = line(("waits", lambda state: pause(state["gate"]))).compile(saver=MemorySaver())
    with workflow.stream_events({"gate": gate.path}, run_id="r") as stream:
        visitor = gate.arrival()
        workflow.saver.cancel("r")
        eventually(lambda: not is_alive(visitor.pid))
        assert drained(stream).error.details["reason"] == "cancelled"


def test_a_cancelled_run_whose_undo_cannot_go_on_waits_for_recover(saver):
    undone = {"compensate": lambda state, context: {"undone": context["who"]}}
    workflow = line(("a", lambda state: None, undone), ("hear", lambda state: receive("go")))
    workflow = workflow.compile(saver=saver)
    run_id = workflow.invoke({}, context={"who": "me"}).run_id
    saver.cancel(run_id)
    with Runner([workflow]):
        eventually(lambda: saver.require(run_id).standing.left_for == "recover")
    assert workflow.recover(run_id, context={"who": "me"}).state["undone"] == "me"


@pytest.mark.parametrize("undo", [True, False])
@pytest.mark.parametrize("was_obeyed", [True, False])
def test_a_cancelled_run_that_is_set_aside_keeps_its_undos(saver, was_obeyed, undo):
    first = "a", lambda state: None, {"compensate": lambda state: {"undone": True}}
    workflow = line(first, ("hear", lambda state: receive("go"))).compile(saver=saver)
    run_id = workflow.invoke({}).run_id
    saver.signal(run_id, "go")
    [taken] = Coordinator(saver, "a test").take(Offer({"default": 1}, lambda *_: True)).taken
    saver.cancel(run_id, undo=undo)
    taken.claim.release()
    if was_obeyed:  # A holder records the cancel, and dies.
        seams.launcher_of(workflow).opener(run_id).recover()().close()
    with Runner([workflow], max_recoveries=0):
        eventually(lambda: saver.require(run_id).standing.left_for or saver.get(run_id).status == "failed")
    assert saver.get(run_id).status == ("running" if undo else "failed")
    result = workflow.recover(run_id)
    assert result.error.details["reason"] == "cancelled" and ("undone" in result.state) == undo
