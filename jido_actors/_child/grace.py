"""`grace`: on the host's signal, a worker unwinds its Action, so that its `finally` blocks run."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

from jido_actors._child import signals, stdio
from jido_actors._child.uplink import Uplink
from jido_actors._child.worker import Worker

if TYPE_CHECKING:
    import asyncio

_LOOP_PATIENCE = 0.02  # An event loop that takes longer to cancel a task is stuck in a coroutine.


class Stopped(SystemExit):
    """Passes through `except Exception`."""


class _WholeFrames(Uplink):
    """An exception in the middle of a write would leave half a frame, so the signal waits for the end."""

    is_writing = False
    is_signal_owed = False

    def send(self, kind: int, number: int, payload: bytes, blobs: Any = (), hint: int = 0) -> None:
        if threading.current_thread() is not threading.main_thread():
            super().send(kind, number, payload, blobs, hint)
            return
        self.is_writing = True
        try:
            super().send(kind, number, payload, blobs, hint)
        finally:
            self.is_writing = False
        if self.is_signal_owed:
            self.is_signal_owed = False
            signal.raise_signal(signals.UNWIND)


class GracefulWorker(Worker):
    """The host kills it as soon as it answers, and pays no heed to the answer."""

    _uplink_class = _WholeFrames
    _uplink: _WholeFrames
    _task: asyncio.Task[Any] | None = None
    _cancelling: asyncio.Handle | None = None  # The loop's order to cancel the task, until it has done so.
    _is_unwinding = False

    def serve(self) -> NoReturn:
        if self._settings.grace:
            signal.signal(signals.UNWIND, self._on_signal)
        try:
            super().serve()
        except Stopped:  # It came between calls.
            stdio.flush()
            os._exit(0)

    def _wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            return super()._wait(self._as_task(coroutine))
        finally:
            self._task = None
            coroutine.close()  # The signal may have come before it started.

    async def _as_task(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        self._task = asyncio.current_task()
        return await coroutine

    def _on_signal(self, *_: object) -> None:
        if self._uplink.is_writing:
            self._uplink.is_signal_owed = True
        elif self._task is not None and self._cancelling is not None:
            self._break_into(self._task, self._cancelling)
        elif not self._is_unwinding:
            self._is_unwinding = True
            if self._task is None:
                raise Stopped
            self._cancelling = self._task.get_loop().call_soon_threadsafe(self._cancel, self._task)
            patience = min(_LOOP_PATIENCE, self._settings.grace / 2)
            with contextlib.suppress(RuntimeError):  # There is no thread to be had.
                threading.Timer(patience, self._signal_if_stuck).start()

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        self._cancelling = None
        task.cancel()

    def _signal_if_stuck(self) -> None:
        if self._cancelling is not None:
            signal.pthread_kill(threading.main_thread().ident or 0, signals.UNWIND)

    def _break_into(self, task: asyncio.Task[Any], cancelling: asyncio.Handle) -> None:
        import asyncio

        stuck = asyncio.current_task(task.get_loop())
        if stuck is task:  # A second cancel would cut short an `await` in its `finally` block.
            cancelling.cancel()
        if stuck is not None:
            raise asyncio.CancelledError
