"""Daemon threads to borrow, for work that may block or run user code."""

from __future__ import annotations

import logging
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from jido_actors._loop.reactor import reactor
from jido_actors._platform.interpreter import daemon_thread

logger = logging.getLogger("jido_actors")

_IDLE_SECONDS = 10.0
_RETRY_SECONDS = 0.05

Task = Callable[[], object]


class Threads:
    """No task waits for another to finish, unless `limit` are running.

    Only one thread is called up at a time, and it calls up the next if tasks remain. So tasks that block get
    a thread each, while a burst of short ones is worked off by a few.
    """

    def __init__(self, name: str, limit: float = math.inf) -> None:
        self._name = name
        self._usual_limit = limit
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._tasks: OrderedDict[Task, None] = OrderedDict()
        self._idle: list[threading.Lock] = []  # Each idle thread waits on a lock of its own.
        self._room = self._usual_limit  # How many more may run at once.
        self._is_one_coming = False

    def borrow(self, task: Task) -> None:
        """Run `task` soon. One that is waiting already is not added again."""
        self._tasks[task] = None
        if not self._is_one_coming:
            self._call_up()

    def withdraw(self, task: Task) -> None:
        self._tasks.pop(task, None)

    def widen(self, count: int) -> None:
        """Change the limit, so that a thread that is given up as stuck does not count."""
        with self._lock:
            self._room += count
        self._call_up()

    def _call_up(self) -> None:
        with self._lock:
            if self._is_one_coming or not self._tasks or self._room < 1:
                return
            if self._idle:
                bell = self._idle[-1]
                # No call comes between these lines, so Ctrl-C cannot leave a thread expected but not woken.
                del self._idle[-1]
                self._is_one_coming = True
                bell.release()
                return
            if reactor.thread_id is None:  # A call that was refused may end before the reactor has started.
                self._start_thread()
            else:
                reactor.call_soon(self._start_thread)  # There, no signal can cut the start short.
            self._is_one_coming = True

    def _start_thread(self) -> None:
        try:
            daemon_thread(self._name, self._work).start()
        except RuntimeError:  # There is no thread to be had at present.
            reactor.call_at(monotonic() + _RETRY_SECONDS, self._start_thread)

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            with self._lock:
                self._is_one_coming = False
            while self._run_one(bell):
                pass
            if not bell.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if not bell.acquire(blocking=False):  # It may have been rung since.
                        self._idle.remove(bell)
                        return

    def _run_one(self, bell: threading.Lock) -> bool:
        with self._lock:
            try:
                task = self._tasks.popitem(last=False)[0] if self._room >= 1 else None
            except KeyError:
                task = None
            if task is None:
                self._idle.append(bell)
                return False
            self._room -= 1
        if self._tasks:
            self._call_up()
        try:
            task()
        except BaseException:
            logger.exception("internal error on a borrowed thread")
        with self._lock:
            self._room += 1
        return True


borrow = Threads("jido-borrowed").borrow
