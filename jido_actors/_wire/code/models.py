"""A shorter pickle for pydantic models, which fill many large inputs."""

from __future__ import annotations

import copyreg
import sys
from typing import Any

_PICKLE_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__new__")
_new = copyreg.__newobj__  # type: ignore[attr-defined]
_set = object.__setattr__


def is_plain_model(cls: type) -> bool:
    """Whether `cls` is a pydantic model that has no say in how it is pickled."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if base is None or base not in cls.__mro__ or cls in copyreg.dispatch_table:
        return False
    return all(getattr(cls, name) is getattr(base, name) for name in _PICKLE_HOOKS)


def reduce_model(model: Any) -> Any:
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
