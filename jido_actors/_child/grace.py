"""`grace`: on the host's signal, a worker unwinds its Action, so that its `finally` blocks run.

The host kills the worker as soon as it answers, and pays no heed to the answer.
"""

from __future__ import annotations

import contextlib
import contextvars
import signal
import threading
from typing import TYPE_CHECKING, Any

from jido_actors._child.event_loop import EventLoop
from jido_actors._platform.processes import SPARE_SIGNAL

if TYPE_CHECKING:
    import asyncio

_LOOP_PATIENCE = 0.02  # An event loop that takes longer to cancel a task is stuck in a coroutine.
_is_in_clean_up = contextvars.ContextVar("jido_is_in_clean_up", default=False)


class Stopped(SystemExit):
    """Passes through `except Exception`."""


class Unwinder:
    """A function gets `Stopped`. A coroutine is cancelled, and interrupted if it blocks its loop."""

    def __init__(self, loop: EventLoop, grace: float) -> None:
        self._loop = loop
        self._patience = min(_LOOP_PATIENCE, grace / 2)
        self._has_begun = False
        self._is_cancel_due = False  # The loop has been told to cancel the Action, and has yet to.

    def unwind(self) -> None:
        """In the signal's handler, which may run several times."""
        task = self._loop.task
        if task is not None and self._is_cancel_due:
            self._interrupt(task)
        elif not self._has_begun:
            self._has_begun = True
            if task is None:
                _hear_no_more()
                raise Stopped
            self._is_cancel_due = True
            task.get_loop().call_soon_threadsafe(self._cancel, task)
            with contextlib.suppress(RuntimeError):  # There is no thread to be had.
                threading.Timer(self._patience, self._signal_if_stuck).start()

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        self._is_cancel_due = False
        _hear_no_more()
        task.cancel()

    def _signal_if_stuck(self) -> None:
        if self._is_cancel_due:
            signal.pthread_kill(threading.main_thread().ident or 0, SPARE_SIGNAL)

    def _interrupt(self, task: asyncio.Task[Any]) -> None:
        import asyncio

        stuck = asyncio.current_task(task.get_loop())
        if stuck is not None:
            self._is_cancel_due = False
            _pass_over_next_cancel(stuck)
            _hear_no_more()
            raise asyncio.CancelledError


def _pass_over_next_cancel(task: asyncio.Task[Any]) -> None:
    """The Action's cancel may yet reach the task, as through `gather`, and would cut its clean-up short.

    It is called in the task's context. So the clean-up's own cancels, as by a timeout, still count.
    """
    import asyncio

    really_cancel = task.cancel
    _is_in_clean_up.set(True)

    def cancel(msg: object = None) -> bool:
        # Another task may share that context.
        is_own = _is_in_clean_up.get() and asyncio.current_task(task.get_loop()) in (None, task)
        if is_own or task.cancel is not cancel:
            return really_cancel(msg)
        del task.cancel
        return not task.done()

    task.cancel = cancel  # type: ignore[method-assign]


def _hear_no_more() -> None:
    """The host repeats its signal. Even one that raised nothing would cut a write in the clean-up short."""
    signal.signal(SPARE_SIGNAL, signal.SIG_IGN)
