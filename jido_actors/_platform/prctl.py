"""What a process asks the kernel to do when its relatives die, or memory runs out."""

from __future__ import annotations

import contextlib
import os
import signal

from jido_actors._platform.libc import IS_LINUX, libc

_PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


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
