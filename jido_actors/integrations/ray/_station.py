"""One node, as the driver sees it. It lives on the reactor.

starting --its first news--> serving --it has closed, or the line breaks--> gone
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from time import monotonic
from typing import Any, ClassVar, Protocol

from jido_actors._action.targets import target_name
from jido_actors._loop.reactor import reactor
from jido_actors._pool.job import Job, stopped
from jido_actors._pool.logs import log_relay
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import Blob
from jido_actors.errors import ActionExecutionError, JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._line import Line, Outfit
from jido_actors.integrations.ray._messages import Ending, Message
from jido_actors.integrations.ray._node import HEARTBEAT
from jido_actors.integrations.ray._printing import Printer
from jido_actors.integrations.ray._session import Place

NODE_LOST = "node_lost"
KILL_PATIENCE = 2.0  # How long past `grace` a node has to confirm a kill.
CLOSE_PATIENCE = 5.0
_SILENCE = 3 * HEARTBEAT  # A node that has said nothing for this long gets no work.


class Headquarters(Protocol):
    completed: int
    crashed: int

    def requeue(self, jobs: list[Job]) -> None: ...
    def station_spoke(self, station: Station) -> None: ...
    def station_gone(self, station: Station, failure: Exception | None) -> None: ...


class Station:
    def __init__(self, home: Headquarters, place: Place, outfit: Outfit, printer: Printer) -> None:
        self._home = home
        self._grace = outfit.options.grace
        self._numbers = itertools.count()
        self._heard = -math.inf
        self._crashed = 0
        self._is_gone = False
        self.place = place
        self.capacity = outfit.options.max_workers
        self.jobs: dict[int, Job] = {}  # Never more than it has workers for, so the queue is the driver's.
        self.workers = 0
        self.has_served = False
        self.line = Line(place, outfit, printer, self)

    def has_room(self) -> bool:
        return len(self.jobs) < self.capacity and monotonic() - self._heard < _SILENCE

    def load(self) -> float:
        return (len(self.jobs) + 1) / self.place.cpus

    def ship(self, job: Job) -> None:
        number = next(self._numbers)
        self.jobs[number], job.place = job, (self, number)
        self.line.ship(number, job)

    def kill(self, number: int) -> None:
        if self.line.unsent.pop(number, None) is not None:
            self._end(number, self.jobs[number].verdict)
        else:
            self.line.post(messages.KILL, number)
            reactor.call_at(
                monotonic() + self._grace + KILL_PATIENCE, functools.partial(self._give_up, number)
            )

    def withdraw(self, number: int) -> None:
        if self.line.unsent.pop(number, None) is not None:
            self._end(number, None)
        else:
            self.line.post(messages.WITHDRAW, number)

    def close(self) -> None:
        for number, job in list(self.jobs.items()):
            job.verdict = job.verdict or stopped()
            if self.line.unsent.pop(number, None) is not None:
                self._end(number, job.verdict)
        if self.has_served:
            self.line.post(messages.CLOSE)
            reactor.call_at(monotonic() + self._grace + CLOSE_PATIENCE, self._on_closed)
        else:
            self._on_closed()

    def wait_until_gone(self) -> None:
        """After `close`, on a thread that may block."""
        self.line.gone.wait(self._grace + CLOSE_PATIENCE + KILL_PATIENCE)

    def on_news(self, workers: int, crashed: int, news: list[Message]) -> None:
        if self._is_gone:
            return
        self._home.crashed += crashed - self._crashed
        self.workers, self._crashed, self._heard, self.has_served = workers, crashed, monotonic(), True
        for kind, *body in news:
            self._HANDLERS[kind](self, *body)
        self._home.station_spoke(self)

    def on_broken(self, failure: Exception | None) -> None:
        if self._is_gone:
            return
        self._is_gone = True
        self.line.cut()
        unsent = [self._take(number) for number in list(self.jobs) if self.line.unsent.pop(number, None)]
        self._home.station_gone(self, failure)
        self._home.requeue(unsent)
        for number, job in list(self.jobs.items()):
            self._home.crashed += job.verdict is None
            job.started = True  # For all we know.
            self._end(number, job.verdict or self._lost(job, failure))

    def _on_began(self, number: int, age: float) -> None:
        if (job := self.jobs.get(number)) is not None:
            job.began = monotonic() - age

    def _on_cut(self, number: int, kept: int) -> None:
        if (job := self.jobs.get(number)) is not None:
            job.request = job.request._replace(size=kept)
            job.client.job_cut(job, kept)

    def _on_progress(self, number: int, payload: bytes, debt: int) -> None:
        if (job := self.jobs.get(number)) is None:
            self.line.post(messages.REPAY, debt)
        else:
            job.client.job_progress(job, payload, functools.partial(self.line.post, messages.REPAY, debt))

    def _on_log(self, payload: bytes, debt: int) -> None:
        log_relay.put(payload, functools.partial(self.line.post, messages.REPAY, debt))

    def _on_ended(self, number: int, *fields: Any) -> None:
        if (job := self.jobs.get(number)) is None:
            return
        ending = Ending(*fields)
        if ending.age is not None:
            self._on_began(number, ending.age)
        job.replies = [messages.with_blobs(frame, Blob) for frame in ending.replies]
        job.started, job.is_quick = ending.started, ending.is_quick
        job.client.has_logged |= ending.has_logged
        self._home.completed += len(job.replies)
        failure = None if ending.failure is None else decode_error(ending.failure, unknown="refuse")
        self._end(number, job.verdict if ending.was_killed else failure)

    def _on_closed(self) -> None:
        self.on_broken(None)

    def _on_unfit(self, error: bytes) -> None:
        self.has_served = False
        self.on_broken(decode_error(error, unknown="refuse"))

    _HANDLERS: ClassVar[dict[str, Callable[..., None]]] = {
        messages.BEGAN: _on_began,
        messages.CUT: _on_cut,
        messages.PROGRESS: _on_progress,
        messages.LOG: _on_log,
        messages.PRINTED: lambda *_: None,  # The line has seen to it.
        messages.ENDED: _on_ended,
        messages.CLOSED: _on_closed,
        messages.UNFIT: _on_unfit,
    }

    def _give_up(self, number: int) -> None:
        """A deadline holds even if the node is frozen or cut off. It kills the call if it ever wakes."""
        if (job := self.jobs.get(number)) is not None:
            self._heard, job.started = -math.inf, True
            self._end(number, job.verdict)

    def _take(self, number: int) -> Job:
        job = self.jobs.pop(number)
        job.place = None
        return job

    def _end(self, number: int, failure: JidoError | None) -> None:
        self._take(number).end(failure)

    def _lost(self, job: Job, failure: Exception | None) -> JidoError:
        place = self.place
        error = ActionExecutionError(
            f"lost the Ray node at {place.address} while it was running {target_name(job.call.target)}",
            {"reason": NODE_LOST, "ray_node": place.id, "address": place.address},
        )
        error.__cause__ = failure
        return error
