"""A Runner's thread. It owns the `Dispatcher` and the jobs, and other threads only post to it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue

from jido_actors._loop.threads import borrow
from jido_actors.errors import JidoError
from jido_actors.workflow._runner.catalog import Catalog
from jido_actors.workflow._runner.dispatcher import Dispatcher, State
from jido_actors.workflow._runner.job import ContextSource, RunJob
from jido_actors.workflow._runner.schedule import Schedule
from jido_actors.workflow._runner.ticker import Ticker
from jido_actors.workflow.savers._coordinator import Offer, QueueLane, Taken
from jido_actors.workflow.savers._waiting import gave_up, unless

logger = logging.getLogger("jido_actors")

_LONGEST_WAIT = 1.0  # The store's clock may jump, and this machine's may stand still while it is suspended.
_AFTER_A_FAULT = 0.5  # Seconds before the store is asked again.
_IDS_IN_A_LOG = 10


class RunnerLoop:
    def __init__(
        self, dispatcher: Dispatcher, catalog: Catalog, schedules: Sequence[Schedule], context: ContextSource
    ) -> None:
        self._dispatcher = dispatcher
        self._catalog = catalog
        self._store = catalog.store
        self._context = context
        self._tickers = [Ticker(each, self._store) for each in schedules]
        # A `SimpleQueue` may be used by a signal handler.
        self._inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._jobs: set[RunJob] = set()
        self._is_stopping = False  # Any thread may set it, to end a wait for the store.
        self._has_set_limits = False
        self._tick_at = 0.0 if schedules else math.inf
        self._retry_at: float | None = None  # Set while the store fails.

    def stop(self, kill_at: float) -> None:
        self._inbox.put(functools.partial(self._dispatcher.on_stop, kill_at))
        self._is_stopping = True

    def serve(self) -> None:
        dispatcher, wait = self._dispatcher, 0.0
        with contextlib.closing(self._store.watch_work(functools.partial(self._inbox.put, None))):
            while dispatcher.state is not State.STOPPED:
                self._hear(wait)
                if dispatcher.must_kill(time.monotonic()):
                    for job in self._jobs:
                        job.kill()
                if dispatcher.state is State.ALONE and any(job.has_moved for job in self._jobs):
                    dispatcher.on_survived()
                if dispatcher.state is State.DRAINING:
                    wait = dispatcher.kill_at - time.monotonic()
                else:
                    wait = _LONGEST_WAIT if self._is_stopping else self._ask_store()

    def _hear(self, seconds: float) -> None:
        """Wait for one message, and then deal with all that there are."""
        with contextlib.suppress(Empty):
            message = self._inbox.get(timeout=min(max(seconds, 0.0), _LONGEST_WAIT))
            while True:
                if message is not None:
                    message()
                message = self._inbox.get_nowait()

    def _ask_store(self) -> float:
        """Returns the seconds until it is to be asked again, if nothing happens before."""
        if self._retry_at is not None and (left := self._retry_at - time.monotonic()) > 0:
            return left
        try:
            wait = unless(lambda: self._is_stopping, self._turn)
        except Exception as fault:  # Nobody else would run the runs.
            if self._retry_at is None and not gave_up(fault):
                story = None if isinstance(fault, JidoError) else fault
                logger.error("a Runner cannot take runs, and will keep trying: %s", fault, exc_info=story)
            self._retry_at = time.monotonic() + _AFTER_A_FAULT
            return _AFTER_A_FAULT
        if self._retry_at is not None:
            self._retry_at = None
            logger.warning("a Runner can take runs again")
        return wait

    def _turn(self) -> float:
        if time.monotonic() >= self._tick_at:
            began, now = time.monotonic(), self._store.now()
            self._tick_at = began + min(_LONGEST_WAIT, *(each.advance(now) for each in self._tickers))
        if (due_at := self._dispatcher.next_offer_at()) <= time.monotonic():
            offer = self._dispatcher.offer(time.monotonic())
            due_at = math.inf if offer is None else self._take(offer)
        return min(due_at, self._tick_at) - time.monotonic()

    def _take(self, offer: Offer) -> float:
        """Returns when the next run is due."""
        if not self._has_set_limits:
            self._store.set_limits(offer.queues)
            self._has_set_limits = True
        began, batch = time.monotonic(), self._store.take(offer)
        self._dispatcher.on_taken([each.recoveries for each in batch.taken], batch.wants_idle)
        for taken in batch.taken:
            self._begin(taken)
        for lane in self._dispatcher.stuck_among(batch.passed_over, began):
            self._explain(lane, offer)
        return math.inf if batch.next_in is None else began + batch.next_in

    def _begin(self, taken: Taken) -> None:
        job = RunJob(taken, self._catalog.launchers_for(taken.stored), self._store, self._context)
        is_spent = self._dispatcher.is_spent(taken.recoveries)

        def work() -> None:
            try:
                contextvars.Context().run(job.work, is_spent)
            finally:
                self._inbox.put(functools.partial(self._on_ended, job))

        self._jobs.add(job)
        borrow(work)

    def _on_ended(self, job: RunJob) -> None:
        self._jobs.remove(job)
        if job.was_refused:
            self._dispatcher.on_refused(job.run_id, time.monotonic())
        self._dispatcher.on_ended()

    def _explain(self, lane: QueueLane, offer: Offer) -> None:
        if lane.queue in offer.queues:
            why = f"a Runner passed it over: {self._catalog.why_not(lane.graph, lane.version)}"
        else:
            why = f"a Runner passed it over: it does not serve the queue {lane.queue!r}"
        if run_ids := self._store.explain(lane, why):
            more = f" and {len(run_ids) - _IDS_IN_A_LOG} more" if len(run_ids) > _IDS_IN_A_LOG else ""
            logger.warning("run %s%s is stuck, since %s", ", ".join(run_ids[:_IDS_IN_A_LOG]), more, why)
