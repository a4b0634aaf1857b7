"""A function's signature as pydantic validators."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, NotRequired

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from jido_actors._action.collection_checks import kept_classes, without_kept_classes
from jido_actors._action.context import Context
from jido_actors._action.lossless import Use
from jido_actors._action.numeral import Numeral, with_floats
from jido_actors._action.results import Continue, Err, Ok
from jido_actors._action.simple_types import simple_fields_schema
from jido_actors._action.targets import as_mapping, is_model
from jido_actors._action.validator import Validator
from jido_actors.errors import ConfigurationError


class _Arguments(Validator):
    """Checks a mapping against a function's parameters."""

    def __init__(self, name: str, parameters: list[Parameter]) -> None:
        self._name, self._parameters = name, parameters
        super().__init__(None, Use.ARGUMENT)

    def _full_annotation(self) -> Any:
        return _as_typed_dict(self._name, self._parameters)

    def _simple_schema(self) -> Any:
        if any(p.kind == p.VAR_KEYWORD or isinstance(p.default, FieldInfo) for p in self._parameters):
            return None
        return simple_fields_schema({p.name: (p.annotation, p.default is p.empty) for p in self._parameters})


class Schema:
    """How to call one function with a mapping, and what it must return."""

    def __init__(self, name: str, parameters: tuple[Parameter, ...], returns: Any, model: Any) -> None:
        self._name = name
        self._context_names = [p.name for p in parameters if _is_context(p.annotation)]
        fields = [p for p in parameters if p.name not in self._context_names and p.kind != p.VAR_POSITIONAL]
        self._positional = [p for p in parameters if p.kind == p.POSITIONAL_ONLY]
        self._defaults = {} if model else {p.name: p.default for p in fields if _has_plain_default(p)}
        self._model = model
        if model is not None and not fields:
            raise ConfigurationError(f"{name} has input={model!r}, but no parameter to take it")
        self._model_name = None if model is None else fields[0].name
        self._input = _Arguments(name, fields) if model is None else Validator(model, Use.ARGUMENT)
        value_type = _value_type(returns)
        self.output = None if value_type is Any else Validator(value_type, Use.RESULT)
        self.may_continue = Continue in _alternatives(returns)

    def call(self, function: Callable[..., Any], input: Any, context: Context) -> Any:
        if self._model_name is None:
            mapping = input if type(input) is dict else dict(as_mapping(input))
            arguments = self._input.check(mapping, self._name, "input")
        else:
            whole = input if is_model(input) and isinstance(input, self._model) else dict(as_mapping(input))
            arguments = {self._model_name: self._input.check(whole, self._name, "input")}
        if Numeral.exists:
            arguments = with_floats(arguments)
        for name in self._context_names:
            arguments[name] = context
        if self._positional:
            return function(*[arguments.pop(p.name, p.default) for p in self._positional], **arguments)
        return function(**arguments)

    def check_output(self, value: Any) -> Any:
        if self.output is not None:
            value = self.output.check(value, self._name, "output")
        classes = kept_classes.get()
        return value if classes is None else without_kept_classes(value, classes)

    def json_schemas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        input_schema = self._input.json_schema()
        for name, default in self._defaults.items():
            with contextlib.suppress(ValueError):  # JSON has no form for it.
                input_schema["properties"][name]["default"] = pydantic_core.to_jsonable_python(default)
        return input_schema, {} if self.output is None else self.output.json_schema("serialization")


def schema_of(function: Any, name: str, model: Any, local_names: Mapping[str, Any]) -> Schema:
    try:
        parameters, returns = _signature(function, local_names)
        try:
            # Equal annotations may still differ, as `int | str` and `str | int` do, so their text counts too.
            return _shared_schema(name, parameters, returns, model, repr((parameters, returns)))
        except TypeError:  # A default or an annotation cannot be hashed.
            return Schema(name, parameters, returns, model)
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(f"cannot read the signature of {name}: {error}", {"action": name}) from error


@functools.lru_cache(maxsize=1024)
def _shared_schema(name: str, parameters: tuple[Parameter, ...], returns: Any, model: Any, _: str) -> Schema:
    """One lambda makes a new function each time that it is evaluated, and a schema takes long to build."""
    return Schema(name, parameters, returns, model)


def _signature(function: Any, local_names: Mapping[str, Any]) -> tuple[tuple[Parameter, ...], Any]:
    signature = inspect.signature(function)
    annotations = {name: p.annotation for name, p in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    holder = types.SimpleNamespace(
        __annotations__={name: hint for name, hint in annotations.items() if hint is not Parameter.empty}
    )
    source = inspect.unwrap(getattr(function, "func", function))
    if not hasattr(source, "__globals__"):
        source = getattr(source, "__init__" if isinstance(source, type) else "__call__")
    names = {hint.__name__: hint for hint in getattr(source, "__type_params__", ())} | dict(local_names)
    hints = typing.get_type_hints(holder, getattr(source, "__globals__", {}), names, include_extras=True)
    parameters = tuple(p.replace(annotation=hints.get(name, Any)) for name, p in signature.parameters.items())
    return parameters, Any if isinstance(function, type) else hints.get("return", Any)


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _is_context(annotation: Any) -> bool:
    return any(option is Context for option in _alternatives(annotation))


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _value_type(returns: Any) -> Any:
    """The type of a success's value: `Ok[int] | Err | Continue` gives `int`."""
    options = []
    for option in _alternatives(returns):
        if option is Ok or typing.get_origin(option) is Ok:
            options.append((*typing.get_args(option), Any)[0])
        elif option not in (Err, Continue, typing.NoReturn, typing.Never):
            options.append(option)
    if not options or any(option is Any for option in options):
        return Any
    return functools.reduce(operator.or_, options)


def _as_typed_dict(name: str, parameters: list[Parameter]) -> Any:
    fields: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for p in parameters:
        if p.kind == p.VAR_KEYWORD:
            options["extra_items"] = p.annotation
        elif isinstance(p.default, FieldInfo):
            fields[p.name] = Annotated[p.annotation, p.default]
        else:
            fields[p.name] = NotRequired[p.annotation] if _has_plain_default(p) else p.annotation
    declare: Any = TypedDict  # Type checkers take a direct call for a declaration.
    typed_dict = declare(name, fields, **(options or {"closed": True}))
    typed_dict.__pydantic_config__ = pydantic.ConfigDict(arbitrary_types_allowed=True)
    return typed_dict
