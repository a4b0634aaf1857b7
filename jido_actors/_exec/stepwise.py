"""Run a Flow step by step.

The scheduler and the open spans last from call to call. Each call is a short execution of its own, so a
paused Flow holds no thread, actor or worker.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from jido_actors._action.action import Runnable
from jido_actors._action.context import Context, new_id
from jido_actors._action.isolation import isolate
from jido_actors._action.results import Continue, Err, Ok, Outcome
from jido_actors._action.targets import Instruction, innermost, is_action, supervisor_of
from jido_actors._exec.audience import Audience
from jido_actors._exec.chain import DEFAULT_CONCURRENCY, DEFAULT_CONTINUATIONS
from jido_actors._exec.execution import ExecutionActor
from jido_actors._exec.run import checked_call, complete
from jido_actors._machine import Answer, Batch, Call, Command, Finish, Machine, SetTimer
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import InvalidExecutionError, JidoError
from jido_actors.flow import Flow
from jido_actors.flow._components import Component
from jido_actors.flow._imports import import_target
from jido_actors.flow._scheduler import Piece, Scheduler
from jido_actors.telemetry._tracker import new_trace, new_tracker

Status = Literal["running", "succeeded", "failed"]

_PAUSED = object()
_REFUSALS = {
    "invalid_work_token": "this token is not one that this Execution's ready() gave",
    "stale_revision": "this Execution is used up; go on with the one that the last call returned",
    "operation_in_progress": "another call is using this Execution",
    "indeterminate": "a call on this Execution was interrupted part-way, so the Flow cannot go on",
    "not_finished": "the Flow has not finished; call step(), wave() or continue_()",
    "finished": "the Flow has finished; call result()",
}


@dataclass(frozen=True)
class Work:
    """One unit of a Flow's work, as `Execution.ready` lists it. It holds no payload.

    Attributes:
        token: Selects it for `step`, in the Execution that listed it.
        path: The components' names, from the outermost Subflow down.
        kind: The component's kind, such as `"step"` or `"map"`.
        role: `"execute"`; for a Map `"fan_out"`, `"map_item"` or `"fan_in"`; for a Subflow `"input"` or
            `"output"`.
        item_index: Which item of a Map it is, or `None`.
        status: `"ready"`, and once it has run, `"completed"` or `"failed"`.
    """

    token: str = field(repr=False)
    path: tuple[str, ...]  # The names of the Subflows around the component, and then its own.
    kind: str
    role: str
    item_index: int | None
    status: Literal["ready", "completed", "failed"] = "ready"


class ReadyUnit(NamedTuple):
    """Ready work, with the input and the results of the Flow or Subflow that it is in."""

    work: Work
    component: Component
    input: Any
    results: Mapping[str, Any]


class Native(NamedTuple):
    """The inside of an Execution. `state` is a live view of the results so far."""

    plan: Flow
    state: Mapping[str, Any]
    ready: tuple[ReadyUnit, ...]


def start(
    flow: Flow | Instruction | str,
    input: Any = None,
    context: Any = None,
    supervisor: BaseSupervisor | None = None,
    max_concurrency: int = DEFAULT_CONCURRENCY,
) -> Execution:
    """Check a Flow's input, and pause it before its first unit of work. There is no timeout.

    Args:
        flow: A Flow with no `Dispatch`.
        input: As for `run`.
        context: As for `run`.
        supervisor: As for `run`.
        max_concurrency: How many Actions `wave` and `continue_` may run at once.

    Returns:
        The first `Execution`.

    Raises:
        InvalidExecutionError: It is no Flow, has a `Dispatch`, or its schema refuses the input.
        ConfigurationError: An option or an import string is bad.
    """
    context, _ = checked_call(context, None, DEFAULT_CONTINUATIONS, max_concurrency)
    supervisor = chosen(supervisor_of(flow) or supervisor)
    target, input, context = Instruction(flow).merged(input, context)
    if isinstance(target, str) and is_action(target):
        found = complete(_Import(target), context=context, supervisor=supervisor)
        target = found.target if isinstance(found, Continue) else found.unwrap()
        target, input, context = Instruction(target).merged(input, context)
    if not isinstance(target, Flow):
        message = f"only a Flow can run step by step, and {innermost(flow)!r} is none; use jido.run"
        raise InvalidExecutionError(message, {"reason": "not_a_flow"})
    if target._has_dispatch:
        message = f"Flow {target.name} has a Dispatch, so it cannot run step by step; use jido.run"
        raise InvalidExecutionError(message, {"reason": "dispatch", "flow": target.name})

    # Copies, since the caller goes on running while the Flow is paused.
    scheduler = Scheduler(target, isolate(input), isolate(context), max_concurrency)
    scheduler.chosen = deque()
    session = _SteppedRun(scheduler, supervisor)
    session.drive(scheduler.start)
    if isinstance(session.result, Err) and scheduler.root.role == "input":
        session.result.unwrap()
    return Execution(session)


class Execution:
    """One revision of a paused Flow. `step`, `wave` and `continue_` use it up, and return the next.

    Any thread may use it. Misuse raises `InvalidExecutionError` before any Action starts.
    """

    def __init__(self, session: _SteppedRun) -> None:
        self._session = session
        self._revision = session.revision
        self._result = session.result
        self._listed: dict[str, tuple[Work, Piece]] | None = None

    @property
    def status(self) -> Status:
        """`"running"`, `"succeeded"` or `"failed"`, as of this revision."""
        if self._result is None:
            is_lost = self._session.is_interrupted and self._session.revision == self._revision
            return "failed" if is_lost else "running"
        return "succeeded" if self._result else "failed"

    def ready(self) -> list[Work]:
        """The work that can run now, in a deterministic order."""
        with self._session.lock:
            self._check_current()
            return [work for work, _ in self._listing().values()]

    def step(self, token: str | None = None) -> tuple[Work, Execution]:
        """Run one unit of work.

        Args:
            token: That of a `Work` from this Execution's `ready()`. By default, the first.

        Returns:
            The `Work` with its new `status`, and the next Execution.

        Raises:
            InvalidExecutionError: The token is not this Execution's, or the Execution is used up or has
                ended.
        """
        [work], execution = self._advance(lambda: [self._select(token)])
        return work, execution

    def wave(self) -> tuple[list[Work], Execution]:
        """Run the units that are ready now, until one fails.

        Returns:
            The `Work` of each unit that was started, and the next Execution.

        Raises:
            InvalidExecutionError: The Execution is used up or has ended.
        """
        return self._advance(lambda: list(self._listing().values()))

    def continue_(self) -> Execution:
        """Run the Flow to its end, and return the last Execution.

        Raises:
            InvalidExecutionError: The Execution is used up or has ended.
        """
        return self._advance(lambda: None)[1]

    def result(self) -> Ok[Any] | Err:
        """The Flow's `Ok` or `Err`. Raises `InvalidExecutionError` if it has not finished."""
        with self._session.lock:
            self._check_current()
        if self._result is None:
            raise _refusal("not_finished")
        return self._result

    def native(self) -> Native:
        """Read-only views of the Flow, its results and its ready units. They hold payloads."""
        scheduler = self._session.scheduler
        with self._session.lock:
            self._check_current()
            ready = tuple(
                ReadyUnit(work, unit.node.component, unit.frame.input, MappingProxyType(unit.frame.result))
                for work, (unit, _) in self._listing().values()
            )
        return Native(scheduler.flow, MappingProxyType(scheduler.root.results), ready)

    def __repr__(self) -> str:
        return f"<Execution of {self._session.scheduler.flow.name}, revision {self._revision}: {self.status}>"

    def _check_current(self) -> None:
        session = self._session
        if session.revision != self._revision:
            raise _refusal("stale_revision")
        if session.is_interrupted:
            raise _refusal("indeterminate")
        if session.claim is not None:
            raise _refusal("operation_in_progress")

    def _listing(self) -> dict[str, tuple[Work, Piece]]:
        if self._listed is None:
            units = self._session.scheduler.ready if self._result is None else ()
            pieces = ((unit, item) for unit in units for item in unit.ready_items())
            described = [self._describe(position, piece) for position, piece in enumerate(pieces)]
            self._listed = {work.token: (work, piece) for work, piece in described}
        return self._listed

    def _describe(self, position: int, piece: Piece) -> tuple[Work, Piece]:
        unit, item = piece
        token = f"{self._session.id}:{self._revision}:{position}"
        return Work(token, unit.path(), unit.node.kind, unit.role, item), piece

    def _select(self, token: object) -> tuple[Work, Piece]:
        if token is None:  # With no listing, so that a step costs the same however much is ready.
            unit = next(iter(self._session.scheduler.ready))
            return self._describe(0, (unit, unit.first_item()))
        if not (isinstance(token, str) and token in self._listing()):
            raise _refusal("invalid_work_token")
        return self._listing()[token]

    def _advance(self, choose: Callable[[], list[tuple[Work, Piece]] | None]) -> tuple[list[Work], Execution]:
        session, claim = self._session, object()
        try:
            with session.lock:
                self._check_current()
                if self._result is not None:
                    raise _refusal("finished")
                selected = choose()
                session.claim = claim
            works = session.run(selected)
            self._listed = None
            with session.lock:
                session.revision += 1
                session.claim = None
                return works, Execution(session)
        finally:
            if session.claim is claim:
                session.is_interrupted = True


