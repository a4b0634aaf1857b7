"""What pydantic's classes and objects need in order to travel."""

from __future__ import annotations

import copyreg
import functools
import itertools
import operator
import sys
import typing
from collections.abc import Callable
from typing import Any

from jido_actors._action.isolation import attributes_of
from jido_actors._action.schema_cache import OWN_SCHEMAS, Schemas
from jido_actors._wire.classes import assign_token, token_of
from jido_actors._wire.code.importable import has_import_name

_PICKLE_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__new__")
_new = copyreg.__newobj__  # type: ignore[attr-defined]
_set = object.__setattr__
_GENERIC = "__pydantic_generic_metadata__"
_COMPILED = ("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__")


def as_sent(cls: Any, members: dict[str, Any]) -> dict[str, Any]:
    """The members of a model's class that a worker needs."""
    if members["__pydantic_complete__"] is False:
        cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)  # What it names may exist by now.
        members |= {name: value for name, value in vars(cls).items() if name.startswith("__pydantic_")}
    if "__pydantic_parent_namespace__" in members:
        members["__pydantic_parent_namespace__"] = None  # It holds all of the enclosing function's locals.
    if "__pydantic_setattr_handlers__" in members:
        members["__pydantic_setattr_handlers__"] = {}  # A memo, full of pydantic's own lambdas.
    if members["__pydantic_complete__"] is False:
        return {name: value for name, value in members.items() if name not in _COMPILED}
    return members


def prepare_for_filling(cls: type) -> None:
    """Compiling the validator of a finished model takes over the one that it has: here, the last call's."""
    if "__pydantic_complete__" in vars(cls):
        type.__setattr__(cls, "__pydantic_complete__", False)


def finish(cls: Any) -> None:
    """Once a model's class is filled."""
    if vars(cls).get("__pydantic_complete__") is False:
        cls.model_rebuild(force=True, raise_errors=False, _parent_namespace_depth=0)
    generic = vars(cls).get(_GENERIC)
    if generic and OWN_SCHEMAS not in vars(cls):
        type.__setattr__(cls, OWN_SCHEMAS, Schemas())
    if generic and generic["origin"]:
        # So that `Box[int]` in an Action is this class, and not a second one that the host does not know.
        from pydantic._internal._generics import set_cached_generic_type

        set_cached_generic_type(generic["origin"], generic["args"], cls)


def forget_parametrised() -> None:
    """pydantic caches `Page[Order]`, whose validator holds the code that `Order` had in the last call."""
    cache = getattr(sys.modules.get("pydantic._internal._generics"), "_GENERIC_TYPES_CACHE", {})
    for key, cls in list(cache.items()) if cache else ():
        if not _is_named_type(cls, lambda part: token_of(part) is None):
            cache.pop(key, None)


def reduce_parametrised(cls: type) -> Any:
    """`Page[int]` has no name, but a worker may be able to make it from what it imports. If not, `None`."""
    generic = vars(cls).get(_GENERIC)
    if generic and generic["origin"] and _is_named_type(cls, has_import_name):
        return _parametrised, (assign_token(cls), generic["origin"], generic["args"])
    return None


def _is_named_type(hint: Any, is_named: Callable[[type], bool]) -> bool:
    generic = vars(hint).get(_GENERIC) if isinstance(hint, type) else None
    if generic and generic["origin"]:
        return all(_is_named_type(part, is_named) for part in (generic["origin"], *generic["args"]))
    if isinstance(hint, type):
        return is_named(hint)
    return all(_is_named_type(part, is_named) for part in typing.get_args(hint))


def _parametrised(token: str, origin: Any, arguments: tuple[Any, ...]) -> Any:
    cls = origin[arguments if arguments[1:] else arguments[0]]
    assign_token(cls, token)
    return cls


def reducer_for(cls: type) -> Callable[[Any], Any] | None:
    name = cls.__name__ if str(cls.__module__).startswith("pydantic._internal.") else None
    if name == "NsResolver":  # In `validate_call`, it holds every global and local.
        return lambda resolver: (type(resolver), ())
    if name == "ConfigWrapper":  # Its `__getattr__` recurses for ever when pickle asks for `__setstate__`.
        return lambda wrapper: (_new, (type(wrapper),), attributes_of(wrapper), None, None, _set_all)
    if (cls.__module__, cls.__name__) == ("pydantic.fields", "FieldInfo") and not cls.__dictoffset__:
        return _field_reducer(cls)
    return _reduce_model if _is_plain_model(cls) else None


def _set_all(obj: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        _set(obj, name, value)


def _field_reducer(cls: type) -> Callable[[Any], Any]:
    """A field has some thirty slots. A tuple of them takes half the time of `pickle`'s dict."""
    names = tuple(copyreg._slotnames(cls))  # type: ignore[attr-defined]
    read, listed = operator.attrgetter(*names), " ".join(names)

    def reduce(field: Any) -> Any:
        try:
            return _new, (cls,), (listed, read(field)), None, None, _set_slots
        except AttributeError:  # One is empty.
            return NotImplemented

    return reduce


def _set_slots(field: object, state: tuple[str, tuple[object, ...]]) -> None:
    list(map(setattr, itertools.repeat(field), _names_in(state[0]), state[1]))


@functools.cache
def _names_in(listed: str) -> list[str]:
    return list(map(sys.intern, listed.split()))  # Or `setattr` would intern them for each field.


def _is_plain_model(cls: type) -> bool:
    """Whether `cls` is a pydantic model that has no say in how it is pickled."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if base is None or base not in cls.__mro__ or cls in copyreg.dispatch_table:
        return False
    return all(getattr(cls, name) is getattr(base, name) for name in _PICKLE_HOOKS)


def _reduce_model(model: Any) -> Any:
    """Half the size and time of pydantic's own form. Models fill many large inputs."""
    if model.__pydantic_extra__ is not None or model.__pydantic_private__ is not None:
        return NotImplemented
    fields, given = model.__dict__, model.__pydantic_fields_set__
    # As state, not arguments, since a field may lead back to the model.
    return _new, (type(model),), fields if fields.keys() == given else (fields, *given), None, None, _fill


def _fill(model: Any, state: Any) -> None:
    fields, given = (state, state) if type(state) is dict else (state[0], state[1:])
    _set(model, "__dict__", fields)
    _set(model, "__pydantic_fields_set__", set(given))
    _set(model, "__pydantic_extra__", None)
    _set(model, "__pydantic_private__", None)
