"""A workflow as a node, under a Runner."""

import collections
import contextlib
import os
import threading
from types import SimpleNamespace

import pytest

import jido_actors as jido
from jido_actors.errors import InvalidGraphError
from jido_actors.workflow import END, MemorySaver, Runner, interrupt, receive, sleep
from jido_actors.workflow._engine import answers
from jido_actors.workflow._engine.opener import RunOpener
from jido_actors.workflow._runner import dispatcher
from jido_actors.workflow._runner.catalog import Catalog
from jido_actors.workflow._runner.job import RunJob
from jido_actors.workflow.savers._coordinator import Coordinator, Offer
from jido_actors.workflow.savers._sql import families
from jido_actors.workflow.savers.sql import SqlClaim
from tests import seams
from tests.support import PATIENCE, eventually
from tests.workflow.driver import Crash, Driver, Fuse, fails, fan, line, logs
from tests.workflow.test_children import LOG, ask, child_of, parent_of, sends, statuses, step
from tests.workflow.test_saver_signals import OwnSaver
from tests.workflow.test_waits import reason


@pytest.fixture
def here():
    with jido.InProcessSupervisor() as supervisor:
        yield supervisor


def test_a_queue_of_one_runs_a_family_since_a_waiting_parent_holds_no_slot(saver, here):
    running = []

    def look(state):
        running.append([each.graph for each in saver.runs("running")])
        return {"log": [state["n"]]}

    inner = child_of(("nap", lambda state: sleep(0.01)), look, name="inner", supervisor=here)
    parent = sends(child_of(("deep", inner)), saver)
    with Runner([parent], queues={"one": 1}):
        result = parent.result(parent.enqueue({}, queue="one", labels={"a": "b"}), PATIENCE)
    assert result.unwrap() == {"log": [0, 1, 2]} and running == [["inner"]] * 3
    assert [each.queue for each in saver.runs(labels={"a": "b"})] == ["one"] * 7


def test_children_at_work_count_towards_a_joins_limit(saver, here):
    def look(state):
        others = [each for each in saver.runs(graph="child") if each.status != "completed"]
        return {"log": [len(others)]}

    parent = sends(child_of(look, supervisor=here), saver, count=7, max_concurrency=2)
    with Runner([parent]):
        log = parent.result(parent.enqueue({}), PATIENCE).unwrap()["log"]
    assert len(log) == 7 and max(log) <= 2


def test_a_child_that_ends_while_others_hold_every_slot_is_not_missed(here):
    saver, gate = MemorySaver(), threading.Event()
    child = child_of(
        ("hear", lambda state: receive(f"go {state['n']}") if state["n"] < 2 else None),
        ("work", lambda state: {"log": [state["n"] == 1 or gate.wait(PATIENCE)]}),
        supervisor=here,
    )
    parent = sends(child, saver, max_concurrency=1)

    def at_work():
        return [each.node for each in saver.runs("running", graph="child")]

    with Runner([parent]):
        run_id = parent.enqueue({})
        eventually(lambda: at_work() == ["work"])
        saver.signal(run_id, "go 0")
        eventually(lambda: at_work() == ["work"] * 2)
        saver.signal(run_id, "go 1")
        eventually(lambda: any(each.kind == "node" for each in saver.history(run_id)))
        gate.set()
        assert parent.result(run_id, PATIENCE).unwrap() == {"log": [True] * 3}


def test_a_childs_waits_are_seen_and_ended_through_the_parent(saver):
    hear = "hear", lambda state: {"log": [receive("n")]}
    late = "late", lambda state: {"log": [interrupt("never answered", timeout=0.05, default="none")]}
    parent = parent_of(child_of(("deep", child_of(late, hear, ask, name="inner"))), saver=saver)
    with Runner([parent]):
        run_id = parent.enqueue({})
        eventually(lambda: [each.node for each in saver.get(run_id).pending] == ["kid/deep/hear"])
        saver.signal(run_id, "n", "heard")
        asked = parent.result(run_id, PATIENCE)
    assert parent.resume(run_id, 3, interrupt_id=asked.interrupt_id).unwrap() == {"log": ["none", "heard", 3]}


def test_a_retry_queues_the_same_child_again(saver, here):
    effects = []

    def flaky(state):
        effects.append("flaky")
        assert effects.count("flaky") > 1

    child = child_of(("a", lambda state: effects.append("a")), flaky, supervisor=here)
    parent = parent_of(child, saver=saver, max_attempts=2)
    with Runner([parent], queues={"default": 1}):
        assert parent.result(parent.enqueue({}), PATIENCE)
    assert effects == ["a", "flaky", "flaky"] and len(saver.runs()) == 2


