"""The template's answers to the system calls that a worker's filter refers to it.

It counts new processes and threads, since `RLIMIT_NPROC` does not bind root and counts all that a user runs.
It changes a file's mode, owner or times, if the worker may write to that file. Where Landlock is too old to
do so, it guards a file's length in the same way, and lets a signal through only to the worker's own family.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import struct
from collections.abc import Sequence
from time import monotonic

from jido_actors._child.loop import PollLoop, is_ready
from jido_actors._child.sweep import worker_processes
from jido_actors._platform import procfs
from jido_actors._platform.libc import checked, libc
from jido_actors._sandbox import syscalls
from jido_actors._sandbox.files import is_within

MOST_PROCESSES = 64
MOST_THREADS = 512  # In all of those processes together.
LARGEST_FILE = 1 << 30

_REQUEST = struct.Struct("QIIiIQ6Q")  # id, thread, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_RECEIVE, _SEND, _IS_WAITING = 0xC0502100, 0xC0182101, 0x40082102
_LET_THROUGH = 1
_WORD = struct.Struct("Q")
_SA_RESTART = 0x10000000
_CLONE_THREAD = 0x10000
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_ADDRESS = (1 << 62) - 1
_LONGEST_PATH = 4096
_BIRTH_SECONDS = 0.1  # For this long, a birth that was allowed may not show in /proc yet.
_REFERRED = (
    *syscalls.METADATA,
    *syscalls.BIRTHS,
    *syscalls.SIGNALLING,
    syscalls.SET_HANDLER,
    syscalls.TRUNCATE,
)
_NAMES = {syscalls.number_of(name): name for name in _REFERRED}


class Broker:
    """Serves one worker and its descendants."""

    def __init__(self, listener: int, reaper: int, writable: Sequence[str], loop: PollLoop) -> None:
        self._listener = listener
        self._reaper = reaper
        self._writable = writable
        self._loop = loop
        # Never less than the truth. They are counted afresh only when one reaches its limit.
        self._processes = self._threads = 1
        self._births: dict[int, tuple[float, bool]] = {}  # By thread: when, and whether of a process.
        loop.watch(listener, self._on_request)

    def close(self) -> None:
        self._loop.unwatch(self._listener)
        os.close(self._listener)

    def _on_request(self) -> None:
        events = is_ready(self._listener, select.POLLIN)
        if events & select.POLLHUP:
            self._loop.unwatch(self._listener)
        if not events & select.POLLIN:  # To receive now would block.
            return
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller has been killed.
            request = fcntl.ioctl(self._listener, _RECEIVE, bytes(_REQUEST.size))
            key, thread, _, call, _, _, *arguments = _REQUEST.unpack(request)
            fcntl.ioctl(
                self._listener, _SEND, _RESPONSE.pack(key, 0, *self._answer(key, thread, call, arguments))
            )

    def _answer(self, key: int, thread: int, call: int, arguments: list[int]) -> tuple[int, int]:
        name = _NAMES[call]
        if name == syscalls.SET_HANDLER:
            self._make_restarting(key, thread, arguments[1])
            return 0, _LET_THROUGH
        try:
            if name in syscalls.BIRTHS:
                self._admit(thread, arguments[0] if name == "clone" else 0)
                return 0, _LET_THROUGH
            if name in syscalls.SIGNALLING:
                self._check_recipient(_signed(arguments[0]))
                return 0, _LET_THROUGH
            self._change(thread, name, arguments)
        except OSError as refusal:
            return -(refusal.errno or errno.EPERM), 0
        except (OverflowError, ValueError):  # No argument of one worker's may end the template.
            return -errno.EINVAL, 0
        return 0, 0

    def _make_restarting(self, key: int, thread: int, action: int) -> None:
        """A handler for SIGCHLD without `SA_RESTART` would fail a `fork` that is waiting for our answer.

        A shell has one, and expects no such failure when one command of a pipeline ends just then.
        """
        place = (action & _ADDRESS) + _WORD.size  # The flags follow the handler.
        with contextlib.suppress(OSError, struct.error), open(f"/proc/{thread}/mem", "r+b", 0) as memory:
            (flags,) = _WORD.unpack(os.pread(memory.fileno(), _WORD.size, place))
            fcntl.ioctl(self._listener, _IS_WAITING, _WORD.pack(key))  # So that is still the caller's memory.
            os.pwrite(memory.fileno(), _WORD.pack(flags | _SA_RESTART), place)

    def _check_recipient(self, recipient: int) -> None:
        """It is a process or a thread; or 0, the caller's group; or -1, everybody; or another group, negated.

        The worker began a session, and no group spans two. So a group is all inside or all outside.
        """
        if recipient > 0:
            is_ours = self._is_inside(recipient)
        else:
            is_ours = recipient == 0 or (recipient != -1 and self._has_group(-recipient))
        if not is_ours:
            raise OSError(errno.EPERM, "")

    def _is_inside(self, pid: int) -> bool:
        """The reaper is the ancestor of all that is inside, but is itself outside."""
        return _descends(pid, self._reaper) and os.getsid(pid) != os.getsid(self._reaper)

    def _has_group(self, group: int) -> bool:
        """Raises `ProcessLookupError` if nobody has, as callers expect of a group that has ended."""
        # The leader comes first, since a search can miss a process while others end.
        with contextlib.suppress(ProcessLookupError):
            return self._is_inside(group)
        for pid in worker_processes(self._reaper):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == group:
                    return True
        os.killpg(group, 0)
        return False

    def _admit(self, thread: int, flags: int) -> None:
        if syscalls.leaves_family(flags):
            raise OSError(errno.EPERM, "")
        is_process = not flags & _CLONE_THREAD
        self._births.pop(thread, None)  # Its last one is over, since it asks again.
        if self._is_full(is_process):
            self._count()
        if self._is_full(is_process):
            raise OSError(errno.EAGAIN, "")
        self._processes += is_process
        self._threads += 1
        self._births[thread] = monotonic(), is_process

    def _is_full(self, is_process: bool) -> bool:
        return self._threads >= MOST_THREADS or (is_process and self._processes >= MOST_PROCESSES)

    def _count(self) -> None:
        since = monotonic() - _BIRTH_SECONDS
        family = worker_processes(self._reaper)
        alive = {thread for threads in family.values() for thread in threads}
        self._births = {
            key: birth for key, birth in self._births.items() if key in alive and birth[0] > since
        }
        self._processes = len(family) + sum(is_process for _, is_process in self._births.values())
        self._threads = len(alive) + len(self._births)

    def _change(self, thread: int, name: str, arguments: list[int]) -> None:
        folder, address, flags, (first, second, *_) = _as_call_at(name, arguments)
        # The file is opened first and judged by where it proves to be, so the worker cannot swap it.
        descriptor = _open(thread, folder, address, flags)
        try:
            handle = f"/proc/self/fd/{descriptor}"
            if not is_within(os.readlink(handle), self._writable):
                raise OSError(errno.EPERM, "")
            if "chmod" in name:
                os.chmod(handle, first & 0o1777)  # Never set-user-id.
            elif "chown" in name:
                os.chown(handle, _owner(first), _owner(second))
            elif name == syscalls.TRUNCATE:
                _truncate(handle, first)
            else:
                times = _read(thread, first, 32).ljust(32, b"\xff") if first else None
                checked(libc().utimensat(_AT_FDCWD, handle.encode(), times, 0))
        finally:
            os.close(descriptor)


def _descends(pid: int, ancestor: int) -> bool:
    """Whether a process or a thread is `ancestor` or below it. Raises `ProcessLookupError` if it is gone."""
    current, missed = pid, set()
    while current not in (ancestor, 0):
        # Split only at a newline, which is escaped in the name that a process gives itself.
        status = dict(
            line.partition(b":")[::2] for line in procfs.read_proc(f"{current}/status").split(b"\n")
        )
        if int(status.get(b"Tgid", 0)):
            process = int(status[b"Tgid"])
            current = int(status[b"PPid"]) if process == current else process
        elif current == pid:
            raise ProcessLookupError(errno.ESRCH, "")
        elif current in missed:  # It is there, but hidden from us, so it is none of the family.
            return False
        else:  # A forebear has just ended, and its children have a new parent.
            missed.add(current)
            current = pid
    return current == ancestor


def _truncate(path: str, length: int) -> None:
    if LARGEST_FILE < length < 1 << 63:  # The worker's limit does not bind the template.
        raise OSError(errno.EFBIG, "")
    os.truncate(path, length)


def _as_call_at(name: str, arguments: list[int]) -> tuple[int, int, int, list[int]]:
    """The directory, the address of the path, the flags, and the arguments that say what to change."""
    if name in ("fchmod", "fchown"):
        return _signed(arguments[0]), 0, 0, arguments[1:]
    if name in ("chmod", "chown", "lchown", syscalls.TRUNCATE):
        return _AT_FDCWD, arguments[0], _AT_SYMLINK_NOFOLLOW * (name == "lchown"), arguments[1:]
    flags = {"fchmodat": 0, "fchownat": arguments[4], "utimensat": arguments[3]}[name]
    return _signed(arguments[0]), arguments[1], flags, arguments[2:]


def _open(thread: int, folder: int, address: int, flags: int) -> int:
    start = f"/proc/{thread}/cwd" if folder == _AT_FDCWD else f"/proc/{thread}/fd/{folder}"
    path = os.fsdecode(_read(thread, address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""
    if not path:
        return os.open(start, os.O_PATH)
    if path.startswith("/proc/self/"):
        path = path.replace("self", str(thread), 1)
    return os.open(os.path.join(start, path), os.O_PATH | os.O_NOFOLLOW * bool(flags & _AT_SYMLINK_NOFOLLOW))


def _read(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address & _ADDRESS)


def _owner(argument: int) -> int:
    """A user's or a group's id has no sign, but Python writes "no change" as -1."""
    return -1 if _signed(argument) == -1 else argument & 0xFFFFFFFF


def _signed(argument: int) -> int:
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)
