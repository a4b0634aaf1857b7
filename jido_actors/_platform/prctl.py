"""What a process asks Linux to do when its relatives die, or memory runs out.

gVisor and AWS Lambda refuse some of it. Each probe sets what is set already, so it changes nothing.
"""

from __future__ import annotations

import contextlib
import os
import signal

from jido_actors._platform import procfs
from jido_actors._platform.libc import call

_PR_SET_PDEATHSIG, _PR_GET_PDEATHSIG = 1, 2
PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_OOM_SCORE = "/proc/self/oom_score_adj"


def adopt_orphans() -> bool:
    """Become the parent of any descendant whose own parent dies, so that none can get away.

    Returns whether that worked.
    """
    # Orphans that it could not list would stay its zombies for ever.
    return procfs.is_mounted() and _prctl(PR_SET_CHILD_SUBREAPER, 1)


def can_adopt_orphans() -> bool:
    return procfs.is_mounted() and _can_set(PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def can_die_with_parent() -> bool:
    return _can_set(_PR_SET_PDEATHSIG, _PR_GET_PDEATHSIG)


def die_first() -> None:
    """Be what the kernel kills when the machine runs out of memory."""
    with contextlib.suppress(OSError):
        descriptor = os.open(_OOM_SCORE, os.O_WRONLY)
        try:
            os.write(descriptor, b"1000")
        finally:
            os.close(descriptor)


def can_die_first() -> bool:
    # Not "is writable": a host that has changed its user may not write its own, though its workers may.
    return os.path.exists(_OOM_SCORE) and not os.statvfs(_OOM_SCORE).f_flag & os.ST_RDONLY


def _prctl(option: int, value: object) -> bool:
    try:
        call("prctl", option, value, 0, 0, 0)
    except OSError:
        return False
    return True


def _can_set(setter: int, getter: int) -> bool:
    try:
        import ctypes
    except ImportError:
        return False
    present = ctypes.c_int()
    return _prctl(getter, ctypes.byref(present)) and _prctl(setter, present.value)
