"""The worker's side of a node: its view of the state, `interrupt`, and the calling of its function."""

from __future__ import annotations

import copy
import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Self

from jido_actors._action.action import Action
from jido_actors._action.context import Context
from jido_actors._action.hints import signature_of
from jido_actors._action.results import Continue, Err, Ok
from jido_actors._action.targets import Instruction, innermost
from jido_actors._wire.code.stored import ReceivedShared
from jido_actors._wire.control import for_templates
from jido_actors.errors import ConfigurationError
from jido_actors.workflow._control import Interrupt
from jido_actors.workflow._engine.replies import (
    PAUSE,
    WHOLE_STATE,
    as_updates,
    refuse_own_containers,
)
from jido_actors.workflow._graph.spec import context_parameter
from jido_actors.workflow._runs.state import State, StateView, copy_of

for_templates.append(__name__)


class _Paused(BaseException):
    """Not an `Exception`, so that it passes through a node's own error handling."""


class _Attempt:
    __slots__ = ("asked", "context", "question")

    def __init__(self, context: Context) -> None:
        self.context = context
        self.asked = 0  # How many calls of `interrupt` have been given their stored answers.
        self.question: tuple[str, Any] | None = None


_attempt: ContextVar[_Attempt] = ContextVar("jido_attempt")


def interrupt(value: Any = None) -> Any:
    """Pause the run and ask `value`. On resume the node runs from its top, and this gives the answer."""
    attempt = _attempt.get(None)
    if attempt is None:
        raise ConfigurationError(
            "interrupt() works only in a workflow's node, on the node's own thread, and not inside a Flow",
            {"retry": False},
        )
    answers = attempt.context._of_visit("answers") or ()
    if attempt.asked < len(answers):
        attempt.asked += 1
        return copy_of(answers[attempt.asked - 1])
    attempt.question = attempt.question or (PAUSE, _without_views(value))
    raise _Paused


class FunctionNode(Action[..., Any]):
    """A function of the state. An undo is one too."""

    def __init__(
        self, name: str, function: Any, output: str | None, channels: frozenset[str], is_undo: bool = False
    ) -> None:
        self.name = name
        self.function = function
        self.output = output
        self._channels = channels
        self._context_name = context_parameter(function, any_name=is_undo)

    @property
    def action(self) -> Action[..., Any] | None:
        """The Action whose schemas apply, if the node is one."""
        return None

    def with_output_check(self, check: Callable[[Any], Any]) -> Self:
        """A copy that checks what its function returns with `check`."""
        node = copy.copy(self)
        vars(node)["_checked"] = check
        return node

    def perform(self, input: State, context: Context) -> Any:
        view, attempt = StateView(input, _fetch), _Attempt(context)
        _attempt.set(attempt)
        try:
            returned = self._call(view, context)
        except BaseException:
            # The question stands even if the node caught the pause, or a task group wrapped it.
            if attempt.question is None:
                raise
            return attempt.question
        if type(returned) is CoroutineType:
            return self._awaited(returned, view, attempt)
        return attempt.question or self._reply(returned, view)

    async def _awaited(self, work: Awaitable[Any], view: StateView, attempt: _Attempt) -> Any:
        _attempt.set(attempt)
        try:
            returned = await work
        except BaseException:
            if attempt.question is None:
                raise
            return attempt.question
        return attempt.question or self._reply(returned, view)

    def _call(self, view: StateView, context: Context) -> Any:
        if self._context_name is None:
            return self.function(view)
        if not self._context_name:
            return self.function(view, context)
        return self.function(view, **{self._context_name: context})

    def check_output(self, value: Any) -> Any:
        return value

    def _sandbox_terms(self) -> type[Any]:
        from jido_actors.workflow._engine.sandboxed import NodeTerms  # Loaded only with a sandbox.

        return NodeTerms

    def _checked(self, value: Any) -> Any:
        return value

    def _reply(self, returned: Any, view: StateView) -> Any:
        if type(returned) is not dict:
            if isinstance(returned, Ok):
                return Ok(self._reply(returned.value, view), returned.extras)
            if isinstance(returned, Err | Continue):
                return returned
            if isinstance(returned, Interrupt):
                return PAUSE, _without_views(returned.value)
        is_view = returned is view and self.output is None
        returned = view.copy() if is_view else returned
        if view.fetched:  # This goes by identity, so it must come before validation copies the output.
            refuse_own_containers(self.name, returned, self.output, view.fetched, self._channels)
        updates = as_updates(self.name, self._checked(returned), self.output)
        if is_view:
            return WHOLE_STATE, {key: value for key, value in updates.items() if key not in self._channels}
        if StateView in map(type, updates.values()):
            updates = _without_views(updates)
        return (WHOLE_STATE, updates) if view.listed and all(key in updates for key in view) else updates


