"""Which of a run's waits are over. It does no I/O: it is shown the run's inbox, which has the store's time.

The first signal of the right name wins if it was sent by the deadline. Or else the deadline wins once it has
passed. A signal that is not in an inbox is sent after that inbox's `now`, so whoever judges, and whenever,
comes to the same verdict. A signal that is too late stays for the next `receive`.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from jido_actors._machine import SetTimer
from jido_actors._wire.codec import CodecError, decode
from jido_actors.errors import SaverError
from jido_actors.workflow._engine.outcomes import Pause
from jido_actors.workflow._runs.branches import Branch
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import Facts
from jido_actors.workflow._runs.stored import Signal
from jido_actors.workflow.savers._coordinator import Inbox

# How often a run looks for signals while one branch waits and another works. A paused run never looks.
_SECONDS_BETWEEN_LOOKS = 0.05


class Verdict(NamedTuple):
    branch: Branch
    kind: str  # Of its record.
    facts: Facts
    received: tuple[int, ...] = ()


def pause_facts(pause: Pause, now: float) -> Facts:
    return {**pause.facts, "wait": (pause.kind, None if pause.seconds is None else now + pause.seconds)}


def _refuse(cls: type, fields: object) -> NoReturn:
    """Read as it is, the value would lose a field that was renamed since it was sent."""
    raise CodecError(f"its stored fields no longer fit the class {cls.__qualname__}; put them back")


class Waits:
    """The waits of one run, in one call."""

    def __init__(self, run: Run) -> None:
        self.alarm: SetTimer | None = None  # Set for the next look at the inbox.
        self.looked_at_step: int | None = None  # The run's step at the last look on behalf of every wait.
        self.received: set[int] = set()  # An inbox still has a signal until its record is stored.
        self._run = run
        self._alarm_at = math.inf

    def wanted(self, pause: Pause | None) -> list[tuple[str, float | None]]:
        """The name and the deadline of each wait for a signal: the one that begins, or else all."""
        if pause is not None:
            return [(pause.facts["value"], None)] if pause.kind == "signal" else []
        waits = self._run.questions.clocked.values()
        return [(each.value, each.wake_at) for each in waits if each.kind == "signal"]

    def verdicts(self, inbox: Inbox, only: Branch | None) -> Iterator[Verdict]:
        """For one branch, or for all. Raises `SaverError` at a signal whose value cannot be read here."""
        clocked = self._run.questions.clocked
        if only is None or len(clocked) == 1:
            self.looked_at_step = self._run.step
        by_name: dict[str, deque[Signal]] = {}
        for signal in inbox.signals:
            if signal.number not in self.received:
                by_name.setdefault(signal.name, deque()).append(signal)
        for branch in list(clocked) if only is None else [only]:
            wait = clocked[branch]
            deadline = math.inf if wait.wake_at is None else wait.wake_at
            signals = by_name.get(wait.value) if wait.kind == "signal" else None
            if signals and signals[0].sent_at <= deadline:
                signal = signals.popleft()
                facts = {"node": branch.next, "value": self._value_of(signal)}
                self.received.add(signal.number)
                yield Verdict(branch, "signal", facts, (signal.number,))
            elif inbox.now >= deadline:
                yield Verdict(branch, "deadline", {"node": branch.next})

    def next_look(self, now: float, only: Branch | None = None) -> list[SetTimer]:
        """The alarm to set, unless an earlier one is set or none is needed."""
        questions = self._run.questions
        waits = [questions.clocked[each] for each in ([only] if only else questions.clocked) if each.question]
        times = [each.wake_at for each in waits if each.wake_at is not None]
        if questions.by_child or any(each.kind == "signal" for each in waits):
            times.append(now + _SECONDS_BETWEEN_LOOKS)
        if not times or (self.alarm is not None and self._alarm_at <= min(times)):
            return []
        self._alarm_at = min(*times, now + 3600)
        self.alarm = SetTimer(max(self._alarm_at - now, 0.0), (None, False))
        return [self.alarm]

    def look_at_once(self) -> SetTimer:
        self.alarm, self._alarm_at = SetTimer(0.0, (None, False)), -math.inf
        return self.alarm

    def _value_of(self, signal: Signal) -> object:
        try:
            return decode(signal.data, stored=True, unfit=_refuse)
        except CodecError as fault:
            run_id = self._run.run_id
            raise SaverError(
                f"the signal {signal.name!r} to run {run_id} cannot be read here: {fault}", {"run_id": run_id}
            ) from fault
