"""The execution actor. It owns one call's handle and jobs, and decides, once, how the call ends.

It has no thread. Its lock guards its state (see `states`) and its jobs, and is never held while user code
runs. That is for its `Driver`, so a kill never waits for a machine that is busy.
"""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import Any

from jido_actors._exec import states
from jido_actors._exec.audience import Audience, note_end
from jido_actors._exec.chain import machine_for
from jido_actors._exec.driver import Driver
from jido_actors._exec.messages import Abort, Cancel, Cause, Expire, Watch, verdict_for
from jido_actors._exec.owner import Owner
from jido_actors._exec.parent import Parent
from jido_actors._exec.placement import Placement
from jido_actors._exec.states import DONE, FLUSHING, RUNNING, STOPPING, TRANSITIONS
from jido_actors._loop.inline import InlineActor
from jido_actors._loop.interrupts import Bell, holds_up_calls, rest, synchronized
from jido_actors._loop.reactor import Alarm
from jido_actors._machine import Call, Finish, Machine
from jido_actors._pool.backend import (
    IMPATIENT,
    STOPPED,
    Cut,
    Emitted,
    Ended,
    JobEvent,
    OwnJob,
    Patience,
    Started,
    is_timeout,
)
from jido_actors._pool.base import BaseSupervisor
from jido_actors.errors import ActionTimeoutError, AsyncExecutionError, ExecutionCancelledError, JidoError
from jido_actors.errors._foreign import explained, running_on, with_hint, with_stack
from jido_actors.telemetry._tracker import Trace

_FINISHED = Finish(None)


