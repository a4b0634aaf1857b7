"""Reads a function's signature, and gives its schema."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from pydantic.fields import FieldInfo

from jido_actors._action.hints import signature_of
from jido_actors._action.schema import Field, Schema
from jido_actors._action.schema_cache import compiled
from jido_actors.errors import ConfigurationError

_UNDECLARED = inspect.Signature([Parameter("keywords", Parameter.VAR_KEYWORD)])  # As for `time.time`.


def schema_of(function: Any, name: str, model: Any, local_names: Mapping[str, Any]) -> Schema:
    """Raises `ConfigurationError`."""
    try:
        signature = _signature(function)
        hints = _hints(function, signature, local_names)
        fields = [_field(each, hints.get(each.name, Any)) for each in signature.parameters.values()]
        returns = Any if isinstance(function, type) else hints.get("return", Any)
        return compiled(_schema, name, fields, returns, model)
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(f"cannot read the signature of {name}: {error}", {"action": name}) from error


def _signature(function: Any) -> inspect.Signature:
    if isinstance(function, types.BuiltinFunctionType) and not getattr(function, "__text_signature__", None):
        return _UNDECLARED
    return signature_of(function)


def _field(parameter: Parameter, hint: Any) -> tuple[str, int, Any, bool]:
    """A default's value stays with its function, so that functions which differ only in it share a schema."""
    if isinstance(parameter.default, FieldInfo):
        return parameter.name, int(parameter.kind), typing.Annotated[hint, parameter.default], False
    return parameter.name, int(parameter.kind), hint, parameter.default is not parameter.empty


def _schema(name: str, fields: list[tuple[str, int, Any, bool]], returns: Any, model: Any) -> Schema:
    return Schema(name, list(map(Field._make, fields)), returns, model)


def _hints(function: Any, signature: inspect.Signature, local_names: Mapping[str, Any]) -> dict[str, Any]:
    annotations = {name: each.annotation for name, each in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    annotations = {name: hint for name, hint in annotations.items() if hint is not Parameter.empty}
    if all(isinstance(hint, type) for hint in annotations.values()):  # Nothing is quoted.
        return annotations
    source = inspect.unwrap(getattr(function, "func", function))
    if not hasattr(source, "__globals__"):
        source = getattr(source, "__init__" if isinstance(source, type) else "__call__")
    names = {hint.__name__: hint for hint in getattr(source, "__type_params__", ())} | dict(local_names)
    holder = types.SimpleNamespace(__annotations__=annotations)
    return typing.get_type_hints(holder, getattr(source, "__globals__", {}), names, include_extras=True)
