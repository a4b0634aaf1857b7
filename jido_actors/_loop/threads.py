"""Daemon threads to borrow, for work that may block or run user code."""

from __future__ import annotations

import functools
import logging
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable

from jido_actors._loop.interrupts import synchronized
from jido_actors._loop.reactor import reactor
from jido_actors._platform.interpreter import daemon_thread

logger = logging.getLogger("jido_actors")

_IDLE_SECONDS = 10.0
_RETRY_SECONDS = 0.05

Task = Callable[[], object]


class Threads:
    """No task waits for another to finish, unless `limit` are running.

    Only one thread is woken at a time, and it wakes the next if tasks remain. So tasks that block get a
    thread each, while a burst of short ones is worked off by a few.
    """

    def __init__(self, name: str, limit: float = math.inf) -> None:
        self._name = name
        self._usual_limit = limit
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._tasks: OrderedDict[Task, None] = OrderedDict()
        self._idle: list[threading.Lock] = []  # Each idle thread waits for a lock of its own to be released.
        self._room = self._usual_limit  # How many more may run at once.
        self._is_one_coming = False  # A thread has been woken or started, and has not yet looked for a task.

    @synchronized
    def borrow(self, task: Task) -> None:
        """Run `task` soon. One that is waiting already is not added again."""
        self._tasks[task] = None
        if not self._is_one_coming:
            self._wake_one()

    @synchronized
    def withdraw(self, task: Task) -> None:
        self._tasks.pop(task, None)

    @synchronized
    def widen(self, count: int) -> None:
        """Change the limit, so that a thread that is given up as stuck does not count."""
        self._room += count
        self._wake_one()

    def _wake_one(self) -> None:
        if self._is_one_coming or not self._tasks or self._room < 1:
            return
        if self._idle:
            wake_up = self._idle[-1]
            # No call comes before the release, so Ctrl-C cannot leave a thread expected but not woken.
            del self._idle[-1]
            self._is_one_coming = True
            wake_up.release()
            return
        if reactor.is_started:
            reactor.call_soon(self._start_thread)  # There, no signal can cut the start short.
        else:
            self._start_thread()
        self._is_one_coming = True

    def _start_thread(self) -> None:
        try:
            daemon_thread(self._name, self._work).start()
        except RuntimeError:  # There is no thread to be had at present.
            reactor.call_at(reactor.now() + _RETRY_SECONDS, self._start_thread)

    def _work(self) -> None:
        wake_up = threading.Lock()
        wake_up.acquire()
        while True:
            task = self._next_task(wake_up, True)
            while task is not None:
                try:
                    task()
                except BaseException:
                    logger.exception("internal error on a borrowed thread")
                task = self._next_task(wake_up, False)
            if not wake_up.acquire(timeout=_IDLE_SECONDS) and self._leave(wake_up):
                return

    @synchronized
    def _next_task(self, wake_up: threading.Lock, has_just_woken: bool) -> Task | None:
        """With no task to give, it counts the thread as idle."""
        if has_just_woken:
            self._is_one_coming = False
        else:
            self._room += 1
        if not self._tasks or self._room < 1:
            self._idle.append(wake_up)
            return None
        self._room -= 1
        task, _ = self._tasks.popitem(last=False)
        self._wake_one()
        return task

    @synchronized
    def _leave(self, wake_up: threading.Lock) -> bool:
        if wake_up.acquire(blocking=False):  # It was woken just as its wait ran out.
            return False
        self._idle.remove(wake_up)
        return True


borrow = Threads("jido-borrowed").borrow


def log_warning(message: str, *arguments: object) -> None:
    """For the reactor, and for code under a lock: a log handler is user code, and may block."""
    borrow(functools.partial(logger.warning, message, *arguments))
