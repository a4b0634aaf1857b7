"""What Linux's `/proc` says about other processes."""

from __future__ import annotations

import contextlib
import os


def children(pid: int) -> list[int]:
    """The children of a process that has one thread."""
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as listing:
            return [int(child) for child in listing.read().split()]
    except FileNotFoundError:  # The kernel lacks that file, so every process must be looked at.
        import psutil

        return [child.pid for child in psutil.Process(pid).children()]


def family(pid: int) -> dict[int, list[int]]:
    """A process and its descendants, each with its threads."""
    found: dict[int, list[int]] = {}
    pending = [pid]
    while pending:
        pid = pending.pop()
        with contextlib.suppress(OSError):  # It has just ended.
            found[pid] = threads = [int(thread) for thread in os.listdir(f"/proc/{pid}/task")]
            for thread in threads:
                pending += map(int, read_proc(f"{pid}/task/{thread}/children").split())
    return found


def can_find_families() -> bool:
    return os.path.exists("/proc/thread-self/children")


def read_proc(path: str) -> bytes:
    """Empty if the process has ended, or may not be looked at."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as report:
            return report.read()
    except OSError:
        return b""
