"""How one worker's failure stops a Map in the others, sooner than word could travel through the host.

A worker whose call fails adds that call's group. One that crashes cannot, so it says beforehand which group
its death would stop. Whoever next takes its seat adds that one.
"""

from __future__ import annotations

import functools
import mmap

from jido_actors._platform.seats import Seats

_SLOTS = 4096
_MOST_SEATS = 1024


class StoppedGroups:
    """The runs of Flows that have failed, in memory that all forks of a template share.

    A group may overwrite another's slot, and a worker may find no seat. The host alone then stops the group,
    a moment later.
    """

    def __init__(self, max_workers: int) -> None:
        count = min(max_workers, _MOST_SEATS)
        self._slots = _shared_numbers(_SLOTS)
        self._seats = Seats(count)
        self._stakes = _shared_numbers(count)  # The `stake` of each seat's holder.

    def add(self, group: int) -> None:
        self._slots[group % _SLOTS] = group

    @functools.cached_property
    def stake(self) -> memoryview:
        """In a worker: one number, which it sets to the group that its death would stop, or to 0."""
        if (seat := self._seats.take_any()) is None:
            return _shared_numbers(1)
        self._settle(seat)
        return self._stakes[seat : seat + 1]

    def has(self, group: int) -> bool:
        for seat in self._seats.abandoned():
            # A new worker may have taken the seat since, and be running a sound call of this group.
            if self._stakes[seat] == group and seat in self._seats.abandoned():
                return True
            if self._seats.take(seat):
                self._settle(seat)
                self._seats.leave(seat)
        return self._slots[group % _SLOTS] == group

    def _settle(self, seat: int) -> None:
        """Only for one that this worker has just taken, since a living holder could be writing to another."""
        if group := self._stakes[seat]:
            self.add(group)
            self._stakes[seat] = 0


def _shared_numbers(count: int) -> memoryview:
    return memoryview(mmap.mmap(-1, 8 * count)).cast("Q")
