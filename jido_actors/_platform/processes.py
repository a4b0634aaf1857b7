"""Signalling another process, and seeing it end. Without Linux's process descriptors, its id must do."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import signal
import sys

from jido_actors._platform import procfs
from jido_actors._platform.libc import syscall

# A signal that applications and service managers do not use, if the system has real-time signals.
SPARE_SIGNAL: int = getattr(signal, "SIGRTMAX", signal.SIGUSR2)

# What an old kernel says, and what a container's seccomp profile says to a call that it does not know.
_UNAVAILABLE = (errno.ENOSYS, errno.ENODEV, errno.EPERM, errno.EACCES)


def open_process(pid: int) -> int | None:
    """A descriptor that means this process even after its id is reused, and is readable once it has ended.

    `None` if the system has none to give. Where it has, a process that is gone raises `ProcessLookupError`.
    """
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else syscall("pidfd_open", pid, 0)
    except OSError as failure:
        if failure.errno in _UNAVAILABLE:
            return None
        raise


def send_signal(pid: int, descriptor: int | None, number: int) -> None:
    """`descriptor` is what `open_process` gave. A process that has ended is no error."""
    with contextlib.suppress(ProcessLookupError):
        if descriptor is None or not _signal_by_descriptor(descriptor, number):
            os.kill(pid, number)


def _signal_by_descriptor(descriptor: int, number: int) -> bool:
    try:
        if hasattr(signal, "pidfd_send_signal"):
            signal.pidfd_send_signal(descriptor, number)
        else:
            syscall("pidfd_send_signal", descriptor, number, 0, 0)
    except OSError as failure:
        if failure.errno in _UNAVAILABLE:
            return False
        raise
    return True


def kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(group, signal.SIGKILL)


def can_signal_by_descriptor() -> bool:
    try:
        descriptor = open_process(os.getpid())
    except OSError:  # The call exists, but this process has too many files open just now.
        return True
    if descriptor is None:
        return False
    try:
        return _signal_by_descriptor(descriptor, 0)
    finally:
        os.close(descriptor)


def watch_exit(pid: int) -> int | None:
    """A descriptor that is readable once the process has ended. `None` means: keep asking `has_ended`.

    It may raise `ProcessLookupError`. A fork must not count on inheriting it.
    """
    if sys.platform != "linux":
        if hasattr(select, "kqueue"):
            with contextlib.closing(select.kqueue()) as queue:
                event = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
                queue.control([event], 0)
                return os.dup(queue.fileno())
    return open_process(pid)


def has_ended(pid: int, descriptor: int | None = None) -> bool:
    """True only if that is certain. It counts a process that its parent has not waited for yet."""
    if descriptor is not None:
        watch = select.poll()
        watch.register(descriptor, select.POLLIN)
        return bool(watch.poll(0))
    try:
        os.kill(pid, 0)
    except OSError as failure:
        return isinstance(failure, ProcessLookupError)
    return procfs.is_zombie(pid)
