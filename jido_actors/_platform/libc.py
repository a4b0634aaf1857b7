"""Calls into the C library, for what Python does not wrap."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import sys
from typing import Any

IS_LINUX = sys.platform == "linux"

# Since Linux 5.1 a new call has one number on all processors, except that these two add an offset.
_NUMBERS = {"pidfd_send_signal": 424, "pidfd_open": 434, "close_range": 436}
_NUMBERED_OTHERWISE = ("alpha", "mips")


@functools.cache
def libc() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a call to `libc`. Raises `OSError` if that failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call(name: str, *arguments: object) -> int:
    """Call a function of the C library. Raises `OSError`, with `ENOSYS` if there is no such function."""
    try:
        function = getattr(libc(), name)
    except AttributeError:
        raise _no_such_call() from None
    return checked(function(*arguments))


def syscall(name: str, *arguments: int) -> int:
    """Make a Linux system call. Raises `OSError`, with `ENOSYS` where there is no such call.

    A Python that was built against old headers, as conda-forge's is, lacks calls that the kernel has.
    """
    if not IS_LINUX or os.uname().machine.startswith(_NUMBERED_OTHERWISE):
        raise _no_such_call()
    return call("syscall", _NUMBERS[name], *arguments)


def _no_such_call() -> OSError:
    return OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
