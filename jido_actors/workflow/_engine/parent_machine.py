"""The machine of a run that has children. It walks them in its own execution, each by a machine of its own.

A child's commands go out among the parent's, and each event goes back to the machine that asked for it. So a
child shares its parent's deadline, stream and workers, and needs no thread.
"""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jido_actors._machine import Answer, Call, Command, Finish, Kill, Listen, Machine, Open, SetTimer
from jido_actors.errors import JidoError
from jido_actors.workflow._engine.children import Children, Step
from jido_actors.workflow._engine.commands import Attend, ChildReport, ReadInbox, WalkerCommand
from jido_actors.workflow._engine.compiled import CompiledNode
from jido_actors.workflow._engine.holding import Holding
from jido_actors.workflow._engine.machine import RunMachine
from jido_actors.workflow._engine.parent_walker import ParentWalker
from jido_actors.workflow._runs.branches import Branch
from jido_actors.workflow.savers._coordinator import Coordinator, Inbox

_SECONDS_BETWEEN_ASKS = 0.025  # While somebody else holds a child that this call needs.


@dataclass(slots=True, eq=False)
class _Walked:
    attend: Attend
    machine: Machine


Sourced = list[tuple[_Walked | None, Any]]  # Commands, each after the child that gave it, if one did.


class ParentMachine(RunMachine):
    _walker: ParentWalker
    _holding: Holding

    def __init__(self, walker: ParentWalker, holding: Holding, is_resumed: bool, children: Children) -> None:
        super().__init__(walker, holding, is_resumed)
        self._children = children
        self._opened: dict[str, Machine] = {}  # By id: every child that is claimed, and so must be closed.
        self._walked: dict[_Walked, None] = {}  # Those that have started and not finished.
        self._sources: dict[
            Call | SetTimer, _Walked | None
        ] = {}  # Of every running call, and children's timers.
        self._postponed: dict[SetTimer, Attend] = {}

    def answer_child(self, branch: Branch, node: CompiledNode, value: Any, interrupt_id: str) -> None:
        """Before the start. If the child refuses, this run is left paused as it was."""
        child_id, holding = self._walker.run.key(branch), self._holding
        try:
            self._opened[child_id] = self._children.opener(node, child_id, False).resume(
                value, interrupt_id
            )()
        except BaseException:
            with contextlib.suppress(JidoError):
                holding.waits.ask(holding.claim.write, holding.journal.take("paused"))
            self.close()
            raise
        self._walker.stir(branch)

    def on_result(self, answer: Answer) -> Sequence[Command]:
        if (child := self._sources.pop(answer.call, None)) is None:
            return super().on_result(answer)
        return self._route(self._tell(child, child.machine.on_result, answer))

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        if (attend := self._postponed.pop(timer, None)) is not None:
            return self._route(self._attend(attend))
        if (child := self._sources.pop(timer, None)) is None:
            return super().on_timer(timer)
        return self._route(self._tell(child, child.machine.on_timer, timer))

    def on_deadline(self) -> Sequence[Command]:
        told = [each for child in self._walked for each in self._tell(child, child.machine.on_deadline)]
        own = self._own(self._walker.on_deadline())
        return self._route([*own, *told, *self._stop_asking()])

    def on_message(self, message: object) -> Sequence[Command]:
        if not isinstance(message, tuple):
            return super().on_message(message)
        child, its_message = message
        return self._route(self._tell(child, child.machine.on_message, its_message))

    def wants_progress(self) -> bool:
        return super().wants_progress() or any(each.machine.wants_progress() for each in self._walked)

    def on_progress(self, call: Call, value: Any) -> Sequence[Command]:
        child = self._sources.get(call)
        return super().on_progress(call, value) if child is None else child.machine.on_progress(call, value)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(super().close)
            for machine in list(self._opened.values()):
                stack.callback(machine.close)

    def _read_inbox(self, command: ReadInbox) -> Inbox:
        store, with_children = Coordinator(self._holding.saver, "a wait"), not self._children.are_queued
        wanted, received = self._walker.wanted_by(command)
        inbox: Inbox = self._holding.waits.ask(store.inbox, self.run_id, wanted, received, with_children)
        return inbox

    def _carry_out(self, commands: list[WalkerCommand]) -> Sequence[Command]:
        return self._route(self._own(commands))

    def _own(self, commands: list[WalkerCommand]) -> Sourced:
        left: Sequence[Any] = super()._carry_out(commands)
        has_ended = bool(left) and type(left[-1]) is Finish  # As when the saver has failed.
        return [(None, each) for each in left if not (has_ended and type(each) is Attend)]

    def _tell(self, child: _Walked, hear: Callable[..., Sequence[Command]], *event: Any) -> Sourced:
        return [(child, each) for each in hear(*event)] if child in self._walked else []

    def _route(self, commands: Iterable[tuple[_Walked | None, Any]]) -> list[Command]:
        """Deal with what passes between parent and child, and return the rest."""
        others: list[Command] = []
        queue = deque(commands)
        while queue:
            child, command = queue.popleft()
            if type(command) is Attend:
                queue += self._attend(command)
                continue
            if type(command) is Finish and child is not None:
                queue += self._finished(child, command)
                continue
            if type(command) is Call or (type(command) is SetTimer and child is not None):
                self._sources[command] = child
            elif type(command) is Kill:
                if command.calls is None:
                    its = [each for each, source in self._sources.items() if source is child]
                    command.calls = {each for each in its if isinstance(each, Call)}
                queue += self._cancel_children() if child is None else []
            elif type(command) is Listen and child is not None:
                command = Listen(functools.partial(_connect_as, child, command.connect))
            elif type(command) is Open and child is not None and command.span.parent is None:
                command.span.parent = child.attend.span
            others.append(command)
            if type(command) is Finish:
                break
        return others

    def _attend(self, attend: Attend) -> Sourced:
        if (answered := self._opened.pop(attend.child_id, None)) is not None:
            if attend.purpose == "run":
                return self._follow(attend, lambda: answered)
            answered.close()
        is_answer_next = len(self._opened) > len(self._walked)
        attend.is_beside_another = is_answer_next or not all(
            each.attend.is_beside_another for each in self._walked
        )
        return self._follow(attend, functools.partial(self._children.attend, attend))

    def _finished(self, child: _Walked, finish: Finish) -> Sourced:
        del self._walked[child]
        child.machine.close()
        del self._opened[child.attend.child_id]
        return self._follow(
            child.attend, functools.partial(self._children.report, child.attend, finish.result)
        )

    def _follow(self, attend: Attend, next_step: Callable[[], Step]) -> Sourced:
        try:
            step = next_step()
        except JidoError as error:
            step = ChildReport("stopped", None, error)
        if step is None:
            self._postponed[timer := SetTimer(_SECONDS_BETWEEN_ASKS, (None, False))] = attend
            return [(None, timer)]
        if isinstance(step, Machine):
            child, self._opened[attend.child_id] = _Walked(attend, step), step
            self._walked[child] = None
            return self._tell(child, step.start, self._is_tracing)
        # A cancel of the family may reach the child first. This run must not take that for a failure.
        cancelling = self._obey_cancel() if step.error is not None and attend.purpose == "run" else []
        return [*cancelling, *self._own(self._walker.on_child(attend, step))]

    def _obey_cancel(self) -> Sourced:
        try:
            cancel = self._children.cancel_of_parent()
        except JidoError:  # The next write meets the same fault, and ends the call.
            return []
        return [] if cancel is None else self._own(self._cancelling(cancel))

    def _cancel_children(self) -> Sourced:
        how = "keep" if self._walker.run.keeps_effects else "undo"
        told = [each for child in self._walked for each in self._tell(child, child.machine.on_message, how)]
        return [*told, *self._stop_asking()]

    def _stop_asking(self) -> Sourced:
        postponed, self._postponed = self._postponed.values(), {}
        report = ChildReport("stopped")
        return [each for attend in postponed for each in self._own(self._walker.on_child(attend, report))]


def _connect_as(
    child: _Walked, connect: Callable[[Callable[[object], None]], object], send: Callable[[object], None]
) -> None:
    connect(lambda message: send((child, message)))
