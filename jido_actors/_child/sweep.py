"""Killing whatever a dead process left behind."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Container

from jido_actors._platform import procfs
from jido_actors._platform.processes import kill_group


def sweep(spared: Container[int | None] = ()) -> None:
    """Kill and reap this process's children, then the orphans that they leave it, until none is left.

    It is for a process in which `adopt_orphans` has worked.
    """
    while strays := [pid for pid in procfs.children(os.getpid()) if pid not in spared]:
        for pid in strays:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                # A whole group dies at once, so that its members cannot fork faster than we kill.
                if (group := os.getpgid(pid)) != os.getpgrp():
                    kill_group(group)
                os.kill(pid, signal.SIGKILL)
        for pid in strays:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def kill_worker(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)  # A new one has no group of its own yet.
    kill_group(pid)
