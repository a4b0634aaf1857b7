"""Putting by-value code back as the host had it, before each call."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from jido_actors._wire.code import shells
from jido_actors._wire.code.kinds import CELL, GLOBAL, is_machinery
from jido_actors._wire.code.parcels import Entry, entries

_LOOK_UP_BY_NAME = frozenset({"eval", "exec", "globals"})


class Plan:
    """A snapshot, loaded once and applied many times."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.setters: list[Callable[[Any], object]] = []  # One for each mutable value.
        self._bodies: list[tuple[Any, int, Entry]] = []
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any], set[str]]] = {}
        self._cells: list[tuple[types.CellType, Any]] = []
        self._empty_cells: list[types.CellType] = []
        self._functions: list[tuple[Any, dict[str, Any]]] = []
        self._classes: list[_ClassState] = []
        self._listed: list[Any] = []
        self._mutable_names: set[str] = set()
        stream = io.BytesIO(data)
        unpickler = pickle.Unpickler(stream)
        self.root = unpickler.load()
        while stream.tell() < len(data):
            self._add(*unpickler.load()[:-1])
        self.body = self._bodies[0][2]
        self.ids = {body_id for _, body_id, _ in self._bodies}  # The Definitions that it depends on.
        self._fillings = [(shells.filling_of(obj), body_id) for obj, body_id, _ in self._bodies]
        self.is_dynamic = any(absent & _LOOK_UP_BY_NAME for _, _, absent in self._globals.values())
        self._bind()  # Loading a body may run methods, which need their globals.
        self._fill()
        for obj in self._listed:  # Named only now, by its body.
            if obj.__module__ in sys.modules:
                self._scope(vars(sys.modules[obj.__module__]))[1][obj.__qualname__] = obj

    def apply(self) -> None:
        for filling, body_id in self._fillings:
            if filling.body_id != body_id:
                self._fill()
        self._bind()
        for state in self._classes:
            state.restore()

    def drop_leftovers(self, current: list[Plan]) -> None:
        """Code that looks globals up by name must not find what an earlier call left, which may be stale."""
        for key, (variables, _, _) in self._globals.items():
            sharing = [plan for plan in current if key in plan._globals]
            bound = {name for plan in sharing for name in (*plan._globals[key][1], *plan._mutable_names)}
            for name in variables.keys() - bound:
                if not name.startswith("__"):
                    del variables[name]

    def _fill(self) -> None:
        for state in self._classes:
            state.set_data()
        shells.fill_all(self._bodies)

    def _bind(self) -> None:
        for variables, present, absent in self._globals.values():
            variables.update(present)
            if absent and not variables.keys().isdisjoint(absent):
                for name in absent:
                    variables.pop(name, None)
        for cell, value in self._cells:
            cell.cell_contents = value
        for cell in self._empty_cells:
            with contextlib.suppress(ValueError):
                del cell.cell_contents
        for function, attributes in self._functions:
            if attributes or function.__dict__:
                function.__dict__ = attributes.copy()

    def _scope(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], set[str]]:
        return self._globals.setdefault(id(variables), (variables, {}, set()))

    def _add(
        self, obj: Any, body_id: int, home: Any, is_listed: bool, constant: Any, absent: Any, mutable: Any
    ) -> None:
        self._bodies.append((obj, body_id, entries[body_id]))
        if is_listed:
            self._listed.append(obj)
        attributes: dict[str, Any] = {}
        if isinstance(obj, types.FunctionType):
            variables = obj.__globals__
            self._functions.append((obj, attributes))
        else:
            variables = (obj if home is None else home).__dict__
        for where, name, value in constant:
            if where == GLOBAL:
                self._scope(variables)[1][name] = value
            elif where == CELL:
                self._cells.append((shells.cell_of(obj, name), value))
            else:
                attributes[name] = value
        for where, name in absent:
            if where == GLOBAL:
                self._scope(variables)[2].add(name)
            else:
                self._empty_cells.append(shells.cell_of(obj, name))
        self.setters += [_setter(obj, variables, where, name) for where, name in mutable]
        self._mutable_names.update(name for where, name in mutable if where == GLOBAL)
        if isinstance(obj, type):
            self._classes.append(_ClassState(obj, attributes, {n for where, n in mutable if where != GLOBAL}))


class _ClassState:
    """Undoes what an Action, or an earlier snapshot, did to a class's own attributes."""

    def __init__(self, cls: type, data: dict[str, Any], mutable: set[str]) -> None:
        self._cls = cls
        self._members = vars(cls)
        self._data = data
        self._mutable = mutable
        # As they were when the class was last put right.
        self._names: list[str] = []
        self._body: dict[str, Any] | None = None
        self._expected: list[tuple[str, Any]] = []

    def set_data(self) -> None:
        for name, value in self._data.items():
            type.__setattr__(self._cls, name, value)

    def restore(self) -> None:
        members = self._members
        if [*members] != self._names or self._body is not members[shells.BODY]:
            self._body = body = members[shells.BODY]
            self._expected = [pair for pair in (body | self._data).items() if not is_machinery(pair[0])]
            for name in members.keys() - dict(self._expected).keys() - self._mutable:
                if not is_machinery(name) and not isinstance(members[name], types.MemberDescriptorType):
                    type.__delattr__(self._cls, name)
            self._names = [*members]
        for name, value in self._expected:
            if members.get(name, self) is not value:
                type.__setattr__(self._cls, name, value)


def _setter(obj: Any, variables: dict[str, Any], where: str, name: str) -> Callable[[Any], object]:
    if where == GLOBAL:
        return partial(variables.__setitem__, name)
    if where == CELL:
        return partial(setattr, shells.cell_of(obj, name), "cell_contents")
    return partial(type.__setattr__ if isinstance(obj, type) else setattr, obj, name)


def apply_all(plans: list[Plan], values: bytes | memoryview) -> None:
    """Apply the snapshots, then give their mutable bindings fresh copies of `values`."""
    for plan in plans:
        plan.apply()
    if values:
        unpickler = pickle.Unpickler(io.BytesIO(values))
        for plan in plans:
            if plan.setters:
                for setter, value in zip(plan.setters, unpickler.load(), strict=True):
                    setter(value)
