"""What the host hands to the transport, and what a worker keeps of it."""

from __future__ import annotations

import io
import marshal
import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jido_actors._action.shared import Shared, joined
from jido_actors._wire.code.identity import numbers

Buffer = bytes | memoryview

# A pickle's layout has one of these letters for each of its buffers.
BYTES, WRITABLE = "b", "w"
BARE_PICKLE = pickle.PROTO[0]  # Data that starts otherwise has a header.
_HEADER = b"H"


class Packed:
    """A value or a target, ready for any worker that has what it `needs`."""

    __slots__ = ("__weakref__", "buffers", "data", "needs")

    def __init__(
        self, data: bytes, buffers: Sequence[Buffer] = (), needs: tuple[Definition, ...] = ()
    ) -> None:
        self.data = data
        self.buffers = buffers
        self.needs = needs

    def __repr__(self) -> str:
        return f"<Packed: {len(self.data)} bytes, {len(self.buffers)} buffers, {len(self.needs)} needs>"


class Definition:
    """Something that a worker keeps between calls. Its `id` fits in 63 bits, and `needs` has no cycles."""

    __slots__ = ("__weakref__", "buffers", "data", "id", "needs", "size")

    def __init__(
        self,
        chunks: Iterable[Buffer],
        needs: Iterable[Definition] = (),
        buffers: Sequence[Buffer] = (),
        layout: str = "",
    ) -> None:
        self.id = numbers.fresh()
        self.needs = tuple(needs)
        self.data = with_header(([need.id for need in self.needs], layout), chunks)
        self.buffers = buffers
        self.size = len(self.data) + sum(map(len, buffers))

    def holds(self, payload: bytes) -> bool:
        return len(split_header(self.data)[1]) == len(payload) and self.data.endswith(payload)

    def __repr__(self) -> str:
        return f"<Definition {self.id}: {self.size} bytes>"


def with_header(header: Any, chunks: Iterable[Buffer] = ()) -> bytes:
    head = marshal.dumps(header, 2)  # Later versions give different bytes for different reference counts.
    return b"".join([_HEADER, len(head).to_bytes(8), head, *chunks])


def split_header(data: bytes) -> tuple[Any, memoryview]:
    end = 9 + int.from_bytes(data[1:9])
    return marshal.loads(data[9:end]), memoryview(data)[end:]


def opened(layout: str, buffers: Iterable[io.BytesIO], copy: bool = False) -> Iterator[Buffer | bytearray]:
    """Received buffers as a pickle takes them. With `copy`, they can be opened again."""
    for letter, buffer in zip(layout, buffers, strict=False):
        if letter == BYTES:
            yield buffer.getvalue()
        else:
            yield bytearray(buffer.getvalue()) if copy else buffer.getbuffer()


class Entry:
    """A Definition in a worker. It holds the entries that it needs, so forgetting those cannot break it."""

    __slots__ = ("__weakref__", "_buffers", "_layout", "kept", "needs", "payload")

    def __init__(self, data: bytes, buffers: Iterable[io.BytesIO]) -> None:
        (needs, self._layout), self.payload = split_header(data)
        self.needs = [entries.get(need) for need in needs]
        self._buffers = list(buffers)
        self.kept: Any = None  # What was made from this entry, and is to last as long.

    def load(self) -> Any:
        """A fresh copy of the value."""
        return pickle.loads(self.payload, buffers=opened(self._layout, self._buffers, copy=True))


entries: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()


def entry_for(id: int, data: bytes, buffers: Iterable[io.BytesIO]) -> Entry:
    return entries.get(id) or entries.setdefault(id, Entry(data, buffers))


def copy_of(id: int) -> Any:
    return entries[id].load()


class ReceivedShared(Shared):
    """A `Shared` in a worker. Nothing is unpickled until it is opened."""

    __slots__ = ("_entry",)

    def __init__(self, id: int) -> None:
        self._entry = entries[id]

    def open(self) -> Any:
        """A fresh copy of the whole value."""
        entry: Any = self._entry
        parts = []
        while entry is not None:
            has_base, tail = entry.load()
            parts.append(tail)
            entry = entry.needs[0] if has_base else None
        return joined(parts[::-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.open(),)

    def __repr__(self) -> str:
        return "<Shared>"
