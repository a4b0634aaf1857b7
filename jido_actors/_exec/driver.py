"""Gives a machine its events, and carries out the commands that it answers with.

A machine may run user code or block, so one thread at a time has the turn to drive it, outside any lock: the
caller if that is blocked in the call, and otherwise a borrowed thread. Any thread may post an event.
"""

from __future__ import annotations

import contextvars
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jido_actors._action.results import Err
from jido_actors._action.targets import AnySupervisor
from jido_actors._call.outcomes import cannot_cross
from jido_actors._exec.audience import Audience
from jido_actors._exec.messages import Cause
from jido_actors._exec.parent import Parent
from jido_actors._exec.placement import Placement
from jido_actors._exec.states import DONE, FLUSHING, RUNNING, ExecutionState
from jido_actors._loop.interrupts import Bell, reraise_interruption, synchronized
from jido_actors._loop.reactor import Alarm, Loop
from jido_actors._loop.threads import borrow
from jido_actors._machine import (
    Answer,
    Batch,
    Call,
    Command,
    Deadline,
    Finish,
    Kill,
    Listen,
    Machine,
    SetTimer,
    Withdraw,
    timed_out,
)
from jido_actors._pool.backend import (
    BLOCKED,
    IMPATIENT,
    Cut,
    Emitted,
    Ended,
    JobListener,
    Patience,
    Request,
    SelfServing,
)
from jido_actors._wire.code import Packer
from jido_actors._wire.codec import CodecError
from jido_actors.errors import JidoError
from jido_actors.errors._foreign import explained
from jido_actors.telemetry._tracker import Trace

Hear = Callable[..., Sequence[Command]]
Event = tuple[Hear, tuple[Any, ...]]  # With the arguments to call it with.


class Actor(Protocol):
    """The execution actor, as its driver sees it."""

    state: ExecutionState
    audience: Audience
    loop: Loop

    def tell(self, message: Cause) -> None: ...
    def abort(self, error: JidoError) -> None: ...
    def submit(self, call: Call, patience: Patience, driver: Driver) -> None: ...


