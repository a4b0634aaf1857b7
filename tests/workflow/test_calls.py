"""Workflows on real supervisors and savers: kinds of node, kills, handles, and one runner a run."""

import asyncio
import contextlib
import dataclasses
import functools
import operator
import os
import pickle
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import jido_actors as jido
from jido_actors import errors
from jido_actors.flow import Flow, Step, ref
from jido_actors.workflow import (
    END,
    START,
    Completed,
    Emit,
    Failed,
    Graph,
    MemorySaver,
    generate_run_id,
    interrupt,
)
from tests import seams
from tests.support import PATIENCE, is_alive, pause, run_script
from tests.workflow.driver import fails, fan, line, logs
from tests.workflow.processes import await_word, hear, process, tell

LOG = {"log": operator.add}


class Order(pydantic.BaseModel):
    price: int
    count: int = 1


@jido.action
def total(price: int, count: int = 1) -> int:
    return price * count


@jido.action(input=Order)
def doubled(order: Order, context: jido.Context) -> Order:
    return Order(price=order.price * context["factor"], count=order.count)


@dataclasses.dataclass
class Ticket:
    number: int


def ask(state):
    return {"answer": interrupt("?")}


def waits(state):
    pause(state["gate"])


def undo(name):
    return {"compensate": lambda state, context: {"log": [f"undo {name}: {context.outcome}"]}}


PRICING = Flow(
    "pricing", [Step("total", total, ref.input)], output={"sum": ref.result["total"]}, input_schema=Order
)


@pytest.mark.parametrize(
    ("node", "options", "updates"),
    [
        (total, {"output": "sum"}, {"sum": 6}),
        (total, {"output": "sum", "input": lambda state: {"price": state["count"]}}, {"sum": 2}),
        (total.function, {"output": "sum", "input": lambda state: {"price": 5}}, {"sum": 5}),
        (lambda state: state["price"], {"output": "sum"}, {"sum": 3}),
        (doubled, {}, {"price": 6}),
        (
            jido.Instruction(total, {"count": 9}),
            {"output": "sum", "input": lambda s: {"price": 1}},
            {"sum": 9},
        ),
        (jido.Instruction(doubled, {"count": 9}, {"factor": 7}), {}, {"price": 6}),
        (jido.action(lambda **rest: {"keys": sorted(rest)}), {}, {"keys": ["count", "other", "price"]}),
        (PRICING, {}, {"sum": 6}),
        (PRICING, {"output": "priced", "input": lambda state: {"price": 1}}, {"priced": {"sum": 1}}),
        (f"{__name__}:PRICING", {"input": lambda state: {"price": 4}}, {"sum": 4}),
        (lambda state, context: {"sum": context["factor"]}, {}, {"sum": 2}),
        (functools.partial(lambda n, state, *, context: {"sum": n * context["factor"]}, 4), {}, {"sum": 8}),
    ],
)
def test_kinds_of_node(supervisor, node, options, updates):
    state = {"price": 3, "count": 2, "other": ["x"] * 50}
    result = line(("node", node, options)).compile().invoke(state, context={"factor": 2})
    assert result.unwrap() == state | updates


@pytest.mark.parametrize("node", [total, PRICING])
def test_invalid_input_is_not_retried(supervisor, node):
    saver = MemorySaver()
    result = line(("node", node)).compile(failure_policy="retry", saver=saver).invoke({"price": "free"})
    assert "price" in result.error.message
    assert [entry.kind for entry in saver.history(result.run_id, detailed=True)] == ["start", "failure"]


def test_an_object_may_run_and_compensate(supervisor):
    class Hold:
        def run(self, state):
            return {"ticket": Ticket(7)}

        async def compensate(self, state):
            return {"released": state["ticket"].number}

    assert line(("hold", Hold()), fails).compile().invoke({}).state == {"ticket": Ticket(7), "released": 7}


def test_async_nodes_and_actions_may_interrupt(supervisor):
    async def in_a_group(state):
        async def asking():
            return interrupt("first?")

        async with asyncio.TaskGroup() as group:
            task = group.create_task(asking())
        return {"n": task.result()}

    @jido.action
    def confirm(n: int) -> int:
        return n + interrupt("second?")

    workflow = line(in_a_group, ("confirm", confirm, {"output": "n"})).compile(saver=MemorySaver())
    run_id = workflow.invoke({}).run_id
    assert workflow.resume(run_id, 1).value == "second?"
    assert workflow.resume(run_id, 2).state == {"n": 3}


