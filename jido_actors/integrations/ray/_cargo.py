"""A request as plain data, and back. A node gets each definition once, and keeps it as long as the driver."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from jido_actors._pool.request import Request
from jido_actors._wire.ambient import Ambient, capture
from jido_actors._wire.code import Definition, Initializer, Packed

Cargo = tuple[Any, ...]


class Stower:
    """The driver's end. It remembers what one node has been told."""

    def __init__(self) -> None:
        self._ambient: Ambient | None = None
        self._known: dict[int, weakref.ref[Definition]] = {}
        self._dropped: list[int] = []

    def stow(self, request: Request) -> Cargo:
        new: list[Any] = []
        ambient = None
        if request.ambient is not self._ambient:
            self._ambient = request.ambient
            # The driver's directory and environment, with any secret in it, stay on the driver's machine.
            ambient = tuple(request.ambient._replace(directory="", environment={}))
        needs = self._define(request.needs, new)
        plain = request.fields, list(map(bytes, request.blobs)), request.size, request.kind, request.is_bulky
        return plain, needs, ambient, new, self._take_dropped()

    def stow_initializer(self, initializer: Initializer) -> Cargo:
        new: list[Any] = []
        return _plain(initializer.packed), self._define(initializer.needs, new), new

    def _define(self, needs: Iterable[Definition], new: list[Any]) -> list[int]:
        missing = list(needs)
        ids = [need.id for need in missing]
        while missing:
            each = missing.pop()
            if each.id not in self._known:
                self._known[each.id] = self._watch(each)
                new.append((each.id, _plain(each.packed), [need.id for need in each.needs]))
                missing += each.needs
        return ids

    def _watch(self, definition: Definition) -> weakref.ref[Definition]:
        dropped, its_id = self._dropped, definition.id
        return weakref.ref(definition, lambda _: dropped.append(its_id))

    def _take_dropped(self) -> list[int]:
        ids = [self._dropped.pop() for _ in range(len(self._dropped))]
        for its_id in ids:
            del self._known[its_id]
        return ids


def _plain(packed: Packed) -> Cargo:
    return packed.data, list(map(bytes, packed.buffers)), packed.layout


class Unloader:
    """The node's end. It opens nothing that the driver packed."""

    def __init__(self) -> None:
        self._here = self._ambient = capture()
        self._definitions: dict[int, Definition] = {}

    def unload(self, cargo: Cargo) -> Request:
        (fields, blobs, *rest), needs, ambient, new, dropped = cargo
        self._define(new)
        if ambient is not None:
            self._ambient = self._merged(Ambient(*ambient))
        for its_id in dropped:
            del self._definitions[its_id]
        return Request(fields, blobs, self._find(needs), self._ambient, *rest)

    def unload_initializer(self, cargo: Cargo) -> Initializer:
        packed, needs, new = cargo
        self._define(new)
        return Initializer(Packed(*packed), self._find(needs), ())

    def _merged(self, driver: Ambient) -> Ambient:
        here = self._here
        # The driver's path comes last: it finds code on a shared disk, and hides nothing installed here.
        path = [*here.path, *(entry for entry in driver.path if entry not in here.path)]
        return driver._replace(directory=here.directory, environment=here.environment, path=path)

    def _define(self, new: list[Any]) -> None:
        for its_id, packed, _ in new:
            self._definitions[its_id] = Definition(Packed(*packed), id=its_id)
        for its_id, _, needs in new:
            self._definitions[its_id].needs = self._find(needs)

    def _find(self, ids: list[int]) -> tuple[Definition, ...]:
        return tuple([self._definitions[its_id] for its_id in ids])