class Driver:
    """It shares its actor's lock, so that a job's end and the event that tells of it are one step."""

    # What few executions change is kept on the class, so that making one is quick.
    bell: Bell | None = None  # Wakes the caller, if it is blocked and so drives.
    overdue: JidoError | None = None  # From a `Deadline` until the machine hears of it. No job starts then.
    deadline: float | None = None  # When the machine's `Deadline` passes.
    _deadline_alarm: Alarm | None = None
    _doomed: set[object] | None = None  # The jobs that a `Deadline` killed, until the machine hears of each.
    _spoiled: dict[object, JidoError] | None = None  # Jobs whose progress could not be passed on.
    _timers: dict[SetTimer, Alarm] | None = None
    _messages = 0  # How many are among the events. Under the lock.
    _size = 0  # Of the reply or progress that the machine was last given.

    def __init__(
        self, machine: Machine, placement: Placement, trace: Trace, actor: Actor, lock: threading.RLock
    ) -> None:
        self.machine = machine
        self.placement = placement
        self.trace = trace
        self._variables = contextvars.copy_context()  # The caller's.
        self._packers: dict[AnySupervisor | None, Packer] = {}  # By `Call.supervisor`. They hold inputs.
        self._actor = actor
        self._lock = lock
        # Under the lock.
        self.events: list[Event] = []
        self._turn: object = None  # Marks the one call of `drive` that may touch the machine.

    # Events, from any thread.

    def post(self, hear: Hear, *arguments: object) -> None:
        if self._add((hear, arguments)):
            self.wake()

    @synchronized
    def _add(self, event: Event) -> bool:
        """Returns whether it needs a thread."""
        self.events.append(event)
        return self._turn is None

    def add_end(self, call: Call, ended: Ended) -> Callable[[], object] | None:
        """Under the lock. Returns what is then to be done outside it."""
        self.events.append((self._hear_end, (call, ended)))
        if self._turn is not None:
            return None
        tracker = self._actor.audience.tracker
        return self.drive if ended.may_drive and not (tracker and tracker.is_synchronous) else self.wake

    def _pass_deadline(self, seconds: float) -> None:
        verdict = timed_out("the call", seconds, started=True)
        for job in self._become_overdue(verdict):
            self.placement.kill(job, verdict)
        self.wake()

    @synchronized
    def _become_overdue(self, verdict: JidoError) -> tuple[object, ...]:
        """Returns the jobs to kill. The machine hears of the deadline before any call that dies by it."""
        self.overdue, self._doomed = verdict, set(self.placement.jobs)
        self.events.append((self._hear_deadline, ()))
        return tuple(self.placement.jobs)

    def post_message(self, message: object) -> None:
        self._count_messages(1)
        self.post(self._hear_message, message)

    @synchronized
    def _count_messages(self, change: int) -> None:
        self._messages += change

    def post_progress(self, call: Call, event: Emitted) -> None:
        self.post(self._hear_progress, call, event)

    def post_cut(self, batch: Call, event: Cut) -> None:
        self.post(self.machine.on_cut, batch, event.kept)

    def post_last(self, task: Callable[[], object]) -> None:
        """Run `task` in its turn, although the execution is no longer running."""
        self.post(self._hear_last, task)

    # Taking turns.

    def wake(self) -> None:
        """Have some thread drive."""
        bell = self.bell
        if bell is not None:
            bell.ring()
        else:
            borrow(self._drive_as_caller)

    def relieve_caller(self) -> None:
        """From here on, borrowed threads drive."""
        self.bell = None
        tracker = self._actor.audience.tracker
        if tracker is not None and tracker.delivery is not None:
            tracker.delivery.start()  # Its `drive` may have been stopped while it held the events back.
        if self.events:
            self.wake()

    def _drive_as_caller(self) -> None:
        self._variables.copy().run(self.drive)

    def drive(self, patience: Patience = BLOCKED, steps: float = math.inf) -> None:
        """Give the machine its events, unless another thread is. After `steps`, another takes over."""
        me, actor = object(), self._actor
        tracker = actor.audience.tracker
        # A machine that holds resources may block, and its events must not wait for that.
        delivery = None if tracker is None or self.machine.holds_resources else tracker.delivery
        try:
            if delivery is not None:
                delivery.held_by = threading.get_ident()
            while (event := self._next_event(me, steps > 0)) is not None:
                steps -= 1
                hear, arguments = event
                try:
                    commands = hear(*arguments)
                    for command in commands:
                        if isinstance(command, Call):
                            is_last = command is commands[-1] and steps > 0
                            actor.submit(command, patience if is_last else IMPATIENT, self)
                        else:
                            self._carry_out(command)
                except BaseException as failure:
                    reraise_interruption(failure)
                    actor.abort(explained(self.machine.internal_error(), "internal error", failure))
        except BaseException:
            self._next_event(me, False)
            raise
        finally:
            if delivery is not None:
                delivery.start()
        if steps <= 0 and self.events:
            self.wake()

    @synchronized
    def _next_event(self, turn: object, is_wanted: bool) -> Event | None:
        """Takes the turn along with an event, and gives the turn up when there is none."""
        if self._turn is not None and self._turn is not turn:
            return None
        is_running, feed = self._actor.state is RUNNING, self._actor.audience.feed
        # A stream's slow reader holds the machine back, but not from hearing of its deadline or a message.
        if feed is not None and is_running and self.events and not (self.overdue or self._doomed):
            is_wanted = is_wanted and (self._messages > 0 or not feed.is_full(self.wake))
        while is_wanted and self.events:
            self._turn, event = turn, self.events.pop(0)
            if is_running or event[0] in (self._hear_progress, self._hear_last):
                return event
        self._turn = None
        return None

    # On the thread that has the turn.

    def prepare(
        self, call: Call, listener: JobListener, parent: Parent | None, expiry: float | None
    ) -> object:
        """The job for a call of one Action. `expiry` is when the execution times out. Raises `JidoError`."""
        backend, packer = self.placement.backends[call.supervisor], self._packers.get(call.supervisor)
        if packer is None:
            # A caller that is blocked in the call cannot change its arrays, so those need not be copied.
            packer = self._packers[call.supervisor] = backend.new_packer(self.bell is not None)
        request = Request(call, self.trace, self.deadline or expiry, self._variables, packer)
        if parent is not None:
            request = parent.bound(request, self._actor.loop.now(), expiry)
        if isinstance(call.target, SelfServing):
            return call.target.new_job(request, listener)
        return backend.prepare(request, listener)

    def _hear_end(self, call: Call, ended: Ended) -> Sequence[Command]:
        actor = self._actor
        if self._doomed:
            self._doomed.discard(ended.job)
        if ended.outcome is not None:
            outcomes = [ended.outcome]
        elif ended.job is call:  # It never became a job, perhaps for want of a backend.
            outcomes = [Err(ended.failure)]
        else:
            outcomes = self.placement.backends[call.supervisor].outcomes(call, ended)
        if self._spoiled and ended.job in self._spoiled:  # It fails, even if it went on to finish.
            outcomes[-1:] = [Err(self._spoiled.pop(ended.job))]
        self._size = ended.replies[-1].size if ended.replies and actor.audience.tracker is not None else 0
        if type(call) is Batch:
            return self.machine.on_batch(call, outcomes)
        answer = Answer(call, outcomes[0], ended.was_quick, ended.in_doubt, ended.is_group_stopped)
        return self.machine.on_result(answer)

    def _hear_progress(self, call: Call, event: Emitted) -> Sequence[Command]:
        actor = self._actor
        try:
            is_too_late = actor.state in (FLUSHING, DONE) or event.job in (self._spoiled or ())
            if not is_too_late and (
                actor.audience.wants_progress(len(event.payload)) or self.machine.wants_progress()
            ):
                self._size = len(event.payload)
                backend = self.placement.backends[call.supervisor]
                read = event.read or functools.partial(backend.progress, call)
                return self.machine.on_progress(call, read(event.payload))
        except (CodecError, JidoError) as failure:
            error = failure if isinstance(failure, JidoError) else cannot_cross(failure)
            self._spoiled = {**(self._spoiled or {}), event.job: error}
            self.placement.kill(event.job, error)
        finally:
            event.done()
        return ()

    def _hear_timer(self, timer: SetTimer) -> Sequence[Command]:
        assert self._timers is not None
        del self._timers[timer]
        return self.machine.on_timer(timer)

    def _hear_deadline(self) -> Sequence[Command]:
        self.overdue = None
        self._set_deadline(None)
        return self.machine.on_deadline()

    def _hear_message(self, message: object) -> Sequence[Command]:
        self._count_messages(-1)
        return self.machine.on_message(message)

    def _hear_last(self, task: Callable[[], object]) -> Sequence[Command]:
        task()
        return ()

    def _carry_out(self, command: Command) -> None:
        actor = self._actor
        if isinstance(command, Finish):
            actor.tell(command)
        elif isinstance(command, Withdraw):
            for job, call in self.placement.jobs.copy().items():
                if call is command.batch:
                    self.placement.backends[call.supervisor].withdraw(job)
        elif isinstance(command, SetTimer):
            ring = functools.partial(self.post, self._hear_timer, command)
            self._timers = self._timers or {}
            self._timers[command] = actor.loop.call_at(actor.loop.now() + command.seconds, ring)
        elif isinstance(command, Deadline):
            self._set_deadline(command.seconds)
        elif isinstance(command, Kill):
            for job, call in self.placement.jobs.copy().items():
                if command.calls is None or call in command.calls:
                    self.placement.kill(job, command.error)
        elif isinstance(command, Listen):
            command.connect(self.post_message)
        elif not isinstance(command, Call):
            actor.audience.hear(command, self._size)

    def _set_deadline(self, seconds: float | None) -> None:
        if self._deadline_alarm is not None:
            self._deadline_alarm.cancel()
        loop = self._actor.loop
        self.deadline = None
        if seconds is not None:
            self.deadline = when = loop.now() + seconds
            self._deadline_alarm = loop.call_at(when, functools.partial(self._pass_deadline, seconds))

    def cancel_timers(self) -> None:
        if self._deadline_alarm is not None:
            self._deadline_alarm.cancel()
        if self._timers:
            for alarm in self._timers.copy().values():
                alarm.cancel()
