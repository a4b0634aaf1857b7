import queue
import threading

import pytest

from jido_actors import Err, Ok
from jido_actors._exec.audience import NOBODY, Audience
from jido_actors._exec.execution import ExecutionActor
from jido_actors._exec.states import DONE, FLUSHING, RUNNING, STOPPING
from jido_actors._machine import Call, Deadline, Finish, Machine, Open, Span
from jido_actors._pool.backend import Ended, Started
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.logs import log_relay
from jido_actors.errors import ActionInternalError, ActionTimeoutError, ExecutionCancelledError
from jido_actors.telemetry import attach
from jido_actors.telemetry._tracker import new_trace, new_tracker
from tests import seams
from tests.support import PATIENCE, eventually

CANCELLED = ExecutionCancelledError("cancelled")


class Script(Machine):
    """It begins with the given commands, and finishes with the first answer or message that it gets."""

    def __init__(self, *commands):
        self.commands, self.heard = commands, queue.SimpleQueue()

    def start(self, tracing):
        return self.commands

    def on_result(self, answer):
        return [Finish(answer.outcome)]

    def on_message(self, message):
        return [Finish(Ok(message))]

    def on_deadline(self):
        self.heard.put("deadline")
        return []


class World(BaseSupervisor):
    """A supervisor that is its own backend, and runs nothing. A job is the name of its target."""

    def __init__(self, loop):
        super().__init__()
        self._loop, self.listeners, self.verdicts = loop, {}, {}

    def _make_backend(self):
        return self

    def new_packer(self, borrow):
        return object()

    def prepare(self, request, listener):
        self.listeners[request.call.target] = listener
        return request.call.target

    def submit(self, job, patience):
        pass

    def kill(self, job, verdict):
        self.verdicts.setdefault(job, verdict)

    def close(self):
        pass

    def after_fork(self):
        pass

    def outcomes(self, call, ended):
        return [Err(ended.failure)]

    def end(self, job, outcome=None, **facts):
        failure = None if outcome else self.verdicts[job]
        self.listeners[job](Ended(job, failure=failure, outcome=outcome, may_drive=True, **facts))

    def launch(self, machine, timeout=None, audience=NOBODY):
        execution = ExecutionActor(machine, self, new_trace({}), audience)
        execution.launch(timeout)
        return execution


def call(name, **options):
    return Call(name, {}, {}, **options)


def result_of(execution):
    eventually(lambda: execution.state is DONE)
    return execution.result


@pytest.fixture
def world(loop):
    return World(loop)


def test_a_result_waits_until_the_other_calls_are_dead(world, loop):
    execution = world.launch(Script(call("a"), call("b")), timeout=5)
    world.end("a", Ok(1))
    assert (execution.state, list(world.verdicts)) == (STOPPING, ["b"])
    world.end("b")
    assert (execution.state, execution.result, loop.is_quiet) == (DONE, Ok(1), True)


@pytest.mark.parametrize("has_started", [True, False])
def test_a_timeout_comes_on_time_and_stands_even_if_the_answer_follows(world, loop, has_started):
    execution = world.launch(Script(call("a")), timeout=5)
    loop.run(4.999)
    assert execution.state is RUNNING
    loop.run(0.002)
    execution.abort(CANCELLED)
    assert execution.state is STOPPING
    world.end("a", Ok(1), has_started=has_started)
    error = execution.result.error
    assert (type(error), error.details) == (ActionTimeoutError, {"timeout": 5, "started": has_started})


def test_an_end_that_is_told_twice_counts_once(world):
    execution = world.launch(Script(call("a"), call("b")))
    execution.abort(CANCELLED)
    world.end("a")
    world.end("a")
    assert execution.state is STOPPING
    world.end("b")
    execution.abort(ExecutionCancelledError("too late"))
    assert execution.result == Err(CANCELLED)


