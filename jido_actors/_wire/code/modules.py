"""Modules that travel by value, and the globals of code that does."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Iterable
from typing import Any

from jido_actors._wire.code.importable import imported, is_findable, is_importable
from jido_actors._wire.code.scope import KEY, Origin, scope
from jido_actors._wire.code.session import Deferred, Reduction, Session
from jido_actors._wire.unsent import roster_of

_BASICS = ("__name__", "__package__", "__file__")
_NOT_SENT = frozenset({"__builtins__", "__loader__", "__spec__", "__cached__", "__path__", KEY})
_LazyImport = getattr(types, "LazyImportType", None)

Globals = tuple[dict[str, Any], list[str]]  # The values of some names, and the names that have none.


def module_with(variables: dict[str, Any]) -> types.ModuleType | None:
    """The loaded module whose globals these are."""
    module = sys.modules.get(variables.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is variables else None


def stand_in(session: Session, variables: dict[str, Any]) -> Deferred:
    """Loads as the worker's module for these globals."""
    step = session.stand_ins.get(id(variables))
    if step is None:
        step = session.stand_ins[id(variables)] = Deferred(_module, *origin_of(variables))
    return step


def origin_of(variables: dict[str, Any]) -> Origin:
    basics = {key: variables[key] for key in _BASICS if isinstance(variables.get(key), str)}
    name, module = basics.get("__name__", ""), module_with(variables)
    if "__path__" in variables:
        basics["__path__"] = list(variables["__path__"])
    key = variables.get(KEY) or (name if module is not None else f"{name} {os.getpid()} {id(variables)}")
    # One that a worker could import stays out of `sys.modules`, so that an `import` gets all of it.
    is_listed = module is not None and not is_findable(module)
    spec, roster = variables.get("__spec__"), roster_of(variables)
    if name == "__main__":
        # Under `python -m app`, a spec named "app" would make `multiprocessing` run the whole script again.
        return Origin(key, basics, f"{getattr(spec, 'parent', '')}.__main__".lstrip("."), is_listed, roster)
    return Origin(key, basics, getattr(spec, "name", name), is_listed, roster)


def listed_stand_in(variables: dict[str, Any]) -> Deferred:
    """As `stand_in`, for a module that somebody will look for in `sys.modules`."""
    return Deferred(_module, *origin_of(variables)._replace(is_listed=True))


def read_globals(session: Session, variables: dict[str, Any], names: Iterable[str]) -> Globals:
    values, absent = {}, []
    for name in names:
        if name not in variables:
            absent.append(name)
            continue
        value = variables[name]
        if type(value) is _LazyImport:
            value = value.resolve()
        if session.unsendable:
            value = session.unsendable.get((id(variables), name), value)
        values[name] = value
    return values, absent


def names_in_module(module: types.ModuleType) -> list[str]:
    return [name for name in vars(module) if type(name) is str and name not in _NOT_SENT]


def reduce_module(session: Session, module: types.ModuleType) -> Reduction:
    if is_importable(module):
        return imported, (module.__name__,)
    origin = tuple(origin_of(vars(module)))
    if module is sys.modules["__main__"]:  # All of a script would be too much, and would hardly pickle.
        return _module, origin
    session.code[id(module)] = module
    state = read_globals(session, vars(module), names_in_module(module)), session.entering_code()
    return _module, origin, state, None, None, _fill_module


def _module(*origin: Any) -> types.ModuleType:
    return scope.module(Origin(*origin))


def _fill_module(module: types.ModuleType, state: tuple[Globals, None]) -> None:
    scope.bind(vars(module), *state[0])
