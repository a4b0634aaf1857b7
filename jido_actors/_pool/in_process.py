"""Runs Actions on the host's own threads. It has no queue, and abandons what it cannot kill."""

from __future__ import annotations

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from time import monotonic
from typing import Any

from jido_actors._action.context import Context
from jido_actors._action.isolation import isolate
from jido_actors._action.results import Continue, Err, Ok, Outcome
from jido_actors._action.targets import target_name
from jido_actors._call.outcomes import decode_outcome, encode_outcome, encode_progress
from jido_actors._call.perform import as_runnable, perform
from jido_actors._loop.interrupts import synchronized
from jido_actors._loop.reactor import reactor
from jido_actors._loop.threads import borrow
from jido_actors._machine import Call
from jido_actors._pool import backend
from jido_actors._pool.backend import BLOCKED, Emitted, Ended, JobListener, Patience, Request, Started, Stats
from jido_actors._process.stacks import as_traceback
from jido_actors._wire.code import Packer
from jido_actors._wire.codec import decode, is_flat
from jido_actors._wire.frames import OVERHEAD, WINDOW
from jido_actors.errors import JidoError


class ThreadJob:
    __slots__ = ("began", "has_started", "input", "is_ended", "listener", "request", "thread", "window")

    def __init__(self, request: Request, listener: JobListener) -> None:
        self.request = request
        self.listener = listener
        # Now, since an asynchronous caller may change it afterwards.
        self.input = isolate(request.call.input)
        # The backend's lock guards these three.
        self.has_started = False
        self.is_ended = False
        self.window: _Window | None = None  # Once it has emitted.
        # Set as it starts.
        self.thread = 0
        self.began: float | None = None


class _Reporting(threading.local):
    """While a thread reports a job's end, that execution's next job may stay on it: one switch less."""

    listener: JobListener | None = None
    next_job: ThreadJob | None = None


