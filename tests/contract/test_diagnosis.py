"""What a failure says of itself, under every supervisor: stacks, and whose log records are whose."""

import asyncio
import contextvars
import logging
import re
import time

import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Step
from jido_actors.workflow import END, START, Graph
from tests.seams import expire
from tests.support import PATIENCE, eventually, functions_in, pause

request_id = contextvars.ContextVar("request_id", default=None)


def stuck(path):
    inner(path)


def inner(path):
    pause(path)


def located(attempt):
    """The first error that has a stack. A worker has only a moment to write one, and may be kept from it."""
    errors = []
    eventually(lambda: errors.append(attempt().error) or errors[-1].__cause__ is not None)
    return errors[-1]


def ended(target, gate, end):
    handle = jido.run_async(target, {"path": gate.path})
    gate.arrival()
    end(handle)
    return jido.wait(handle, 0 if end is id else PATIENCE)


def test_a_timeout_shows_where_the_action_was(supervisor, gate):
    error = located(lambda: ended(stuck, gate, expire))
    assert (error.type, functions_in(error)[:3]) == ("timeout", ["stuck", "inner", "pause"])
    assert re.search(rf'File "{re.escape(__file__)}", line \d+, in inner', str(error.__cause__))


def test_so_does_a_wait_that_runs_out(supervisor, gate):
    assert functions_in(located(lambda: ended(stuck, gate, id)))[:2] == ["stuck", "inner"]


def test_so_does_the_timeout_of_a_flow(supervisor, gate):
    flow = Flow("f", [Step("a", stuck, {"path": gate.path})], output=None)
    assert functions_in(located(lambda: ended(flow, gate, expire)))[:2] == ["stuck", "inner"]


def sleepy(state):
    time.sleep(1.5)


def test_so_does_the_timeout_of_a_node(supervisor):
    graph = Graph("g").add_node("n", sleepy, timeout=0.2).add_edge(START, "n").add_edge("n", END)
    workflow = graph.compile()
    eventually(
        lambda: functions_in(workflow.invoke({}).error) == ["sleepy"]
    )  # A first call may be importing.


def test_any_other_end_kills_at_once_and_shows_no_stack(supervisor, gate):
    assert ended(stuck, gate, lambda handle: handle.actor.stop()).error.__cause__ is None


def test_a_call_that_never_began_shows_no_stack(supervisor):
    assert jido.run(stuck, {"path": ""}, timeout=0).error.__cause__ is None


class Recorder(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = {}

    def emit(self, record):
        ids = vars(record).get("execution_id"), vars(record).get("trace_id")
        self.seen[record.getMessage()] = request_id.get(), *ids


@pytest.fixture
def records():
    logging.getLogger("plugin").addHandler(recorder := Recorder())
    yield recorder.seen
    logging.getLogger("plugin").removeHandler(recorder)


def say(text, context: jido.Context):
    logging.getLogger("plugin").warning(text)
    return context.execution_id, context.trace_id


def test_each_record_reaches_handlers_with_its_callers_variables_and_ids(supervisor, records):
    def start(name):
        request_id.set(name)
        return jido.run_async(say, {"text": name}, {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})

    handles = {str(n): contextvars.Context().run(start, str(n)) for n in range(40)}
    ids = {name: jido.wait(handle, PATIENCE).unwrap() for name, handle in handles.items()}
    if isinstance(supervisor, jido.InProcessSupervisor):  # Those are the host's own records.
        ids = dict.fromkeys(ids, (None, None))
    assert records == {name: (name, *ids[name]) for name in handles}


async def leave_a_task():
    async def late():
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        logging.getLogger("plugin").warning("late")

    leave_a_task.task = asyncio.create_task(late())


async def outlast_it():
    await leave_a_task.task


def test_a_task_that_an_earlier_call_left_does_not_log_as_the_present_caller(records):
    with jido.Supervisor(1) as supervisor:
        assert jido.run(leave_a_task, supervisor=supervisor)
        token = request_id.set("second")
        assert jido.run(outlast_it, supervisor=supervisor)
        request_id.reset(token)
    assert records == {"late": (None, None, None)}


def test_an_actions_end_says_how_long_it_waited_and_for_which_supervisor(supervisor, events):
    jido.run(time.time)
    *_, end = events
    assert 0 < end.measurements["queue_wait"] < end.measurements["duration"]
    assert end.metadata["supervisor"] == supervisor.name
