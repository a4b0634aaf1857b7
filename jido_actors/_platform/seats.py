"""Places in shared memory that the kernel marks at the moment when the process in one dies.

Each is a robust mutex that its holder keeps locked. Every other sign of a death, such as SIGCHLD or a closed
socket, comes only once the process's memory has been freed, which takes milliseconds.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import sys
import threading
from collections.abc import Sequence

from jido_actors._platform.libc import IS_LINUX, libc

_SIZE = 64  # No C library has a larger `pthread_mutex_t`, or larger attributes for one.
_PROCESS_SHARED = _ROBUST = 1
_OWNER_DIED = 0x40  # The top byte of Linux's FUTEX_OWNER_DIED, in the word that held the thread's id.


class Seats:
    """Forks share them. Where the system has no robust mutexes, none can be taken."""

    def __init__(self, count: int) -> None:
        self._memory = mmap.mmap(-1, _SIZE * count)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._mutexes = [ctypes.c_void_p(start + _SIZE * seat) for seat in range(count)]
        self._marks = slice(0, 0)
        if not (IS_LINUX and self._make_mutexes() and self._find_marks()):
            self._mutexes = []

    def take(self, seat: int) -> bool:
        """It must be free or abandoned. This thread then has it until it leaves or dies."""
        result = libc().pthread_mutex_trylock(self._mutexes[seat])
        if result == errno.EOWNERDEAD:
            result = libc().pthread_mutex_consistent(self._mutexes[seat])
        return not result

    def take_any(self) -> int | None:
        return next(filter(self.take, range(len(self._mutexes))), None)

    def leave(self, seat: int) -> None:
        libc().pthread_mutex_unlock(self._mutexes[seat])

    def abandoned(self) -> Sequence[int]:
        """Those whose holders have died. It makes no system call."""
        if _OWNER_DIED not in self._memory[self._marks]:
            return ()
        return [seat for seat, mark in enumerate(self._memory[self._marks]) if mark == _OWNER_DIED]

    def _make_mutexes(self) -> bool:
        library, attributes = libc(), (ctypes.c_long * _SIZE)()
        return hasattr(library, "pthread_mutexattr_setrobust") and not (
            library.pthread_mutexattr_init(attributes)
            or library.pthread_mutexattr_setpshared(attributes, _PROCESS_SHARED)
            or library.pthread_mutexattr_setrobust(attributes, _ROBUST)
            or any(library.pthread_mutex_init(mutex, attributes) for mutex in self._mutexes)
        )

    def _find_marks(self) -> bool:
        """glibc and musl keep the kernel's word in different places. Locking a mutex shows where."""
        before = memoryview(self._memory[:_SIZE]).cast("I")
        if not self.take(0):
            return False
        after = memoryview(self._memory[:_SIZE]).cast("I")
        self.leave(0)
        for index, word in enumerate(after):
            if word == threading.get_native_id() != before[index]:
                self._marks = slice(4 * index + 3 * (sys.byteorder == "little"), None, _SIZE)
                return True
        return False
