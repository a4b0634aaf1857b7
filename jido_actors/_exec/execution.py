"""The execution actor. It owns one call's handle, and decides, once, how the call ends.

    running --Finish, Abort, Expire, Cancel--> ending --its jobs are dead--> winding up --> stopped

The first of those four messages wins. Winding up closes the machine and the open spans, and gives telemetry
and log handlers a short window. Then the result is published and the actor stops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import get_ident
from time import monotonic
from typing import Any, NamedTuple

from jido_actors._action.results import Err
from jido_actors._exec.chain import DEFAULT_CONCURRENCY, DEFAULT_CONTINUATIONS, Chain
from jido_actors._exec.driver import Driver
from jido_actors._exec.owner import Owner
from jido_actors._exec.state import HandleState
from jido_actors._loop.inline import InlineActor
from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._machine import Command, Finish, Machine
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.job import Job
from jido_actors._pool.logs import log_relay
from jido_actors.errors import ActionTimeoutError, AsyncExecutionError, ExecutionCancelledError, JidoError
from jido_actors.errors._foreign import explained
from jido_actors.telemetry._delivery import Flush, Overdue, Stop
from jido_actors.telemetry._tracker import Trace, Tracker

WINDOW = 0.1  # How long the end of a call waits for handlers.


class Abort(NamedTuple):
    error: JidoError


class Expire(NamedTuple):
    seconds: float


class Cancel(NamedTuple):
    sender: Owner
    error: JidoError


class Watch(NamedTuple):
    """Call `wake` once there is a result."""

    sender: Owner
    wake: Callable[[], object]


class Execution(Driver, InlineActor):
    state: HandleState | None = None  # An asynchronous call's.
    keeps_spans = False  # Whether a `Finish` leaves open spans open, for a later execution to close.
    result: Any = None  # Set when it is published.
    _cause: Finish | Abort | Expire | Cancel
    _job: Job | None = None  # What this execution is to an outer one.
    _timeout = 0.0

    def __init__(
        self, machine: Machine, supervisor: BaseSupervisor, trace: Trace, tracker: Tracker | None
    ) -> None:
        Driver.__init__(self, machine, supervisor, trace, tracker)
        InlineActor.__init__(self)

    def run(self, timeout: float | None = None) -> Any:
        """Drive the machine on this thread, and return its result."""
        bell = self._bell = SimpleQueue()
        try:
            self._begin(timeout)
            self._drive()
            while self.result is None:
                bell.get()
                self._drive()
        except BaseException:
            self._unwind(bell)
            raise
        return self.result

    def launch(self, timeout: float | None = None, is_in_step: bool = False) -> None:
        """Take the first step here, so that the input is read before the caller can change it.

        A caller that `is_in_step` consumes each handle before it starts the next call. If the reply comes at
        once, reading it here costs that caller less than being woken for it.
        """
        try:
            self._begin(timeout)
            if not self.machine.holds_resources:
                self.is_hurried = is_in_step
                self._drive(steps=1)
                if is_in_step:
                    self._take_prompt_reply()
            if self._events:
                self._hand_over()
        except BaseException:
            self.give_up()
            raise

    def _take_prompt_reply(self) -> None:
        self.is_hurried = False
        for _, job in self._events[:1]:
            if type(job) is Job and self._is_inert(job):
                self._drive(steps=1)

    def abort(self, error: JidoError) -> None:
        self.tell(Abort(error))

    def tell(self, message: Finish | Abort | Expire | Cancel) -> None:
        if self.deliver(message):
            self._stop_work()

    def on_receive(self, message: Any) -> bool:
        """Returns whether this message is the one that ends the execution."""
        kind = type(message)
        if kind is Watch or kind is Cancel:
            assert self.state is not None
            self.state.check_owner(message.sender)
            if kind is Watch:
                self.state.watch(message.wake)
                return False
        if self._is_ending:
            return False
        self._cause, self._is_ending = message, True
        return True

    def on_killed(self) -> None:
        self.abort(AsyncExecutionError("the execution's actor was stopped", {"reason": "actor_stopped"}))
        if self._tracker is not None and self._tracker.delivery is not None:
            self._tracker.delivery.deliver(Stop())

    def _begin(self, timeout: float | None) -> None:
        try:
            self._backend = self._supervisor._admit(self)
        except JidoError as refusal:
            self.abort(refusal)
            return
        if timeout == 0:
            self.tell(Expire(0.0))
            return
        if timeout is not None:
            self._timeout = timeout
            self._limit_to(timeout, self._expire)
        self._events.append((self._on_start, None))

    def _expire(self) -> None:
        self.tell(Expire(self._timeout))

    def give_up(self) -> None:
        """The caller was interrupted, at any point."""
        was_winding_up = self._is_winding_up
        if self._turn.get(None) == get_ident():
            self._turn.clear()
        self.deliver(Abort(ExecutionCancelledError("the caller was interrupted", {"reason": "interrupted"})))
        self._stop_work()
        if was_winding_up:
            self._publish(Err(ExecutionCancelledError("the caller was interrupted")))
        elif self._events:
            self._hand_over()

    def _unwind(self, bell: SimpleQueue[None]) -> None:
        self.give_up()
        while self.result is None:
            self._drive()
            if self.result is None:
                bell.get()

    def _stop_work(self) -> None:
        self._cancel_alarms()
        if self._jobs:
            self._kill_all(self._verdict())
        if not self._jobs:
            self._wind_up()

    def _verdict(self) -> JidoError:
        cause = self._cause
        if isinstance(cause, Expire):
            return ActionTimeoutError("the call timed out")
        return ExecutionCancelledError("the execution is over") if isinstance(cause, Finish) else cause.error

    def _wind_up(self) -> None:
        tracker = self._tracker
        may_block = self.machine.holds_resources or (tracker is not None and tracker.is_synchronous)
        if may_block or self._progress_count:  # Progress that is on its way comes before the result.
            self._post(self._close)
        else:
            self._close(None)

    def _close(self, _: None) -> Sequence[Command]:
        if self._is_winding_up:
            return ()
        self._is_winding_up = True
        cause, machine, tracker = self._cause, self.machine, self._tracker
        if isinstance(cause, Finish):
            result, error = cause.result, None
        else:
            is_expiry = isinstance(cause, Expire)
            error = machine.timeout_error(cause.seconds, self._has_started) if is_expiry else cause.error  # type: ignore[union-attr]
            result = machine.failure(error)
        if machine.holds_resources:
            try:
                machine.close()
            except Exception as failure:
                result = machine.failure(explained(machine.internal_error(), "internal error", failure))
        if tracker is not None and not (self.keeps_spans and error is None):
            tracker.close_all(error or getattr(result, "error", None))
        if self._job is None and (self.has_logged or (tracker is not None and tracker.delivery is not None)):
            _Window(self, result)
        else:
            self._publish(result)
        return ()

    def _publish(self, result: Any) -> None:
        self._cancel_alarms()
        self.retire()
        self.machine, self.packing = _SPENT, None  # A handle that is kept must not keep the input.
        if self.state is None:
            self.result = result
        else:
            self._cause = _SPENT_CAUSE
            self.state.settle(result)
        self._supervisor._release(self)  # After that, so that `stop` returns with every handle done.
        if self._bell is not None:
            self._bell.put(None)

    def _start_nested(self, job: Job) -> None:
        _Nested(self, job).launch()


class _Window:
    """Publishes a result once the handlers have caught up, or when their time is over."""

    def __init__(self, execution: Execution, result: Any) -> None:
        self._delivery = None if execution._tracker is None else execution._tracker.delivery
        self._publish = [functools.partial(execution._publish, result)]  # Whoever pops it calls it.
        self._awaited = {"log", "telemetry"}
        self._alarm: Alarm | None = None  # It may ring before the next line has stored it.
        self._due = monotonic() + WINDOW
        self._alarm = reactor.call_at(self._due, self._shut)
        if execution.has_logged:
            log_relay.put(b"", functools.partial(self._caught_up, "log"))
        else:
            self._caught_up("log")
        if self._delivery is None or self._delivery._is_stopped:
            self._caught_up("telemetry")
        else:
            self._delivery.deliver(Flush(functools.partial(self._caught_up, "telemetry")))

    def _caught_up(self, who: str) -> None:
        self._awaited.discard(who)
        if not self._awaited:
            self._shut()

    def _shut(self) -> None:
        try:
            publish = self._publish.pop()
        except IndexError:
            return
        if self._alarm is not None:
            reactor.cancel(self._alarm)
        if self._delivery is not None:
            self._delivery.deliver(Overdue(WINDOW, self._due))
        publish()


class _Nested(Execution):
    """A complete call inside another execution, to which it is one job."""

    _job: Job

    def __init__(self, outer: Execution, job: Job) -> None:
        call = job.call
        chain = Chain(call.target, call.input, call.context, DEFAULT_CONTINUATIONS, DEFAULT_CONCURRENCY)
        trace = Trace(outer.execution_id, outer.trace_id, None, outer.carrier)
        super().__init__(chain, outer._supervisor, trace, outer._tracker and outer._tracker.nested(call.span))
        self._outer, self._job, self._backend, self.mailbox = outer, job, outer._backend, outer.mailbox

    def _begin(self, _: float | None) -> None:
        job = self._job
        job.place = self  # First, so that a kill finds us or we find its verdict.
        if job.verdict is not None:
            self.abort(job.verdict)
            return
        self._deadline = job.deadline
        if job.run_limit is not None:
            self._timeout = job.run_limit
            self._expire()
        self._events.append((self._on_start, None))

    def _expire(self) -> None:
        """The limit counts from when the first Action started, and not the wait for a worker."""
        seconds = self._timeout
        times = [self._first_began, *(job.began for job in list(self._jobs))]
        left = seconds - (monotonic() - min(filter(None, times), default=monotonic()))
        if left <= 0 or not seconds:
            self.tell(Expire(seconds))
        elif not self._is_ending:
            self._limit_to(left, self._expire)
            self._deadline = min(filter(None, [self._deadline, self._job.deadline]))

    def _submit(self, call: Any, may_wait: bool) -> None:
        call.visit = self._job.call.visit
        super()._submit(call, may_wait)

    def job_progress(self, job: Job, payload: bytes, done: Callable[[], object]) -> None:
        self._outer.job_progress(self._job, payload, done)

    def _publish(self, result: Any) -> None:
        super()._publish(result)
        job = self._job
        self._outer.has_logged |= self.has_logged
        job.in_doubt = self._is_in_doubt or (self._has_started and type(self._cause) is not Finish)
        job.started, job.place = self._has_started, None
        if isinstance(self._cause, Abort):
            job.end(self._cause.error)
        else:
            job.outcomes = [result]
            job.end()


_SPENT = Machine()
_SPENT_CAUSE = Finish(None)
