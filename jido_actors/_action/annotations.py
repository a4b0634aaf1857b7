"""What an annotation says that its core schema does not.

pydantic gives `Set[int]` the schema of `frozenset[int]`, and `Generator` that of `Iterable`.
"""

from __future__ import annotations

import typing
from typing import Any


def classes_named(annotation: Any, field: str | None) -> set[Any]:
    """The classes that are written in `annotation`, or in that of its `field`, at any depth."""
    pending = [annotation if field is None else _field_annotation(annotation, field)]
    found: set[Any] = set()
    seen: dict[int, Any] = {}  # An alias may contain itself.
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, type):
            found.add(part)
        else:
            inner = [getattr(part, name, None) for name in ("__origin__", "__value__", "__supertype__")]
            pending += [*inner, *getattr(part, "__args__", ())]
    return found


def _field_annotation(cls: Any, field: str) -> Any:
    if field in getattr(cls, "__pydantic_fields__", ()):
        return cls.__pydantic_fields__[field].annotation
    try:
        return typing.get_type_hints(cls).get(field, getattr(cls, "__extra_items__", None))
    except (NameError, TypeError):  # It quotes a name that only pydantic could see, or has no fields.
        return None
