"""A running tree. It carries out what its `Supervision` decides, on the reactor."""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from jido_actors._actors import failures, names, supervision
from jido_actors._actors.cell import log
from jido_actors._actors.deadlocks import waits
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.lives import TIME_TO_HALT
from jido_actors._actors.member import ChildInfo, Member
from jido_actors._actors.remote import RemoteAddress
from jido_actors._actors.seats import Party
from jido_actors._actors.supervision import Command, End, Outcome, Strategy, Supervision
from jido_actors._loop.reactor import Alarm
from jido_actors.errors import ActorError, ConfigurationError, JidoError


class TreeBranch(Member):
    def __init__(
        self, cls: type, name: str | None, strategy: Strategy, most: int, within: float, members: list[Member]
    ) -> None:
        super().__init__(cls, name, "permanent")
        self._machine: Supervision[Member] = Supervision(strategy, most, within)
        self._limits = most, within
        self._commands: deque[Command[Member]] = deque()
        self._is_acting = False
        self.is_final = False
        self._deadline: float | None = None
        self._cause: ActorError | None = None  # That of the crash which ended it, or else of the last.
        self._starters: dict[Member, ActorFuture[Any]] = {}  # Who waits for a first start, its own included.
        self._alarm: Alarm | None = None
        # By name. One that has ended stays, until the name is used again.
        self._known: dict[str, Member] = {}
        self.on_enrolled: Callable[[], object] | None = None  # Its names are taken, and it is about to start.
        self.is_private = False  # It was made for one actor, and no user knows of it.
        for member in members:
            self._take_in(member)

    def members(self) -> list[Member]:
        return list(self._machine.slots)

    def actors(self) -> list[Party]:
        return [actor for member in self._machine.slots for actor in member.actors()]

    def qsize(self) -> int:
        return sum(member.qsize() for member in self.members())

    def find(self, name: str) -> Member | None:
        if (found := self._known.get(name)) is not None:
            return found
        branches = [member for member in self._machine.slots if isinstance(member, TreeBranch)]
        return next(filter(None, (branch.find(name) for branch in branches)), None)

    # On any thread.

    def launch(self, future: ActorFuture[Any]) -> None:
        """As a root."""
        self._starters[self] = future
        self._post(self.start)

    def add(self, member: Member, future: ActorFuture[Any]) -> None:
        self._post(self._add, member, future)

    def do_find(self, future: ActorFuture[Any], name: str) -> None:
        self._post(lambda: future.succeed((found := self.find(str(name))) and found.handle))

    def do_children(self, future: ActorFuture[Any]) -> None:
        def look() -> None:
            infos = [member.info() for member in self._machine.slots]
            future.settle(lambda: [info() for info in infos])

        self._post(look)

    def do_monitor(self, future: ActorFuture[Any], mailbox: object) -> None:
        if isinstance(getattr(mailbox, "actor_inbox", None), RemoteAddress):
            message = "this tree is private to its process, so it cannot be sent to that mailbox. Use a queue"
            raise ConfigurationError(message, {"option": "mailbox"})
        super().do_monitor(future, mailbox)

    def do_wait(self, future: ActorFuture[Any]) -> None:
        self._post(self.when_gone, lambda: future.succeed(self.error))

    def _cannot(self, request: str) -> Exception:
        return TypeError(f"a tree takes no request {request!r}")

    # What its parent commands.

    def start(self) -> None:
        self.lives, self._cause = self.lives + 1, None
        self._act(self._machine.start(self._loop.now()))

    def stop(self, is_final: bool, deadline: float | None) -> None:
        self.is_final |= is_final
        if deadline is not None:
            self._deadline = min(deadline, self._deadline or deadline)
        if self._machine.status is supervision.DOWN:  # It waits to be started again.
            self._report(End.STOPPED, None)
            return
        stopping = [key for key, slot in self._machine.slots.items() if slot.status is supervision.STOPPING]
        # Their time may now be less.
        self._act([supervision.StopChild(key, self.is_final) for key in stopping])
        if self._machine.status is not supervision.DOWN:
            starts = self._machine.start_early(self._unserved() if is_final else [])
            self._act([*starts, *self._machine.stop(is_final, self._loop.now())])

    def _is_late(self) -> bool:
        return self._deadline is not None and self._deadline <= self._loop.now()

    def _unserved(self) -> list[Member]:
        """Those that wait for a restart, if any of them has messages. It may need the others."""
        if self._is_late() or self._machine.status is supervision.STOPPING:
            return []
        down = [key for key, slot in self._machine.slots.items() if slot.status is supervision.DOWN]
        return [each for each in down if each.lives] if any(each.qsize() for each in down) else []

    def keep(self) -> None:
        if self._has_news:
            self._act(self._machine.keep())
            self._tell_monitors(True, 0)

    def dispose(self, error: ActorError | None) -> None:
        self.error = (self.error if self._has_news else None) or error
        for command in self._machine.dispose():
            self._carry_out(command)
        if self._alarm is not None:
            self._alarm.cancel()
        self._finish(0)
        if (starter := self._starters.pop(self, None)) is not None:
            self._fail_start(starter, self.error)

    def _drop_everything(self, error: ActorError) -> int:
        self._commands.clear()
        if self._alarm is not None:
            self._alarm.cancel()
        cause: Any = error.__cause__
        for member in self.members():
            member.break_down(cause.__cause__ or cause)
        while self._starters:
            self._starters.popitem()[1].fail(error.with_details())
        return 0

    def end_when_empty(self) -> None:
        self._machine.ends_when_empty = True
        if self.parent is not None:
            self.parent.end_when_empty()

    def info(self) -> Callable[[], ChildInfo]:
        restarts, infos = max(self.lives - 1, 0), [member.info() for member in self._machine.slots]
        starting = "restarting" if restarts or self._has_ended else "starting"
        words = {supervision.UP: "running", supervision.STOPPING: "stopping"}
        status = words.get(self._machine.status, starting)

        def summed() -> ChildInfo:
            below = [info() for info in infos]
            memory = sum(each.memory or 0 for each in below) or None
            return ChildInfo(
                self.name, status, None, restarts, sum(c.queued for c in below), memory, self.handle
            )

        return summed

    @property
    def _has_ended(self) -> bool:
        return self.lives > 0 and self._machine.status is supervision.DOWN

    # What its children report.

    def on_started(self, member: Member) -> None:
        self._act(self._machine.on_started(member, self._loop.now()))
        if (starter := self._starters.pop(member, None)) is not None:
            starter.succeed(member.handle)

    def halting_before(self, member: Member) -> list[Party]:
        slots = self._machine.slots
        above = [] if self.parent is None else self.parent.halting_before(self)
        if member not in slots or slots[member].status is not supervision.DOWN:
            return above
        return above + [actor for each, slot in slots.items() if slot.must_stop for actor in each.actors()]

    def allows_restart(self) -> bool:
        return not self._is_late() and self._machine.count_restart(self._loop.now())

    def on_ended(self, member: Member, end: End, error: ActorError | None) -> None:
        if error is not None and self._machine.status is not supervision.STOPPING:
            self._cause = error
        self._act(self._machine.on_ended(member, end, self._loop.now()))

    # Acting.

    def _take_in(self, member: Member) -> None:
        member.parent = self
        if member.name is not None:
            self._known[member.name] = member
        self._act(self._machine.add(member, member.restart, self._loop.now()))

    def _add(self, member: Member, future: ActorFuture[Any]) -> None:
        namesake = self._known.get(member.name or "")
        if namesake is not None and namesake.is_alive():
            member.dispose(None)
            future.fail(names.taken(member.name or ""))
        elif self.is_final or not self.is_alive():
            member.dispose(None)
            future.fail(self.error.with_details() if self.error else failures.stopped(self.party.name))
        else:
            self._starters[member] = future
            member.when_gone(functools.partial(self._forget, member))
            self._take_in(member)

    def _forget(self, member: Member) -> None:
        """Added children come and go without end."""
        if self._known.get(member.name or "") is member:
            del self._known[member.name or ""]

    def _act(self, commands: Iterable[Command[Member]]) -> None:
        """A child may report back in the middle of a command. What follows from that waits its turn."""
        self._commands.extend(commands if self._breakdown is None else ())
        if not self._is_acting:
            self._is_acting = True
            try:
                while self._commands:
                    self._carry_out(self._commands.popleft())
            except Exception as failure:  # The child that led to it may have left the tree by now.
                self.on_internal_error(failure)
                raise
            finally:
                self._is_acting = False
            waits.on_tree_change()

    def _carry_out(self, command: Command[Member]) -> None:
        match command:
            case supervision.StartChild(member):
                member.start()
            case supervision.StopChild(member, True):
                member.stop(True, self._deadline)
            case supervision.StopChild(member, False):
                member.stop(False, self._loop.now() + TIME_TO_HALT)
            case supervision.Keep(member):
                member.keep()
            case supervision.Dispose(member):
                member.dispose(self.error if self._has_ended else None)
                if (starter := self._starters.pop(member, None)) is not None:
                    self._fail_start(starter, member.error)
            case supervision.Wake(when):
                if self._alarm is None or self._alarm.callback is None or when < self._alarm.when:
                    self._alarm = self._loop.call_at(when, self._on_time)
            case supervision.ChildStarted():
                self._on_up()
            case supervision.ChildEnded(outcome):
                self._on_down(outcome)

    def _on_time(self) -> None:
        self._act(self._machine.on_time(self._loop.now()))

    def _on_up(self) -> None:
        if self.parent is not None:
            self.parent.on_started(self)
        elif (starter := self._starters.pop(self, None)) is not None:
            starter.succeed(self.handle)

    def _on_down(self, outcome: Outcome) -> None:
        error = None if outcome is Outcome.STOPPED else self._cause
        if outcome is Outcome.GAVE_UP:
            error = failures.gave_up(self._title(), *self._limits, self._cause)
            log(logging.ERROR, error.message)
        is_final = self.is_final or (self._machine.ends_when_empty and not self._machine.slots)
        if not is_final:
            self._deadline = None
        end = End.FINISHED if outcome is Outcome.STOPPED else End.CRASHED
        self._report(End.STOPPED if is_final else end, error)

    def _report(self, end: End, error: ActorError | None) -> None:
        self.error, self._has_news = error, True
        if self.parent is None:
            self.dispose(None)
        else:
            self.parent.on_ended(self, end, error)

    def _title(self) -> str:
        if self.is_private:
            return f"the tree of {next(iter(self._machine.slots), self).party.name}"
        return "the tree" if self.name is None else f"the tree {self.name}"

    def _fail_start(self, starter: ActorFuture[Any], error: ActorError | None) -> None:
        if error is None:
            starter.fail(failures.stopped(self._title()))
        elif error.details["reason"] == "start_failed" and isinstance(error.__cause__, JidoError):
            starter.settle(functools.partial(_raise_original, error.__cause__))
        else:
            starter.fail(error.with_details())


def _raise_original(error: JidoError) -> None:
    raise failures.as_raised(error)
