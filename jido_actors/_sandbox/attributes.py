"""What an instance holds beside its declared type's fields: private attributes, or what a subclass adds.

The host leaves those out, and rightly: no type would check what hostile code put there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Set
from functools import cached_property
from typing import Any, NamedTuple

from jido_actors._action.mappings import is_model
from jido_actors._sandbox.members import NO_TWIN, are_sets, paired
from jido_actors._sandbox.parts import is_equal, parts_of, side_by_side
from jido_actors._wire.codec import functions_for

_ABSENT = object()


class _Member(NamedTuple):
    """A step of a path into a set."""

    twin_id: int

    def __repr__(self) -> str:
        return "<member>"


Path = tuple[Any, ...]


def loss_in(original: Any, rebuilt: Any, rebuild: Callable[[], Any]) -> str | None:
    """What `rebuilt` has lost, in words. Not an attribute that each instance gets anew, such as a lock."""
    lost = list(_differences(original, rebuilt))
    made_anew = set(_differences(rebuild(), rebuilt)) if lost else ()
    for path, name in lost:
        place = "result" + "".join(f"[{key!r}]" for key in path)
        if name is None:
            return f"a member of {place} would not come back as it is; use a list"
        if (path, name) not in made_anew:
            return f"{place}.{name} would be lost; make it a field of the declared type"
    return None


def _differences(value: Any, twin: Any, start: Path = ()) -> Iterator[tuple[Path, str | None]]:
    """Each path, with the name of an attribute, or with `None` for a set in which a member has no twin."""
    for each, other, path in side_by_side(value, twin, start):
        if are_sets(each, other):
            yield from _differences_of_sets(each, other, path)
        # Where the declared type is `Any`, a dict is what was asked for.
        if _may_lose(each) and isinstance(each, type(other)):
            for name in _added_fields(each, other):
                yield path, name
            for name, held in _attributes(each).items():
                if not is_equal(held, _attributes(other).get(name, _ABSENT)):
                    yield path, name


def _differences_of_sets(members: Set[Any], twins: Set[Any], path: Path) -> Iterator[tuple[Path, str | None]]:
    for member, twin in paired(members, twins):
        if twin is not NO_TWIN:
            yield from _differences(member, twin, (*path, _Member(id(twin))))
        elif any(_may_lose(part) for part, _, _ in side_by_side(member, None)):
            yield path, None


def _may_lose(value: Any) -> bool:
    """A registered type has its own say."""
    return (is_model(value) or dataclasses.is_dataclass(value)) and not functions_for(type(value))


def _added_fields(value: Any, base: Any) -> list[str]:
    if type(value) is type(base) or (is_model(base) and base.model_config.get("extra") == "ignore"):
        return []
    return sorted(_field_names(value) - _field_names(base))


def _field_names(value: Any) -> set[str]:
    if is_model(value):
        return {*type(value).__pydantic_fields__, *(value.__pydantic_extra__ or ())}
    return {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()


def _attributes(value: Any) -> dict[str, Any]:
    if is_model(value):
        return value.__pydantic_private__ or {}
    if not dataclasses.is_dataclass(value):
        return {}
    fields = dataclasses.fields(value)
    names = {*getattr(value, "__dict__", ()), *(field.name for field in fields)}
    names -= {*parts_of(value), *(field.name for field in fields if field.init), "__orig_class__"}
    return {
        name: getattr(value, name, _ABSENT)
        for name in sorted(names)
        if not isinstance(getattr(type(value), name, None), cached_property)
    }
