"""Packing the many inputs of one execution, which often share large values."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from typing import Any

from jido_actors._action.shared import Shared
from jido_actors._wire.code.faults import PackError
from jido_actors._wire.code.kinds import CODE_TYPES
from jido_actors._wire.code.packing import finish, pack
from jido_actors._wire.code.parcels import Packed
from jido_actors._wire.code.pickler import Pickler, Stored, diagnose, store

_WORTH_SHARING = 16 * 1024
_MOST_VALUES = 64
_MOST_BYTES = 32 * 2**20
_ALWAYS_KEPT = 3  # However large they are.
_NUMBERS = frozenset({type(None), bool, int, float})
_ATOMS = _NUMBERS | {str, bytes}
_SEQUENCES = (list, tuple, set, frozenset)


class Packer:
    """Packs as `pack` does, but a large top-level value of a dict goes to each worker only once."""

    def __init__(self, borrow: bool = False) -> None:
        self._borrow = borrow
        # By id, least recently used first. Each holds its value, so that the id stays that value's.
        self._stored: dict[int, tuple[Any, Stored]] = {}
        self._suspects: dict[int, Any] = {}  # Values of the latest input that was larger than it looked.
        self._size = 0
        self._lock = threading.RLock()

    def pack(self, value: Any, root: str = "input") -> Packed:
        if type(value) is not dict:
            return pack(value, root=root, borrow=self._borrow)
        lean = self._lean(value, root)
        packed = pack(lean, root=root, borrow=self._borrow)
        if packed.buffers or len(packed.data) >= _WORTH_SHARING:
            self._suspect(lean)
        return packed

    def pack_each(self, inputs: Sequence[Any]) -> Packed:
        """A batch, whose items share nothing mutable once loaded. A `PackError` has the item's `index`."""
        if _are_flat(inputs):
            return pack(list(map(dict.copy, inputs)))  # Copied, since one dict may be there twice.
        pickler = Pickler()
        pickler.borrow = self._borrow
        chunks = pickler.chunks
        pickles, buffers, layouts = [], [], {}
        look = True  # What a batch shares is in every item, so most items need no look.
        for index, item in enumerate(inputs):
            try:
                lean = self._lean(item, "input") if look and type(item) is dict else item
                pickler.dump(lean)
            except Exception as error:
                raise _at(index, diagnose([("input", item)], error)) from error
            pickler.clear_memo()
            if len(chunks) == 1:
                data = chunks.pop()
            else:
                stream, own_buffers, layouts[index] = pickler.take()
                data = b"".join(stream)
                buffers += own_buffers
            pickles.append(data)
            look = lean is not item
            if len(data) >= _WORTH_SHARING or index in layouts:
                look = True
                self._suspect(lean)
        try:
            return finish(pickler, (list(map(len, pickles)), layouts), pickles, buffers)
        except PackError:  # It is in code that one of the items reaches.
            for index, item in enumerate(inputs):
                try:
                    pack(item, borrow=True)
                except PackError as error:
                    raise _at(index, error) from error.__cause__
            raise

    def _lean(self, mapping: dict[Any, Any], root: str) -> dict[Any, Any]:
        """The mapping, with a stand-in for each large value."""
        lean = mapping
        for key, value in mapping.items():
            kind = type(value)
            if kind in _NUMBERS or (kind is str and len(value) < _WORTH_SHARING):
                continue
            if id(value) in self._stored or id(value) in self._suspects or _looks_large(value):
                if lean is mapping:
                    lean = mapping.copy()
                lean[key] = self._store(value, f"{root}[{key!r}]", len(mapping))
        return lean

    def _store(self, value: Any, path: str, neighbours: int) -> Stored:
        with self._lock:
            found = self._stored.pop(id(value), None)
            if found is None:
                found = value, store(value, [(path, value)], self._borrow)
                self._size += found[1].definition.size
            self._stored[id(value)] = found
            while len(self._stored) > neighbours + _ALWAYS_KEPT and (
                self._size > _MOST_BYTES or len(self._stored) > _MOST_VALUES
            ):
                self._size -= self._stored.pop(next(iter(self._stored)))[1].definition.size
            return found[1]

    def _suspect(self, lean: Any) -> None:
        values = lean.values() if type(lean) is dict else ()
        apart = (*_ATOMS, *CODE_TYPES, Shared, Stored)
        self._suspects = {id(value): value for value in values if not issubclass(type(value), apart)}


def _at(index: int, error: PackError) -> PackError:
    error.index = index
    return error


def _are_flat(inputs: Sequence[Any]) -> bool:
    """Whether the inputs are dicts of immutable values, with nothing large in the first."""
    if set(map(type, inputs)) != {dict} or any(map(_looks_large, inputs[0].values())):
        return False
    return _ATOMS.issuperset(map(type, itertools.chain.from_iterable(map(dict.values, inputs))))


def _looks_large(value: Any) -> bool:
    return _guess_size(value, 3) >= _WORTH_SHARING


def _guess_size(value: Any, depth: int) -> int:
    """Roughly the size of the pickle, taking a collection's first item as typical."""
    kind = type(value)
    if kind is str or kind is bytes or kind is bytearray:
        return len(value) + 2
    if kind is dict or kind in _SEQUENCES:
        if not (value and depth):
            return 8 * len(value)
        return len(value) * _guess_size(next(iter(value.values() if kind is dict else value)), depth - 1)
    return value.nbytes if kind.__name__ == "ndarray" else 8