def test_a_node_sees_its_closure_as_it_is_now(supervisor):
    prices = {"tea": 1}
    workflow = line(("a", lambda state: {"price": prices["tea"]})).compile()
    assert workflow.invoke({}).state == {"price": 1}
    prices["tea"] = 2
    assert workflow.invoke({}).state == {"price": 2}


def test_a_node_that_changes_what_it_reads_changes_nothing(supervisor):
    def meddle(state):
        seen = [len(state["log"]), len(state["log"][0]), len(state["few"])]
        state["log"][0].append(1)
        state["log"].append([])
        state["few"].append(1)
        return {"log": [seen]}

    workflow = line(("a", meddle), ("b", meddle), channels=LOG).compile()
    assert workflow.invoke({"log": [[]], "few": []}).state == {"log": [[], [1, 0, 0], [2, 0, 0]], "few": []}


def test_other_workers_can_read_a_value_that_grew_for_long(processes):
    graph = Graph("g").add_channel("log", operator.add).add_edge(START, "grow").add_edge("read", END)
    graph.add_node("grow", lambda state: {"log": [state["n"]], "n": state["n"] + 1})
    graph.add_node("read", lambda state: {"read": state["log"]})
    graph.add_edge("grow", "grow", when=lambda state: state["n"] < 3000).add_edge("grow", ["read"] * 3)
    assert graph.compile(supervisor=processes).invoke({"n": 0}).unwrap()["read"] == list(range(3000))


@pytest.fixture(scope="module")
def warm():
    """Its workers have nothing left to import, so a node begins long before a short timeout passes."""
    with jido.Supervisor(preload=[__name__]) as supervisor:
        assert jido.run(total, {"price": 1}, supervisor=supervisor)
        yield supervisor


@pytest.mark.parametrize(
    ("node_timeout", "run_timeout", "error"),
    [(1, 60, errors.ActionTimeoutError), (None, 1, errors.RunTimeoutError)],
)
def test_a_stuck_node_is_killed_and_undone(warm, gate, node_timeout, run_timeout, error):
    nodes = ("hold", logs("hold"), undo("hold")), ("pay", waits, {"timeout": node_timeout, **undo("pay")})
    workflow = line(*nodes, channels=LOG).compile(supervisor=warm)
    result = workflow.invoke({"gate": gate.path}, run_timeout=run_timeout)
    assert not is_alive(gate.arrival().pid)
    assert (type(result.error), result.in_doubt) == (error, ["pay"])
    assert result.state["log"] == ["hold", "undo pay: unknown", "undo hold: completed"]


def test_a_crashed_node_is_in_doubt(processes):
    result = line(("pay", lambda state: os._exit(1), undo("pay"))).compile(supervisor=processes).invoke({})
    assert (result.in_doubt, result.state) == (["pay"], {"log": ["undo pay: unknown"]})


def test_run_timeout_ends_an_endless_loop_and_a_backoff(supervisor):
    loop = Graph("g").add_node("a", dict).add_edge(START, "a").add_edge("a", "a", when=lambda state: True)
    for workflow in (
        loop.add_edge("a", END).compile(),
        line(fails).compile(max_attempts=2, retry_backoff=600),
    ):
        assert isinstance(workflow.invoke({}, run_timeout=0.1).error, errors.RunTimeoutError)


def test_undoing_outlives_a_deadline_that_passed_while_the_host_was_busy(warm):
    is_busy, is_late = threading.Event(), threading.Event()

    def slow_guard(state):
        is_busy.set()
        is_late.wait(PATIENCE)
        raise ValueError

    graph = (
        Graph("g").add_node("a", dict, **undo("a")).add_edge(START, "a").add_edge("a", END, when=slow_guard)
    )
    handle = graph.compile(supervisor=warm).invoke_async({}, run_timeout=PATIENCE)
    assert is_busy.wait(PATIENCE)
    seams.pass_run_timeout(handle, PATIENCE)
    is_late.set()
    result = jido.wait(handle, PATIENCE)
    assert (result.state, result.compensation_errors) == ({"log": ["undo a: completed"]}, [])