class _SteppedRun:
    """What all the revisions of one run share."""

    def __init__(self, scheduler: Scheduler, supervisor: BaseSupervisor) -> None:
        self.scheduler = scheduler
        self.id = new_id(8)
        self.lock = threading.Lock()  # Never held while user code runs.
        self.revision = 0
        self.claim: object = None  # Of the one call that may touch the scheduler.
        self.is_interrupted = False
        self.result: Ok[Any] | Err | None = None
        self._supervisor = supervisor
        self._trace = new_trace(scheduler.context)
        self._tracker = new_tracker(self._trace, queued=False)

    def run(self, selected: list[tuple[Work, Piece]] | None) -> list[Work]:
        """Run the selected work, or with None, all that is left. Returns what was admitted."""
        scheduler = self.scheduler
        waiting = deque(piece for _, piece in selected or ())
        scheduler.chosen = None if selected is None else waiting
        self.drive(lambda _: scheduler.advance())
        if selected is None:
            return []
        if len(selected) > 1:
            scheduler.sort_ready()
        admitted = len(selected) - len(waiting)
        if not admitted:  # The supervisor refused the call.
            return [replace(selected[0][0], status="failed")]
        failed = {*scheduler.failures, *scheduler.running.values()}
        return [
            replace(work, status="failed" if piece in failed else "completed")
            for work, piece in selected[:admitted]
        ]

    def drive(self, begin: Callable[[bool], Sequence[Command]]) -> None:
        execution = ExecutionActor(
            _UntilPaused(self.scheduler, begin), self._supervisor, self._trace, Audience(self._tracker)
        )
        execution.keeps_spans = True
        result = execution.run()
        if result is not _PAUSED:
            self.result = result