class ActionNode(FunctionNode):
    """An Action, or an Instruction for one, which gets `input(state)` or the state keys that it declares."""

    def __init__(
        self, name: str, target: Any, output: str | None, channels: frozenset[str], input: Any = None
    ) -> None:
        action, params, context = Instruction(target).merged(None, {})
        action = action if isinstance(action, Action) else Action(action)
        super().__init__(
            name, Instruction(action, params, context) if params or context else action, output, channels
        )
        self._input = input
        self._keys = declared_keys(action.input) if action.input else _parameters(action.function)

    @property
    def action(self) -> Action[..., Any]:
        return innermost(self.function)  # type: ignore[no-any-return]

    def _call(self, view: StateView, context: Context) -> Any:
        action = self.action
        if self._input is not None:
            input = self._input(view)
        else:
            keys = view._state if self._keys is None else self._keys
            input = {
                key: view[key] for key in keys if key in view and key not in action.schema._context_names
            }
        if isinstance(self.function, Instruction):
            _, input, context._data = self.function.merged(input, context._data)
        if self._input is not None or self._channels.isdisjoint(view.fetched):
            return action.perform(input, context)
        return action.schema.call(functools.partial(self._call_noting_copies, view), input, context)

    def _call_noting_copies(self, view: StateView, /, *positional: Any, **named: Any) -> Any:
        """Validation copies the input. Note the copies, to tell if the Action returns one to its channel."""
        action = self.action
        given = dict(zip(self._keys or (), positional, strict=False)) | named
        if action.input is not None:
            whole = positional[0] if positional else named[action.schema._model_name or ""]
            given = whole if isinstance(whole, dict) else getattr(whole, "__dict__", {})
        view.fetched |= {key: given[key] for key in view.fetched if key in given}
        return action.function(*positional, **named)

    def _checked(self, value: Any) -> Any:
        return self.action.check_output(value)


def declared_keys(schema: Any) -> tuple[str, ...] | None:
    """The fields of a model, a dataclass or a `TypedDict`. `None` stands for every key."""
    if hasattr(schema, "model_fields"):
        aliases = [field.alias for field in schema.model_fields.values() if field.alias]
        return (*schema.model_fields, *aliases)
    fields = getattr(schema, "__dataclass_fields__", None) or getattr(schema, "__annotations__", None)
    return tuple(fields) if fields else None


def _parameters(function: Callable[..., Any]) -> tuple[str, ...] | None:
    parameters = signature_of(function).parameters.values()
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return None
    return tuple(each.name for each in parameters if each.kind != each.VAR_POSITIONAL)


def _fetch(stored: Any) -> Any:
    """A `Shared` that was sent to a worker opens to a copy. Anything else may be the walker's own."""
    return stored.open() if isinstance(stored, ReceivedShared) else copy_of(stored)


def _without_views(value: Any) -> Any:
    """A view cannot leave the worker, and stands for a dict, as in `interrupt(state)`."""
    kind = type(value)
    if kind is StateView:
        return {key: value[key] for key in value._state}
    if kind is dict:
        return {key: _without_views(item) for key, item in value.items()}
    return kind(map(_without_views, value)) if kind in (list, tuple) else value
