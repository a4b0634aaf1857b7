"""A worker's parent. It adopts the worker's orphans, reaps them as they end, and kills the rest at the end.

The worker cannot do that for itself: waiting for any child would steal the exit statuses that an Action is
waiting for. Nor can the template, which could not tell whose orphan a process is.

A reaper has one worker at a time. It can then start another, which saves a fork when one is replaced.

template to reaper    SPAWN folder           with the worker's descriptors; the folder is a sandbox's
reaper to template    SPAWNED pid            with a pidfd, if the system has them
                      REFUSED text
                      EXITED code is_clean   if it is not clean, a process may be left, and the reaper exits
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from jido_actors._child import forks, signals
from jido_actors._child.fork_hooks import fork_hooks
from jido_actors._child.loop import PollLoop, leave
from jido_actors._child.shared_memory import SegmentTracker
from jido_actors._child.sweep import sweep
from jido_actors._platform import prctl, processes
from jido_actors._wire import control


class Descriptors(NamedTuple):
    """Those that come with SPAWN."""

    connection: int
    tickets: int
    credits: int
    stdout: int
    stderr: int

    @classmethod
    def of(cls, received: list[int]) -> Descriptors:
        if len(received) < len(cls._fields):  # The receiver had no room for them.
            raise OSError("too many open files")
        return cls(*received)


# What a worker runs. It gets its descriptors, its sandbox's folder, and the pipe to the `SegmentTracker`.
Work = Callable[[Descriptors, str, int], object]


class Reaper:
    def __init__(self, template: socket.socket, work: Work) -> None:
        fork_hooks.pause()
        self._template = template
        self._work = work
        self._can_sweep = prctl.adopt_orphans()  # If not, the worker's process group is all there is to kill.
        self._loop = PollLoop()
        self._loop.watch(template.fileno(), leave)  # While there is a worker, it can only be hanging up.
        self._loop.watch_children(self._reap)
        self._pid = 0
        self._code: int | None = None  # Set once the worker has been reaped.

    def serve(self) -> None:
        """Raises `EOFError` or `ConnectionError` when the template hangs up, once all is dead."""
        is_clean = True
        while is_clean:
            (_, folder), descriptors = control.receive(self._template)
            try:
                tracker = self._fork(descriptors, folder)
            except OSError as failure:
                control.send(self._template, [control.REFUSED, str(failure)])
                continue
            try:
                self._announce()
                tracker.start_when_needed()
                self._loop.run()
            except (EOFError, ConnectionError):
                pass  # The worker has ended, or is to be killed.
            finally:
                is_clean = self._kill_all(tracker)
            control.send(self._template, [control.EXITED, self._code, is_clean])

    def _fork(self, descriptors: list[int], folder: str) -> SegmentTracker:
        try:
            given, tracker = Descriptors.of(descriptors), SegmentTracker(self._loop)
            descriptors.append(tracker.inlet)
            try:
                self._pid, self._code = forks.fork(), None
            except OSError:
                tracker.close()
                raise
            if self._pid == 0:
                self._become_worker(given, folder, tracker.inlet)
            return tracker
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _become_worker(self, given: Descriptors, folder: str, tracker: int) -> NoReturn:
        try:
            prctl.die_with_parent()
            prctl.die_first()
            os.setsid()
            signal.set_wakeup_fd(-1)
            signals.forget_children()
            # So that libraries know it for a child process. `start` would fork, and expect to reap it.
            process: Any = multiprocessing.get_context("fork").Process(
                target=self._work, args=(given, folder, tracker), name="jido-worker"
            )
            process._bootstrap()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _announce(self) -> None:
        pidfd = processes.open_process(self._pid)  # Only a parent knows that the id has not been reused.
        control.send(self._template, [control.SPAWNED, self._pid], None if pidfd is None else [pidfd])
        if pidfd is not None:
            os.close(pidfd)

    def _reap(self) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                self._code = os.waitstatus_to_exitcode(ended[1])
                leave()

    def _kill_all(self, tracker: SegmentTracker) -> bool:
        """Returns whether nothing is left."""
        if self._code is None:
            with contextlib.suppress(PermissionError):
                os.kill(self._pid, signal.SIGKILL)  # A new one has no group of its own yet.
        processes.kill_group(self._pid)
        is_swept = not self._can_sweep or sweep(spared={tracker.pid})
        tracker.finish()
        return is_swept and self._code is not None and tracker.pid is None
