"""In a worker: finding out which globals and class attributes an initializer has made its own."""

from __future__ import annotations

import contextlib
import hashlib
import types
from collections.abc import Iterator, Mapping
from typing import Any

from jido_actors._wire.code.classes import members_of
from jido_actors._wire.code.functions import closure_of
from jido_actors._wire.code.scope import scope
from jido_actors._wire.code.stored import DataPickler

# For each name, its value and a digest of that value's pickle. The digest is `None` if there is no pickle.
_Snapshot = dict[str, tuple[Any, bytes | None]]


@contextlib.contextmanager
def claiming_changes() -> Iterator[None]:
    """Put it around the call of an initializer that has just been loaded."""
    namespaces = [(each, _snapshot(vars(each.module))) for each in scope.namespaces.values()]
    classes = [(cls, _snapshot(_attributes(cls))) for cls in scope.classes.values()]
    yield
    for namespace, before in namespaces:
        if owned := _changed(before, vars(namespace.module)):
            namespace.owned = namespace.lasting = owned
            scope.of_initializer.append(scope.keep(namespace))
    for cls, before in classes:
        if owned := _changed(before, _attributes(cls)):
            scope.owned_attributes[cls] = owned


def _attributes(cls: type) -> dict[str, Any]:
    """Python and pydantic fill caches under names with two underscores, with no initializer's help."""
    return {name: value for name, value in members_of(cls).items() if name[:2] != "__"}


def _snapshot(variables: Mapping[str, Any]) -> _Snapshot:
    return {
        name: (value, _digest(value)) for name, value in list(variables.items()) if name != "__builtins__"
    }


def _changed(before: _Snapshot, variables: Mapping[str, Any]) -> frozenset[str]:
    kept = {
        name
        for name, (value, digest) in before.items()
        if name in variables and variables[name] is value and _digest(value) == digest
    }
    return frozenset((before.keys() | variables.keys()) - kept - {"__builtins__", "__warningregistry__"})


def _digest(value: Any) -> bytes | None:
    if isinstance(value, types.FunctionType):  # As in `predict.model = load()`.
        value = vars(value), closure_of(value), value.__defaults__, value.__kwdefaults__
    try:
        packed = DataPickler(borrow=True).pack(value)
    except Exception:
        return None
    digest = hashlib.blake2b(packed.data)
    for buffer in packed.buffers:
        digest.update(buffer)
    return digest.digest()
