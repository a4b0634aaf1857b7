"""`sleep`, `receive` and a question's timeout, mostly with no Runner."""

import asyncio
import dataclasses
import datetime
import operator
import threading
import time

import pytest

from jido_actors import InProcessSupervisor
from jido_actors.errors import ConfigurationError, RunConflictError, WorkflowError
from jido_actors.workflow import (
    Completed,
    Failed,
    Interrupt,
    Interrupted,
    MemorySaver,
    Runner,
    interrupt,
    receive,
    sleep,
)
from jido_actors.workflow.savers._coordinator import Coordinator, Inbox, Offer
from tests import seams
from tests.support import PATIENCE
from tests.workflow.driver import Driver, fan, line

LOG = {"log": operator.add}


def wait_until(saver, moment):
    """Put this saver's clock forward, to just after the moment. A short deadline could pass too early."""
    left = moment - Coordinator(saver, "a test").now()
    seams.put_clock_forward(saver, max(left, 0) + 1)


def reason(call, *arguments, **options):
    with pytest.raises(RunConflictError) as refusal:
        call(*arguments, **options)
    return refusal.value.details["reason"]


def paid(state):
    return {"paid": receive("paid", timeout=state.get("timeout"), default="nothing")}


def test_a_sleep_pauses_the_run_until_its_time(saver):
    driver = Driver(line(("nap", lambda state: sleep(3600))).compile(saver=saver))
    paused = driver.invoke({})
    [timer] = paused.pending
    assert (timer.kind, timer.node, timer.value) == ("timer", "nap", None)
    info = saver.get("run")
    assert (info.status, info.node, info.wake_at, info.pending) == ("paused", "nap", timer.wake_at, [timer])
    with pytest.raises(WorkflowError, match="recover"):
        paused.unwrap()
    wait_until(saver, timer.wake_at)
    assert driver.recover() == Completed({}, "run", 1)
    kinds = [each.kind for each in saver.history("run", detailed=True)]
    assert kinds == ["start", "pause", "wake", "deadline", "node"]


def test_a_deadline_does_not_start_over(store):
    with store() as saver:
        first = Driver(line(paid).compile(saver=saver)).invoke({"timeout": 3600})
    with store() as saver:
        driver, length = Driver(line(paid).compile(saver=saver)), saver.read("run").length
        assert driver.recover() == first and saver.read("run").length == length
        saver.signal("run", "something else")
        assert driver.recover().pending == first.pending


def test_sleeps_go_by_occurrence_and_a_time_that_is_past_is_now():
    def naps(state):
        sleep(-5)
        sleep(0)
        sleep(3600)

    saver = MemorySaver()
    [timer] = Driver(line(naps).compile(saver=saver)).invoke({}).pending
    assert timer.wake_at > time.time() + 3000
    assert [each.kind for each in saver.history("run", detailed=True)].count("deadline") == 2


def test_signals_are_received_in_order_and_once_even_if_sent_before_the_wait(saver):
    def three(state):
        return {"log": [receive("n"), receive("other"), receive("n")]}

    nodes = ("ask", lambda state: {"ok": interrupt()}), three, ("last", lambda state: {"log": [receive("n")]})
    driver = Driver(line(*nodes, channels=LOG).compile(saver=saver))
    driver.invoke({})
    assert [saver.signal("run", "n", n, key=f"k{n}") for n in (1, 1, 2)] == [True, False, True]
    assert [(each.kind, each.value) for each in driver.resume(True).pending] == [("signal", "other")]
    saver.signal("run", "other", "x")
    assert driver.recover().state["log"] == [1, "x", 2]
    assert not saver.signal("run", "n", 2, key="k2")
    saver.signal("run", "n", 3)
    assert driver.recover().unwrap()["log"] == [1, "x", 2, 3]


