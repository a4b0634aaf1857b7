"""Runs Actions on the host's own threads."""

from __future__ import annotations

import functools
import threading
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from jido_actors._action.context import Context
from jido_actors._action.isolation import isolate
from jido_actors._action.results import Continue, Err, Outcome
from jido_actors._call.outcomes import decode_outcome, encode_outcome, encode_progress
from jido_actors._call.perform import as_runnable, perform
from jido_actors._loop.reactor import reactor
from jido_actors._loop.threads import borrow
from jido_actors._pool.job import Backend, Job, Stats, stopped
from jido_actors._wire.codec import decode

_MOST_PROGRESS_AHEAD = 1024


class _Shift(threading.local):
    """While a thread reports a job's end, that execution's next job may stay on it: one hand-over less."""

    client: object = None
    next: tuple[Job, Any] | None = None


class Threaded(Backend):
    """It never calls a job quick, so it gets no batches, where an item could wait behind a slow one."""

    lends_threads = True

    def __init__(self) -> None:
        self._running: set[Job] = set()
        self._shift = _Shift()
        self._completed = 0
        self._is_closed = False

    def submit(self, job: Job, attend: bool) -> None:
        work = job, isolate(job.call.input)  # Now, since an asynchronous caller may change it afterwards.
        self._running.add(job)
        if self._is_closed or job.run_limit == 0:
            self._end(job, stopped() if self._is_closed else job.overrun().with_details(started=False))
        elif attend and self._shift.client is job.client and self._shift.next is None:
            self._shift.next = work
        else:
            borrow(functools.partial(job.client.variables.copy().run, self._work, work))

    def kill(self, job: Job) -> None:
        self._end(job, job.verdict)

    def close(self) -> None:
        self._is_closed = True
        for job in list(self._running):
            self._end(job, stopped())

    def stats(self) -> Stats:
        return Stats(len(self._running), len(self._running), 0, self._completed)

    def outcomes(self, job: Job) -> list[Outcome]:
        """Only a job that was ended from outside has none yet."""
        return [Err(job.failure)]

    def progress(self, job: Job, payload: bytes) -> Any:
        return decode(payload, unknown="plain")

    def _end(self, job: Job, failure: Any) -> None:
        self._running.discard(job)
        job.end(failure)

    def _work(self, work: tuple[Job, Any] | None) -> None:
        shift = self._shift
        while work is not None:
            job, input = work
            if not job.is_ended and job.verdict is None:
                outcome = self._run(job, input)
                if not job.is_ended and job.verdict is None:
                    job.outcomes = [outcome]
                    self._completed += 1
            shift.client = job.client
            try:
                self._end(job, job.verdict)
            finally:
                work, shift.client, shift.next = shift.next, None, None

    def _run(self, job: Job, input: Any) -> Outcome:
        began = monotonic()
        call, client, due, alarm = job.call, job.client, job.deadline, None
        if job.run_limit is not None:
            due = min(began + job.run_limit, due or began + job.run_limit)
            alarm = reactor.call_at(began + job.run_limit, lambda: self._end(job, job.overrun()))
        data = isolate(dict(call.context)) if call.context else None
        emit = _Emitter(job)
        span_id = None if call.span is None else call.span.id
        visit = isolate(call.visit)
        context = Context(
            data, client.execution_id, client.trace_id, span_id, due, emit, visit, client.carrier
        )
        job.started, job.began = True, began
        target = as_runnable(call.target)
        outcome = client.variables.copy().run(
            perform, target, input, context, call.may_continue, _run_coroutine
        )
        if alarm is not None:
            reactor.cancel(alarm)
        if isinstance(outcome, Continue):
            return outcome
        # Through the codec, so that what cannot leave a worker fails here too, and nothing stays shared.
        result = decode_outcome(*encode_outcome(outcome, None), (), "plain")
        if isinstance(result, Err) and isinstance(outcome, Err):
            result.error.__cause__ = outcome.error.__cause__ or result.error.__cause__  # For a debugger.
        return result


class _Emitter:
    __slots__ = ("_job", "_room")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._room: threading.Semaphore | None = None

    def __call__(self, value: Any) -> None:
        payload = encode_progress(value)
        if self._room is None:
            self._room = threading.Semaphore(_MOST_PROGRESS_AHEAD)
        if not self._job.is_ended and self._room.acquire():
            self._job.client.job_progress(self._job, payload, self._room.release)


def _run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)
