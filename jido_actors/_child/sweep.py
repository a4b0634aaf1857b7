"""Finding a worker's processes, and killing whatever a dead process left behind."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Container

from jido_actors._platform import procfs
from jido_actors._platform.processes import kill_group

_LONGEST_PAUSE = 0.01


def worker_processes(reaper: int) -> dict[int, list[int]]:
    """The worker of this reaper and all that it started, orphans included, each with its threads."""
    return {pid: threads for pid, threads in procfs.family(reaper).items() if _has_left_session(pid, reaper)}


def _has_left_session(pid: int, reaper: int) -> bool:
    """A worker begins a session, and there is no way back. So this tells its processes from the reaper's."""
    try:
        return os.getsid(pid) != os.getsid(reaper)
    except ProcessLookupError:
        return False


def sweep(spared: Container[int | None] = (), patience: float = 1.0) -> bool:
    """Kill and reap this process's children, then the orphans that they leave it, until none is left.

    Returns whether none is. It does not wait for a child that it may not signal, such as `sudo`. For one
    that is killed but stuck in the kernel, it waits `patience` seconds. It needs `adopt_orphans`.
    """
    until, pause = time.monotonic() + patience, 50e-6
    while True:
        children = [pid for pid in procfs.children(os.getpid()) if pid not in spared]
        killed = [pid for pid in children if _kill(pid)]
        reaped = [pid for pid in children if _reap(pid)]
        if not (killed or reaped) or time.monotonic() >= until:
            return not children
        if not reaped:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)


def _reap(pid: int) -> bool:
    """Whether this child has ended. It never waits."""
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _kill(pid: int) -> bool:
    try:
        # A whole group dies at once, so that its members cannot fork faster than we kill.
        if (group := os.getpgid(pid)) != os.getpgrp():
            kill_group(group)
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        return False
    except PermissionError:
        for descendant in procfs.family(pid):  # They will not be orphaned, so they would never come to us.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(descendant, signal.SIGKILL)
        return False
    return True
