"""The host's side of by-value code: how each kind of object splits into shell, body and bindings."""

from __future__ import annotations

import abc
import datetime
import decimal
import enum
import functools
import inspect
import logging
import marshal
import pathlib
import re
import sys
import types
import typing
from collections.abc import Iterable
from itertools import repeat
from typing import Any

from jido_actors._action.action import Action, _names_in_annotations
from jido_actors._wire.classes import assign_token
from jido_actors._wire.code import shells
from jido_actors._wire.code.identity import Notes, key_of, numbers
from jido_actors._wire.code.importable import is_importable, is_runtime_module
from jido_actors._wire.code.names import global_names, nested_code, quoted_names, submodules
from jido_actors._wire.code.parcels import Definition

GLOBAL, CELL, ATTRIBUTE, DEFAULTS = "global", "variable", "attribute", "defaults"
ABSENT = type("Absent", (), {})()

Binding = tuple[str, str, Any]  # Where, name and value.
CacheWrapper = type(functools.cache(print))
CODE_TYPES = (types.FunctionType, type, types.ModuleType, Action, CacheWrapper)

_SCALARS = frozenset(
    {type(None), type(...), bool, int, float, complex, range, object, re.Pattern, decimal.Decimal}
    | {datetime.date, datetime.timedelta, pathlib.PosixPath, logging.Logger, logging.RootLogger}
    | {type(getattr(typing, name)) for name in ("Optional", "Literal", "List", "Callable", "Tuple")}
)
_LONGEST_CONSTANT = 16_384  # A constant is kept alive for the identity check, so it must be small.
_MODULE_BASICS = ("__name__", "__package__", "__file__")
_CLASS_BASICS = ("__module__", "__slots__", "__orig_bases__")
_CLASS_MACHINERY = frozenset({"model_config", "_abc_impl", "_field_defaults", "_fields", "_is_protocol"})
_NOT_SENT = frozenset({*_CLASS_BASICS, "_abc_impl", "__slotnames__", shells.BODY})
_MODEL_MOCKS = ("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__")


def is_small_data(value: Any) -> bool:
    """Whether `value` cannot change, refers to no code, and is small."""
    kind = type(value)
    if kind is str or kind is bytes:
        return len(value) <= _LONGEST_CONSTANT
    if kind is tuple or kind is frozenset:
        return len(value) <= 64 and all(type(item) is not tuple and is_small_data(item) for item in value)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | None) or value.__self__ is tuple
    return kind in _SCALARS


def is_constant(value: Any) -> bool:
    """Whether the same object always means the same. Code counts, since its own parts are checked."""
    return value is ABSENT or issubclass(type(value), CODE_TYPES) or is_small_data(value)


class Kind:
    """How to take one by-value object apart. It holds no reference to the object."""

    def watched(self, obj: Any) -> list[Any]:
        """Every object that the body and the bindings are made from."""
        return [*vars(obj), *vars(obj).values()]

    def shell(self, obj: Any) -> tuple[Any, ...]:
        """The reduction that makes the empty object."""
        raise NotImplementedError

    def signature(self, obj: Any) -> list[Any]:
        """Every object that the body is made from."""
        return self.watched(obj)

    def body(self, obj: Any) -> tuple[Any, dict[str, Any]]:
        """What to load before the body, and the body's attributes."""
        return None, {}

    def bindings(self, obj: Any) -> list[Binding]:
        return []

    def home(self, obj: Any) -> Any:
        """What loads as the module of the global bindings, where a worker cannot tell by itself."""
        return None


