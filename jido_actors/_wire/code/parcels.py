"""Pickles as the host hands them to the transport, and as a worker gets them."""

from __future__ import annotations

import io
import itertools
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jido_actors._wire.frames import LARGE, Buffer

# A layout has one of these letters for each buffer that travels beside a pickle.
BYTES, WRITABLE = "b", "w"

# A pickle in a frame: its bytes; or its layout, if it travels as blobs; or the id of its `Definition`.
Field = bytes | str | int


class Packed(NamedTuple):
    """A pickle, with its large buffers apart so that nobody copies them."""

    data: bytes
    buffers: Sequence[Buffer] = ()
    layout: str = ""

    @property
    def size(self) -> int:
        return len(self.data) + sum(map(len, self.buffers))

    def to_field(self, blobs: list[Buffer]) -> Field:
        if not self.buffers and len(self.data) < LARGE:
            return self.data
        blobs += [self.data, *self.buffers]
        return self.layout


class Received(NamedTuple):
    """A `Packed` in a worker."""

    data: bytes
    buffers: Sequence[io.BytesIO] = ()
    layout: str = ""

    def opened(self, copy: bool) -> list[Buffer | bytearray]:
        """The buffers as `pickle` takes them. Without `copy`, a loaded array is a view of one."""
        return [
            buffer.getvalue()
            if kind == BYTES
            else bytearray(buffer.getvalue())
            if copy
            else buffer.getbuffer()
            for kind, buffer in zip(self.layout, self.buffers, strict=True)
        ]

    def load_copy(self) -> Any:
        return pickle.loads(self.data, buffers=self.opened(copy=True))


def from_field(field: bytes | str, blobs: Iterator[io.BytesIO]) -> Received:
    if isinstance(field, bytes):
        return Received(field)
    return Received(next(blobs).getvalue(), list(itertools.islice(blobs, len(field))), field)


class Definition:
    """Something that each worker is sent once, and keeps for as long as the host keeps this object."""

    __slots__ = ("__weakref__", "id", "needs", "packed")

    def __init__(self, packed: Packed, needs: Iterable[Definition] = (), id: int = 0) -> None:
        # At random, since a worker may pass the host's ids on to workers of its own, among its own ids.
        self.id = id or int.from_bytes(os.urandom(8)) >> 1
        self.packed = packed
        self.needs = tuple(needs)  # Those that its pickle refers to. They form no cycle.