class ThreadBackend:
    """It never calls a job quick, so it gets no batches, where an item could wait behind a slow one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._running: set[ThreadJob] = set()
        self._completed = 0
        self._is_closed = False
        self._reporting = _Reporting()

    def new_packer(self, borrow: bool) -> Packer:
        return Packer(borrow, None)

    def prepare(self, request: Request, listener: JobListener) -> ThreadJob:
        if request.call.timeout == 0:
            raise backend.overran(target_name(request.call.target), 0, has_started=False)
        return ThreadJob(request, listener)

    def submit(self, job: ThreadJob, patience: Patience) -> None:
        reporting = self._reporting
        if patience is BLOCKED and reporting.listener == job.listener and not reporting.next_job:
            reporting.next_job = job
        elif self._add(job):
            borrow(functools.partial(job.request.variables.copy().run, self._work, job))
        else:
            self.kill(job, backend.stopped())

    def kill(self, job: ThreadJob, verdict: JidoError) -> None:
        stack = _stack_of(job.thread) if self._end(job, False) and backend.is_timeout(verdict) else ""
        # Even if it had ended: Ctrl-C may have cut an earlier kill short.
        job.listener(
            Ended(job, (), verdict, job.has_started, in_doubt=job.has_started, stack=stack, began=job.began)
        )

    def disown(self, job: ThreadJob) -> None:
        """The kill has ended it already."""

    def withdraw(self, job: ThreadJob) -> None:
        """There are no batches."""

    def outcomes(self, call: Call, ended: Ended) -> list[Outcome]:
        return [Err(ended.failure)]  # Only a job that was ended from outside has no outcome.

    def plain_success(self, ended: Ended) -> Outcome | None:
        return ended.outcome if isinstance(ended.outcome, Ok) else None

    def progress(self, call: Call, payload: bytes) -> object:
        return decode(payload, unknown="plain")

    def close(self) -> None:
        for job in self._close():
            self.kill(job, backend.stopped())

    def stats(self) -> Stats:
        return Stats(len(self._running), len(self._running), 0, self._completed)

    def after_fork(self) -> None:
        """The threads are not in the fork."""

    @synchronized
    def _add(self, job: ThreadJob) -> bool:
        if not (self._is_closed or job.is_ended):
            self._running.add(job)
        return not self._is_closed

    @synchronized
    def _start(self, job: ThreadJob) -> bool:
        if not (self._is_closed or job.is_ended):
            self._running.add(job)  # One that stays on its thread is not there yet.
            job.has_started = True
        return job.has_started

    @synchronized
    def _end(self, job: ThreadJob, has_completed: bool) -> bool:
        """Returns whether this is its first end."""
        was_ended, job.is_ended = job.is_ended, True
        self._running.discard(job)
        self._completed += has_completed and not was_ended
        return not was_ended

    @synchronized
    def _close(self) -> list[ThreadJob]:
        self._is_closed = True
        return list(self._running)

    @synchronized
    def _window_of(self, job: ThreadJob) -> _Window:
        job.window = job.window or _Window()
        return job.window

    def _emit(self, job: ThreadJob, value: object) -> None:
        payload = encode_progress(value)
        job.listener(Emitted(job, payload, self._window_of(job).spend(len(payload) + OVERHEAD)))

    def _work(self, job: ThreadJob | None) -> None:
        reporting = self._reporting
        while job is not None:
            may_start = job.request.call.may_start
            if may_start is not None and not may_start():
                self.kill(job, backend.no_longer_wanted())
                return
            if not self._start(job):
                if not job.is_ended:
                    self.kill(job, backend.stopped())
                return
            outcome = self._run(job)
            if not self._end(job, True):
                return
            reporting.listener = job.listener
            try:
                job.listener(Ended(job, has_started=True, outcome=outcome, may_drive=True, began=job.began))
            finally:
                job, reporting.listener, reporting.next_job = reporting.next_job, None, None

    def _run(self, job: ThreadJob) -> Outcome:
        request = job.request
        call, trace, due, variables = request.call, request.trace, request.deadline, request.variables
        began, alarm = monotonic(), None
        job.began, job.thread = began, threading.get_ident()
        if request.reports_start:
            job.listener(Started(job, began))
        if call.timeout is not None:
            due = min(began + call.timeout, due or began + call.timeout)
            verdict = backend.overran(target_name(call.target), call.timeout)
            alarm = reactor.call_at(began + call.timeout, functools.partial(self.kill, job, verdict))
        data = isolate(dict(call.context)) if call.context else None
        span_id = None if call.span is None else call.span.id
        emit, visit = functools.partial(self._emit, job), isolate(call.visit)
        context = Context(data, trace.execution_id, trace.trace_id, span_id, due, emit, visit, trace.carrier)
        target = as_runnable(call.target)
        outcome = variables.copy().run(perform, target, job.input, context, call.may_continue, _run_coroutine)
        if alarm is not None:
            alarm.cancel()
        return _as_from_a_worker(outcome)


def _as_from_a_worker(outcome: Outcome) -> Outcome:
    """So that what cannot leave a worker fails here too, and nothing stays shared."""
    if type(outcome) is Ok and outcome.extras is None and type(outcome.value) is dict:
        value = outcome.value.copy()
        if is_flat(value):
            return Ok(value)
    if isinstance(outcome, Continue):
        return outcome
    result = decode_outcome(*encode_outcome(outcome, None), (), "plain")
    if isinstance(result, Err) and isinstance(outcome, Err):
        result.error.__cause__ = outcome.error.__cause__ or result.error.__cause__  # For a debugger.
    return result


class _Window:
    """Holds an Action back while its progress is a `WINDOW` ahead, as a worker does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Among the Action's own threads.
        self._unpaid = 0
        self._repaid: SimpleQueue[int] = SimpleQueue()

    @synchronized
    def spend(self, cost: int) -> Callable[[], object]:
        """Returns what to call once that progress has been passed on."""
        while self._unpaid > WINDOW:
            self._unpaid -= self._repaid.get()
        self._unpaid += cost
        return functools.partial(self._repaid.put, cost)


def _stack_of(thread: int) -> str:
    innermost = sys._current_frames().get(thread)
    frames = [] if innermost is None else list(traceback.walk_stack(innermost))
    return as_traceback(
        (frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames[::-1]
    )


def _run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)
