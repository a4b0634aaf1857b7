"""A queue of jobs and the workers that take them.

Other threads touch two things, both with single atomic operations: they take or return an idle link, and they
add to the queue. All else happens on the reactor, so there is no lock for Ctrl-C to leave in a bad state.
"""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict
from time import monotonic

from jido_actors._loop.reactor import Alarm, Errand, reactor
from jido_actors._platform.machine import usable_cores
from jido_actors._pool import deaths
from jido_actors._pool.crew import Crew
from jido_actors._pool.job import Job, Stats, stopped
from jido_actors._pool.lifecycle import SERVING, STARTING
from jido_actors._pool.link import Link
from jido_actors._pool.logs import LogSink, log_relay
from jido_actors._pool.options import Options
from jido_actors._pool.output import Output
from jido_actors._pool.request import WireBackend
from jido_actors._pool.speeds import Speeds
from jido_actors.errors import JidoError

_PATIENCE = 0.005  # How long a quick job may wait for a busy worker before another is started.
_FEW = 8  # So many quick jobs take less time together than waking a second worker does.
_MOST_AHEAD = 128
_MOST_TRIES = 5


class Pool(WireBackend):
    def __init__(self, options: Options, output: Output, relay_log: LogSink = log_relay.put) -> None:
        self.options = options
        self.relay_log = relay_log
        self.speeds = Speeds()
        self.completed = 0
        self._output = output
        self._cores = usable_cores()
        self._crew = Crew(self, output)
        self._links, self._idle = self._crew.links, self._crew.idle
        self._queue: OrderedDict[Job, None] = OrderedDict()
        self.request_balance = Errand(self._balance).request
        self._last_shipped = 0.0
        self._growth_alarm: Alarm | None = None
        self._is_closed = False

    # On any thread.

    def send(self, job: Job, attend: bool) -> None:
        limit = self.options.call_timeout
        if limit is not None and (job.run_limit is None or limit < job.run_limit):
            job.run_limit = limit
        if job.run_limit == 0:
            job.end(job.overrun().with_details(started=False))
        elif not (self._idle and not self._queue and self._ship_here(job, attend)):
            self._enqueue(job)

    def _ship_here(self, job: Job, attend: bool) -> bool:
        taken = len(self._links) - len(self._idle)
        alone, is_quick = taken <= 0, job.request.kind in self.speeds.quick
        if attend and job.client.is_hurried:
            attend = alone and is_quick
        elif (
            is_quick and not alone
        ):  # A crowd of threads spends less time switching if it leaves the sockets.
            attend = attend and taken < self._cores and monotonic() - self._last_shipped > _PATIENCE
        if is_quick and not (attend or alone or job.request.is_bulky):
            return False  # One of a burst, it seems. The reactor sends those together.
        try:
            output = self._output.identity()
            try:
                link = self._idle.pop()
            except IndexError:
                return False
            if link.output == output and job.request.size <= link.calls_left:
                return link.ship([job], job.request.size, attend=attend, alone=alone)
            reactor.call_soon(self.link_free, link)
            return False
        except BaseException:  # Ctrl-C may have come while we had a link that nobody else knows of.
            reactor.call_soon(self._crew.retire_lost)
            raise

    def _enqueue(self, job: Job) -> None:
        if self._is_closed:
            job.end(stopped())
        elif len(self._queue) >= self.options.max_queued and self._waiting() >= self.options.max_queued:
            job.end(deaths.overloaded(self.options.max_queued))
        else:
            self._crew.initializer = self.initializer
            self._crew.ambient, self._crew.may_grow = job.request.ambient, True
            self._queue[job] = None
            self.request_balance()

    def _waiting(self) -> int:
        """Queued jobs that wait for another to end, and not just for a worker to start."""
        return len(self._queue) + self._busy() - self.options.max_workers

    def _busy(self) -> int:
        return sum(bool(link.shipment.jobs) for link in list(self._links))

    def kill(self, job: Job) -> None:
        reactor.call_soon(self._kill, job)

    def withdraw(self, job: Job) -> None:
        reactor.call_soon(self._withdraw, job)

    def stats(self) -> Stats:
        links = list(self._links)
        workers = sum(link.state is SERVING or bool(link.shipment.jobs) for link in links)
        sent_ahead = sum(max(len(link.shipment.jobs) - 1, 0) for link in links)
        return Stats(workers, self._busy(), len(self._queue) + sent_ahead, self.completed, self._crew.crashed)

    def close(self) -> None:
        closing = threading.Event()
        self.abandon()
        reactor.call_soon(closing.set)
        closing.wait()
        self._crew.wait_until_gone()

    def abandon(self) -> None:
        """Close without waiting."""
        self._is_closed = True
        reactor.call_soon(self._close)

    def after_fork(self) -> None:
        self._queue.clear()
        self._crew.after_fork()

    def link_free(self, link: Link) -> None:
        if self._queue and reactor.thread_id == threading.get_ident() and self._feed(link):
            return
        link.idle_since = monotonic()
        self._idle.append(link)
        # A job's sender queues it and then has the idle links looked at, so one of us finds the other.
        if self._queue:
            self.request_balance()

    def requeue(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            if job.verdict is not None or job.is_withdrawn:
                job.end(job.verdict)
            else:
                self._queue[job] = None
                with contextlib.suppress(KeyError):  # The reactor has taken it already.
                    self._queue.move_to_end(job, last=False)
        self.request_balance()

    # On the reactor.

    def fail_queued(self, error: JidoError, count: int | None) -> None:
        for job in list(self._queue)[:count]:
            self._queue.pop(job, None)
            job.end(error.with_details())

    def _kill(self, job: Job) -> None:
        link = job.place
        if link is None:
            self._queue.pop(job, None)
            job.end(job.verdict)
        else:
            link.kill(job)

    def _withdraw(self, job: Job) -> None:
        if (link := job.place) is not None:
            link.take_back()
        elif self._queue.pop(job, True) is None:
            job.end()

    def _balance(self) -> None:
        if self._is_closed:
            self._close()
            return
        with contextlib.suppress(IndexError):  # Another thread took the last idle link.
            while self._queue and self._idle:
                link = self._idle.pop()
                if not self._feed(link):
                    self._idle.append(link)
                    break
        if self._queue:
            self._grow()

    def _feed(self, link: Link) -> bool:
        """Give a free link the next jobs. Returns false if the link is still free."""
        if self._is_closed or link.output != self._output.identity():
            link.retire()
            return True
        jobs = self._next_jobs(link)
        if not jobs:
            return False
        self._last_shipped = monotonic()
        if not link.ship(jobs, len(jobs) - 1 + jobs[0].request.size):
            self.requeue(jobs)
        elif link.calls_left <= 1:
            self._crew.keep_spare()
        return True

    def _next_jobs(self, link: Link) -> list[Job]:
        queue, quick = self._queue, self.speeds.quick
        # Each core gets a share, so that one does not take all of a small burst.
        room = min(_MOST_AHEAD, link.calls_left, max(_FEW, 1 + len(queue) // self._cores))
        jobs: list[Job] = []
        while queue and len(jobs) < room:
            job, _ = queue.popitem(last=False)
            request = job.request
            may_share = request.kind in quick and not request.is_bulky
            if job.verdict is not None or job.is_withdrawn:
                job.end(job.verdict)
            elif job.call.may_start is not None and not job.call.may_start():
                job.end(deaths.no_longer_wanted())
            elif job.tries >= _MOST_TRIES:
                job.end(deaths.never_taken())
            elif jobs and not may_share:
                queue[job] = None
                queue.move_to_end(job, last=False)
                break
            else:
                if request.size > link.calls_left:
                    job.request = request._replace(size=int(link.calls_left))
                jobs.append(job)
                if not may_share:
                    break
        return jobs

    def _grow(self) -> None:
        crew = self._crew
        if len(self._links) >= self.options.max_workers:
            return
        wanted = len(self._queue) - len(crew.starting)
        if monotonic() - self._last_shipped < _PATIENCE and self._is_next_quick():
            # The queue is moving, and more workers than cores would not move it faster.
            wanted = min(wanted, self._cores - sum(link.state in (STARTING, SERVING) for link in self._links))
            if self._growth_alarm is None or self._growth_alarm.callback is None:
                self._growth_alarm = reactor.call_at(monotonic() + _PATIENCE, self._balance)
        elif not self._links - crew.starting:
            wanted = min(wanted, self._cores - len(crew.starting))  # First see whether any can start.
        crew.grow(wanted)

    def _is_next_quick(self) -> bool:
        try:
            job = next(iter(self._queue))
        except (StopIteration, RuntimeError):  # Another thread has just added to it.
            return True
        return job.request.kind in self.speeds.quick and self.options.max_calls_per_worker != 1

    def _close(self) -> None:
        self.fail_queued(stopped(), None)
        for link in list(self._links):
            for job in list(link.shipment.jobs):
                job.verdict = job.verdict or stopped()
                link.kill(job)
        self._crew.close()
