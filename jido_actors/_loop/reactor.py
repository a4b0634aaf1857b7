"""The one thread that watches sockets and keeps time. What it runs must neither block nor be user code."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import logging
import math
import os
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from jido_actors._platform.interpreter import daemon_thread

logger = logging.getLogger("jido_actors")

_LONGEST_SLEEP = 86_400.0  # `epoll` takes a limited number of milliseconds.
_SMALL_HEAP = 1024


class Alarm:
    """A callback that is due at `when`, on the monotonic clock."""

    __slots__ = ("callback", "when")

    def __init__(self, when: float, callback: Callable[[], object] | None) -> None:
        self.when = when
        self.callback = callback  # None once cancelled.


class Reactor:
    """Any thread may call any method. The thread starts on first use."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.thread_id: int | None = None
        self._starting = threading.RLock()
        self._is_started = False
        self._ready: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        # Alarms wait here until the reactor next wakes. Most are cancelled before that, at no cost to it.
        self._fresh: dict[Alarm, None] = {}
        self._heap: list[tuple[float, int, Alarm]] = []
        self._order = itertools.count()
        self._compact_at = _SMALL_HEAP
        self._wakes_at = 0.0  # When it will wake by itself; 0 while it is awake.

    def start(self) -> None:
        """Raises `OSError` or `RuntimeError` if there is no descriptor or thread to be had."""
        if self._is_started:
            return
        with self._starting, contextlib.ExitStack() as undo:
            if not self._is_started:
                self._selector = undo.enter_context(selectors.DefaultSelector())
                self._bell, self._rope = map(undo.enter_context, socket.socketpair())
                self._rope.setblocking(False)
                self._selector.register(self._bell, selectors.EVENT_READ, self._hush)
                thread = daemon_thread("jido-reactor", self._run)
                try:
                    thread.start()
                finally:
                    if thread in threading.enumerate():  # True also if Ctrl-C came while it was starting.
                        self._is_started = True
                        undo.pop_all()

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        self._ready.append((callback, args))
        if self._wakes_at:
            self._wake()

    def call_at(self, when: float, callback: Callable[[], object]) -> Alarm:
        alarm = Alarm(when, callback)
        self._fresh[alarm] = None
        if when < self._wakes_at:
            # A stand-in outlasts the alarm's cancel, so that the next call's later alarm wakes nobody.
            self._fresh[Alarm(when, _nothing)] = None
            self._wake()
        return alarm

    def cancel(self, alarm: Alarm) -> None:
        alarm.callback = None
        self._fresh.pop(alarm, None)

    def watch(self, connection: socket.socket, old: int, new: int, callback: Callable[[int], object]) -> None:
        """Change which `selectors` events of `connection` lead to `callback(events)`."""
        if old:
            with contextlib.suppress(KeyError):  # Ctrl-C cut the last change short.
                self._selector.unregister(connection)
        if new:
            self._selector.register(connection, new, callback)

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._rope.send(b"\0")

    def _hush(self, _: int) -> None:
        self._bell.recv(4096)

    def _run(self) -> None:
        self.thread_id = threading.get_ident()
        while True:
            self._turn()

    def _turn(self) -> None:
        self._ring_alarms()
        for _ in range(len(self._ready)):
            callback, args = self._ready.popleft()
            _guarded(callback, *args)
            del callback, args  # The sleep below must keep nothing alive.
        # Set before the last look for work: whoever adds some after that look sees it, and wakes us.
        self._wakes_at = wakes_at = self._heap[0][0] if self._heap else math.inf
        pause = 0.0 if self._ready or self._fresh else min(wakes_at - monotonic(), _LONGEST_SLEEP)
        events = self._selector.select(pause)
        self._wakes_at = 0.0
        for key, mask in events:
            _guarded(key.data, mask)
            if self._heap and self._heap[0][0] <= monotonic():  # Busy sockets must not delay a deadline.
                self._ring_alarms()

    def _ring_alarms(self) -> None:
        heap = self._heap
        with contextlib.suppress(KeyError):  # The last one was cancelled just now.
            while self._fresh:
                alarm, _ = self._fresh.popitem()
                heapq.heappush(heap, (alarm.when, next(self._order), alarm))
        if len(heap) > self._compact_at:
            heap[:] = [entry for entry in heap if entry[2].callback is not None]
            heapq.heapify(heap)
            self._compact_at = max(_SMALL_HEAP, 2 * len(heap))
        now = monotonic()
        while heap and (heap[0][0] <= now or heap[0][2].callback is None):
            alarm = heapq.heappop(heap)[2]
            callback, alarm.callback = alarm.callback, None
            if callback is not None:
                _guarded(callback)

    def _after_fork(self) -> None:
        if self._is_started:
            for resource in (self._selector, self._bell, self._rope):
                resource.close()
        self._reset()


class Errand:
    """A callback that the reactor runs soon, once for all the requests made before it begins."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback
        self._is_due = False

    def request(self) -> None:
        if not self._is_due:
            self._is_due = True
            try:
                reactor.call_soon(self._run)
            except BaseException:  # Ctrl-C must not leave it due but not queued.
                self._is_due = False
                raise

    def _run(self) -> None:
        self._is_due = False
        self._callback()


def _guarded(callback: Callable[..., object], *args: Any) -> None:
    try:
        callback(*args)
    except Exception:
        logger.exception("internal error in the reactor")


def _nothing() -> None:
    pass


reactor = Reactor()
os.register_at_fork(after_in_child=reactor._after_fork)
