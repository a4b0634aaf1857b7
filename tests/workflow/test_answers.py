"""An answer belongs to its question."""

import asyncio
import contextvars
import dataclasses
import itertools
import operator
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from jido_actors.errors import ConfigurationError, InvalidInputError, RunConflictError
from jido_actors.workflow import END, START, Graph, Interrupted, MemorySaver, Send, interrupt
from tests import seams
from tests.support import run_script
from tests.workflow.driver import Driver, fails, line
from tests.workflow.test_waits import wait_until


def driver(node, **options):
    return Driver(line(("a", node)).compile(saver=MemorySaver(), **options))


@dataclasses.dataclass
class Read:
    name: str


@dataclasses.dataclass
class Drop:
    name: str


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [("read?", "drop?"), (Read("x"), Drop("x")), ({"n": 1}, {"n": True}), ([1, 2], [2, 1]), ([[], 1], [[1]])],
)
def test_an_answer_never_goes_to_another_question(monkeypatch, caplog, snapshots, first, second):
    if snapshots:
        seams.snapshot_often(monkeypatch)
    orders = itertools.chain([[0, 1]], itertools.repeat([1, 0]))
    run = driver(lambda state: {"got": {n: interrupt([first, second][n]) for n in next(orders)}})
    asked = run.invoke()
    again = run.resume("yes", asked.interrupt_id)
    assert repr([asked.value, again.value]) == repr([first, second]) and "key=" in caplog.text
    assert run.resume("no", again.interrupt_id).state == {"got": {0: "yes", 1: "no"}}


def test_equal_questions_are_answered_in_turn_with_no_hint(caplog):
    run = driver(lambda state: {"got": [interrupt("more?") for _ in range(3)]})
    ids = {run.invoke().interrupt_id, run.resume(1).interrupt_id, run.resume(2).interrupt_id}
    assert len(ids) == 3 and run.resume(3).state == {"got": [1, 2, 3]} and not caplog.text


def test_a_key_names_a_question_whose_value_changes():
    clock = itertools.count()
    run = driver(lambda state: {"got": [interrupt(next(clock), key=key) for key in "aab"]})
    run.invoke()
    assert isinstance(run.resume(1), Interrupted) and isinstance(run.resume(2), Interrupted)
    assert run.resume(3).state == {"got": [1, 2, 3]}


def test_a_question_is_the_same_in_another_process(tmp_path):
    script = """
        import dataclasses, enum
        from jido_actors.workflow import *

        class Risk(enum.Enum):
            HIGH = 1

        @dataclasses.dataclass
        class Tool:
            risk: Risk
            tables: set

        names = set("abcdefghij")
        question = [Tool(Risk.HIGH, names), dict.fromkeys(names)]
        graph = Graph("g").add_node("a", lambda state: {"ok": interrupt(question)})
        workflow = graph.add_edge(START, "a").add_edge("a", END).compile(saver=SqliteSaver("db"))
        result = workflow.resume("run", 1) if workflow.saver.get("run") else workflow.invoke({}, run_id="run")
        print(result.state)
    """
    assert [run_script(tmp_path, script) for _ in range(2)] == ["{}\n", "{'ok': 1}\n"]


async def in_tasks(calls):
    async def call(each):
        return each()

    return await asyncio.gather(*map(call, calls), return_exceptions=True)


async def in_threads(calls):
    return await asyncio.gather(*map(asyncio.to_thread, calls), return_exceptions=True)


async def in_one_thread(calls):
    with ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(contextvars.copy_context().run, each) for each in calls]
    return [each.exception() or each.result() for each in futures]


@pytest.mark.parametrize("together", [in_tasks, in_threads, in_one_thread])
def test_equal_questions_from_several_tasks_or_threads_need_keys(together):
    def node(*keys):
        async def ask(state):
            return {"got": await together([lambda key=key: interrupt("ok?", key=key) for key in keys])}

        return ask

    for keys in ((None, None), ("same", "same")):
        error = driver(node(*keys), max_attempts=2).invoke().error
        assert isinstance(error, ConfigurationError) and "key=" in error.message
    run = driver(node("a", "b"))
    run.invoke()
    run.resume(1)
    assert sorted(run.resume(2).state["got"]) == [1, 2]


@pytest.mark.parametrize("together", [in_tasks, in_threads, in_one_thread])
def test_one_task_or_thread_may_repeat_its_question(together):
    async def node(state):
        return {"got": await together([lambda: [interrupt(), interrupt(), interrupt()]])}

    run = driver(node)
    for step in (run.invoke, lambda: run.resume(1), lambda: run.resume(2)):
        assert isinstance(step(), Interrupted)
    assert run.resume(3).state == {"got": [[1, 2, 3]]}


class Approval(pydantic.BaseModel):
    cents: int = pydantic.Field(gt=0)