@pytest.mark.parametrize("is_in_time", [True, False])
def test_what_counts_is_when_a_signal_was_sent_and_a_late_one_stays(saver, is_in_time):
    later = "later", lambda state: {"later": receive("paid", timeout=0)}
    driver = Driver(line(paid, later).compile(saver=saver))
    [wait] = driver.invoke({"timeout": 3600}).pending
    if not is_in_time:
        wait_until(saver, wait.wake_at)
    saver.signal("run", "paid", 12)
    wait_until(saver, wait.wake_at)
    state = driver.recover().unwrap()
    assert (state["paid"], state["later"]) == ((12, None) if is_in_time else ("nothing", 12))


@pytest.mark.parametrize(("late_by", "expected"), [(0.0, 12), (1e-6, "nothing")])
def test_a_signal_at_the_instant_of_the_deadline_wins(monkeypatch, late_by, expected):
    saver = MemorySaver()
    driver = Driver(line(paid).compile(saver=saver))
    [wait] = driver.invoke({"timeout": 3600}).pending
    saver.signal("run", "paid", 12)
    [signal] = Coordinator(saver, "a test").inbox("run").signals
    at = wait.wake_at + late_by
    inbox = Inbox(at, [type(signal)(signal.number, "paid", at, signal.data)], None)
    monkeypatch.setattr(Coordinator, "inbox", lambda *arguments: inbox)
    assert driver.recover().unwrap()["paid"] == expected


def approve(state):
    return {"ok": interrupt("ok?", schema=bool, timeout=state["timeout"], default="unanswered")}


def test_an_answer_after_the_deadline_is_refused(saver):
    driver = Driver(line(approve).compile(saver=saver))
    [question] = driver.invoke({"timeout": 3600}).pending
    assert question.kind == "question"
    wait_until(saver, question.wake_at)
    assert reason(driver.resume, True) == "stale_interrupt_id"
    assert driver.recover().unwrap()["ok"] == "unanswered"


def test_an_answer_that_does_not_fit_leaves_the_deadline_where_it_was(saver):
    driver = Driver(line(approve).compile(saver=saver))
    pending = driver.invoke({"timeout": 3600}).pending
    assert isinstance(driver.resume("perhaps"), Failed) and saver.get("run").pending == pending
    assert driver.resume(True).unwrap()["ok"] is True


def test_only_a_question_takes_an_answer():
    graph = fan({"a": paid, "b": lambda state: {"b": interrupt("b?")}})
    driver = Driver(graph.compile(saver=MemorySaver()))
    paused = driver.invoke({})
    assert paused.value == "b?" and [each.kind for each in paused.pending] == ["signal", "question"]
    assert reason(driver.resume, 1, paused.pending[0].interrupt_id) == "no_question"
    assert [each.kind for each in driver.resume(1).pending] == ["signal"]
    assert reason(driver.resume, 1) == "no_question"


def test_resume_value_is_the_latest_answer_and_not_a_signal():
    def node(state, context):
        if context.resume_value is None:
            return Interrupt("?")
        sleep(0)
        return {"answer": context.resume_value}

    driver = Driver(line(node).compile(saver=MemorySaver()))
    driver.invoke({})
    assert driver.resume(7).unwrap() == {"answer": 7}


def test_branches_share_signals_and_keep_their_limit(saver):
    branches = {name: lambda state: {"log": [receive("n")]} for name in "abcde"}
    driver = Driver(fan(branches, channels=LOG, max_concurrency=2).compile(saver=saver))
    assert len(driver.invoke({}).pending) == 5
    for n in range(4):
        saver.signal("run", "n", n)
    assert [each.node for each in driver.recover().pending] == ["e"]
    saver.signal("run", "n", 4)
    assert driver.recover().unwrap()["log"] == [0, 1, 2, 3, 4] and driver.most_at_once == 2


