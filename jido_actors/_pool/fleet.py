"""A pool's worker processes: starting them, replacing them and letting them go. It lives on the reactor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from jido_actors._action.context import new_id
from jido_actors._loop.interrupts import Latch
from jido_actors._loop.reactor import Alarm
from jido_actors._loop.threads import log_warning
from jido_actors._platform.credentials import current_credentials
from jido_actors._pool.backend import is_timeout
from jido_actors._pool.job import Job
from jido_actors._pool.lives import Milestone, OnMilestone
from jido_actors._pool.worker import Worker, Workplace, cause_of_death
from jido_actors._process import deaths
from jido_actors._process.deaths import Death
from jido_actors._process.output import Output
from jido_actors._process.process import HEAD_START, Process, ProcessLimits
from jido_actors._process.spawner import ChildProcess, Spawner
from jido_actors._process.states import BUSY, DEAD, DYING, IDLE, LENT, STARTING, ProcessState
from jido_actors._wire import control
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Initializer
from jido_actors.errors import JidoError

_REST = 0.05  # How long a worker is idle before the template is told, so that a run of calls tells it once.
_RESPITE = 1.0
_MOST_STARTING = 64  # The control socket holds only so many requests.
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 5.0


@dataclass(slots=True)
class _Record:
    child: ChildProcess
    output: object  # Where it prints, as `Output.identity` gave it.
    asked_at: float
    is_reserve: bool  # It was started for a loss that had not yet happened.
    id: str = field(default_factory=lambda: new_id(16))
    was_ready: bool = False
    has_served: bool = False
    is_surplus: bool = False  # It was retired for being idle, so none need take its place.
    is_metered: bool = True  # What the template believes. A new worker's memory is measured while it starts.
    idle_since: float = 0.0


class _Reserve:
    """When to start a worker ahead of need: after each loss of one but the first."""

    def __init__(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._has_lost_one = False
        self.is_due = False

    def note_loss(self) -> None:
        """A worker has crashed, or been killed, in a call."""
        self.is_due, self._has_lost_one = self._is_allowed and self._has_lost_one, True

    def give_up(self) -> None:
        self._is_allowed = self.is_due = False


class Fleet:
    """`on_change` is told when a worker has become free, or there is room for a new one."""

    def __init__(
        self,
        shared: Workplace,
        initializer: Initializer | None,
        output: Output,
        on_change: Callable[[], object],
        recall: Callable[[], object],
        on_milestone: OnMilestone,
        on_template_spent: Callable[[], object],
    ) -> None:
        self._shared = shared
        self._loop, self._options, self._queue = shared.loop, shared.options, shared.queue
        self._initializer = initializer
        # A kill would lose what a worker has put in a queue that nobody has read yet.
        self._may_linger = initializer is not None and initializer.has_pipes
        self._output = output
        self._on_change = on_change
        self._recall = recall  # Ends the loan of a worker, if there is one.
        self._on_milestone = on_milestone
        self._on_template_spent = on_template_spent  # The one that new workers came from gives no more.
        self._idle_seconds = shared.options.idle_timeout or math.inf
        self._spawner: Spawner | None = None  # The one that new workers come from.
        self._credentials: object = None  # The host's, when that one started.
        self._records: dict[Worker, _Record] = {}
        self._idle_alarm: Alarm | None = None
        self._reserve = _Reserve(initializer is None)  # An initializer may spend memory or connections.
        self._failures_in_a_row = 0
        self._next_start = 0.0  # None is tried before then.
        self._wants_spares = True  # False after a failed start, so that only a waiting job causes another.
        self.ambient: Ambient | None = None  # That of a recent job, for the initializer to run in.
        self.starting: set[Worker] = set()
        self.idle: list[Worker] = []  # The most recently used is last, and is used first.
        # Other threads read these, so the tuples are replaced and not changed.
        self.workers: tuple[Worker, ...] = ()
        self.spawners: tuple[Spawner, ...] = ()  # Also those that are on their way out.
        self.census: tuple[tuple[Worker, ...], int] = (), 0  # With the calls that dead ones completed.
        self.crashed = self.slow_starts = self.failed_starts = 0

    @property
    def has_template(self) -> bool:
        return self._spawner is not None

    def grow(self, wanted: int) -> None:
        if self._loop.now() < self._next_start or self._queue.is_closed:
            return
        room = min(self._options.max_workers - len(self.workers), _MOST_STARTING - len(self.starting))
        try:
            for _ in range(min(room, wanted)):
                self._start_one()
        except (OSError, JidoError) as failure:
            self._on_failed_start(failure if isinstance(failure, JidoError) else deaths.no_resources(failure))

    def _keep_spare(self) -> None:
        """With a process for each call, the next must be on its way while a spare is being used."""
        if self._spawner is not None and self._wants_spares:
            spares = 2 if self._options.max_calls_per_worker == 1 else 1
            self.grow(spares - self._count(STARTING, IDLE, LENT))
            self._start_reserve()

    def _start_reserve(self) -> None:
        """For the next loss, once the last is made good. No call has asked for it, so none fails by it."""
        if self._reserve.is_due and not self.starting:
            self._reserve.is_due = False
            is_open = self._spawner is not None and not self._queue.is_closed
            if is_open and self._count(IDLE, LENT) <= 1 and len(self.workers) < self._options.max_workers:
                try:
                    self._start_one(is_reserve=True)
                except (OSError, JidoError) as failure:
                    self._on_failed_reserve(failure)

    def _on_failed_reserve(self, failure: Exception) -> None:
        self.failed_starts += 1
        self._reserve.give_up()
        log_warning("no worker will be kept in reserve, since one failed to start: %s", failure)

    def _keep_minimum(self) -> None:
        if self._options.min_workers and self._wants_spares:
            self.grow(self._options.min_workers - self._count(STARTING, IDLE, LENT, BUSY))

    def _count(self, *states: ProcessState) -> int:
        return sum(each.process.state in states for each in self.workers)

    def take(self, worker: Worker) -> bool:
        """Take an idle worker, to send it jobs or to lend it. If it prints to the wrong place, it retires."""
        self.idle.remove(worker)
        record = self._records[worker]
        if worker.process.state is not IDLE:
            return False
        if self.is_outdated(worker):
            worker.retire()
            return False
        record.has_served = True
        if not record.is_metered:
            record.is_metered = True
            record.child.spawner.tell([control.BUSY, record.child.id, True])
        return True

    def is_outdated(self, worker: Worker) -> bool:
        record = self._records[worker]
        return record.output != self._output.identity() or record.child.spawner is not self._spawner

    def output_of(self, worker: Worker) -> object:
        return self._records[worker].output

    def follow(self, ambient: Ambient) -> None:
        """Note the host's state. A sandbox cannot change its user, so its template is replaced instead."""
        self.ambient = ambient
        is_outdated = self._options.sandbox is not None and current_credentials() != self._credentials
        if is_outdated and self._spawner is not None:
            self.on_spent(self._spawner)
        if self._spawner is None:
            self._keep_minimum()

    def close(self) -> None:
        """Once the queue is closed."""
        if self._idle_alarm is not None:
            self._idle_alarm.cancel()
        has_only_starters = len(self.starting) == len(self.workers)
        for spawner in self.spawners:
            self.on_spent(spawner)
            if has_only_starters:  # The template may be stuck in `preload`.
                spawner.destroy()
        for worker in list(self.starting):
            worker.retire()

    def destroy(self) -> None:
        """Kill every worker. It counts on no record being sound, and the next job gets a new template."""
        self._spawner = None
        self._on_template_spent()
        for spawner in self.spawners:
            spawner.destroy()

    def wait_until_gone(self, closed: Latch, seconds: float) -> None:
        """On a thread that may block. It kills whatever is left after `seconds`, unless that may linger."""
        until = self._loop.now() + seconds
        closed.wait(seconds)
        for spawner in self.spawners:
            if not spawner.gone.wait(max(until - self._loop.now(), 0.0)):
                if self._may_linger and not any(worker.jobs for worker in self.workers):
                    return
                spawner.destroy()
                spawner.gone.wait(seconds)

    # As each worker's listener.

    def on_slow_start(self) -> None:
        self.slow_starts += 1

    def on_ready(self, worker: Worker) -> None:
        self.starting.remove(worker)
        record = self._records[worker]
        record.was_ready = True
        self._on_milestone(Milestone(record.id, record.child.pid, self._loop.now() - record.asked_at))
        self._failures_in_a_row, self._next_start, self._wants_spares = 0, 0.0, True
        if threads := record.child.spawner.lost_threads:
            worker.hint = (
                f"preload left native threads ({', '.join(threads)}) that no worker has, and code that"
                " waits for one hangs; import that library in the initializer instead"
            )
        self.on_advance(worker)
        self._keep_minimum()
        if self._reserve.is_due:
            self._loop.call_soon(self._start_reserve)  # After the worker has been given its job.

    def on_advance(self, worker: Worker) -> None:
        record = self._records.get(worker)
        if record is not None and worker.process.state is IDLE and worker not in self.idle:
            if record.child.spawner is not self._spawner:
                worker.retire()
            else:
                self.idle.append(worker)
                record.idle_since = self._loop.now()
                self._look_at_idle(
                    record.idle_since + (_REST if self._options.memory_limit else self._idle_seconds)
                )
        elif record is not None and worker.process.state is DYING and record.has_served:
            # Not at once, since a fork would slow the caller who is just getting this worker's last answer.
            self._loop.call_at(self._loop.now() + HEAD_START, self._keep_spare)
        self._on_change()

    def on_exit_while_lent(self) -> None:
        self._recall()

    def on_death(self, worker: Worker, death: Death, job: Job | None) -> None:
        record = self._records.pop(worker)
        if job is not None:
            self._reserve.note_loss()
        self.crashed += job is not None and job.verdict is None
        self._report_end(worker, record, death, job)
        self._recount(worker.shipment.completed)
        self.starting.discard(worker)
        if worker in self.idle:
            self.idle.remove(worker)
        if death.start_failure is not None and not self._queue.is_closed:
            (self._on_failed_reserve if record.is_reserve else self._on_failed_start)(death.start_failure)
        elif record.has_served and not record.is_surplus:
            self._loop.call_soon(self._keep_spare)  # After the caller has been told.
        if self._options.min_workers:  # With a pause if it died by itself, as its successor may do too.
            self._loop.call_at(
                self._loop.now() + (0.0 if record.has_served else _RESPITE), self._keep_minimum
            )
        self._on_change()

    def _report_end(self, worker: Worker, record: _Record, death: Death, job: Job | None) -> None:
        error = death.start_failure
        if error is not None:
            reason = "start_failed"
        elif job is not None and job.verdict is not None:
            error, reason = cause_of_death(job, death), "timeout" if is_timeout(job.verdict) else "cancelled"
        elif job is not None or death.is_unbidden or death.offence is not None:
            error = death.as_error("no call" if job is None else job.parcel.name)
            reason = error.details["reason"]
        else:
            reason = "idle" if record.is_surplus else "stopped" if self._queue.is_closed else "retired"
        end = Milestone(record.id, death.pid, self._loop.now() - record.asked_at)
        if not record.was_ready:  # So that each end has its start.
            self._on_milestone(end)
        self._on_milestone(end._replace(reason=reason, error=error, calls=worker.shipment.completed))

    def spawn(self) -> tuple[ChildProcess, Process, object]:
        """A process for a worker or an actor, and where it prints. Raises `OSError` or `JidoError`."""
        assert self.ambient is not None
        limits = ProcessLimits(self._options.start_timeout, self._options.grace, self._may_linger)
        with self._output.opened() as (output, identity):
            if self._spawner is None:
                settings = self._options.for_template(self.ambient.directory)
                environment = self._options.environment(self.ambient.environment)
                self._spawner = Spawner(self._loop, settings, environment, output, self.on_spent)
                self._credentials = current_credentials()
                self.spawners = (*(old for old in self.spawners if not old.gone.is_set()), self._spawner)
            child, process = self._spawner.spawn("worker", output, limits)
        return child, process, identity

    def _start_one(self, is_reserve: bool = False) -> None:
        assert self.ambient is not None
        child, process, identity = self.spawn()
        worker = Worker(self._shared, process, self)
        self._records[worker] = _Record(child, identity, self._loop.now(), is_reserve)
        self._recount(0)
        self.starting.add(worker)
        process.send(worker.shipment.set_up(self._initializer, self.ambient))

    def _recount(self, completed_by_dead: int) -> None:
        self.workers = tuple(self._records)
        self.census = self.workers, self.census[1] + completed_by_dead

    def _on_failed_start(self, error: JidoError) -> None:
        self.failed_starts += 1
        self._failures_in_a_row += 1
        self._wants_spares = False
        pause = min(_FIRST_BACKOFF * 2 ** min(self._failures_in_a_row - 1, 16), _LONGEST_BACKOFF)
        self._next_start = self._loop.now() + pause
        self._loop.call_at(self._next_start, self._on_change)
        log_warning("%s", error.message)
        is_hopeless = all(each.process.state in (DYING, DEAD) for each in self.workers)
        if is_hopeless and self._spawner is not None:
            self.on_spent(self._spawner)  # The next try imports `preload` afresh.
        self._queue.fail_waiting(error, None if is_hopeless else 1)

    def on_spent(self, spawner: Spawner) -> None:
        if spawner is self._spawner:
            self._spawner = None
            self._on_template_spent()
        spawner.retire()
        self._recall()
        for worker, record in list(self._records.items()):
            if record.child.spawner is spawner and worker.process.state in (IDLE, BUSY):
                worker.retire()

    def _look_at_idle(self, when: float) -> None:
        alarm = self._idle_alarm
        if when < (math.inf if alarm is None else alarm.when):
            if alarm is not None:
                alarm.cancel()
            self._idle_alarm = self._loop.call_at(when, self._review_idle)

    def _review_idle(self) -> None:
        self._idle_alarm, now = None, self._loop.now()
        surplus = self._count(IDLE, LENT, BUSY) - self._options.min_workers
        for worker in list(self.idle):
            record = self._records[worker]
            expiry = record.idle_since + self._idle_seconds
            if now >= expiry and self._queue.waiting:  # It may be about to get a job.
                self._look_at_idle(now + _REST)
            elif now >= expiry and surplus > 0:
                record.is_surplus, surplus = True, surplus - 1
                self.idle.remove(worker)
                worker.retire()
                continue
            elif now < expiry:
                self._look_at_idle(expiry)
            if self._options.memory_limit and record.is_metered:
                self._stop_metering(record, now)

    def _stop_metering(self, record: _Record, now: float) -> None:
        if now < record.idle_since + _REST:
            self._look_at_idle(record.idle_since + _REST)
        else:
            record.is_metered = False
            record.child.spawner.tell([control.BUSY, record.child.id, False])
