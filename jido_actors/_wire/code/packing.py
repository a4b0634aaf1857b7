"""Packing values and targets."""

from __future__ import annotations

import functools
import marshal
import sys
import types
import weakref
from typing import Any

from jido_actors._action.targets import Sealed
from jido_actors._wire.code.identity import Notes
from jido_actors._wire.code.importable import SearchPath, home_of, search_path
from jido_actors._wire.code.kinds import CODE_TYPES, codes
from jido_actors._wire.code.parcels import Definition, Packed, with_header
from jido_actors._wire.code.pickler import Pickler, diagnose, reduce_by_name
from jido_actors._wire.code.snapshots import Snapshot, prelude, snapshots

_SMALL = 4096  # A pickler that has written more keeps a large memo table, which is slow to clear.

_idle: list[Pickler] = []  # Making one costs more than pickling a small input.
_by_name: Notes[tuple[Packed, str, str, SearchPath]] = Notes()
_latest: Notes[Packed] = Notes()
_in_use: weakref.WeakValueDictionary[bytes, Packed] = weakref.WeakValueDictionary()


def pack(value: Any, *, root: str = "input", borrow: bool = False) -> Packed:
    """A snapshot of `value`. With `borrow`, large arrays are not copied, and must not change until sent."""
    try:
        pickler = _idle.pop()
    except IndexError:
        pickler = Pickler()
    try:
        pickler.dump(value)
    except Exception as error:
        raise diagnose([(root, value)], error) from error
    chunks = pickler.chunks
    if len(chunks) == 1 and not pickler.code and not pickler.needs:
        packed = Packed(chunks.pop())
    else:
        pickler.borrow = borrow
        stream, buffers, layout = pickler.take()
        packed = finish(pickler, layout, stream, buffers)
    if len(packed.data) < _SMALL:
        pickler.clear_memo()
        _idle.append(pickler)
    return packed


def finish(pickler: Pickler, layout: Any, stream: list[Any], buffers: list[Any]) -> Packed:
    """Put ahead of the stream the code that the pickler met, and leave the pickler with none."""
    needs = pickler.needs
    if pickler.code or layout:
        data = with_header((*prelude(pickler.code.values(), needs), layout), stream)
    else:
        data = b"".join(stream)
    packed = Packed(data, tuple(buffers), tuple(needs))
    pickler.code.clear()
    needs.clear()
    return packed


def pack_target(target: Any) -> Packed:
    """The target as it is now: the same `Packed` as before, if nothing that it reaches has changed."""
    named = _by_name.by_id.get(id(target))
    if named is not None:
        packed, module, name, search = named[0]
        if getattr(sys.modules.get(module), name, None) is target and search.is_current():
            return packed
    if type(target) is str:
        return _pack_import_string(target)
    snapshot = snapshots.get(target) or _twin(target)
    if snapshot is None or not snapshot.is_current(target):
        if not issubclass(type(target), CODE_TYPES) or reduce_by_name(target) is not None:
            return _pack_as_value(target)
        snapshot = snapshots.put(target, Snapshot(target))
        if type(target) is types.FunctionType and snapshot.fits_twins and not snapshot.is_reached:
            codes.by_id[id(target.__code__)][0].snapshot = snapshot
    if snapshot.target is not None:
        return snapshot.target
    needs: dict[Definition, None] = {}
    data = with_header((*prelude([target], needs, snapshot), None))
    earlier = _latest.get(target)
    if earlier is not None and earlier.data == data:
        return earlier
    packed = Packed(data, (), tuple(needs))
    if snapshot.has_mutable:
        return _latest.put(target, packed)  # Not with the snapshot, which outlives its target for its twins.
    snapshot.target = packed
    return packed


def _twin(target: Any) -> Snapshot | None:
    """The snapshot of the last function with the same code: a lambda is a new object each time."""
    code = codes.get(target.__code__) if type(target) is types.FunctionType else None
    return None if code is None else code.snapshot


@functools.lru_cache(maxsize=256)
def _pack_import_string(target: str) -> Packed:
    return pack(target)


def _pack_as_value(target: Any) -> Packed:
    if isinstance(target, Sealed):
        packed = Packed(with_header(((), b"", "sealed"), [target.code]))
    else:
        packed = pack(target, root="target")
    if packed.buffers or len(packed.data) > 16 * _SMALL:
        return packed
    packed = _in_use.setdefault(packed.data, packed)
    if issubclass(type(target), CODE_TYPES) and home_of(target) is not None:
        _by_name.put(target, (packed, target.__module__, target.__qualname__, search_path()))
    return packed


def seal(target: Any) -> bytes:
    """The target with all that it needs, for the host to pass unopened to any worker."""
    packed = pack_target(target)
    definitions = [(each.id, each.data, list(map(bytes, each.buffers))) for each in in_order(packed.needs)]
    return marshal.dumps((definitions, packed.data, list(map(bytes, packed.buffers))), 2)


def in_order(needs: tuple[Definition, ...]) -> list[Definition]:
    """Those Definitions and all that they need, each after its own needs."""
    done: dict[Definition, None] = {}
    stack = list(needs)
    while stack:
        missing = [need for need in stack[-1].needs if need not in done]
        if missing:
            stack += missing
        else:
            done[stack.pop()] = None
    return list(done)
