"""A workflow as a node, with no Runner."""

import operator
import threading

import pytest

from jido_actors import InProcessSupervisor, Instruction, Ok
from jido_actors.errors import InvalidGraphError, RunTimeoutError
from jido_actors.workflow import (
    END,
    START,
    Emit,
    Failed,
    Graph,
    Interrupted,
    MemorySaver,
    Send,
    Stop,
    interrupt,
    receive,
    sleep,
)
from jido_actors.workflow.savers._coordinator import Coordinator
from tests import seams
from tests.workflow.driver import Driver, fails, fan, hangs, line, logs
from tests.workflow.test_waits import reason, wait_until

LOG = {"log": operator.add}


def child_of(*nodes, name="child", channels=LOG, **options):
    return line(*nodes, name=name, channels=channels).compile(**options)


def parent_of(child, *others, saver=None, before=(), policy=None, **options):
    graph = line(*before, ("kid", child, options), *others, name="parent", channels=LOG)
    return graph.compile(saver=saver, failure_policy=policy)


def step(name, effects):
    def undo(state):
        effects.append(f"undo {name}")
        return {"log": [f"undo {name}"]}

    return name, lambda state: effects.append(name) or {"log": [name]}, {"compensate": undo}


def ask(state):
    return {"log": [interrupt("ok?", schema=int)]}


def statuses(saver):
    return sorted((each.graph, each.status) for each in saver.runs())


@pytest.fixture
def here():
    with InProcessSupervisor() as supervisor:
        yield supervisor


@pytest.mark.parametrize("make_saver", [MemorySaver, lambda: None])
@pytest.mark.parametrize("channels", [LOG, {}])
def test_a_channel_gains_only_what_the_childs_nodes_added(make_saver, channels):
    child = child_of(
        ("a", logs("a")), ("b", lambda state: {"log": ["b"], "n": state["n"] + 1}), channels=channels
    )
    result = Driver(parent_of(child, saver=make_saver())).invoke({"log": ["old"], "n": 1, "other": 0})
    assert result.unwrap() == {"log": ["old", "a", "b"], "n": 2, "other": 0}


def test_input_and_output(saver):
    child = child_of(("double", lambda state: {"twice": 2 * state["x"]}))
    parent = parent_of(child, saver=saver, input=lambda state: {"x": state["n"]}, output="out")
    assert Driver(parent).invoke({"n": 2}).unwrap() == {"n": 2, "out": {"x": 2, "twice": 4}}
    [info] = saver.runs(graph="child")
    assert (info.parent, info.status) == ("run", "completed")


def test_an_input_that_fails_fails_the_node():
    result = Driver(parent_of(child_of(fails), input=lambda state: state["nope"])).invoke({})
    assert "the input of node kid failed" in result.error.message


def test_a_grandchilds_branches_reach_a_channel_that_only_the_top_has():
    inner = fan({"a": logs("a"), "b": logs("b")}, channels=LOG).compile()
    middle = child_of(("inner", inner), ("c", logs("c")), channels={})
    assert Driver(parent_of(middle)).invoke({"log": ["old"]}).unwrap() == {"log": ["old", "a", "b", "c"]}


def test_a_grandchilds_question_is_answered_at_the_top_and_no_work_is_repeated(saver):
    effects = []
    inner = child_of(step("a", effects), ask, ("again", ask), name="inner")
    driver = Driver(parent_of(child_of(step("m", effects), ("deep", inner)), saver=saver))
    first = driver.invoke({})
    assert [(each.node, each.value) for each in first.pending] == [("kid/deep/ask", "ok?")]
    assert driver.recover() == first and saver.get("run").pending == first.pending
    assert (
        "valid integer" in driver.resume("many").error.message and saver.get("run").pending == first.pending
    )
    driver.resume(1, first.interrupt_id)
    assert reason(driver.resume, 1, first.interrupt_id) == "stale_interrupt_id"
    assert driver.resume(2).unwrap()["log"] == ["m", "a", 1, 2] and effects == ["m", "a"]


def test_a_child_is_called_only_through_its_parent():
    saver = MemorySaver()
    child = child_of(ask, saver=saver)
    Driver(parent_of(child, saver=saver)).invoke({})
    [info] = saver.runs(graph="child")
    calls = (child.recover,), (child.abort,), (child.resume, 1), (child.fork, 0)
    assert {reason(call, info.run_id, *more) for call, *more in calls} == {"child"}


