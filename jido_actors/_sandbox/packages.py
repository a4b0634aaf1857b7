"""Making a package importable in a sandbox, without opening up the directory that it lies in."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec

from jido_actors._sandbox.files import is_within

_SUFFIXES = tuple(importlib.machinery.all_suffixes())


class Shelf:
    """Finds the modules that a worker may read, in a directory that it may not list."""

    def __init__(self) -> None:
        self.specs: dict[str, ModuleSpec] = {}

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        return self.specs.get(name)


class Packages:
    """The files of some top-level packages. Finding them runs none of their code."""

    def __init__(self, names: Iterable[str], private: str) -> None:
        self._private = private  # The host's directory.
        self._shelves: dict[str, Shelf] = {}
        self.paths = [path for name in names for path in self._of_module(_find(name))]

    def shelve(self, listed: list[str]) -> None:
        """Once the sandbox is in force. It replaces the listings that the importer made before."""
        for folder in {*sys.path, *self._shelves}:
            if _is_closed(folder):
                shelf = sys.path_importer_cache[folder] = self._shelves.get(folder) or Shelf()
                shelf.specs |= {spec.name: spec for spec in _listed_in(folder, listed)}

    def _of_module(self, spec: ModuleSpec | None) -> Iterator[str]:
        if spec is None:
            return
        folders = list(spec.submodule_search_locations or ())
        if spec.has_location and spec.origin and (archive := getattr(spec.loader, "archive", None)):
            yield archive
            return
        for place in folders or ([spec.origin] if spec.has_location and spec.origin else []):
            self._shelves.setdefault(os.path.dirname(place), Shelf()).specs[spec.name] = _as_found(
                spec, place
            )
            if not folders:
                yield place
                yield from [spec.cached] if spec.cached and not os.path.islink(spec.cached) else []
            elif is_within(self._private, [os.path.realpath(place)]):
                yield from self._modules_in(spec, place)
            else:
                yield place

    def _modules_in(self, package: ModuleSpec, folder: str) -> Iterator[str]:
        """The host works inside this package, so only the package's code is to be read."""
        for name in os.listdir(folder):
            path = os.path.join(folder, name)
            if name.startswith("."):
                continue
            if name.startswith("__init__."):
                yield path
            elif name.endswith(_SUFFIXES) or os.path.isfile(os.path.join(path, "__init__.py")):
                inner = f"{package.name}.{name.partition('.')[0]}"
                yield from self._of_module(importlib.machinery.PathFinder.find_spec(inner, [folder]))


def loaded_packages() -> set[str]:
    names = {name.partition(".")[0] for name in sys.modules}
    return names - sys.stdlib_module_names - {"__main__"}


def _find(name: str) -> ModuleSpec | None:
    with contextlib.suppress(ImportError, ValueError):  # The import itself will say what is wrong.
        return importlib.util.find_spec(name)
    return None


def _as_found(spec: ModuleSpec, place: str) -> ModuleSpec:
    """A finder reports only its own portion of a namespace package."""
    if spec.has_location:
        return spec
    portion = ModuleSpec(spec.name, None)
    portion.submodule_search_locations = [place]
    return portion


def _listed_in(folder: str, listed: list[str]) -> Iterator[ModuleSpec]:
    """The modules and packages among the listed paths that lie in `folder`, which is on the import path."""
    real = os.path.realpath(folder) if listed and folder in sys.path else None
    for path in listed:
        parent, name = os.path.split(path)
        if parent == real and os.path.isdir(path):
            package = ModuleSpec(name, None)
            package.submodule_search_locations = [path]
            start = os.path.join(path, "__init__.py")
            yield (os.path.isfile(start) and importlib.util.spec_from_file_location(name, start)) or package
        elif parent == real and (spec := importlib.util.spec_from_file_location(name.split(".")[0], path)):
            yield spec


def _is_closed(folder: str) -> bool:
    try:
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    except OSError as failure:
        return isinstance(failure, PermissionError)
    return False