def test_a_parent_that_fails_stops_and_undoes_a_child_that_is_running(saver, tmp_path):
    def stuck(state):
        (tmp_path / "begun").touch()
        threading.Event().wait()

    def note(name):
        def undo(state):
            with open(tmp_path / "undone", "a") as file:
                file.write(name)

        return {"compensate": undo}

    both = fan(
        {"kid": child_of(("stuck", stuck, note("b"))), "bad": lambda state: receive("go") or fails(state)}
    )
    parent = parent_of(both.compile(), before=[("a", logs("a"), note("a"))], saver=saver)
    with Runner([parent]):
        run_id = parent.enqueue({})
        eventually((tmp_path / "begun").exists)
        saver.signal(run_id, "go")
        assert parent.result(run_id, PATIENCE).error.raised(ValueError)
    assert (tmp_path / "undone").read_text() == "ba" and {status for _, status in statuses(saver)} == {
        "failed"
    }


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cancel_that_races_the_queueing_of_a_child_reaches_it(saver, here, monkeypatch, moment):
    enqueue, effects = Coordinator.enqueue, []

    def racing(self, run_id, write):
        if moment == "before":
            saver.cancel("run")
        enqueue(self, run_id, write)
        saver.cancel("run")

    child = child_of(step("b", effects))
    parent = line(step("a", effects), ("kid", child)).compile(saver=saver, supervisor=here)
    parent.enqueue({}, run_id="run")
    monkeypatch.setattr(Coordinator, "enqueue", racing)
    with Runner([parent], queues={"default": 1}):
        assert parent.result("run", PATIENCE).error.details["reason"] == "cancelled"
    assert effects == ["a", "undo a"] and {status for _, status in statuses(saver)} == {"failed"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_child_with_no_saver_may_be_listed_beside_its_parent(here, order):
    child = child_of(("x", logs("x")), supervisor=here)
    parent = parent_of(child, saver=MemorySaver())
    with Runner([parent, child][::order]):
        assert parent.result(parent.enqueue({}), PATIENCE).unwrap() == {"log": ["x"]}
    with pytest.raises(jido.errors.NoSaverError, match="a Runner of other"):
        Runner([parent, child_of(ask, name="other")][::order])


def test_children_of_one_name_each_run_their_own_code():
    parent = line(("a", child_of(("x", logs("a")))), ("b", child_of(("x", logs("b")))), channels=LOG)
    parent = parent.compile(saver=MemorySaver())
    with Runner([parent]):
        assert parent.result(parent.enqueue({}), PATIENCE).unwrap() == {"log": ["a", "b"]}


def test_a_runner_without_the_parent_leaves_a_child_that_has_its_supervisor(here, monkeypatch):
    monkeypatch.setattr(dispatcher, "PATIENCE", 0.0)
    saver = MemorySaver()
    child = child_of(("hear", lambda state: receive("go")), saver=saver)
    parent = parent_of(child, saver=saver, supervisor=here)
    run_id = parent.invoke({}).run_id
    saver.signal(run_id, "go")
    with Runner([child]):
        eventually(lambda: "give the Runner that workflow" in (saver.runs(graph="child")[0].stuck or ""))
    with Runner([parent]):
        assert parent.result(run_id, PATIENCE)


def test_a_saver_of_ones_own_still_pauses_and_refuses_what_is_new():
    saver = OwnSaver()
    workflow = line(ask, ("nap", lambda state: sleep(1))).compile(saver=saver)
    assert Driver(workflow).invoke({}) == Driver(workflow).recover()
    assert "needs a MemorySaver, SqliteSaver or PostgresSaver" in Driver(workflow).resume(1).error.message
    for call in (lambda: workflow.update("run", {"n": 1}), lambda: workflow.fork("run", 0)):
        with pytest.raises(jido.errors.ConfigurationError, match="needs a MemorySaver"):
            call()
    with pytest.raises(InvalidGraphError, match="a workflow as a node needs a MemorySaver"):
        parent_of(child_of(ask), saver=saver)


@pytest.mark.parametrize("has_id", [True, False])
def test_an_answer_waits_while_a_runner_holds_the_parent(monkeypatch, has_id):
    saver = MemorySaver()
    parent = fan({"kid": child_of(ask), "hear": lambda state: receive("go")}).compile(saver=saver)
    asked = parent.invoke({})
    saver.signal(asked.run_id, "go")
    store = Coordinator(saver, "a test")
    [taken] = store.take(Offer({"default": 1}, lambda *_: True)).taken
    monkeypatch.setattr(
        answers, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: store.put_back(taken))
    )
    answered = parent.resume(asked.run_id, 1, interrupt_id=asked.interrupt_id if has_id else None)
    assert answered.unwrap() == {"log": [1]}


