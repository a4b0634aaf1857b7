"""What every saver must do. These tests write journals directly, with no graph and no workers."""

import contextlib
import dataclasses
import datetime
import decimal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jido_actors.errors import ActionExecutionError, ConfigurationError, NoCheckpointError, RunConflictError
from jido_actors.workflow import START, Pending, Saver
from jido_actors.workflow._runs.journal import Journal, restore
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.stored import RunPlacement
from jido_actors.workflow.savers import Write
from jido_actors.workflow.savers._coordinator import Coordinator
from tests import seams
from tests.workflow.processes import await_word, hear, process, tell


class Writer:
    """Writes one run as a walker would."""

    def __init__(self, saver, run_id, state=None, clock=time.time, **placement):
        self.saver, self.run = saver, Run(run_id)
        self.journal = Journal(self.run, clock=clock)
        self.note("start", identity=("orders", 1, "shape", "nonce"), set=state or {})
        write = self.journal.take("running")
        write.placement = RunPlacement(**placement)
        self.claim = saver.create(run_id, write)

    @classmethod
    def reading(cls, saver, run_id):
        writer, stored = cls.__new__(cls), saver.require(run_id)
        writer.saver, writer.run = saver, restore(stored)
        writer.journal = Journal(writer.run, stored)
        return writer

    @classmethod
    def of(cls, saver, taken):
        writer = cls.reading(saver, taken.stored.run_id)
        writer.claim = taken.claim
        return writer

    def take_over(self):
        self.note("recover", afresh=False, in_doubt=[])
        self.claim = self.saver.claim(self.run.run_id, self.journal.take("running"))
        return self

    def note(self, kind, **facts):
        self.journal.apply(kind, self.run.root, facts)

    def go_to(self, node):
        self.run.root.next = node
        self.journal.route(self.run.root)

    def step(self, node="work", **facts):
        self.go_to(node)
        self.note("node", **facts)
        self.claim.write(self.journal.take())

    def pause(self, question):
        self.go_to("ask")
        self.note("pause", node="ask", value=question)
        self.end("paused")

    def end(self, status, received=(), tells_parent=False, leave_for=None, **summary):
        write = self.journal.take(status)
        write.summary = dataclasses.replace(write.summary, **summary)
        write.received, write.tells_parent, write.leave_for = received, tells_parent, leave_for
        self.claim.write(write)
        self.claim.release()


def queued(run_id, graph="orders", version=1, wake_at=None, **placement):
    journal = Journal(Run(run_id))
    journal.apply("start", journal.run.root, {"identity": (graph, version, "shape", "nonce"), "set": {}})
    write = journal.take("queued")
    write.summary = dataclasses.replace(write.summary, wake_at=wake_at)
    write.placement = RunPlacement(**placement)
    return write


def enqueue(saver, run_id, **options):
    Coordinator(saver, "enqueue").enqueue(run_id, queued(run_id, **options))


def ids(infos):
    return [info.run_id for info in infos]


def test_an_empty_store(saver):
    assert isinstance(saver, Saver)
    assert (saver.get("x"), saver.runs(), saver.history("x")) == (None, [], [])
    assert (saver.delete("x"), saver.prune(0)) == (False, 0)
    with pytest.raises(NoCheckpointError):
        saver.require("x")


def test_a_run_reads_back_through_another_saver(saver, store):
    before = time.time()
    writer = Writer(saver, "a", {"log": ["first"], "n": 0})
    writer.step("one", set={"n": 1}, grow={"log": ["second"]})
    writer.pause({"amount": 40})
    with store() as other:
        info, history = other.get("a"), other.history("a")
    assert (info.run_id, info.graph, info.version, info.status) == ("a", "orders", 1, "paused")
    assert info.state == {"log": ["first", "second"], "n": 1}
    assert info.pending == [Pending(info.pending[0].interrupt_id, "ask", {"amount": 40})]
    assert before <= history[0].created_at <= history[1].created_at <= info.updated_at <= time.time()
    assert [(c.run_id, c.step, c.parent_step, c.node, c.branch, c.state) for c in history] == [
        ("a", 0, None, START, None, {"log": ["first"], "n": 0}),
        ("a", 1, 0, "one", None, info.state),
    ]