def test_the_result_waits_for_a_stuck_log_handler_only_until_the_window_shuts(world, loop, monkeypatch):
    monkeypatch.undo()  # The window as it is shipped.
    monkeypatch.setattr(log_relay, "put", lambda payload, done: None)
    execution = world.launch(Script(call("a")))
    world.end("a", Ok(1), has_logged=True)
    loop.run(0.099)
    assert execution.state is FLUSHING
    loop.run(0.002)
    assert (execution.state, execution.result) == (DONE, Ok(1))


@pytest.fixture
def held_up(world, monkeypatch):
    """An execution whose call has ended, while a telemetry handler is still in its first event."""
    monkeypatch.undo()  # The window as it is shipped.
    seen, release = [], threading.Event()
    with attach(lambda event: (seen.append(event.name), release.wait())):
        audience = Audience(new_tracker(new_trace({}), queued=True))
        execution = world.launch(Script(Open(Span("jido.test", None, {})), call("a")), audience=audience)
        eventually(lambda: seen)
        world.end("a", Ok(1))
        yield execution, seen, release
        release.set()


def test_the_result_waits_for_a_stuck_telemetry_handler_only_until_the_window_shuts(held_up, loop):
    execution, seen, _ = held_up
    loop.run(0.099)
    assert execution.state is FLUSHING
    loop.run(0.002)
    assert (execution.state, execution.result, seen) == (DONE, Ok(1), ["jido.test.start"])


def test_a_telemetry_handler_that_returns_within_the_window_has_every_event_before_the_result(held_up, loop):
    execution, seen, release = held_up
    loop.run(0.099)
    release.set()
    assert (result_of(execution), seen) == (Ok(1), ["jido.test.start", "jido.test.stop"])
    assert loop.is_quiet


def test_a_machine_hears_of_its_deadline_before_the_calls_that_die_by_it(world, loop):
    machine = Script(Deadline(2.0), call("a"))
    execution = world.launch(machine)
    loop.run(2)
    assert (machine.heard.get(timeout=PATIENCE), execution.state) == ("deadline", RUNNING)
    world.end("a")
    assert type(result_of(execution).error) is ActionTimeoutError


def test_a_machine_can_be_sent_a_message(world):
    execution = world.launch(Script())
    execution.send("hello")
    assert result_of(execution) == Ok("hello")


def test_a_machine_can_start_another_and_takes_it_down_with_itself(world):
    execution = world.launch(Script(call(Script(call("inner")), whole=True)))
    execution.abort(CANCELLED)
    assert (execution.state, world.verdicts) == (STOPPING, {"inner": CANCELLED})
    world.end("inner")
    assert execution.result == Err(CANCELLED)


def test_an_inner_machine_that_is_killed_on_its_way_to_start_does_not_hold_up_a_drain(world, monkeypatch):
    outer = ExecutionActor(Script(call(Script(call("inner")), whole=True)), world, new_trace({}), NOBODY)
    launch = ExecutionActor.launch
    monkeypatch.setattr(
        ExecutionActor, "launch", lambda *arguments: outer.abort(CANCELLED) or launch(*arguments)
    )
    launch(outer)
    assert (result_of(outer), world.listeners, seams.has_executions(world)) == (Err(CANCELLED), {}, False)


@pytest.mark.parametrize("own", [[], [Deadline(1000.0)]])
def test_an_inner_machines_limit_counts_from_when_its_first_call_starts(world, loop, own):
    execution = world.launch(Script(call(Script(*own, call("inner")), whole=True, timeout=3)))
    loop.run(100)
    world.listeners["inner"](Started("inner", loop.now()))
    loop.run(2.9)
    assert not world.verdicts
    loop.run(0.2)
    world.end("inner", has_started=True)
    assert result_of(execution).error.details == {"timeout": 3, "started": True}


def test_a_machine_that_raises_gives_an_internal_error(world):
    assert type(result_of(world.launch(Machine())).error) is ActionInternalError
