"""The values that msgpack carries exactly, and msgpack made safe for them."""

from __future__ import annotations

from collections.abc import Callable
from gc import get_referents
from math import inf
from operator import length_hint
from typing import Any

from msgpack import ExtType, Packer, Unpacker, unpackb

from jido_actors._wire.codec._faults import Refusal, require
from jido_actors._wire.codec._format import BLOB_SIZE, MAX_NATIVE_KEYS, Column

ATOMS = frozenset({type(None), bool, int, float, str})
SCALARS = ATOMS | {bytes}
NATIVE = SCALARS | {list, dict}

_LONG_INTEGER = 0
_MAX_SCAN_DEPTH = 16
_KEPT_BUFFER = 1 << 20
_UNCHECKED_LENGTH = 2048
# A call takes a packer out while it works, so neither a thread nor a signal handler can share one.
_idle_packers: list[Any] = []


class _Probe:
    def __init__(self) -> None:
        self.attribute = ...


def _contents_of_copies(*values: Any) -> Column:
    return get_referents(*[value.copy() if type(value) is dict else value for value in values])


def _sees_attributes(instance: _Probe) -> bool:
    return ... in get_referents(vars(instance))


# All that some lists and dicts hold, in one C call: items, values, and the keys of a dict that has any key
# but an exact `str`. Python 3.13's collector sees nothing in an instance's `__dict__`, only in a copy of it.
contents: Callable[..., Column] = get_referents if _sees_attributes(_Probe()) else _contents_of_copies


def native_size(level: Column, room: int, budget: int, apart: bool, most_rows: float = inf) -> int | None:
    """How many values lie below `level`, if msgpack keeps them all, within `room` levels and `budget`.

    `strict_types` is not enough: msgpack takes a bytearray for bytes, and a user's `ExtType` for ours.
    It gives up at a level that is only dicts, and more than `most_rows` of them.
    """
    size = 0
    for _ in range(room if room < _MAX_SCAN_DEPTH else _MAX_SCAN_DEPTH):
        classes = set(map(type, level))
        if classes <= ATOMS:
            return size
        if not classes <= NATIVE or (apart and bytes in classes and has_blob(level)):
            return None
        if len(level) > most_rows and classes == {dict}:
            return None
        # One long list may be here many times over. Strings count too, hence the slack.
        widest = max(set(map(length_hint, level))) if len(level) > 64 else 0
        if widest * len(level) > 16 * budget and sum(map(length_hint, level)) > 16 * budget:
            return None
        below = contents(*level)
        size += len(below)
        if size > budget:
            return None
        if (widest or len(below)) > MAX_NATIVE_KEYS and _longest(dict, level) > MAX_NATIVE_KEYS:
            return None
        level = below
    return None


def is_flat(value: dict[Any, Any]) -> bool:
    """Whether it holds only numbers, text and `None`, so that its copy is what would be decoded."""
    return ATOMS.issuperset(map(type, contents(value)))


def has_blob(column: Column) -> bool:
    return _longest(bytes, column) >= BLOB_SIZE


def _longest(cls: Any, column: Column) -> int:
    return max([len(value) for value in column if type(value) is cls], default=0)


def height(level: Column) -> int:
    """How many levels lie below these freshly unpacked values."""
    levels = 0
    while level := get_referents(*level):
        levels += 1
    return levels


def pack(value: Any) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = Packer(default=_long_integer, strict_types=True)
    try:
        data: bytes = packer.pack(value)
    except UnicodeEncodeError:  # A lone surrogate. Allowing for one slows every string down.
        data = Packer(default=_long_integer, strict_types=True, unicode_errors="surrogatepass").pack(value)
    if len(data) < _KEPT_BUFFER:  # A packer's buffer never shrinks.
        _idle_packers.append(packer)
    return data


def _long_integer(value: Any) -> Any:
    if type(value) is not int:
        raise Refusal("it changed while it was being written", "Do not share it with a running thread")
    return ExtType(_LONG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def read_extension(code: int, data: bytes) -> int:
    require(code == _LONG_INTEGER, "an unknown extension")
    return int.from_bytes(data, signed=True)


def unpack(data: bytes | memoryview, extension: Callable[[int, bytes], int] = read_extension) -> Any:
    """msgpack allocates what each of 1,024 nested arrays claims to hold, so long claims are checked first."""
    try:
        return _unpack(data, extension, _UNCHECKED_LENGTH)
    except ValueError:
        skipper = Unpacker(max_buffer_size=len(data), read_size=len(data))
        skipper.feed(data)
        skipper.skip()  # It allocates nothing, and fails if an array holds less than it claims.
    return _unpack(data, extension, len(data))


def _unpack(data: bytes | memoryview, extension: Callable[[int, bytes], int], longest_array: int) -> Any:
    return unpackb(
        data,
        max_array_len=longest_array,
        ext_hook=extension,
        timestamp=2,  # msgpack's own extension bypasses the hook. This makes it a mere integer.
        strict_map_key=False,
        max_map_len=MAX_NATIVE_KEYS,
        unicode_errors="surrogatepass",
    )
