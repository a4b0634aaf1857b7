"""The future of one call that was given to an `Executor`, and the two threads that finish such futures.

    the reactor            hears that the job has ended, and only passes the future on
    the results' thread    unpickles the answer, and wakes whoever waits for it
    the callbacks' thread  runs callbacks, one at a time; so one that blocks holds up no result

The reactor never takes a future's lock, so a thread may wait for the reactor while it holds one.
"""

from __future__ import annotations

import _thread
import concurrent.futures
import threading
from collections.abc import Callable, Iterable
from concurrent.futures._base import CANCELLED, CANCELLED_AND_NOTIFIED, FINISHED, LOGGER, PENDING, RUNNING
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from jido_actors._call.functions import Answer, add_note, decode_answer
from jido_actors._exec.audience import NOBODY, Audience
from jido_actors._exec.executor_span import CallSpan
from jido_actors._loop.interrupts import Bell, rest, synchronized
from jido_actors._loop.lane import Lane
from jido_actors._loop.reactor import reactor
from jido_actors._pool.backend import Ended, JobEvent, is_timeout
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.job import Job
from jido_actors._pool.pool import Pool
from jido_actors._pool.worker import is_in_hand
from jido_actors.errors import ActionTimeoutError, ExecutionCancelledError, JidoError
from jido_actors.errors._foreign import with_hint, with_stack

T = TypeVar("T")
Callback = Callable[[Any], object]

_DONE = frozenset({CANCELLED, CANCELLED_AND_NOTIFIED, FINISHED})
_KILLED = ExecutionCancelledError("its future was cancelled")


class _Condition(_thread.RLock):  # type: ignore[misc]
    """Only the lock of a `threading.Condition`, whose `with` and `wait` Ctrl-C can stop half-way."""

    __slots__ = ()

    def notify_all(self) -> None:
        """Nobody waits on it. See `_Bell`."""


class _Bell(Bell):
    """Wakes a thread that waits for a future. It is a waiter, like those of `concurrent.futures.wait`."""

    __slots__ = ()

    add_result = add_exception = add_cancelled = Bell.ring


class Habit:
    """A hint of how an executor is used. It decides only how a call travels."""

    has_read = False  # Whether any result was asked for since the last submit, as never in a burst.


