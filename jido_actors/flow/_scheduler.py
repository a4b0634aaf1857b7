"""The machine that runs a Flow, to completion or step by step.

Ready work waits in one queue, in the order that it became ready, and is admitted while fewer than
`max_concurrency` calls are running. A failure stops admission, and the Flow ends when the admitted work has.
Workers learn of a failure sooner than the scheduler can, through the `group` that all its calls share.
Nothing here recurses: a finished unit only puts others in the queue.
"""

from __future__ import annotations

import os
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jido_actors._action.results import Err, Outcome
from jido_actors._action.targets import AnySupervisor
from jido_actors._machine import (
    Answer,
    Batch,
    Call,
    Close,
    Command,
    Finish,
    ItemSpans,
    Machine,
    Open,
    SetTimer,
    Span,
    Withdraw,
)
from jido_actors.errors import FlowExecutionError, FlowInternalError, FlowTimeoutError, JidoError
from jido_actors.flow._compiled import CompiledComponent, Target
from jido_actors.flow._flow import Flow
from jido_actors.flow._map import MapUnit
from jido_actors.flow._units import (
    ChoiceUnit,
    DispatchUnit,
    FlowFrame,
    FlowUnit,
    IterateUnit,
    ReduceUnit,
    RootUnit,
    StepUnit,
    Unit,
    as_flow_error,
)

# One piece of ready work: a unit, and the item if it is a Map's.
Piece = tuple[Unit, int | None]

# Work that makes no call takes no slot. After this many admissions in a row, the scheduler yields
# with a zero timer, so that a timeout or a cancel is not kept waiting.
_ADMISSIONS_AT_ONCE = 256
_FAILURES_IN_MESSAGE = 5
_UNITS: dict[str, type[Unit]] = {
    "step": StepUnit,
    "subflow": FlowUnit,
    "choice": ChoiceUnit,
    "map": MapUnit,
    "reduce": ReduceUnit,
    "iterate": IterateUnit,
    "dispatch": DispatchUnit,
}


