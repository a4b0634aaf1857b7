"""In a worker: the modules and classes that the present call has brought by value.

Each call gets new modules, so it sees nothing of an earlier call, and a thread or task that an earlier call
left keeps the globals that it had. But a module is kept from call to call if the worker owns globals in it.
And what a cache holds may be a function, which reads the globals of the call that filled the cache. So that
call's modules are kept too, for the later calls that bring a cache.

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
from typing import Any, NamedTuple

from jido_actors._wire.code.faults import PackError

KEY = "__jido_module__"  # In a module that came by value: the host's name for it.
NAMESPACES = "_jido_namespaces"  # In a cache wrapper: those that are kept for it.


class Origin(NamedTuple):
    """What a worker knows of a module that comes by value, apart from its globals."""

    key: str
    basics: dict[str, Any]  # `__name__` and the like.
    spec_name: str  # Relative imports start from its package.
    is_listed: bool  # Whether it is to be in `sys.modules`, where `pickle` and `typing` look.


class _Loader:
    """It loads nothing. From Python 3.15, a traceback through a module with no loader gives a warning."""


class Namespace:
    def __init__(self, origin: Origin) -> None:
        self.module = types.ModuleType(origin.spec_name)
        spec = ModuleSpec(origin.spec_name, _Loader())  # type: ignore[arg-type]
        spec.submodule_search_locations = origin.basics.get("__path__")
        vars(self.module).update(origin.basics, __spec__=spec, __builtins__=vars(builtins))
        vars(self.module)[KEY] = origin.key
        self.owned: frozenset[str] = frozenset()  # The initializer assigned or changed these.
        self.lasting: frozenset[str] = frozenset()  # Code that lives on may use these.
        self.settled: set[str] = set()  # These have their values for the present call.


class Scope:
    def __init__(self) -> None:
        # By key. Each lasts as long as something that it is kept for: the initializer, or a cache.
        self.kept: weakref.WeakValueDictionary[str, Namespace] = weakref.WeakValueDictionary()
        self.of_initializer: list[Namespace] = []
        self.caches: list[tuple[Any, int]] = []  # The wrappers that this call brought, with their misses.
        self.owned_attributes: dict[type, frozenset[str]] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.classes: dict[int, type] = {}  # Those that have been filled, by id.
        self.loaded: dict[bytes, Any] = {}  # What was loaded on demand, by its pickle.
        self.stream: tuple[int, ...] = ()  # Tells this call's random numbers from those of its Map's others.
        self._displaced: dict[str, types.ModuleType | None] = {}
        self._has_caches = self._is_earlier_code_running = False

    def begin(self, position: int, has_caches: bool, is_earlier_code_running: bool) -> None:
        """Forget the last call. `position` is that of the new one in its Map."""
        self.stream = (position,)
        self._has_caches, self._is_earlier_code_running = has_caches, is_earlier_code_running
        if not (self.namespaces or self.classes or self.loaded or self.caches):
            return
        for wrapper, misses in self.caches:
            if wrapper.cache_info().misses != misses:
                vars(wrapper).setdefault(NAMESPACES, set()).update(map(self.keep, self.namespaces.values()))
        for name, module in self._displaced.items():
            if module is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = module
        self.namespaces, self.classes, self.loaded, self._displaced, self.caches = {}, {}, {}, {}, []

    def keep(self, namespace: Namespace) -> Namespace:
        """Let later calls share it, for as long as the caller holds it."""
        variables = vars(namespace.module)
        namespace.lasting = namespace.lasting.union(variables)
        self.kept.setdefault(variables[KEY], namespace)
        return namespace

    def _namespace(self, origin: Origin) -> Namespace:
        namespace = self.kept.get(origin.key)
        if namespace is None or not (namespace.owned or self._has_caches):
            return Namespace(origin)
        namespace.settled = set(namespace.owned)
        if not self._is_earlier_code_running:  # Which would lose its globals.
            variables = vars(namespace.module)
            for name in variables.keys() - namespace.lasting:
                del variables[name]
        return namespace

    def module(self, origin: Origin) -> types.ModuleType:
        namespace = self.namespaces.get(origin.key)
        if namespace is None:
            namespace = self.namespaces[origin.key] = self._namespace(origin)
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
        settled = self.namespaces[variables[KEY]].settled
        for name, value in values.items():
            if name not in settled:
                variables[name] = sent(value)
                settled.add(name)
        for name in absent:
            if name not in settled:
                variables.pop(name, None)


def sent(value: Any) -> Any:
    """For what the host could not send, it sends the error. That counts only if the worker has no value."""
    if type(value) is PackError:
        raise value
    return value


scope = Scope()
