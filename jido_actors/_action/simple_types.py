"""Validators for the commonest annotations, made without pydantic's schema generator.

The generator takes several times as long as the rest of a call in a fresh process.
"""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

from pydantic_core import SchemaValidator

_NAMES: dict[Any, str] = {Any: "any", type(None): "none"}
_NAMES |= {cls: cls.__name__ for cls in (bool, bytes, dict, float, int, list, str)}


class _NotSimple(Exception):
    pass


def simple_validator(annotation: Any) -> SchemaValidator | None:
    try:
        return SchemaValidator(_core_schema(annotation))
    except _NotSimple:
        return None


def simple_fields_validator(fields: Mapping[str, tuple[Any, bool]]) -> SchemaValidator | None:
    """For a mapping with no other keys. Each field is an annotation, and whether it is required."""
    try:
        schemas = {
            name: {"type": "typed-dict-field", "schema": _core_schema(annotation), "required": required}
            for name, (annotation, required) in fields.items()
        }
    except _NotSimple:
        return None
    return SchemaValidator({"type": "typed-dict", "fields": schemas, "extra_behavior": "forbid"})


def _core_schema(annotation: Any) -> Any:
    if isinstance(annotation, types.GenericAlias | types.UnionType):
        match getattr(annotation, "__origin__", None), [*map(_core_schema, annotation.__args__)]:
            case origin, [item] if origin is list:
                return {"type": "list", "items_schema": item}
            case origin, [key, value] if origin is dict:
                return {"type": "dict", "keys_schema": key, "values_schema": value}
            case None, [value, {"type": "none"}] if value["type"] != "any":
                return {"type": "nullable", "schema": value}
    elif (type(annotation) is type or annotation is Any) and annotation in _NAMES:
        return {"type": _NAMES[annotation]}
    raise _NotSimple
