"""Removing the named shared memory and semaphores of a worker that was killed.

`multiprocessing` reports each to a tracker process, which removes what is left when its pipe closes. A
tracker that the worker started would be killed along with the worker. So the worker is given a pipe to one
that belongs to its reaper.
"""

from __future__ import annotations

import contextlib
import os
import select
import sys
from multiprocessing import resource_tracker
from typing import Any

from jido_actors._child import forks
from jido_actors._child.loop import PollLoop, is_ready

_PATIENCE = 1.0
_SEGMENT = "shared_memory"  # The tracker's name for that kind of resource.


class SegmentTracker:
    """In a reaper. Few workers ever report anything, so the process starts at the first report."""

    def __init__(self, loop: PollLoop) -> None:
        self._loop = loop
        self._outlet, self.inlet = os.pipe()
        self.pid: int | None = None
        self._gone: int | None = None  # A pipe that reads as ended once the process has.

    def start_when_needed(self) -> None:
        def on_ready() -> None:
            self._loop.unwatch(self._outlet)
            self._start()

        self._loop.watch(self._outlet, on_ready)

    def finish(self) -> None:
        """Once the worker and its descendants are dead."""
        self._start()
        if self._gone is not None:
            is_ready(self._gone, select.POLLIN, _PATIENCE)
        self.close()

    def close(self) -> None:
        self._loop.unwatch(self._outlet)
        os.close(self._outlet)

    def _start(self) -> None:
        if self.pid is not None or not is_ready(self._outlet, select.POLLIN) & select.POLLIN:
            return
        with contextlib.suppress(OSError):  # There is no process to be had. `finish` tries again.
            gone, alive = os.pipe()
            self.pid = forks.fork()
            if self.pid == 0:
                try:
                    forks.close_inherited({0, 1, 2, self._outlet, alive})
                    resource_tracker.main(self._outlet)
                finally:
                    os._exit(0)
            os.close(alive)
            self._gone = gone


class Segments:
    """In a worker: keeps the tracker from removing shared memory that is not the worker's to remove.

    That is a segment which it only attached to, and one that a successful call made, and may have returned.
    """

    def __init__(self, tracker: int) -> None:
        self.created: set[str] = set()  # By the present call.
        posix: Any = sys.modules["_posixshmem"]  # `resource_tracker` has imported it.
        self._open, self._register = posix.shm_open, resource_tracker.register
        posix.shm_open, resource_tracker.register = self._noting_open, self._register_own
        # `multiprocessing` hands a tracker to its own children in the same way.
        resource_tracker._resource_tracker._fd = tracker  # type: ignore[attr-defined]

    def end_call(self, is_success: bool) -> None:
        while self.created:
            name = self.created.pop()
            if is_success:
                resource_tracker.unregister(name, _SEGMENT)

    def _noting_open(self, path: str, flags: int, mode: int = 0o777) -> int:
        descriptor: int = self._open(path, flags, mode)
        if flags & os.O_EXCL:
            self.created.add(path)
        return descriptor

    def _register_own(self, name: Any, rtype: str) -> None:
        if rtype != _SEGMENT or name in self.created:
            self._register(name, rtype)
