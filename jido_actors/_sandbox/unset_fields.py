"""Which fields of a model were left at their defaults, as `model_dump(exclude_unset=True)` needs to know.

Plain data holds every field, so that a union's tag or a default that was drawn at random arrives too. A model
that is validated from it takes them all for set. So the names of the others travel beside the value.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

from jido_actors._action.mappings import is_model
from jido_actors._action.sources import in_order_made
from jido_actors._sandbox.members import are_sets, paired
from jido_actors._sandbox.parts import is_equal, side_by_side

Unset = list[list[str]]  # For each model in a value, in the order of `_models`. Empty if all is set.

_UNCHANGING = (NoneType, bytes, date, Enum, Number, PurePath, str, time, timedelta, UUID)


def unset_in(original: Any, rebuilt: Any) -> Unset:
    """In the sandbox. `rebuilt` is what the host will make of `original`."""
    unset = [
        sorted(model.model_fields_set - twin.model_fields_set) if is_model(twin) else []
        for model, twin in _models(rebuilt, original)
    ]
    return unset if any(unset) else []


def mark_unset(value: Any, unset: list[Any]) -> None:
    """In the host. The sandbox may lie, so as to hide a field from a check of those that are set."""
    for (model, _), names in zip(_models(value, None), unset, strict=False):
        for name, field in type(model).__pydantic_fields__.items():
            if type(names) is list and name in names and _may_be_default(model, name, field):
                model.model_fields_set.discard(name)


def _may_be_default(model: Any, name: str, field: Any) -> bool:
    is_validated = field.validate_default or model.model_config.get("validate_default")
    default, held = field.default, vars(model).get(name)
    if isinstance(default, _UNCHANGING) and not is_validated:
        # With `use_enum_values`, the model holds the member's value.
        return is_equal(held, default) or (isinstance(default, Enum) and is_equal(held, default.value))
    return not field.is_required()  # A factory's value, or one that can be changed in place, may be any.


def _models(value: Any, twin: Any) -> Iterator[tuple[Any, Any]]:
    """Each model in `value`, with what lies at the same place in `twin`."""
    for each, other, _ in side_by_side(value, twin):
        if is_model(each):
            yield each, other
        elif isinstance(each, set | frozenset) and (members := in_order_made(each)):
            twins = {id(one): two for one, two in paired(each, other)} if are_sets(each, other) else {}
            for member in members:
                yield from _models(member, twins.get(id(member)))
