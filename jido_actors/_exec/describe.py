"""What a target is called, what it does, and what it takes and gives."""

from __future__ import annotations

from typing import Any

from jido_actors._action.action import Action, Runnable
from jido_actors._action.context import Context
from jido_actors._action.mappings import as_mapping
from jido_actors._action.targets import Instruction, innermost, is_action, not_a_target, supervisor_of
from jido_actors._exec.run import run
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import ActionExecutionError
from jido_actors.flow import Flow
from jido_actors.flow._imports import import_target
from jido_actors.flow._schemas import describe_flow

_FIELDS = {"name": str, "description": str, "input_schema": dict, "output_schema": dict}


class Description(dict[str, Any]):
    """A plain dict, ready for `json.dumps`, whose four keys can also be read as attributes."""

    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        return self[name]


def describe(
    target: Any, *, supervisor: BaseSupervisor | None = None, timeout: float | None = None
) -> Description:
    """Say what a target takes and gives, as for a language model's list of tools.

    Args:
        target: Anything that `run` takes.
        supervisor: Whose worker imports an import string, so that the host never does.
        timeout: Seconds for that worker to answer.

    Returns:
        A dict of `name`, `description`, `input_schema` and `output_schema`, whose keys are attributes too.
        The schemas are JSON Schema.

    Raises:
        JidoError: The target cannot be used or imported, or the time ran out.
    """
    inner = innermost(target)
    if not (isinstance(inner, Flow) or is_action(inner)):
        raise not_a_target(inner)
    if not isinstance(inner, str):
        return Description(_describe(target))
    supervisor = chosen(supervisor_of(target) or supervisor)
    found = run(Describer(inner), supervisor=supervisor, timeout=timeout).unwrap()
    if not (isinstance(found, dict) and {key: type(value) for key, value in found.items()} == _FIELDS):
        raise ActionExecutionError(
            f"the worker sent a malformed description of {inner}", {"reason": "protocol"}
        )
    return Description(_without_given_params(found, target))


class Describer(Runnable):
    def __init__(self, target: str) -> None:
        self.name = self.target = target

    def perform(self, input: Any, context: Context) -> dict[str, Any]:
        return _describe(self.target)


def _describe(target: Any) -> dict[str, Any]:
    if isinstance(target, str):
        return _describe(import_target(target))
    if isinstance(target, Instruction):
        return _without_given_params(_describe(innermost(target)), target)
    if isinstance(target, Flow):
        schemas = describe_flow(target)
    else:
        target = target if isinstance(target, Action) else Action(target)
        schemas = target.schema.json_schemas(target.function)
    return dict(zip(_FIELDS, (target.name, target.description or "", *schemas), strict=True))


def _without_given_params(found: dict[str, Any], target: Any) -> dict[str, Any]:
    """What an Instruction fills in, its caller need not."""
    schema = found["input_schema"]
    if isinstance(target, Instruction) and isinstance(schema.get("required"), list):
        given = as_mapping(target.merged(None, {})[1])
        schema = {**schema, "required": [name for name in schema["required"] if name not in given]}
    return {**found, "input_schema": schema}
