"""What a tree decides. It has no I/O, is told the time, and knows its children only by key.

    DOWN --Start--> STARTING --on_started--> UP --Stop--> STOPPING
      ^                |                      |              |
      '----------------'------on_ended--------'--------------'

Each event changes what is wanted. `_advance` then does the next step towards it: children that must stop do
so one at a time, last first, and then those that are down start, first first. So an event that comes in the
middle of a restart or a stop needs no case of its own.

Every end of a child is followed by `Keep` or `Dispose`, which tell it whether it will live again. A tree that
ends does not know that of its children. Its parent decides, and then `keep` or `dispose` is called.
"""

from __future__ import annotations

import enum
from collections import deque
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from jido_actors._loop.table import Label, Table

Key = TypeVar("Key")
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
Restart = Literal["permanent", "transient", "temporary"]

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 10.0


class Status(Label):
    DOWN = enum.auto()
    STARTING = enum.auto()
    UP = enum.auto()
    STOPPING = enum.auto()


class TreeInput(Label):
    START = enum.auto()
    STARTED = enum.auto()
    STOP = enum.auto()
    END = enum.auto()


DOWN, STARTING, UP, STOPPING = Status
TRANSITIONS = Table(
    "a tree or its child",
    {
        DOWN: {TreeInput.START: STARTING},
        STARTING: {TreeInput.STARTED: UP, TreeInput.STOP: STOPPING, TreeInput.END: DOWN},
        UP: {TreeInput.STOP: STOPPING, TreeInput.END: DOWN},
        STOPPING: {TreeInput.STARTED: STOPPING, TreeInput.STOP: STOPPING, TreeInput.END: DOWN},
    },
)


class End(enum.Enum):
    CRASHED = enum.auto()
    FINISHED = enum.auto()  # It ended in good order: by its own `stop()`, or because its tree said so.
    STOPPED = enum.auto()  # For good, by its ref or its supervisor.


class Outcome(enum.Enum):
    """Why a tree ended."""

    STOPPED = enum.auto()
    GAVE_UP = enum.auto()
    FAILED_TO_START = enum.auto()


@dataclass(frozen=True)
class StartChild(Generic[Key]):
    key: Key


@dataclass(frozen=True)
class StopChild(Generic[Key]):
    key: Key
    is_final: bool  # Then it first handles what it has been sent.


@dataclass(frozen=True)
class Keep(Generic[Key]):
    key: Key


@dataclass(frozen=True)
class Dispose(Generic[Key]):
    key: Key


@dataclass(frozen=True)
class Wake:
    """Call `on_time` then."""

    when: float


@dataclass(frozen=True)
class ChildStarted:
    pass


@dataclass(frozen=True)
class ChildEnded:
    outcome: Outcome


Command = StartChild[Key] | StopChild[Key] | Keep[Key] | Dispose[Key] | Wake | ChildStarted | ChildEnded


@dataclass(slots=True)
class _Slot:
    restart: Restart
    status: Status = DOWN
    must_stop: bool = False
    has_started: bool = False  # Since the tree did. Until then, a failure is its starter's to hear of.
    not_before: float = 0.0
    restarts: deque[float] = field(default_factory=deque)  # Those of its own making, within the window.


