"""From a value to bytes."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain, pairwise
from math import inf
from operator import countOf
from typing import Any

from jido_actors._wire.codec._audit import TOO_DEEP, Audit
from jido_actors._wire.codec._containers import split_dict_rows
from jido_actors._wire.codec._faults import CodecError, Refusal, Uneven
from jido_actors._wire.codec._format import (
    BLOB_SIZE,
    FEW,
    MAX_DEPTH,
    MAX_NATIVE_KEYS,
    NESTING,
    PROGRAM,
    VALUES_PER_BYTE,
    Column,
    Parts,
    Tag,
)
from jido_actors._wire.codec._kinds import splitter_for
from jido_actors._wire.codec._native import ATOMS, NATIVE, SCALARS, contents, has_blob, native_size, pack
from jido_actors._wire.codec._protocols import Trail

_SMALL = 512  # Up to this many values, bare msgpack is faster than columns.
_FEW_ROWS = 48  # And up to this many dicts, which shows long before their values are counted.
_LONG = 32  # From this many values, a column counts as long.
_STRETCH = 512  # So many rows stay in the processor's cache from one pass over them to the next.
_UNCHECKED = 1 << 24  # Up to this many values are written before cycles are looked for.
_START = bytes([PROGRAM])
_all_atoms = ATOMS.issuperset


def encode(
    value: Any,
    blobs: list[Any] | None = None,
    *,
    root: str = "value",
    plain: bool = False,
    refs: bool = False,
) -> bytes:
    """The bytes for `value`. Raises `CodecError`, with a path that starts at `root`, if it cannot cross.

    If `blobs` is a list, large buffers are appended to it uncopied, and the bytes only refer to them.
    Such bytes are not for a store, since an earlier release may be unable to read them.
    With `plain`, enums, named tuples, dataclasses and models are written as plain data.
    With `refs`, the bytes are for another process and not for a store, so they may hold refs of actors.
    """
    cls = type(value)
    if cls in ATOMS:
        return pack(value)
    if cls is dict or cls is list:
        if len(value) <= MAX_NATIVE_KEYS:
            below = contents(value)
            if _all_atoms(map(type, below)):
                return pack(value)
            if native_size(below, MAX_DEPTH, _SMALL, blobs is not None, _FEW_ROWS) is not None:
                return pack(value)
    elif cls is bytes and len(value) < BLOB_SIZE:
        return pack(value)
    return Writer(blobs, plain, None, refs).write(value, root)


class Writer:
    """Takes a value apart, a column at a time."""

    range_items = 0  # How many items the ranges written as plain data hold.

    def __init__(
        self, blobs: list[Any] | None, plain: bool, trail: Trail | None = None, refs: bool = False
    ) -> None:
        self.refs = refs
        self._blobs = blobs
        self.plain = plain  # Whether the application's classes are written as plain data.
        self.trail = trail  # Set while the inside of an error is being written.
        self._audited = True
        self._count = self._copies = self._depth = 0
        self._seen: set[int] = set()

    def write(self, value: Any, root: str = "value", depth: int = 0) -> bytes:
        self._job, self._audited, self._count = (value, root, depth), False, 0
        earlier_blobs = len(self._blobs or ())
        try:
            return _program(*self._nodes([value], depth, True, self._blobs is not None))
        except Exception as error:
            if self._blobs:
                del self._blobs[earlier_blobs:]
            if isinstance(error, CodecError):
                raise
            failure = error
        raise self._audit().fault(value, failure) from failure.__cause__

    def can_write(self, value: Any, depth: int) -> bool:
        try:
            self.for_error().write(value, depth=depth)
        except CodecError:
            return False
        return True

    def for_error(self) -> Writer:
        return Writer(None, self.plain, self.trail or Trail())

    def buffer(self, buffer: Any) -> Any:
        """What stands for a flat buffer in a header: itself, or the number of its blob."""
        if self._blobs is None or len(buffer) < BLOB_SIZE:
            return buffer
        self._blobs.append(buffer)
        return len(self._blobs) - 1

    def expect(self, column: Column, count: int, widest: int) -> None:
        """Called before `count` values are gathered from `column`. A cycle multiplies them without end."""
        self._count += count
        # Ordinary data is seldom both large and deep, so the deeper it is, the sooner a cycle is looked for.
        limit = _UNCHECKED >> min((self._depth - 8) // 2, 10) if self._depth > 8 else _UNCHECKED
        if self._count > limit and not self._audited:
            if_all_new = len(self._seen) + len(column)
            self._seen.update(map(id, column))
            self._copies += (if_all_new - len(self._seen)) * widest
            # An `encode` function can make new values for ever, with no copy among them.
            if self._copies > limit // 16 or self._count > limit * 64:
                self._audit()

    def _audit(self) -> Audit:
        self._audited = True
        value, root, depth = self._job
        audit = Audit(Writer(None, self.plain, self.trail, self.refs), root)
        try:
            if type(value) not in SCALARS:
                audit.visit(value, depth)
        except RecursionError:
            raise audit.fault(value, Refusal(*TOO_DEEP)) from None
        return audit

    def _nodes(self, column: Column, depth: int, may_scan: bool, may_cut: bool) -> tuple[list[Any], int]:
        """The program's nodes, last first, and the number of values that they build.

        With `may_cut`, a long column of dicts or lists is cut into stretches, which are not cut again.
        """
        nodes: list[Any] = []
        built = 0
        pending = [(column, depth, may_scan)]
        while pending:
            column, self._depth, may_scan = pending.pop()
            built += len(column)
            if may_cut and len(column) >= 2 * _STRETCH and type(column[0]) in (dict, list):
                nodes.append([Tag.STRETCHES, 0, self._stretches(column, self._depth, may_scan)])
                continue
            classes = _classes(column)
            parts = None
            if not classes <= ATOMS:
                parts, may_scan = self._split(column, classes, may_scan)
            if parts is None:
                nodes.append([Tag.NATIVE, 0, column])
                continue
            tag, header, columns, steps = parts
            depth = self._depth + (tag in NESTING)
            if depth > MAX_DEPTH:
                raise Refusal(*TOO_DEEP)
            arity = len(columns)
            if steps is not None:
                self.expect(column, arity * len(column), arity)
                if arity > 1 and len(column) < FEW:
                    arity, columns = -arity, [list(chain.from_iterable(columns))]
            nodes.append([tag, arity, *header])
            for child in columns:
                pending.append((child, depth, may_scan))
        return nodes, built

    def _stretches(self, column: Column, depth: int, may_scan: bool) -> list[Any]:
        """A program for each. Taken whole, a long column would be fetched from memory in every pass."""
        # Dicts share their keys only if there are at least as many rows as keys.
        least = max(_STRETCH, len(column[0])) if type(column[0]) is dict else _STRETCH
        count = len(column) // least or 1
        ends = pairwise(len(column) * place // count for place in range(count + 1))
        return [
            self.buffer(_program(*self._nodes(column[start:end], depth, may_scan, False)))
            for start, end in ends
        ]

    def _split(self, column: Column, classes: set[type], may_scan: bool) -> tuple[Parts | None, bool]:
        """The parts of a column, or `None` if msgpack can have it, and `may_scan` for those below."""
        if classes <= SCALARS and (self._blobs is None or not has_blob(column)):
            return None, may_scan
        if classes <= NATIVE:
            if len(column) < _LONG and self._is_native(column, _SMALL, _FEW_ROWS):
                return None, may_scan
            if len(column) >= FEW and classes == {dict} and (rows := split_dict_rows(self, column)):
                return rows, may_scan
            if len(column) >= FEW and classes == {list} and self._are_flat(column):
                return None, may_scan
            if may_scan and len(column) >= _LONG and (dict in classes or len(classes) > 1):
                # Columns gain nothing on irregular data. One try, so that no level is scanned over and over.
                if self._is_native(column, _UNCHECKED - self._count):
                    return None, may_scan
                may_scan = False
        if len(classes) > 1 or bytes in classes or (1 < len(column) < FEW and classes <= NATIVE):
            keys = self._group_keys(column)
            if None in keys or len(set(keys)) > 1:
                return _grouped(column, keys), may_scan
        try:
            return splitter_for(type(column[0]), self.plain)(self, column), may_scan
        except Uneven as uneven:
            return _grouped(column, uneven.keys), may_scan

    def _are_flat(self, lists: Column) -> bool:
        """If so, msgpack makes them sooner than a reader could cut them out of one column."""
        count = self._count + sum(map(len, lists))
        if count > _UNCHECKED or self._depth >= MAX_DEPTH:
            return False
        items = contents(*lists)
        if items and not (type(items[0]) in ATOMS and _classes(items) <= ATOMS):
            return False
        self._count = count
        return True

    def _is_native(self, column: Column, budget: int, most_rows: float = inf) -> bool:
        size = native_size(column, MAX_DEPTH - self._depth, budget, self._blobs is not None, most_rows)
        if size is not None:
            self._count += size
        return size is not None

    def _group_keys(self, column: Column) -> list[Any]:
        """`None` for a value that stays in place. Others go by class, but long containers among few alone."""
        keys: list[Any] = [None if cls in ATOMS else cls for cls in map(type, column)]
        if len(column) < _LONG or bytes in keys:
            for place, (cls, value) in enumerate(zip(keys, column, strict=True)):
                if cls is bytes and (self._blobs is None or len(value) < BLOB_SIZE):
                    keys[place] = None
                elif (cls is list or cls is dict) and len(column) < _LONG <= len(value):
                    keys[place] = place
        return keys


def _classes(column: Column) -> set[type]:
    if len(column) < _LONG:
        return set(map(type, column))
    # Counting is a quarter faster than filling a set if all are alike, but several times slower if not.
    classes = set(map(type, column[:: len(column) // 8]))
    if len(classes) == 1 and countOf(map(type, column), *classes) == len(column):
        return classes
    return set(map(type, column))


def _grouped(column: Column, keys: list[Any]) -> Parts:
    rest = column.copy()
    places: defaultdict[Any, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        if key is not None:
            places[key].append(place)
            rest[place] = None
    positions = list(places.values())
    return Tag.MIXED, positions, [rest, *[[column[place] for place in group] for group in positions]], None


def _program(nodes: list[Any], built: int) -> bytes:
    nodes.append(b"")
    nodes.reverse()
    data = pack(nodes)
    if built > VALUES_PER_BYTE * len(data):
        nodes[0] = bytes(built // VALUES_PER_BYTE + 1 - len(data))
        data = pack(nodes)
    return _START + data
