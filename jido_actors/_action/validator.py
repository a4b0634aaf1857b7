"""Checking values against one type."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from jido_actors._action.exact_types import exact_test
from jido_actors._action.lossless import Use, lossless_validator
from jido_actors._action.simple_types import simple_schema
from jido_actors.errors import InvalidInputError

_FAULTS_IN_MESSAGE = 5
_FAULTS_IN_DETAILS = 100


class Validator:
    """Checks values against one type. Its errors say where and why, and leave the values out."""

    def __init__(self, annotation: Any, use: Use) -> None:
        self._annotation = annotation
        self._schema: Any = self._simple_schema() or self._adapter.core_schema
        self._validate: Callable[[Any], Any] = self._validator(use).validate_python

    def _validator(self, use: Use) -> pydantic_core.SchemaValidator:
        return lossless_validator(self._schema, self._annotation, use)

    @functools.cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        return _adapter(self._full_annotation())

    def _full_annotation(self) -> Any:
        return self._annotation

    def _simple_schema(self) -> Any:
        return simple_schema(self._annotation)

    @functools.cached_property
    def is_builtin(self) -> bool:
        """Whether the type is made of builtin types alone, which plain data keeps as they are."""
        return exact_test(self._schema) is not None

    @functools.cached_property
    def for_plain_data(self) -> Validator:
        """This check for what has left a sandbox. It is not strict, since a model arrives as data."""
        lenient = copy.copy(self)
        validate = self._validator(Use.PLAIN_DATA).validate_python
        lenient._validate = functools.partial(validate, strict=False, by_name=True)
        return lenient

    def check(self, value: Any, name: str, phase: str) -> Any:
        try:
            return self._validate(value)
        except pydantic.ValidationError as failure:
            faults = [_fault(fault) for fault in failure.errors(include_url=False)[:_FAULTS_IN_DETAILS]]
            unlisted = failure.error_count() - _FAULTS_IN_MESSAGE
        # Raised out here, so that pydantic's own error, which quotes the values, is not its context.
        listed = [": ".join(filter(None, [".".join(map(str, f["loc"])), f["msg"]])) for f in faults]
        text = "; ".join(listed[:_FAULTS_IN_MESSAGE]) + (f"; and {unlisted} more" if unlisted > 0 else "")
        raise InvalidInputError(
            f"invalid {phase} for {name}: {text}", {"action": name, "phase": phase, "errors": faults}
        )

    def json_schema(self, mode: JsonSchemaMode = "validation") -> dict[str, Any]:
        return self._adapter.json_schema(mode=mode, schema_generator=_LenientJsonSchema)


def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    try:
        adapter = pydantic.TypeAdapter(annotation, config=pydantic.ConfigDict(arbitrary_types_allowed=True))
    except pydantic.PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
        adapter = pydantic.TypeAdapter(annotation)
    adapter.rebuild()
    return adapter


def _fault(fault: pydantic_core.ErrorDetails) -> dict[str, Any]:
    message = fault["msg"]
    if fault["type"] == "missing" and fault["loc"] == ("context",):
        message += " (for the call's context, annotate the parameter as jido.Context)"
    elif fault["type"] == "extra_forbidden":
        message = "Unknown key"
    elif fault["type"] == "union_tag_invalid":  # pydantic's own text quotes the tag that it was given.
        message = f"Input should have one of the tags {fault['ctx']['expected_tags']}"
    elif fault["type"] == "uuid_parsing":
        message = "Input should be a valid UUID"
    return {"loc": list(fault["loc"]), "msg": message, "type": fault["type"]}


class _LenientJsonSchema(GenerateJsonSchema):
    """A type that JSON Schema cannot describe allows any value."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}
