"""Which packages a sandboxed call may read: those of a target that the host chose, and never any more."""

from __future__ import annotations

import sys
import types
from typing import Any

from jido_actors._action.action import Runnable
from jido_actors._action.targets import Instruction, Sealed, is_action
from jido_actors._wire.code.kinds import CODE_TYPES, kind_of
from jido_actors._wire.code.pickler import CodePickler
from jido_actors.flow import Flow
from jido_actors.flow._data import _DataWriter, flow_from_data
from jido_actors.flow._definition import innermost_first

Reach = frozenset[str]  # Names of top-level packages.


class _SentUp(str):
    """An import string, or the name of sealed code, that came from a sandbox. It has its sender's reach."""

    reach: Reach

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


def reach_of(target: Any) -> Reach:
    # A Runnable without a function that is named by an import string does something with that import.
    is_named = isinstance(target, Sealed) or (
        isinstance(target, Runnable) and not hasattr(target, "function")
    )
    name = target.name if is_named else target
    if isinstance(name, _SentUp):
        return name.reach
    if isinstance(name, str) and is_action(name) and not isinstance(target, Sealed):
        return frozenset({name.partition(":")[0].partition(".")[0]})
    return _Tracer().packages_of(target)


def confined(target: Any, reach: Reach) -> Any:
    """A target that a sandboxed worker sent up, with all the code in it held to that worker's `reach`."""
    if isinstance(target, Instruction):
        return Instruction(confined(target.target, reach), target.params, target.context)
    if isinstance(target, Flow):
        flows = innermost_first(target)
        writer = _Confiner(reach, {id(each): position for position, each in enumerate(flows)})
        return flow_from_data([writer.flow(each) for each in flows])
    if isinstance(target, Sealed):
        return Sealed(confined(target.name, reach), target.code)
    marked = _SentUp(target)
    marked.reach = reach
    return marked


class _Confiner(_DataWriter):
    def __init__(self, reach: Reach, positions: dict[int, int]) -> None:
        super().__init__(lambda code: code, positions)
        self._reach = reach

    def action(self, action: Any, path: Any) -> Any:
        return super().action(confined(action, self._reach), path)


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
