"""A workflow that starts by the clock, and which of its ticks are due. Nothing here does I/O."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal

from jido_actors.errors import ConfigurationError
from jido_actors.workflow._runs.questions import fingerprint
from jido_actors.workflow._runs.state import copy_of
from jido_actors.workflow._runs.stored import DEFAULT_QUEUE, RunPlacement, Write
from jido_actors.workflow._workflow import Workflow
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers.base import checked_queue, checked_run_id

MISSED_AFTER = 30.0  # A tick that no Runner has seen within so many seconds was missed.
_MOST_AT_ONCE = 100  # So that catching up does not keep a Runner from its other work.
_POLICIES = ("skip", "latest", "all")


class Schedule:
    """Enqueues a run of `workflow` at each tick of `cron`, once, however many Runners have the schedule.

    A schedule is known by its graph's name, `cron`, `state` and `zone`. Change one, and it is a new schedule,
    which begins when a Runner first has it.

    Args:
        workflow: What `Graph.compile` gave.
        cron: Five fields, as in "0 3 * * mon-fri", or six, with seconds first.
        state: What each run starts from.
        zone: The name of the time zone that `cron` is read in, such as "Europe/Oslo".
        queue: Where the runs go.
        missed: Which of the ticks that passed with no Runner are run: none, the latest, or all.

    Raises:
        ConfigurationError: An argument is bad.
        InvalidInputError: `state` cannot be stored.
    """

    def __init__(
        self,
        workflow: Workflow,
        cron: str,
        state: Mapping[str, Any] | None = None,
        *,
        zone: str = "UTC",
        queue: str = DEFAULT_QUEUE,
        missed: Literal["skip", "latest", "all"] = "skip",
    ) -> None:
        if not isinstance(workflow, Workflow):
            raise ConfigurationError(
                f"a Schedule needs what graph.compile() returned, not {type(workflow).__name__}"
            )
        if missed not in _POLICIES:
            raise ConfigurationError(f'missed must be "skip", "latest" or "all", not {missed!r}')
        Coordinator(workflow.saver, "Schedule")
        self.workflow, self.zone, self.queue, self.missed = workflow, zone, checked_queue(queue), missed
        self._zone = _time_zone(zone)
        self.cron = _checked_cron(cron, self._zone)
        self._state = copy_of({} if state is None else state)
        self._run_at(0.0)  # So that a bad state is refused now, and not at the first tick.
        digest = fingerprint((workflow.name, self.cron.lower(), zone, self._state))
        self._name = f"{workflow.name}-{digest[:12]}"
        checked_run_id(self._run_id(0.0))

    def _due(self, last: float, now: float) -> tuple[list[float], float]:
        """The ticks to run, of those after `last`, and the time up to which all are then dealt with."""
        if self.missed == "all":
            ticks = list(itertools.islice(self._between(last, now), _MOST_AT_ONCE))
            return ticks, ticks[-1] if ticks else last
        newest = self._newest(last, now)
        if newest is None:
            return [], last
        return [newest] if self.missed == "latest" or now - newest <= MISSED_AFTER else [], newest

    def _after(self, moment: float) -> Iterator[float]:
        from cronsim import CronSim

        ticks = (each.timestamp() for each in CronSim(self.cron, datetime.fromtimestamp(moment, self._zone)))
        # In an hour that the clocks repeat, cronsim gives a fixed time's first occurrence, which is past.
        return (tick for tick in ticks if tick > moment)

    def _between(self, last: float, now: float) -> Iterator[float]:
        return itertools.takewhile(lambda tick: tick <= now, self._after(last))

    def _newest(self, last: float, now: float) -> float | None:
        """It looks ever further back, so that a year of missed ticks costs little more than one."""
        seconds = 1.0
        while not (found := deque(self._between(max(last, now - seconds), now), 1)):
            if now - seconds <= last:
                return None
            seconds *= 2
        return found[0]

    def _run_id(self, tick: float) -> str:
        return f"{self._name}-{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"

    def _run_at(self, tick: float) -> Write:
        labels = {"tick": datetime.fromtimestamp(tick, self._zone).isoformat()}
        return self.workflow._launcher.opener("tick").queued(
            self._state, RunPlacement(self.queue, labels), None
        )

    def __repr__(self) -> str:
        return f"<Schedule of {self.workflow.name} at {self.cron!r} in {self.zone}>"


def _time_zone(name: object) -> tzinfo:
    import zoneinfo

    try:
        if not isinstance(name, str):
            raise ValueError
        return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = "" if zoneinfo.available_timezones() else "; this system has no zones, so pip install tzdata"
        raise ConfigurationError(
            f'zone must name a time zone, such as "Europe/Oslo", not {name!r}{hint}'
        ) from None


def _checked_cron(cron: object, zone: tzinfo) -> str:
    from cronsim import CronSim, CronSimError

    form = 'minute, hour, day, month and weekday, as in "0 3 * * mon-fri"'
    if not isinstance(cron, str):
        raise ConfigurationError(f"cron must be a string of {form}, not {type(cron).__name__}")
    try:
        if next(CronSim(cron, datetime.now(zone)), None) is None:
            raise ValueError("it never comes")
    except (CronSimError, TypeError, ValueError) as fault:
        raise ConfigurationError(
            f"the cron text {cron!r} cannot be used: {str(fault).lower()}; give {form}"
        ) from None
    return " ".join(cron.split())
