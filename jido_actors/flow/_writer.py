"""A Flow as a document of plain containers. docs/flow-json.md gives the format."""

from __future__ import annotations

import dataclasses
from typing import Any

from jido_actors.flow._components import Case, Component, FlowSpec
from jido_actors.flow._expressions import Operation, Reference
from jido_actors.flow._faults import Path

VERSION = 1


def is_tag(key: object) -> bool:
    return isinstance(key, str) and key.startswith("$")


class DocumentWriter:
    """Leaves code and literals as they are, and Subflows out. A subclass says how to write each."""

    def action(self, action: Any, path: Path) -> Any:
        return action

    def schema(self, flow: FlowSpec, side: str, path: Path) -> Any:
        return getattr(flow, f"{side}_schema")

    def subflow(self, flow: FlowSpec, path: Path) -> Any:
        return None

    def literal(self, value: Any, path: Path) -> Any:
        return value

    def flow(self, flow: FlowSpec, path: Path = None) -> dict[str, Any]:
        document: dict[str, Any] = {"name": flow.name}
        if flow.description is not None:
            document["description"] = flow.description
        for side in ("input", "output"):
            key = f"{side}_schema"
            if getattr(flow, key) is not None:
                document[key] = self.schema(flow, side, (path, key))
        document["components"] = [
            {"kind": component.kind, **self._part(component, ((path, "components"), position))}
            for position, component in enumerate(flow.components)
        ]
        document["output"] = self._value(flow.output, (path, "output"))
        return document

    def _part(self, part: Component | Case, path: Path) -> dict[str, Any]:
        document = {}
        for field in dataclasses.fields(part):
            key, value = field.name, getattr(part, field.name)
            if not (type(value) is type(field.default) and value == field.default):
                document[key] = self._field(part, key, value, (path, key))
        return document

    def _field(self, part: Component | Case, key: str, value: Any, path: Path) -> Any:
        if key in part.actions:
            return self.action(value, path)
        if key in part.values:
            return self._value(value, path)
        if key == "flow":
            return self.subflow(value, path)
        if key == "cases":
            return [self._part(case, (path, position)) for position, case in enumerate(value)]
        return list(value) if key == "after" else value

    def _value(self, value: Any, path: Path) -> Any:
        cls = type(value)
        if cls is Reference:
            return {"$ref": [value._source, *value._keys]}
        if cls is Operation:
            tag = f"${value._operator}"
            return {tag: self._items(value._operands, (path, tag))}
        if cls is list:
            return self._items(value, path)
        if cls is tuple:
            return {"$tuple": self._items(value, (path, "$tuple"))}
        if cls is not dict:
            return self.literal(value, path)
        if all(type(key) is str and not is_tag(key) for key in value):
            return {key: self._value(item, (path, key)) for key, item in value.items()}
        # As pairs, so that a key that starts with $ cannot be read as an expression.
        return {"$dict": self._items([list(pair) for pair in value.items()], (path, "$dict"))}

    def _items(self, items: Any, path: Path) -> list[Any]:
        return [self._value(item, (path, index)) for index, item in enumerate(items)]
