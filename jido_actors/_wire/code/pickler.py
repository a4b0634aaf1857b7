"""The C pickler, taught to note by-value code and to keep large buffers out of the stream."""

from __future__ import annotations

import dataclasses
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any

from jido_actors._action.shared import Shared
from jido_actors._wire.code import shells
from jido_actors._wire.code.faults import PackError, blame
from jido_actors._wire.code.identity import Notes, key_of
from jido_actors._wire.code.importable import has_import_name, is_importable, path_through_wrappers
from jido_actors._wire.code.kinds import CODE_TYPES
from jido_actors._wire.code.models import pydantic_reducer
from jido_actors._wire.code.parcels import BYTES, WRITABLE, Buffer, Definition, ReceivedShared, copy_of
from jido_actors._wire.code.reducers import (
    REDUCERS,
    reduce_generic_model,
    reduce_named_class,
    reduce_sentinel,
)

LARGE = 64 * 1024  # From this size, the C pickler hands a payload to its file without copying it.

# Our own loaders, which need no look-up to tell that a worker has them.
_LOADERS = {id(value) for value in vars(shells).values() if isinstance(value, types.FunctionType)}
_reducers: Notes[Callable[..., Any] | None] = Notes()  # By class.


@dataclasses.dataclass(slots=True, eq=False)
class Stored:
    """A value that is pickled once. Its `code` is checked anew whenever it is sent."""

    definition: Definition
    code: dict[int, Any]


class Pickler(pickle.Pickler):
    """Writes by-value code as its key alone, and notes it in `code`, so that it can be sent ahead."""

    def __init__(self, out_of_band: bool = True) -> None:
        self.chunks: list[Any] = []
        self.code: dict[int, Any] = {}  # By id.
        self.needs: dict[Definition, None] = {}
        self.borrow = False
        # The callback is not a method, which would make a cycle, and so keep the memo alive.
        chunks = self.chunks

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if len(view) >= LARGE:
                chunks.append([view])
            return len(view) < LARGE

        callback = keep_in_band if out_of_band else None
        super().__init__(types.SimpleNamespace(write=chunks.append), 5, buffer_callback=callback)

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        found = _reducers.by_id.get(id(cls))
        reducer = _reducers.put(cls, _reducer_for(cls)) if found is None else found[0]
        if reducer is None:
            return NotImplemented
        if reducer is not reduce_by_name:
            return self._reduce_stored(obj) if reducer is store else reducer(obj)
        reduction = NotImplemented if id(obj) in _LOADERS else reduce_by_name(obj)
        if reduction is None:
            self.code[id(obj)] = obj
            return self.reduce_code(obj)
        return reduction

    def reduce_code(self, obj: Any) -> Any:
        return shells.known, (key_of(obj),)

    def _reduce_stored(self, obj: Shared | Stored) -> tuple[Any, ...]:
        stored = _store_chain(obj) if isinstance(obj, Shared) else obj
        self.needs[stored.definition] = None
        self.code.update(stored.code)
        return ReceivedShared if isinstance(obj, Shared) else copy_of, (stored.definition.id,)

    def write(self, value: Any, parts: Iterable[tuple[str, Any]]) -> None:
        """Add `value` to the stream. If that fails, the fault is looked for in its named `parts`."""
        try:
            self.dump(value)
        except Exception as error:
            raise diagnose(parts, error) from error

    def take_bytes(self) -> bytes:
        data = b"".join(self.chunks)
        self.chunks.clear()
        return data

    def take(self) -> tuple[list[Buffer], list[Buffer], str]:
        """One pickle's stream, the large buffers that were taken out of it, and their layout."""
        stream: list[Buffer] = []
        buffers: list[Buffer] = []
        layout = ""
        payload_is_next = False
        for chunk in self.chunks:
            if type(chunk) is list:
                buffers.append(chunk[0] if self.borrow else bytes(chunk[0]))
                layout += WRITABLE
            elif not payload_is_next:
                payload_is_next = _ends_outside_a_frame(chunk)
                stream.append(chunk)
            else:
                payload_is_next = False
                if type(chunk) is bytes and stream[-1][-5:] == _bytes_opcode(len(chunk)):
                    stream[-1] = bytes(stream[-1][:-5]) + pickle.NEXT_BUFFER
                    buffers.append(chunk)
                    layout += BYTES
                else:
                    stream.append(chunk)
        self.chunks.clear()
        return stream, buffers, layout


