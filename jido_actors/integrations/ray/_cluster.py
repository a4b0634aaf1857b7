"""The driver's queue of jobs, and the nodes that take them. Other threads only add to the queue."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
import sys
import threading
from collections import OrderedDict
from time import monotonic

from jido_actors._action.results import Err, Outcome
from jido_actors._loop.reactor import Errand, reactor
from jido_actors._loop.threads import borrow
from jido_actors._pool import deaths
from jido_actors._pool.job import Job, Stats, stopped
from jido_actors._pool.options import default_workers
from jido_actors._pool.output import Output
from jido_actors._pool.request import WireBackend
from jido_actors.errors import JidoError
from jido_actors.integrations.ray import _session
from jido_actors.integrations.ray._line import Outfit
from jido_actors.integrations.ray._printing import Printer
from jido_actors.integrations.ray._session import Place
from jido_actors.integrations.ray._station import NODE_LOST, Station

logger = logging.getLogger("jido_actors")

_SURVEY_SECONDS = 1.0
_GATHER_SECONDS = (
    2.0  # How long the first node to be ready waits for the rest, so as not to get all the work.
)
_RETRY_SECONDS = 30.0  # How soon a node that could not run our code is tried again.
_LAST_WORDS = 1.0

_inherited: list[Cluster] = []  # Dropping an actor's handle calls into Ray, which a fork must not do.


class Cluster(WireBackend):
    def __init__(self, outfit: Outfit, output: Output, places: list[Place], fits_workers: bool) -> None:
        """With `fits_workers`, each node's `max_workers` is the default for its own number of cores."""
        self.options, self.initializer = outfit.options, outfit.initializer
        self.completed = 0
        self.crashed = 0
        self._outfit = outfit
        self._fits_workers = fits_workers
        self._printer = Printer(output)
        self._queue: OrderedDict[Job, None] = OrderedDict()
        self._stations: dict[str, Station] = {}
        self._departing: list[Station] = []  # Gone, but their threads may not be.
        self._unfit: dict[str, tuple[float, JidoError]] = {}  # When to try each again, and why it failed.
        self._obstacle: JidoError | None = None  # Why no node can be had.
        self._gathering_until: float | None = math.inf
        self._first_capacity = sum(map(self._capacity, places))
        self._request_balance = Errand(self._balance).request
        self._is_closed = threading.Event()
        self._surveyor = threading.Thread(target=self._survey, name="jido-ray-surveyor", daemon=True)
        reactor.call_soon(self._start)

    # On any thread.

    def send(self, job: Job, attend: bool) -> None:
        limit = self.options.max_queued
        if self._is_closed.is_set():
            job.end(stopped())
        elif len(self._queue) >= limit and self._waiting() >= limit:
            job.end(deaths.overloaded(limit))
        else:
            self._queue[job] = None
            self._request_balance()

    def kill(self, job: Job) -> None:
        reactor.call_soon(self._kill, job)

    def withdraw(self, job: Job) -> None:
        reactor.call_soon(self._withdraw, job)

    def outcomes(self, job: Job) -> list[Outcome]:
        if job.failure is not None and job.failure.details.get("reason") == NODE_LOST:
            # Any input of a batch may have run. One that was left without an outcome would run again.
            return [Err(job.failure.with_details()) for _ in range(job.request.size)]
        return super().outcomes(job)

    def stats(self) -> Stats:
        loads = [(station.workers, len(station.jobs)) for station in list(self._stations.values())]
        workers, busy = sum(map(max, loads)), sum(jobs for _, jobs in loads)
        return Stats(workers, busy, len(self._queue), self.completed, self.crashed)

    def close(self) -> None:
        closing = threading.Event()
        self.abandon()
        reactor.call_soon(closing.set)
        closing.wait()
        for station in {*list(self._stations.values()), *list(self._departing)}:
            station.wait_until_gone()
        for thread in (self._surveyor, self._printer.thread):
            if thread.is_alive():
                thread.join(_LAST_WORDS)

    def abandon(self) -> None:
        """Close without waiting."""
        if not self._is_closed.is_set():
            self._is_closed.set()
            reactor.call_soon(self._close)

    def after_fork(self) -> None:
        _inherited.append(self)
        self._is_closed = threading.Event()
        self._is_closed.set()

    def _waiting(self) -> int:
        """Queued jobs that wait for another to end, and not just for a node to start."""
        stations = list(self._stations.values())
        room = sum(station.capacity - len(station.jobs) for station in stations)
        return len(self._queue) - (room if stations else self._first_capacity)

    def _capacity(self, place: Place) -> int:
        return default_workers(math.ceil(place.cpus)) if self._fits_workers else self.options.max_workers

    def _survey(self) -> None:
        while not self._is_closed.is_set():
            try:
                reactor.call_soon(self._on_survey, _session.places(), None)
            except JidoError as obstacle:
                reactor.call_soon(self._on_survey, [], obstacle)
            except Exception as failure:  # The nodes that we have may still be in reach.
                logger.warning("cannot list the nodes of the Ray cluster: %s", failure)
            self._is_closed.wait(_SURVEY_SECONDS)

    # On the reactor.

    def requeue(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._queue[job] = None
            self._queue.move_to_end(job, last=False)
        self._request_balance()

    def station_spoke(self, station: Station) -> None:
        if self._gathering_until == math.inf:
            self._gathering_until = monotonic() + _GATHER_SECONDS
            reactor.call_at(self._gathering_until, self._balance)
        self._balance()

    def station_gone(self, station: Station, failure: Exception | None) -> None:
        place = station.place
        del self._stations[place.id]
        self._departing = [*(old for old in self._departing if not old.line.gone.is_set()), station]
        if not station.has_served and (error := _session.unfitness(place, failure)):
            self._unfit[place.id] = monotonic() + _RETRY_SECONDS, error
            borrow(functools.partial(logger.warning, "%s", error.message))
        self._finish_if_empty()

    def _start(self) -> None:
        try:
            self._printer.thread.start()
            self._surveyor.start()
        except RuntimeError as failure:
            self._on_survey([], deaths.no_resources(failure))

    def _on_survey(self, places: list[Place], obstacle: JidoError | None) -> None:
        if self._is_closed.is_set():
            return
        now, alive = monotonic(), {place.id for place in places}
        self._unfit = {key: unfit for key, unfit in self._unfit.items() if key in alive and unfit[0] > now}
        self._obstacle = obstacle
        for place in places:
            if place.id not in self._stations and place.id not in self._unfit:
                self._open(place)
        self._balance()

    def _open(self, place: Place) -> None:
        # The queue and its limit are the driver's.
        options = dataclasses.replace(self.options, max_workers=self._capacity(place), max_queued=sys.maxsize)
        station = Station(self, place, self._outfit._replace(options=options), self._printer)
        self._stations[place.id] = station
        station.line.open()

    def _balance(self) -> None:
        if self._is_closed.is_set():
            self._fail_queued(stopped())
        elif not self._stations:
            if error := self._obstacle or next((error for _, error in self._unfit.values()), None):
                self._fail_queued(error)
        elif self._queue and not self._is_gathering():
            self._place_queued()

    def _is_gathering(self) -> bool:
        until = self._gathering_until
        if until is not None and (monotonic() >= until or all(s.has_served for s in self._stations.values())):
            self._gathering_until = None
        return self._gathering_until is not None

    def _place_queued(self) -> None:
        free = [station for station in self._stations.values() if station.has_room()]
        while free and self._queue:
            job, _ = self._queue.popitem(last=False)
            if job.verdict is not None or job.is_withdrawn:
                job.end(job.verdict)
                continue
            station = min(free, key=Station.load)
            station.ship(job)
            if not station.has_room():
                free.remove(station)

    def _kill(self, job: Job) -> None:
        if job.place is None:
            self._queue.pop(job, None)
            job.end(job.verdict)
        else:
            station, number = job.place
            station.kill(number)
            self._request_balance()

    def _withdraw(self, job: Job) -> None:
        if job.place is not None:
            station, number = job.place
            station.withdraw(number)
            self._request_balance()
        elif self._queue.pop(job, True) is None:
            job.end()

    def _fail_queued(self, error: JidoError) -> None:
        while self._queue:
            job, _ = self._queue.popitem(last=False)
            job.end(job.verdict or error.with_details())

    def _close(self) -> None:
        self._fail_queued(stopped())
        for station in list(self._stations.values()):
            station.close()
        self._finish_if_empty()

    def _finish_if_empty(self) -> None:
        if self._is_closed.is_set() and not self._stations:
            self._printer.finish()
