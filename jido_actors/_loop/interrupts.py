"""Ctrl-C, and any other exception that a signal handler raises.

Python raises one on the main thread, after any call or at the start of any function. So code that runs on a
caller's thread keeps to three rules:

1. It takes a lock only through `synchronized`, which never leaves one held.
2. It calls `reraise_interruption` before it turns an exception into a result.
3. What it has begun can be repeated, or is handed to the reactor, where no handler runs. See
   `ExecutionActor.recover` and `Lender.lend_to`.

A handler that raises nothing still holds up the code that it caught, and so whoever needs that code's locks.
Before it waits for calls to end, it asks `has_caught_work`.

A wait that may be long goes through `rest`, or a handler might not run until it is over.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import sys
import threading
import traceback
from collections.abc import Callable
from time import monotonic
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., object])

_LONGEST_REST = 0.5
_DAY = 86_400.0
_work: set[CodeType] = set()


def holds_up_calls(function: Method) -> Method:
    """Mark a function that calls, its own or others', may be waiting for. It is returned as it is."""
    _work.add(function.__code__)
    return function


def rest(wait: Callable[[float], bool], timeout: float | None = None) -> bool:
    """Block until `wait(seconds)` is true, with nothing in hand that another thread could not take over.

    Returns false if `timeout` passes first. A signal that comes just before the sleep, or goes to another
    thread, does not wake the main thread. So that one wakes now and then, and Python runs the handler.
    """
    left, longest = math.inf if timeout is None else max(timeout, 0.0), _LONGEST_REST
    until = monotonic() + left
    while not wait(min(left, longest)):
        if left == 0:
            return False
        left = max(until - monotonic(), 0.0)
        if threading.current_thread() is not threading.main_thread():
            longest = _DAY
    return True


class Bell:
    """Wakes one thread from `rest(bell.hear)`. Rings that it has not heard yet count as one.

    A `SimpleQueue` will not do. In Python 3.11, its `get` never times out once a handler has outlasted it.
    """

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = lock = threading.Lock()
        lock.acquire()

    @property
    def hear(self) -> Callable[[float], bool]:
        """No Python function, so that `has_caught_work` finds `rest` right under a handler."""
        return functools.partial(self._lock.acquire, True)

    def ring(self, _: object = None) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # It has been rung already.
            return


class Latch:
    """As a `threading.Event` that is never cleared. It holds no lock that a signal handler could need."""

    def __init__(self) -> None:
        self._is_set = False
        self._bells: list[Bell] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for bell in self._bells.copy():
            bell.ring()

    def wait(self, timeout: float | None = None) -> bool:
        self._bells.append(bell := Bell())  # First, so that `set` sees it or it sees `set`.
        try:
            return self._is_set or rest(bell.hear, timeout)
        finally:
            self._bells.remove(bell)


def has_caught_work() -> bool:
    """Whether this is a signal handler, and has caught a function that `holds_up_calls` when not at rest."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    for depth, (callee, caller) in enumerate(itertools.pairwise(frames), 1):
        if _is_handler_call(caller, callee):
            caught = frames[depth + 2 :] if caller.f_code is rest.__code__ else frames[depth:]
            return any(frame.f_code in _work for frame in caught)
    return False


def synchronized(method: Method) -> Method:
    """Run a method under its object's `_lock`, which is an `RLock`. It takes no keyword arguments.

    `with lock:` will not do. On Python 3.14, a signal can come after the lock is taken and before the block.
    """

    @holds_up_calls
    @functools.wraps(method)
    def locked(*arguments: Any) -> object:
        lock = arguments[0]._lock
        try:
            lock.acquire()
            return method(*arguments)
        finally:
            try:  # noqa: SIM105 - `suppress` is a call, in which a signal could come.
                lock.release()
            except RuntimeError:  # The signal came before the lock was taken.
                pass

    return cast("Method", locked)


def release_if_held(lock: threading.RLock) -> None:
    """After an interruption, for a lock that this thread may or may not have taken."""
    try:
        lock.release()
    except RuntimeError:
        return


def reraise_interruption(failure: BaseException) -> None:
    """Call this before making a failure into a result, or a `sys.exit` on SIGTERM could be lost in one."""
    if threading.current_thread() is not threading.main_thread():
        return
    if isinstance(failure, KeyboardInterrupt):
        raise failure
    for exception in (failure, failure.__context__):  # It may have been wrapped on the way.
        if exception is not None:
            frames = [frame for frame, _ in traceback.walk_tb(exception.__traceback__)]
            if any(itertools.starmap(_is_handler_call, itertools.pairwise(frames))):
                raise exception


def _is_handler_call(caller: FrameType, callee: FrameType) -> bool:
    """A signal handler is given a number, and then the very frame that it is called from."""
    names, rest, _, values = inspect.getargvalues(callee)
    arguments = [values.get(name) for name in names]
    if rest is not None and type(values.get(rest)) is tuple:
        arguments += values[rest]
    return any(type(number) is int and frame is caller for number, frame in itertools.pairwise(arguments))
