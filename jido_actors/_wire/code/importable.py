"""Whether a worker can find something by its name."""

from __future__ import annotations

import os
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from jido_actors._wire.code.identity import Notes

_IMMUTABLE_TYPE = 1 << 8
_MOST_WRAPPERS = 8


def _here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


class SearchPath:
    """What decides, at this moment, which modules a worker can import."""

    __slots__ = ("_directory", "_path", "loading")

    def __init__(self) -> None:
        self._path: list[str] | None = sys.path.copy()
        self._directory = None if all(os.path.isabs(str(entry)) for entry in sys.path) else _here()
        self.loading: list[ModuleSpec] = []  # Of the modules that were seen in the middle of their import.

    def is_current(self) -> bool:
        return (
            self._path == sys.path
            and (self._directory is None or self._directory == _here())
            and (not self.loading or all(map(_is_loading, self.loading)))
        )

    def retire(self) -> None:
        self._path = None


_latest = [SearchPath()]
# What is cached against it holds numbers that a forked process does not go on with.
os.register_at_fork(after_in_child=lambda: _latest[0].retire())


def search_path() -> SearchPath:
    if not _latest[0].is_current():
        _latest[0].retire()
        _latest[0] = SearchPath()
    return _latest[0]


def _is_loading(spec: ModuleSpec | None) -> bool:
    return getattr(spec, "_initializing", False)


class _Verdict(NamedTuple):
    importable: bool
    spec: ModuleSpec | None
    search: SearchPath


_verdicts: Notes[_Verdict] = Notes()


def has_import_name(obj: Any) -> bool:
    """Whether a function, a class or the like is what a worker would get by importing its name."""
    module = home_of(obj)
    if module is not None and is_importable(module):
        return True
    return isinstance(obj, type) and bool(obj.__flags__ & _IMMUTABLE_TYPE)  # Written in C: no other way.


def home_of(obj: Any) -> Any:
    """The loaded module in which the name of `obj` leads to `obj`, if there is one."""
    module, found = _look_up(obj)
    return module if found is obj else None


def path_through_wrappers(obj: Any) -> str | None:
    """The attributes that lead a worker to `obj`, if its own name gives a class method or a decorator."""
    module, found = _look_up(obj)
    if found is None or not is_importable(module):
        return None
    path: str = obj.__qualname__
    for _ in range(_MOST_WRAPPERS):
        step = "__func__" if type(found) is types.MethodType else "__wrapped__"
        found, path = getattr(found, step, None), f"{path}.{step}"
        if found is obj:
            return path
    return None


def _look_up(obj: Any) -> tuple[Any, Any]:
    found = module = sys.modules.get(getattr(obj, "__module__", None))  # type: ignore[arg-type]
    for part in (getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")).split("."):
        found = getattr(found, part, None)
    return module, found


def is_importable(module: Any) -> bool:
    if not isinstance(module, types.ModuleType):
        return True  # Only a module's own code puts such a stand-in in its place.
    verdict = _verdicts.get(module)
    spec = getattr(module, "__spec__", None)
    if verdict is not None and verdict.spec is not spec:
        return False  # It was reloaded, and a worker may hold the old code.
    if verdict is None or not verdict.search.is_current():
        verdict = _verdicts.put(module, _Verdict(_search_finds(module), spec, search_path()))
    return verdict.importable


def is_runtime_module(name: str) -> bool:
    """Whether the module is part of what we run on, so that a worker's own globals are the right ones."""
    package = name.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("jido_actors", "pydantic", "typing_extensions")


def _search_finds(module: types.ModuleType) -> bool:
    name = getattr(module, "__name__", "__main__")
    if name == "__main__" or sys.modules.get(name) is not module:
        return False
    if name.partition(".")[0] == "jido_actors":
        return True
    if module.__spec__ is not None and _is_loading(module.__spec__):
        search_path().loading.append(module.__spec__)
        return False  # Its top level is making this call, and would make it again in the worker, for ever.
    file = vars(module).get("__file__")
    parent_name = name.rpartition(".")[0]
    parent = sys.modules.get(parent_name)
    if parent_name and (parent is None or not is_importable(parent)):
        return bool(file) and not str(file).endswith(".py")
    if (file and not file.endswith(".py")) or (parent_name and not file):
        return True  # It is compiled, or its parent made it.
    spec = _find_spec(name, getattr(parent, "__path__", None))
    if spec is None:
        return getattr(module.__spec__, "origin", None) in ("built-in", "frozen")
    if not spec.has_location or type(module) is not types.ModuleType:
        return True
    return bool(file) and os.path.realpath(str(file)) == os.path.realpath(str(spec.origin))


def _find_spec(name: str, path: Any) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would answer from `sys.modules`."""
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)