class Scheduler(Machine):
    """Ends with `Finish` of an `Ok`, an `Err`, or a Dispatch expander's `Continue`."""

    def __init__(
        self,
        flow: Flow,
        input: Any,
        context: Mapping[str, Any],
        max_concurrency: int,
        supervisor: AnySupervisor | None = None,
    ) -> None:
        self.flow = flow
        self._supervisor = supervisor  # For the calls that name none, in place of the execution's.
        self.context = context
        self.max_concurrency = max_concurrency
        self.tracing = False
        self.root = RootUnit(flow._import_uses)
        self.ready: OrderedDict[Unit, None] = OrderedDict()
        self.chosen: deque[Piece] | None = None  # Step by step, the only work that may be admitted.
        self.failures: dict[Piece, JidoError] = {}
        self.outcome: Outcome | None = None
        self._input = input
        # Not from `random`, whose numbers are the application's. It is never 0, which means "no group".
        self._group = int.from_bytes(os.urandom(8)) >> 1 or 1
        self._is_yielding = False
        self._expects_failure = False  # True only while some call is running.
        self.running: dict[Call, Piece] = {}  # Each call, and the work that it was made for.
        self._contexts: dict[Target, Mapping[str, Any]] = {}
        self._spans: dict[Span, None] = {}  # Those that are open, oldest first.
        self._commands: list[Command] = []

    # Events.

    def start(self, tracing: bool) -> Sequence[Command]:
        self.tracing = tracing
        self.attempt(self.root, None, self.root.enter, self, self.flow._compiled, self._input)
        return self.advance()

    def on_result(self, answer: Answer) -> Sequence[Command]:
        call, outcome = answer.call, answer.outcome
        if self._accept_answer(call, fits=type(call) is not Batch):
            unit, item = call.key
            if answer.is_group_stopped:
                self.expect_failure()
            if call.span is not None:
                self.close_span(call.span, outcome.error if isinstance(outcome, Err) else None)
            self.attempt(unit, item, unit.on_outcome, self, answer)
        return self.advance()

    def on_batch(self, batch: Batch, outcomes: list[Outcome]) -> Sequence[Command]:
        if self._accept_answer(batch, fits=type(batch) is Batch and len(outcomes) <= len(batch.input)):
            if isinstance(batch.span, ItemSpans):
                batch.span.started = len(outcomes)
                batch.span.errors = {
                    n: each.error for n, each in enumerate(outcomes) if isinstance(each, Err)
                }
                self.close_span(batch.span)
            batch.key[0].on_batch(self, batch, outcomes)
        return self.advance()

    def on_cut(self, batch: Batch, kept: int) -> Sequence[Command]:
        """A running batch met a slow input, and will start none past the first `kept`. Others may."""
        if batch in self.running:
            if isinstance(batch.span, ItemSpans):
                batch.span.started = kept
                self._commands.append(Open(batch.span))
            batch.key[0].on_cut(self, batch, kept)
        return self.advance()

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        self._is_yielding = False
        return self.advance()

    def timeout_error(self, seconds: float, started: bool) -> JidoError:
        return FlowTimeoutError(
            f"Flow {self.flow.name} timed out after {seconds:g} s",
            {"flow": self.flow.name, "timeout": seconds, "started": started},
        )

    def internal_error(self) -> type[JidoError]:
        return FlowInternalError

    @property
    def is_paused(self) -> bool:
        """Whether it has done all the `chosen` work, and is not finished."""
        return not (self.running or self._is_yielding) and self.outcome is None

    def sort_ready(self) -> None:
        """Put ready work in the order of declaration. As it stands, it depends on which call ended first."""
        units = sorted(self.ready, key=lambda unit: [node.position for node in unit.lineage()])
        self.ready = OrderedDict.fromkeys(units)

    # What units ask for.

    @property
    def may_batch(self) -> bool:
        return self.chosen is None

    def attempt(self, unit: Unit, item: int | None, function: Callable[..., None], *args: Any) -> None:
        try:
            function(*args)
        except Exception as exception:
            unit.on_error(self, as_flow_error(exception), item)

    def context_of(self, target: Target) -> Mapping[str, Any]:
        if not target.context:
            return self.context
        if target not in self._contexts:
            self._contexts[target] = {**target.context, **self.context}
        return self._contexts[target]

    def issue(self, call: Call) -> None:
        call.group, call.stops_group = self._group, call.key[0].stops_on_error()
        call.supervisor = call.supervisor or self._supervisor
        self.running[call] = call.key
        self._commands.append(call)

    def open_span(
        self, prefix: str, parent: Span | None, metadata: dict[str, Any], kind: type[Span] = Span
    ) -> Span:
        span = kind(prefix, parent, metadata)
        self._spans[span] = None
        self._commands.append(Open(span))
        return span

    def close_span(self, span: Span | None, error: JidoError | None = None) -> None:
        if span in self._spans:
            del self._spans[span]
            self._commands.append(Close(span, error))

    def open_frame(self, frame: FlowFrame) -> None:
        for node in frame.flow.first:
            self._make_ready(frame, node)
        if not frame.waiting:
            frame.owner.on_children_done(self, frame)

    def complete(self, unit: Unit, value: Any) -> None:
        if unit.span is not None:
            self.close_span(unit.span)
        frame, waiting = unit.frame, unit.frame.waiting
        frame.result[unit.node.name] = value
        for node in unit.node.dependents:
            waiting[node.position] -= 1
            if not waiting[node.position]:
                self._make_ready(frame, node)
        if len(frame.result) == len(waiting):
            frame.owner.on_children_done(self, frame)

    def expect_failure(self) -> None:
        """A worker says that a call of this run has failed in another, or shows it by starting no batch.

        That call's answer is still on its way, so nothing is admitted until the running calls have answered.
        """
        self._expects_failure = True

    def fail(self, unit: Unit, error: JidoError, item: int | None) -> None:
        position = unit.position() if item is None else {"item_index": item}
        error = error.with_details(node=unit.node.name, node_path=list(unit.path()), **position)
        if not self.failures:
            self._commands += [Withdraw(call) for call in self.running if isinstance(call, Batch)]
        self.failures[unit, item] = error
        if item is None and not isinstance(unit, FlowUnit):  # `finish` closes the others, innermost first.
            self.close_span(unit.span, error)

    def finish(self, outcome: Outcome) -> None:
        for span in reversed(list(self._spans)):
            self.close_span(span, outcome.error if isinstance(outcome, Err) else None)
        self.outcome = outcome
        self.ready.clear()
        self.running.clear()
        self._commands.append(Finish(outcome))

    # Admission.

    def _make_ready(self, frame: FlowFrame, node: CompiledComponent) -> None:
        self.ready[_UNITS[node.kind](frame, node)] = None

    def advance(self) -> Sequence[Command]:
        """Admit what may be admitted, and hand over the commands."""
        ready, chosen, allowance = self.ready, self.chosen, _ADMISSIONS_AT_ONCE
        if not self.running:
            self._expects_failure = False
        limit = 0 if self._expects_failure else self.max_concurrency
        while ready and len(self.running) < limit and not (self.failures or self._is_yielding):
            if chosen is None:
                unit = next(iter(ready))
                item = unit.first_item()
            elif chosen:
                unit, item = chosen.popleft()
            else:
                break
            self.attempt(unit, item, unit.admit, self, item)
            allowance -= 1
            if not allowance and self.outcome is None:
                self._is_yielding = True
                self._commands.append(SetTimer(0))
        if self.failures and not self.running and self.outcome is None:
            self.finish(Err(_combined(list(self.failures.values()))))
        commands, self._commands = self._commands, []
        return commands

    def _accept_answer(self, call: Call, fits: bool) -> bool:
        """Whether this answer is the one that was awaited. If not, the Flow ends before anything uses it."""
        admitted = self.running.pop(call, None)
        if fits and admitted is not None and admitted == call.key:
            return True
        if self.outcome is None:
            try:
                raise LookupError("a result arrived twice, or for other work than was admitted")
            except LookupError as conflict:
                details = {"flow": self.flow.name, "phase": "flow_identity", "retry": False}
                error = FlowExecutionError(f"identity conflict in Flow {self.flow.name}: {conflict}", details)
                error.__cause__ = conflict
            if admitted is not None:
                self.failures[admitted] = error
            self.finish(Err(error))
        return False


def _combined(errors: list[JidoError]) -> JidoError:
    if len(errors) == 1:
        return errors[0]
    errors.sort(key=lambda e: (e.details["node"], e.details["node_path"], e.details.get("item_index", -1)))
    listed = [f"{error.details['node']}: {error.message}" for error in errors[:_FAILURES_IN_MESSAGE]]
    more = ["..."] * (len(errors) > _FAILURES_IN_MESSAGE)
    failures = [{"node": error.details["node"], "error": error} for error in errors]
    combined = FlowExecutionError(
        f"{len(errors)} failures: {'; '.join(listed + more)}", {"failures": failures}
    )
    combined.__cause__ = errors[0]
    return combined