def test_a_detailed_history_has_retries_and_questions(saver):
    writer = Writer(saver, "a")
    writer.note("retry", node="ask", error=ActionExecutionError("busy"))
    writer.pause("well?")
    start, retry, pause = saver.history("a", detailed=True)
    assert (start.kind, retry.kind, pause.kind) == ("start", "retry", "pause")
    assert (retry.node, retry.error.message, pause.value, pause.step) == ("ask", "busy", "well?", 0)


def test_values_keep_their_types(saver):
    state = {
        "when": datetime.date(2020, 1, 2),
        "sum": decimal.Decimal("1.10"),
        "k": {(1, 2): {b"\0"}},
        "": 2**70,
    }
    Writer(saver, "a", state).end("completed")
    assert repr(saver.get("a").state) == repr(state)


def store_an_order(store):
    order = dataclasses.make_dataclass("Order", ["sku"])
    order.__module__ = "this"  # A module that prints when it is imported.
    Writer(store(), "a", {"order": order("tea")}).pause(order("pot"))


def test_a_class_that_is_not_loaded_reads_as_plain_data(durable_store):
    with process(store_an_order, durable_store) as child, durable_store() as saver:
        assert child.wait() == 0
        assert saver.get("a").state == saver.history("a")[0].state == {"order": {"sku": "tea"}}
        assert saver.runs()[0].pending[0].value == {"sku": "pot"}
    assert "this" not in sys.modules


@pytest.mark.parametrize("run_id", ["'; DROP TABLE jido_runs; --", "a?b %s %", "zażółć 🙂", "007"])
def test_a_run_id_is_only_text(saver, run_id):
    Writer(saver, run_id).end("completed")
    assert ids(saver.runs()) == [run_id]
    assert saver.delete(run_id)


def test_bad_arguments_are_refused(saver):
    for call in (saver.get, saver.history, saver.delete, saver.runs, saver.prune):
        for bad in ("a\0b", -1, ["a"]):
            with pytest.raises(ConfigurationError):
                call(bad)


def test_runs_are_listed_by_status_and_age(saver):
    writers = {name: Writer(saver, name, {"name": name}) for name in "abcd"}
    writers["c"].end("completed")
    writers["b"].pause("b?")
    writers["a"].pause("a?")
    writers["d"].step()
    assert ids(saver.runs()) == ["c", "b", "a", "d"]
    assert [(i.state["name"], i.pending[0].value) for i in saver.runs("paused")] == [("b", "b?"), ("a", "a?")]
    assert (ids(saver.runs("running")), saver.runs("failed")) == (["d"], [])
    writers["d"].claim.release()


def test_a_run_id_is_taken_once(saver):
    Writer(saver, "a", {"n": 1}).end("completed")
    with pytest.raises(RunConflictError, match="already exists"):
        Writer(saver, "a", {"n": 2})
    assert saver.get("a").state == {"n": 1}


def test_a_held_run_cannot_be_claimed_or_deleted(saver, store):
    holder = Writer(saver, "a")
    with store() as other:
        for attempt in (Writer.reading(other, "a").take_over, lambda: other.delete("a")):
            with pytest.raises(RunConflictError, match="someone else"):
                attempt()
        holder.step(set={"n": 1})
        holder.claim.release()
        Writer.reading(other, "a").take_over().end("completed")
    assert (saver.get("a").status, saver.get("a").state) == ("completed", {"n": 1})


def test_a_pause_frees_the_run_at_its_commit(saver):
    first = Writer(saver, "a")
    first.claim.write(first.journal.take("paused"))
    second = Writer.reading(saver, "a").take_over()
    first.claim.release()  # This comes late, and must not free the second claim.
    with pytest.raises(RunConflictError):
        Writer.reading(saver, "a").take_over()
    second.end("completed")


def test_a_claim_on_an_old_reading_is_refused(saver):
    Writer(saver, "a").pause("first?")
    late = Writer.reading(saver, "a")
    Writer.reading(saver, "a").take_over().pause("second?")
    with pytest.raises(RunConflictError):
        late.take_over()
    assert saver.get("a").status == "paused"


def test_a_claim_on_a_deleted_run_is_refused(saver):
    Writer(saver, "a").pause("?")
    late = Writer.reading(saver, "a")
    assert saver.delete("a")
    with pytest.raises(NoCheckpointError):
        late.take_over()


