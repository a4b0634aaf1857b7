"""Seeing a leak before it fails a call. A worker is replaced once it has used half the room that it had.

The room is measured after its first call, which may have loaded much that is meant to stay. So may a later
call: if one takes that half of the memory at a stroke, it is no slow leak, and the room is measured again.
"""

from __future__ import annotations

import os
import resource
import select
from time import monotonic

from jido_actors._child import memory
from jido_actors._child.sweep import worker_processes
from jido_actors._platform.descriptors import open_descriptors

_HIGHEST_DESCRIPTOR = 2**31 - 1
_SECONDS_TO_OPEN = 1e-7  # No system makes a descriptor in less.
_LONGEST_UNSEEN = 0.001


class Headroom:
    def __init__(self, memory_limit: int | None) -> None:
        # A new descriptor gets the lowest free number, so a high one is open only if all below it were. Two
        # are watched, since a file that each call opens and closes again can keep one number free.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = _HIGHEST_DESCRIPTOR if limit == resource.RLIM_INFINITY else min(limit, _HIGHEST_DESCRIPTOR)
        halfway = (len(open_descriptors()) + limit) // 2
        self._marks = select.poll()
        self._marks.register(halfway, 0)
        self._marks.register((halfway + limit) // 2, 0)
        self._all_closed = self._marks.poll(0)
        # In this time, calls could use at most half of those that are left at the first mark.
        self._between_polls = min((limit - halfway) // 2 * _SECONDS_TO_OPEN, _LONGEST_UNSEEN)
        self._next_poll = 0.0
        self._memory_limit = memory_limit
        # The memory in use when the room was measured, and at the last look.
        self._first_use = self._last_use = _memory_in_use(memory_limit) if memory_limit else 0
        self._next_look = 0.0

    def is_low(self) -> bool:
        if (now := monotonic()) >= self._next_poll:
            self._next_poll = now + self._between_polls
            if self._marks.poll(0) != self._all_closed:
                return True
        if self._memory_limit is None or now < self._next_look:
            return False
        half = (self._memory_limit - self._first_use) // 2
        use = _memory_in_use(self._first_use + half)
        if use - self._last_use > half:
            self._first_use = use = _memory_in_use(self._memory_limit)
        self._last_use = use
        room = (self._first_use + self._memory_limit) // 2 - use
        self._next_look = monotonic() + memory.time_to_fill(room)
        return room < 0


def _memory_in_use(limit: int) -> int:
    return memory.usage(worker_processes(os.getppid()), set(), limit)
