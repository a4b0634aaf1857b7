"""The machine that the execution actor drives: a walker, with its saver and its directive handlers."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from jido_actors._action.context import AbsentKey, Context
from jido_actors._action.results import Err
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._machine import (
    Answer,
    Call,
    Close,
    Command,
    Deadline,
    Finish,
    Listen,
    Machine,
    Mark,
    Open,
    Report,
    SetTimer,
)
from jido_actors.errors import ActionExecutionError, JidoError, WorkflowError
from jido_actors.errors._foreign import explained
from jido_actors.workflow._engine import progress
from jido_actors.workflow._engine.commands import (
    CallHandler,
    ReadInbox,
    ReadVisits,
    Store,
    WalkerCommand,
    Warn,
)
from jido_actors.workflow._engine.holding import Holding
from jido_actors.workflow._engine.host_code import finished
from jido_actors.workflow._engine.limits import run_timed_out
from jido_actors.workflow._engine.spans import RUN_SPAN
from jido_actors.workflow._engine.walker import Walker
from jido_actors.workflow._graph.spec import context_parameter
from jido_actors.workflow._results import RunResult
from jido_actors.workflow._runs.journal import restore
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import copy_of
from jido_actors.workflow.savers._cancelling import cancelled_error
from jido_actors.workflow.savers._coordinator import Coordinator, Inbox

logger = logging.getLogger("jido_actors")

_OWN_COMMANDS = frozenset({Store, CallHandler, ReadInbox, ReadVisits, Warn, Deadline})
_SECONDS_BETWEEN_ASKS = 0.025  # For a slot.


class RunMachine(Machine):
    """One call to a workflow."""

    def __init__(self, walker: Walker, holding: Holding | None, is_resumed: bool = False) -> None:
        self.run_id = walker.run.run_id
        self.holds_resources = holding is not None
        self._walker = walker
        self._holding = holding
        walker.agenda.may_start = None if holding is None else holding.claim.lasts
        self._is_resumed = is_resumed
        self._is_tracing = False
        self._next_ask: SetTimer | None = None

    def start(self, tracing: bool) -> Sequence[Command]:
        holding, self._is_tracing = self._holding, tracing
        if holding is not None and holding.is_in_line:
            self._next_ask = SetTimer(_SECONDS_BETWEEN_ASKS, None)
            return (self._next_ask,)
        commands = self._walker.start(tracing, self._is_resumed, holding.waits.waited if holding else 0.0)
        return self._carry_out(
            [Listen(holding.connect), *commands] if holding and holding.watch else commands
        )

    def on_result(self, answer: Answer) -> Sequence[Command]:
        return self._carry_out(self._walker.on_result(answer))

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        if timer is self._next_ask and self._holding is not None:
            return self._wait_for_slot(self._holding)
        return self._carry_out(self._walker.on_timer(timer))

    def on_deadline(self) -> Sequence[Command]:
        return self._carry_out(self._walker.on_deadline())

    def on_message(self, message: object) -> Sequence[Command]:
        return self._carry_out(self._cancelling(message))

    def wants_progress(self) -> bool:
        return progress.is_followed(self._walker.run)

    def on_progress(self, call: Call, value: Any) -> Sequence[Command]:
        if self._holding is not None:
            journal = self._holding.journal
            progress.publish(journal.run, journal.length - len(journal.unwritten), call.key[1].name, value)
        if call.span is None:
            return (Report(value),)
        return Mark(call.span, "progress", {"value": value}), Report(value)

    def on_stopping(self) -> None:
        if self._holding is not None:
            self._holding.waits.is_called_off = True

    def close(self) -> None:
        if self._holding is not None:
            self._holding.close(self._walker)

    def timeout_error(self, seconds: float, started: bool) -> JidoError:
        return run_timed_out(self.run_id, seconds)

    def internal_error(self) -> type[JidoError]:
        return WorkflowError

    def failure(self, error: JidoError) -> RunResult:
        if self._holding is not None:
            self._holding.waits.ending = error
        return self._walker.abandoned(error)

    def _cancelling(self, how: object) -> list[WalkerCommand]:
        return self._walker.on_cancel(cancelled_error(self.run_id), how == "keep")

    def _wait_for_slot(self, holding: Holding) -> Sequence[Command]:
        try:
            holding.ask_for_slot()
        except JidoError as error:
            return (Finish(self.failure(error)),)
        return self.start(self._is_tracing)

    def _carry_out(self, commands: list[WalkerCommand]) -> Sequence[Command]:
        """Perform the walker's own commands, and return the others."""
        if _OWN_COMMANDS.isdisjoint(map(type, commands)):
            return commands  # type: ignore[return-value]
        others: list[Command] = []
        queue = deque(commands)
        try:
            while queue:
                command = queue.popleft()
                if type(command) is Store:
                    assert self._holding is not None
                    if (cancel := self._holding.store(command.write)) is not None:
                        self._walker.reopen()
                        queue = deque(each for each in queue if not _ends_run(each))
                        queue += self._cancelling(cancel)
                elif type(command) is CallHandler:
                    queue += self._walker.on_dispatched(command.branch, self._dispatch(command))
                elif type(command) is ReadVisits:
                    queue += self._walker.on_visits_read(self._read_earlier())
                elif type(command) is ReadInbox:
                    queue += self._walker.on_inbox(command, self._read_inbox(command))
                elif type(command) is Warn:
                    logger.warning("%s", command.message)
                else:
                    if type(command) is Deadline and self._holding is not None:
                        self._holding.waits.allow(command.seconds)
                    others.append(command)  # type: ignore[arg-type]
        except JidoError as error:
            if self._holding is not None:
                self._holding.waits.ending = error
            # The saver failed, so no node may start. Messages and events that were due still go out.
            due = [each for each in others if type(each) not in (Call, Open) or _opens_run(each)]
            ended: list[Any] = [each for each in queue if _opens_run(each) or _closes_node(each)]
            unsent = [each for each in (*others, *queue) if type(each) is Call]
            return [*due, *ended, *self._walker.abandon(error, unsent)]
        return others

    def _dispatch(self, command: CallHandler) -> JidoError | None:
        directive, keyword = copy_of(command.due.directive), context_parameter(command.handler, any_name=True)
        context = Context(
            self._walker.agenda.context, visit=self._walker.agenda.facts_for(command.due.idempotency_key)
        )
        try:
            if keyword:
                returned = command.handler(directive, **{keyword: context})
            else:
                returned = (
                    command.handler(directive) if keyword is None else command.handler(directive, context)
                )
            finished(returned, may_go_on=True)
        except JidoError as error:
            return error
        except (Exception, AbsentKey) as fault:
            reraise_interruption(fault)
            name = type(directive).__name__
            return explained(ActionExecutionError, f"the handler of {name} failed", fault, directive=name)
        return returned.error if isinstance(returned, Err) else None

    def _read_inbox(self, command: ReadInbox) -> Inbox:
        if (holding := self._holding) is None:
            return Inbox(time.time(), [], None)
        coordinator = Coordinator(holding.saver, "sleep, receive or a timeout of interrupt")
        return holding.waits.ask(coordinator.inbox, self.run_id, *self._walker.wanted_by(command))

    def _read_earlier(self) -> Run:
        """The run as it was at its snapshot, with its visits."""
        holding = self._holding
        assert holding is not None
        whole = holding.waits.ask(holding.saver.require, self.run_id, whole=True)
        return restore(dataclasses.replace(whole, records=whole.records[: holding.journal.skipped]))


class KnownResult(Machine):
    """A call whose result is known before it begins."""

    def __init__(self, result: RunResult) -> None:
        self.run_id = result.run_id
        self.result = result

    def start(self, tracing: bool) -> Sequence[Command]:
        return (Finish(self.result),)

    def failure(self, error: JidoError) -> RunResult:
        return self.result


def _ends_run(command: object) -> bool:
    return isinstance(command, Finish) or (isinstance(command, Close) and command.span.prefix == RUN_SPAN)


def _opens_run(command: object) -> bool:
    return isinstance(command, Open) and command.span.prefix == RUN_SPAN


def _closes_node(command: object) -> bool:
    return isinstance(command, Close) and command.span.prefix != RUN_SPAN
