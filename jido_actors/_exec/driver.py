"""Feeds events to a machine, one at a time, and carries out its commands.

A machine may run user code or block, so the reactor drives it only for a step that is known to do neither.
Otherwise it is driven by the caller, if the caller is blocked in the call, or by a borrowed thread. Killing
never waits for the driver: whoever wants a job dead goes straight to the supervisor.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import get_ident
from time import monotonic
from typing import Any, ClassVar

from jido_actors._action.results import Err
from jido_actors._call.outcomes import cannot_cross
from jido_actors._exec.mailbox import Mailbox, Progress
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._loop.threads import borrow
from jido_actors._machine import (
    Answer,
    Batch,
    Call,
    Close,
    Command,
    Deadline,
    Finish,
    Machine,
    Mark,
    Open,
    Post,
    Report,
    Timer,
    Withdraw,
    timed_out,
)
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.job import STOPPED, Backend, Job
from jido_actors._wire.codec import CodecError
from jido_actors._wire.frames import OVERHEAD
from jido_actors.errors import ActionExecutionError, ActionTimeoutError, JidoError
from jido_actors.errors._foreign import explained
from jido_actors.telemetry._tracker import Observer, Trace, Tracker

_MOST_UNREAD_PROGRESS = 128 << 20


class Driver:
    # What most executions never change is kept on the class, so that making one is quick.
    ref = 0
    packing: Any = None
    has_logged = False
    is_hurried = False
    mailbox: Mailbox | None = None
    observer: Observer | None = None
    _backend: Backend
    _bell: SimpleQueue[None] | None = None  # Wakes the caller, if it is blocked in the call.
    _deadline: float | None = None
    _deadline_alarm: Alarm | None = None
    _timers: dict[Timer, Alarm] | None = None
    _refusal: JidoError | None = None  # While set, a new job ends with it and never starts.
    _is_ending = False
    _is_winding_up = False
    _has_started = False  # Whether any Action has.
    _first_began: float | None = None
    _is_in_doubt = False
    _progress_count = 0
    _progress_bytes = 0

    def __init__(
        self, machine: Machine, supervisor: BaseSupervisor, trace: Trace, tracker: Tracker | None
    ) -> None:
        self.machine = machine
        self.execution_id, self.trace_id, _, self.carrier = trace
        self.variables = contextvars.copy_context()
        self._supervisor = supervisor
        self._tracker = tracker
        self._jobs: set[Job] = set()  # A job leaves only when nothing of it runs.
        self._events: list[tuple[Callable[[Any], Sequence[Command]], Any]] = []
        # The driving thread. `setdefault` takes the turn and records who has it, in one step.
        self._turn: dict[None, int] = {}

    @property
    def is_awaited(self) -> bool:
        return self._bell is not None

    # The rest of an execution supplies these.

    def abort(self, error: JidoError) -> None:
        raise NotImplementedError

    def tell(self, message: Finish) -> None:
        raise NotImplementedError

    def _wind_up(self) -> None:
        raise NotImplementedError

    def _start_nested(self, job: Job) -> None:
        raise NotImplementedError

    # From the supervisor, on any thread.

    def job_ended(self, job: Job) -> None:
        if job not in self._jobs:
            return
        failure = job.failure
        self._has_started |= job.started
        if self._first_began is None:
            self._first_began = job.began
        if failure is not None and failure.details.get("reason") == STOPPED:
            self.abort(failure)
        try:
            self._jobs.remove(job)
        except KeyError:  # Another thread reported it in the meantime.
            return
        if failure is not None:
            self._note_failure(job, failure)
        if not self._is_ending:
            self._events.append((self._on_job, job))
            if not self._turn:
                self._find_driver(job)
        elif not self._jobs:
            self._wind_up()

    def job_cut(self, job: Job, kept: int) -> None:
        self._post(lambda batch: () if self._is_ending else self.machine.on_cut(batch, kept), job.call)

    def job_progress(self, job: Job, payload: bytes, done: Callable[[], object]) -> None:
        self._progress_count += 1  # First, so that the wind-up queues behind us, or we see the job's end.
        if job.is_ended:
            done()
            return
        self._progress_bytes += len(payload) + OVERHEAD
        self._post(self._on_progress, (job, payload, done))

    def _note_failure(self, job: Job, failure: JidoError) -> None:
        if job.started:
            job.in_doubt = self._is_in_doubt = True
        if isinstance(failure, ActionTimeoutError) and not job.call.whole:
            self._supervisor._timed_out += 1
            if not job.started:
                job.failure = failure.with_details(started=False)

    # Driving.

    def _post(self, handler: Callable[[Any], Sequence[Command]], argument: Any = None) -> None:
        self._events.append((handler, argument))
        if not self._turn:  # Whoever has the turn looks again after giving it up.
            self._find_driver(None)

    def _find_driver(self, job: Job | None) -> None:
        is_pinned = self._tracker is not None and self._tracker.is_synchronous
        if get_ident() != reactor.thread_id:
            if job is not None and job.outcomes and self._backend.lends_threads and not is_pinned:
                self._drive()
                return
        elif self._bell is None and job is not None and self._is_inert(job):
            self._drive(steps=1)
            if not self._events:
                return
        self._hand_over()

    def _is_inert(self, job: Job) -> bool:
        return len(self._events) == 1 and self.machine.is_inert() and self._backend.read_if_inert(job)

    def _hand_over(self) -> None:
        if self._bell is not None:
            self._bell.put(None)
        else:
            borrow(self._drive_as_caller)

    def _drive_as_caller(self) -> None:
        self.variables.copy().run(self._drive)

    def _drive(self, steps: int = -1) -> None:
        """With a number of `steps`, this thread has other things to do."""
        events, turn, me = self._events, self._turn, get_ident()
        while steps and events and not turn and turn.setdefault(None, me) == me:
            try:
                while steps and events:
                    steps -= 1
                    handler, argument = events.pop(0)
                    commands = handler(argument)
                    for command in commands:
                        if isinstance(command, Call):
                            self._submit(command, (steps < 0 or self.is_hurried) and command is commands[-1])
                        elif isinstance(command, Finish):
                            self.tell(command)
                        else:
                            self._HANDLERS[type(command)](self, command)
            except BaseException as failure:
                reraise_interruption(failure)
                self.abort(explained(self.machine.internal_error(), "internal error", failure))
            finally:
                turn.clear()

    # Events.

    def _on_start(self, _: None) -> Sequence[Command]:
        return () if self._is_ending else self.machine.start(self._tracker is not None)

    def _on_job(self, job: Job) -> Sequence[Command]:
        if self._is_ending:
            return ()
        call, outcomes = job.call, job.outcomes
        if outcomes is None:
            outcomes = self._backend.outcomes(job)
        if job.progress_failure is not None:
            outcomes[-1:] = [Err(job.progress_failure)]
        if type(call) is Batch:
            return self.machine.on_batch(call, outcomes)
        return self.machine.on_result(Answer(call, outcomes[0], job.is_quick, job.in_doubt))

    def _on_progress(self, report: tuple[Job, bytes, Callable[[], object]]) -> Sequence[Command]:
        job, payload, done = report
        try:
            is_heard = self.mailbox is not None or self._tracker is not None
            if is_heard and job.progress_failure is None and not self._is_winding_up:
                self._check_mailbox()
                return self.machine.on_progress(job.call, self._backend.progress(job, payload))
        except (CodecError, JidoError) as failure:
            job.progress_failure = failure if isinstance(failure, JidoError) else cannot_cross(failure)
            self._kill(job, job.progress_failure)
        finally:
            done()
        return ()

    def _check_mailbox(self) -> None:
        if self.mailbox is not None and self._progress_bytes > _MOST_UNREAD_PROGRESS:
            unread = min(self.mailbox.unread(), self._progress_count)
            if unread * self._progress_bytes / self._progress_count > _MOST_UNREAD_PROGRESS:
                message = (
                    f"the Action was killed, since {unread} of its progress messages lie unread in reply_to"
                )
                raise ActionExecutionError(message, {"reason": "protocol"})

    def _on_timer(self, timer: Timer) -> Sequence[Command]:
        if self._timers is not None:
            self._timers.pop(timer, None)
        return () if self._is_ending else self.machine.on_timer(timer)

    def _on_deadline(self, _: None) -> Sequence[Command]:
        if self._is_ending:
            return ()
        self._deadline = self._refusal = None
        return self.machine.on_deadline()

    # Commands.

    def _submit(self, call: Call, may_wait: bool) -> None:
        job = Job(call, self, self._deadline)
        self._jobs.add(job)  # First, so that whoever sets the refusal finds it, or we find the refusal.
        if self._is_ending or self._refusal is not None:
            job.end(self._refusal)
        elif call.whole:
            self._start_nested(job)
        else:
            self._backend.submit(job, may_wait and len(self._jobs) == 1 and not self._events)

    def _kill(self, job: Job, verdict: JidoError) -> None:
        job.verdict = job.verdict or verdict
        if not job.call.whole:
            self._backend.kill(job)
        elif job.place is not None:
            job.place.abort(verdict)

    def _kill_all(self, verdict: JidoError) -> None:
        self._refusal = verdict
        for job in list(self._jobs):
            self._kill(job, verdict)

    def _withdraw(self, command: Withdraw) -> None:
        for job in list(self._jobs):
            if job.call is command.batch:
                job.is_withdrawn = True
                self._backend.withdraw(job)

    def _set_timer(self, timer: Timer) -> None:
        if self._timers is None:
            self._timers = {}
        ring = functools.partial(self._post, self._on_timer, timer)
        self._timers[timer] = reactor.call_at(monotonic() + timer.seconds, ring)

    def _set_deadline(self, command: Deadline) -> None:
        self._limit_to(command.seconds, functools.partial(self._pass_deadline, command.seconds or 0.0))

    def _limit_to(self, seconds: float | None, then: Callable[[], object]) -> None:
        if self._deadline_alarm is not None:
            reactor.cancel(self._deadline_alarm)
        self._deadline = None if seconds is None else monotonic() + seconds
        self._deadline_alarm = None if self._deadline is None else reactor.call_at(self._deadline, then)

    def _pass_deadline(self, seconds: float) -> None:
        # In this order, the machine hears of the deadline before it hears of any call that died by it, and
        # no call that it makes after hearing is killed.
        verdict = timed_out("the call", seconds, started=True)
        self._refusal = verdict
        doomed = list(self._jobs)
        self._post(self._on_deadline)
        for job in doomed:
            self._kill(job, verdict)

    def _cancel_alarms(self) -> None:
        alarm, self._deadline_alarm = self._deadline_alarm, None
        if alarm is not None:
            reactor.cancel(alarm)
        if self._timers:
            for alarm in list(self._timers.values()):
                reactor.cancel(alarm)

    def _emit(self, command: Open | Close | Mark) -> None:
        tracker = self._tracker
        if tracker is None:
            return
        if isinstance(command, Open):
            tracker.open(command.span)
        elif isinstance(command, Close):
            tracker.close(command.span, command.error, command.event, command.metadata)
        else:
            tracker.mark(command.span, command.event, command.metadata)

    def _report(self, command: Report) -> None:
        if self.mailbox is not None:
            self.mailbox.put(Progress(self.ref, command.value))

    def _post_message(self, command: Post) -> None:
        if self.mailbox is not None:
            self.mailbox.put(command.message)
        if self.observer is not None:
            self.observer(command.message)

    _HANDLERS: ClassVar[dict[type, Callable[[Any, Any], None]]] = {
        Withdraw: _withdraw,
        Timer: _set_timer,
        Deadline: _set_deadline,
        Open: _emit,
        Close: _emit,
        Mark: _emit,
        Report: _report,
        Post: _post_message,
    }
