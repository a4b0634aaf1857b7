"""From bytes, which may be hostile, to a value."""

from __future__ import annotations

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from jido_actors._wire.codec._faults import CodecError, Unavailable, described, require
from jido_actors._wire.codec._format import (
    MAX_DEPTH,
    NESTING,
    PROGRAM,
    VALUES_PER_BYTE,
    Column,
    Tag,
)
from jido_actors._wire.codec._hashing import FloodGuard, hazards_of
from jido_actors._wire.codec._kinds import BUILDERS
from jido_actors._wire.codec._names import class_tag, loaded_class, shown
from jido_actors._wire.codec._native import height, read_extension, unpack
from jido_actors._wire.codec._protocols import Unfit, Unknown

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_ONLY_PLAIN = "only plain data and registered types are accepted here"
_LONG_INTEGER_BYTES = 64
_SMALL_BYTES = 4096
_import_permits: list[None] = []  # One for each open `importing_frame_libraries`.

_Entry = tuple[Column, int, int]  # A column, its height, and its hazards as keys.


def decode(
    data: bytes | memoryview,
    blobs: Sequence[io.BytesIO] = (),
    *,
    unknown: Unknown = "error",
    stored: bool = False,
    unfit: Unfit | None = None,
) -> Any:
    """The value in `data`, which may take over the `blobs`. Raises `CodecError` and nothing else.

    `unknown` is for the application's classes. `"error"` needs each to be loaded, `"plain"` gives plain
    data for one that is not, and `"refuse"` allows only registered types. `"tuple"` is as `"error"`,
    but gives a plain tuple for a named one.

    `stored` says that the data is the application's own checkpoint, and not a worker's word. Then pandas,
    polars or pyarrow may be imported to read it.

    `unfit` is called for each record that has a field which its class now lacks, or lacks one which it needs.
    Without it, the first is dropped and the second is an error.
    """
    try:
        if data[0] != PROGRAM:
            return unpack(data) if len(data) <= MAX_DEPTH else _bare(data)
        return Reader(blobs, unknown, stored, unfit).read(data)
    except Exception as error:
        raise as_codec_error(error) from error.__cause__


@contextlib.contextmanager
def importing_frame_libraries() -> Iterator[None]:
    """For a host whose user cannot add an import to it, as the command line is. A sandbox gains nothing."""
    _import_permits.append(None)
    try:
        yield
    finally:
        _import_permits.pop()


def is_small_and_plain(data: bytes) -> bool:
    """Whether `decode` takes only a moment, and builds nothing but msgpack's own types."""
    return 0 < len(data) <= _SMALL_BYTES and data[0] != PROGRAM


def as_codec_error(error: Exception) -> CodecError:
    return error if isinstance(error, CodecError) else CodecError(f"malformed data: {described(error)}")


def _bare(data: bytes | memoryview) -> Any:
    value = unpack(data)
    require(height([value]) <= MAX_DEPTH, _TOO_DEEP)
    return value