@pytest.mark.parametrize("kind", ["timer", "signal"])
def test_a_wait_ends_while_a_sibling_is_still_at_work(kind):
    saver, woke = MemorySaver(), threading.Event()

    def waits(state):
        sleep(0.05) if kind == "timer" else receive("go")
        woke.set()

    def works(state):
        while "pause" not in [each.kind for each in saver.history("run", detailed=True)]:
            time.sleep(0.005)
        saver.signal("run", "go")
        return {"saw": woke.wait(PATIENCE)}

    with InProcessSupervisor() as supervisor:
        workflow = fan({"waits": waits, "works": works}).compile(saver=saver, supervisor=supervisor)
        assert workflow.invoke({}, run_id="run").unwrap() == {"saw": True}


def test_waits_survive_a_snapshot(monkeypatch):
    seams.snapshot_always(monkeypatch)
    saver = MemorySaver()
    node = "node", lambda state: {"got": [receive("a", timeout=0, default=1), receive("b", timeout=3600)]}
    driver = Driver(line(node).compile(saver=saver))
    paused = driver.invoke({})
    assert not saver.read("run").records and driver.recover() == paused
    saver.signal("run", "b", 2)
    assert driver.recover().unwrap() == {"got": [1, 2]}


def test_a_taken_run_hears_the_inbox_that_came_with_it(saver):
    driver = Driver(line(paid).compile(saver=saver), run_timeout=None)
    driver.invoke({})
    saver.signal("run", "paid", 5)
    [taken] = Coordinator(saver, "a test").take(Offer({"default": 1}, lambda *_: True)).taken
    assert driver._drive(lambda: driver._opener().taken(taken)).unwrap() == {"paid": 5}
    assert [each.kind for each in saver.history("run", detailed=True)] == ["start", "pause", "signal", "node"]


def test_with_no_saver_a_wait_pauses_the_run():
    assert isinstance(Driver(line(paid).compile()).invoke({}), Interrupted)


async def two_sleepers(state):
    async def nap(seconds):
        sleep(seconds)

    await asyncio.gather(nap(1), nap(1000), return_exceptions=True)


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (lambda state: sleep(datetime.timedelta(1)), "total_seconds"),
        (lambda state: sleep(float("inf")), "number of seconds"),
        (lambda state: receive("a", timeout=float("nan")), "number of seconds"),
        (lambda state: interrupt(timeout="1"), "number of seconds"),
        (lambda state: receive(""), "a signal's name"),
        (two_sleepers, "sleep in one task"),
    ],
)
def test_a_bad_wait_fails_its_node_and_is_not_retried(node, text):
    driver = Driver(line(("node", node)).compile(saver=MemorySaver(), failure_policy="retry"))
    assert text in driver.invoke({}).error.message and not driver.waits


def test_waits_work_only_in_a_node():
    with pytest.raises(ConfigurationError, match=r"sleep\(\) works only"):
        sleep(1)


@dataclasses.dataclass
class Payment:
    cents: int


def test_a_received_signal_whose_class_has_changed_holds_its_run(monkeypatch):
    saver = MemorySaver()
    driver = Driver(
        line(("node", lambda state: {"got": (receive("paid"), interrupt())})).compile(saver=saver)
    )
    driver.invoke({})
    saver.signal("run", "paid", Payment(5))
    driver.recover()
    with monkeypatch.context() as patch:
        renamed = dataclasses.make_dataclass("Payment", ["euros"])
        renamed.__module__ = __name__
        patch.setitem(globals(), "Payment", renamed)
        assert reason(driver.resume, True) == "class_changed"
    assert driver.resume(True).unwrap() == {"got": (Payment(5), True)}


def test_a_run_that_a_runner_has_gone_on_with_does_not_list_its_last_wait(saver):
    def look(state):
        info = saver.get("run")
        return {"seen": (info.status, info.node, info.pending)}

    workflow = line(("pay", paid), ("look", look)).compile(saver=saver, supervisor=InProcessSupervisor())
    assert [each.kind for each in workflow.invoke({}, run_id="run").pending] == ["signal"]
    saver.signal("run", "paid", 1)
    with Runner([workflow]):
        assert workflow.result("run", PATIENCE).state["seen"] == ("running", "look", [])
