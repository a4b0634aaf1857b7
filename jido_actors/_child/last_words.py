"""Where the Action was when it crashed or was stopped. `_process/stacks.py` reads what this writes.

`faulthandler` writes from the signal handler itself, so it works while the Action is stuck in C.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jido_actors._child.event_loop import EventLoop
from jido_actors._child.grace import Unwinder
from jido_actors._platform.processes import SPARE_SIGNAL
from jido_actors._wire.frames import TASK_STACK


class LastWords:
    """On the host's signal, the worker writes its stack. Then it unwinds, if it has `grace`, or exits."""

    def __init__(self, descriptor: int, loop: EventLoop, grace: float) -> None:
        self._descriptor = descriptor
        self._loop = loop
        self._unwinder = Unwinder(loop, grace) if grace else None
        self._has_spoken = False

    def listen(self) -> None:
        signal.signal(SPARE_SIGNAL, self._on_signal)
        faulthandler.register(SPARE_SIGNAL, self._descriptor, all_threads=False, chain=True)
        self.report_crashes()

    def report_crashes(self) -> None:
        faulthandler.enable(self._descriptor, all_threads=False)

    @staticmethod
    def fall_silent() -> None:
        """In an Action's own fork, whose crash must not pass for the worker's."""
        faulthandler.unregister(SPARE_SIGNAL)
        faulthandler.disable()

    def _on_signal(self, *_: object) -> None:
        task = None if self._has_spoken else self._loop.task  # A repeated signal must not write it twice.
        self._has_spoken = True
        # While a coroutine waits, the thread's stack shows only the event loop.
        if task is not None and sys.modules["asyncio"].current_task(task.get_loop()) is None:
            lines = [
                f'  File "{frame.f_code.co_filename}", line {frame.f_lineno} in {frame.f_code.co_name}\n'
                for frame in _awaiting(task.get_coro())
            ]
            with contextlib.suppress(OSError):
                os.write(
                    self._descriptor, TASK_STACK + "".join(lines[::-1]).encode("ascii", "backslashreplace")
                )
        if self._unwinder is None:
            os._exit(1)
        self._unwinder.unwind()


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
