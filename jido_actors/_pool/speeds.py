"""Which Actions were quick when they last ran. Only those are sent to a worker that has other work."""

from __future__ import annotations

QUICK_MICROSECONDS = 250
_MOST_KINDS = 4096


class Speeds:
    def __init__(self) -> None:
        self.quick: set[int] = set()

    def note(self, kind: int, is_quick: bool) -> None:
        if not is_quick:
            self.quick.discard(kind)
        elif kind not in self.quick:
            if len(self.quick) >= _MOST_KINDS:
                self.quick.clear()
            self.quick.add(kind)
