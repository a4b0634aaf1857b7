"""What a value is made of, for walking two that have the same shape side by side."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any

from jido_actors._action.mappings import is_model

_SEQUENCES = (list, tuple, deque)
_SCALARS = frozenset({type(None), bool, bytes, float, int, str})


def parts_of(value: Any, uncompared: bool = False) -> dict[Any, Any]:
    """By field name, index or key. `uncompared` adds the fields that `__init__` takes and `==` leaves out."""
    if is_model(value):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    if dataclasses.is_dataclass(value):
        names = [
            each.name for each in dataclasses.fields(value) if each.compare or (uncompared and each.init)
        ]
        return {name: getattr(value, name, None) for name in names}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def side_by_side(value: Any, twin: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any, Any]]:
    """`value` and all in it but scalars, each with what lies at the same place in `twin`, and its path."""
    yield value, twin, path
    if parts := parts_of(value, uncompared=True):
        twins = parts_of(twin, uncompared=True)
        for key, part in parts.items():
            if type(part) not in _SCALARS:
                yield from side_by_side(part, twins.get(key), (*path, key))


def is_equal(one: Any, other: Any) -> bool:
    """NaN equals NaN. What answers `==` with something else than a bool, as an array does, equals nothing."""
    try:
        return (one == other) is True or ((one != one) is True and (other != other) is True)
    except (ArithmeticError, RecursionError, TypeError, ValueError):  # As for a list of arrays, or a cycle.
        return False
