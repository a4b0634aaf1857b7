"""Whether a worker can find something by its name."""

from __future__ import annotations

import os
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from jido_actors._wire.code.identity import Notes

_IMMUTABLE_TYPE = 1 << 8


class SearchPath:
    """Where imports look at this moment."""

    __slots__ = ("_directory", "_path")

    def __init__(self) -> None:
        self._path = sys.path.copy()
        self._directory = None if all(os.path.isabs(str(entry)) for entry in sys.path) else _here()

    def is_current(self) -> bool:
        return self._path == sys.path and (self._directory is None or self._directory == _here())


def _here() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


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
    found = module = sys.modules.get(getattr(obj, "__module__", None))  # type: ignore[arg-type]
    for part in (getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")).split("."):
        found = getattr(found, part, None)
    return module if found is obj else None


def is_importable(module: Any) -> bool:
    if not isinstance(module, types.ModuleType):
        return True  # Only a module's own code puts such a stand-in in its place.
    verdict = _verdicts.get(module)
    spec = getattr(module, "__spec__", None)
    if verdict is not None and verdict.spec is not spec:
        return False  # It was reloaded, and a worker may hold the old code.
    if verdict is None or not verdict.search.is_current():
        verdict = _verdicts.put(module, _Verdict(_search_finds(module), spec, SearchPath()))
    return verdict.importable


def is_runtime_module(name: str) -> bool:
    """Whether the module is Python's or ours, so that a worker's own copy of its globals is the right one."""
    package = name.partition(".")[0]
    return package in sys.stdlib_module_names or package == "jido_actors"


def _search_finds(module: types.ModuleType) -> bool:
    name = getattr(module, "__name__", "__main__")
    if name == "__main__" or sys.modules.get(name) is not module:
        return False
    if name.partition(".")[0] == "jido_actors":
        return True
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
