"""The host dies at every point of a run that waits and has children, and another recovers it."""

import collections
import contextlib
import functools
import itertools
import operator

import pytest

from jido_actors.errors import RunConflictError
from jido_actors.workflow import Interrupted, MemorySaver, interrupt, receive, sleep
from jido_actors.workflow.savers._coordinator import Coordinator, Offer
from jido_actors.workflow.savers.sql import SqlClaim
from tests import seams
from tests.workflow.driver import Crash, Driver, Fuse, fan, line

LOG = {"log": operator.add}
FORWARD = ["a", "b", "first", "c yes", "second", "d none", "e other", "f"]
UNDONE = ["undo c", "undo b", "undo a"]


def family(act, saver):
    def step(name, value=lambda: None, has_undo=False):
        def node(state, context):
            entry = name if (got := value()) in (None, name) else f"{name} {got}"
            act(entry, context.idempotency_key)
            return {"log": [entry]}

        def undo(state, context):
            act(f"undo {name}", context.idempotency_key)
            return {"log": [f"undo {name}"]}

        return name, node, {"compensate": undo} if has_undo else {}

    def last(state):
        assert not state["fails"]
        return {"log": ["f"]}

    inner = line(
        step("first", lambda: receive("n")),
        step("c", lambda: interrupt("ok?", timeout=3600), has_undo=True),
        name="inner",
        channels=LOG,
    )
    child = line(
        step("b", lambda: sleep(0), has_undo=True),
        ("deep", inner.compile()),
        step("second", lambda: receive("n", timeout=3600)),
        step("d", lambda: receive("never", timeout=0, default="none")),
        name="child",
    )
    both = fan({"kid": child.compile(), "e": step("e", lambda: receive("other"))[1]}, channels=LOG)
    return line(step("a", has_undo=True), ("both", both.compile()), last, channels=LOG).compile(saver=saver)


@pytest.fixture
def fuses(monkeypatch):
    """The last of them has a point before and after each write."""
    fuses = [Fuse()]

    def fused(method):
        def wrapper(*arguments):
            fuses[-1].point()
            claim = method(*arguments)
            try:
                fuses[-1].point()
            except Crash:
                if claim is not None:
                    claim.release()
                raise
            return claim

        return wrapper

    monkeypatch.setattr(SqlClaim, "write", fused(SqlClaim.write))
    seams.wrap_taking_of_claims(monkeypatch, fused)
    monkeypatch.setattr(Coordinator, "enqueue", fused(Coordinator.enqueue))
    return fuses


def recorded(saver):
    steps = (each for run in saver.runs() for each in saver.history(run.run_id))
    return {each.state["log"][-1] for each in steps if each.kind in ("node", "undo") and "log" in each.state}


def as_runners(driver, saver):
    """Do what Runners with a queue of one would, until nothing is due."""
    store, launchers = Coordinator(saver, "a test"), seams.launcher_of(driver.workflow).family()
    while batch := store.take(Offer({"default": 1}, lambda *_: True)).taken:
        [taken] = batch
        [launcher] = [each for each in launchers if each.graph.name == taken.stored.summary.graph]
        driver._drive(functools.partial(launcher.opener(taken.stored.run_id, None, None).taken, taken))
    return driver.recover()


def run_with_crash(saver, fuses, fails, is_queued, *points):
    fuses.append(fuse := Fuse(*points))
    keys, done = collections.defaultdict(set), set()

    def act(what, key):
        assert what not in done, f"{what} was recorded, and ran again"
        keys[what].add(key)

    driver = Driver(family(act, saver), 1, fuse, None)
    go_on = functools.partial(as_runners, driver, saver) if is_queued else driver.recover
    begin = functools.partial(driver.workflow.enqueue, run_id="run") if is_queued else driver.invoke
    signals = [("n", "first"), ("other", "other"), ("n", "second")]

    def send(count):
        for name, value in signals[:count]:
            saver.signal("run", name, value, key=value)

    for turn in itertools.count(1):
        assert turn < 12
        try:
            if saver.get("run") is None:
                begin({"fails": fails})
            if not isinstance(result := go_on(), Interrupted):
                break
            send(turn)
            if result.value == "ok?":
                driver.resume("yes", result.interrupt_id)
        except Crash:
            done = recorded(saver)
            if saver.get("run") is not None:
                with contextlib.suppress(RunConflictError):  # It may have ended.
                    send(3)

    assert result.state["log"] == (FORWARD[:-1] + UNDONE if fails else FORWARD)
    assert bool(result) != fails and all(len(each) == 1 for each in keys.values())
    assert [each.status for each in saver.runs()] == ["failed" if fails else "completed"] * 4
    assert saver.delete("run")
    return fuse.points


@pytest.mark.parametrize("is_queued", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_crash_at_every_point(saver, fuses, fails, is_queued):
    points = run_with_crash(saver, fuses, fails, is_queued)
    assert points > 80
    # A run that fails passes the same points first, and the other savers' commits are slow.
    stride = 1 if isinstance(saver, MemorySaver) and fails else 41
    for point in range(1, points + 1, stride):
        run_with_crash(saver, fuses, fails, is_queued, point)


def test_two_crashes_with_snapshots(fuses, monkeypatch):
    seams.snapshot_often(monkeypatch)
    saver = MemorySaver()
    for point in range(1, run_with_crash(saver, fuses, True, False), 13):
        run_with_crash(saver, fuses, True, False, point, point + 4)
