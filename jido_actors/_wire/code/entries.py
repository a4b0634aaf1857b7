"""In a worker: the `Definition`s that the host has sent."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from jido_actors._wire.code.parcels import Received


class Entry:
    """It holds the entries that it needs, so the host's forgetting those cannot break it."""

    __slots__ = ("__weakref__", "kept", "needs", "received")

    def __init__(self, received: Received, needs: Iterable[int]) -> None:
        self.received = received
        self.needs = [entries[need] for need in needs]
        self.kept: Any = None  # What is to last for as long as this entry does.


entries: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()
_wanted: dict[int, Entry] = {}


def define(id: int, received: Received, needs: Iterable[int]) -> None:
    """Keep a definition. Those that it needs have come already. Nothing in it is loaded yet."""
    _wanted[id] = entries[id] = Entry(received, needs)


def forget(ids: Iterable[int]) -> None:
    for id in ids:
        del _wanted[id]
