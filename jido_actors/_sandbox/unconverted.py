"""An Action whose value leaves as plain data, which the host makes into the declared type again."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from typing import Any

from jido_actors._action.action import Action, PlainFunction, Runnable
from jido_actors._action.context import Context
from jido_actors._action.mappings import is_model
from jido_actors._action.sources import noting_sources, source_of
from jido_actors._sandbox.attributes import loss_in
from jido_actors._sandbox.members import NO_TWIN, are_sets, paired
from jido_actors._sandbox.parts import parts_of
from jido_actors._sandbox.unset_fields import Unset, mark_unset, unset_in
from jido_actors._wire.codec import CodecError, decode, encode
from jido_actors.errors import InvalidInputError

_COMPARED = frozenset({bool, bytes, Decimal, float, int, str})
_WITH_UNSET = "jido.with unset fields"
_CHANGES = (
    "would then change; validators must give the same result when applied twice,"
    " and a dataclass must be able to make its other fields from those of its __init__"
)
_NOT_REBUILT = (
    "It leaves the sandbox as plain data, of which pydantic cannot make that class."
    " Use a dataclass or a model, or call jido.register_type(cls, encode, decode)"
)


class Unconverted(Runnable):
    """Checks the value but sends it as it was returned, so that a validator which changes it does so once."""

    def __init__(self, action: Action[..., Any] | PlainFunction) -> None:
        self.name = action.name
        self._action = action

    def perform(self, input: Any, context: Context) -> Any:
        return self._action.perform(input, context)

    def check_output(self, value: Any) -> Any:
        """What `as_declared` takes."""
        return with_unset(*self.check_apart(value))

    @noting_sources()
    def check_apart(self, value: Any) -> tuple[Any, Unset]:
        """The value to send, and what its plain form does not show."""
        checked = self._action.check_output(value)
        try:
            if checked is not value:
                encode(value, [], plain=True)
        except CodecError:  # Such as a generator, which the check has made a list.
            value = checked
        output = self._action.schema.output
        if output is None or output.is_builtin:
            return value, []
        return value, unset_in(checked, self._rebuilt(value, checked))

    def _rebuilt(self, value: Any, checked: Any) -> Any:
        """What the host will make of the value. Raises if that is another value."""
        try:
            sent = encode(value, plain=True)
            plain = decode(sent)
        except CodecError:  # Sending it will say so.
            return None
        try:
            rebuilt = as_declared(self._action, plain)
        except InvalidInputError as error:
            if all(fault["type"] != "is_instance_of" for fault in error.details.get("errors", ())):
                raise
            raise InvalidInputError(f"{error.message}. {_NOT_REBUILT}", error.details) from None
        change = next(_changes(value, checked, rebuilt, "result"), None)
        change = change or loss_in(checked, rebuilt, lambda: as_declared(self._action, decode(sent)))
        if change:
            raise InvalidInputError(
                f"invalid output for {self.name}: it leaves the sandbox as plain data, and {change}",
                {"action": self.name, "phase": "output"},
            )
        return rebuilt


def with_unset(value: Any, unset: Unset) -> Any:
    return (_WITH_UNSET, value, unset) if unset else value


def as_declared(action: Action[..., Any] | PlainFunction, value: Any) -> Any:
    """Plain data as the Action's return type."""
    output = action.schema.output
    if output is None:
        return value
    match value:
        case tuple([str(tag), inner, list(unset)]) if tag == _WITH_UNSET:
            with noting_sources():
                value = output.for_plain_data.check(inner, action.name, "output")
                mark_unset(value, unset)
            return value
    return output.for_plain_data.check(value, action.name, "output")


def _changes(sent: Any, checked: Any, rebuilt: Any, path: str, is_field: bool = False) -> Iterator[str]:
    """How the instances that the Action made, and the check kept as they were, would come out otherwise."""
    if type(sent) in _COMPARED:
        if is_field and type(rebuilt) is type(sent) and sent != rebuilt and sent == sent:  # Not NaN.
            yield f"{path} {_CHANGES}"
        return
    if sent is checked and _is_instance(sent) and _is_instance(rebuilt):
        if not isinstance(sent, type(rebuilt)):
            yield (
                f"{path}, of type {type(sent).__name__}, would then be taken for {type(rebuilt).__name__};"
                " make them differ, as with a field whose type is a Literal"
            )
        is_field = True
    if are_sets(checked, rebuilt):
        classes, inside = set(map(type, rebuilt)), f"{path}[<member>]"
        for member, twin in paired(checked, rebuilt):
            if twin is not NO_TWIN:
                yield from _changes(
                    member if sent is checked else source_of(member), member, twin, inside, is_field
                )
            elif is_field and type(member) in _COMPARED and classes == {type(member)}:
                yield f"{inside} {_CHANGES}"
    elif inner := parts_of(sent):
        kept, made = parts_of(checked), parts_of(rebuilt)
        for key, part in inner.items():
            if key in kept and key in made and (is_field or type(part) not in _COMPARED):
                yield from _changes(part, kept[key], made[key], f"{path}[{key!r}]", is_field)


def _is_instance(value: Any) -> bool:
    """Whether it is of one of the application's classes, whose name plain data does not carry."""
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    return is_named_tuple or is_model(value) or dataclasses.is_dataclass(value) or isinstance(value, Enum)