class ExecutionActor(InlineActor):
    # What few executions read or change is kept on the class, so that making one is quick.
    keeps_spans = False  # Whether a `Finish` leaves spans open, for a later execution to close.
    _is_in_doubt = _runs_on = False
    _hint = _stack = ""

    def __init__(
        self, machine: Machine, supervisor: BaseSupervisor, trace: Trace, audience: Audience
    ) -> None:
        InlineActor.__init__(self)
        self.execution_id = trace.execution_id
        self.audience = audience
        self.loop = supervisor._loop
        self.owner: Owner | None = None  # The thread that may consume its handle, if it has one.
        self.result: Any = None  # Set in FLUSHING, and meant for others in DONE.
        self.watcher: object = None  # The thread, by its id, or the task that is waiting on its handle.
        # It drops these at its end. A handle may be kept for long, and the collector walks all that it holds.
        self._parent: Parent | None = None
        placement = Placement(supervisor)
        self._placement: Placement | None = placement
        self._driver: Driver | None = Driver(machine, placement, trace, self, self._lock)
        self._caller: int | None = None  # The thread that is blocked in the call, and so drives.
        # Under the lock.
        self.state = RUNNING
        self._cause: Cause = _FINISHED  # Of its end. It counts from STOPPING on.
        self._watchers: tuple[Callable[[], object], ...] = ()
        self._ender: int | None = None  # The thread that is flushing or announcing, which Ctrl-C may stop.
        self._has_started = self._has_logged = self._has_progress = False
        # For the thread that drives.
        self._submitting: object = None  # The latest job, which Ctrl-C may have caught on its way.
        self._expiry: float | None = None  # When its timeout passes.
        self._alarm: Alarm | None = None

    # Starting.

    @holds_up_calls
    def run(self, timeout: float | None = None) -> Any:
        """Drive the machine on this thread, and return its result."""
        driver = self._driver
        if driver is None:  # Another thread has aborted it already.
            return self.result
        bell = driver.bell = Bell()
        self._caller = get_ident()
        self._watchers = (bell.ring,)
        try:
            self._begin(driver, timeout)
            driver.drive()
            while self.state is not DONE:
                rest(bell.hear)
                driver.drive()
        except BaseException:
            self.recover()
            while self.state is not DONE:
                rest(bell.hear)
            raise
        return self.result

    @holds_up_calls
    def launch(self, timeout: float | None = None, patience: Patience = IMPATIENT) -> None:
        """Take the first step here, so that the input is read before the caller can change it."""
        driver = self._driver
        if driver is None:  # Its parent has killed it already.
            return
        try:
            if self.owner is not None:
                self.owner.running.add(self)
            self._begin(driver, timeout)
            if not driver.machine.holds_resources or self.state is not RUNNING:
                driver.drive(patience, 1 if patience is IMPATIENT else 2)
            elif driver.events:
                driver.wake()
        except BaseException:
            self.recover()
            raise

    def _begin(self, driver: Driver, timeout: float | None) -> None:
        is_outermost = self._parent is None
        if self.state is not RUNNING:  # Its parent is killing it. Ending drops `_parent`.
            return
        if is_outermost:
            try:
                driver.placement.admit(self, None)
            except JidoError as refusal:
                driver.bell = driver.bell or Bell()  # This thread ends it. There may be no other.
                self.abort(refusal)
                return
        if timeout == 0:
            self.tell(Expire(0.0))
            return
        if timeout is not None and is_outermost:
            self._expire_at(self.loop.now() + timeout, timeout)
        driver.events.append((driver.machine.start, (self.audience.tracker is not None,)))

    def waiter(self) -> object:
        """The thread, by its id, or the task that cannot go on until this ends."""
        return self._caller or self.watcher

    def jobs(self) -> tuple[object, ...]:
        """Those that are under way."""
        driver = self._driver
        return () if driver is None else tuple(driver.placement.jobs.copy())

    # Messages, from any thread.

    def abort(self, error: JidoError) -> None:
        self.tell(Abort(error))

    def send(self, message: object) -> None:
        """Give the machine a message from outside."""
        if (driver := self._driver) is not None:
            driver.post_message(message)

    @holds_up_calls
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
            return self.jobs()
        return None

    def on_killed(self) -> None:
        self.abort(AsyncExecutionError("the execution's actor was stopped", {"reason": "actor_stopped"}))
        self.audience.abandon_handlers()

    def relieve_caller(self) -> None:
        """This thread is about to wait. If it is the caller's, in a signal handler, others must drive."""
        if self._caller == get_ident() and (driver := self._driver) is not None:
            driver.relieve_caller()

    @holds_up_calls
    def recover(self) -> None:
        """Ctrl-C has stopped this thread at some point. End the execution, and redo what may be half done."""
        if (driver := self._driver) is not None:
            driver.bell = None  # So that nothing below is left to this thread.
        self.deliver(Abort(ExecutionCancelledError("the caller was interrupted", {"reason": "interrupted"})))
        if self.state is STOPPING and driver is not None:
            self._kill_all(self.jobs())
            driver.placement.disown(self._submitting)
        elif self._ender == get_ident():
            self._flush() if self.state is FLUSHING else self._announce()
        if driver is not None:
            driver.relieve_caller()

    # Jobs.

    def submit(self, call: Call, patience: Patience, driver: Driver) -> None:
        placement = driver.placement
        try:
            if call.supervisor not in placement.backends:
                placement.admit(self, call.supervisor)
            if call.whole:
                job: object = self._nested(call, driver)
            else:
                job = driver.prepare(call, self._on_job_event, self._parent, self._expiry)
        except JidoError as error:
            self._register(call, call, driver)  # It never became a job, and ends as one that never started.
            self._on_job_event(Ended(call, failure=error))
            return
        self._submitting = job
        may_start, is_alone = self._register(job, call, driver)
        if not may_start:
            self._on_job_event(Ended(job, failure=driver.overdue))
        elif type(job) is ExecutionActor:  # `isinstance` is slow for an abstract class, as pykka's is.
            job.launch(call.timeout)
        elif isinstance(job, OwnJob):
            job.submit()
        else:
            placement.backends[call.supervisor].submit(job, patience if is_alone else IMPATIENT)
        self._submitting = None

    def _nested(self, call: Call, driver: Driver) -> ExecutionActor:
        tracker = self.audience.tracker
        audience = Audience(tracker and tracker.nested(call.span))
        nested = ExecutionActor(
            machine_for(call), driver.placement.supervisor_of(call), driver.trace, audience
        )
        assert nested._placement is not None
        nested._placement.backends[None] = driver.placement.backends[call.supervisor]
        nested._parent = Parent(call, self._on_job_event, driver.deadline or self._expiry)
        return nested

    @synchronized
    def _register(self, job: object, call: Call, driver: Driver) -> tuple[bool, bool]:
        """Returns whether it may start, and whether the driver then has nothing to do but wait for it."""
        jobs = driver.placement.jobs
        if self.state is RUNNING:
            jobs[job] = call
        return self.state is RUNNING and driver.overdue is None, len(jobs) == 1 and not driver.events

    # Events of its jobs, from any thread.

    def _on_job_event(self, event: JobEvent) -> None:
        driver, parent = self._driver, self._parent
        if driver is None:
            if type(event) is Emitted:
                event.done()
        elif type(event) is Ended:
            if event.failure is not None and (call := driver.placement.jobs.get(event.job)) is not None:
                if event.failure.details.get("reason") == STOPPED:
                    self.abort(event.failure)
                elif isinstance(event.failure, ActionTimeoutError):
                    event = driver.placement.note_timeout(call, event, event.failure)
            if (follow_up := self._note_end(event, driver)) is not None:
                follow_up()
        elif type(event) is Started:
            if parent is not None and self._alarm is None:
                seconds = parent.call.timeout or 0.0
                self._expire_at(event.at + seconds, seconds)
        elif type(event) is Emitted:
            self._has_progress = True
            if parent is not None:
                parent.listener(event._replace(job=self))
            elif (call := driver.placement.jobs.get(event.job)) is not None:
                driver.post_progress(call, event)
            else:
                event.done()
        elif type(event) is Cut and (call := driver.placement.jobs.get(event.job)) is not None:
            driver.post_cut(call, event)

    @synchronized
    def _note_end(self, ended: Ended, driver: Driver) -> Callable[[], object] | None:
        """Returns what is then to be done outside the lock."""
        placement = driver.placement
        call = placement.jobs.pop(ended.job, None)
        if call is None:
            return None
        self._has_started |= ended.has_started
        if ended.has_logged or ended.in_doubt:
            self._has_logged |= ended.has_logged
            self._is_in_doubt |= ended.in_doubt
            self._hint, self._stack = self._hint or ended.hint, self._stack or ended.stack
            self._runs_on |= ended.runs_on
        if call.span is not None and not call.whole:
            note_end(call.span, placement.supervisor_of(call).name, ended)
        if self.state is not RUNNING:
            return None if placement.jobs else self._on_quiet
        # The commonest end runs no user code, so it needs no driver, and no thread is woken for it.
        has_listeners = self.audience.tracker is not None or self._has_logged or self._has_progress
        if driver.machine.finishes_at_success and not has_listeners and ended.failure is None:
            self.result = placement.backends[call.supervisor].plain_success(ended)
            if self.result is not None:
                self._cause = _FINISHED
                self.state, self._ender = TRANSITIONS[self.state, states.FINISH], get_ident()
                return self._announce
        return driver.add_end(call, ended)

    # Its timeout, which ends it. A machine's own `Deadline` only kills calls, and is for the driver.

    def _expire_at(self, when: float, timeout: float) -> None:
        self._expiry, self._timeout = when, timeout
        self._alarm = self.loop.call_at(when, self._expire)

    def _expire(self) -> None:
        self.tell(Expire(self._timeout))

    # Ending.

    def _kill_all(self, doomed: tuple[object, ...]) -> None:
        if (driver := self._driver) is None:
            return
        if driver.machine.holds_resources:
            driver.machine.on_stopping()
        if not doomed:
            self._on_quiet()
            return
        verdict = verdict_for(self._cause)
        for job in doomed:
            driver.placement.kill(job, verdict)

    def _on_quiet(self) -> None:
        driver, tracker = self._driver, self.audience.tracker
        if driver is None:
            return
        may_block = driver.machine.holds_resources or (tracker is not None and tracker.is_synchronous)
        if may_block or self._has_progress:  # Progress that is on its way comes before the result.
            driver.post_last(self._close)
        else:
            self._close()

    def _close(self) -> None:
        if self._advance(states.QUIET):
            self._flush()

    @synchronized
    def _advance(self, input: states.ExecutionInput) -> bool:
        """Returns whether this thread has made the step, and so must do what follows from it."""
        after = TRANSITIONS[self.state, input]
        if after is self.state:
            return False
        self.state, self._ender = after, get_ident()
        return True

    def _flush(self) -> None:
        cause, driver, tracker = self._cause, self._driver, self.audience.tracker
        if driver is None:  # This repeats it after Ctrl-C, and another thread has got to the end meanwhile.
            return
        machine = driver.machine
        if isinstance(cause, Finish):
            error, self.result = None, cause.result
        else:
            if isinstance(cause, Expire):
                error = with_hint(machine.timeout_error(cause.seconds, self._has_started), self._hint)
            else:
                error = cause.error
            error = with_stack(error, self._stack if is_timeout(verdict_for(cause)) else "")
            error = running_on(error) if self._runs_on else error
            self.result = machine.failure(error)
        if machine.holds_resources:
            try:
                machine.close()
            except Exception as failure:
                self.result = machine.failure(explained(machine.internal_error(), "internal error", failure))
        if tracker is not None and not (self.keeps_spans and error is None):
            tracker.close_all(error or getattr(self.result, "error", None))
        if self._parent is None and (tracker is not None or self._has_logged):
            self.audience.flush(self.loop, self._has_logged, self._publish)
        else:
            self._publish()

    def _publish(self) -> None:
        if self._advance(states.FLUSHED):
            self._announce()

    def _announce(self) -> None:
        alarm, driver, placement = self._alarm, self._driver, self._placement
        if alarm is not None:
            alarm.cancel()
        if driver is not None:
            driver.cancel_timers()
        self.retire()
        if self._parent is not None:
            self._parent.listener(self._as_ended())
        elif self.owner is not None:
            self.owner.running.discard(self)
        # A handle that is kept must keep neither the input nor a result that it has given.
        self._driver, self._cause, self._parent = None, _FINISHED, None
        for wake in self._watchers:
            wake()
        if self.owner is not None and self.audience.mailbox is not None:
            self.audience.notify()
        if placement is not None:
            placement.release(self)  # Last, so that `stop` returns with every notice sent.
        self._ender = self._placement = self._alarm = None

    def _as_ended(self) -> Ended:
        cause = self._cause
        failure, outcome = (cause.error, None) if isinstance(cause, Abort) else (None, self.result)
        in_doubt = self._is_in_doubt or (self._has_started and not isinstance(cause, Finish))
        facts = self._has_started, False, self._has_logged, outcome, in_doubt
        return Ended(self, (), failure, *facts, stack=self._stack)
