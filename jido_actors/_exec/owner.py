"""Owners of handles. An owner is a thread, known by a token of its own, since thread ids are reused."""

from __future__ import annotations

import logging
import os
import sys
import threading

from jido_actors._exec.mailbox import LoopWaker
from jido_actors._loop.threads import borrow
from jido_actors._pool.base import Abortable
from jido_actors.errors import ExecutionCancelledError, InvalidHandleError

logger = logging.getLogger("jido_actors")


class Owner:
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.pid = os.getpid()
        # Each leaves it on whichever thread ends it. The set locks itself.
        self.running: set[Abortable] = set()
        # Whether it has consumed a handle since it last started a call. If so, it makes one call at a time,
        # and a brief wait for a quick answer costs it less than being woken for that.
        self.is_in_step = False
        self._waker: LoopWaker | None = None

    def waker(self) -> LoopWaker:
        """For the event loop that is running on this thread. Raises `RuntimeError` if none is."""
        import asyncio

        loop = asyncio.get_running_loop()
        if self._waker is None or self._waker.loop is not loop:
            self._waker = LoopWaker(loop)
        return self._waker

    def refusal(self) -> InvalidHandleError:
        """For anybody else who tries to consume one of its handles."""
        whose = f"thread {self.thread.name}" if self.pid == os.getpid() else f"process {self.pid}"
        return InvalidHandleError(
            f"this handle belongs to {whose}; only the thread that started a call may consume it",
            {"reason": "not_owner"},
        )

    def _cancel_all(self) -> None:
        running = self.running.copy()
        for execution in running:
            execution.abort(
                ExecutionCancelledError("the execution's owner has ended", {"reason": "owner_down"})
            )
        if running:
            logger.warning(
                "thread %s ended, so its %d executions were cancelled", self.thread.name, len(running)
            )


class _ThreadExit:
    """Only the thread's own storage refers to it, so it is dropped when the thread ends."""

    owner: Owner

    def __del__(self) -> None:
        owner = getattr(self, "owner", None)
        # A fork drops the other threads' storage too, but their executions are the parent's.
        if owner is not None and owner.running and not sys.is_finalizing() and owner.pid == os.getpid():
            borrow(owner._cancel_all)


_local = threading.local()


def current_owner() -> Owner:
    try:
        marker: _ThreadExit = _local.marker
    except AttributeError:
        owner, marker = Owner(), _ThreadExit()
        marker.owner, _local.marker = owner, marker
    return marker.owner


os.register_at_fork(after_in_child=lambda: vars(_local).clear())
