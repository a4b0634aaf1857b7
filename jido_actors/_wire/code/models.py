"""Shorter pickles for pydantic's objects. Models fill many large inputs."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable
from typing import Any

from jido_actors._wire.code.faults import attributes_of

_PICKLE_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__new__")
_new = copyreg.__newobj__  # type: ignore[attr-defined]
_set = object.__setattr__


def pydantic_reducer(cls: type) -> Callable[[Any], Any] | None:
    name = cls.__name__ if str(cls.__module__).startswith("pydantic._internal.") else None
    if name == "NsResolver":  # In `validate_call`, it holds every global and local.
        return lambda resolver: (type(resolver), ())
    if name == "ConfigWrapper":  # Its `__getattr__` recurses for ever when pickle asks for `__setstate__`.
        return lambda wrapper: (_new, (type(wrapper),), attributes_of(wrapper), None, None, _set_all)
    return _reduce_model if _is_plain_model(cls) else None


def _set_all(obj: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        _set(obj, name, value)


def _is_plain_model(cls: type) -> bool:
    """Whether `cls` is a pydantic model that has no say in how it is pickled."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if base is None or base not in cls.__mro__ or cls in copyreg.dispatch_table:
        return False
    return all(getattr(cls, name) is getattr(base, name) for name in _PICKLE_HOOKS)


def _reduce_model(model: Any) -> Any:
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
