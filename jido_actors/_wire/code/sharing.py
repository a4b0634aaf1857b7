"""Notices the large values that the calls of one execution have in common, and stores each of them once."""

from __future__ import annotations

from typing import Any

from jido_actors._action.shared import Shared
from jido_actors._wire.code.pickler import CODE_TYPES
from jido_actors._wire.code.stored import Stored, store

WORTH_SHARING = 16 * 1024
_MOST_VALUES = 64
_MOST_BYTES = 32 * 2**20
_ALWAYS_KEPT = 3  # However large they are.
_NUMBERS = frozenset({type(None), bool, int, float})
_SEQUENCES = (list, tuple, set, frozenset)


class SharedValues:
    """An execution owns its values, and changes none of them. So the same object is the same value."""

    def __init__(self, borrow: bool) -> None:
        self._borrow = borrow
        # By id, least recently used first. Each holds its value, so that the id stays that value's.
        self._stored: dict[int, tuple[Any, Stored]] = {}
        self._suspects: dict[int, Any] = {}  # Values of the latest input that was larger than it looked.
        self._size = 0

    def lean(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        """The mapping, with a stand-in for each large value."""
        lean = mapping
        for key, value in mapping.items():
            kind = type(value)
            if kind in _NUMBERS or (kind is str and len(value) < WORTH_SHARING):
                continue
            if id(value) in self._stored or id(value) in self._suspects or _size(value, 3) >= WORTH_SHARING:
                if lean is mapping:
                    lean = mapping.copy()
                lean[key] = self._store(value, len(mapping))
        return lean

    def suspect(self, lean: dict[Any, Any]) -> None:
        """This mapping's pickle was large after all. If one of its values comes again, it is stored."""
        apart = (*_NUMBERS, str, bytes, *CODE_TYPES, Shared, Stored)
        self._suspects = {id(value): value for value in lean.values() if not issubclass(type(value), apart)}

    def _store(self, value: Any, neighbours: int) -> Stored:
        found = self._stored.pop(id(value), None)
        if found is None:
            found = value, store(value, self._borrow)
            self._size += found[1].definition.packed.size
        self._stored[id(value)] = found
        while len(self._stored) > neighbours + _ALWAYS_KEPT and (
            self._size > _MOST_BYTES or len(self._stored) > _MOST_VALUES
        ):
            self._size -= self._stored.pop(next(iter(self._stored)))[1].definition.packed.size
        return found[1]


def _size(value: Any, depth: int) -> int:
    """Roughly the size of the pickle, taking a collection's first item as typical. A miss only costs time."""
    kind = type(value)
    if kind is str or kind is bytes or kind is bytearray:
        return len(value) + 2
    if kind is dict or kind in _SEQUENCES:
        if not (value and depth):
            return 8 * len(value)
        return len(value) * _size(next(iter(value.values() if kind is dict else value)), depth - 1)
    return value.nbytes if kind.__name__ == "ndarray" else 8
