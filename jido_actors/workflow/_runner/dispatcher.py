"""A Runner's decisions: when to ask for runs, for which, and when to stop. It has no I/O and no clock.

    state     what it does
    TAKING    fills its queues' free slots
    EMPTYING  a run waits for its last try, so it takes nothing else until it is idle or another has that run
    ALONE     gives a run its last try, and takes nothing until that run makes a checkpoint or ends
    DRAINING  was told to stop, and lets its runs finish
    KILLING   its time for that is over, and it waits for the runs that it has killed
    STOPPED   runs nothing

A pair of a state and an input that is not in the table is an internal error.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from jido_actors.workflow.savers._coordinator import Offer, QueueLane

PATIENCE = 3.0  # How long runs that it cannot run must stand still, before it says that they are stuck.
_FOR_EACH_FREE_SLOT = 0.002  # Between offers, while it runs anything. More slots gain more from a wait.
_WHILE_BUSY = 0.006  # The most that this comes to.
_WHILE_FULL = 0.25  # The same while its own runs fill every slot, when an offer only finds stuck runs.
_FIRST_PAUSE = 1.0  # Before a run that did not open is tried again. It doubles each time.
_LONGEST_PAUSE = 60.0

State = enum.Enum("State", "TAKING EMPTYING ALONE DRAINING KILLING STOPPED")
Input = enum.Enum("Input", "CLEAR WANTS_IDLE LAST_TRY SURVIVED STOP TIME_UP IDLE")

_TRANSITIONS = {
    (State.TAKING, Input.CLEAR): State.TAKING,
    (State.TAKING, Input.WANTS_IDLE): State.EMPTYING,
    (State.TAKING, Input.LAST_TRY): State.ALONE,
    (State.TAKING, Input.IDLE): State.TAKING,
    (State.TAKING, Input.STOP): State.DRAINING,
    (State.EMPTYING, Input.CLEAR): State.TAKING,
    (State.EMPTYING, Input.WANTS_IDLE): State.EMPTYING,
    (State.EMPTYING, Input.LAST_TRY): State.ALONE,
    (State.EMPTYING, Input.IDLE): State.EMPTYING,
    (State.EMPTYING, Input.STOP): State.DRAINING,
    (State.ALONE, Input.SURVIVED): State.TAKING,
    (State.ALONE, Input.IDLE): State.TAKING,
    (State.ALONE, Input.STOP): State.DRAINING,
    (State.DRAINING, Input.STOP): State.DRAINING,
    (State.DRAINING, Input.TIME_UP): State.KILLING,
    (State.DRAINING, Input.IDLE): State.STOPPED,
    (State.KILLING, Input.STOP): State.KILLING,
    (State.KILLING, Input.IDLE): State.STOPPED,
    (State.STOPPED, Input.STOP): State.STOPPED,
}


class _Pause(NamedTuple):
    until: float
    seconds: float

    @classmethod
    def after(cls, earlier: _Pause, now: float) -> _Pause:
        seconds = min(max(2 * earlier.seconds, _FIRST_PAUSE), _LONGEST_PAUSE)
        return cls(now + seconds, seconds)


class Dispatcher:
    """Times are the caller's, in seconds."""

    def __init__(
        self, queues: Mapping[str, int], can_run: Callable[[str, str], bool], max_recoveries: int
    ) -> None:
        self.state = State.TAKING
        self.kill_at = math.inf  # When its time for draining is over.
        self._queues = queues
        self._can_run = can_run
        self._max_recoveries = max_recoveries
        self._running = 0
        self._offered_at = -math.inf
        self._refused: dict[str, _Pause] = {}  # By the id of a run that did not open.
        self._passed_over: dict[
            QueueLane, _Pause
        ] = {}  # A lane that moves has a new `due_at`, and so a new key.

    def next_offer_at(self) -> float:
        """A busy Runner asks less often, so that each answer has more runs, and costs less for each."""
        free = sum(self._queues.values()) - self._running
        pause = min(free * _FOR_EACH_FREE_SLOT, _WHILE_BUSY) if free > 0 else _WHILE_FULL
        return self._offered_at + (pause if self._running else 0.0)

    def offer(self, now: float) -> Offer | None:
        """What to ask the store for, if anything."""
        if self.state not in (State.TAKING, State.EMPTYING):
            return None
        self._offered_at = now
        refused = self._refused = {
            run_id: pause for run_id, pause in self._refused.items() if now < pause.until + _LONGEST_PAUSE
        }
        skip = {run_id for run_id, pause in refused.items() if now < pause.until}
        is_emptying = self.state is State.EMPTYING
        return Offer(self._queues, self._can_run, self._max_recoveries, not self._running, skip, is_emptying)

    def on_taken(self, recoveries: list[int], wants_idle: bool) -> None:
        """The store has answered an offer with runs that have been recovered so many times."""
        self._running += len(recoveries)
        is_last_try = self._max_recoveries > 0 and self._max_recoveries in recoveries
        self._step(Input.LAST_TRY if is_last_try else Input.WANTS_IDLE if wants_idle else Input.CLEAR)

    def is_spent(self, recoveries: int) -> bool:
        """Whether a run is to be set aside, and not run."""
        return recoveries > self._max_recoveries

    def on_survived(self) -> None:
        """The run on its last try has made a checkpoint."""
        self._step(Input.SURVIVED)

    def on_ended(self) -> None:
        self._running -= 1
        if not self._running:
            self._step(Input.IDLE)

    def on_refused(self, run_id: str, now: float) -> None:
        """A run did not open. That may pass, as when it is repaired or the context's source comes back."""
        self._refused[run_id] = _Pause.after(self._refused.get(run_id, _Pause(now, 0.0)), now)

    def on_stop(self, kill_at: float) -> None:
        self.kill_at = min(self.kill_at, kill_at)
        self._step(Input.STOP)
        if self.state is State.DRAINING and not self._running:
            self._step(Input.IDLE)

    def must_kill(self, now: float) -> bool:
        """True once."""
        is_time = self.state is State.DRAINING and now >= self.kill_at
        if is_time:
            self._step(Input.TIME_UP)
        return is_time

    def stuck_among(self, passed_over: Iterable[QueueLane], now: float) -> list[QueueLane]:
        """The lanes to explain now. One that another Runner serves moves on before its turn comes."""
        new = _Pause(now + PATIENCE, PATIENCE)
        self._passed_over = {lane: self._passed_over.get(lane, new) for lane in passed_over}
        stuck = [lane for lane, pause in self._passed_over.items() if now >= pause.until]
        for lane in stuck:  # Runs that join it later need their reason too.
            self._passed_over[lane] = _Pause.after(self._passed_over[lane], now)
        return stuck

    def _step(self, input: Input) -> None:
        self.state = _TRANSITIONS[self.state, input]
