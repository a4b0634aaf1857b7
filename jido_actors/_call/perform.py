"""Run one Action and say how it went. Workers and the in-process supervisor both do it this way."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from types import CoroutineType
from typing import Any

from jido_actors._action.action import Runnable, as_action
from jido_actors._action.context import Context, current_context
from jido_actors._action.results import Continue, Err, Ok, Outcome, Redirect
from jido_actors._action.targets import Instruction, innermost
from jido_actors.errors import ActionExecutionError
from jido_actors.errors._foreign import as_error
from jido_actors.flow import Flow
from jido_actors.flow._imports import flow_as_action, import_target

Await = Callable[[Coroutine[Any, Any, Any]], Any]
_OUTCOMES = Ok, Err, Continue


def perform(target: Runnable | str, input: Any, context: Context, may_continue: bool, wait: Await) -> Outcome:
    """Never raises. Run it in a `contextvars` context of its own."""
    try:
        if isinstance(target, str):
            found = import_target(target)
            if isinstance(innermost(found), Flow):
                if may_continue:
                    return Redirect(found)
                raise flow_as_action(target)
            if isinstance(found, Instruction):
                found, input, context._data = found.merged(input, context._data)
                return perform(as_runnable(found), input, context, may_continue, wait)
            target = found if isinstance(found, Runnable) else as_action(found)
        enter(context)
        returned = target.perform(input, context)
        if type(returned) is CoroutineType:
            returned = wait(returned)
        if not isinstance(returned, _OUTCOMES):
            return Ok(target.check_output(returned))
        return checked(target, returned, may_continue)
    except BaseException as exception:
        return Err(as_error(exception))


def enter(context: Context) -> None:
    """Make it the context that nested calls, log records and spans belong to."""
    current_context.set(context)
    if context._carrier is not None and "opentelemetry.trace" in sys.modules:
        from jido_actors._call.tracing import join_trace

        join_trace(context, context._carrier)


def checked(target: Runnable, outcome: Outcome, may_continue: bool) -> Outcome:
    if isinstance(outcome, Ok):
        return Ok(target.check_output(outcome.value), outcome.extras)
    if isinstance(outcome, Continue) and not may_continue:
        raise ActionExecutionError(
            f"{target.name} returned Continue, which only a root Action or a Dispatch expander may do",
            {"reason": "invalid_continuation", "retry": False},
        )
    return outcome


def as_runnable(target: Any) -> Runnable | str:
    return target if isinstance(target, (Runnable, str)) else as_action(target)