def test_an_answer_that_does_not_fit_is_refused_and_the_run_stays_paused(supervisor, saver):
    def approve(state):
        return {"who": interrupt("who?"), "approval": interrupt("how much?", schema=Approval)}

    workflow = line(("hold", dict, {"compensate": fails}), approve).compile(saver=saver)
    paused = workflow.resume(workflow.invoke({}, run_id="run").run_id, "ada")
    for answer in ("yes", {"cents": -1}):
        refused = workflow.resume("run", answer, interrupt_id=paused.interrupt_id)
        assert isinstance(refused.error, InvalidInputError) and refused.compensation_errors == []
        assert (saver.get("run").status, saver.get("run").pending) == ("paused", paused.pending)
    assert refused.error.details["errors"][0]["loc"] == ["cents"] and workflow.recover("run") == paused
    done = workflow.resume("run", {"cents": 5}, interrupt_id=paused.interrupt_id)
    assert done.state == {"who": "ada", "approval": Approval(cents=5)}


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"key": 1}, "key must be"),
        ({"schema": {"type": "boolean"}}, "schema must be"),
        ({"value": print}, "question"),
    ],
)
def test_a_bad_question_fails_before_anybody_is_asked(options, text):
    assert text in driver(lambda state: interrupt(**options)).invoke().error.message


def many(saver, count):
    graph = Graph("many").add_channel("log", operator.add).add_edge("ask", END)
    graph.add_node("ask", lambda state: {"log": [interrupt([state["n"]]) + interrupt("more")]})
    graph.add_conditional_edge(START, lambda state: [Send("ask", {"n": n}) for n in range(count)], ["ask"])
    return Driver(graph.compile(saver=saver), seed=0)


class CountingSaver(MemorySaver):
    records_read = 0

    def read(self, run_id, **options):
        return self._counted(super().read(run_id, **options))

    def read_from(self, run_id, seq):
        return self._counted(super().read_from(run_id, seq))

    def _counted(self, stored):
        self.records_read += len(stored.records) if stored else 0
        return stored


def test_an_answer_to_one_of_many_branches_reads_and_writes_little():
    saver = CountingSaver()
    hosts = many(saver, 200), many(saver, 200)
    result = hosts[0].invoke({"items": [1]})
    assert saver.get("run").pending == result.pending
    assert [each.value for each in result.pending] == [[n] for n in range(200)]
    for n in range(200):
        if n == 1:
            saver.records_read = 0  # Each host has now read the run once.
        elif n == 100:
            assert saver.records_read < 10 * n and len(saver.read("run").summary.pending) < 100
        result.state["items"].append("not kept")
        result = hosts[0].resume(n, result.interrupt_id)
        result = hosts[1].resume(0, result.interrupt_id)
    assert result.state == {"items": [1], "log": list(range(200))} == saver.get("run").state


def test_a_run_that_was_kept_in_memory_is_checked_against_the_store(saver):
    first, second = many(saver, 70), many(saver, 70)
    old = first.invoke({"of": "old"})
    saver.delete("run")
    new = second.invoke({"of": "new"})
    with pytest.raises(RunConflictError, match="not waiting"):
        first.resume(1, old.interrupt_id)
    assert first.resume(1, new.interrupt_id).state == {"of": "new"}
    second.abort()
    with pytest.raises(RunConflictError, match="not paused"):
        first.resume(1, new.pending[1].interrupt_id)
    assert [entry.kind for entry in saver.history("run", detailed=True)][-1] == "abort"


def two_questions(is_child=False, **first):
    graph = line(
        ("a", lambda state: {"a": interrupt("refund?", **first)}),
        ("b", lambda state: {"b": interrupt("close?")}),
    )
    return line(("kid", graph.compile())) if is_child else graph


def refusal_of(call, *arguments):
    with pytest.raises(RunConflictError, match="with interrupt_id") as raised:
        call(*arguments)
    return raised.value.details["reason"]


@pytest.mark.parametrize("is_child", [False, True])
def test_questions_in_turn_can_have_equal_answers_with_no_id(is_child):
    run = Driver(two_questions(is_child).compile(saver=MemorySaver()))
    assert [run.invoke().value, run.resume(True).value] == ["refund?", "close?"]
    assert run.resume(True).state == {"a": True, "b": True}


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("is_child", [False, True])
def test_a_late_answer_does_not_go_to_the_question_after_a_timeout(monkeypatch, is_child, snapshots):
    if snapshots:
        seams.snapshot_often(monkeypatch)
    saver = MemorySaver()
    run = Driver(two_questions(is_child, timeout=3600, default=False).compile(saver=saver))
    first = run.invoke()
    wait_until(saver, first.pending[0].wake_at)
    second = run.recover()
    assert second.value == "close?" and refusal_of(run.resume, True) == "interrupt_id_needed"
    assert run.resume(True, second.interrupt_id).state == {"a": False, "b": True}


def test_a_late_answer_does_not_go_to_the_question_after_a_goto_but_a_fork_starts_afresh():
    workflow = two_questions().compile(saver=MemorySaver())
    run = Driver(workflow)
    run.invoke()
    moved = workflow.update("run", goto="b")
    assert run.recover().value == "close?" and refusal_of(run.resume, True) == "interrupt_id_needed"
    copy = Driver(workflow, run_id=workflow.fork("run", moved.step))
    assert copy.recover().value == "close?" and copy.resume(True).state == {"b": True}
