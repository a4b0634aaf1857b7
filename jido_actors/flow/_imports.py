"""Import strings: finding those in a Flow, and importing one. Only a worker imports."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from jido_actors._action.action import Runnable
from jido_actors._action.context import Context
from jido_actors._action.targets import (
    AnySupervisor,
    innermost,
    is_action,
    not_a_target,
    require_no_supervisor,
    supervisor_of,
)
from jido_actors.errors import ConfigurationError
from jido_actors.errors._foreign import explained
from jido_actors.flow._components import Case, Choice, Component, FlowSpec, Subflow
from jido_actors.flow._faults import Path


class ImportCheck(Runnable):
    """Fails unless the import string `name` gives an Action. It runs no Action.

    A sandbox reads `name` to tell which package the call may read, so each string needs a call of its own.
    """

    def __init__(self, name: str, is_expander: bool) -> None:
        self.name = name
        self._is_expander = is_expander

    def perform(self, input: Any, context: Context) -> None:
        found = innermost(import_target(self.name))
        if isinstance(found, FlowSpec):
            raise flow_as_expander(self.name) if self._is_expander else flow_as_action(self.name)
        if isinstance(found, str):  # An Instruction of another import string.
            ImportCheck(found, self._is_expander).perform(input, context)


class ImportUse(NamedTuple):
    """An import string, and the first component that uses it."""

    check: ImportCheck
    path: Path  # The names of the Subflows around the component, and then its own.
    supervisor: AnySupervisor | None  # That of its Instruction, which is the only one that may import it.

    def details(self) -> dict[str, Any]:
        """Where the string is, as an error says it."""
        names, path = [], self.path
        while path is not None:
            path, name = path
            names.append(name)
        return {"node": names[0], "node_path": names[::-1]}


def import_uses(flow: FlowSpec) -> tuple[ImportUse, ...]:
    """Each import string of `flow` and its Subflows once, in the order of declaration."""
    uses: dict[tuple[str, Any], ImportUse] = {}
    entered: set[int] = set()
    # A stack, since Subflows may nest deeper than Python can recurse.
    stack = _last_first(flow, None)
    while stack:
        component, path = stack.pop()
        if isinstance(component, Subflow) and id(component.flow) not in entered:
            entered.add(id(component.flow))
            stack += _last_first(component.flow, path)
        parts: Sequence[Component | Case] = component.cases if isinstance(component, Choice) else [component]
        for part in parts:
            for field in part.actions:
                action = getattr(part, field)
                target, supervisor = innermost(action), supervisor_of(action)
                if isinstance(target, str) and (target, supervisor) not in uses:
                    check = ImportCheck(target, field == "expander")
                    uses[target, supervisor] = ImportUse(check, path, supervisor)
    return tuple(uses.values())


def _last_first(flow: FlowSpec, path: Path) -> list[tuple[Component, Path]]:
    return [(component, (path, component.name)) for component in reversed(flow.components)]


def flow_as_action(text: str) -> ConfigurationError:
    return ConfigurationError(f"{text} is a Flow, where an Action is needed; use a Subflow")


def flow_as_expander(text: str) -> ConfigurationError:
    return ConfigurationError(f"the expander {text} is a Flow; return Continue to it from an Action")


def import_target(text: str) -> Any:
    """The Action, Instruction or Flow that `text` names. Raises `ConfigurationError`."""
    module_name, _, path = text.partition(":")
    try:
        if module_name not in sys.modules:
            importlib.invalidate_caches()  # A plugin may have been installed since the last look.
        found = reduce(getattr, path.split("."), importlib.import_module(module_name))
    except BaseException as failure:
        raise explained(ConfigurationError, f"cannot import {text}", failure, target=text) from failure
    require_no_supervisor(found)
    inner = innermost(found)
    if isinstance(found, str) or not (is_action(inner) or isinstance(inner, FlowSpec)):
        raise not_a_target(inner).with_details(target=text, found=type(inner).__name__)
    return found