class Reader:
    """Runs one program."""

    degraded = False  # Whether plain data has stood in for a class.
    has_long_integers = False  # Whether any has been read. They are slow to compare with a `Decimal`.
    key_hazards = 0  # What could make the keys being built slow to compare. See `_hashing`.
    errors = 0  # How deep in nested errors this is. In an error, a missing class is no failure.
    range_items = 0  # How many items the ranges from a sandbox hold.
    _guard: FloodGuard | None = None

    def __init__(
        self, blobs: Sequence[io.BytesIO], unknown: Unknown, stored: bool = False, unfit: Unfit | None = None
    ) -> None:
        self._blobs = dict(enumerate(blobs)) if blobs else {}
        self.unknown = unknown
        self.unfit = unfit
        self._stored = stored

    def for_error(self) -> Reader:
        reader = Reader((), self.unknown, self._stored)
        reader.errors, reader._guard = self.errors + 1, self.flood_guard()
        return reader

    def flood_guard(self) -> FloodGuard:
        self._guard = self._guard or FloodGuard()
        return self._guard

    def take_blob(self, number: Any) -> io.BytesIO:
        require(type(number) is int and number in self._blobs, "a blob is missing, or is used twice")
        return self._blobs.pop(number)

    def find_class(self, reference: Any, tag: int) -> Any:
        """The class to build, or `None` if plain data is to stand in for it."""
        cls = None if self.unknown == "refuse" else loaded_class(reference)
        if cls is not None and class_tag(cls) == tag:
            return cls
        if self.unknown == "tuple" and tag == Tag.NAMED_TUPLE:
            return None
        if self.unknown == "refuse":
            reason = _ONLY_PLAIN
        elif cls is None:
            reason = "this process has not loaded that class. Import it first, or use plain data"
        else:
            reason = "that class is now of another kind"
        self.do_without(shown(reference), reason)
        return None

    def library(self, name: str, type_name: str) -> Any:
        """The module `name`, which a `type_name` needs. The name is the codec's own, and never the data's."""
        if self.unknown == "refuse":
            raise Unavailable(type_name, _ONLY_PLAIN)
        if name not in sys.modules and not self._stored and not _import_permits:
            raise Unavailable(type_name, f"this process has not loaded {name}. Import it first")
        try:
            return importlib.import_module(name)
        except ImportError:
            raise Unavailable(type_name, f"{name} is not installed") from None

    def as_unfit(self, cls: type, records: Column) -> Column:
        assert self.unfit is not None
        self.degraded = True
        return [self.unfit(cls, fields) for fields in records]

    def do_without(self, name: str, reason: str) -> None:
        if self.unknown != "plain" and not self.errors:
            raise Unavailable(name, reason)
        self.degraded = True

    def read(self, data: bytes | memoryview) -> Any:
        if data[0] != PROGRAM:
            return _bare(data)
        (value,), _, _ = self._column(data, may_be_cut=True)
        return value

    def _column(self, data: bytes | memoryview, may_be_cut: bool) -> _Entry:
        _padding, *nodes = unpack(memoryview(data)[1:], self._extension)
        allowance = VALUES_PER_BYTE * len(data)
        stack: list[_Entry] = []
        for tag, arity, *header in nodes:
            if tag == Tag.NATIVE:
                (column,) = header
                entry = column, height(column), 0
            elif tag == Tag.STRETCHES and may_be_cut:
                entry = self._joined(*header)
            else:
                entry = self._run(tag, arity, header, stack)
            allowance -= len(entry[0])
            if allowance < 0 or entry[1] > MAX_DEPTH or type(entry[0]) is not list:
                raise CodecError(f"malformed data: {_TOO_DEEP if entry[1] > MAX_DEPTH else 'a bad column'}")
            stack.append(entry)
        (entry,) = stack
        return entry

    def _joined(self, buffers: list[Any]) -> _Entry:
        column: Column = []
        highest = all_hazards = 0
        for buffer in buffers:
            data = buffer if type(buffer) is bytes else self.take_blob(buffer).getvalue()
            stretch, levels, hazards = self._column(data, may_be_cut=False)
            column += stretch
            highest, all_hazards = max(highest, levels), all_hazards | hazards
        return column, highest, all_hazards

    def _run(self, tag: int, arity: int, header: list[Any], stack: list[_Entry]) -> _Entry:
        if tag not in BUILDERS:
            raise CodecError("malformed data: an unknown tag. A newer version may have written it")
        columns, below, hazards = [], 0, 0
        for _ in range(1 if arity < 0 else arity):
            column, levels, self.key_hazards = stack.pop()
            columns.append(column)
            below = levels if levels > below else below
            hazards |= self.key_hazards
        columns.reverse()
        if arity < 0:
            rows, odd = divmod(len(column), -arity)
            require(rows and not odd, "uneven columns")
            columns = list(map(list, zip(*[iter(column)] * rows, strict=True)))
        try:
            built = BUILDERS[tag](self, columns, *header)
        except Unavailable as lack:
            if not self.errors:
                raise
            built = [f"<{lack.type_name}>"] * len(columns[0] if columns else header[0])
        return built, below + (tag in NESTING), hazards_of(tag, hazards)

    def _extension(self, code: int, data: bytes) -> int:
        self.has_long_integers |= len(data) > _LONG_INTEGER_BYTES
        return read_extension(code, data)
