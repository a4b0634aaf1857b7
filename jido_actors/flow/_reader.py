"""Read a document that nobody vouches for. The shape is checked here, and the meaning by the `Checker`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

from jido_actors.flow._check import Checker
from jido_actors.flow._components import KINDS, Case, FlowSpec, Step
from jido_actors.flow._expressions import MAX_DEPTH, OPERAND_COUNTS, SOURCES, Operation, Reference, is_key
from jido_actors.flow._faults import Faults, Path, brief
from jido_actors.flow._writer import is_tag

F = TypeVar("F", bound=FlowSpec)

# For each key, whether it is required.
FLOW_KEYS = dict.fromkeys(["name", "components", "output"], True) | dict.fromkeys(
    ["description", "input_schema", "output_schema"], False
)
TAGS = ("$ref", "$literal", "$dict", "$tuple", *(f"${name}" for name in OPERAND_COUNTS))

_CHOICES_SHOWN = 24
_UNREADABLE = Reference("input")  # Stands in for a value that was at fault.


@functools.cache
def keys_of(cls: type[Any]) -> dict[str, bool]:
    return {
        field.name: field.default is field.default_factory is dataclasses.MISSING
        for field in dataclasses.fields(cls)
    }


class DocumentReader(Generic[F]):
    """A subclass says how code and Subflows are found. What it gives is of use only if there is no fault."""

    def __init__(self, flow_class: type[F]) -> None:
        self._flow_class = flow_class
        self.faults = Faults()
        # Where each reference was written, by `id`. The list keeps those ids from being used again.
        self._origins: dict[int, Path] = {}
        self._references: list[Reference] = []

    def code(self, given: Any, path: Path) -> Any:
        """An Action or a schema."""
        raise NotImplementedError

    def subflow(self, given: Any, path: Path) -> Any:
        raise NotImplementedError

    def refuse(self, path: Path, message: str) -> Any:
        self.faults.add_unreadable(path, message)
        return _UNREADABLE

    def expected(self, path: Path, what: str, given: object) -> Any:
        return self.refuse(path, f"expected {what}, not {brief(given)}")

    def unknown(self, path: Path, what: str, name: object, known: Collection[str]) -> Any:
        hint = self.faults.suggestion(name, known) or f"; the choices are {_listed(known)}"
        return self.refuse(path, f"unknown {what} {brief(name)}{hint}")

    def flow(self, document: Any, path: Path = None, also: Collection[str] = ()) -> F:
        if type(document) is not dict:
            return self.expected(path, "an object that describes a Flow", document)  # type: ignore[no-any-return]
        given = dict.fromkeys(FLOW_KEYS) | self._entries(document, path, FLOW_KEYS, also)
        for key in ("input_schema", "output_schema"):
            if given[key] is not None:
                given[key] = self.code(given[key], (path, key))
        given["components"] = self._each(self._component, given["components"], (path, "components"))
        given["output"] = self._value(given["output"], (path, "output"), 0)
        return self._flow_class._from_checked(Checker(self.faults, path, self._origins).flow(given))

    def _entries(
        self, document: dict[Any, Any], path: Path, keys: Mapping[str, bool], also: Collection[str]
    ) -> dict[str, Any]:
        for key in document:
            if key not in keys and key not in also:
                self.unknown((path, key), "key", key, keys)
        entries = {key: document[key] for key in keys if key in document}
        for key, is_required in keys.items():
            if is_required and key not in entries:
                entries[key] = self.refuse((path, key), "this key is required")
        return entries

    def _each(self, read: Callable[[dict[Any, Any], Path], Any], given: Any, path: Path) -> Any:
        if type(given) is not list:
            return self.expected(path, "a list", given)
        return [
            read(item, (path, index))
            if type(item) is dict
            else self.expected((path, index), "an object", item)
            for index, item in enumerate(given)
        ]

    def _component(self, document: dict[Any, Any], path: Path) -> Any:
        kind = document.get("kind")
        if isinstance(kind, str) and kind in KINDS:
            return self._part(KINDS[kind], document, path, ["kind"])
        if "kind" in document:
            self.unknown((path, "kind"), "kind", kind, KINDS)
        else:
            self.refuse((path, "kind"), f"this key is required; the choices are {_listed(KINDS)}")
        # It keeps its name, so that references to it are not faults too.
        return Step(document.get("name", f"<{id(document)}>"), print)

    def _part(self, cls: Any, document: dict[Any, Any], path: Path, also: Collection[str] = ()) -> Any:
        entries = self._entries(document, path, keys_of(cls), also)
        for key, given in entries.items():
            if key in cls.actions:
                entries[key] = self.code(given, (path, key))
            elif key in cls.values:
                entries[key] = self._value(given, (path, key), 0)
            elif key == "flow":
                entries[key] = self.subflow(given, (path, key))
            elif key == "max_iterations" and type(given) is float and given.is_integer():
                entries[key] = int(given)  # JSON does not tell 5.0 from 5.
            elif key == "cases":
                entries[key] = self._each(functools.partial(self._part, Case), given, (path, key))
        return cls(**entries)

    def _value(self, given: Any, path: Path, depth: int) -> Any:
        if type(given) not in (list, dict):
            return given
        if depth > MAX_DEPTH:
            return self.refuse(path, f"nested more than {MAX_DEPTH} deep")
        if type(given) is list:
            return [self._value(item, (path, index), depth + 1) for index, item in enumerate(given)]
        tag = next(filter(is_tag, given), None)
        if tag is None:
            return {key: self._value(item, (path, key), depth + 1) for key, item in given.items()}
        if len(given) > 1:
            return self.refuse(
                path, f'{brief(tag)} must be the only key; put plain data in {{"$literal": ...}}'
            )
        return self._tagged(tag, given[tag], path, depth)

    def _tagged(self, tag: str, content: Any, path: Path, depth: int) -> Any:
        at = path, tag
        if tag not in TAGS:
            return self.unknown(at, "expression", tag, TAGS)
        if tag == "$literal":
            return content
        if tag == "$ref":
            return self._reference(content, path)
        if type(content) is not list:
            return self.expected(at, "a list", content)
        if tag == "$dict":
            return self._dict(content, at, depth)
        items = tuple(self._value(content, at, depth))
        return items if tag == "$tuple" else self._operation(tag[1:], items, at)

    def _reference(self, content: Any, path: Path) -> Any:
        if not (type(content) is list and content and all(map(is_key, content))):
            return self.expected(
                (path, "$ref"), 'a list of names and indexes, like ["input", "items", 0]', content
            )
        if content[0] not in SOURCES:
            return self.unknown(((path, "$ref"), 0), "source", content[0], SOURCES)
        reference = Reference(content[0], tuple(content[1:]))
        self._references.append(reference)
        self._origins[id(reference)] = path
        return reference

    def _operation(self, name: str, operands: tuple[Any, ...], path: Path) -> Any:
        count = OPERAND_COUNTS[name]
        if len(operands) < 2 if count is None else len(operands) != count:
            self.faults.add(
                path, f"the number of operands must be {count or '2 or more'}, not {len(operands)}"
            )
            return Operation("and", (True, True, *operands))  # Their references are still to be checked.
        return Operation(name, operands)

    def _dict(self, pairs: list[Any], path: Path, depth: int) -> dict[Any, Any]:
        result = {}
        for index, pair in enumerate(pairs):
            at = path, index
            if not (type(pair) is list and len(pair) == 2):
                self.expected(at, "a [key, value] pair", pair)
                continue
            key, value = self._value(pair, at, depth)
            try:
                if key in result:
                    self.refuse((at, 0), f"duplicate key {brief(key)}")
                result[key] = value
            except TypeError:
                self.expected((at, 0), "a literal that can be a key", pair[0])
        return result


def _listed(names: Collection[str]) -> str:
    shown = [brief(name) for name in itertools.islice(names, _CHOICES_SHOWN)]
    return ", ".join(shown + ["..."] * (len(names) > _CHOICES_SHOWN)) or "none"
