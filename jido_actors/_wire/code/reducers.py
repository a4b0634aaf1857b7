"""Reductions for the things that plain pickle refuses, or would send by a name that a worker lacks."""

from __future__ import annotations

import dataclasses
import enum
import functools
import marshal
import operator
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from jido_actors._wire.classes import assign_token
from jido_actors._wire.code import shells
from jido_actors._wire.code.identity import key_of, numbers
from jido_actors._wire.code.importable import has_import_name

_HEAP_TYPE = 1 << 9
_UNNAMED_TYPES = {value: name for name, value in vars(types).items() if type(value) is type}


def reduce_named_class(cls: type) -> Any:
    name = _UNNAMED_TYPES.get(cls) if type(cls) is type and cls.__module__ == "builtins" else None
    return NotImplemented if name is None else (getattr, (types, name))


def reduce_generic_model(cls: type) -> Any:
    """`Box[int]`, if a worker can make it from what it imports."""
    generic = vars(cls).get("__pydantic_generic_metadata__")
    if generic and generic["origin"] and all(map(_is_named_type, (generic["origin"], *generic["args"]))):
        return _generic_model, (assign_token(cls), generic["origin"], generic["args"])
    return None


def _is_named_type(hint: Any) -> bool:
    if isinstance(hint, type):
        return has_import_name(hint) or reduce_generic_model(hint) is not None
    return all(map(_is_named_type, typing.get_args(hint)))


def _generic_model(token: str, origin: Any, arguments: tuple[Any, ...]) -> Any:
    cls = origin[arguments if arguments[1:] else arguments[0]]
    assign_token(cls, token)
    return cls


def reduce_member(member: enum.Enum) -> tuple[Any, ...]:
    """An enum's member, as its class's body holds it: made without the class's own code."""
    base: Any = next(cls for cls in type(member).__mro__ if not cls.__flags__ & _HEAP_TYPE)
    if hasattr(base, "__getnewargs__"):
        arguments = base.__getnewargs__(member)
    else:
        arguments = () if base is object else base.__reduce__(member)[1]
    return _member, (type(member), base, arguments, member._name_), vars(member), None, None, _update


def _member(cls: Any, base: Any, arguments: tuple[Any, ...], name: str) -> Any:
    existing = vars(cls).get("_member_map_", {}).get(name)
    return base.__new__(cls, *arguments) if existing is None else existing


def _update(obj: Any, attributes: dict[str, Any]) -> None:
    vars(obj).update(attributes)


def _reduce_type_variable(variable: Any) -> Any:
    if has_import_name(variable):
        return NotImplemented
    options = {
        name: getattr(variable, f"__{name}__", None) for name in ("bound", "covariant", "contravariant")
    }
    kind: Any = type(variable)
    make = functools.partial(kind, **{name: value for name, value in options.items() if value})
    arguments = (make, variable.__name__, *getattr(variable, "__constraints__", ()))
    if type(variable).__weakrefoffset__:
        return shells.once, (key_of(variable), *arguments)
    return operator.call, arguments


def _reduce_new_type(new_type: Any) -> Any:
    if has_import_name(new_type):
        return NotImplemented
    return typing.NewType, (new_type.__qualname__, new_type.__supertype__)


def _reduce_alias(alias: Any) -> Any:
    if has_import_name(alias):
        return NotImplemented
    holder: list[Any] = []  # Filled afterwards, since an alias may refer to itself.
    state = (holder, alias.__value__, alias.__type_params__)
    return _alias, (alias.__name__, holder, len(alias.__type_params__)), state, None, None, _define_alias


def _alias(name: str, holder: list[Any], count: int) -> Any:
    """Only the `type` statement makes an alias whose value is looked up later."""
    parameters = f"[{', '.join(f'T{index}' for index in range(count))}]" if count else ""
    scope = {"holder": holder, "__name__": "__main__"}
    exec(f"type {name}{parameters} = holder[0]", scope)
    return scope[name]


def _define_alias(alias: Any, state: tuple[list[Any], Any, tuple[Any, ...]]) -> None:
    holder, value, parameters = state
    own = dict(zip(parameters, alias.__type_params__, strict=True))
    used = getattr(value, "__parameters__", ()) if own else ()
    holder.append(value[tuple(own.get(p, p) for p in used)] if used else value)


def _reduce_cached_property(descriptor: Any) -> tuple[Any, ...]:
    return functools.cached_property, (descriptor.func,), {"attrname": descriptor.attrname}


def _reduce_marker(name: str, _: object) -> tuple[Any, ...]:
    return shells.imported, ("dataclasses", name)


def reduce_sentinel(sentinel: object) -> tuple[Any, ...]:
    return shells.sentinel, (numbers.of_address(sentinel),)


REDUCERS: dict[type, Callable[[Any], Any]] = {
    **cloudpickle.Pickler.dispatch_table.maps[0],
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    types.MemberDescriptorType: lambda slot: (getattr, (slot.__objclass__, slot.__name__)),
    functools.cached_property: _reduce_cached_property,
    typing.ForwardRef: lambda ref: (
        functools.partial(
            typing.ForwardRef, module=ref.__forward_module__, is_class=ref.__forward_is_class__
        ),
        (ref.__forward_arg__, ref.__forward_is_argument__),
    ),
    typing.NewType: _reduce_new_type,
    **dict.fromkeys((typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple), _reduce_type_variable),
    **dict.fromkeys(
        (weakref.WeakKeyDictionary, weakref.WeakValueDictionary), lambda table: (type(table), (dict(table),))
    ),
}
# dataclasses compares its markers by identity.
for _name in ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY"):
    REDUCERS[type(getattr(dataclasses, _name))] = functools.partial(_reduce_marker, _name)
if sys.version_info >= (3, 12):
    REDUCERS[typing.TypeAliasType] = _reduce_alias
