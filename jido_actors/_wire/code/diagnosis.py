"""Finding out what made a pickle fail. It pickles the parts again, one by one, so it is slow."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from jido_actors._action.action import Action
from jido_actors._action.hints import annotations_of
from jido_actors._action.shared import Shared
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._wire.code import classes, functions, modules
from jido_actors._wire.code.faults import PackError, blame
from jido_actors._wire.code.importable import is_importable
from jido_actors._wire.code.pickler import Reducer
from jido_actors._wire.code.session import Global, Reduction, Session
from jido_actors._wire.code.stored import DataPickler, Stored


class Fault(NamedTuple):
    error: PackError
    place: Global | None  # If it is in a global or a class attribute.


class _Part(NamedTuple):
    label: str
    value: Any
    place: Global | None = None


class _Tracer(DataPickler):
    """Remembers the last object that it was asked about, and the values that it would send apart."""

    latest: Any = None

    def reducer_for(self, cls: type) -> Reducer | None:
        return _note if cls is Shared or cls is Stored else super().reducer_for(cls)

    def reducer_override(self, obj: Any) -> Reduction:
        self.latest = obj
        return super().reducer_override(obj)


def _note(session: Session, obj: Shared | Stored) -> Reduction:
    session.code[id(obj)] = obj
    return tuple, ()


def first_fault(root: str, value: Any, error: Exception) -> PackError:
    """Why pickling `value` raised `error`."""
    reraise_interruption(error)
    return next((fault.error for fault in faults_in(root, value)), None) or blame(root, value, value, error)


def faults_in(root: str, value: Any) -> Iterator[Fault]:
    """Each part that cannot be sent, the nearest to `value` first."""
    parts, seen = [_Part(root, value)], {}
    for label, part, place in parts:  # It grows as more code is met.
        tracer = _Tracer()
        tracer.latest = part
        try:
            tracer.pack(part)
        except Exception as again:
            yield Fault(blame(label, part, tracer.latest, again), place)
            continue
        for key, code in tracer.session.code.items():
            if key not in seen:
                seen[key] = code
                parts += _parts_of(code)


def _parts_of(code: Any) -> Iterator[_Part]:
    name = getattr(code, "__qualname__", None) or getattr(code, "__name__", type(code).__name__)
    attributes: dict[str, Any] = {}
    if isinstance(code, Shared):
        yield from (_Part("state", code.tail), _Part("state", code.base))
    elif isinstance(code, Stored):
        yield _Part("input", list(code.code.values()))
    elif isinstance(code, types.ModuleType):
        if code is not sys.modules["__main__"]:
            yield from _globals(name, vars(code), modules.names_in_module(code))
    elif isinstance(code, type):
        for key, member in classes.members_of(code).items():
            yield _Part(f"{name}'s attribute {key}", member, (id(code), key))
        yield _Part(f"{name}.__bases__", (type(code), *code.__bases__))
        module = sys.modules.get(getattr(code, "__module__", ""))
        if module is not None and not is_importable(module):
            yield from _globals(name, vars(module), classes.global_names(code, annotations_of(code)))
    elif isinstance(code, types.FunctionType):
        attributes = vars(code)
        if not functions.uses_workers_globals(code):
            yield from _globals(name, code.__globals__, functions.global_names(code, annotations_of(code)))
        yield from (
            _Part(f"{name}'s variable {key}", each) for key, each in functions.closure_of(code).items()
        )
        yield from (_Part(f"{name}.{key}", getattr(code, key)) for key in ("__defaults__", "__kwdefaults__"))
    else:
        attributes = code.__getstate__() if isinstance(code, Action) else {"__wrapped__": code.__wrapped__}
    if isinstance(code, type | types.FunctionType):
        yield _Part(f"{name}.__annotations__", annotations_of(code))
    yield from (_Part(f"{name}'s attribute {key}", each) for key, each in attributes.items())


def _globals(owner: str, variables: dict[str, Any], names: list[str]) -> Iterator[_Part]:
    for name in names:
        if name in variables:
            yield _Part(f"{owner}'s global {name}", variables[name], (id(variables), name))
