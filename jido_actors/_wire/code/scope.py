"""In a worker: the modules and classes that the present call has brought by value.

Each call gets new modules, so it sees nothing of an earlier call, and a thread or task that an earlier call
left keeps the globals that it had.

But the initializer and a cache may hold on to functions, which must read the present globals. So the modules
and functions that came with the initializer are kept for all later calls, and those of a call that filled a
cache, for the later calls that bring a cache. For the globals in a kept module that the present call does
not bring, see `earlier`. For those that no call has brought, see `unsent`.

It is for the thread that loads calls. One pickle may not undo another's work, so in each call, the first
value that arrives for a global or a class is the one that counts.
"""

from __future__ import annotations

import builtins
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec
from types import CellType, FunctionType
from typing import Any, NamedTuple

from jido_actors._wire.code.earlier import EarlierGlobals
from jido_actors._wire.code.faults import PackError
from jido_actors._wire.unsent import Roster, placeholders, unsent

KEY = "__jido_module__"  # In a module that came by value: the host's name for it.
NAMESPACES = "_jido_namespaces"  # In a cache wrapper: those that are kept for it.
_IN_EVERY_MODULE = frozenset({*vars(types.ModuleType("")), "__builtins__"})

Tokens = tuple[str, ...]  # The host's names for a function, and then for each of its cells.


class Origin(NamedTuple):
    """What a worker knows of a module that comes by value, apart from its globals."""

    key: str
    basics: dict[str, Any]  # `__name__` and the like.
    spec_name: str  # Relative imports start from its package.
    is_listed: bool  # Whether it is to be in `sys.modules`, where `pickle` and `typing` look.
    roster: Roster


class _Loader:
    """It loads nothing. From Python 3.15, a traceback through a module with no loader gives a warning."""


class Namespace:
    def __init__(self, origin: Origin) -> None:
        self.module = types.ModuleType(origin.spec_name)
        spec = ModuleSpec(origin.spec_name, _Loader())  # type: ignore[arg-type]
        spec.submodule_search_locations = origin.basics.get("__path__")
        basics = {"__name__": origin.spec_name, **origin.basics, KEY: origin.key}
        self.placeholders = placeholders(origin.roster)
        vars(self.module).update(self.placeholders)
        vars(self.module).update(basics, __spec__=spec, __builtins__=vars(builtins))
        self._basics = _IN_EVERY_MODULE.union(basics)
        self._assigned: set[str] = set()  # Its code assigns these, and does not read them.
        self.owned: frozenset[str] = frozenset()  # The initializer assigned or changed these.
        self.is_for_every_call = False  # Whether it is kept for the initializer.
        self.settled: set[str] = set()  # These have their values for the present call.
        self.earlier: EarlierGlobals | None = None  # Once it is kept.

    def set_unsettled_aside(self) -> None:
        if self.earlier:
            self._withhold(self._assigned)
            self.earlier.set_aside(self.settled | self._basics, self.placeholders)

    def take_from(self, module: types.ModuleType | None, names: frozenset[str]) -> None:
        """Give these globals the values that they have in the worker's own import of the module."""
        variables, source, names = vars(self.module), getattr(module, "__dict__", {}), names - self.settled
        for name in names:
            if name in source:
                variables[name] = source[name]
            else:
                variables.pop(name, None)
        self.settled |= names
        if self.earlier:
            self.earlier.restore(names)

    def keep(self) -> None:
        if self.earlier is None:
            unsettled = {name: each for name, each in self.placeholders.items() if name not in self.settled}
            self.earlier = EarlierGlobals(vars(self.module), unsettled)

    def expect_assignments(self, names: Iterable[str]) -> None:
        """If one began as the host's `None`, nobody could tell later that it had been assigned `None`."""
        new = set(names) - self._assigned
        self._assigned |= new
        if not self.earlier:
            vars(self.module).update(self._withhold(new - self.settled - self._basics))

    def _withhold(self, names: set[str]) -> dict[str, object]:
        withheld: dict[str, object] = {name: unsent(name) for name in names if name in self.placeholders}
        if withheld:
            self.placeholders = {**self.placeholders, **withheld}
        return withheld