class _UntilPaused(Machine):
    """The scheduler, until it has nothing more that it may do."""

    def __init__(self, scheduler: Scheduler, begin: Callable[[bool], Sequence[Command]]) -> None:
        self._scheduler = scheduler
        self._begin = begin

    def start(self, tracing: bool) -> Sequence[Command]:
        return self._or_pause(self._begin(tracing))

    def on_result(self, answer: Answer) -> Sequence[Command]:
        return self._or_pause(self._scheduler.on_result(answer))

    def on_batch(self, batch: Batch, outcomes: list[Outcome]) -> Sequence[Command]:
        return self._or_pause(self._scheduler.on_batch(batch, outcomes))

    def on_cut(self, batch: Batch, kept: int) -> Sequence[Command]:
        return self._or_pause(self._scheduler.on_cut(batch, kept))

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        return self._or_pause(self._scheduler.on_timer(timer))

    def internal_error(self) -> type[JidoError]:
        return self._scheduler.internal_error()

    def _or_pause(self, commands: Sequence[Command]) -> Sequence[Command]:
        return [*commands, Finish(_PAUSED)] if self._scheduler.is_paused else commands


class _Import(Machine, Runnable):
    """Has a worker send up the Flow that an import string names. Anything else is not run."""

    def __init__(self, target: str) -> None:
        self.name = target

    def start(self, tracing: bool) -> Sequence[Command]:
        return [Call(self, {}, {}, may_continue=True)]

    def perform(self, input: Any, context: Context) -> Continue | None:
        found = import_target(self.name)
        return Continue(found) if isinstance(innermost(found), Flow) else None

    def on_result(self, answer: Answer) -> Sequence[Command]:
        return [Finish(answer.outcome)]


def _refusal(reason: str) -> InvalidExecutionError:
    return InvalidExecutionError(_REFUSALS[reason], {"reason": reason})
