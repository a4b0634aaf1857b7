"""How much memory a value takes while it waits for a reader. Rows take 100 times their size on the wire."""

from __future__ import annotations

import gc
import sys
from collections import deque

_AT_ONCE = 4096  # Among so many values, one that is shared counts once. A table of all ids would be large.
_CONTAINERS = list, tuple, dict, set, frozenset, deque


def footprint(value: object) -> int:
    """About so many bytes. It may miss a buffer, such as an array's, which is as large on the wire.

    It looks only inside containers and records, since any other object may lead to the whole program.
    """
    total, level = 0, [value]
    seen: set[int] = set()
    while level:
        for start in range(0, len(level), _AT_ONCE):
            some = level[start : start + _AT_ONCE]
            total += sum(map(_size, dict(zip(map(id, some), some, strict=True)).values()))
        kinds = set(filter(_is_holder, set(map(type, level))))
        holders = {id(each): each for each in level if type(each) in kinds} if kinds else {}
        level = gc.get_referents(*[each for key, each in holders.items() if key not in seen])
        seen.update(holders)
    return total


def _size(value: object) -> int:
    if issubclass(type(value), type):  # Each record refers to its class, which is there anyway.
        return 0
    try:
        return sys.getsizeof(value)
    except Exception:  # Its class has a `__sizeof__` of its own.
        return 0


def _is_holder(cls: type) -> bool:
    return (
        issubclass(cls, _CONTAINERS)
        or hasattr(cls, "__dataclass_fields__")
        or hasattr(cls, "__pydantic_fields__")
    )
