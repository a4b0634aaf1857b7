"""A worker's parent. It adopts the worker's orphans, reaps them as they end, and kills the rest at the end.

The worker cannot do that for itself: waiting for any child would steal the exit statuses that an Action is
waiting for. Nor can the template, which could not tell whose orphan a process is.

A reaper sends its template `[SPAWNED, pid]` and later `[EXITED, code]`, or only `[REFUSED, text]`.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable

from jido_actors._child.fork_hooks import fork_hooks
from jido_actors._child.loop import Loop, leave
from jido_actors._child.shared_memory import Tracker
from jido_actors._child.sweep import sweep
from jido_actors._platform import prctl, processes
from jido_actors._platform.descriptors import close_all_but
from jido_actors._wire import control

_FORKING = multiprocessing.get_context("fork")  # So that libraries know a worker for a child process.


class Reaper:
    def __init__(self, template: socket.socket, kept: set[int]) -> None:
        """`kept` are the other descriptors that it holds on to, once the worker has been forked."""
        self._template = template
        self._kept = kept
        self._can_sweep = prctl.adopt_orphans()  # If not, the worker's process group is all there is to kill.
        self._pid = 0
        self._code: int | None = None  # Set once the worker has been reaped.

    def run(self, work: Callable[[int], object]) -> None:
        """Fork a worker that calls `work` with the pipe to the `Tracker`, and return when all is dead."""
        fork_hooks.pause()
        signal.set_wakeup_fd(-1)  # It is the template's.
        try:
            tracker = Tracker()
            worker = _FORKING.Process(target=_start, args=(work, tracker.inlet), name="jido-worker")
            worker.start()
        except OSError as failure:
            control.send(self._template, [control.REFUSED, str(failure)])
            return
        assert worker.pid is not None
        self._pid = worker.pid
        try:
            close_all_but({0, 1, 2, self._template.fileno(), tracker.outlet, *self._kept})
            self._announce()
            self._wait(tracker)
        except (EOFError, ConnectionError):
            pass  # The worker has ended, or the template has.
        finally:
            self._kill_all(tracker)
        control.send(self._template, [control.EXITED, self._code])

    def _announce(self) -> None:
        pidfd = processes.open_process(self._pid)  # Only a parent knows that the id has not been reused.
        control.send(self._template, [control.SPAWNED, self._pid], None if pidfd is None else [pidfd])

    def _wait(self, tracker: Tracker) -> None:
        loop = Loop()
        loop.watch(self._template.fileno(), leave)
        loop.watch_children(self._reap)
        tracker.start_when_needed(loop)
        self._reap()  # It may have ended before we listened.
        loop.run()

    def _reap(self) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                self._code = os.waitstatus_to_exitcode(ended[1])
                leave()

    def _kill_all(self, tracker: Tracker) -> None:
        if self._code is None:
            with contextlib.suppress(PermissionError):
                os.kill(self._pid, signal.SIGKILL)  # A new one has no group of its own yet.
        processes.kill_group(self._pid)
        if self._can_sweep:
            sweep(spared={tracker.pid})
        tracker.finish()


def _start(work: Callable[[int], object], tracker: int) -> None:
    prctl.die_with_parent()
    prctl.die_first()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    work(tracker)