def test_branches_run_at_once(supervisor, gate):
    handle = fan({"a": waits, "b": waits, "c": waits}).compile().invoke_async({"gate": gate.path})
    for visitor in [gate.arrival() for _ in range(3)]:
        visitor.release()
    assert jido.wait(handle, None) == Completed({"gate": gate.path}, handle.run_id, 4)


@pytest.mark.parametrize("end", ["cancel", "wait", "close", "stop"])
def test_ending_a_call_undoes_nothing_and_leaves_the_run_recoverable(processes, saver, gate, end):
    graph = line(("a", logs("a"), undo("a")), waits, channels=LOG)
    with jido.Supervisor() as supervisor:
        workflow = graph.compile(saver=saver, supervisor=supervisor)
        call = (workflow.stream_events if end == "close" else workflow.invoke_async)({"gate": gate.path})
        visitor = gate.arrival()
        for refused in (workflow.recover, workflow.abort, saver.delete):
            with pytest.raises(errors.RunConflictError):
                refused(call.run_id)
        if end == "cancel":
            jido.cancel(call)
        elif end == "close":
            call.close()
            assert isinstance(call.result.error, errors.ExecutionCancelledError)
        else:
            if end == "stop":
                supervisor.stop()
            result = jido.wait(call, None if end == "stop" else 0)
            assert (type(result), result.in_doubt, result.state["log"]) == (Failed, ["waits"], ["a"])
        assert not is_alive(visitor.pid) and saver.get(call.run_id).status == "running"
    same_shape = line(("a", fails), ("waits", logs("b")), channels=LOG).compile(
        saver=saver, supervisor=processes
    )
    assert same_shape.recover(call.run_id).state["log"] == ["a", "b"]


def test_reply_to_gets_progress_and_messages_and_then_the_notice(supervisor):
    def speak(state, context):
        context.emit(1)
        return jido.Ok(None, [Emit("hello")])

    workflow, mailbox = line(speak).compile(), queue.Queue()
    handle = workflow.invoke_async({}, reply_to=mailbox)
    progress, message, notice = (mailbox.get() for _ in range(3))
    assert (progress, message) == (jido.Progress(handle.ref, 1), "hello")
    assert jido.handle_message(handle, notice).result == Completed({}, handle.run_id, 1)
    assert workflow.invoke({}, reply_to=mailbox)
    assert (mailbox.get_nowait().value, mailbox.get_nowait(), mailbox.empty()) == (1, "hello", True)


def test_handles_can_be_awaited(supervisor, saver):
    workflow = line(ask).compile(saver=saver)

    async def main():
        paused = await asyncio.gather(*(workflow.invoke_async({"n": n}) for n in range(5)))
        return await asyncio.gather(*(workflow.resume_async(each.run_id, each.state["n"]) for each in paused))

    assert [result.state["answer"] for result in asyncio.run(main())] == list(range(5))


@pytest.mark.parametrize(
    ("saver", "error"), [(None, errors.NoSaverError), (MemorySaver(), errors.NoCheckpointError)]
)
def test_resuming_what_is_not_there(saver, error):
    workflow = line(ask).compile(saver=saver)
    for result in (workflow.resume("x", 1), workflow.recover("x"), workflow.abort("x")):
        assert (type(result), type(result.error), result.state) == (Failed, error, None)
    for call in (workflow.resume_async, workflow.resume_events, lambda id, _: workflow.preflight_resume(id)):
        with pytest.raises(error):
            call("x", 1)


@pytest.mark.parametrize(
    ("state", "options", "text"),
    [
        ([1], {}, "state must be a mapping"),
        ({1: 2}, {}, "keys must be strings"),
        ({"deep": [{"lock": threading.Lock()}]}, {}, "state['deep'][0]['lock']"),
        ({}, {"run_timeout": -1}, "run_timeout"),
        ({}, {"context": 3}, "context"),
    ],
)
def test_bad_input_fails_and_stores_nothing(state, options, text):
    workflow = line(ask).compile(saver=MemorySaver())
    for result in (workflow.invoke(state, **options), jido.wait(workflow.invoke_async(state, **options))):
        assert text in result.error.message
    assert workflow.saver.runs() == []


