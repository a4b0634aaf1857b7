"""What a call has started and not finished: threads, tasks, callbacks and processes.

After a success they go on. After a failure they must not, since the caller may undo or repeat the work.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Set
from concurrent.futures import Future
from concurrent.futures import thread as thread_pools
from time import monotonic, sleep
from typing import Any

from jido_actors._action.context import Context
from jido_actors._child.event_loop import EventLoop
from jido_actors._child.setters import touched
from jido_actors._child.sweep import worker_processes
from jido_actors._platform import procfs

_MOST_ZOMBIES = 32  # Children that Actions never waited for. Only the worker's end gets rid of them.
_THREAD_SECONDS = 0.02  # For a thread that has handed over its result, and has only to exit.
_PAUSE = 0.0001

# `threading.enumerate` reads these two, but takes as long as a small Action. A thread moves from the first
# to the second, perhaps only after its `start` has returned. So they must be read in this order.
_starting_threads: dict[object, threading.Thread] = threading._limbo  # type: ignore[attr-defined]
_live_threads: dict[object, threading.Thread] = threading._active  # type: ignore[attr-defined]
_submitted: set[Future[Any]] = set()  # Those that the present call made, until they are done.
_running: set[object] = set()  # A token for each of its bare threads, and each such future's callbacks.


def watch_futures() -> None:
    """In the template. A pool's threads say nothing: they may be idle, or be older than the work they do."""
    initialize, call_back = Future.__init__, Future._invoke_callbacks  # type: ignore[attr-defined]

    @functools.wraps(initialize)
    def noting(future: Future[Any]) -> None:
        initialize(future)
        _submitted.add(future)
        Future.add_done_callback(future, _submitted.discard)  # loky's futures never come to `finishing`.

    @functools.wraps(call_back)
    def finishing(future: Future[Any]) -> None:
        token = object()
        try:
            if future in _submitted:
                _running.add(token)
            call_back(future)
        finally:
            _running.discard(token)

    Future.__init__ = noting  # type: ignore[method-assign, assignment]
    Future._invoke_callbacks = finishing  # type: ignore[attr-defined]


def watch_bare_threads() -> None:
    """In the template. `threading` does not list those that `_thread` starts."""
    start = _thread.start_new_thread

    @functools.wraps(start)
    def noting(function: Callable[..., object], *arguments: Any) -> int:
        if not callable(function):
            raise TypeError("first arg must be callable")
        _running.add(token := object())

        def run(*args: object, **kwargs: object) -> None:
            try:
                function(*args, **kwargs)
            finally:
                _running.discard(token)

        try:
            return start(run, *arguments)
        except (RuntimeError, TypeError):  # No thread has started.
            _running.discard(token)
            raise

    _thread.start_new_thread = noting


class Leftovers:
    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        # What was there before the present call.
        self._threads: dict[object, threading.Thread] = {}
        self._tasks: Set[object] = frozenset()
        self._processes: set[int] = set()

    def begin_call(self) -> None:
        self._threads, self._tasks = _starting_threads | _live_threads, self._loop.tasks()
        _submitted.clear()
        _running.clear()

    def exist(self, context: Context | None) -> bool:
        """Whether the present call has left anything that can still act."""
        until = monotonic() + _THREAD_SECONDS
        for thread in self._new_threads():
            with contextlib.suppress(AssertionError, RuntimeError):  # C code's threads cannot be joined.
                thread.join(until - monotonic())
        # A future gives its result before it runs its callbacks.
        while (_submitted or _running) and all(each.done() for each in _submitted.copy()):
            if monotonic() >= until:
                break
            sleep(_PAUSE)
        return (
            bool(self._new_threads())
            or bool(_submitted or _running)
            or not self._loop.tasks() <= self._tasks
            or (context is not None and self._loop.has_callbacks_of(context))
            or self._has_new_process()
        )

    def accept_processes(self) -> bool:
        """After a call that started any: let them go on. Returns false if there are too many zombies."""
        touched.discard("processes")
        if not procfs.can_find_families():
            return True
        self._processes = worker_processes(os.getppid()).keys() - {os.getpid()}
        return (
            len(self._processes) <= _MOST_ZOMBIES
            or sum(map(procfs.is_zombie, self._processes)) <= _MOST_ZOMBIES
        )

    def _new_threads(self) -> list[threading.Thread]:
        new = set(threading.enumerate()).difference(self._threads.values())
        return [thread for thread in new if thread.is_alive() and thread not in thread_pools._threads_queues]

    def _has_new_process(self) -> bool:
        if not procfs.can_find_families():  # There is no telling whether those that it started have ended.
            return "processes" in touched
        earlier = {pid for each in self._processes for pid in procfs.family(each)}
        new = worker_processes(os.getppid()).keys() - earlier - {os.getpid()}
        return not all(map(procfs.is_zombie, new))
