"""A request as plain data, and back. A node gets each definition once, and keeps it as long as the driver."""

from __future__ import annotations

import dataclasses
import io
import weakref
from collections.abc import Iterable
from typing import Any

from jido_actors._supervisor.request import Request
from jido_actors._wire.ambient import Ambient, capture
from jido_actors._wire.code import Definition, Library, Packed, pack

Cargo = tuple[Any, ...]


class Stower:
    """The driver's end. It remembers what one node has been told."""

    def __init__(self) -> None:
        self._ambient: tuple[Packed, ...] | None = None
        self._known: dict[int, weakref.ref[Definition]] = {}
        self._dropped: list[int] = []

    def stow(self, request: Request) -> Cargo:
        new: list[Any] = []
        ambient = None
        if request.ambient is not self._ambient:
            state, *types = self._ambient = request.ambient
            ambient = _portable(state), [self._parcel(packed, new) for packed in types]
        needs = self._define(request.needs, new)
        plain = request._replace(blobs=list(map(bytes, request.blobs)), needs=(), ambient=())
        return tuple(plain), needs, ambient, new, self._take_dropped()

    def stow_packed(self, packed: Packed) -> Cargo:
        new: list[Any] = []
        return self._parcel(packed, new), new

    def _parcel(self, packed: Packed | Definition, new: list[Any]) -> Cargo:
        return packed.data, list(map(bytes, packed.buffers)), self._define(packed.needs, new)

    def _define(self, needs: Iterable[Definition], new: list[Any]) -> list[int]:
        missing = list(needs)
        ids = [need.id for need in missing]
        while missing:
            each = missing.pop()
            if each.id not in self._known:
                self._known[each.id] = self._watch(each)
                new.append((each.id, each.data, list(map(bytes, each.buffers)), [n.id for n in each.needs]))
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


def _portable(state: Packed) -> Cargo:
    """The driver's directory and environment, with any secret in it, stay on the driver's machine."""
    host = Ambient(*Library().load(state.data, [io.BytesIO(buffer) for buffer in state.buffers]))
    return host.path, host.log_levels, host.log_floor


class Unloader:
    """The node's end. It opens nothing that the driver packed."""

    def __init__(self) -> None:
        self._here = capture()
        self._ambient: tuple[Packed, ...] = ()
        self._definitions: dict[int, Definition] = {}

    def unload(self, cargo: Cargo) -> Request:
        plain, needs, ambient, new, dropped = cargo
        self._define(new)
        if ambient is not None:
            state, types = ambient
            self._ambient = (self._state(*state), *(self._packed(*parcel) for parcel in types))
        for its_id in dropped:
            del self._definitions[its_id]
        return Request(*plain)._replace(needs=self._find(needs), ambient=self._ambient)

    def unload_packed(self, cargo: Cargo) -> Packed:
        parcel, new = cargo
        self._define(new)
        return self._packed(*parcel)

    def _state(self, path: list[str], log_levels: dict[str, int], log_floor: int) -> Packed:
        # The driver's path comes last: it finds code on a shared disk, and hides nothing installed here.
        path = [*self._here.path, *(entry for entry in path if entry not in self._here.path)]
        state = dataclasses.replace(self._here, path=path, log_levels=log_levels, log_floor=log_floor)
        return pack((state.directory, state.environment, state.path, state.log_levels, state.log_floor))

    def _define(self, new: list[Any]) -> None:
        for its_id, data, buffers, _ in new:
            copy = self._definitions[its_id] = Definition.__new__(Definition)
            copy.id, copy.data, copy.buffers = its_id, data, buffers
            copy.size = len(data) + sum(map(len, buffers))
        for its_id, _, _, needs in new:
            self._definitions[its_id].needs = self._find(needs)

    def _packed(self, data: bytes, buffers: list[bytes], needs: list[int]) -> Packed:
        return Packed(data, buffers, self._find(needs))

    def _find(self, ids: list[int]) -> tuple[Definition, ...]:
        return tuple([self._definitions[its_id] for its_id in ids])