def test_an_answer_that_has_waited_never_goes_to_a_later_question(monkeypatch):
    saver = MemorySaver()
    parent = fan({"kid": child_of(ask, ("again", ask)), "hear": lambda state: receive("go")}).compile(
        saver=saver
    )
    run_id = parent.invoke({}).run_id
    saver.signal(run_id, "go")
    store = Coordinator(saver, "a test")
    [taken] = store.take(Offer({"default": 1}, lambda *_: True)).taken

    def another_answers(_):
        store.put_back(taken)
        parent.resume(run_id, 1)

    monkeypatch.setattr(answers, "time", SimpleNamespace(monotonic=lambda: 0, sleep=another_answers))
    assert reason(parent.resume, run_id, 2) == "stale_interrupt_id"


@pytest.mark.parametrize("first", ["fan", "child"])
@pytest.mark.parametrize("is_waiting", [True, False])
def test_a_signal_serves_a_parent_or_its_child_and_never_both(saver, here, monkeypatch, first, is_waiting):
    heard, write = [], SqlClaim.write

    def hear(state):
        heard.append(receive("go"))

    late = hear if is_waiting else lambda state: receive("begin") or hear(state)
    parent = fan({"kid": child_of(hear), "hear": late}).compile(saver=saver, supervisor=here)
    parent.invoke({}, run_id="run")
    saver.signal("run", "begin")
    saver.signal("run", "go", "once")
    catalog = Catalog([parent])
    jobs = {
        each.stored.summary.graph: RunJob(each, catalog.launchers_for(each.stored), catalog.store, None)
        for each in catalog.store.take(Offer({"default": 2}, catalog.can_run)).taken
    }

    def racing(self, entry):
        """The other runs just before this one stores that it has the signal."""
        if jobs and any(b"once" in record.data for record in entry.records):
            other = threading.Thread(target=jobs.popitem()[1].work, args=(False,))
            other.start()
            other.join()
        write(self, entry)

    monkeypatch.setattr(SqlClaim, "write", racing)
    jobs.pop(first).work(False)
    assert heard == ["once"] and not jobs
    saver.signal("run", "go", "again")
    with Runner([parent]):
        assert parent.result("run", PATIENCE) and heard == ["once", "again"]


def where(state):
    return {"log": [os.getpid()]}


def test_a_grandchild_runs_on_the_supervisor_of_its_own_line(here):
    def middle(**options):
        return child_of(("deep", child_of(where, name="inner")), **options)

    parent = line(("a", middle(supervisor=here)), ("b", middle()), channels=LOG).compile(saver=MemorySaver())
    with Runner([parent]):
        trusted, apart = parent.result(parent.enqueue({}), PATIENCE).unwrap()["log"]
    assert trusted == os.getpid() != apart


@pytest.mark.parametrize("migrate", [None, lambda version, state: state])
def test_a_child_runs_on_the_supervisor_of_its_parents_version(here, migrate):
    saver, child = MemorySaver(), child_of(where)
    old, new = (line(("kid", child), channels=LOG, version=version) for version in (1, 2))
    old, new = old.compile(saver=saver, supervisor=here), new.compile(saver=saver, migrate=migrate)
    for workflows in ([old, new], [new, old]):
        with Runner(workflows):
            results = [each.result(each.enqueue({}), PATIENCE).unwrap()["log"] for each in (old, new)]
        assert results[0] == [os.getpid()] != results[1]


def test_a_newer_parent_serves_an_older_ones_child_but_not_the_other_way(here):
    saver, child = MemorySaver(), child_of(("hear", lambda state: receive("go")))
    old, new = (
        line(("kid", child), version=version).compile(saver=saver, supervisor=here, migrate=lambda _, s: s)
        for version in (1, 2)
    )
    saver.signal(new.invoke({}, run_id="new").run_id, "go")
    with Runner([old]):
        eventually(lambda: "give the Runner that workflow" in (saver.runs(graph="child")[0].stuck or ""))
    saver.signal(old.invoke({}, run_id="old").run_id, "go")
    with Runner([new]):
        assert new.result("old", PATIENCE) and new.result("new", PATIENCE)