class Supervision(Generic[Key]):
    def __init__(self, strategy: Strategy, max_restarts: int, within: float) -> None:
        self.status = DOWN
        self.slots: dict[Key, _Slot] = {}  # In the order of starting.
        self.ends_when_empty = False
        self._strategy, self._max_restarts, self._within = strategy, max_restarts, within
        self._restarts: deque[float] = deque()
        self._outcome = Outcome.STOPPED
        self._is_final = False

    # What its owner asks.

    def add(self, key: Key, restart: Restart, now: float) -> list[Command[Key]]:
        self.slots[key] = _Slot(restart)
        return self._advance(now)

    def start(self, now: float) -> list[Command[Key]]:
        self.status, self._outcome = TRANSITIONS[self.status, TreeInput.START], Outcome.STOPPED
        self._restarts.clear()
        self.slots = {key: _Slot(slot.restart) for key, slot in self.slots.items()}
        return self._advance(now)

    def stop(self, is_final: bool, now: float) -> list[Command[Key]]:
        self._is_final |= is_final
        self._close(self._outcome)
        return self._advance(now)

    def start_early(self, keys: list[Key]) -> list[Command[Key]]:
        """Just before `stop`, for children that are down, so that they can handle what they were sent."""
        for key in keys:
            self.slots[key].status = TRANSITIONS[self.slots[key].status, TreeInput.START]
        return [StartChild(key) for key in keys]

    def count_restart(self, now: float) -> bool:
        """Returns whether it is within `max_restarts`."""
        return self._note(self._restarts, now) <= self._max_restarts

    def keep(self) -> list[Command[Key]]:
        """It has ended, and will be started again."""
        return [Keep(key) for key in self.slots]

    def dispose(self) -> list[Command[Key]]:
        """It has ended for good."""
        keys, self.slots = list(self.slots), {}
        return [Dispose(key) for key in reversed(keys)]

    # What happens.

    def on_started(self, key: Key, now: float) -> list[Command[Key]]:
        slot = self.slots[key]
        slot.status, slot.has_started = TRANSITIONS[slot.status, TreeInput.STARTED], True
        return self._advance(now)

    def on_ended(self, key: Key, end: End, now: float) -> list[Command[Key]]:
        """A child that is down can end too, if it is stopped for good."""
        slot = self.slots[key]
        was_asked, was = slot.must_stop, slot.status
        slot.status = DOWN if end is End.STOPPED else TRANSITIONS[was, TreeInput.END]
        slot.must_stop = False
        is_stillborn = was is STARTING and not slot.has_started and not was_asked
        if is_stillborn and self.status is STARTING:
            self._close(Outcome.FAILED_TO_START)
            is_wanted = end is not End.STOPPED and slot.restart != "temporary"
        elif is_stillborn or end is End.STOPPED or slot.restart == "temporary" or self._is_final:
            is_wanted = False
        else:
            is_wanted = was_asked or slot.restart == "permanent" or end is End.CRASHED
            if is_wanted and not was_asked:
                self._restart(key, now)
        if not is_wanted:
            del self.slots[key]
            return [Dispose(key), *self._advance(now)]
        return self._advance(now) if self.status in (STOPPING, DOWN) else [Keep(key), *self._advance(now)]

    def on_time(self, now: float) -> list[Command[Key]]:
        return self._advance(now)

    def _restart(self, key: Key, now: float) -> None:
        slot = self.slots[key]
        if not self.count_restart(now):
            self._close(Outcome.GAVE_UP)
            return
        if (earlier := self._note(slot.restarts, now) - 1) > 0:
            slot.not_before = now + min(FIRST_BACKOFF * 2 ** min(earlier - 1, 16), LONGEST_BACKOFF)
        if self._strategy != "one_for_one":
            first = 0 if self._strategy == "one_for_all" else list(self.slots).index(key)
            self._doom(list(self.slots.values())[first:])

    def _note(self, times: deque[float], now: float) -> int:
        """Returns how many are now within the window."""
        while times and times[0] <= now - self._within:
            times.popleft()
        times.append(now)
        return len(times)

    def _close(self, outcome: Outcome) -> None:
        self.status, self._outcome = TRANSITIONS[self.status, TreeInput.STOP], outcome
        self._doom(list(self.slots.values()))

    @staticmethod
    def _doom(slots: list[_Slot]) -> None:
        for slot in slots:
            slot.must_stop = slot.status is not DOWN

    def _advance(self, now: float) -> list[Command[Key]]:
        if self.status is DOWN:
            return []
        for key, slot in reversed(self.slots.items()):
            if slot.must_stop:
                if slot.status is STOPPING:
                    return []
                slot.status = TRANSITIONS[slot.status, TreeInput.STOP]
                return [StopChild(key, self._is_final)]
        if self.status is STOPPING or (self.ends_when_empty and not self.slots):
            self.status = TRANSITIONS[self.status, TreeInput.END]
            return [ChildEnded(self._outcome)]
        return self._start_next(now)

    def _start_next(self, now: float) -> list[Command[Key]]:
        # Children that do not depend on each other need not wait for each other's restarts.
        is_ordered = self.status is STARTING or self._strategy != "one_for_one"
        commands: list[Command[Key]] = []
        for key, slot in self.slots.items():
            if slot.status is DOWN and slot.not_before > now:
                commands.append(Wake(slot.not_before))
            elif slot.status is DOWN:
                slot.status = TRANSITIONS[slot.status, TreeInput.START]
                commands.append(StartChild(key))
            if is_ordered and slot.status is not UP:
                return commands
        if self.status is STARTING:
            self.status = TRANSITIONS[self.status, TreeInput.STARTED]
            commands.append(ChildStarted())
        return commands