class Scope:
    def __init__(self) -> None:
        # By key. Each lasts as long as something that it is kept for: the initializer, or a cache.
        self.kept: weakref.WeakValueDictionary[str, Namespace] = weakref.WeakValueDictionary()
        self._kept_functions: weakref.WeakKeyDictionary[FunctionType, Tokens] = weakref.WeakKeyDictionary()

        # What the initializer has made the worker's own, apart from globals.
        self.of_initializer: list[Namespace] = []
        self.initial_functions: list[FunctionType] = []  # A closure that it made may share their cells.
        self.owned_attributes: dict[type | FunctionType, frozenset[str]] = {}
        self.owned_cells: dict[str, CellType] = {}  # By token.
        self.owned_objects: dict[int, object] = {}  # By index among those that came with it.
        self.assigned_in_modules: dict[str, frozenset[str]] = {}  # The globals of imported ones.
        self.expects_aliases = False  # Whether a call may point out objects that it could have changed.

        # What the present call has brought.
        self.caches: list[tuple[Any, int]] = []  # The wrappers, with their misses.
        self.namespaces: dict[str, Namespace] = {}
        self.classes: dict[int, type] = {}  # Those that have been filled, by id.
        self.functions: dict[FunctionType, Tokens] = {}  # Likewise.
        self.cells: dict[str, CellType] = {}  # Likewise, by token.
        self.loaded: dict[bytes, Any] = {}  # What was loaded on demand, by its pickle.
        self.stream: tuple[int, ...] = ()  # Tells this call's random numbers from those of its Map's others.
        self._displaced: dict[str, types.ModuleType | None] = {}

        self.earlier: dict[str, Any] = {}  # While it is loaded: the kept functions and cells, by token.
        self._has_caches = self._is_loading = False

    def begin(self, position: int, has_caches: bool) -> None:
        """Forget the last call. `position` is that of the new one in its Map."""
        self.stream = (position,)
        self._has_caches = has_caches
        if self.namespaces or self.classes or self.functions or self.loaded or self.caches:
            self._forget()

    def begin_loading(self) -> None:
        self._is_loading = True
        if self._has_caches or self.of_initializer:
            self.earlier = dict(self.owned_cells)
            for function, tokens in list(self._kept_functions.items()):
                self.earlier.update(zip(tokens, (function, *(function.__closure__ or ())), strict=True))

    def _forget(self) -> None:
        for wrapper, misses in self.caches:
            if wrapper.cache_info().misses != misses:
                vars(wrapper).setdefault(NAMESPACES, set()).update(self.keep())
        for function in self.functions if self.kept else ():
            namespace = self.namespaces.get(function.__globals__.get(KEY, ""))
            if namespace and namespace.earlier:
                namespace.earlier.add_reader(function.__code__)
        for name, module in self._displaced.items():
            if module is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = module
        self.namespaces, self.classes, self.functions, self.cells = {}, {}, {}, {}
        self.loaded, self._displaced, self.caches = {}, {}, []

    def end_loading(self) -> None:
        self.earlier, self._is_loading = {}, False
        for namespace in self.namespaces.values():
            namespace.set_unsettled_aside()

    def keep(self) -> list[Namespace]:
        """Let later calls share this call's code, for as long as the caller holds the result."""
        self._kept_functions.update(self.functions)
        for namespace in self.namespaces.values():
            namespace.keep()
        return [self.kept.setdefault(key, namespace) for key, namespace in self.namespaces.items()]

    def _namespace(self, origin: Origin) -> Namespace:
        namespace = self.kept.get(origin.key)
        if namespace is None or not (namespace.is_for_every_call or self._has_caches):
            return Namespace(origin)
        namespace.settled, namespace.placeholders = set(namespace.owned), placeholders(origin.roster)
        if not self._is_loading:  # The running call has loaded more code, as for a registered type.
            namespace.set_unsettled_aside()
        return namespace

    def module(self, origin: Origin) -> types.ModuleType:
        namespace = self.namespaces.get(origin.key)
        if namespace is None:
            namespace = self.namespaces[origin.key] = self._namespace(origin)
            if origin.key in self.assigned_in_modules:  # As for a lambda in the initializer's own module.
                namespace.take_from(sys.modules.get(origin.key), self.assigned_in_modules[origin.key])
        name = namespace.module.__name__
        if (
            origin.is_listed
            and name not in self._displaced
            and (name == "__main__" or name not in sys.modules)
        ):
            self._displaced[name] = sys.modules.get(name)
            sys.modules[name] = namespace.module
        return namespace.module

    def bind(self, variables: dict[str, Any], values: Mapping[str, Any], absent: Iterable[str]) -> None:
        """Give a module's `variables` the host's `values`, and take away those that the host lacks."""
        namespace = self.namespaces[variables[KEY]]
        settled = namespace.settled
        for name, value in values.items():
            if name not in settled:
                variables[name] = sent(value)
                settled.add(name)
        for name in absent:
            if name not in settled:
                variables.pop(name, None)
        if namespace.earlier:
            namespace.earlier.restore([*values, *absent])


def sent(value: Any) -> Any:
    """For what the host could not send, it sends the error. That counts only if the worker has no value."""
    if type(value) is PackError:
        raise value
    return value


scope = Scope()