class CodePickler(Pickler):
    """For the parts of by-value code. A bare `object()` there is a sentinel, and stays one object."""

    def __init__(self) -> None:
        super().__init__(out_of_band=False)

    def reducer_override(self, obj: Any) -> Any:
        return reduce_sentinel(obj) if type(obj) is object else Pickler.reducer_override(self, obj)


def _reducer_for(cls: type) -> Callable[..., Any] | None:
    if cls is Shared or cls is Stored:
        return store
    if issubclass(cls, CODE_TYPES):
        return reduce_by_name
    return REDUCERS.get(cls) or pydantic_reducer(cls)


def reduce_by_name(obj: Any) -> Any:
    """How a worker finds this code by itself, or `None` if it must travel by value."""
    if isinstance(obj, types.ModuleType):
        return (
            (shells.imported, (obj.__name__,)) if obj.__name__ == "__main__" or is_importable(obj) else None
        )
    if isinstance(obj, type):
        if obj.__name__[-1:] == "]":
            return reduce_generic_model(obj)
        return reduce_named_class(obj) if has_import_name(obj) else None
    if has_import_name(obj):
        return NotImplemented if type(obj) is types.FunctionType else obj.__qualname__
    path = path_through_wrappers(obj)
    return None if path is None else (shells.imported, (obj.__module__, path))


def store(value: Any, parts: Iterable[tuple[str, Any]], borrow: bool, base: Stored | None = None) -> Stored:
    pickler = Pickler()
    pickler.borrow = borrow
    if base is not None:
        pickler.needs[base.definition] = None
    pickler.write(value, parts)
    stream, buffers, layout = pickler.take()
    code = pickler.code
    if base is not None:
        code = base.code if code.keys() <= base.code.keys() else base.code | code
    return Stored(Definition(stream, pickler.needs, buffers, layout), code)


def _store_chain(shared: Shared) -> Stored:
    unsent = []
    link: Shared | None = shared
    while link is not None and link.packed is None:
        unsent.append(link)
        link = link.base
    for link in reversed(unsent):
        base = None if link.base is None else link.base.packed
        link.packed = store((base is not None, link.tail), [("state", link.tail)], True, base)
    return shared.packed  # type: ignore[no-any-return]


def _ends_outside_a_frame(chunk: bytes) -> bool:
    """Whether the chunk ends with the opcode of a large payload, which is then the next chunk."""
    start = 2 if chunk.startswith(pickle.PROTO) else 0
    if not chunk.startswith(pickle.FRAME, start):
        return True
    return len(chunk) > start + 9 + int.from_bytes(chunk[start + 1 : start + 9], "little")


def _bytes_opcode(size: int) -> bytes:
    return pickle.BINBYTES + size.to_bytes(4, "little") if size < 2**32 else b""


class _Tracer(Pickler):
    latest: Any = None

    def reducer_override(self, obj: Any) -> Any:
        self.latest = obj
        return super().reducer_override(obj)


def diagnose(parts: Iterable[tuple[str, Any]], error: Exception) -> PackError:
    """Pickle the parts again, slowly, to see which object fails."""
    if isinstance(error, PackError):
        return error
    root, value = "a value", None
    for root, value in parts:
        tracer = _Tracer()
        tracer.latest = value
        try:
            tracer.dump(value)
        except Exception as again:
            return blame(root, value, tracer.latest, again)
    return blame(root, value, value, error)
