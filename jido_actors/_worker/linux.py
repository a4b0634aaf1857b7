"""The calls that only Linux has. Elsewhere each does the nearest thing, and a guarantee is lost."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import sys
from typing import Any

IS_LINUX = sys.platform == "linux"
# The `poll` event for a peer that will send no more.
HUNG_UP: int = getattr(select, "POLLRDHUP", select.POLLHUP)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int) -> None:
    if IS_LINUX:
        _libc().prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, so that none can get away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def open_process(pid: int) -> int | None:
    """A descriptor that means this process even after its id is reused, and is readable once it has ended."""
    return os.pidfd_open(pid) if IS_LINUX else None


def send_signal(pid: int, descriptor: int | None, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        if descriptor is None:
            os.kill(pid, number)
        else:
            signal.pidfd_send_signal(descriptor, number)


def has_ended(descriptor: int | None) -> bool:
    if descriptor is None:
        return False
    watch = select.poll()
    watch.register(descriptor, select.POLLIN)
    return bool(watch.poll(0))


def children(pid: int) -> list[int]:
    """The children of a process that has one thread."""
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as listing:
            return [int(child) for child in listing.read().split()]
    except FileNotFoundError:  # The kernel lacks that file, so every process must be looked at.
        import psutil

        return [child.pid for child in psutil.Process(pid).children()]


def open_descriptors() -> set[int]:
    listed = map(int, os.listdir("/proc/self/fd" if IS_LINUX else "/dev/fd"))
    return {descriptor for descriptor in listed if _is_open(descriptor)}  # The listing's own is gone.


def _is_open(descriptor: int) -> bool:
    try:
        os.get_inheritable(descriptor)
    except OSError:
        return False
    return True
