"""Whether a worker can find something by its name."""

from __future__ import annotations

import builtins
import functools
import os
import sys
import types
import weakref
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import Any

import cloudpickle

from jido_actors._wire.directory import current_directory
from jido_actors._wire.unsent import Unsent

_IMMUTABLE_TYPE = 1 << 8
_MOST_WRAPPERS = 8
_RUNTIME = sys.stdlib_module_names | {"jido_actors", "pydantic", "pydantic_core", "typing_extensions"}


@dataclass(slots=True)
class _Search:
    """A search for a module, and all that its result depends on."""

    is_found: bool
    spec: ModuleSpec | None
    path: list[str]
    directory: str | None  # If the path has a relative entry.


_searches: weakref.WeakKeyDictionary[types.ModuleType, _Search] = weakref.WeakKeyDictionary()


def has_import_name(obj: Any) -> bool:
    """Whether a function, a class or the like is what a worker would get by importing its name."""
    if obj is not None and look_up(obj) is obj:
        return True
    return isinstance(obj, type) and bool(obj.__flags__ & _IMMUTABLE_TYPE)  # Written in C: no other way.


def path_through_wrappers(obj: Any) -> str | None:
    """The attributes that lead a worker to `obj`, if its own name gives a class method or a decorator."""
    found = look_up(obj)
    if found is None:
        return None
    path: str = obj.__qualname__
    for _ in range(_MOST_WRAPPERS):
        step = "__func__" if type(found) is types.MethodType else "__wrapped__"
        found, path = getattr(found, step, None), f"{path}.{step}"
        if found is obj:
            return path
    return None


def look_up(obj: Any) -> Any:
    """What a worker would get by importing its name, if anything."""
    name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", None)
    found = sys.modules.get(getattr(obj, "__module__", None))  # type: ignore[arg-type]
    if not (name and is_importable(found)):
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
        if type(found) is Unsent:  # This is a worker, whose Action sends code on.
            return None
    return found


def is_runtime(module_name: str) -> bool:
    """Whether the name belongs to what we run on, so that a worker's module is as good as the host's."""
    return module_name.partition(".")[0] in _RUNTIME


def is_importable(module: Any) -> bool:
    """Whether the module goes by name."""
    if not isinstance(module, types.ModuleType):
        return module is not None  # Only a module's own code puts such a stand-in in its place.
    name: str = vars(module).get("__name__", "")
    if name == "__main__":
        return False
    if module is builtins or name.startswith("jido_actors."):
        return True  # Most of what a pickle of code names is here.
    search = _search(module)
    # Reloading gives a module a new spec, and a worker may hold the old code.
    if not search.is_found or search.spec is not module.__spec__:
        return False
    by_value = cloudpickle.list_registry_pickle_by_value()
    return not (by_value and _is_within(module.__name__, by_value))


def is_findable(module: types.ModuleType) -> bool:
    """Whether an `import` of its name would load it in a worker, even if it goes by value."""
    return _search(module).is_found


def _is_within(name: str, packages: set[str]) -> bool:
    return any(f"{name}.".startswith(f"{each}.") for each in packages)


def _search(module: types.ModuleType) -> _Search:
    search = _searches.get(module)
    if (
        search
        and search.path == sys.path
        and (not search.directory or search.directory == current_directory(keeps_gil=True))
    ):
        return search
    spec = module.__spec__ if search is None else search.spec
    directory = None if all(os.path.isabs(str(entry)) for entry in sys.path) else current_directory()
    search = _Search(_is_on_the_path(module), spec, sys.path.copy(), directory)
    if not _is_loading(module):
        _searches[module] = search
    return search


def is_being_imported(module: types.ModuleType) -> bool:
    return getattr(getattr(module, "__dict__", {}).get("__spec__"), "_initializing", False)


def _is_loading(module: types.ModuleType) -> bool:
    """Whether it, or a package that it is in, is in the middle of its import."""
    parent = sys.modules.get(getattr(module, "__name__", "").rpartition(".")[0])
    return is_being_imported(module) or (parent is not None and _is_loading(parent))


def _is_on_the_path(module: types.ModuleType) -> bool:
    name = getattr(module, "__name__", "__main__")
    if name == "__main__" or sys.modules.get(name) is not module:
        return False
    if name.partition(".")[0] == "jido_actors":
        return True
    if getattr(module.__spec__, "origin", None) in ("built-in", "frozen"):
        return True
    file = vars(module).get("__file__")
    if file and not str(file).endswith(".py"):
        return True  # It is compiled, so there is no other way.
    if _is_loading(module):
        return False  # Its top level is making this call, and would make it again in the worker, for ever.
    parent_name = name.rpartition(".")[0]
    parent = sys.modules.get(parent_name)
    if parent_name and (parent is None or (isinstance(parent, types.ModuleType) and not is_findable(parent))):
        return False
    if parent_name and not file:
        return True  # Its parent made it.
    spec = find_spec(name, getattr(parent, "__path__", None))
    if spec is None:
        return False
    if not spec.has_location or type(module) is not types.ModuleType:
        return True
    return bool(file) and os.path.realpath(str(file)) == os.path.realpath(str(spec.origin))


def find_spec(name: str, path: Any) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would answer from `sys.modules`."""
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def imported(name: str, path: str = "") -> Any:
    """In a worker: the module, or what the dotted `path` leads to in it."""
    __import__(name)  # Not `sys.modules` alone: another thread may be half-way through importing it.
    found = sys.modules[name]
    for part in path.split(".") if path else ():
        found = getattr(found, part)
    return found


@functools.cache
def imported_once(name: str, path: str) -> Any:
    """For what never changes. `pickle` would import a name each time that it wrote or read one."""
    return imported(name, path)
