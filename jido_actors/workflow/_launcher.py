"""From a call of a workflow to its execution."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from jido_actors._exec.audience import Feed
from jido_actors._exec.mailbox import ReplyMailbox
from jido_actors._exec.owner import current_owner
from jido_actors._exec.run import complete, launch
from jido_actors._machine import Machine
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import JidoError, NoCheckpointError, NoSaverError, RunConflictError
from jido_actors.workflow._control import UNSET, Unset
from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.lineage import Lineage
from jido_actors.workflow._engine.machine import KnownResult
from jido_actors.workflow._engine.opener import Begin, RunOpener
from jido_actors.workflow._engine.opening import LateMachine, Opening, can_be_interrupted
from jido_actors.workflow._engine.recent import RecentRuns
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._stream import RunHandle
from jido_actors.workflow.savers.base import Saver, checked_run_id

# How long an event loop waits for the store, so that a healthy one can still refuse a call at once.
_SECONDS_ON_A_LOOP = 0.05
_RAISED_WITH_A_HANDLE = (RunConflictError, NoSaverError, NoCheckpointError)


class WorkflowCall(NamedTuple):
    run_id: str
    run_timeout: float | Unset | None
    context: Any
    reply_to: Any
    method: Callable[..., Begin]  # Of `RunOpener`.
    arguments: tuple[Any, ...] = ()


class Launcher:
    """Starts the calls of one workflow."""

    def __init__(self, graph: CompiledGraph, saver: Saver | None, lineage: Lineage) -> None:
        self.graph = graph
        self.saver = saver
        self.supervisor = lineage.supervisor
        self.lineage = lineage
        self._recent = RecentRuns()
        self._late: Opening | None = None  # The latest that an event loop stopped waiting for.

    def family(self) -> list[Launcher]:
        """Itself, and then those of its children."""
        found = [self]
        for node in self.graph.nodes.values():
            if node.child is not None:
                found += Launcher(node.child, self.saver, self.lineage.below(self.graph, node)).family()
        return found

    def opener(
        self, run_id: str, context: Any = None, run_timeout: float | Unset | None = UNSET
    ) -> RunOpener:
        checked_run_id(run_id)
        return RunOpener(self.graph, self.saver, self._recent, run_id, context, run_timeout, self.lineage)

    def complete(self, call: WorkflowCall) -> RunResult:
        def drive(machine: Machine, **options: Any) -> Any:
            if isinstance(machine, KnownResult):
                return machine.result
            return complete(machine, timed=call.run_timeout not in (None, float("inf")), **options)

        result: RunResult = self._start(call, drive, (RunConflictError,), is_on_loop=False)
        return result

    def launch(self, call: WorkflowCall, feed: Feed | None = None) -> RunHandle:
        def drive(machine: Machine, **options: Any) -> RunHandle:
            return launch(machine, feed=feed, handle_class=RunHandle, **options)

        _check_reply_to(call)  # A handle's error would have no way to arrive.
        handle: RunHandle = self._start(call, drive, _RAISED_WITH_A_HANDLE, _is_on_a_loop())
        handle.run_id = call.run_id
        return handle

    def _start(
        self,
        call: WorkflowCall,
        drive: Callable[..., Any],
        raised: tuple[type[JidoError], ...],
        is_on_loop: bool,
    ) -> Any:
        """Errors of the classes `raised` are raised, and any other becomes the call's result."""
        checked_run_id(call.run_id)
        opening = None
        try:
            try:
                _check_reply_to(call)
                supervisor = chosen(self.supervisor)
                opener = self.opener(call.run_id, call.context, call.run_timeout)
                context, begin = opener.context, call.method(opener, *call.arguments)
                if self.saver is None:
                    machine = begin()
                else:
                    opening = Opening(begin, opener.waits)
                    is_open = self._open(opening, is_on_loop)
                    machine = opening.machine() if is_open else LateMachine(opening, call.run_id, raised)
            except raised:
                raise
            except JidoError as error:
                machine, supervisor, context = KnownResult(Failed(error, None, call.run_id)), None, {}
            return drive(machine, context=context, supervisor=supervisor, reply_to=call.reply_to)
        except BaseException:
            if opening is not None:  # Ctrl-C may have come before the execution took charge of the claim.
                opening.abandon()
            raise

    def _open(self, opening: Opening, is_on_loop: bool) -> bool:
        """Returns whether it has ended, which only an event loop does not wait to see."""
        opening.start(is_here=not (is_on_loop or can_be_interrupted()))
        if not is_on_loop:
            return opening.wait()
        if (late := self._late) is not None and late.outcome is None:  # The store is still stuck.
            return False
        has_ended = opening.wait(_SECONDS_ON_A_LOOP)
        self._late = None if has_ended else opening
        return has_ended


def _check_reply_to(call: WorkflowCall) -> None:
    if call.reply_to is not None:
        ReplyMailbox(call.reply_to, current_owner().waker)


def _is_on_a_loop() -> bool:
    try:
        return "asyncio" in sys.modules and sys.modules["asyncio"].get_running_loop() is not None
    except RuntimeError:
        return False
