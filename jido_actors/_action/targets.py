"""The things that can be run, other than Actions and Flows, and the input that they take."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from jido_actors._action.action import Runnable, function_name
from jido_actors._action.mappings import as_mapping, is_model
from jido_actors.errors import ConfigurationError

_IMPORT_STRING = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


class AnySupervisor:
    """The base of `BaseSupervisor`, for the layers below it. They only pass a supervisor on."""


@dataclass(frozen=True)
class Instruction:
    """A target with some of its input and context filled in, or with a place to run.

    Args:
        target: What to run.
        params: Input. The call's own keys win.
        context: Context. The call's own keys win.
        supervisor: Where the target runs, with all that it continues to, whatever the call around it says.
    """

    target: Any
    params: Any = None
    context: Mapping[str, Any] | None = field(default=None, repr=False)
    # Not `AnySupervisor`, or pydantic would refuse a model with an Instruction among its fields.
    supervisor: Any = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        require_supervisor(self.supervisor)

    def merged(self, input: Any, context: Mapping[str, Any]) -> tuple[Any, Any, Mapping[str, Any]]:
        """For the runtime: the innermost target, and the call's `input` and `context`, filled in."""
        if self.params is not None:
            given = self._keyed(input, "input")
            input = {**self._keyed(self.params, "params"), **given} if given else self.params
        if self.context is not None:
            context = {**as_mapping(self.context, "context"), **context}
        if isinstance(self.target, Instruction):
            return self.target.merged(input, context)
        return self.target, input, context

    def _keyed(self, value: Any, role: str) -> Mapping[str, Any]:
        """An Action's own input model is read again after the merge, so its fields go by their aliases."""
        fields, model = as_mapping(value, role), type(value)
        if not (is_model(value) and getattr(innermost(self.target), "input", None) is model):
            return fields
        aliases = {name: field.validation_alias for name, field in model.model_fields.items()}
        return {alias if type(alias := aliases.get(name)) is str else name: fields[name] for name in fields}


@dataclass(frozen=True)
class Sealed:
    """Code that a worker sent up. The host passes it back down to a worker, and never opens it."""

    name: str
    code: bytes = field(repr=False)


def innermost(target: Any) -> Any:
    """The target inside any Instructions."""
    while isinstance(target, Instruction):
        target = target.target
    return target


def supervisor_of(target: Any) -> AnySupervisor | None:
    """The one that the target's Instructions name, or `None`. No wrapper can take code out of its sandbox."""
    found = None
    while isinstance(target, Instruction):
        found, target = target.supervisor or found, target.target
    return found


def require_supervisor(given: object) -> None:
    if given is not None and not isinstance(given, AnySupervisor):
        message = f"supervisor must be a supervisor, such as jido.Supervisor(), not {type(given).__name__}"
        raise ConfigurationError(message, {"option": "supervisor"})


def require_no_supervisor(target: Any) -> None:
    """In a worker, which must neither run such a target in its own place nor send it up without that."""
    if supervisor_of(target) is not None:
        raise ConfigurationError(
            f"the Instruction for {target_name(target)} names a supervisor, so it cannot come from a worker;"
            " pass the object itself in place of an import string or a Continue",
            {"option": "supervisor", "retry": False},
        )


def is_action(target: object) -> bool:
    """Whether a `Call` can take `target`."""
    if isinstance(target, str):
        return _IMPORT_STRING.fullmatch(target) is not None
    return callable(target) or isinstance(target, (Runnable, Sealed))


def not_a_target(target: object) -> ConfigurationError:
    if isinstance(target, str):
        return ConfigurationError(f"{target!r} is not an import string; write it as 'package.module:name'")
    if hasattr(type(target), "invoke"):
        return ConfigurationError(f"cannot run a {type(target).__name__} as a target; call its invoke()")
    return ConfigurationError(
        f"cannot run a value of type {type(target).__name__}; "
        "a target is an Action, a function, an Instruction, a Flow or an import string"
    )


def target_name(target: Any) -> str:
    if type(target) is FunctionType:
        return target.__name__
    if isinstance(target, str):
        return target
    if isinstance(target, Instruction):
        return target_name(target.target)
    return function_name(target) if callable(target) and not isinstance(target, Runnable) else target.name