class ResultHandler:
    """What the futures of one executor share. Each holds it until it is finished, and no longer."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.results: Lane[Future[Any]] = Lane(Future._settle)
        self.callbacks: Lane[Future[Any]] = Lane(Future._finish)

    def __del__(self) -> None:
        self.results.put(None)
        self.callbacks.put(None)


class Future(concurrent.futures.Future[T]):
    """Its state is the standard library's, which `wait` and `as_completed` read.

    To its supervisor it is an execution, which is counted in until its callbacks have run.
    """

    def __init__(self, supervisor: BaseSupervisor, habit: Habit, kills: bool = False) -> None:
        self._habit = habit
        self._kills = kills  # Whether `cancel` ends work that has begun.
        self._submitter: int | None = threading.get_ident()  # None once the job has been submitted.
        self._has_ended_in_submit = False  # On the submitter's own thread, which then settles it.
        # A future that is finished holds none of these, and so keeps neither workers nor arguments.
        self._supervisor: BaseSupervisor | None = supervisor
        self._handler: ResultHandler | None = None
        self._job: Job | None = None
        self._ended: Ended | None = None
        self._span: CallSpan | None = None  # If anybody listens.
        self._classes: object = None  # See `Packer.classes`.
        # The base's fields. Its `__init__` would make a `Condition`, which costs a tenth of a call.
        self._lock = self._condition = cast("Any", _Condition())
        self._state = PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: tuple[Callback, ...] = ()  # A list would be more work for the collector.

    def done(self) -> bool:
        return self._state in _DONE

    def result(self, timeout: float | None = None) -> T:
        self._habit.has_read = True
        if self._state != FINISHED:
            self._wait(timeout)
        if self._state == FINISHED and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            raise self.exception()  # type: ignore[misc]
        finally:
            del self  # The traceback holds this frame, and the future holds the exception.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        if self._state != FINISHED:
            raise concurrent.futures.CancelledError
        return self._exception

    def add_done_callback(self, fn: Callback) -> None:
        if not self._add_callback(fn):
            super().add_done_callback(fn)  # It is done, so this calls it.

    def cancel(self) -> bool:
        """Returns whether the future is cancelled. For `submit`, that means that the call never began."""
        handler = self._handler
        if reactor.is_current() or (handler is not None and handler.results.is_current()):
            # This is a finalizer, on a thread that the cancelling needs.
            self.abort(_KILLED) if self._kills else cancel_soon([self])
        elif self._kills:
            self.abort(_KILLED)
            self._wait(None)
        else:
            for callback in self._cancel_unless_begun():
                self.add_done_callback(callback)  # That calls it now, on this thread.
        return self._state in _DONE and self._state != FINISHED

    @synchronized
    def running(self) -> bool:
        """Whether a worker has turned to the call. Once it is true, only `schedule`'s futures cancel."""
        if self._state == PENDING and (job := self._job) is not None:
            has_begun = is_in_hand(job) or ((ended := self._ended) is not None and ended.has_started)
            self._state = RUNNING if has_begun else PENDING
        return self._state == RUNNING

    def __repr__(self) -> str:
        self.running()
        return super().__repr__()

    def _wait(self, timeout: float | None) -> None:
        if self._state in _DONE:
            return
        bell = _Bell()
        try:
            if self._add_waiter(bell):
                rest(bell.hear, timeout)
        finally:
            self._remove_waiter(bell)
        if self._state not in _DONE:
            raise TimeoutError

    @synchronized
    def _add_waiter(self, bell: Any) -> bool:
        self._waiters.append(bell)
        return self._state not in _DONE

    @synchronized
    def _remove_waiter(self, bell: Any) -> None:
        if bell in self._waiters:
            self._waiters.remove(bell)

    @synchronized
    def _cancel_unless_begun(self) -> tuple[Callback, ...]:
        """Returns the callbacks that are now due."""
        handler, job = self._handler, self._job
        if self._state != PENDING or handler is None or job is None:
            return ()
        is_back = self._take_back(handler.pool, job)
        if self._state in _DONE:  # Under gevent, the lock keeps no other greenlet out during that wait.
            return ()
        if not is_back:
            self._state = RUNNING
            return ()
        self._become_cancelled()
        return self._take_callbacks()

    @synchronized
    def _add_callback(self, callback: Callback) -> bool:
        if self._state in _DONE:
            return False
        self._done_callbacks += (callback,)
        return True

    @synchronized
    def _take_callbacks(self) -> tuple[Callback, ...]:
        callbacks, self._done_callbacks = self._done_callbacks, ()
        return callbacks

    def _take_back(self, pool: Pool, job: Job) -> bool:
        """Only the reactor can take the job's ticket, and so know that it has not begun."""

        def look() -> None:
            is_back = job.place is None and (self._ended is None or _is_cancellation(self._ended))
            answer.put(is_back)

        answer: SimpleQueue[bool] = SimpleQueue()
        pool.withdraw(job)
        reactor.call_soon(look)
        return answer.get()

    # As its supervisor's execution.

    def abort(self, error: JidoError) -> None:
        handler, job = self._handler, self._job
        if handler is not None and job is not None:
            handler.pool.kill(job, error)

    def relieve_caller(self) -> None:
        """A signal handler that shuts down in the middle of `submit` must not wait for that very call."""
        if self._submitter == threading.get_ident() and (supervisor := self._supervisor) is not None:
            supervisor._release(self)

    # From the job's end on.

    def _on_job_event(self, event: JobEvent) -> None:
        if type(event) is Ended and self._ended is None and (handler := self._handler) is not None:
            self._ended = event
            if self._submitter == threading.get_ident():
                self._has_ended_in_submit = True
            else:
                handler.results.put(self)

    def _settle(self) -> None:
        ended, handler = self._ended, self._handler
        assert ended is not None and handler is not None
        if ended.failure is not None and is_timeout(ended.failure) and self._supervisor is not None:
            self._supervisor._count_timeout()
        answer = decode_answer(ended.replies[0]) if ended.replies else _without_reply(ended)
        if self._span is not None:
            _wait_for_handlers(self._span.close(ended, _KILLED if answer is None else answer[1]), ended)
        elif ended.has_logged:
            _wait_for_handlers(NOBODY, ended)
        with self._condition:
            if self._state == PENDING or self._state == RUNNING:  # A caller may have cancelled it, or set it.
                self._become_cancelled() if answer is None else self._become_finished(*answer)
        if self._done_callbacks:
            handler.callbacks.put(self)
        else:
            self._finish()

    def _become_cancelled(self) -> None:
        self._state = CANCELLED
        self.set_running_or_notify_cancel()

    def _become_finished(self, result: Any, exception: BaseException | None) -> None:
        """As `set_result` and `set_exception`, which would also run the callbacks."""
        self._result, self._exception = result, exception
        self._state = FINISHED  # Last, since `result` takes no lock.
        for waiter in self._waiters:
            waiter.add_result(self) if exception is None else waiter.add_exception(self)

    def _finish(self) -> None:
        supervisor = self._supervisor
        assert supervisor is not None
        if self._done_callbacks:
            self._invoke_callbacks()
        self._supervisor = self._handler = self._job = self._ended = self._span = self._classes = None
        supervisor._release(self)

    def _invoke_callbacks(self) -> None:
        """Each runs once, and even one that raises `SystemExit` stops no other."""
        for callback in self._take_callbacks():
            try:
                callback(self)
            except BaseException:
                LOGGER.exception("exception calling callback for %r", self)

    def _lose_in_fork(self) -> None:
        """In a forked host. The answer goes to the parent, where the callbacks run too."""
        self._lock = self._condition = cast("Any", _Condition())
        self._supervisor = self._handler = self._job = self._ended = None
        self._waiters, self._done_callbacks = [], ()
        if not self.done():
            self._become_finished(None, _broken("the call belongs to the process that this was forked from"))


