"""The jobs that a supervisor has, in the order in which they were made. Other threads only post to it."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence

from jido_actors._loop.reactor import Loop
from jido_actors._pool.backend import Cut, Ended, Started, no_longer_wanted, stopped
from jido_actors._pool.job import (
    END,
    ENDED,
    KILL,
    KILLING,
    QUEUED,
    SEND,
    TAKE_BACK,
    TRANSITIONS,
    Destination,
    Job,
)
from jido_actors.errors import ActionExecutionError, JidoError

_MOST_TRIES = 5


class JobQueue:
    """`free_places` says how many more jobs could run at once. `on_waiting` must lead to an `admit`."""

    def __init__(
        self, loop: Loop, max_queued: int, free_places: Callable[[], int], on_waiting: Callable[[], object]
    ) -> None:
        self._loop = loop
        self._max_queued = max_queued
        self._free_places = free_places
        self._on_waiting = on_waiting
        # A job joins `waiting` before it leaves `inbox`, so a caller who finds both empty overtakes none.
        self.inbox: deque[Job] = deque()
        self.waiting: OrderedDict[Job, None] = OrderedDict()
        self.arrivals = 0  # The `order` of the latest job. It is even, which leaves a gap for `adopt`.
        self.is_closed = False
        self.is_watched = False  # The reactor has promised to call `admit` soon, so it need not be woken.
        self._live: set[Job] = set()  # Those that have arrived and have not ended.

    # On any thread.

    def submit(self, job: Job) -> None:
        self.inbox.append(job)
        try:
            is_announced = self.is_watched or self.inbox[0] is not job  # The first stands for all.
        except IndexError:
            return
        if not is_announced:
            self._loop.call_soon(self._on_waiting)

    def kill(self, job: Job, verdict: JidoError) -> None:
        self._loop.call_soon(self.kill_now, job, verdict)

    def disown(self, job: Job) -> None:
        self._loop.call_soon(self._disown, job)

    def withdraw(self, *jobs: Job) -> None:
        self._loop.call_soon(self._withdraw, jobs)

    def has_jobs(self) -> bool:
        """Whether any is waiting or under way, but for one that a borrower has."""
        return bool(self._live or self.inbox)

    def __len__(self) -> int:
        return len(self.inbox) + len(self.waiting)

    # On the reactor.

    def admit(self) -> None:
        """Put the submitted jobs in line."""
        self.is_watched = False
        inbox, waiting = self.inbox, self.waiting
        for _ in range(len(inbox)):
            job = inbox[0]
            job.order = self.arrivals = self.arrivals + 2
            self._live.add(job)
            ending = self._why_not_to_wait(job)
            if ending is None and len(waiting) >= self._max_queued:
                ending = self._overloaded(job)
            if ending is None:
                waiting[job] = None
            inbox.popleft()
            if ending is not None:
                self.end(ending)
        if self.inbox:
            self._on_waiting()

    def first(self, after: int = 0) -> Job | None:
        """The next job for a worker that has started the one whose `order` is `after`. It stays in line."""
        while True:
            for job in self.waiting:
                if job.order > after:
                    break
            else:
                return None
            if job.may_start is None or job.may_start():
                return job
            self.end(Ended(job, failure=no_longer_wanted()))

    def adopt(self, job: Job, order: int) -> None:
        """A caller sent it to a borrowed worker. Its `order` is 1 more than `arrivals` was then."""
        job.order = order
        self._live.add(job)

    def sent(self, job: Job, place: Destination, reports_start: bool) -> None:
        self.waiting.pop(job, None)
        job.state, job.place = TRANSITIONS[job.state, SEND], place
        if reports_start:
            job.listener(Started(job, self._loop.now()))

    def cut(self, job: Job, kept: int) -> None:
        """A batch will start only its first `kept` inputs. Only those are lost if its node is."""
        job.parcel = dataclasses.replace(job.parcel, size=kept)
        job.listener(Cut(job, kept))

    def put_back(self, jobs: Sequence[Job], is_to_blame: bool = False) -> None:
        """None of these has started. With `is_to_blame`, the first may be what its worker died of."""
        returned = []
        for position, job in enumerate(jobs):
            job.state, job.place = TRANSITIONS[job.state, TAKE_BACK], None
            job.tries += is_to_blame and not position
            if (ending := self._why_not_to_wait(job)) is not None:
                self.end(ending)
            else:
                returned.append(job)
        if returned:
            ahead = itertools.takewhile(lambda job: job.order < returned[-1].order, self.waiting)
            for job in sorted([*ahead, *returned], key=operator.attrgetter("order"), reverse=True):
                self.waiting[job] = None
                self.waiting.move_to_end(job, last=False)
            self._on_waiting()

    def end(self, event: Ended) -> None:
        job = event.job
        assert isinstance(job, Job)
        was, job.state, job.place = job.state, TRANSITIONS[job.state, END], None
        if was is not ENDED:
            self.waiting.pop(job, None)
            self._live.discard(job)
            job.listener(event)

    def kill_now(self, job: Job, verdict: JidoError) -> None:
        job.state = TRANSITIONS[job.state, KILL]
        if job.state is KILLING:
            job.verdict = job.verdict or verdict
            if job.place is not None:
                job.place.kill(job)
            elif job.order:  # If not, it is still in a caller's hands, and ends when it arrives.
                self.end(Ended(job, failure=job.verdict))

    def fail_waiting(self, error: JidoError, count: int | None = None) -> None:
        for job in list(itertools.islice(self.waiting, count)):
            self.end(Ended(job, failure=error.with_details()))

    def fail_all(self, error: JidoError) -> None:
        """After an internal error. It does not wait until the workers are dead."""
        self._on_waiting()  # The error may have left jobs in the inbox.
        for job in list(self._live):
            has_started = job not in self.waiting
            self.end(Ended(job, (), error.with_details(), has_started, in_doubt=has_started))

    def close(self) -> None:
        self.is_closed = True
        self.admit()
        self.fail_waiting(stopped())  # First, so that none takes the place of one that is killed.
        for job in list(self._live):
            self.kill_now(job, stopped())

    def _why_not_to_wait(self, job: Job) -> Ended | None:
        if job.state is not QUEUED or job.is_withdrawn:
            return Ended(job, failure=job.verdict)
        if self.is_closed:
            return Ended(job, failure=stopped())
        if job.tries >= _MOST_TRIES:
            message = "workers keep dying before they can take this call"
            return Ended(job, failure=ActionExecutionError(message, {"reason": "worker_exit"}))
        return None

    def _overloaded(self, job: Job) -> Ended | None:
        """Jobs that wait only for a worker to start do not count."""
        if len(self.waiting) - self._free_places() < self._max_queued:
            return None
        details = {"reason": "overloaded", "retry": True, "max_queued": self._max_queued}
        return Ended(job, failure=ActionExecutionError("too many calls are waiting for a worker", details))

    def _disown(self, job: Job) -> None:
        self.admit()
        self._on_waiting()
        if not job.order:
            self.end(Ended(job, failure=job.verdict))

    def _withdraw(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.is_withdrawn = True
            if job.place is not None:
                job.place.withdraw(job)
            elif job.order:
                self.end(Ended(job))
