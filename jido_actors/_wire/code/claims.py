"""In a worker: finding out what an initializer has assigned or changed, and so made the worker's own.

A global, a class's or a function's attribute and a closure's variable are claimed by name. An object is also
claimed as itself, so that a call gets the worker's by whatever way its code reaches it. For what is in
an imported module, see `module_claims`.
"""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from jido_actors._wire.code import aliases
from jido_actors._wire.code.classes import members_of
from jido_actors._wire.code.digests import digest
from jido_actors._wire.code.functions import ATTRIBUTES
from jido_actors._wire.code.module_claims import module_claims
from jido_actors._wire.code.places import Place
from jido_actors._wire.code.scope import scope
from jido_actors._wire.code.stored import DataPickler
from jido_actors._wire.codec import contents
from jido_actors._wire.unsent import Unsent

# For each name, its value and a digest of that value's pickle. The digest is `None` if there is no pickle.
_Snapshot = dict[str, tuple[Any, bytes | None]]


class Contents(NamedTuple):
    """What came with an initializer."""

    objects: list[object]  # Those that can be changed.
    package: str  # The initializer's.
    imported: list[Place]  # What the host's script has from modules.
    has_lasting_code: bool


_arrivals: list[Contents] = []


def arriving() -> None:
    """The pickle of an initializer begins with this. Each worker is to draw random numbers of its own."""
    scope.stream = (int.from_bytes(os.urandom(16)),)


def arrived(_: None, initializer: Callable[[], object], contents: Contents) -> Callable[[], object]:
    _arrivals.append(contents)
    return initializer


@contextlib.contextmanager
def claiming_changes() -> Iterator[None]:
    """Put it around the call of an initializer that has just been loaded."""
    objects, package, imported, has_lasting_code = _arrivals.pop()
    scope.expects_aliases = True
    namespaces = [(each, _snapshot(vars(each.module))) for each in scope.namespaces.values()]
    classes = [(cls, _snapshot(_attributes(cls))) for cls in scope.classes.values()]
    functions = [(each, _function_attributes(each)) for each in scope.functions]
    variables = _snapshot(_variables())
    surfaces = _Surfaces(objects)
    earlier = list(map(surfaces.of, objects))
    with module_claims.watching(package, imported):
        yield
    claimed: list[object] = []  # The values of the names that are claimed.

    def claim(before: _Snapshot, after: Mapping[str, Any]) -> frozenset[str]:
        names = _changed(before, after)
        claimed.extend(before[name][0] for name in names & before.keys() if _is_in_place(name, before, after))
        return names

    for namespace, before in namespaces:
        namespace.owned = claim(before, vars(namespace.module))
    for cls, before in classes:
        if owned := claim(before, _attributes(cls)):
            scope.owned_attributes[cls] = owned
    for function, values in functions:
        if owned := frozenset(name for name in values if getattr(function, name) is not values[name]):
            scope.owned_attributes[function] = owned
    scope.owned_cells = {token: scope.cells[token] for token in claim(variables, _variables())}
    by_name = set(map(id, claimed))
    changed = {
        id(each)
        for each, surface in zip(objects, earlier, strict=True)
        if id(each) in by_name or not _is_same(surface, surfaces.of(each))
    }
    changed = _with_holders(objects, changed)
    scope.owned_objects = {place: each for place, each in enumerate(objects) if id(each) in changed}
    aliases.owned.update(map(id, (*scope.owned_objects.values(), *module_claims.owned.values())))
    if has_lasting_code or scope.owned_cells or any(namespace.owned for namespace, _ in namespaces):
        scope.of_initializer, scope.initial_functions = scope.keep(), list(scope.functions)
        for namespace in scope.of_initializer:
            namespace.is_for_every_call = True


def _with_holders(objects: list[object], changed: set[int]) -> set[int]:
    """Ids. A holder with a `__setstate__` counts as changed too, since its copy may write into its parts."""
    writers = {id(each) for each in objects if aliases.has_own(type(each), "__setstate__")}
    if not writers or not changed:
        return changed
    holders = collections.defaultdict(list)
    parts, seen = objects.copy(), set(map(id, objects))
    for holder in parts:  # It grows, by tuples and the dicts of attributes.
        for part in contents(holder):
            if type(part) in (dict, tuple, frozenset) and id(part) not in seen:
                seen.add(id(part))
                parts.append(part)
            if id(part) in seen:
                holders[id(part)].append(id(holder))
    reached = list(changed)
    for key in reached:  # It grows.
        reached += holders.pop(key, ())
    return changed | writers.intersection(reached)


def _attributes(cls: type) -> dict[str, Any]:
    """Python and pydantic fill caches under names with two underscores, with no initializer's help."""
    return {name: value for name, value in members_of(cls).items() if name[:2] != "__"}


def _function_attributes(function: types.FunctionType) -> dict[str, Any]:
    return {name: getattr(function, name) for name in ATTRIBUTES}


def _variables() -> dict[str, Any]:
    """What the closures' cells hold, by token."""
    found = {}
    for token, cell in scope.cells.items():
        with contextlib.suppress(ValueError):  # It is empty.
            found[token] = cell.cell_contents
    return found


def _snapshot(variables: Mapping[str, Any]) -> _Snapshot:
    return {
        name: (value, digest(value))
        for name, value in list(variables.items())
        if name != "__builtins__" and type(value) is not Unsent
    }


def _is_in_place(name: str, before: _Snapshot, after: Mapping[str, Any]) -> bool:
    return name in after and after[name] is before[name][0]


def _changed(before: _Snapshot, after: Mapping[str, Any]) -> frozenset[str]:
    kept = {
        name
        for name, (value, earlier) in before.items()
        if earlier and _is_in_place(name, before, after) and digest(value) == earlier
    }
    present = {name for name, value in list(after.items()) if type(value) is not Unsent}
    return frozenset((before.keys() | present) - kept - {"__builtins__", "__warningregistry__"})


_Surface = list[object] | bytes | None


class _Surfaces:
    """What each of some objects holds, but not what those others among them hold in turn."""

    def __init__(self, objects: list[object]) -> None:
        self._ids = set(map(id, objects))

    def of(self, obj: object) -> _Surface:
        if type(obj) is dict:
            return [*obj, *obj.values()]
        if type(obj) is list or type(obj) is set:
            return list(obj)
        return digest(obj, _SurfacePickler(self._ids, obj))


class _SurfacePickler(DataPickler):
    def __init__(self, ids: set[int], top: object) -> None:
        self._ids, self._top = ids, top
        super().__init__(borrow=True)

    def persistent_id(self, obj: object) -> int | None:
        is_other = id(obj) in self._ids and obj is not self._top
        # Its own attributes are a part of it, even if a model's dict of them is among the objects.
        return id(obj) if is_other and obj is not getattr(self._top, "__dict__", None) else None


def _is_same(before: _Surface, after: _Surface) -> bool:
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(operator.is_, before, after))
    return before == after
