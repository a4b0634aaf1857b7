"""Which definitions a worker, or a Ray node, has been sent. It keeps each for as long as the host does."""

from __future__ import annotations

import functools
import weakref
from collections import deque
from collections.abc import Iterable

from jido_actors._wire.code.parcels import Definition


class Inventory:
    def __init__(self) -> None:
        self._known: dict[int, weakref.ref[Definition]] = {}
        self.dropped: deque[int] = deque()  # Whichever thread drops a definition adds its id.

    def add(self, needs: Iterable[Definition]) -> list[Definition]:
        """Returns those of `needs`, and of their own needs, that are new. Each comes after what it needs."""
        known, new = self._known, []
        missing = [need for need in needs if need.id not in known]
        while missing:
            if earlier := [need for need in missing[-1].needs if need.id not in known]:
                missing += earlier
            elif (definition := missing.pop()).id not in known:
                known[definition.id] = weakref.ref(
                    definition, functools.partial(_note, self.dropped, definition.id)
                )
                new.append(definition)
        return new

    def take_dropped(self) -> list[int]:
        """The ids that the other side may now forget."""
        ids = [self.dropped.popleft() for _ in range(len(self.dropped))]
        for id in ids:
            del self._known[id]
        return ids

    def __len__(self) -> int:
        return len(self._known)


def _note(dropped: deque[int], id: int, _: object) -> None:
    dropped.append(id)