def sends(child, saver, count=3, **join):
    graph = Graph("parent").add_channel("log", operator.add).add_node("kid", child)
    graph.add_conditional_edge(START, lambda state: [Send("kid", {"n": n}) for n in range(count)], ["kid"])
    graph.add_node("join", lambda state: None).add_join("join", ["kid"], **join)
    return graph.add_edge("kid", "join").add_edge("join", END).compile(saver=saver)


def test_each_send_has_a_child_of_its_own_with_several_questions(saver):
    asks = {name: lambda state: {"log": [(state["n"], interrupt("ok?"))]} for name in "ab"}
    driver = Driver(sends(fan(asks, channels=LOG).compile(), saver, max_concurrency=2), seed=1)
    result = driver.invoke({})
    assert len(result.pending) == 6 and driver.most_at_once == 4
    for answer, each in reversed(list(enumerate(result.pending))):
        result = driver.resume(answer, each.interrupt_id)
    assert result.unwrap()["log"] == [(answer // 2, answer) for answer in range(6)]


def test_a_childs_timer_is_seen_and_fired_through_the_parent(saver):
    inner = child_of(("nap", lambda state: sleep(3600)), name="inner")
    driver = Driver(parent_of(child_of(("deep", inner)), saver=saver))
    [timer] = driver.invoke({}).pending
    assert (timer.kind, timer.node) == ("timer", "kid/deep/nap")
    wait_until(saver, timer.wake_at)
    assert driver.recover()


@pytest.mark.parametrize("to", ["parent", "inner"])
def test_a_signal_to_the_parent_reaches_the_descendant_that_waits_for_it(saver, to):
    get = "get", lambda state: {"log": [receive("n")]}
    child = child_of(("deep", child_of(get, ("more", get[1]), name="inner")))
    driver = Driver(parent_of(child, get, before=[ask], saver=saver))
    driver.invoke({})
    saver.signal("run", "n", "early", key="k")
    assert [(each.node, each.value) for each in driver.resume(0).pending] == [("kid/deep/more", "n")]
    assert not saver.signal("run", "n", "early", key="k")
    saver.signal(saver.runs(graph=to)[0].run_id, "n", "late")
    saver.signal("run", "n", "last")
    assert driver.recover().unwrap()["log"] == [0, "early", "late", "last"]


def test_a_signal_that_is_too_late_for_the_child_stays_with_the_parent(saver):
    child = child_of(("get", lambda state: {"log": [receive("n", timeout=3600, default="none")]}))
    driver = Driver(parent_of(child, ("own", lambda state: {"log": [receive("n")]}), saver=saver))
    wait_until(saver, driver.invoke({}).pending[0].wake_at)
    saver.signal("run", "n", 1)
    assert driver.recover().unwrap()["log"] == ["none", 1]


def test_a_retry_and_a_recovery_attach_to_the_same_child(saver):
    effects = []

    def flaky(state):
        effects.append("flaky")
        assert effects.count("flaky") > 2

    child = child_of(("a", lambda state: effects.append("a")), flaky)
    driver = Driver(parent_of(child, saver=saver, max_attempts=2))
    error = driver.invoke({}).error
    assert error.raised(AssertionError) and (error.details["node"], error.details["workflow_node"]) == (
        "flaky",
        "kid",
    )
    assert error.details["child_run_id"] == saver.runs(graph="child")[0].run_id
    assert driver.recover() and effects == ["a", "flaky", "flaky", "flaky"] and len(saver.runs()) == 2


@pytest.mark.parametrize("has_saver", [True, False])
def test_the_childs_visits_are_undone_in_their_place(saver, has_saver):
    effects = []
    child = child_of(
        step("b", effects), ("deep", child_of(step("c", effects), name="inner")), step("d", effects)
    )
    parent = parent_of(
        *(child, step("e", effects), fails),
        before=[step("a", effects)],
        saver=saver if has_saver else None,
        compensate=lambda state: effects.append("undo kid"),
    )
    result = Driver(parent).invoke({})
    assert effects == [*"abcde", "undo e", "undo kid", "undo d", "undo c", "undo b", "undo a"]
    assert result.state["log"] == [each for each in effects if each != "undo kid"]
    assert result.error.raised(ValueError) and not result.compensation_errors


def test_a_child_that_has_undone_itself_is_neither_retried_nor_undone_again():
    effects = []
    parent = parent_of(child_of(step("b", effects), fails), before=[step("a", effects)], max_attempts=3)
    driver = Driver(parent)
    assert driver.invoke({}).state["log"] == ["a", "undo a"] and not driver.waits
    assert effects == ["a", "b", "undo b", "undo a"]


def test_a_childs_failed_undo_is_the_parents_and_recover_tries_it_again(saver):
    tries = []

    def undo(state):
        tries.append(1)
        assert len(tries) > 1
        return {"log": ["undone"]}

    child = child_of(("a", logs("a"), {"compensate": undo, "max_attempts": 1}))
    driver = Driver(parent_of(child, fails, saver=saver))
    [error] = driver.invoke({}).compensation_errors
    assert error.details["node"] == "a" and len(tries) == 1 and saver.prune(0) == 0
    result = driver.recover()
    assert (result.state["log"], result.compensation_errors) == (["a", "undone"], []) and saver.prune(0) == 2


@pytest.mark.parametrize("how", ["abort", "cancel", "keep"])
def test_an_end_reaches_every_descendant(saver, how):
    effects = []
    inner = child_of(step("c", effects), ask, name="inner")
    child = child_of(step("b", effects), ("deep", inner))
    driver = Driver(parent_of(child, before=[step("a", effects)], saver=saver))
    driver.invoke({})
    result = driver.abort() if how == "abort" else saver.cancel("run", how == "cancel") and driver.recover()
    assert isinstance(result, Failed) and {status for _, status in statuses(saver)} == {"failed"}
    assert effects[3:] == ([] if how == "keep" else ["undo c", "undo b", "undo a"])
    assert saver.delete("run") and saver.runs() == []


def test_a_stop_ends_a_child_that_waits():
    saver, stop = MemorySaver(), lambda state: interrupt() and Ok(None, extras=[Stop()])
    driver = Driver(fan({"kid": child_of(ask), "stop": stop}).compile(saver=saver))
    assert driver.resume(True, driver.invoke({}).pending[1].interrupt_id)
    assert statuses(saver) == [("child", "failed"), ("fan", "completed")]


def test_goto_cancels_the_child_that_the_run_was_at():
    saver, effects = MemorySaver(), []
    parent = parent_of(child_of(step("b", effects), ask), ("last", logs("last")), saver=saver)
    Driver(parent).invoke({})
    parent.update("run", goto="last")
    assert Driver(parent).recover().unwrap() == {"log": ["last"]} and effects == ["b", "undo b"]


def test_the_parents_timeout_kills_the_childs_node_and_undoes_it():
    saver, outcomes = MemorySaver(), []
    child = child_of(
        ("hangs", hangs, {"compensate": lambda state, context: outcomes.append(context.outcome)})
    )
    result = Driver(parent_of(child, saver=saver), run_timeout=1).invoke({})
    assert isinstance(result.error, RunTimeoutError) and outcomes == ["unknown"]
    assert statuses(saver) == [("child", "failed"), ("parent", "failed")]


def test_a_child_that_lacks_a_context_key_leaves_the_family_for_recover():
    child = child_of(ask, ("use", lambda state, context: {"log": [context["key"]]}))
    parent = parent_of(child, saver=MemorySaver())
    Driver(parent, context={"key": "k"}).invoke({})
    assert Driver(parent).resume(1).error.details["keys"] == ["key"]
    assert Driver(parent, context={"key": "k"}).recover().unwrap()["log"] == [1, "k"]


def test_a_child_whose_graph_changed_is_refused_and_the_parent_stays_paused():
    saver = MemorySaver()
    old = Driver(parent_of(child_of(ask), saver=saver))
    old.invoke({})
    assert reason(Driver(parent_of(child_of(("other", ask)), saver=saver)).resume, 1) == "graph_changed"
    assert old.resume(1).unwrap() == {"log": [1]}


def test_a_family_survives_snapshots(monkeypatch):
    seams.snapshot_always(monkeypatch)
    effects = []
    driver = Driver(parent_of(child_of(step("a", effects), ask), ("own", ask), saver=MemorySaver()))
    driver.invoke({"log": ["old"]})
    assert driver.resume(1).state == {"log": ["old", "a", 1]}
    assert driver.abort().state == {"log": ["old", "a", 1, "undo a"]}


def test_a_childs_events_and_messages_are_in_the_parents_stream():
    child = child_of(("greet", lambda state: Ok(None, extras=[Emit("hello")])))
    with parent_of(child).stream_events({}) as stream:
        items = list(stream)
    assert stream.result and "hello" in items
    _, kid, inner, greet = [each.metadata for each in items if getattr(each, "name", "").endswith("started")]
    assert (inner["parent_span_id"], greet["parent_span_id"]) == (kid["span_id"], inner["span_id"])


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cancel_that_races_a_childs_start_reaches_it(saver, here, monkeypatch, moment):
    create, effects = type(saver).create, []

    def racing(self, run_id, write):
        if run_id != "run" and moment == "before":
            saver.cancel("run")
        claim = create(self, run_id, write)
        if run_id != "run":
            saver.cancel("run")
        return claim

    monkeypatch.setattr(type(saver), "create", racing)
    parent = line(step("a", effects), ("kid", child_of(("b", logs("b"))))).compile(
        saver=saver, supervisor=here
    )
    assert parent.invoke({}, run_id="run").error.details["reason"] == "cancelled"
    assert {status for _, status in statuses(saver)} == {"failed"} and effects == ["a", "undo a"]
    assert len(Coordinator(saver, "a test").children("run")) == (moment == "after")


@pytest.mark.parametrize("whom", ["fan", "child"])
def test_a_cancel_kills_the_running_node_of_a_child(saver, tmp_path, whom):
    def stuck(state, context):
        context.emit("begun")
        threading.Event().wait()

    def sibling(state):
        while whom == "fan" or not (tmp_path / "undone").exists():
            threading.Event().wait(0.01)
        return {"sibling": "finished"}

    child = child_of(("stuck", stuck, {"compensate": lambda state: (tmp_path / "undone").touch()}))
    parent = fan({"kid": child, "sibling": sibling}).compile(saver=saver)
    with parent.stream_events({}, run_id="run") as stream:
        for event in stream:
            if event.name.endswith("progress"):
                saver.cancel(saver.runs(graph=whom)[0].run_id)
    assert stream.result.error.details["reason"] == "cancelled" and (tmp_path / "undone").exists()
    assert any("sibling" in each.state for each in saver.history("run")) == (whom == "child")
    assert statuses(saver) == [("child", "failed"), ("fan", "failed")]


def test_a_closed_stream_leaves_the_family_for_recover(saver, tmp_path):
    def once_stuck(state, context):
        if not (tmp_path / "begun").exists():
            (tmp_path / "begun").touch()
            context.emit("begun")
            threading.Event().wait()

    parent = parent_of(child_of(once_stuck), saver=saver)
    with parent.stream_events({}, run_id="run") as stream:
        next(event for event in stream if event.name.endswith("progress"))
    assert [saver.read(each.run_id).standing.left_for for each in saver.runs()] == ["recover", "recover"]
    assert parent.recover("run")


def test_a_child_node_refuses_what_it_cannot_obey(here):
    with InProcessSupervisor() as other:
        for node, options, text in [
            (child_of(ask), {"timeout": 1}, "takes no timeout"),
            (Instruction(child_of(ask)), {}, "cannot be in an Instruction"),
            (child_of(ask, supervisor=other), {"supervisor": here}, "another supervisor"),
            (child_of(ask), {"supervisor": "box"}, "must be a supervisor"),
        ]:
            with pytest.raises(InvalidGraphError, match=text):
                parent_of(node, **options)


@pytest.mark.parametrize("key", [None, "approval"])
@pytest.mark.parametrize("keeps_its_run", [True, False])
def test_a_workflow_that_a_node_calls_gets_each_answer_at_its_own_question(here, key, keeps_its_run):
    child = child_of(ask, ("again", ask), saver=MemorySaver(), supervisor=here)

    def by_hand(state):
        is_known = keeps_its_run and child.saver.get("inner")
        result = (
            child.recover("inner")
            if is_known
            else child.invoke({}, run_id="inner" if keeps_its_run else None)
        )
        while isinstance(result, Interrupted):
            result = child.resume(result.run_id, interrupt(result.value, key=key))
        return result.unwrap()

    driver = Driver(line(by_hand).compile(saver=MemorySaver()))
    driver.invoke({})
    assert isinstance(driver.resume(1), Interrupted)
    assert driver.resume(2).unwrap() == {"log": [1, 2]}
