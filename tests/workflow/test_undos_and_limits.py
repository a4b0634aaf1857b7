"""Undos that fail or come late, and calls that end through no fault of their run."""

import contextlib
import operator
from dataclasses import dataclass

import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError, RunTimeoutError
from jido_actors.flow import Flow, Step, ref
from jido_actors.workflow import Completed, Directive, MemorySaver, interrupt
from jido_actors.workflow._control import UNSET
from tests import seams
from tests.workflow.driver import Driver, Stuck, fails, fan, hangs, line, logs

LOG = {"log": operator.add}


def driver(graph, seed=None, run_timeout=UNSET, **options):
    return Driver(graph.compile(**{"saver": MemorySaver(), **options}), seed, run_timeout=run_timeout)


def after(count, fault, then):
    """A function that raises `count` times, and then works."""
    left = [fault] * count

    def function(state):
        if left:
            raise left.pop()
        return then(state)

    return function


def holds(what, undo=True):
    def release(state):
        return {"held": [each for each in state["held"] if each != what], "log": [f"released {what}"]}

    options = {True: {"compensate": release}, False: {}}.get(undo, {"compensate": undo})
    return what, lambda state: {"held": [*state["held"], what]}, options


def asks(state):
    interrupt()


@dataclass
class Mail(Directive):
    text: str


class TestAnUndosUpdates:
    @pytest.mark.parametrize("snapshots", [False, True])
    @pytest.mark.parametrize("pause", [[], [asks]])
    @pytest.mark.parametrize("flights_undo", [False, fails])
    def test_they_leave_what_a_visit_that_stands_has_written(
        self, monkeypatch, caplog, flights_undo, pause, snapshots
    ):
        if snapshots:
            seams.snapshot_often(monkeypatch)
        run = driver(line(holds("hotel"), holds("flight", flights_undo), *pause, fails, channels=LOG))
        result = run.invoke({"held": [], "log": ["before"]})
        result = run.resume(None) if pause else result
        assert result.state == {"held": ["hotel", "flight"], "log": ["before", "released hotel"]}
        assert result.skipped_updates == run.abort().skipped_updates == [("hotel", "held")]
        assert "undo of hotel" in caplog.text and run.workflow.saver.get("run").state == result.state

    def test_they_count_once_the_later_visits_are_undone(self):
        result = driver(line(holds("car", False), holds("hotel"), holds("flight"), fails)).invoke(
            {"held": []}
        )
        assert (result.state["held"], result.skipped_updates) == (["car"], [])

    @pytest.mark.parametrize("seed", range(4))
    def test_they_leave_what_a_sibling_wrote_whichever_finished_first(self, seed):
        branches = {"a": lambda s: {"key": "a"}, "b": (lambda s: None, {"compensate": dict})}
        result = driver(fan(branches, fails), seed).invoke({"key": "old"})
        assert (result.state, result.skipped_updates) == ({"key": "a"}, [("b", "key")])

    @pytest.mark.parametrize("seed", range(4))
    def test_a_channel_first_gets_what_unmerged_branches_gave_it(self, seed):
        refundable = lambda s: {"cost": 100}, {"compensate": lambda s: {"cost": -100}}
        branches = {"hotel": refundable, "car": refundable, "flight": lambda s: {"cost": 7}, "boat": fails}
        run = driver(fan(branches, channels={"cost": operator.add}), seed)
        assert run.invoke({"cost": 1}).state == run.workflow.saver.get("run").state == {"cost": 8}


class TestFailedUndos:
    def test_an_undo_has_three_attempts_unless_its_node_says_otherwise(self):
        for options, waits in (({}, [0.1, 0.2]), ({"max_attempts": 1}, [])):
            run = driver(line(("a", dict, {"compensate": fails, **options}), fails))
            assert len(run.invoke().compensation_errors) == 1 and run.waits == waits

    def test_recover_tries_them_again_and_nothing_else(self, saver):
        keys, refund = [], after(7, ConnectionError, logs("undo b"))

        def undo(state, context):
            keys.append(context.idempotency_key)
            return refund(state)

        nodes = ("a", logs("a"), {"compensate": logs("undo a")}), ("b", logs("b"), {"compensate": undo})
        run = driver(line(*nodes, fails, channels=LOG), saver=saver)
        for call in (run.invoke, run.recover):
            [error] = call().compensation_errors
            assert error.details["node"] == "b" and saver.read("run").summary.failed_undos == 1
            assert saver.prune(0) == 0
        result = run.recover()
        assert result.error.raised(ValueError) and result.compensation_errors == []
        assert result.state["log"] == run.recover().state["log"] == ["a", "b", "undo a", "undo b"]
        assert len(keys) == 8 and len(set(keys)) == 1 and saver.prune(0) == 1

    def test_their_directives_are_tried_again_and_each_has_a_key_of_its_own(self):
        def send(mail, context):
            keys.setdefault(mail.text, set()).add(context.idempotency_key)
            post(mail)

        def mails(text):
            return text, dict, {"compensate": lambda state: jido.Ok(None, [Mail(text)])}

        keys, sent = {}, []
        post = after(3, ConnectionError, sent.append)
        run = driver(line(mails("a"), mails("b"), fails), directives={Mail: send})
        assert len(run.invoke().compensation_errors) == 1 and sent == [Mail("a")]
        assert run.recover().compensation_errors == [] and sent == [Mail("a"), Mail("b")]
        assert len(keys["a"]) == len(keys["b"]) == 1 and keys["a"] != keys["b"]


