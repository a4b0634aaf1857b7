"""The continuation chain: a target, then whatever it continues to, as one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.mappings import as_mapping
from jido_actors._action.results import Continue, Err, Outcome, Redirect
from jido_actors._action.targets import (
    AnySupervisor,
    Instruction,
    innermost,
    is_action,
    not_a_target,
    supervisor_of,
    target_name,
)
from jido_actors._machine import (
    Answer,
    Batch,
    Call,
    Close,
    Command,
    Finish,
    Machine,
    Open,
    SetTimer,
    Span,
    timed_out,
)
from jido_actors.errors import ActionExecutionError, JidoError
from jido_actors.flow import Flow
from jido_actors.flow._scheduler import Scheduler

DEFAULT_CONTINUATIONS = 256
DEFAULT_CONCURRENCY = 8
PLAIN_TARGETS = frozenset({Action, FunctionType})


class Chain(Machine):
    """Runs an Action itself. While a Flow runs, it passes each event to that Flow's scheduler."""

    def __init__(
        self,
        target: Any,
        input: Any,
        context: Mapping[str, Any],
        max_continuations: int,
        max_concurrency: int,
    ) -> None:
        self._target = target
        self._input = input
        self._context = context
        self._limit = max_continuations
        self._concurrency = max_concurrency
        self._hops = 0
        # That of the latest Instruction to name one. Later hops stay there.
        self._supervisor: AnySupervisor | None = None
        self._flow: Machine | None = None

    def start(self, tracing: bool) -> Sequence[Command]:
        self._tracing = tracing
        return self._enter(self._target, self._input)

    def on_result(self, answer: Answer) -> Sequence[Command]:
        if self._flow is not None:
            return self._through(self._flow.on_result(answer))
        call, outcome = answer.call, answer.outcome
        commands = self._follow(outcome) if isinstance(outcome, Continue) else (Finish(outcome),)
        if call.span is None:
            return commands
        return (Close(call.span, outcome.error if isinstance(outcome, Err) else None), *commands)

    def on_batch(self, batch: Batch, outcomes: list[Outcome]) -> Sequence[Command]:
        assert self._flow is not None
        return self._through(self._flow.on_batch(batch, outcomes))

    def on_cut(self, batch: Batch, kept: int) -> Sequence[Command]:
        return () if self._flow is None else self._through(self._flow.on_cut(batch, kept))

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        assert self._flow is not None
        return self._through(self._flow.on_timer(timer))

    def timeout_error(self, seconds: float, started: bool) -> JidoError:
        flow, target = self._flow, innermost(self._target)
        if flow is None and isinstance(target, Flow):  # There was no time even to start it.
            flow = Scheduler(target, {}, {}, 1)
        if flow is not None:
            return flow.timeout_error(seconds, started)
        return timed_out(target_name(target) if is_action(target) else "the call", seconds, started)

    def internal_error(self) -> type[JidoError]:
        return super().internal_error() if self._flow is None else self._flow.internal_error()

    def _prepare(self, target: Any, input: Any) -> None:
        """Make `target` the current one. Raises `JidoError` if it cannot be run."""
        self._flow = None
        if type(input) is not dict:
            as_mapping(input)
        if type(target) not in PLAIN_TARGETS:
            if isinstance(target, Instruction):
                self._supervisor = supervisor_of(target) or self._supervisor
                target, input, self._context = target.merged(input, self._context)
                as_mapping(input)
            if isinstance(target, Flow):
                self._flow = Scheduler(
                    target, {} if input is None else input, self._context, self._concurrency, self._supervisor
                )
            elif not is_action(target):
                raise not_a_target(target)
        self._target, self._input = target, input

    def _enter(self, target: Any, input: Any) -> Sequence[Command]:
        try:
            self._prepare(target, input)
        except JidoError as error:
            return (Finish(Err(error)),)
        self.finishes_at_success = self._flow is None
        if self._flow is not None:
            return self._through(self._flow.start(self._tracing))
        input = self._input
        if type(input) is not dict and (input is None or isinstance(input, Mapping)):
            input = dict(input or ())
        # The key tells the supervisor that this execution has several calls, which may share large values.
        call = Call(self._target, input, self._context, self._hops or None, None, True)
        call.supervisor = self._supervisor
        if not self._tracing:
            return (call,)
        call.span = Span("jido.action", None, {"name": target_name(self._target), "kind": "action"})
        return (Open(call.span), call)

    def _through(self, commands: Sequence[Command]) -> Sequence[Command]:
        if commands and type(last := commands[-1]) is Finish and isinstance(last.result, Continue):
            return (*commands[:-1], *self._follow(last.result))
        return commands

    def _follow(self, outcome: Continue) -> Sequence[Command]:
        if isinstance(outcome, Redirect) and self._flow is None and isinstance(self._target, str):
            return self._enter(outcome.target, self._input)
        self._hops += 1
        if self._hops <= self._limit:
            return self._enter(outcome.target, outcome.input)
        details = {"reason": "continuation_limit", "max_continuations": self._limit, "retry": False}
        message = f"the call needs more than max_continuations={self._limit}"
        return (Finish(Err(ActionExecutionError(message, details))),)


def machine_for(call: Call) -> Machine:
    """The one that runs a call which is `whole`."""
    if isinstance(call.target, Machine):
        return call.target
    return Chain(call.target, call.input, call.context, DEFAULT_CONTINUATIONS, DEFAULT_CONCURRENCY)
