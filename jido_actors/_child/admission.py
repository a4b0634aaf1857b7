"""How one worker's failure stops a Map in the others, sooner than word could travel through the host."""

from __future__ import annotations

import mmap

_SLOTS = 4096
_SLOT_RANGE = 1 << 64


class StoppedGroups:
    """The runs of Flows that have failed, in memory that all forks of a template share.

    A group may overwrite another's slot. The other is then stopped by the host alone, a moment later.
    """

    def __init__(self) -> None:
        self._slots = memoryview(mmap.mmap(-1, 8 * _SLOTS)).cast("Q")

    def add(self, group: int) -> None:
        self._slots[group % _SLOTS] = group % _SLOT_RANGE

    def __contains__(self, group: int) -> bool:
        return self._slots[group % _SLOTS] == group % _SLOT_RANGE
