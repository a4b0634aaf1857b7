"""`concurrent.futures.Executor` on a supervisor's pool. A call is one job, with no machine or execution."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import importlib
import itertools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from types import CoroutineType
from typing import Any, ParamSpec, Self, TypeVar, cast

from jido_actors._action.action import function_name
from jido_actors._call.functions import FunctionCall, as_input
from jido_actors._exec.executor_future import Future, Habit, ResultHandler, cancel_soon
from jido_actors._exec.executor_span import CallSpan
from jido_actors._loop.interrupts import synchronized
from jido_actors._loop.reactor import reactor
from jido_actors._loop.threads import borrow
from jido_actors._machine import Series
from jido_actors._platform.machine import usable_cores
from jido_actors._pool.backend import BRIEF, IMPATIENT, STOPPED, Ended, Request
from jido_actors._pool.options import refusal, seconds
from jido_actors._pool.pool import Pool
from jido_actors._pool.supervisors import Supervisor
from jido_actors._wire.code.importable import has_import_name
from jido_actors.errors import ExecutionCancelledError, JidoError
from jido_actors.telemetry._subscriptions import registry
from jido_actors.telemetry._tracker import new_trace

P = ParamSpec("P")
T = TypeVar("T")

_NOTHING: Mapping[str, Any] = {}
# By `Habit.has_read`. A caller who reads each result before the next call may as well wait a moment for it.
_PATIENCE = IMPATIENT, BRIEF

# Each is kept alive by its executor or its unfinished futures. The set is its own, which a fork replaces.
_supervisors: weakref.WeakKeyDictionary[Supervisor, set[Any]] = weakref.WeakKeyDictionary()


class Executor(concurrent.futures.Executor):
    """A `ProcessPoolExecutor` in which a crash fails one future, and running work can be timed out or killed.

    Results and exceptions come back by pickle, so it is for code that you trust. Annotations are not checked.

    Args:
        max_workers: How many calls may run at once. By default, the cores that this process may use.
        mp_context: Has no effect. No worker is a fork of this process, or runs its script again.
        initializer: A function that each worker calls before its first call.
        initargs: The initializer's arguments.
        max_tasks_per_child: A worker retires after so many calls.
        options: Those of `Supervisor`, but for `sandbox`. There is no `max_queued` unless you give one.

    Raises:
        ValueError, TypeError: One of `ProcessPoolExecutor`'s arguments is bad.
        ConfigurationError: One of the options is bad.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        max_tasks_per_child: int | None = None,
        **options: Any,
    ) -> None:
        _require_count("max_workers", max_workers)
        _require_count("max_tasks_per_child", max_tasks_per_child)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if initializer is not None and (initargs := tuple(initargs)):
            initializer = functools.partial(initializer, *initargs)
        if options.setdefault("results", "pickle") != "pickle":
            raise refusal("results", options["results"], "'pickle' in an Executor")
        if options.get("max_queued") is None:
            options["max_queued"] = sys.maxsize
        if max_tasks_per_child is not None:
            if options.get("max_calls_per_worker") is not None:
                raise TypeError("max_tasks_per_child and max_calls_per_worker are one option; give only one")
            options["max_calls_per_worker"] = max_tasks_per_child
        self._max_workers = max_workers or usable_cores()  # dask and others read this name.
        self._supervisor = Supervisor(self._max_workers, initializer=initializer, **options)
        self._habit = Habit()
        self._lock = threading.RLock()  # For making the handler.
        self._handler: ResultHandler | None = None  # Made for the first call, and again after a fork.
        # It has `BrokenProcessPool`, and cannot be imported once the interpreter has begun to exit.
        with contextlib.suppress(RuntimeError):
            importlib.import_module("concurrent.futures.process")
        _executors.add(self)

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Call `fn(*args, **kwargs)` in a worker, with the arguments as they are now.

        Returns:
            A future, whose `cancel()` is true only if the call never began. If the worker dies, its exception
            is a `BrokenProcessPool`, and other calls go on.

        Raises:
            RuntimeError: The executor has been shut down.
            ConfigurationError: The initializer cannot be pickled.
        """
        return self._start(
            Future(self._supervisor, self._habit), FunctionCall(fn, as_input(args, kwargs), _NOTHING)
        )

    def schedule(
        self,
        fn: Callable[..., T],
        args: Iterable[object] = (),
        kwargs: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> concurrent.futures.Future[T]:
        """As `submit`, for work that may have to be killed.

        Args:
            fn: The function to call.
            args: Its positional arguments.
            kwargs: Its keyword arguments.
            timeout: Seconds of running time. The worker is then killed, and the future has a `TimeoutError`.

        Returns:
            A future whose `cancel()` kills the call if it is running, and returns once that is dead.
        """
        input = as_input(tuple(args), kwargs or _NOTHING)
        call = FunctionCall(fn, input, _NOTHING, timeout=seconds("timeout", timeout))
        return self._start(Future(self._supervisor, self._habit, kills=True), call)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As the built-in `map`. If the iterator raises or is closed, calls not yet begun are cancelled.

        Args:
            fn: The function to call.
            iterables: One for each of its arguments.
            timeout: Seconds from now, after which the iterator raises `TimeoutError`. It kills nothing.
            chunksize: How many items make one call.
            buffersize: How many calls to keep ahead of the iterator. By default, all are submitted now.

        Returns:
            An iterator of the results, in order. It raises a call's exception when it comes to that call.
        """
        _require_count("chunksize", chunksize)
        _require_count("buffersize", buffersize)
        until = None if timeout is None else time.monotonic() + timeout
        rows: Iterator[Any] = zip(*iterables, strict=False)
        if chunksize == 1:
            return _in_order(self._submit_each(fn, rows), buffersize, until)
        chunks = zip(iter(lambda: tuple(itertools.islice(rows, chunksize)), ()))
        futures = self._submit_each(_ForEach(fn), chunks)
        return _flattened(_in_order(futures, buffersize, until))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new calls. The workers exit once the calls that were submitted are done.

        Args:
            wait: Return only then, when the callbacks have run too. Ctrl-C in that wait kills the calls.
                A callback cannot wait for itself, so there it has no effect.
            cancel_futures: Cancel the calls that have not begun.
        """
        supervisor, handler = self._supervisor, self._handler
        supervisor._is_stopping = True
        if cancel_futures:
            _cancel_waiting(supervisor)
        # The collector may run a `__del__` that shuts down on any thread, even on one that the calls need.
        is_needed = handler is not None and (handler.callbacks.is_current() or handler.results.is_current())
        if wait and not is_needed and not reactor.is_current():
            supervisor.stop(None)
        else:
            borrow(functools.partial(supervisor.stop, None))

    def terminate_workers(self) -> None:
        """Shut down now: cancel the calls that have not begun, and kill the rest after their `grace`.

        Their futures get a `BrokenProcessPool`. It returns once the workers are dead.
        """
        _terminate(self._supervisor)

    def kill_workers(self) -> None:
        """As `terminate_workers`, with no `grace`."""
        self.shutdown(wait=False, cancel_futures=True)
        if self._handler is not None:
            self._handler.pool.destroy()
        self._supervisor.stop()

    def __enter__(self) -> Self:
        self._supervisor.__enter__()
        return self

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        """Wait for the calls, but kill them after Ctrl-C, which the terminal sends to no worker."""
        if exception is not None and issubclass(exception, KeyboardInterrupt):
            self.terminate_workers()
        else:
            self.shutdown()

    def __repr__(self) -> str:
        return repr(self._supervisor).replace("Supervisor", type(self).__name__, 1)

    def _submit_each(self, fn: Callable[..., T], rows: Iterator[tuple[Any, ...]]) -> Iterator[Future[T]]:
        series = None if has_import_name(fn) else Series()  # Code that goes by value is pickled once.
        for position, args in enumerate(rows):
            call = FunctionCall(fn, as_input(args, _NOTHING), _NOTHING, series=series, position=position)
            yield self._start(Future(self._supervisor, self._habit), call)

    def _start(self, future: Future[T], call: FunctionCall) -> Future[T]:
        supervisor, habit = self._supervisor, self._habit
        try:
            pool: Pool = supervisor._admit(future)  # type: ignore[assignment]
            future._handler = self._handler or self._make_handler(pool)
            trace, packer = new_trace(_NOTHING), pool.new_packer(False)
            if registry.subscriptions:
                future._span = CallSpan.open(call, trace, supervisor.name)
                habit.has_read = False  # Or this thread might be the one to wait for the handlers.
            request = Request(call, trace, None, contextvars.copy_context(), packer)
            try:
                job = future._job = pool.prepare(request, future._on_job_event)
            except JidoError as error:
                future._on_job_event(Ended(call, failure=error))
            else:
                future._classes = packer.classes
                patience, habit.has_read = _PATIENCE[habit.has_read], False
                pool.submit(job, patience)
            if future._has_ended_in_submit:
                future._settle()
            future._submitter = None
            return future
        except BaseException as failure:
            interrupted = ExecutionCancelledError("the caller was interrupted")
            if (unsure := future._job) is not None:  # Ctrl-C. Nobody will get this future.
                pool.kill(unsure, interrupted)
                pool.disown(unsure)
            if (span := future._span) is not None:
                span.abandon(interrupted)
            supervisor._release(future)
            if isinstance(failure, JidoError) and failure.details.get("reason") == STOPPED:
                raise RuntimeError("cannot schedule new futures after shutdown") from None
            raise

    @synchronized
    def _make_handler(self, pool: Pool) -> ResultHandler:
        if self._handler is None:
            _supervisors[self._supervisor] = self._supervisor._executions
            self._handler = ResultHandler(pool)
        return self._handler


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


def _require_count(name: str, value: object) -> None:
    if value is not None and not isinstance(value, int):
        raise TypeError(f"{name} must be an integer or None")
    if value is not None and value < 1:
        raise ValueError(f"{name} must be greater than 0")


def _in_order(futures: Iterator[Future[T]], ahead: int | None, until: float | None) -> Generator[T]:
    """The first `ahead` are submitted now, and not when the first result is asked for."""
    submitted = deque(itertools.islice(futures, ahead))

    def results() -> Generator[T]:
        try:
            while submitted:
                submitted[0].exception(None if until is None else until - time.monotonic())
                if ahead is not None:
                    submitted.extend(itertools.islice(futures, 1))
                yield submitted.popleft().result()  # No name holds it, so the caller can free each result.
        finally:
            cancel_soon(submitted)

    return results()


class _ForEach:
    """The function of a chunk. Errors and events show it under the name of the user's."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn, self.__name__ = fn, function_name(fn)

    def __call__(self, rows: Iterable[tuple[Any, ...]]) -> Any:
        results = [self._fn(*args) for args in rows]
        return _awaited(results) if CoroutineType in map(type, results) else results


