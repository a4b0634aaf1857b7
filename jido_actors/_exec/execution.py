"""The execution actor. It owns one call's handle, drives its machine, and decides, once, how the call ends.

It has no thread. Its lock guards its state (see `states`), its jobs and its events, and is never held while
user code runs. The machine may run user code or block, so one thread at a time drives it, outside the lock:
the caller if that is blocked in the call, and otherwise a borrowed thread. A kill never waits for the driver.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import get_ident
from typing import Any

from jido_actors._action.results import Err
from jido_actors._call.outcomes import cannot_cross
from jido_actors._exec import states
from jido_actors._exec.audience import Audience
from jido_actors._exec.chain import machine_for
from jido_actors._exec.messages import Abort, Cancel, Cause, Expire, Watch, verdict_for
from jido_actors._exec.owner import Owner
from jido_actors._exec.parent import Parent
from jido_actors._exec.states import DONE, FLUSHING, RUNNING, STOPPING, TRANSITIONS
from jido_actors._loop.inline import InlineActor
from jido_actors._loop.interrupts import reraise_interruption, synchronized
from jido_actors._loop.reactor import Alarm
from jido_actors._loop.threads import borrow
from jido_actors._machine import (
    Answer,
    Batch,
    Call,
    Command,
    Deadline,
    Finish,
    Machine,
    Timer,
    Withdraw,
    timed_out,
)
from jido_actors._pool.backend import (
    STOPPED,
    Backend,
    Cut,
    Emitted,
    Ended,
    JobEvent,
    Patience,
    Request,
    Started,
)
from jido_actors._pool.base import BaseSupervisor
from jido_actors._wire.code import Packer
from jido_actors._wire.codec import CodecError
from jido_actors.errors import ActionTimeoutError, AsyncExecutionError, ExecutionCancelledError, JidoError
from jido_actors.errors._foreign import explained, with_hint
from jido_actors.telemetry._tracker import Trace

# For the driver: a method and its arguments.
Event = tuple[Callable[..., Sequence[Command]], tuple[Any, ...]]


class Execution(InlineActor):
    _backend: Backend[Any]
    _cause: Cause  # Set from STOPPING on, under the lock.
    # What few executions change is kept on the class, so that making one is quick.
    keeps_spans = False  # Whether a `Finish` leaves spans open, for a later execution to close.
    _doomed: set[object] | None = None  # The jobs that a `Deadline` killed. The driver strikes each off.
    _spoiled: dict[object, JidoError] | None = None  # Jobs whose progress could not be passed on.
    _timers: dict[Timer, Alarm] | None = None
    _is_in_doubt = False
    _hint = ""
    _size = 0  # Of the reply or progress that the machine was last given.

    def __init__(
        self, machine: Machine, supervisor: BaseSupervisor, trace: Trace, audience: Audience
    ) -> None:
        InlineActor.__init__(self)
        self.trace = trace
        self.audience = audience
        self.owner: Owner | None = None  # The thread that may consume its handle, if it has one.
        self.result: Any = None  # Set in FLUSHING, and meant for others in DONE.
        self._supervisor = supervisor
        self._parent: Parent | None = None
        self._variables = contextvars.copy_context()
        self._bell: SimpleQueue[None] | None = None  # Wakes the caller, if it is blocked and so drives.
        self._caller: int | None = None  # That caller's thread.
        # Under the lock.
        self.state = RUNNING
        self._jobs: dict[object, Call] = {}  # A job leaves only when nothing of it runs.
        self._events: list[Event] = []
        self._watchers: tuple[Callable[[], object], ...] = ()
        self._driver: object = None  # Marks the one call of `_drive` that may touch the machine.
        self._ender: int | None = None  # The thread that is flushing or announcing, which Ctrl-C may stop.
        self._overdue: JidoError | None = None  # From a `Deadline` until the machine hears it: no job starts.
        self._has_started = self._has_logged = self._has_progress = False
        # The driver's own.
        self._machine = machine
        self._packer: Packer | None = None
        self._submitting: object = None  # The latest job, which Ctrl-C may have caught on its way.
        self._deadline: float | None = None
        self._alarm: Alarm | None = None

    # Starting.

    def run(self, timeout: float | None = None) -> Any:
        """Drive the machine on this thread, and return its result."""
        bell = self._bell = SimpleQueue()
        self._caller = get_ident()
        self._watchers = (functools.partial(bell.put, None),)
        try:
            self._begin(timeout)
            self._drive(Patience.BLOCKED)
            while self.state is not DONE:
                bell.get()
                self._drive(Patience.BLOCKED)
        except BaseException:
            self.recover()
            while self.state is not DONE:
                bell.get()
            raise
        return self.result

    def launch(self, timeout: float | None = None, patience: Patience = Patience.NONE) -> None:
        """Take the first step here, so that the input is read before the caller can change it."""
        try:
            if self.owner is not None:
                self.owner.running.add(self)
            self._begin(timeout)
            if not self._machine.holds_resources or self.state is not RUNNING:
                self._drive(patience, 1 if patience is Patience.NONE else 2)
            elif self._events:
                self._find_driver()
        except BaseException:
            self.recover()
            raise

    def _begin(self, timeout: float | None) -> None:
        is_outermost = self._parent is None
        if self.state is not RUNNING:  # Its parent has killed it already. Ending drops `_parent`.
            return
        if is_outermost:
            try:
                self._backend = self._supervisor._admit(self)
            except JidoError as refusal:
                self._bell = self._bell or SimpleQueue()  # This thread ends it. There may be no other.
                self.abort(refusal)
                return
        if timeout == 0:
            self.tell(Expire(0.0))
            return
        if timeout is not None and is_outermost:
            self._expire_at(self._supervisor._loop.now() + timeout, timeout)
        self._events.append((self._machine.start, (self.audience.tracker is not None,)))

    def _expire_at(self, when: float, timeout: float) -> None:
        self._deadline, self._timeout = when, timeout
        self._alarm = self._supervisor._loop.call_at(when, self._expire)

    def _expire(self) -> None:
        self.tell(Expire(self._timeout))

    # Messages, from any thread.

    def abort(self, error: JidoError) -> None:
        self.tell(Abort(error))

    def send(self, message: object) -> None:
        """Give the machine a message from outside."""
        self._post(self._machine.on_message, message)

    def tell(self, message: Cause) -> None:
        doomed = self.deliver(message)
        if doomed is not None:
            self._kill_all(doomed)

    def on_receive(self, message: Cause | Watch) -> tuple[object, ...] | None:
        """If this message is the one that ends the execution, returns the jobs to kill."""
        if isinstance(message, (Watch, Cancel)) and message.sender is not self.owner:
            assert self.owner is not None
            raise self.owner.refusal()
        if isinstance(message, Watch):
            self._watchers += (message.wake,)
            if self.state is DONE:
                message.wake()
            return None
        if self.state is RUNNING:
            self._cause, self.state = message, TRANSITIONS[self.state, states.STOP]
            return tuple(self._jobs)
        return None

    def on_killed(self) -> None:
        self.abort(AsyncExecutionError("the execution's actor was stopped", {"reason": "actor_stopped"}))
        self.audience.abandon_handlers()

    def relieve_caller(self) -> None:
        """This thread is about to wait. If it is the caller's, in a signal handler, others must drive."""
        if self._caller == get_ident():
            self._bell = None
            if self._events:
                self._find_driver()

    def recover(self) -> None:
        """Ctrl-C has stopped this thread at some point. End the execution, and redo what may be half done."""
        self._bell = None  # From here on, borrowed threads drive.
        self.deliver(Abort(ExecutionCancelledError("the caller was interrupted", {"reason": "interrupted"})))
        if self.state is STOPPING:
            self._kill_all(tuple(self._jobs.copy()))
            if self._submitting in self._jobs and not isinstance(self._submitting, Execution):
                self._backend.disown(self._submitting)
        elif self._ender == get_ident():
            self._flush() if self.state is FLUSHING else self._announce()
        if self._events:
            self._find_driver()

    # Events of its jobs, from any thread.

    def _on_job_event(self, event: JobEvent) -> None:
        if type(event) is Ended:
            follow_up = self._note_end(event if event.failure is None else self._judged(event, event.failure))
            if follow_up is not None:
                follow_up()
        elif type(event) is Emitted:
            self._has_progress = True
            if self._parent is not None:
                self._parent.listener(event._replace(job=self))
            elif not self._post_about(event, self._hear_progress):
                event.done()
        elif type(event) is Cut:
            self._post_about(event, lambda call, _: self._machine.on_cut(call, event.kept))
        elif type(event) is Started and self._parent is not None and self._alarm is None:
            seconds = self._parent.call.timeout or 0.0
            self._expire_at(event.at + seconds, seconds)

    def _judged(self, ended: Ended, failure: JidoError) -> Ended:
        """The same event, with all that this execution knows of its failure."""
        if ended.job in self._jobs:
            if failure.details.get("reason") == STOPPED:
                self.abort(failure)
            elif isinstance(failure, ActionTimeoutError) and not isinstance(ended.job, Execution):
                self._supervisor._count_timeout()
                failure = failure if ended.has_started else failure.with_details(started=False)
                return ended._replace(failure=with_hint(failure, ended.hint))
        return ended

    @synchronized
    def _note_end(self, ended: Ended) -> Callable[[], object] | None:
        """Returns what is then to be done outside the lock."""
        call = self._jobs.pop(ended.job, None)
        if call is None:
            return None
        self._has_started |= ended.has_started
        if ended.has_logged or ended.in_doubt:
            self._has_logged |= ended.has_logged
            self._is_in_doubt |= ended.in_doubt
            self._hint = self._hint or ended.hint
        if self.state is not RUNNING:
            return None if self._jobs else self._on_quiet
        # The commonest end runs no user code, so it needs no driver, and no thread is woken for it.
        has_listeners = self.audience.tracker is not None or self._has_logged or self._has_progress
        if self._machine.finishes_at_success and not has_listeners:
            self.result = self._backend.plain_success(ended)
            if self.result is not None:
                self._cause = _FINISHED
                self.state, self._ender = TRANSITIONS[self.state, states.FINISH], get_ident()
                return self._announce
        self._events.append((self._hear_end, (call, ended)))
        if self._driver is not None:
            return None
        tracker = self.audience.tracker
        if ended.may_drive and not (tracker is not None and tracker.is_synchronous):
            return functools.partial(self._drive, Patience.BLOCKED)
        return self._find_driver

    def _post_about(self, event: Emitted | Cut, hear: Callable[..., Sequence[Command]]) -> bool:
        """Returns false if the job has ended."""
        call = self._jobs.get(event.job)
        if call is not None:
            self._post(hear, call, event)
        return call is not None

    # Driving.

    def _post(self, hear: Callable[..., Sequence[Command]], *arguments: object) -> None:
        if self._add_event((hear, arguments)):
            self._find_driver()

    @synchronized
    def _add_event(self, event: Event) -> bool:
        """Returns whether it needs a driver."""
        self._events.append(event)
        return self._driver is None

    def _find_driver(self) -> None:
        bell = self._bell
        if bell is not None:
            bell.put(None)
        else:
            borrow(self._drive_as_caller)

    def _drive_as_caller(self) -> None:
        self._variables.copy().run(self._drive, Patience.BLOCKED)

    def _drive(self, patience: Patience, steps: float = float("inf")) -> None:
        """Give the machine its events, unless another thread is. After `steps`, another takes over."""
        me = object()
        try:
            while (event := self._next_event(me, steps > 0)) is not None:
                steps -= 1
                hear, arguments = event
                try:
                    commands = hear(*arguments)
                    for command in commands:
                        if isinstance(command, Call):
                            is_last = command is commands[-1] and steps > 0
                            self._submit(command, patience if is_last else Patience.NONE)
                        elif isinstance(command, Finish):
                            self.tell(command)
                        else:
                            self._carry_out(command)
                except BaseException as failure:
                    reraise_interruption(failure)
                    self.abort(explained(self._machine.internal_error(), "internal error", failure))
        except BaseException:
            self._next_event(me, False)
            raise
        if steps <= 0 and self._events:
            self._find_driver()

    @synchronized
    def _next_event(self, driver: object, is_wanted: bool) -> Event | None:
        """Takes the turn to drive along with an event, and gives the turn up when there is none."""
        if self._driver is not None and self._driver is not driver:
            return None
        feed = self.audience.feed
        if feed is not None and self.state is RUNNING and self._events and not self._is_timing_out():
            is_wanted = is_wanted and not feed.is_full(self._find_driver)
        while is_wanted and self._events:
            self._driver, event = driver, self._events.pop(0)
            if self.state is RUNNING or event[0] in (self._hear_progress, self._close):
                return event
        self._driver = None
        return None

    def _is_timing_out(self) -> bool:
        """Whether the machine has yet to hear of its deadline, or of a call that died by it."""
        return self._overdue is not None or bool(self._doomed)

    def _hear_end(self, call: Call, ended: Ended) -> Sequence[Command]:
        if self._doomed:
            self._doomed.discard(ended.job)
        outcomes = self._backend.outcomes(call, ended) if ended.outcome is None else [ended.outcome]
        if self._spoiled and ended.job in self._spoiled:  # It fails, even if it went on to finish.
            outcomes[-1:] = [Err(self._spoiled.pop(ended.job))]
        self._size = ended.replies[-1].size if ended.replies and self.audience.tracker is not None else 0
        if type(call) is Batch:
            return self._machine.on_batch(call, outcomes)
        return self._machine.on_result(Answer(call, outcomes[0], ended.was_quick, ended.in_doubt))

    def _hear_progress(self, call: Call, event: Emitted) -> Sequence[Command]:
        try:
            is_too_late = self.state in (FLUSHING, DONE) or event.job in (self._spoiled or ())
            if not is_too_late and self.audience.wants_progress(len(event.payload)):
                self._size = len(event.payload)
                return self._machine.on_progress(call, self._backend.progress(call, event.payload))
        except (CodecError, JidoError) as failure:
            error = failure if isinstance(failure, JidoError) else cannot_cross(failure)
            self._spoiled = {**(self._spoiled or {}), event.job: error}
            self._kill(event.job, error)
        finally:
            event.done()
        return ()

    def _hear_timer(self, timer: Timer) -> Sequence[Command]:
        assert self._timers is not None
        del self._timers[timer]
        return self._machine.on_timer(timer)

    def _hear_deadline(self) -> Sequence[Command]:
        self._deadline = self._overdue = None
        return self._machine.on_deadline()

    # Commands.

    def _submit(self, call: Call, patience: Patience) -> None:
        try:
            job = self._nested(call) if call.whole else self._prepare(call)
        except JidoError as error:
            self._jobs[call] = call  # It never became a job, and ends as one that never started.
            self._on_job_event(Ended(call, failure=error))
            return
        self._submitting = job
        may_start, is_alone = self._register(job, call)
        if not may_start:
            self._on_job_event(Ended(job, failure=self._overdue))
        elif isinstance(job, Execution):
            job.launch(call.timeout)
        else:
            self._backend.submit(job, patience if is_alone else Patience.NONE)
        self._submitting = None

    def _prepare(self, call: Call) -> object:
        if self._packer is None:
            # A caller that is blocked in the call cannot change its arrays, so those need not be copied.
            self._packer = self._backend.new_packer(self._bell is not None)
        request = Request(call, self.trace, self._deadline, self._variables, self._packer)
        if self._parent is not None:
            request = self._parent.bound(request, self._supervisor._loop.now())
        return self._backend.prepare(request, self._on_job_event)

    def _nested(self, call: Call) -> Execution:
        tracker = self.audience.tracker
        audience = Audience(tracker and tracker.nested(call.span))
        nested = Execution(machine_for(call), self._supervisor, self.trace, audience)
        nested._backend, nested._parent = self._backend, Parent(call, self._on_job_event, self._deadline)
        return nested

    @synchronized
    def _register(self, job: object, call: Call) -> tuple[bool, bool]:
        """Returns whether it may start, and whether the driver then has nothing to do but wait for it."""
        if self.state is RUNNING:
            self._jobs[job] = call
        return self.state is RUNNING and self._overdue is None, len(self._jobs) == 1 and not self._events

    def _carry_out(self, command: Command) -> None:
        if isinstance(command, Withdraw):
            for job, call in self._jobs.copy().items():
                if call is command.batch:
                    self._backend.withdraw(job)
        elif isinstance(command, Timer):
            ring = functools.partial(self._post, self._hear_timer, command)
            self._timers = self._timers or {}
            self._timers[command] = self._supervisor._loop.call_at(
                self._supervisor._loop.now() + command.seconds, ring
            )
        elif isinstance(command, Deadline):
            self._set_deadline(command.seconds)
        elif not isinstance(command, (Call, Finish)):
            self.audience.hear(command, self._size)

    def _set_deadline(self, seconds: float | None) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._deadline = self._alarm = None
        if seconds is not None:
            loop = self._supervisor._loop
            self._deadline = loop.now() + seconds
            self._alarm = loop.call_at(self._deadline, functools.partial(self._pass_deadline, seconds))

    def _pass_deadline(self, seconds: float) -> None:
        verdict = timed_out("the call", seconds, started=True)
        for job in self._become_overdue(verdict):
            self._kill(job, verdict)
        self._find_driver()

    @synchronized
    def _become_overdue(self, verdict: JidoError) -> tuple[object, ...]:
        """The machine hears of the deadline before any call that dies by it, and no later call is killed."""
        self._overdue, self._doomed = verdict, set(self._jobs)
        self._events.append((self._hear_deadline, ()))
        return tuple(self._jobs)

    def _kill(self, job: object, verdict: JidoError) -> None:
        if isinstance(job, Execution):
            job.abort(verdict)
        elif not isinstance(job, Call):
            self._backend.kill(job, verdict)

    # Ending.

    def _kill_all(self, doomed: tuple[object, ...]) -> None:
        if not doomed:
            self._on_quiet()
            return
        verdict = verdict_for(self._cause)
        for job in doomed:
            self._kill(job, verdict)

    def _on_quiet(self) -> None:
        tracker = self.audience.tracker
        may_block = self._machine.holds_resources or (tracker is not None and tracker.is_synchronous)
        if may_block or self._has_progress:  # Progress that is on its way comes before the result.
            self._post(self._close)
        else:
            self._close()

    def _close(self) -> Sequence[Command]:
        if self._advance(states.QUIET):
            self._flush()
        return ()

    @synchronized
    def _advance(self, input: states.ExecutionInput) -> bool:
        """Returns whether this thread has made the step, and so must do what follows from it."""
        after = TRANSITIONS[self.state, input]
        if after is self.state:
            return False
        self.state, self._ender = after, get_ident()
        return True

    def _flush(self) -> None:
        cause, machine, tracker = self._cause, self._machine, self.audience.tracker
        if isinstance(cause, Finish):
            error, self.result = None, cause.result
        else:
            error = self._timeout_error(cause.seconds) if isinstance(cause, Expire) else cause.error
            self.result = machine.failure(error)
        if machine.holds_resources:
            try:
                machine.close()
            except Exception as failure:
                self.result = machine.failure(explained(machine.internal_error(), "internal error", failure))
        if tracker is not None and not (self.keeps_spans and error is None):
            tracker.close_all(error or getattr(self.result, "error", None))
        if self._parent is None and (tracker is not None or self._has_logged):
            self.audience.flush(self._supervisor._loop, self._has_logged, self._publish)
        else:
            self._publish()

    def _timeout_error(self, seconds: float) -> JidoError:
        return with_hint(self._machine.timeout_error(seconds, self._has_started), self._hint)

    def _publish(self) -> None:
        if self._advance(states.FLUSHED):
            self._announce()

    def _announce(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if self._timers:
            for alarm in self._timers.copy().values():
                alarm.cancel()
        self.retire()
        if self._parent is not None:
            self._parent.listener(self._as_ended())
        elif self.owner is not None:
            self.owner.running.discard(self)
        # A handle that is kept must keep neither the input nor a result that it has given.
        self._machine, self._packer, self._cause, self._parent = _SPENT, None, _FINISHED, None
        for wake in self._watchers:
            wake()
        if self.owner is not None and self.audience.mailbox is not None:
            self.audience.notify()
        self._supervisor._release(self)  # Last, so that `stop` returns with every notice sent.
        self._ender = None

    def _as_ended(self) -> Ended:
        cause = self._cause
        failure, outcome = (cause.error, None) if isinstance(cause, Abort) else (None, self.result)
        in_doubt = self._is_in_doubt or (self._has_started and not isinstance(cause, Finish))
        return Ended(self, (), failure, self._has_started, False, self._has_logged, outcome, in_doubt)


_SPENT = Machine()
_FINISHED = Finish(None)
