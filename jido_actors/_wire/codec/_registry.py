"""The classes that the application has taught the codec."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from jido_actors._wire.classes import token_of
from jido_actors._wire.codec._faults import Refusal, Unavailable, described
from jido_actors._wire.codec._format import Column, Parts, Tag
from jido_actors._wire.codec._names import loaded_class, reference, shown
from jido_actors._wire.codec._native import NATIVE
from jido_actors._wire.codec._protocols import Reading

T = TypeVar("T")
Functions = tuple[Callable[[Any], Any], Callable[[Any], Any]]
Registration = tuple[type, Callable[[Any], Any], Callable[[Any], Any]]

_registered: dict[type, Registration] = {}
_by_name: dict[str, Registration] = {}
_snapshot: list[tuple[Registration, ...]] = [()]
_lock = threading.RLock()
# In a worker: the host's functions, by their class's `key_of`. They load their code when first called.
inherited: dict[str, Functions] = {}


def register_type(cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Let instances of exactly `cls` be results, progress and workflow state.

    `encode` turns one into any value that can cross, and `decode` turns that back. `decode` runs in the
    host, on data that a sandboxed worker may have made up. Registering a class again replaces its functions.
    """
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise TypeError("register_type takes a class and two functions: register_type(cls, encode, decode)")
    if cls in NATIVE or cls is tuple:
        raise TypeError(f"{cls.__name__} already crosses as it is, and cannot be registered")
    with _lock:
        _registered[cls] = _by_name[f"{cls.__module__}.{cls.__qualname__}"] = (cls, encode, decode)
        _snapshot[0] = tuple(_registered.values())


def registrations() -> tuple[Registration, ...]:
    """Every `(cls, encode, decode)`. It is the same object until the next registration."""
    return _snapshot[0]


def key_of(cls: type) -> str:
    """What a host and its workers know the class by."""
    return token_of(cls) or f"{cls.__module__}.{cls.__qualname__}"


def functions_for(cls: type) -> Functions | None:
    """Its `encode` and `decode`, if it is registered. The host's come first, since the host decodes."""
    if inherited:
        found = inherited.get(key_of(cls)) or inherited.get(f"{cls.__module__}.{cls.__qualname__}")
        if found is not None:
            return found
    return _registered[cls][1:] if cls in _registered else None


def split_registered(writer: object, column: Column) -> Parts:
    cls = type(column[0])
    encode, _ = cast("Functions", functions_for(cls))
    try:
        return Tag.REGISTERED, [reference(cls)], [list(map(encode, column))], ("<encoded>",)
    except Exception as error:
        raise Refusal(f"its encode function raised {described(error)}", "Mend that function") from error


def build_registered(reader: Reading, columns: list[Column], reference: Any) -> Column:
    (data,) = columns
    name = shown(reference)
    # By name last: a class in C, or in a function, may not be where its name says.
    cls: Any = loaded_class(reference[:3])
    functions = (cls and functions_for(cls)) or inherited.get(name) or _by_name.get(name, ())[1:]
    if not functions:
        reader.do_without(name, "it is not registered. Call jido.register_type in this process too")
        return data
    try:
        return list(map(functions[1], data))
    except Exception as error:
        raise Unavailable(name, f"its decode function raised {described(error)}") from error
