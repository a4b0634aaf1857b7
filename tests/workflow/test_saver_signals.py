"""Signals, cancels, families and filters, on every saver."""

import contextlib
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jido_actors._wire.codec import decode
from jido_actors.errors import ConfigurationError, InvalidInputError, NoCheckpointError, RunConflictError
from jido_actors.workflow import MemorySaver, Saver, interrupt
from jido_actors.workflow._runs.stored import FROM_CHILD
from jido_actors.workflow.savers import _watching
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers._sql import families
from tests import seams
from tests.support import PATIENCE
from tests.workflow.driver import Driver, line, logs
from tests.workflow.test_saver_contract import Writer, enqueue, ids


def waiting(saver, run_id):
    return Coordinator(saver, "test").inbox(run_id).signals


def is_due(saver, run_id):
    due_at = saver.require(run_id).standing.due_at
    return due_at is not None and due_at <= Coordinator(saver, "test").now()


def refusal(call, *arguments, **options):
    with pytest.raises(RunConflictError) as caught:
        call(*arguments, **options)
    return caught.value.details["reason"]


def at_once(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


def test_signals_wait_in_order_and_are_received_with_a_checkpoint(saver):
    enqueue(saver, "a")
    assert saver.signal("a", "paid", {"cents": 1})
    writer = Writer.reading(saver, "a").take_over()
    assert saver.signal("a", "other") and saver.signal("a", "paid", (2,))
    first, *rest = waiting(saver, "a")
    assert [(each.name, decode(each.data)) for each in [first, *rest]] == [
        ("paid", {"cents": 1}),
        ("other", None),
        ("paid", (2,)),
    ]
    writer.go_to("next")
    write = writer.journal.take()
    write.received = (first.number,)
    writer.claim.write(write)
    assert waiting(saver, "a") == rest
    writer.claim.release()
    Writer.reading(saver, "a").take_over().end("paused")
    seams.forget_release(writer.claim)
    assert refusal(writer.end, "running", received=(rest[0].number,)) == "lost"
    assert waiting(saver, "a") == rest


def test_a_key_is_taken_once_and_an_ended_run_takes_no_signal(saver, store):
    writer = Writer(saver, "a")
    with store() as other:
        sends = [lambda own=own: own.signal("a", "paid", key="k") for own in (saver, other) * 2]
        assert sorted(at_once(*sends)) == [False, False, False, True]
    [signal] = waiting(saver, "a")
    writer.end("completed", received=(signal.number,))
    assert saver.signal("a", "paid", key="k") is False
    assert refusal(saver.signal, "a", "paid", key="new") == "ended"
    assert saver.delete("a")
    enqueue(saver, "a")
    assert saver.signal("a", "paid", key="k")


def test_bad_signals_cancels_and_filters_are_refused(saver):
    for call in (lambda: saver.signal("a", "paid"), lambda: saver.cancel("a")):
        with pytest.raises(NoCheckpointError):
            call()
    enqueue(saver, "a")
    for call in [
        *(lambda bad=bad: saver.signal("a", bad) for bad in ("", "a\0", 1)),
        lambda: saver.signal("a", "paid", key=7),
        lambda: saver.cancel("a", "no"),
        *(lambda bad=bad: saver.runs(labels=bad) for bad in ("a=b", {"a": 1}, {"": "b"})),
        *(lambda bad=bad: saver.runs(limit=bad) for bad in (-1, True, 1.5)),
        lambda: saver.runs(graph=1),
        lambda: saver.runs(stuck="no"),
    ]:
        with pytest.raises(ConfigurationError):
            call()
    with pytest.raises(InvalidInputError, match="value"):
        saver.signal("a", "paid", {"lock": threading.Lock()})
    assert (waiting(saver, "a"), saver.get("a").cancelling) == ([], False)


def test_only_an_awaited_signal_wakes_a_run_whether_it_comes_early_or_late(saver):
    early, late = Writer(saver, "early"), Writer(saver, "late")
    saver.signal("early", "paid")
    saver.signal("late", "other")
    for writer in (early, late):
        writer.end("paused", awaits=("paid",), wake_at=1e12)
    saver.signal("late", "other")
    assert (is_due(saver, "early"), is_due(saver, "late")) == (True, False)
    saver.signal("late", "paid")
    assert is_due(saver, "late") and saver.get("late").wake_at == 1e12


def test_a_signal_that_races_a_pause_still_wakes_the_run(saver, store):
    with store() as other:
        for run_id in map(str, range(15)):
            writer = Writer(saver, run_id)
            at_once(lambda: writer.end("paused", awaits=("go",)), lambda: other.signal(run_id, "go"))  # noqa: B023
            assert is_due(saver, run_id)


def test_a_signal_is_in_the_inbox_or_was_sent_after_it_was_read(saver, store):
    enqueue(saver, "a")
    coordinator = Coordinator(saver, "test")
    with store() as other:
        _, inboxes = at_once(
            lambda: [other.signal("a", "go") for _ in range(30)],
            lambda: [coordinator.inbox("a") for _ in range(30)],
        )
    sent = waiting(saver, "a")
    for inbox in inboxes:
        assert inbox.signals == [each for each in sent if each.sent_at <= inbox.now]


def test_a_cancel_ends_at_once_what_has_nothing_to_undo(saver):
    enqueue(saver, "queued")
    for run_id in ("keep", "undo"):
        Writer(saver, run_id).pause("?")
    assert saver.cancel("queued") and saver.cancel("keep", undo=False) and saver.cancel("undo")
    for run in map(saver.get, ("queued", "keep")):
        assert (run.status, run.error.details["reason"], run.cancelling) == ("failed", "cancelled", False)
        assert not is_due(saver, run.run_id) and saver.cancel(run.run_id) is False
    assert saver.cancel("undo", undo=False)
    assert (saver.get("undo").status, saver.require("undo").standing.cancel) == ("paused", "undo")
    assert is_due(saver, "undo")


def test_a_run_that_was_cancelled_is_not_recovered(saver):
    driver = Driver(line(("ask", lambda state: {"n": interrupt("?")})).compile(saver=saver))
    driver.invoke({})
    saver.cancel("run", undo=False)
    assert driver.recover().error.details["reason"] == "cancelled"


def test_a_cancelled_holder_cannot_complete_and_its_pause_is_due(saver):
    writer = Writer(saver, "a")
    assert saver.cancel("a")
    writer.step()
    assert refusal(writer.end, "completed") == "cancelled"
    writer.end("paused")
    assert is_due(saver, "a")


def family(saver):
    writers = [Writer(saver, "top"), Writer(saver, "child", parent="top")]
    enqueue(saver, "grandchild", parent="child", labels={"a": "b"})
    return writers


def test_a_childs_end_or_question_wakes_its_parent(saver):
    top, child = family(saver)
    top.end("paused", awaits=(FROM_CHILD,))
    child.end("paused")
    assert not is_due(saver, "top")
    Writer.reading(saver, "child").take_over().end("paused", tells_parent=True)
    assert is_due(saver, "top")
    top = Writer.reading(saver, "top").take_over()
    [question] = waiting(saver, "top")
    Writer.reading(saver, "child").take_over().end("completed")
    top.end("paused", awaits=(FROM_CHILD,), received=(question.number,))
    assert is_due(saver, "top") and [each.data for each in waiting(saver, "top")] == [b"child"]
    assert [(run.run_id, run.parent) for run in Coordinator(saver, "test").children("top")] == [
        ("child", "top")
    ]


def test_a_cancel_reaches_every_descendant_and_none_starts_after_it(saver):
    writers = family(saver)
    Writer(saver, "done", parent="top").end("completed")
    saver.cancel("top")
    assert {run.run_id: run.cancelling or run.status for run in saver.runs()} == {
        "top": True,
        "child": True,
        "grandchild": "failed",
        "done": "completed",
    }
    assert refusal(enqueue, saver, "late", parent="child") == "cancelled"
    assert (
        refusal(Writer, saver, "late", parent="done") == refusal(Writer, saver, "late", parent="x") == "ended"
    )
    for writer in writers:
        writer.end("failed")


@pytest.mark.parametrize("method", ["cancel", "delete"])
def test_no_child_that_is_starting_escapes(saver, store, method):
    def start_descendants(own, top):
        with contextlib.suppress(RunConflictError):
            for depth in range(1, 4):
                enqueue(own, top + "+" * depth, parent=top + "+" * (depth - 1))

    with store() as other:
        for top in map(str, range(10)):
            enqueue(saver, top)
            at_once(lambda: start_descendants(other, top), lambda: getattr(saver, method)(top))  # noqa: B023
    assert {run.status for run in saver.runs()} == ({"failed"} if method == "cancel" else set())


def test_a_family_is_deleted_whole_or_not_at_all(saver):
    top, child = family(saver)
    top.end("failed")
    assert (refusal(saver.delete, "top"), refusal(saver.delete, "grandchild")) == ("held", "child")
    assert (saver.prune(0), len(saver.runs())) == (0, 3)
    child.end("completed")
    assert saver.delete("top") and saver.runs() == []
    enqueue(saver, "grandchild")
    assert saver.runs(labels={"a": "b"}) == []


def test_prune_goes_by_the_parent_and_keeps_failed_undos(saver, monkeypatch):
    monkeypatch.setattr(families, "PRUNED_AT_ONCE", 1)
    for top, status, failed_undos in [("kept", "failed", 1), ("live", "paused", 0), ("old", "completed", 0)]:
        writer = Writer(saver, top)
        Writer(saver, f"{top} child", parent=top).end("failed", failed_undos=failed_undos)
        writer.end(status)
    Writer(saver, "alone").end("failed", failed_undos=2)
    assert saver.prune(0) == 2
    assert sorted(ids(saver.runs())) == ["alone", "kept", "kept child", "live", "live child"]


def test_runs_are_filtered(saver):
    gold = {"tier": "gold", "städte": '"?{}'}
    running = Writer(saver, "a", labels=gold)
    enqueue(saver, "b", labels={"tier": "gold"}, graph="other", queue="slow")
    Writer(saver, "c", labels={"tier": "tin"}).pause("?")
    running.go_to("pay")
    running.claim.write(running.journal.take())
    assert ids(saver.runs(labels={"tier": "gold"})) == ["b", "a"]
    assert ids(saver.runs(labels=gold)) == ids(saver.runs("running", graph="orders", labels=gold)) == ["a"]
    assert [ids(saver.runs(limit=limit)) for limit in (0, 2, 2**70)] == [[], ["b", "c"], ["b", "c", "a"]]
    assert ids(saver.runs(graph="orders", limit=1)) == ["c"]
    b, c, a = saver.runs()
    assert (a.labels, a.node, c.node, b.queue, c.queue, c.holder) == (
        gold,
        "pay",
        "ask",
        "slow",
        "default",
        None,
    )
    assert a.holder == f"{os.uname().nodename}:{os.getpid()}"
    running.end("completed")
    assert (saver.get("a").node, saver.get("a").holder) == (None, None)


def test_stuck_runs_say_why(saver):
    held, now = Writer(saver, "held"), Coordinator(saver, "test").now()
    Writer(saver, "dropped").claim.release()
    Writer(saver, "left").end("running", leave_for="recover")
    Writer(saver, "late").end("paused", wake_at=now - 61)
    Writer(saver, "just due").end("paused", wake_at=now - 1)
    Writer(saver, "asking").pause("?")
    Writer(saver, "not undone").end("failed", failed_undos=2)
    assert {run.run_id: run.stuck for run in saver.runs(stuck=True)} == {
        "dropped": "nobody holds it",
        "left": "its call has ended, and it waits for recover",
        "late": "it is long past due, and no Runner has taken it",
        "not undone": "2 undos failed",
    }
    assert ids(saver.runs(stuck=True, limit=1)) == ["dropped"]
    held.end("completed")


def hear_of(heard, condition):
    while not condition(heard.get(timeout=PATIENCE)):
        pass


@pytest.mark.parametrize("is_local", [True, False])
def test_watchers_are_woken_without_the_patrol(saver, store, monkeypatch, is_local):
    monkeypatch.setattr(_watching, "PATROL", 2 * PATIENCE)
    coordinator, work, run, steps = Coordinator(saver, "test"), *(queue.SimpleQueue() for _ in range(3))
    with contextlib.ExitStack() as stack:
        other = saver if is_local else stack.enter_context(store())
        writer = Writer(other, "a")
        stack.callback(coordinator.watch_run("a", run.put).close)
        other.cancel("a", undo=False)
        hear_of(run, lambda glance: glance.cancel == "keep")
        stack.callback(coordinator.watch_run("a", steps.put, steps=True).close)
        hear_of(steps, lambda glance: glance.last_seq == 0)
        writer.step()
        hear_of(steps, lambda glance: glance.last_seq == 2)
        stack.callback(coordinator.watch_work(lambda: work.put(None)).close)
        writer.end("failed")
        hear_of(run, lambda glance: glance.status == "failed")
        work.get(timeout=PATIENCE)
        other.delete("a")
        hear_of(run, lambda glance: glance is None)


def test_a_signal_wakes_a_runner_without_the_patrol(store, monkeypatch):
    monkeypatch.setattr(_watching, "PATROL", 2 * PATIENCE)
    with store() as saver, store() as other:
        for run_id in "abcde":  # More than the wakes with which a watch begins.
            Writer(other, run_id).end("paused", awaits=("go",))
        work = queue.SimpleQueue()
        with contextlib.closing(Coordinator(saver, "test").watch_work(lambda: work.put(None))):
            for run_id in "abcde":
                other.signal(run_id, "go")
                work.get(timeout=PATIENCE)


def test_a_lost_wake_up_is_made_good_and_a_bad_callback_stops_nobody(saver, monkeypatch):
    heard, coordinator, writer = queue.SimpleQueue(), Coordinator(saver, "test"), Writer(saver, "a")
    monkeypatch.setattr(seams.watcher_of(saver), "ring", lambda run_ids: None)
    watches = [coordinator.watch_work(lambda: 1 / 0), coordinator.watch_run("a", heard.put)]
    hear_of(heard, lambda glance: glance.status == "running")
    writer.end("completed")
    hear_of(heard, lambda glance: glance.status == "completed")
    for watch in watches:
        watch.close()


class OwnSaver(Saver):
    """As somebody might have written one for the first release."""

    def __init__(self):
        self._runs = MemorySaver()

    def create(self, run_id, write):
        return self._runs.create(run_id, write)

    def claim(self, run_id, write):
        return self._runs.claim(run_id, write)

    def read(self, run_id, *, whole=False):
        return self._runs.read(run_id, whole=whole)

    def summaries(self, status):
        return self._runs.summaries(status)

    def remove(self, run_id):
        return self._runs.remove(run_id)

    def remove_finished(self, before):
        return self._runs.remove_finished(before)


def test_a_saver_of_ones_own_goes_on_working_and_refuses_the_new_calls():
    saver = OwnSaver()
    assert Driver(line(logs("a")).compile(saver=saver)).invoke({})
    assert (ids(saver.runs("completed", limit=1)), saver.runs(graph="other")) == (["run"], [])
    for name, call in {
        "signal": lambda: saver.signal("run", "go"),
        "cancel": lambda: saver.cancel("run"),
        "runs": lambda: saver.runs(stuck=True),
        "enqueue": lambda: enqueue(saver, "new"),
    }.items():
        with pytest.raises(ConfigurationError, match=f"^{name}.* needs a MemorySaver.*OwnSaver"):
            call()
    assert saver.prune(0) == 1