def test_a_bad_supervisor_or_mailbox_stores_nothing():
    saver = MemorySaver()
    assert "supervisor" in line(ask).compile(saver=saver, supervisor="fast").invoke({}).error.message
    assert "reply_to" in line(ask).compile(saver=saver).invoke({}, reply_to=[]).error.message
    assert saver.runs() == []


def test_refused_calls_change_nothing(supervisor, saver):
    workflow = line(ask).compile(saver=saver)
    workflow.invoke({"n": 1}, run_id="x")
    before = saver.read("x")
    with pytest.raises(errors.RunConflictError, match="exists"):
        workflow.invoke({"n": 2}, run_id="x")
    with pytest.raises(errors.ConfigurationError, match="run id"):
        workflow.resume(None, 1)
    assert isinstance(workflow.resume("x", print).error, errors.InvalidInputError)
    assert saver.read("x") == before and workflow.resume("x", 1)
    with pytest.raises(errors.RunConflictError, match="not paused"):
        workflow.resume("x", 1)


def test_context_is_never_stored(supervisor):
    workflow = line(lambda state, context: {"n": len(context["token"])}, ask).compile(saver=MemorySaver())
    paused = workflow.invoke({}, context={"token": "s3cret"})
    assert paused.state == {"n": 6} and b"s3cret" not in pickle.dumps(workflow.saver.read(paused.run_id))


def test_run_ids():
    ids = {generate_run_id() for _ in range(100)}
    assert len(ids) == 100 and all(re.fullmatch("[0-9a-f]{16}", each) for each in ids)


def two_questions(saver):
    return line(ask, ("again", ask)).compile(saver=saver, supervisor=jido.InProcessSupervisor())


def click(saver, interrupt_id):
    with contextlib.suppress(errors.RunConflictError):
        return two_questions(saver).resume("run", "yes", interrupt_id=interrupt_id).value
    return "refused"


def test_of_several_threads_that_resume_one_runs(saver):
    paused, barrier = two_questions(saver).invoke({}, run_id="run"), threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: (barrier.wait(), click(saver, paused.interrupt_id))[1], range(8))
        assert sorted(answers) == ["?", *["refused"] * 7]
    assert saver.get("run").pending[0].node == "again"


def click_on_word(store, interrupt_id):
    with store() as saver:
        print("ready")
        await_word()
        print(click(saver, interrupt_id))


def test_of_several_processes_that_resume_one_runs(durable_store):
    with contextlib.ExitStack() as stack:
        saver = stack.enter_context(durable_store())
        paused = two_questions(saver).invoke({}, run_id="run")
        children = [
            stack.enter_context(process(click_on_word, durable_store, paused.interrupt_id)) for _ in "abc"
        ]
        assert [hear(child) for child in children] == ["ready"] * 3
        for child in children:
            tell(child)
        assert sorted(map(hear, children)) == ["?", "refused", "refused"]
        assert [entry.node for entry in saver.history("run")] == [START, "ask"]


def test_a_scripts_classes_come_back_in_its_next_process_and_nothing_heavy_is_imported(tmp_path):
    script = """
        import dataclasses, sys
        from jido_actors.workflow import *

        @dataclasses.dataclass
        class Ticket:
            number: int

        assert not {"sqlite3", "pydantic"} & sys.modules.keys()
        graph = Graph("g").add_node("a", lambda state: {"ticket": Ticket(7)})
        graph.add_node("b", lambda state: {"sum": state["ticket"].number + interrupt()})
        graph.add_edge(START, "a").add_edge("a", "b").add_edge("b", END)
        workflow = graph.compile(saver=SqliteSaver("db"))
        result = workflow.resume("run", 1) if workflow.saver.get("run") else workflow.invoke({}, run_id="run")
        print(result.state)
        assert "pydantic" not in sys.modules
    """
    assert run_script(tmp_path, script) == "{'ticket': Ticket(number=7)}\n"
    assert run_script(tmp_path, script) == "{'ticket': Ticket(number=7), 'sum': 8}\n"
