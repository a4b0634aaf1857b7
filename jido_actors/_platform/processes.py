"""Signalling another process, and seeing it end."""

from __future__ import annotations

import contextlib
import os
import select
import signal

from jido_actors._platform.libc import IS_LINUX, syscall


def open_process(pid: int) -> int | None:
    """A descriptor that means this process even after its id is reused, and is readable once it has ended."""
    if not IS_LINUX:
        return None
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else syscall("pidfd_open", pid, 0)


def send_signal(pid: int, descriptor: int | None, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        if descriptor is None:
            os.kill(pid, number)
        elif hasattr(signal, "pidfd_send_signal"):
            signal.pidfd_send_signal(descriptor, number)
        else:
            syscall("pidfd_send_signal", descriptor, number, 0, 0)


def has_ended(descriptor: int | None) -> bool:
    if descriptor is None:
        return False
    watch = select.poll()
    watch.register(descriptor, select.POLLIN)
    return bool(watch.poll(0))
