"""POSIX timers on another process's processor time."""

from __future__ import annotations

import struct

from jido_actors._platform.libc import libc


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
