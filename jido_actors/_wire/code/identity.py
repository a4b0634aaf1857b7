"""Knowing an object again, here and in another process, without keeping it alive."""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from typing import Any, Generic, TypeVar

V = TypeVar("V")


class _Numbers:
    """Numbers that no other process uses, since sealed code brings one worker's numbers to another."""

    def __init__(self) -> None:
        self.restart()
        os.register_at_fork(after_in_child=self.restart)

    def restart(self) -> None:
        self._salt = int.from_bytes(os.urandom(8)) >> 2
        self.fresh = itertools.count(self._salt).__next__

    def of_address(self, obj: object) -> int:
        """For what cannot be weakly referenced. Once `obj` is gone, another object may get its number."""
        return id(obj) ^ self._salt


numbers = _Numbers()


class Notes(Generic[V]):
    """A note on each of some objects, by identity. A note goes with its object, and must not refer to it."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[V, weakref.ref[Any]]] = {}

    def get(self, obj: object) -> V | None:
        found = self.by_id.get(id(obj))
        return None if found is None else found[0]

    def put(self, obj: object, note: V) -> V:
        self.by_id[id(obj)] = self._entry(obj, note)
        return note

    def setdefault(self, obj: object, note: V) -> V:
        return self.by_id.setdefault(id(obj), self._entry(obj, note))[0]

    def _entry(self, obj: object, note: V) -> tuple[V, weakref.ref[Any]]:
        # The callback runs no Python code, in which a KeyboardInterrupt would be lost.
        return note, weakref.ref(obj, functools.partial(self.by_id.pop, id(obj)))


keys: Notes[int] = Notes()


def key_of(obj: object) -> int:
    """The number that stands for `obj` in every process that it travels to."""
    return keys.get(obj) or keys.setdefault(obj, numbers.fresh())
