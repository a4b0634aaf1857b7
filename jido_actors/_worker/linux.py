"""The calls that only Linux has. Elsewhere each does the nearest thing, and a guarantee is lost."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import struct
import sys
from typing import Any

IS_LINUX = sys.platform == "linux"
# The `poll` event for a peer that will send no more.
HUNG_UP: int = getattr(select, "POLLRDHUP", select.POLLHUP)

_PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


@functools.cache
def libc() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a call to `libc`. Raises `OSError` if that failed."""
    if result < 0:
        import ctypes

        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, value: int) -> None:
    if IS_LINUX:
        libc().prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent dies, so that none can get away."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def die_first() -> None:
    """Be what the kernel kills when the machine runs out of memory."""
    with contextlib.suppress(OSError):
        descriptor = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        try:
            os.write(descriptor, b"1000")
        finally:
            os.close(descriptor)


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


class ProcessorTimer:
    """Signals this process when another has used some processor time. An idle one costs no wake-up."""

    def __init__(self, pid: int, number: int) -> None:
        import ctypes

        clock, self._timer = ctypes.c_int(), ctypes.c_void_p()
        event = struct.pack("Pii", 0, number, 0).ljust(64, b"\0")
        self._exists = not (
            libc().clock_getcpuclockid(pid, ctypes.byref(clock))
            or libc().timer_create(clock, event, ctypes.byref(self._timer))
        )

    def ring_after(self, seconds: float) -> None:
        if self._exists:
            libc().timer_settime(self._timer, 0, struct.pack("4l", 0, 0, 0, int(seconds * 1e9)), None)

    def has_rung(self) -> bool:
        import ctypes

        left = (ctypes.c_long * 4)()
        return self._exists and not libc().timer_gettime(self._timer, left) and not any(left)

    def close(self) -> None:
        if self._exists:
            libc().timer_delete(self._timer)


def open_descriptors() -> set[int]:
    listed = map(int, os.listdir("/proc/self/fd" if IS_LINUX else "/dev/fd"))
    return {descriptor for descriptor in listed if _is_open(descriptor)}  # The listing's own is gone.


def _is_open(descriptor: int) -> bool:
    try:
        os.get_inheritable(descriptor)
    except OSError:
        return False
    return True
