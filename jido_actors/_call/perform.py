"""Run one Action and say how it went. Workers and the in-process supervisor both do it this way."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Coroutine
from functools import reduce
from types import CoroutineType
from typing import Any

from jido_actors._action.action import Runnable, as_action
from jido_actors._action.context import Context, current_context
from jido_actors._action.results import Continue, Err, Ok, Outcome, Redirect
from jido_actors._action.targets import Instruction, innermost, is_action, not_a_target
from jido_actors.errors import ActionExecutionError, ConfigurationError
from jido_actors.errors._foreign import as_error, explained
from jido_actors.flow import Flow

Await = Callable[[Coroutine[Any, Any, Any]], Any]


def perform(target: Runnable | str, input: Any, context: Context, may_continue: bool, wait: Await) -> Outcome:
    """Never raises. Run it in a `contextvars` context of its own."""
    try:
        if isinstance(target, str):
            found = import_target(target)
            if isinstance(innermost(found), Flow):
                if may_continue:
                    return Redirect(found)
                raise ConfigurationError(f"{target} is a Flow, where an Action is needed; use a Subflow")
            if isinstance(found, Instruction):
                found, input, context._data = found.merged(input, context._data)
                return perform(as_runnable(found), input, context, may_continue, wait)
            target = found if isinstance(found, Runnable) else as_action(found)
        current_context.set(context)
        if context._carrier is not None and "opentelemetry.trace" in sys.modules:
            from jido_actors._call.tracing import join_trace

            join_trace(context, context._carrier)
        returned = target.perform(input, context)
        if type(returned) is CoroutineType:
            returned = wait(returned)
        if not isinstance(returned, (Ok, Err, Continue)):
            return Ok(target.check_output(returned))
        return _checked(target, returned, may_continue)
    except BaseException as exception:
        return Err(as_error(exception))


def _checked(target: Runnable, outcome: Outcome, may_continue: bool) -> Outcome:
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


def import_target(text: str) -> Any:
    module_name, _, path = text.partition(":")
    try:
        if module_name not in sys.modules:
            importlib.invalidate_caches()  # A plugin may have been installed since the last look.
        found = reduce(getattr, path.split("."), importlib.import_module(module_name))
    except BaseException as failure:
        raise explained(ConfigurationError, f"cannot import {text}", failure, target=text) from failure
    inner = innermost(found)
    if isinstance(found, str) or not (is_action(inner) or isinstance(inner, Flow)):
        raise not_a_target(inner).with_details(target=text, found=type(inner).__name__)
    return found
