"""Which packages a sandboxed call may read: those of a target that the host chose, and never any more."""

from __future__ import annotations

import sys
import types
from typing import Any

from jido_actors._action.action import Runnable
from jido_actors._action.targets import Sealed, is_action
from jido_actors._wire.code.kinds import CODE_TYPES, kind_of
from jido_actors._wire.code.pickler import CodePickler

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
    return _Tracer().packages_of(target)


class _Tracer(CodePickler):
    """Notes the packages that a worker must import in order to load something."""

    def packages_of(self, target: Any) -> Reach:
        self._modules: set[str] = set()
        self.dump(target)
        traced: set[int] = set()
        while untraced := self.code.keys() - traced:
            traced |= untraced
            for code in [self.code[key] for key in untraced]:
                kind = kind_of(code)
                self.dump([kind.shell(code), kind.body(code), kind.bindings(code)])
        packages = {module.partition(".")[0] for module in self._modules}
        return frozenset(packages - sys.stdlib_module_names - {"__main__"})

    def reducer_override(self, obj: Any) -> Any:
        reduction = super().reducer_override(obj)
        if id(obj) not in self.code and (
            isinstance(obj, CODE_TYPES) or isinstance(reduction, str) or callable(obj)
        ):
            module = obj.__name__ if isinstance(obj, types.ModuleType) else getattr(obj, "__module__", None)
            if isinstance(module, str):
                self._modules.add(module)
        return reduction
