"""One node, as the driver sees it. It lives on the reactor.

starting --its first news--> serving --it has closed, or the channel breaks--> gone
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from jido_actors._loop.reactor import Loop
from jido_actors._pool.backend import Emitted, Ended, Started, Stats, is_timeout, overran
from jido_actors._pool.job import Job
from jido_actors._pool.lives import Milestone
from jido_actors._pool.logs import log_relay
from jido_actors._pool.queue import JobQueue
from jido_actors._wire.errors import decode_error
from jido_actors.errors import ActionExecutionError, JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._channel import NodeChannel, NodeSettings
from jido_actors.integrations.ray._messages import Ending, Message
from jido_actors.integrations.ray._node import HEARTBEAT
from jido_actors.integrations.ray._residents import Residents
from jido_actors.integrations.ray._session import NodeInfo

NODE_LOST = "node_lost"
KILL_PATIENCE = 2.0  # How long past `grace` a node has to confirm a kill.
CLOSE_PATIENCE = 5.0
_SILENCE = 3 * HEARTBEAT  # A node that has said nothing for this long gets no work.
_QUICK = 1000  # Microseconds. A call to a node costs about as much, so it pays to batch quicker ones.


class NodeListener(Protocol):
    def on_room(self) -> None: ...
    def on_milestone(self, node: RemoteNode, milestone: Milestone) -> None: ...
    def on_gone(self, node: RemoteNode, failure: Exception | None, lost_jobs: int) -> None: ...


class _Sent(NamedTuple):
    number: int
    at: float


class RemoteNode:
    def __init__(
        self, loop: Loop, queue: JobQueue, info: NodeInfo, settings: NodeSettings, listener: NodeListener
    ) -> None:
        self._loop = loop
        self._queue = queue
        self._listener = listener
        self._grace = settings.options.grace
        self._numbers = itertools.count()
        self._by_number: dict[int, Job] = {}
        self._heard = -math.inf
        self._is_gone = False
        self.info = info
        self.capacity = settings.options.max_workers
        self.jobs: dict[Job, _Sent] = {}  # Never more than it has workers for, so the queue is the driver's.
        self.stats = Stats()  # As it last told them.
        self.has_served = False
        self.channel = NodeChannel(loop, info, settings, self)
        is_sandbox = settings.options.sandbox is not None
        self.residents = Residents(self.channel, is_sandbox, self._grace + KILL_PATIENCE, self._on_silent)

    def open(self) -> None:
        self.channel.open()
        self._enforce_limits()

    def is_heard(self) -> bool:
        return self._loop.now() - self._heard < _SILENCE

    def has_room(self) -> bool:
        return len(self.jobs) < self.capacity and self.is_heard()

    def load(self) -> float:
        return (len(self.jobs) + 1) / self.info.cpus

    def send(self, job: Job) -> None:
        number = next(self._numbers)
        self.jobs[job], self._by_number[number] = _Sent(number, self._loop.now()), job
        self._queue.sent(job, self, reports_start=False)  # The node may have to start a worker first.
        self.channel.send(number, job.parcel)

    def close(self) -> None:
        if self.has_served:
            self.channel.post(messages.CLOSE)
            self._loop.call_at(self._loop.now() + self._grace + CLOSE_PATIENCE, self._on_closed)
        else:
            self._on_closed()

    def wait_until_gone(self) -> None:
        """After `close`, on a thread that may block."""
        self.channel.gone.wait(self._grace + CLOSE_PATIENCE + KILL_PATIENCE)

    # As a job's `Destination`.

    def kill(self, job: Job) -> None:
        if not self._take_back(job):
            if not self._queue.is_closed:  # Closing kills them all, and the node says how each process ended.
                self.channel.post(messages.KILL, self.jobs[job].number, is_timeout(job.verdict))
            when = self._loop.now() + self._grace + KILL_PATIENCE
            self._loop.call_at(when, functools.partial(self._give_up, self.jobs[job].number))

    def withdraw(self, job: Job) -> None:
        if not self._take_back(job):
            self.channel.post(messages.WITHDRAW, self.jobs[job].number)

    # As its channel's `ChannelListener`.

    def on_news(self, stats: tuple[int, ...], news: list[Message]) -> None:
        if self._is_gone:
            return
        self.stats, self._heard, self.has_served = Stats(*stats), self._loop.now(), True
        for kind, *body in news:
            self._HANDLERS[kind](self, *body)
        self._listener.on_room()

    def on_broken(self, failure: Exception | None) -> None:
        if self._is_gone:
            return
        self._is_gone = True
        self.channel.cut()
        lost = [job for job in list(self.jobs) if not self._take_back(job)]
        self._listener.on_gone(self, failure, sum(job.verdict is None for job in lost))
        for job in lost:
            self._end_in_doubt(job, job.verdict or self._lost(job.parcel.name, failure))
        self.residents.on_lost(lambda name: self._lost(name, failure))

    # Messages.

    def _on_started(self, number: int) -> None:
        if (job := self._by_number.get(number)) is not None:
            job.listener(Started(job, self._loop.now()))

    def _on_cut(self, number: int, kept: int) -> None:
        if (job := self._by_number.get(number)) is not None:
            self._queue.cut(job, kept)

    def _on_progress(self, number: int, payload: bytes, ack_id: int) -> None:
        ack = functools.partial(self.channel.post, messages.ACK, ack_id)
        if (job := self._by_number.get(number)) is None:
            ack()
        else:
            job.listener(Emitted(job, payload, ack))

    def _on_log(self, payload: bytes, ack_id: int, number: int | None) -> None:
        job = None if number is None else self._by_number.get(number)
        log_relay.put(payload, functools.partial(self.channel.post, messages.ACK, ack_id), job)

    def _on_worker(self, *fields: Any) -> None:
        *head, error, calls = fields
        milestone = Milestone._make((*head, error and decode_error(error, unknown="refuse"), calls))
        self._listener.on_milestone(self, milestone)

    def _on_ended(self, number: int, *fields: Any) -> None:
        if (job := self._by_number.get(number)) is None:
            return
        ending = Ending(*fields)
        replies = list(map(messages.as_frame, ending.replies))
        failure = None if ending.failure is None else decode_error(ending.failure, unknown="refuse")
        was_quick = bool(replies) and replies[-1].hint < _QUICK
        facts = ending.has_started, was_quick, ending.has_logged, None, ending.in_doubt, ending.hint
        self._forget(job)
        failure = job.verdict if ending.was_killed else failure
        began = None if ending.age is None else self._loop.now() - ending.age
        ended = Ended(job, replies, failure, *facts, stack=ending.stack, began=began)
        self._queue.end(ended._replace(is_group_stopped=ending.is_group_stopped))

    def _on_closed(self) -> None:
        self.on_broken(None)

    def _on_unfit(self, error: bytes) -> None:
        self.has_served = False
        self.on_broken(decode_error(error, unknown="refuse"))

    _HANDLERS: ClassVar[dict[str, Callable[..., None]]] = {
        messages.STARTED: _on_started,
        messages.CUT: _on_cut,
        messages.PROGRESS: _on_progress,
        messages.LOG: _on_log,
        messages.WORKER: _on_worker,
        messages.PRINTED: lambda *_: None,  # The channel has seen to it.
        messages.ENDED: _on_ended,
        messages.LIFE: lambda self, *body: self.residents.on_life(*body),
        messages.REQUEST: lambda self, *body: self.residents.on_request(*body),
        messages.HUNG_UP: lambda self, relay: self.residents.on_hung_up(relay),
        messages.CLOSED: _on_closed,
        messages.UNFIT: _on_unfit,
    }

    # A time limit holds even if the node is frozen or cut off. It kills the call if it ever wakes.

    def _enforce_limits(self) -> None:
        """A node that answers does this itself."""
        now = self._loop.now()
        if now - self._heard >= _SILENCE:
            for job, sent in list(self.jobs.items()):
                name, limit = job.parcel.name, job.parcel.limit
                if limit is not None and job.verdict is None and now >= sent.at + limit * job.parcel.size:
                    self._queue.kill_now(job, overran(name, limit))
                    self._give_up(sent.number)
        if not self._is_gone:
            self._loop.call_at(now + HEARTBEAT, self._enforce_limits)

    def _give_up(self, number: int) -> None:
        if (job := self._by_number.get(number)) is not None:
            self._on_silent()
            self._end_in_doubt(job, job.verdict)

    def _on_silent(self) -> None:
        self._heard = -math.inf

    def _take_back(self, job: Job) -> bool:
        """Returns false if it has left this machine."""
        if self.channel.unsent.pop(self.jobs[job].number, None) is None:
            return False
        self._forget(job)
        self._queue.put_back([job])
        self._loop.call_soon(self._listener.on_room)
        return True

    def _forget(self, job: Job) -> None:
        del self._by_number[self.jobs.pop(job).number]

    def _end_in_doubt(self, job: Job, failure: JidoError | None) -> None:
        self._forget(job)
        self._queue.end(Ended(job, failure=failure, has_started=True, in_doubt=True))

    def _lost(self, name: str, failure: Exception | None) -> JidoError:
        error = ActionExecutionError(
            f"lost the Ray node at {self.info.address} while it was running {name}",
            {"reason": NODE_LOST, "ray_node": self.info.id, "address": self.info.address},
        )
        error.__cause__ = failure
        return error