def test_a_cancel_that_races_a_childs_retry_reaches_it(here, monkeypatch):
    saver, requeue, attempts = MemorySaver(), RunOpener.requeue, []

    def racing(self):
        seams.transact(saver, "write", lambda tx: families.cancel(tx, "run", "keep"))
        requeue(self)

    monkeypatch.setattr(RunOpener, "requeue", racing)
    seams.keep_news_from_held_runs(monkeypatch)  # The parent pauses before it hears.
    child = child_of(("flaky", lambda state: attempts.append(1) or fails(state)), supervisor=here)
    parent = parent_of(child, saver=saver, max_attempts=2)
    with Runner([parent], queues={"default": 1}):
        assert (
            parent.result(parent.enqueue({}, run_id="run"), PATIENCE).error.details["reason"] == "cancelled"
        )
    assert attempts == [1] and {status for _, status in statuses(saver)} == {"failed"}


@pytest.mark.parametrize("commits", range(1, 4))
def test_the_child_that_goto_leaves_is_undone_wherever_update_crashes(saver, here, monkeypatch, commits):
    effects, fuse = [], Fuse(commits)
    parent = parent_of(child_of(step("a", effects), ask, supervisor=here), saver=saver)
    run_id = parent.invoke({}).run_id

    with monkeypatch.context() as patch, contextlib.suppress(Crash):
        seams.after_each_commit(patch, saver, fuse.point)
        parent.update(run_id, goto=END)
    assert parent.recover(run_id) and effects == ["a", "undo a"]


def test_a_child_that_is_retried_hears_of_its_own_children_that_ended_meanwhile(here, monkeypatch):
    saver, requeue, attempts = MemorySaver(), RunOpener.requeue, []

    def flaky(state):
        attempts.append(receive("fail once"))
        assert len(attempts) > 1

    def later(self):
        saver.signal("run", "go")
        eventually(lambda: ("inner", "completed") in statuses(saver))
        requeue(self)

    monkeypatch.setattr(RunOpener, "requeue", later)
    inner = child_of(("hear", lambda state: receive("go")), name="inner")
    middle = fan({"deep": inner, "flaky": flaky}).compile()
    parent = parent_of(middle, saver=saver, max_attempts=2, supervisor=here)
    parent.invoke({}, run_id="run")
    saver.signal("run", "fail once")
    with Runner([parent]):
        assert parent.result("run", PATIENCE)


def test_an_answer_does_not_wait_for_another_child_that_a_runner_is_working(here, monkeypatch):
    saver, has_begun, may_end = MemorySaver(), threading.Event(), threading.Event()
    slow = child_of(("work", lambda state: has_begun.set() or {"log": [may_end.wait(PATIENCE)]}), name="slow")
    parent = fan({"kid": child_of(ask), "slow": slow}, channels=LOG).compile(saver=saver, supervisor=here)
    with Runner([parent]):
        run_id = parent.enqueue({})
        assert parent.result(run_id, PATIENCE).value == "ok?" and has_begun.wait(PATIENCE)
        seams.wait_for_no_held_child(monkeypatch)
        assert parent.resume(run_id, 1).pending == []
        may_end.set()
        assert parent.result(run_id, PATIENCE).unwrap() == {"log": [1, True]}


@pytest.mark.parametrize("waits", [False, True])
def test_a_wake_of_a_wide_parent_costs_what_its_news_does(saver, here, monkeypatch, waits):
    def hear(state):
        return {"log": [receive("go") if waits else state["n"]]}

    count, counts = 60, collections.Counter()
    seams.before_each_replay_or_advance(monkeypatch, lambda step: counts.update([step]))
    parent = sends(child_of(hear, supervisor=here), saver, count=count, max_concurrency=2)
    parent.enqueue({}, run_id="run")
    catalog = Catalog([parent])

    def work():
        while taken := catalog.store.take(Offer({"default": 1}, catalog.can_run)).taken:
            RunJob(taken[0], catalog.launchers_for(taken[0].stored), catalog.store, None).work(False)

    work()
    for child in saver.runs("paused", graph="child"):
        saver.signal(child.run_id, "go", child.state["n"])
        work()
    assert parent.result("run", 0).unwrap()["log"] == list(range(count))
    assert max(counts.values()) < 30 * count