async def _awaited(results: list[Any]) -> list[Any]:
    return [await each if type(each) is CoroutineType else each for each in results]


def _flattened(chunks: Generator[list[T]]) -> Generator[T]:
    with contextlib.closing(chunks):
        for chunk in chunks:
            chunk.reverse()
            while chunk:
                yield chunk.pop()


def _cancel_waiting(supervisor: Supervisor) -> None:
    cancel_soon(cast("set[Future[Any]]", supervisor._executions.copy()))


def _terminate(supervisor: Supervisor) -> None:
    supervisor._is_stopping = True
    _cancel_waiting(supervisor)
    supervisor.stop()


def _at_exit() -> None:
    """Wait for the calls of every executor, unless Ctrl-C is what ends the program."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    supervisors = list(_supervisors)
    try:
        if not is_interrupted or hasattr(sys, "ps1"):
            for supervisor in supervisors:
                supervisor.stop(None)
    finally:  # One Ctrl-C ends the wait for all of them.
        for supervisor in supervisors:
            if supervisor._executions:
                _terminate(supervisor)


def _after_fork() -> None:
    for futures in list(_supervisors.values()):
        for future in futures:
            future._lose_in_fork()
    _supervisors.clear()
    for executor in _executors:
        executor._lock, executor._handler = threading.RLock(), None


# The first hook comes before any `atexit` function, which may remove what the calls need. The second is for
# executors that a thread or such a function makes later.
with contextlib.suppress(RuntimeError):
    threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
