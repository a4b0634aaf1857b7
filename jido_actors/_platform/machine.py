"""The machine's cores and clock."""

from __future__ import annotations

import os
import time


def usable_cores() -> int:
    """Those that this process may run on, or all of them where the system does not say."""
    try:
        return len(os.sched_getaffinity(0))
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def uptime() -> float:
    """Seconds on a clock that never goes back and, unlike `time.monotonic`, runs while the machine sleeps."""
    # On macOS, it is CLOCK_MONOTONIC that does so.
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