def cancel_soon(futures: Iterable[Future[Any]]) -> None:
    """Those of one executor that have not begun. This takes no lock, so a finalizer may call it."""
    pool, jobs = None, []
    for future in futures:
        handler, job = future._handler, future._job
        if handler is not None and job is not None and future._state == PENDING:
            pool = handler.pool
            jobs.append(job)
    if pool is not None:
        pool.queue.withdraw(*jobs)


def _is_cancellation(ended: Ended) -> bool:
    return not ended.replies and (ended.failure is None or ended.failure is _KILLED)


def _without_reply(ended: Ended) -> Answer | None:
    """The exception that users of other executors catch, with ours as its cause. `None` is cancelled."""
    error = ended.failure
    if error is None or error is _KILLED:
        return None
    if not isinstance(ended.job, Job) and error.__cause__ is not None:  # What `pickle` raised in `submit`.
        add_note(error.__cause__, error.message.partition(", to a worker")[0])
        return None, error.__cause__
    if error.details.get("reason") == "overloaded":
        return None, error
    error = with_hint(error, ended.hint) if isinstance(error, ActionTimeoutError) else error
    familiar = (TimeoutError if isinstance(error, ActionTimeoutError) else _broken)(error.message)
    familiar.__cause__ = with_stack(error, ended.stack)
    return None, familiar


def _broken(message: str) -> BaseException:
    try:
        from concurrent.futures.process import BrokenProcessPool
    except RuntimeError:  # It is too late to import that, so nobody can be catching it.
        return concurrent.futures.BrokenExecutor(message)
    return BrokenProcessPool(message)


def _wait_for_handlers(audience: Audience, ended: Ended) -> None:
    """As `run` does, give them a moment, so that a call's log records and events come before its result."""
    handled = threading.Event()
    audience.flush(reactor, ended.has_logged, handled.set)
    handled.wait()
