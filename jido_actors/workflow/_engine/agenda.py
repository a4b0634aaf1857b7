"""What each branch is doing in one call, and the commands that the current event has led to.

A branch is always in one of three places: `ready` to move, `busy` waiting for the answer to one command, or
at rest (it has reached its goal, paused or failed, or waits for a slot in its fan-out).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jido_actors._action.targets import AnySupervisor
from jido_actors._machine import Call, Close, Command, Deadline, Finish, SetTimer
from jido_actors.errors import JidoError
from jido_actors.workflow._engine.commands import ReadInbox, WalkerCommand
from jido_actors.workflow._engine.outcomes import Pause
from jido_actors.workflow._engine.slots import Slots
from jido_actors.workflow._engine.spans import Spans
from jido_actors.workflow._results import RunResult
from jido_actors.workflow._runs.branches import Branch
from jido_actors.workflow._runs.journal import Journal
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import Facts
from jido_actors.workflow._runs.transitions import apply


class Agenda:
    def __init__(self, run: Run, journal: Journal | None, context: Mapping[str, Any]) -> None:
        self.run = run
        self.journal = journal
        self.apply = functools.partial(apply, run) if journal is None else journal.apply
        self.context = context
        self.absent_keys = tuple(sorted(run.context_keys.difference(context)))  # The run has had them.
        self.may_start: Callable[[], bool] | None = None  # Given to each `Call`.
        self.supervisor: AnySupervisor | None = None  # For the nodes that name none, if not the execution's.
        self.is_inner = False  # The run is walked in its parent's execution, whose deadline it shares.
        self.spans: Spans | None = None
        self.out: list[WalkerCommand] = []  # What the current event will return.
        self.slots = Slots()
        self.ready = self.slots.ready
        self.busy: dict[Branch, object] = {}  # With the command that each waits for.
        self.expired = False  # The deadline has passed, or a cancel has come, so no call may start.
        self.suspension: JidoError | None = None
        self.killed: list[str] = []  # The branches whose node may have acted before a suspension killed it.
        self.refusal: JidoError | None = None  # Why an answer did not fit.

    def suspend(self, error: JidoError | None) -> None:
        self.suspension = self.suspension or error
        self.end_waits()

    def facts_for(self, idempotency_key: str) -> Facts:
        """What the `Context` of a node, an undo or a handler is told."""
        if self.absent_keys:
            return {"idempotency_key": idempotency_key, "absent_keys": self.absent_keys}
        return {"idempotency_key": idempotency_key}

    def wake(self, branch: Branch) -> None:
        self.busy.pop(branch, None)
        if branch is not self.run.undoer:  # `_settle` moves the undoer.
            self.ready.append(branch)

    def wait(self, branch: Branch, seconds: float, is_posting: bool = False) -> None:
        self.busy[branch] = timer = SetTimer(seconds, (branch, is_posting))
        self.out.append(timer)

    def end_waits(self) -> None:
        for branch in [branch for branch, work in self.busy.items() if isinstance(work, SetTimer)]:
            self.wake(branch)

    def set_deadline(self, seconds: float | None) -> None:
        if not self.is_inner:
            self.out.append(Deadline(seconds))

    def in_visits(self) -> list[str]:
        """The branches in the middle of a visit. When the run halts, they may finish it."""
        return [branch.path for branch in self.busy if not branch.directives]

    def begin(self, call: Call, path: str) -> None:
        branch, node, _ = call.key
        if self.spans is not None:
            opening = self.spans.open(branch, node.name, path, branch is self.run.undoer)
            call.span = opening.span
            self.out.append(opening)
        call.may_start, call.supervisor = self.may_start, node.supervisor or self.supervisor
        self.busy[branch] = call
        self.out.append(call)

    def close(self, call: Call, error: JidoError | None = None, **metadata: Any) -> list[Close]:
        if call.span is None or self.spans is None:
            return []
        self.spans.closed(call.span)
        return [Close(call.span, error, metadata=metadata or None)]

    def closing(self, result: RunResult) -> list[Command]:
        return [Finish(result)] if self.spans is None else [self.spans.close_run(result), Finish(result)]

    def is_listening(self) -> bool:
        """Whether the store may end some branch's wait, and that branch could then go on."""
        run = self.run
        is_halted = run.error or run.stopped or self.expired or self.suspension
        return bool(run.questions.clocked or run.questions.by_child) and not is_halted

    def read_inbox(self, branch: Branch, pause: Pause | None = None) -> None:
        self.busy[branch] = reading = ReadInbox(branch, pause)
        self.out.append(reading)
