"""POSIX timers on another process's processor time."""

from __future__ import annotations

import struct

from jido_actors._platform.libc import IS_LINUX, call


class ProcessorTimer:
    """Signals this process when another has used some processor time. An idle one costs no wake-up."""

    def __init__(self, pid: int, number: int) -> None:
        import ctypes

        clock, self._timer = ctypes.c_int(), ctypes.c_void_p()
        event = struct.pack("Pii", 0, number, 0).ljust(64, b"\0")  # Linux's `struct sigevent`.
        self._exists = (
            IS_LINUX
            and _succeeds("clock_getcpuclockid", pid, ctypes.byref(clock))
            and _succeeds("timer_create", clock, event, ctypes.byref(self._timer))
        )

    def ring_after(self, seconds: float) -> bool:
        """False if it will not ring: the system has no such timers, or this user has used them up."""
        once = struct.pack("4l", 0, 0, 0, int(seconds * 1e9))
        return self._exists and _succeeds("timer_settime", self._timer, 0, once, None)

    def has_rung(self) -> bool:
        import ctypes

        left = (ctypes.c_long * 4)()
        return self._exists and _succeeds("timer_gettime", self._timer, left) and not any(left)

    def close(self) -> None:
        if self._exists:
            _succeeds("timer_delete", self._timer)


def _succeeds(function: str, *arguments: object) -> bool:
    try:
        return call(function, *arguments) == 0
    except OSError:
        return False
