"""Core schemas for the commonest annotations, made without pydantic's schema generator.

With the generator, a call in a fresh process takes about half as long again.
"""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

_NAMES: dict[Any, str] = {Any: "any", type(None): "none"}
_NAMES |= {cls: cls.__name__ for cls in (bool, bytes, float, int, str)}


class _NotSimple(Exception):
    pass


def simple_schema(annotation: Any) -> Any:
    try:
        return _core_schema(annotation)
    except _NotSimple:
        return None


def simple_fields_schema(fields: Mapping[str, tuple[Any, bool]]) -> Any:
    """For a mapping with no other keys. Each field is an annotation, and whether it is required."""
    try:
        schemas = {
            name: {"type": "typed-dict-field", "schema": _core_schema(annotation), "required": required}
            for name, (annotation, required) in fields.items()
        }
    except _NotSimple:
        return None
    return {"type": "typed-dict", "fields": schemas, "extra_behavior": "forbid"}


def _core_schema(annotation: Any) -> Any:
    if annotation is list or annotation is dict:
        annotation = list[Any] if annotation is list else dict[Any, Any]
    if isinstance(annotation, types.GenericAlias | types.UnionType):
        match getattr(annotation, "__origin__", None), [*map(_core_schema, annotation.__args__)]:
            case origin, [item] if origin is list:
                return {"type": "list", "items_schema": item}
            case origin, [key, value] if origin is dict:
                return {"type": "dict", "keys_schema": key, "values_schema": value}
            case _, [value, {"type": "none"}] if (
                isinstance(annotation, types.UnionType) and value["type"] != "any"
            ):
                return {"type": "nullable", "schema": value}
    elif (type(annotation) is type or annotation is Any) and annotation in _NAMES:
        return {"type": _NAMES[annotation]}
    elif isinstance(annotation, type) and _is_finished_model(annotation):
        schema = annotation.__pydantic_core_schema__  # type: ignore[attr-defined]
        if schema["type"] != "definitions":  # Those must be gathered at the top.
            return schema
    raise _NotSimple


def _is_finished_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_root_model__") and vars(cls).get("__pydantic_complete__") is True