HOLD = "hold", logs("hold"), {"compensate": logs("undo hold")}


class TestTheDefaultLimit:
    def test_it_has_room_for_each_nodes_own_timeout_and_attempts(self):
        slow = "slow", after(1, Stuck, dict), {"timeout": 600, "max_attempts": 2}
        run = driver(line(slow, ("other", dict, {"timeout": 5}), hangs))
        assert isinstance(run.invoke().error, RunTimeoutError) and run.now == 60 + 600 * 2 + 5

    def test_with_a_saver_it_undoes_nothing(self):
        run = driver(line(HOLD, ("pay", after(1, Stuck, logs("pay"))), channels=LOG))
        result, saver = run.invoke(), run.workflow.saver
        assert isinstance(result.error, RunTimeoutError) and "recover" in result.error.message
        assert (result.state, result.in_doubt) == ({"log": ["hold"]}, ["pay"])
        assert (saver.get("run").status, saver.prune(0)) == ("running", 0)
        assert run.recover() == Completed({"log": ["hold", "pay"]}, "run", 2)

    def test_abort_then_undoes_what_was_killed_and_not_what_never_began(self):
        branches = {name: (hangs, {"compensate": logs(name)}) for name in "ab"}
        run = driver(fan({"ask": asks, **branches}, channels=LOG, max_concurrency=1))
        assert run.invoke().in_doubt == ["a"] and run.abort().state == {"log": ["a"]}

    @pytest.mark.parametrize("options", [{"saver": None}, {"run_timeout": 60.0}])
    def test_with_no_saver_or_a_limit_that_was_given_the_run_is_undone(self, options):
        assert driver(line(HOLD, hangs, channels=LOG), **options).invoke().state == {
            "log": ["hold", "undo hold"]
        }

    def test_a_run_that_has_failed_already_is_still_undone(self):
        run = driver(fan({"a": (hangs, {"compensate": logs("undo a")}), "b": fails}))
        assert run.invoke().state == {"log": ["undo a"]}


def swallows(state, context):
    with contextlib.suppress(BaseException):
        return {"got": context["db"]}
    raise ValueError


@jido.action
def reads(context: jido.Context) -> dict:
    return {"got": context["db"]}


class TestAMissingContext:
    @pytest.mark.parametrize(
        "node",
        [
            lambda state, context: {"got": context["db"]},
            lambda state, context: {"got": context.get("db", "a default")},
            lambda state, context: {"got": dict(context)["db"]},
            lambda state, context: {"got": context["db"] if len(context) > 1 else "a default"},
            lambda state, context: {"got": context["db"] if context else "a default"},
            swallows,
            reads,
            Flow("f", [Step("s", reads)], output=ref.result["s"]),
            Flow("f", [Step("s", lambda: 1)], output={"got": ref.context["db"]}),
        ],
    )
    def test_it_ends_the_call_and_undoes_nothing(self, supervisor, node):
        workflow = line(HOLD, asks, ("use", node), channels=LOG).compile(saver=MemorySaver(), max_attempts=2)
        workflow.invoke({}, run_id="run", context={"db": "s3cret"})
        for result in (workflow.resume("run", None), workflow.recover("run", context={"other": 1})):
            assert isinstance(result.error, ConfigurationError) and "db" in result.error.details["keys"]
            assert (result.state, result.in_doubt) == ({"log": ["hold"]}, [])
        assert workflow.recover("run", context={"db": 1, "other": 1}).state == {"log": ["hold"], "got": 1}
        assert not any(b"s3cret" in record.data for record in workflow.saver.read("run").records)

    def test_a_key_that_no_node_reads_or_no_call_had_changes_nothing(self):
        run = driver(line(HOLD, asks, ("use", lambda state, context: context["typo"]), channels=LOG))
        run.context = {"unread": 1}
        run.invoke()
        run.context = None
        result = run.resume(None)
        assert result.error.raised(KeyError) and result.state == {"log": ["hold", "undo hold"]}

    @pytest.mark.parametrize("reader", ["undo", "handler"])
    def test_an_undo_or_a_handler_waits_for_it_too(self, monkeypatch, reader):
        def undo(state, context):
            return jido.Ok({"undone": reader != "undo" or bool(context["db"])}, [Mail("x")])

        seams.snapshot_often(monkeypatch)
        sent = []
        handlers = {Mail: lambda mail, context: sent.append(context["db"])}
        run = driver(line(("a", dict, {"compensate": undo}), asks), directives=handlers)
        run.context = {"db": 1}
        run.invoke()
        run.context = None
        result = run.abort()
        assert (result.error.details["reason"], result.compensation_errors) == ("context", [])
        run.context = {"db": 2}
        assert (run.recover().state, sent) == ({"undone": True}, [2])

    @pytest.mark.parametrize("seed", range(3))
    def test_siblings_finish_their_node_and_keep_it(self, seed):
        ran = []
        branches = {"a": lambda state, context: {"a": context["db"]}, "b": lambda state: ran.append("b")}
        run = driver(fan(branches), seed, run_timeout=0)
        run.context = {"db": 1}
        run.invoke()
        run.context, run.run_timeout = None, UNSET
        assert run.recover().error.details["reason"] == "context"
        run.context = {"db": 2}
        assert run.recover() == Completed({"a": 2}, "run", 3) and ran == ["b"]
