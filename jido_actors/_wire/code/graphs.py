"""What data holds, and exchanging some of that in place. Neither runs a hook, nor looks into code."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from jido_actors._action.isolation import attributes_of
from jido_actors._wire.code.pickler import CODE_TYPES
from jido_actors._wire.codec import contents

ATOMS = frozenset({types.NoneType, bool, int, float, str, bytes})
_ENDS = (*CODE_TYPES, types.FrameType)


def levels(value: object, is_open: Callable[[Any], bool]) -> Iterator[dict[int, object]]:
    """By id: `value`, then what it holds, and so on. `is_open` says what to look into."""
    level, seen = [value], set[int]()
    while level:
        new = {id(each): each for each in level if type(each) not in ATOMS and id(each) not in seen}
        yield new
        seen.update(new)
        followed = [each for each in new.values() if not issubclass(type(each), _ENDS) and is_open(each)]
        level = contents(*followed)


def found_in(value: object, wanted: Container[int]) -> set[int]:
    """Those of the `wanted` ids that `value` leads to, other than through one another."""
    return {key for new in levels(value, lambda each: id(each) not in wanted) for key in new if key in wanted}


class Exchange:
    """Puts stand-ins in place of some objects, by their ids, and later puts those back.

    It reaches attributes, the values of dicts, and the items of lists, deques and tuples. Nothing else is
    changed, so the caller must look whether that was enough.
    """

    def __init__(self, stand_ins: Mapping[int, object]) -> None:
        self._stand_ins = stand_ins
        self.originals: dict[int, object] = {}  # By the id of each stand-in that was put in.
        self._holders: list[object] = []
        self._seen: set[int] = set()

    def put_in(self, value: Any) -> Any:
        return self._throughout(value, self._stand_in)

    def put_back(self, value: Any) -> Any:
        """In `value`, and wherever one was put in."""
        return self._throughout(value, self._original)

    def _stand_in(self, item: object) -> object:
        if id(item) in self._stand_ins:
            self.originals[id(self._stand_ins[id(item)])] = item
            item = self._stand_ins[id(item)]
        return self._opened(item, self._stand_in)

    def _original(self, item: object) -> object:
        return self.originals[id(item)] if id(item) in self.originals else self._opened(item, self._original)

    def _opened(self, item: Any, other: Callable[[object], object]) -> object:
        """Notes that `item` is to be looked into. For a tuple, that may mean a new one."""
        cls = type(item)
        if cls in ATOMS or issubclass(cls, _ENDS) or id(item) in self._stand_ins:
            return item
        if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields") and not attributes_of(item)):
            items = list(map(other, tuple.__iter__(item)))
            return item if all(map(operator.is_, items, tuple.__iter__(item))) else tuple.__new__(cls, items)
        if id(item) not in self._seen:
            self._seen.add(id(item))
            self._holders.append(item)
        return item

    def _throughout(self, value: object, other: Callable[[object], object]) -> object:
        value = other(value)
        for holder in self._holders:  # It grows.
            for assign, items in _slots(holder):
                for key, item in items:
                    if (new := other(item)) is not item:
                        assign(holder, key, new)
        return value


def _slots(holder: Any) -> Iterator[tuple[Callable[[Any, Any, object], None], list[tuple[Any, object]]]]:
    """Each kind of place that `holder` has: how to assign to one, and what they hold."""
    cls = type(holder)
    if issubclass(cls, dict):
        yield dict.__setitem__, list(dict.items(holder))
    for base in (list, collections.deque):
        if issubclass(cls, base):
            yield base.__setitem__, list(enumerate(base.__iter__(holder)))
    if cls is not dict and cls is not list:
        yield object.__setattr__, list(attributes_of(holder).items())
