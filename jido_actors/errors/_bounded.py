"""The bounded JSON form of an error. It runs no code of the values that it describes."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import enum
import itertools
import math
import pathlib
import uuid
from collections import Counter, deque
from types import MappingProxyType
from typing import Any, ClassVar

MAX_DEPTH = 16
MAX_VALUES = 1024
MAX_ITEMS = 64
MAX_STRING_BYTES = 4096
MAX_INTEGER = 10**100
TRUNCATED = "<truncated>"

_SHOWN_AS_TEXT = frozenset(
    {complex, datetime.date, datetime.time, datetime.datetime, datetime.timedelta, decimal.Decimal}
    | {uuid.UUID, pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath}
)


class Bounded:
    """What the conversion reads from an error."""

    type: ClassVar[str]
    # Keys of `details` under which errors are causes, and keep their own form. Elsewhere they are labels.
    _cause_keys: ClassVar[frozenset[str]] = frozenset()
    message: str
    details: dict[str, Any]

    @property
    def retryable(self) -> bool:
        raise NotImplementedError


def bounded_error(error: Bounded) -> dict[str, Any]:
    return _Conversion().error(error, 0)


def label(value: object) -> str:
    """What stands in for a value that cannot be shown."""
    return bounded_text(f"<{type(value).__qualname__}>")


def bounded_text(text: str) -> str:
    head = str.__getitem__(text, slice(MAX_STRING_BYTES + 1)).encode(errors="backslashreplace")
    if len(head) <= MAX_STRING_BYTES:
        return head.decode()
    return head[: MAX_STRING_BYTES - len(TRUNCATED)].decode(errors="ignore") + TRUNCATED


class _Conversion:
    def __init__(self, orders: dict[tuple[int, int], list[Any]] | None = None) -> None:
        self._values_left = MAX_VALUES
        # Sorting a container converts its items. Without this memo, each level would double the work.
        self._orders = {} if orders is None else orders

    def error(self, error: Bounded, depth: int) -> dict[str, Any]:
        self._values_left -= 3
        try:
            kind, message = bounded_text(error.type), bounded_text(error.message)
            details = self._value(error.details, depth, error._cause_keys, is_cause=False)
            retryable = error.retryable is True
        except Exception:  # A subclass broke a field, or another thread is changing the details.
            kind, message, details, retryable = str(_scalar(type(error).type)), label(error), {}, False
        return {"type": kind, "message": message, "details": details, "retryable": retryable}

    def _value(self, value: Any, depth: int, cause_keys: frozenset[str], *, is_cause: bool) -> Any:
        self._values_left -= 1
        cls = type(value)
        if not issubclass(cls, dict | MappingProxyType | list | tuple | deque | set | frozenset | Bounded):
            return _scalar(value)
        if depth >= MAX_DEPTH or self._values_left < 1:
            return TRUNCATED
        if issubclass(cls, Bounded):
            if not is_cause:
                return label(value)
            return self.error(value, depth + 1) if self._values_left > 4 else TRUNCATED
        if issubclass(cls, dict | MappingProxyType):
            return self._mapping(value, depth + 1, cause_keys, is_cause)
        return self._sequence(value, depth + 1, is_cause)

    def _mapping(self, value: Any, depth: int, cause_keys: frozenset[str], is_cause: bool) -> dict[str, Any]:
        named = self._named(value, depth)
        result: dict[str, Any] = {}
        self._values_left -= 1  # Room for the marker.
        for name, item in named[: _room(len(named))]:
            if self._values_left < 1:
                break
            shown = self._value(item, depth, frozenset(), is_cause=is_cause or name in cause_keys)
            result[_unused(name, result)] = shown
        if len(result) < len(named):
            result[_unused(TRUNCATED, result)] = len(named) - len(result)
        else:
            self._values_left += 1
        return result

    def _named(self, mapping: Any, depth: int) -> list[tuple[str, Any]]:
        """Sorted, so that equal mappings give the same text whatever order they were built in."""
        if (id(mapping), depth) not in self._orders:
            pairs = dict.items(mapping) if issubclass(type(mapping), dict) else mapping.items()
            named = [(str(_scalar(key)), item) for key, item in pairs]
            uses = Counter(name for name, _ in named)
            named.sort(key=lambda pair: (pair[0], uses[pair[0]] > 1 and self._order(pair[1], depth)))
            self._orders[id(mapping), depth] = named
        return self._orders[id(mapping), depth]

    def _members(self, members: Any, base: Any, depth: int) -> list[Any]:
        if (id(members), depth) not in self._orders:
            ordered = sorted(base.__iter__(members), key=lambda item: self._order(item, depth))
            self._orders[id(members), depth] = ordered
        return self._orders[id(members), depth]

    def _order(self, item: object, depth: int) -> tuple[int, float, str]:
        shown = _Conversion(self._orders)._value(item, depth, frozenset(), is_cause=True)
        return (0, shown, repr(shown)) if isinstance(shown, int | float) else (1, 0, repr(shown))

    def _sequence(self, value: Any, depth: int, is_cause: bool) -> list[Any]:
        base: Any = next(cls for cls in (list, tuple, deque, set, frozenset) if issubclass(type(value), cls))
        items = self._members(value, base, depth) if base in (set, frozenset) else base.__iter__(value)
        size = base.__len__(value)
        result = []
        self._values_left -= 1  # Room for the marker.
        for item in itertools.islice(items, _room(size)):
            if self._values_left < 1:
                break
            result.append(self._value(item, depth, frozenset(), is_cause=is_cause))
        if len(result) < size:
            result.append(TRUNCATED)
        else:
            self._values_left += 1
        return result


def _room(size: int) -> int:
    return size if size <= MAX_ITEMS else MAX_ITEMS - 1


def _unused(name: str, taken: dict[str, Any]) -> str:
    """Different keys, such as `1` and `"1"`, can have the same text."""
    numbered = (bounded_text(f"{number}:{name}") for number in itertools.count(2))
    return next(unique for unique in itertools.chain([name], numbered) if unique not in taken)


def _scalar(value: Any) -> Any:
    cls = type(value)
    if value is None or cls is bool:
        return value
    if issubclass(cls, enum.Enum):
        return bounded_text(f"{cls.__name__}.{value._name_}")
    if issubclass(cls, str):
        return bounded_text(value)
    if issubclass(cls, int):
        number = int.__int__(value)
        return number if abs(number) < MAX_INTEGER else f"{TRUNCATED} integer of {number.bit_length()} bits"
    if issubclass(cls, float):
        return float.__float__(value) if math.isfinite(value) else float.__repr__(value)
    if cls is bytes or cls is bytearray:
        return bounded_text(value[: MAX_STRING_BYTES + 1].decode(errors="backslashreplace"))
    if cls in _SHOWN_AS_TEXT:
        with contextlib.suppress(Exception):  # A time asks its zone, which may be the user's code.
            return bounded_text(str(value))
    return label(value)
