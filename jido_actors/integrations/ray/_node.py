"""The Ray actor on each node. Ray's threads only hand messages over; all else happens on the reactor."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import ClassVar

from jido_actors._loop.reactor import reactor
from jido_actors._pool.backend import IMPATIENT, Cut, Emitted, Ended, JobEvent
from jido_actors._pool.job import Job
from jido_actors._pool.lives import Milestone
from jido_actors._pool.options import Options, require_support
from jido_actors._pool.pool import Pool
from jido_actors._wire.errors import encode_error
from jido_actors.errors import ActionTimeoutError, ExecutionCancelledError, JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._hosting import Hosting
from jido_actors.integrations.ray._messages import Ending, Message
from jido_actors.integrations.ray._parcels import ParcelReader, Plain
from jido_actors.integrations.ray._printing import Done, Taps

HEARTBEAT = 1.0
_KILLED = ExecutionCancelledError("the driver had it killed")
_TIMED_OUT = ActionTimeoutError("the call timed out")


class Node:
    def __init__(self, options: Options, initializer: Plain | None, routes: list[int]) -> None:
        reactor.start()
        self._reader = ParcelReader()
        self._jobs: dict[int, Job] = {}
        self._numbers: dict[Job, int] = {}
        self._unacked: dict[int, Done] = {}
        self._ack_ids = itertools.count()
        self._news: list[Message] = []  # Of this turn of the reactor.
        self._outbox: SimpleQueue[list[Message]] = SimpleQueue()
        self._outbox.put(_greeting(options))
        self._taps = Taps(routes, self._on_printed)
        packed = None if initializer is None else self._reader.read_initializer(initializer)
        self._pool = Pool(options, packed, self._taps.output, self._on_log, self._on_milestone)
        self._hosting = Hosting(self._pool, self._tell, self._expect_ack)

    # The driver has at most one call of each of these two under way, so messages keep their order.

    def deliver(self, batch: tuple[Message, ...]) -> None:
        reactor.call_soon(self._obey, batch)

    def collect(self) -> tuple[tuple[int, ...], list[Message]]:
        """Wait for news. Returns the fields of the pool's `Stats`, and the news."""
        news = [message for turn in messages.take_all(self._outbox, HEARTBEAT) for message in turn]
        return tuple(vars(self._pool.stats()).values()), news

    def _obey(self, batch: tuple[Message, ...]) -> None:
        for kind, *body in batch:
            if kind in self._HANDLERS:
                self._HANDLERS[kind](self, *body)
            else:
                self._hosting.obey(kind, *body)

    def _launch(self, number: int, parcel: Plain, concurrency: int) -> None:
        self._hosting.launch(number, self._reader.read(parcel), concurrency)

    def _run(self, number: int, parcel: Plain) -> None:
        job = Job(self._reader.read(parcel), functools.partial(self._on_job_event, number), None)
        self._jobs[number], self._numbers[job] = job, number
        self._pool.submit(job, IMPATIENT)

    def _kill(self, number: int, has_timed_out: bool) -> None:
        if (job := self._jobs.get(number)) is not None:
            self._pool.kill(job, _TIMED_OUT if has_timed_out else _KILLED)

    def _withdraw(self, number: int) -> None:
        if (job := self._jobs.get(number)) is not None:
            self._pool.withdraw(job)

    def _on_ack(self, ack_id: int) -> None:
        self._unacked.pop(ack_id)()

    def _close(self) -> None:
        def close() -> None:
            self._pool.close()
            reactor.call_soon(self._taps.drain, True)
            reactor.call_soon(self._tell, (messages.CLOSED,))

        threading.Thread(target=close, daemon=True).start()

    _HANDLERS: ClassVar[dict[str, Callable[..., None]]] = {
        messages.RUN: _run,
        messages.LAUNCH: _launch,
        messages.KILL: _kill,
        messages.WITHDRAW: _withdraw,
        messages.ACK: _on_ack,
        messages.CLOSE: _close,
    }

    def _on_job_event(self, number: int, event: JobEvent) -> None:
        if isinstance(event, Ended):
            del self._numbers[self._jobs.pop(number)]
            self._tell((messages.ENDED, number, *_ending(event)))
        elif isinstance(event, Emitted):
            self._tell((messages.PROGRESS, number, event.payload, self._expect_ack(event.done)))
        elif isinstance(event, Cut):
            self._tell((messages.CUT, number, event.kept))
        else:
            self._tell((messages.STARTED, number))

    def _on_log(self, payload: bytes, done: Done, job: Job | None) -> None:
        self._tell((messages.LOG, payload, self._expect_ack(done), job and self._numbers[job]))

    def _on_milestone(self, milestone: Milestone) -> None:
        *fields, _, calls = milestone
        self._tell((messages.WORKER, *fields, milestone.error and encode_error(milestone.error), calls))

    def _on_printed(self, stream: int, data: bytes, done: Done) -> None:
        self._tell((messages.PRINTED, stream, data, self._expect_ack(done)))

    def _expect_ack(self, done: Done) -> int:
        ack_id = next(self._ack_ids)
        self._unacked[ack_id] = done
        return ack_id

    def _tell(self, message: Message) -> None:
        if not self._news:
            reactor.call_soon(self._flush)
        self._news.append(message)

    def _flush(self) -> None:
        self._taps.drain()  # What a call printed travels no later than its result.
        news, self._news = self._news, []
        self._outbox.put(news)


def _ending(ended: Ended) -> Ending:
    replies = list(map(messages.plain_frame, ended.replies))
    was_killed = ended.failure is _KILLED or ended.failure is _TIMED_OUT
    failure = None if ended.failure is None or was_killed else encode_error(ended.failure)
    facts = ended.has_started, ended.has_logged, ended.in_doubt, ended.hint
    age = ended.began and reactor.now() - ended.began
    return Ending(replies, failure, was_killed, *facts, ended.stack, age, ended.is_group_stopped)


def _greeting(options: Options) -> list[Message]:
    try:
        require_support(options)
    except JidoError as error:
        return [(messages.UNFIT, encode_error(error))]
    return []
