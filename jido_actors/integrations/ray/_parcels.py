"""A parcel as plain data, and back. A node gets each definition once, and keeps it as long as the driver."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any

from jido_actors._pool.job import Parcel
from jido_actors._wire.ambient import Ambient, capture
from jido_actors._wire.code import Definition, Initializer, Packed
from jido_actors._wire.inventory import Inventory

Plain = tuple[Any, ...]


class ParcelWriter:
    """The driver's end. It remembers what one node has been told."""

    def __init__(self) -> None:
        self._ambient: Ambient | None = None
        self._inventory = Inventory()

    def write(self, parcel: Parcel) -> Plain:
        ambient = None
        if parcel.ambient is not self._ambient:
            self._ambient = parcel.ambient
            ambient = tuple(parcel.ambient.for_another_machine())
        left = None if parcel.deadline is None else parcel.deadline - monotonic()
        contents = parcel.name, parcel.message, list(map(bytes, parcel.blobs)), _ids(parcel.needs), ambient
        terms = parcel.size, parcel.kind, parcel.is_batch, left, parcel.limit, parcel.reports_start
        return (*contents, *terms), self._inventory.take_dropped(), self._define(parcel.needs)

    def write_initializer(self, initializer: Initializer) -> Plain:
        return plain_packed(initializer.packed), _ids(initializer.needs), self._define(initializer.needs)

    def _define(self, needs: Sequence[Definition]) -> list[Plain]:
        return [(new.id, plain_packed(new.packed), _ids(new.needs)) for new in self._inventory.add(needs)]


def _ids(needs: Sequence[Definition]) -> list[int]:
    return [need.id for need in needs]


def plain_packed(packed: Packed) -> Plain:
    return packed.data, list(map(bytes, packed.buffers)), packed.layout


class ParcelReader:
    """The node's end. It opens nothing that the driver packed."""

    def __init__(self) -> None:
        self._here = self._ambient = capture()
        self._definitions: dict[int, Definition] = {}

    def read(self, plain: Plain) -> Parcel:
        (name, message, blobs, needs, ambient, size, kind, is_batch, left, *limits), dropped, new = plain
        for id in dropped:
            del self._definitions[id]
        self._define(new)
        if ambient is not None:
            self._ambient = Ambient(*ambient).on_this_machine(self._here)
        deadline = None if left is None else monotonic() + left
        return Parcel(
            name, message, blobs, self._find(needs), self._ambient, size, kind, is_batch, deadline, *limits
        )

    def read_initializer(self, plain: Plain) -> Initializer:
        packed, needs, new = plain
        self._define(new)
        return Initializer(Packed(*packed), self._find(needs), ())

    def _define(self, new: list[Plain]) -> None:
        for id, packed, needs in new:
            self._definitions[id] = Definition(Packed(*packed), self._find(needs), id=id)

    def _find(self, ids: list[int]) -> tuple[Definition, ...]:
        return tuple([self._definitions[id] for id in ids])