class Namespace:
    """Loads as the module that stands for a dictionary of globals."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables

    def __reduce__(self) -> tuple[Any, ...]:
        variables = self._variables
        name = variables.get("__name__")
        module = _module_with(variables)
        if module is not None and (name == "__main__" or _uses_own_globals(variables)):
            return shells.imported, (name,)
        basics = {key: variables[key] for key in _MODULE_BASICS if isinstance(variables.get(key), str)}
        is_listed = module is not None and not is_importable(module)
        return shells.namespace, (numbers.of_address(variables), basics, is_listed)


def _module_with(variables: dict[str, Any]) -> Any:
    module = sys.modules.get(variables.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is variables else None


def _uses_own_globals(variables: dict[str, Any]) -> bool:
    module = _module_with(variables)
    return module is not None and is_runtime_module(module.__name__) and is_importable(module)


class Code:
    """What all the functions with one code object share."""

    def __init__(self, code: types.CodeType) -> None:
        self.definition = Definition([marshal.dumps(code)])  # marshal keeps the file's name.
        self.globals = global_names(code)
        self.attributes = frozenset(name for part in nested_code(code) for name in part.co_names)
        self.body: Any = None  # The latest of each, which the next function may be able to use.
        self.snapshot: Any = None


codes: Notes[Code] = Notes()


class FunctionKind(Kind):
    def __init__(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.code = codes.get(code) or codes.setdefault(code, Code(code))
        own = _uses_own_globals(function.__globals__)
        # A wrapper's annotations are looked up through the function that it wraps.
        hints = () if own or "__wrapped__" in vars(function) else function.__annotations__.values()
        self._quoted = tuple(dict.fromkeys(quoted_names(hints)))
        # What pydantic closes over, and the guard of a dataclass's `__repr__`, is the same for every call.
        is_pydantic = own and function.__globals__["__name__"].startswith("pydantic")
        self._settled = [name for name in code.co_freevars if is_pydantic or (own and name == "repr_running")]
        self._globals = () if own else tuple(dict.fromkeys(self.code.globals + self._quoted))

    def watched(self, obj: Any) -> list[Any]:
        variables = obj.__globals__
        found = [obj.__code__, variables, obj.__qualname__, obj.__name__, obj.__doc__]
        for name in self._globals:
            found.append(variables.get(name, ABSENT))
        if obj.__closure__:
            found += obj.__closure__
            found += map(_contents, obj.__closure__)
        if obj.__defaults__:
            found += obj.__defaults__
        for table in (obj.__annotations__, obj.__kwdefaults__, obj.__dict__):
            if table:
                found += table
                found += table.values()
        return found

    def shell(self, obj: Any) -> tuple[Any, ...]:
        cells = [numbers.of_address(cell) for cell in obj.__closure__ or ()]
        home = Namespace(obj.__globals__)
        return shells.once, (key_of(obj), shells.function, self.code.definition.id, home, cells)

    def signature(self, obj: Any) -> list[Any]:
        found = [obj.__code__, obj.__qualname__, obj.__name__, obj.__doc__, obj.__module__]
        for table in (obj.__annotations__, obj.__kwdefaults__ or {}):
            found += [*table, *table.values()]
        found += self._settled_variables(obj).values()
        return [*found, *(obj.__defaults__ or ()), *self._named(obj), *self._submodules(obj)]

    def body(self, obj: Any) -> tuple[Any, dict[str, Any]]:
        names = ["__name__", "__qualname__", "__module__", "__doc__", "__annotations__"]
        names += ["__defaults__", "__kwdefaults__"] + ["__type_params__"] * hasattr(obj, "__type_params__")
        attributes = {name: getattr(obj, name) for name in names}
        attributes["__code__"] = self.code.definition.id
        attributes["variables"] = self._settled_variables(obj)
        attributes["local_names"] = self.local_names(obj)
        # What the annotations name is part of the body, so that a schema is rebuilt when that changes.
        return [
            self._submodules(obj),
            [value for value in self._named(obj) if value is not ABSENT],
        ], attributes

    def local_names(self, obj: Any) -> dict[str, Any]:
        if not self._quoted:
            return {}
        return {name: value for name, value in _names_in_annotations(obj).items() if name in self._quoted}

    def bindings(self, obj: Any) -> list[Binding]:
        found = [(GLOBAL, name, obj.__globals__.get(name, ABSENT)) for name in self._globals]
        found += [(CELL, name, value) for name, value in _variables(obj).items() if name not in self._settled]
        if obj.__defaults__ and not _are_settled(obj.__defaults__):
            found.append((DEFAULTS, "__defaults__", obj.__defaults__))
        if obj.__kwdefaults__ and not _are_settled(obj.__kwdefaults__.values()):
            found.append((DEFAULTS, "__kwdefaults__", obj.__kwdefaults__))
        return found + [(ATTRIBUTE, name, value) for name, value in vars(obj).items()]

    def _settled_variables(self, obj: Any) -> dict[str, Any]:
        pairs = _variables(obj).items() if self._settled else ()
        return {name: value for name, value in pairs if name in self._settled and value is not ABSENT}

    def _named(self, obj: Any) -> list[Any]:
        return list(map(obj.__globals__.get, self._quoted, repeat(ABSENT)))

    def _submodules(self, obj: Any) -> list[types.ModuleType]:
        values = [*map(obj.__globals__.get, self._globals), *map(_contents, obj.__closure__ or ())]
        modules = [value for value in values if issubclass(type(value), types.ModuleType)]
        return [child for module in modules for child in submodules(module, self.code.attributes)]


def _variables(function: Any) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, map(_contents, function.__closure__ or ()), strict=True))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _are_settled(defaults: Iterable[Any]) -> bool:
    markers = ("FieldInfo", "_HAS_DEFAULT_FACTORY_CLASS")
    return all(is_constant(v) or isinstance(v, enum.Enum) or type(v).__name__ in markers for v in defaults)


class ClassKind(Kind):
    def __init__(self, cls: Any) -> None:
        if vars(cls).get("__pydantic_complete__") is False:
            cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
        # pydantic looks up a dataclass's quoted annotations in its module. A finished model needs none.
        annotations = vars(cls).get("__annotations__")
        is_open = isinstance(annotations, dict) and not vars(cls).get("__pydantic_complete__")
        self._quoted = tuple(dict.fromkeys(quoted_names(cls.__annotations__.values()))) if is_open else ()
        module = sys.modules.get(cls.__module__)
        self._globals = () if module is None or is_importable(module) else self._quoted

    def watched(self, obj: Any) -> list[Any]:
        members = obj.__dict__
        found = [*members.values(), next(reversed(members))]  # A new name is always the last.
        if self._globals:
            found += [value for _, _, value in self._global_bindings(obj)]
        return found

    def shell(self, obj: Any) -> tuple[Any, ...]:
        basics = {name: vars(obj)[name] for name in _CLASS_BASICS if name in vars(obj)}
        basics["__qualname__"] = obj.__qualname__
        token = assign_token(obj)
        return shells.once, (
            key_of(obj),
            shells.skeleton,
            token,
            type(obj),
            obj.__name__,
            obj.__bases__,
            basics,
        )

    def signature(self, obj: Any) -> list[Any]:
        members = self._members(obj)
        return [*members, *members.values()]

    def body(self, obj: Any) -> tuple[Any, dict[str, Any]]:
        members = self._members(obj)
        if "__pydantic_parent_namespace__" in members:
            members["__pydantic_parent_namespace__"] = (
                None  # It holds all of the enclosing function's locals.
            )
        if "__pydantic_setattr_handlers__" in members:
            members["__pydantic_setattr_handlers__"] = {}  # A memo, full of pydantic's own lambdas.
        if members.get("__pydantic_complete__") is False:
            members = {name: value for name, value in members.items() if name not in _MODEL_MOCKS}
        if isinstance(obj, abc.ABCMeta) and (registered := abc._get_dump(obj)[0]):  # type: ignore[attr-defined]
            members["__jido_registered__"] = list(filter(None, (reference() for reference in registered)))
        module = sys.modules.get(obj.__module__) if self._quoted and not self._globals else None
        return [type(obj), obj.__bases__, module], members

    def bindings(self, obj: Any) -> list[Binding]:
        data = [(ATTRIBUTE, name, value) for name, value in vars(obj).items() if _is_data(obj, name, value)]
        return data + self._global_bindings(obj)

    def home(self, obj: Any) -> Any:
        return Namespace(vars(sys.modules[obj.__module__])) if self._globals else None

    def _global_bindings(self, obj: Any) -> list[Binding]:
        module = sys.modules.get(obj.__module__)
        return [(GLOBAL, name, getattr(module, name, ABSENT)) for name in self._globals]

    def _members(self, cls: type) -> dict[str, Any]:
        made_with_class = (types.MemberDescriptorType, types.GetSetDescriptorType)
        return {
            name: value
            for name, value in vars(cls).items()
            if name not in _NOT_SENT
            and not _is_data(cls, name, value)
            and not (isinstance(value, made_with_class) and value.__objclass__ is cls)
        }


def is_machinery(name: str) -> bool:
    """Whether a class attribute of this name belongs to Python or to a library, and not to the user."""
    return name[0] == "_" == name[-1] or name in _CLASS_MACHINERY


def _is_data(cls: type, name: str, value: Any) -> bool:
    is_member = isinstance(cls, enum.EnumType) and type(value) is cls
    return not (is_machinery(name) or is_member or hasattr(type(value), "__get__"))


class ActionKind(Kind):
    def __init__(self, action: Action[..., Any]) -> None:
        source = inspect.unwrap(action.function)
        self._source = FunctionKind(source) if isinstance(source, types.FunctionType) else None
        self._is_code = issubclass(type(action.function), CODE_TYPES)

    def watched(self, obj: Any) -> list[Any]:
        return [*obj.__dict__.values()]

    def shell(self, obj: Any) -> tuple[Any, ...]:
        return shells.once, (key_of(obj), shells.instance, type(obj))

    def signature(self, obj: Any) -> list[Any]:
        source = self._source.signature(inspect.unwrap(obj.function)) if self._source else []
        return [*self._attributes(obj).values(), *source]

    def body(self, obj: Any) -> tuple[Any, dict[str, Any]]:
        return numbers.fresh(), self._attributes(obj)  # A new signature is a new body, and drops the schema.

    def bindings(self, obj: Any) -> list[Binding]:
        return [] if self._is_code else [(ATTRIBUTE, "function", obj.function)]

    def _attributes(self, obj: Any) -> dict[str, Any]:
        left_out = ("schema",) if self._is_code else ("schema", "function", "__wrapped__")
        return {name: value for name, value in vars(obj).items() if name not in left_out}


class CacheKind(Kind):
    def shell(self, obj: Any) -> tuple[Any, ...]:
        options = obj.cache_parameters()
        return shells.once, (key_of(obj), shells.cache, obj.__wrapped__, options["maxsize"], options["typed"])

    def body(self, obj: Any) -> tuple[Any, dict[str, Any]]:
        return None, {name: value for name, value in vars(obj).items() if name != "cache_parameters"}


class ModuleKind(Kind):
    def shell(self, obj: Any) -> tuple[Any, ...]:
        return shells.once, (key_of(obj), shells.same, Namespace(vars(obj)))

    def signature(self, obj: Any) -> list[Any]:
        return []

    def bindings(self, obj: Any) -> list[Binding]:
        names = [name for name in vars(obj) if not name.startswith(("__", "@")) or name == "__version__"]
        return [(GLOBAL, name, vars(obj)[name]) for name in names]


def kind_of(obj: Any) -> Kind:
    if isinstance(obj, types.FunctionType):
        return FunctionKind(obj)
    if isinstance(obj, type):
        return ClassKind(obj)
    if isinstance(obj, Action):
        return ActionKind(obj)
    return ModuleKind() if isinstance(obj, types.ModuleType) else CacheKind()
