"""Matches waiting jobs with the workers of this machine, in the order in which the jobs were made."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from jido_actors._loop.interrupts import Latch
from jido_actors._loop.reactor import Alarm
from jido_actors._platform import gaps
from jido_actors._platform.machine import usable_cores
from jido_actors._pool import speeds
from jido_actors._pool.backend import IMPATIENT, Patience, Stats, stopped
from jido_actors._pool.fleet import Fleet
from jido_actors._pool.job import Job
from jido_actors._pool.lending import Lender
from jido_actors._pool.lives import OnMilestone
from jido_actors._pool.logs import LogSink, log_relay
from jido_actors._pool.options import Options
from jido_actors._pool.remote import RemoteBackend
from jido_actors._pool.standby import Blank, Standby
from jido_actors._pool.worker import Worker, Workplace
from jido_actors._process.connection import MOST_TICKETS
from jido_actors._process.output import Output
from jido_actors._process.spawner import Spawner
from jido_actors._process.states import BUSY, IDLE, LENT, STARTING
from jido_actors._wire.ambient import Ambient, current_ambient
from jido_actors._wire.code import Initializer

_PATIENCE = 0.005  # How long a quick job may wait for a busy worker before more are started than cores.
_LEAST_TOP_UP = 50
_CLOSE_SECONDS = 1.5


class Pool(RemoteBackend):
    def __init__(
        self,
        options: Options,
        initializer: Initializer | None,
        output: Output,
        relay_log: LogSink = log_relay.put,
        on_milestone: OnMilestone | None = None,
    ) -> None:
        gaps.log_weaknesses_once()  # Here, on a caller's thread, since the reactor must run no log handler.
        super().__init__(options, initializer)
        self.relay_log = relay_log
        self._speeds = speeds.Speeds()
        shared = Workplace(self._loop, options, self.queue, self._speeds, relay_log)
        self._lender = Lender(shared, output.identity, lambda worker: self._fleet.on_advance(worker))
        self._fleet = Fleet(
            shared,
            initializer,
            output,
            self._on_change,
            self._lender.recall,
            on_milestone or self._lives.announce,
            lambda: self._standby.let_go(),
        )
        self._standby: Standby = Standby(shared, self._fleet, initializer, output)
        self._cores = usable_cores()
        self._is_loan_wanted = False  # A caller would have borrowed a worker. Callers set it, as a hint.
        self._sent_ahead: Worker | None = None  # The one that was last sent several jobs at once.
        self._last_sent = 0.0
        self._alarm: Alarm | None = None

    # On any thread.

    def submit(self, job: Job, patience: Patience) -> None:
        if patience is not IMPATIENT and not job.parcel.is_batch:
            ahead = self._sent_ahead
            is_next = ahead is None or len(ahead.jobs) <= 1
            if is_next and (job.may_start is None or job.may_start()) and self._lender.lend_to(job, patience):
                return
            self._is_loan_wanted = True
        RemoteBackend.submit(self, job, patience)

    def warm_up(self) -> None:
        """Start `min_workers`, with no call to wait for them."""
        self._loop.call_soon(self._fleet.follow, current_ambient())

    def stats(self) -> Stats:
        fleet = self._fleet
        workers, completed = fleet.census
        loads = [len(worker.jobs) for worker in workers]
        return Stats(
            workers=sum(bool(each.jobs) or each.process.state in (IDLE, LENT) for each in workers),
            busy=sum(map(bool, loads)),
            queued=len(self.queue) + sum(load - 1 for load in loads if load),
            completed=completed + sum(worker.shipment.completed for worker in workers),
            crashed=fleet.crashed,
            starting=sum(worker.process.state is STARTING for worker in workers),
            slow_starts=fleet.slow_starts,
            failed_starts=fleet.failed_starts,
        )

    def close(self) -> None:
        closed = Latch()
        self.abandon()
        self._loop.call_soon(closed.set)
        self._fleet.wait_until_gone(closed, _CLOSE_SECONDS + self.options.grace)
        self._lives.flush()

    def abandon(self) -> None:
        """Close without waiting."""
        self._loop.call_soon(self._close)

    def destroy(self) -> None:
        """Close without waiting, and give no worker its `grace`."""
        self._loop.call_soon(self._destroy)

    def after_fork(self) -> None:
        for spawner in self._fleet.spawners:
            spawner.after_fork()
        self._fleet.spawners = ()

    # On the reactor.

    def spawn(self, ambient: Ambient) -> Blank:
        """A process for an actor, which is no worker of this pool. Raises `OSError` or `JidoError`."""
        if self.queue.is_closed:
            raise stopped()
        self._fleet.follow(self._fleet.ambient or ambient)
        return self._standby.take(ambient)

    def give_up(self, spawner: Spawner) -> None:
        self._fleet.on_spent(spawner)

    def _free_places(self) -> int:
        return self.options.max_workers - sum(bool(worker.jobs) for worker in self._fleet.workers)

    def _balance(self) -> None:
        fleet, waiting = self._fleet, self.queue.waiting
        if waiting:
            fleet.follow(next(iter(waiting)).parcel.ambient)
            self._feed_idle()
        if len(waiting) >= _LEAST_TOP_UP and self._sent_ahead is not None and self._is_held_back():
            self._top_up(self._sent_ahead)
        if waiting and self._lender.has_loan and not self._is_held_back():
            self._lender.recall()
            self._feed_idle()
        if waiting:
            self._grow()
        elif self._is_loan_wanted and fleet.idle and not self._lender.has_loan:
            self._is_loan_wanted = False
            self._lend(fleet.idle[-1])

    def _is_held_back(self) -> bool:
        """No other worker gets a job while earlier ones wait in a worker, since those may be taken back."""
        return self._sent_ahead is not None and len(self._sent_ahead.jobs) > 1

    def _feed_idle(self) -> None:
        for worker in self._fleet.idle[::-1]:
            if not self.queue.waiting or self._is_held_back():
                return
            first = self.queue.first(worker.shipment.last_order)
            if first is not None and self._fleet.take(worker):
                self._feed(worker, first)

    def _feed(self, worker: Worker, first: Job) -> None:
        jobs = [first]
        if self._may_go_ahead(first):
            later = (job for job in self.queue.waiting if job.order > first.order)
            jobs += self._bunch(later, int(min(MOST_TICKETS, worker.shipment.calls_left)) - 1)
        self._last_sent = self._loop.now()
        self._sent_ahead = worker if len(jobs) > 1 else None
        is_alone = len(jobs) == len(self.queue.waiting) == 1 and not any(w.jobs for w in self._fleet.workers)
        worker.send(jobs, expect_soon=is_alone and self._speeds[first.parcel.kind] < speeds.QUICK)

    def _top_up(self, worker: Worker) -> None:
        """Or it would stand idle from the end of one bunch until the next had been written."""
        waiting, room = self.queue.waiting, worker.room_behind()
        is_next = next(iter(waiting)).order > worker.shipment.last_order
        is_fit = room >= MOST_TICKETS // 2 and is_next and not self._fleet.is_outdated(worker)
        if is_fit and worker.process.connection.takes_more_tickets() and (jobs := self._bunch(waiting, room)):
            self._last_sent = self._loop.now()
            worker.top_up(jobs)

    def _bunch(self, jobs: Iterable[Job], room: int) -> list[Job]:
        self.queue.is_watched = True  # An answer is about to wake us, so a burst need not.
        self._balance_soon()
        return list(itertools.takewhile(self._may_go_ahead, itertools.islice(jobs, room)))

    def _may_go_ahead(self, job: Job) -> bool:
        """Whether it may wait in a worker behind other jobs, or have some wait behind it."""
        parcel = job.parcel
        is_plain = not (parcel.is_batch or parcel.blobs or parcel.reports_start or job.may_start)
        return is_plain and self._speeds[parcel.kind] < speeds.TINY

    def _lend(self, worker: Worker) -> None:
        if worker.shipment.calls_left > 1 and self._fleet.take(worker):
            self._lender.offer(worker, self._fleet.output_of(worker))

    def _grow(self) -> None:
        fleet = self._fleet
        if len(fleet.workers) >= self.options.max_workers or self._is_held_back():
            return
        wanted = len(self.queue.waiting) - len(fleet.starting)
        first = next(iter(self.queue.waiting))
        is_quick = self._speeds[first.parcel.kind] < speeds.QUICK
        if (
            is_quick
            and self.options.max_calls_per_worker != 1
            and self._loop.now() < self._last_sent + _PATIENCE
        ):
            # The queue is moving, and more workers than cores would not move it faster.
            alive = [each for each in fleet.workers if each.process.state in (STARTING, IDLE, LENT, BUSY)]
            # But a job that was taken back can go to no worker that has started a later one.
            is_overtaken = not fleet.starting and any(w.shipment.last_order >= first.order for w in alive)
            wanted = min(wanted, max(self._cores - len(alive), is_overtaken))
            self._balance_soon()
        elif len(fleet.starting) == len(fleet.workers):
            wanted = min(wanted, self._cores - len(fleet.starting))  # First see whether any can start.
        fleet.grow(wanted)

    def _balance_soon(self) -> None:
        if self._alarm is None or self._alarm.callback is None:
            self._alarm = self._loop.call_at(self._loop.now() + _PATIENCE, self._on_change)

    def _close(self) -> None:
        self.queue.close()
        self._fleet.close()

    def _destroy(self) -> None:
        for worker in self._fleet.workers:
            if worker.jobs:
                worker.process.kill()
        self._close()

    def _kill_workers(self) -> None:
        self._fleet.destroy()
