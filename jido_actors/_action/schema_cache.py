"""Compiled schemas, kept for whatever has the very same annotations.

A function that travels by value is a new object for each call, and a schema takes long to compile. But a
schema holds on to the classes and validators in its annotations, with their globals. So it is kept only if
all of those were imported.
"""

from __future__ import annotations

import io
import pickle
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_SCHEMAS = 1024
# Their objects describe a type, and a check does not change them.
_DESCRIPTIVE = (
    "builtins",
    "typing",
    "types",
    "typing_extensions",
    "annotated_types",
    "pydantic",
    "re",
    "decimal",
)

_schemas: dict[object, Any] = {}
_lock = threading.RLock()


def compiled(compile: Callable[..., T], *description: Any) -> T:
    """`compile(*description)`, or what that gave before."""
    file = io.BytesIO()
    describer = _Describer(file)
    try:
        describer.dump(description)
    except (
        Exception
    ):  # Equality would not do in its place: `int | str` equals `str | int`, and `1` equals `True`.
        return compile(*description)
    key = compile, file.getvalue(), *describer.code
    found: T | None = _schemas.get(key)
    if found is None:
        found = compile(*description)
        with _lock:
            _schemas[key] = found
            if len(_schemas) > _MOST_SCHEMAS:
                del _schemas[next(iter(_schemas))]
    return found


class _Describer(pickle.Pickler):
    """Writes a place in `code` for each class or function, so that those are compared by identity."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: list[object] = []

    def persistent_id(self, obj: Any) -> int | None:
        cls = type(obj)
        if cls is str or cls is tuple or cls is int or cls is bool:
            return None
        if isinstance(obj, type | types.FunctionType):
            _require_imported(obj)
            self.code.append(obj)
            return len(self.code)
        if cls.__module__.partition(".")[0] not in _DESCRIPTIVE:
            raise pickle.PicklingError("it may have a state")
        return None


def _require_imported(code: Any) -> None:
    """A module that came by value has no origin."""
    found: Any = sys.modules[code.__module__]
    if code.__module__ != "builtins":
        is_imported = code.__module__ != "__main__" and found.__spec__.origin is not None
        for name in code.__qualname__.split("."):
            found = getattr(found, name)
        if not is_imported or found is not code:
            raise pickle.PicklingError("it may be different in the next call")