def test_writes_are_fenced(saver):
    old = Writer(saver, "a")
    old.claim.release()
    new = Writer.reading(saver, "a").take_over()
    seams.forget_release(old.claim)
    for write in (
        lambda: old.step(set={"n": 1}),
        lambda: old.end("failed"),
        lambda: old.claim.write(Write([])),
    ):
        with pytest.raises(RunConflictError, match="taken over"):
            write()
    new.claim.write(Write([]))
    new.end("completed")
    assert (saver.get("a").state, saver.get("a").status) == ({}, "completed")


def test_prune_removes_only_old_finished_runs(saver):
    def an_hour_ago():
        return time.time() - 3600

    for status in ("completed", "failed", "paused", "running"):
        Writer(saver, status, clock=an_hour_ago).end(status)
    Writer(saver, "recent").end("completed")
    assert saver.prune(7200) == 0
    assert saver.prune(60) == 2
    assert sorted(ids(saver.runs())) == ["paused", "recent", "running"]
    Writer(saver, "failed").end("completed")  # Nothing of the old run is left to collide with.
    assert len(saver.history("failed")) == 1


def test_a_long_run_is_read_from_its_snapshot(saver):
    writer = Writer(saver, "a", {"log": []})
    for n in range(250):
        writer.step(grow={"log": [n]})
    writer.pause("?")
    stored = saver.read("a")
    assert stored.snapshot is not None and len(stored.records) <= 100
    assert saver.get("a").state == {"log": list(range(250))}
    assert [len(c.state["log"]) for c in saver.history("a")] == list(range(251))
    assert saver.delete("a")
    Writer(saver, "a").end("completed")
    assert saver.get("a").state == {}


def test_a_run_is_read_from_any_record(saver):
    writer = Writer(saver, "a")
    writer.step()
    writer.pause("?")
    whole = saver.read("a", whole=True)
    for read_from in (saver.read_from, lambda *arguments: Saver.read_from(saver, *arguments)):
        assert read_from("a", 2) == dataclasses.replace(whole, records=whole.records[2:])
        assert (read_from("a", whole.length).records, read_from("b", 0)) == ([], None)


def test_a_closed_saver_opens_again(saver):
    Writer(saver, "a").end("completed")
    saver.close()
    assert ids(saver.runs()) == ["a"]


def test_of_many_threads_one_claims(saver, store):
    Writer(saver, "a").pause("?")
    barrier = threading.Barrier(8)

    def claim(_):
        with store() as own, contextlib.suppress(RunConflictError):
            writer = Writer.reading(own, "a")
            barrier.wait()
            writer.take_over().pause("again?")
            return True
        return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(claim, range(8))) == 1


def test_many_threads_write_their_own_runs(saver):
    def write(name):
        writer = Writer(saver, name, {"log": []})
        for _ in range(10):
            writer.step(grow={"log": [name]})
        writer.end("completed")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, "abcdef"))
    assert {i.run_id: i.state["log"] for i in saver.runs()} == {name: [name] * 10 for name in "abcdef"}


def create_on_word(store):
    print("ready")
    await_word()
    with store() as saver:
        try:
            Writer(saver, "a").end("completed")
            print("created")
        except RunConflictError:
            print("refused")


def test_of_many_processes_on_a_new_store_one_creates_the_run(durable_store):
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(process(create_on_word, durable_store)) for _ in range(4)]
        assert [hear(child) for child in children] == ["ready"] * 4
        for child in children:
            tell(child)
        assert sorted(hear(child) for child in children) == ["created", "refused", "refused", "refused"]


def hold(store):
    writer = Writer(store(), "a")
    writer.step(set={"n": 1})
    print("holding")
    await_word()


def take_over_once_free(saver, run_id, patience=30.0):
    """A claim that is a lease outlasts its process for a while."""
    give_up = time.monotonic() + patience
    while time.monotonic() < give_up:
        with contextlib.suppress(RunConflictError):
            return Writer.reading(saver, run_id).take_over()
        time.sleep(0.05)
    raise AssertionError("the run is still held")


def test_a_claim_ends_with_its_process(durable_store):
    with process(hold, durable_store) as child, durable_store() as saver:
        assert hear(child) == "holding"
        with pytest.raises(RunConflictError):
            Writer.reading(saver, "a").take_over()
        child.kill()
        child.wait()
        take_over_once_free(saver, "a").end("completed")
        assert saver.get("a").state == {"n": 1}
