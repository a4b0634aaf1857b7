"""Owners of handles. An owner is a thread, known by a token of its own, since thread ids are reused."""

from __future__ import annotations

import logging
import os
import sys
import threading

from jido_actors._exec.mailbox import LoopBell
from jido_actors._loop.threads import borrow
from jido_actors._pool.base import Ward
from jido_actors.errors import ExecutionCancelledError

logger = logging.getLogger("jido_actors")


class Owner:
    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.pid = os.getpid()
        self.running: set[Ward] = set()
        self.is_in_step = False  # Whether it has consumed a handle since it last started a call.
        self._bell: LoopBell | None = None

    def bell(self) -> LoopBell:
        """For the event loop that is running on this thread. Raises `RuntimeError` if none is."""
        import asyncio

        loop = asyncio.get_running_loop()
        if self._bell is None or self._bell.loop is not loop:
            self._bell = LoopBell(loop)
        return self._bell

    def _cancel_all(self) -> None:
        running = list(self.running)
        for execution in running:
            execution.abort(
                ExecutionCancelledError("the execution's owner has ended", {"reason": "owner_down"})
            )
        if running:
            logger.warning(
                "thread %s ended, so its %d executions were cancelled", self.thread.name, len(running)
            )


class _Lifeline:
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
        lifeline: _Lifeline = _local.lifeline
    except AttributeError:
        owner, lifeline = Owner(), _Lifeline()
        lifeline.owner, _local.lifeline = owner, lifeline
    return lifeline.owner


os.register_at_fork(after_in_child=lambda: vars(_local).clear())
