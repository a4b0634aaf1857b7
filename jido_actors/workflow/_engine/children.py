"""Answers a parent's `Attend`, from the child as it is stored.

Under a Runner a child is queued, and its parent pauses. In any other call, and to be undone, the child is
opened here and walked in its parent's execution. If somebody else holds it then, an undo waits for them, and
any other call soon leaves it to them, and pauses. A call that has a slot in a queue lends it to one child at
a time, and the others need their own.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any, Protocol

from jido_actors._machine import Machine
from jido_actors.errors import JidoError, RunConflictError
from jido_actors.workflow._engine.commands import Attend, ChildReport
from jido_actors.workflow._engine.compiled import CompiledNode
from jido_actors.workflow._engine.limits import StoreWaits
from jido_actors.workflow._engine.machine import KnownResult
from jido_actors.workflow._engine.undo import undo_key
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._runs.journal import restore
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.stored import Cancel, RunPlacement, StoredRun, Write
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers.base import FINISHED, Saver

_SECONDS_FOR_A_HELD_CHILD = 1.0  # Longer, and it is a Runner's work, which this call does not wait for.
_PAST_EVERY_RECORD = 2**31 - 1
Step = Machine | ChildReport | None  # A child to walk, the answer, or `None` for "ask again soon".


class ChildOpener(Protocol):
    """A `RunOpener` for a child."""

    def start(self, state: Any, placement: RunPlacement) -> Callable[[], Machine]: ...
    def queued(self, state: Any, placement: RunPlacement, wake_at: float | None) -> Write: ...
    def resume(self, value: Any, interrupt_id: str | None) -> Callable[[], Machine]: ...
    def recover(self) -> Callable[[], Machine]: ...
    def abort(self) -> Callable[[], Machine]: ...
    def requeue(self) -> None: ...


class Children:
    """The children of one run, in one call. A method raises `JidoError` if the call cannot go on."""

    def __init__(
        self,
        run: Run,
        saver: Saver,
        waits: StoreWaits,
        opener: Callable[[CompiledNode, str, bool], ChildOpener],
        are_queued: bool,
    ) -> None:
        self.opener = opener
        self.are_queued = are_queued
        self._run = run
        self._saver = saver
        self._store = Coordinator(saver, "a child workflow")
        self._ask = waits.ask
        self._placement: RunPlacement | None = None
        self._held_since: dict[str, float] = {}  # By id: when this call first found that another had it.

    def attend(self, attend: Attend) -> Step:
        stored = self._ask(self._saver.read, attend.child_id)
        try:
            if stored is None:
                return self._start(attend) if attend.purpose == "run" else ChildReport("completed")
            return {"run": self._go_on, "undo": self._undo, "end": self._end}[attend.purpose](attend, stored)
        except RunConflictError as refusal:
            if refusal.details.get("reason") in ("held", "moved_on", "exists", "queue_full"):
                return None
            raise

    def report(self, attend: Attend, result: RunResult) -> ChildReport | None:
        """How a child stands after this call has walked it."""
        stored = self._ask(self._saver.require, attend.child_id)
        status, error = stored.summary.status, result.error if isinstance(result, Failed) else None
        if status == "running" and error is not None:
            return ChildReport("stopped", None, error)
        if attend.purpose != "run":
            return _undone(stored) if status == "failed" else None
        if status == "paused":  # The error is that of an answer which did not fit.
            return ChildReport("paused", restore(stored), error, stored.length)
        return _standing(stored) if status in FINISHED else None

    def cancel_of_parent(self) -> Cancel | None:
        cancel: Cancel | None = self._ask(self._store.inbox, self._run.run_id).cancel
        return cancel

    def _opener_for(self, attend: Attend) -> ChildOpener:
        return self.opener(attend.node, attend.child_id, attend.is_beside_another)

    def _start(self, attend: Attend) -> Step:
        opener, placement = self._opener_for(attend), self._place()
        try:
            state, _ = attend.node.whole_input(attend.branch.state)
            first = (
                opener.queued(state, placement, None) if self.are_queued else opener.start(state, placement)
            )
        except JidoError as error:
            return ChildReport("failed", None, error)
        if not isinstance(first, Write):
            return first()
        self._ask(self._store.enqueue, attend.child_id, first)
        return ChildReport("working")

    def _go_on(self, attend: Attend, stored: StoredRun) -> Step:
        opener = self._opener_for(attend)
        if stored.summary.status in FINISHED:
            report = _standing(stored)
            child, (_, tries) = report.run, self._run.children[attend.child_id]
            if not (child and child.error and child.tries < tries) or child.is_undoing or child.aborted:
                return report
            if self.are_queued:
                opener.requeue()
                if cancel := self.cancel_of_parent():  # It passed the child by, if that had failed then.
                    self._ask(self._saver.cancel, attend.child_id, undo=cancel == "undo")
                return ChildReport("working")
        elif self.are_queued:
            return _standing(stored)
        elif stored.standing.holder is not None:
            since = self._held_since.setdefault(attend.child_id, time.monotonic())
            return None if time.monotonic() - since < _SECONDS_FOR_A_HELD_CHILD else ChildReport("working")
        machine = opener.recover()()
        return self.report(attend, machine.result) if isinstance(machine, KnownResult) else machine

    def _undo(self, attend: Attend, stored: StoredRun) -> Step:
        opener = self._opener_for(attend)
        if stored.standing.holder is not None:
            if stored.standing.cancel is None:
                self._ask(self._saver.cancel, attend.child_id)
            return None
        is_retry = stored.summary.failed_undos and undo_key(attend.child_id) in self._run.failed_undos
        machine = (opener.recover() if is_retry or stored.standing.cancel else opener.abort())()
        return self.report(attend, machine.result) if isinstance(machine, KnownResult) else machine

    def _end(self, attend: Attend, stored: StoredRun) -> Step:
        """A holder carries the cancel out. A child that has none may need this call to."""
        self._ask(self._saver.cancel, attend.child_id, undo=False)
        stored = self._ask(self._saver.require, attend.child_id)
        if stored.summary.status not in FINISHED and stored.standing.holder is None:
            with contextlib.suppress(RunConflictError):
                return self._opener_for(attend).recover()()
        return ChildReport("completed", length=stored.length)

    def _place(self) -> RunPlacement:
        """A child has its parent's queue and labels."""
        if self._placement is None:
            run_id = self._run.run_id
            head = self._ask(self._saver.read_from, run_id, _PAST_EVERY_RECORD)
            own = RunPlacement() if head is None else head.standing.placement
            self._placement = RunPlacement(own.queue, own.labels, run_id)
        return self._placement


def _standing(stored: StoredRun) -> ChildReport:
    status = stored.summary.status
    if status in ("queued", "running"):
        return ChildReport("working")
    child = restore(stored)
    return ChildReport(status, child, child.error, stored.length)


def _undone(stored: StoredRun) -> ChildReport:
    child = restore(stored)
    return ChildReport("failed", child, next(iter(child.undo_errors), None), stored.length)
