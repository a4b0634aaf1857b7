"""Which packages a sandboxed call may read: those of a target that the host chose, and never any more."""

from __future__ import annotations

import sys
from typing import Any

from jido_actors._action.action import Runnable
from jido_actors._action.targets import Sealed, is_action
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._wire.code.diagnosis import faults_in
from jido_actors._wire.code.importable import imported, imported_once
from jido_actors._wire.code.pickler import Pickler

Reach = frozenset[str]  # Names of top-level packages.


class SentUp(str):
    """An import string, or the name of sealed code, that came from a sandbox. It has its sender's reach."""

    reach: Reach

    def __new__(cls, reach: Reach, name: str) -> SentUp:
        marked = super().__new__(cls, name)
        marked.reach = reach
        return marked

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def reach_of(target: Any) -> Reach:
    # A Runnable without a function that is named by an import string does something with that import.
    is_named = isinstance(target, Sealed) or (
        isinstance(target, Runnable) and not hasattr(target, "function")
    )
    name = target.name if is_named else target
    if isinstance(name, SentUp):
        return name.reach
    if isinstance(name, str) and is_action(name) and not isinstance(target, Sealed):
        return frozenset({name.partition(":")[0].partition(".")[0]})
    try:
        return _Tracer().packages_of(target)
    except Exception as failure:  # Packing the call names what cannot be sent, unless the worker has its own.
        reraise_interruption(failure)
    faults = list(faults_in("target", target))
    if not all(place for _, place in faults):
        return frozenset()
    return _Tracer(unsendable={place: error for error, place in faults if place}).packages_of(target)


class _Tracer(Pickler):
    """Notes the packages that a worker must import in order to load something."""

    def packages_of(self, target: Any) -> Reach:
        self._modules: set[str] = set()
        self.session.within_code = True
        self.pack(target)
        packages = {module.partition(".")[0] for module in self._modules}
        return frozenset(packages - sys.stdlib_module_names - {"__main__"})

    def reducer_override(self, obj: Any) -> Any:
        reduction = super().reducer_override(obj)
        if type(reduction) is tuple and (reduction[0] is imported or reduction[0] is imported_once):
            self._modules.add(reduction[1][0])
        elif isinstance(reduction, str) or (reduction is NotImplemented and callable(obj)):
            self._modules.add(str(getattr(obj, "__module__", "builtins")))
        return reduction
