"""This process's open descriptors."""

from __future__ import annotations

import os

from jido_actors._platform.libc import IS_LINUX


def open_descriptors() -> set[int]:
    listed = map(int, os.listdir("/proc/self/fd" if IS_LINUX else "/dev/fd"))
    return {descriptor for descriptor in listed if _is_open(descriptor)}  # The listing's own is gone.


def _is_open(descriptor: int) -> bool:
    try:
        os.get_inheritable(descriptor)
    except OSError:
        return False
    return True
