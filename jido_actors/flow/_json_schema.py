"""The JSON Schema of Flow JSON, made from the same tables that the reader uses."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from jido_actors.flow._components import KINDS, ON_ERROR, Case
from jido_actors.flow._expressions import OPERAND_COUNTS, SOURCES
from jido_actors.flow._reader import FLOW_KEYS, keys_of
from jido_actors.flow._writer import VERSION


def document_schema() -> dict[str, Any]:
    flow = _object(FLOW_KEYS)
    root = _object({"version": True, "$schema": False} | FLOW_KEYS)
    components = {kind: _part(cls, kind={"const": kind}) for kind, cls in KINDS.items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Flow",
        **root,
        "$defs": {"flow": flow, **components, "case": _part(Case), **_values()},
    }


def _to(name: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/{name}"}


def _list(items: Any, least: int = 0, most: int | None = None) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": least} | ({} if most is None else {"maxItems": most})


def _property(key: str) -> dict[str, Any]:
    name = {"type": "string", "minLength": 1}
    registered = {"type": "string", "description": "A name in the registry."}
    condition = {"anyOf": [{"type": "boolean"}, _to("expression")]}
    properties: dict[str, dict[str, Any]] = {
        "version": {"const": VERSION},
        "$schema": {"type": "string"},
        "name": name,
        "description": {"type": ["string", "null"]},
        "components": _list({"anyOf": [_to(kind) for kind in KINDS]}),
        "after": _list(name),
        "flow": {"anyOf": [registered, _to("flow")]},
        "cases": _list(_to("case"), 1),
        "params": {"anyOf": [{"type": "null"}, _to("object"), _to("expression")]},
        "over": {"anyOf": [_list(_to("value")), _to("expression")]},
        "when": {"anyOf": [*condition["anyOf"], {"type": "null"}]},
        "until": condition,
        "on_error": {"enum": list(ON_ERROR)},
        "max_iterations": {"type": "integer", "minimum": 1},
        **dict.fromkeys(["action", "decision", "expander"], registered),
        **dict.fromkeys(["input_schema", "output_schema"], registered | {"type": ["string", "null"]}),
    }
    return properties.get(key) or _to("value")


def _object(keys: Mapping[str, bool], **fixed: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": fixed | {key: _property(key) for key in keys},
        "required": [*fixed, *(key for key, is_required in keys.items() if is_required)],
        "additionalProperties": False,
    }


def _part(cls: type, **fixed: Any) -> dict[str, Any]:
    return {"description": inspect.getdoc(cls), **_object(keys_of(cls), **fixed)}


def _values() -> dict[str, Any]:
    value = _to("value")
    tags = {
        "$ref": _list({"type": ["string", "integer"]}, 1) | {"prefixItems": [{"enum": list(SOURCES)}]},
        "$literal": {},
        "$dict": _list(_list(value, 2, 2)),
        "$tuple": _list(value),
        **{f"${name}": _list(value, count or 2, count) for name, count in OPERAND_COUNTS.items()},
    }
    scalar = {"type": ["null", "boolean", "number", "string"]}
    return {
        "value": {"anyOf": [scalar, _list(value), _to("object"), _to("expression")]},
        "object": {
            "type": "object",
            "propertyNames": {"not": {"pattern": r"^\$"}},
            "additionalProperties": value,
        },
        "expression": {
            "type": "object",
            "properties": tags,
            "additionalProperties": False,
            "minProperties": 1,
            "maxProperties": 1,
        },
    }
