"""The Ray actor on each node. Ray's threads only hand messages over; all else happens on the reactor."""

from __future__ import annotations

import io
import itertools
import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic
from typing import ClassVar, cast

from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._machine import Call
from jido_actors._pool.job import Client, Job
from jido_actors._pool.options import Options, require_support
from jido_actors._pool.pool import Pool
from jido_actors._wire.errors import encode_error
from jido_actors.errors import ExecutionCancelledError, JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._cargo import Cargo, Unloader
from jido_actors.integrations.ray._messages import Ending, Message
from jido_actors.integrations.ray._printing import Done, Taps

HEARTBEAT = 1.0
_BRIEF = 0.02  # The start of a job that is over this soon is told only with its end.
_KILLED = ExecutionCancelledError("the driver had it killed")


class Node:
    def __init__(self, options: Options, initializer: Cargo | None, routes: list[int]) -> None:
        reactor.start()
        self._unloader = Unloader()
        self._jobs: dict[int, Job] = {}
        self._unannounced: set[int] = set()
        self._announcer: Alarm | None = None
        self._debts: dict[int, Done] = {}
        self._debt_numbers = itertools.count()
        self._news: list[Message] = []  # Of this turn of the reactor.
        self._outbox: SimpleQueue[list[Message]] = SimpleQueue()
        self._outbox.put(_greeting(options))
        self._taps = Taps(routes, self._on_printed)
        self._pool = Pool(options, self._taps.output, self._on_log)
        if initializer is not None:
            self._pool.initializer = self._unloader.unload_initializer(initializer)

    # The driver has at most one call of each of these two under way, so messages keep their order.

    def deliver(self, batch: tuple[Message, ...]) -> None:
        reactor.call_soon(self._obey, batch)

    def collect(self) -> tuple[int, int, list[Message]]:
        """Wait for news. Returns how many workers there are, how many have crashed, and the news."""
        news = [message for turn in messages.take_all(self._outbox, HEARTBEAT) for message in turn]
        stats = self._pool.stats()
        return stats.workers, stats.crashed, news

    def _obey(self, batch: tuple[Message, ...]) -> None:
        for kind, *body in batch:
            self._HANDLERS[kind](self, *body)

    def _run(self, number: int, cargo: Cargo, name: str, left: float | None, limit: float | None) -> None:
        deadline = None if left is None else monotonic() + left
        job = Job(Call(name, None, {}, timeout=limit), cast(Client, _Sender(self, number)), deadline)
        job.request = self._unloader.unload(cargo)
        self._jobs[number] = job
        self._unannounced.add(number)
        self._announcer = self._announcer or reactor.call_at(monotonic() + _BRIEF, self._announce)
        self._pool.send(job, attend=False)

    def _kill(self, number: int) -> None:
        if (job := self._jobs.get(number)) is not None:
            job.verdict = job.verdict or _KILLED
            self._pool.kill(job)

    def _withdraw(self, number: int) -> None:
        if (job := self._jobs.get(number)) is not None:
            job.is_withdrawn = True
            self._pool.withdraw(job)

    def _repay(self, debt: int) -> None:
        self._debts.pop(debt)()

    def _close(self) -> None:
        def close() -> None:
            self._pool.close()
            reactor.call_soon(self._taps.drain, True)
            reactor.call_soon(self._tell, (messages.CLOSED,))

        threading.Thread(target=close, daemon=True).start()

    _HANDLERS: ClassVar[dict[str, Callable[..., None]]] = {
        messages.RUN: _run,
        messages.KILL: _kill,
        messages.WITHDRAW: _withdraw,
        messages.REPAY: _repay,
        messages.CLOSE: _close,
    }

    def _announce(self) -> None:
        for number in list(self._unannounced):
            if (age := _age(self._jobs[number])) is not None:
                self._unannounced.remove(number)
                self._tell((messages.BEGAN, number, age))
        self._announcer = reactor.call_at(monotonic() + _BRIEF, self._announce) if self._unannounced else None

    def _on_ended(self, number: int, has_logged: bool) -> None:
        if (job := self._jobs.pop(number, None)) is None:
            return
        self._unannounced.discard(number)
        replies = [messages.with_blobs(frame, io.BytesIO.getvalue) for frame in job.replies]
        was_killed = job.failure is _KILLED
        failure = None if job.failure is None or was_killed else encode_error(job.failure)
        ending = Ending(replies, failure, was_killed, job.started, job.is_quick, has_logged, _age(job))
        self._tell((messages.ENDED, number, *ending))

    def _on_log(self, payload: bytes, done: Done) -> None:
        self._tell((messages.LOG, payload, self._owe(done)))

    def _on_printed(self, stream: int, data: bytes, done: Done) -> None:
        self._tell((messages.PRINTED, stream, data, self._owe(done)))

    def _owe(self, done: Done) -> int:
        debt = next(self._debt_numbers)
        self._debts[debt] = done
        return debt

    def _tell(self, message: Message) -> None:
        if not self._news:
            reactor.call_soon(self._flush)
        self._news.append(message)

    def _flush(self) -> None:
        self._taps.drain()  # What a call printed travels no later than its result.
        news, self._news = self._news, []
        self._outbox.put(news)


class _Sender:
    """Stands for the execution, far away, that a job belongs to."""

    __slots__ = ("_node", "_number", "has_logged")

    def __init__(self, node: Node, number: int) -> None:
        self._node = node
        self._number = number
        self.has_logged = False

    def job_progress(self, job: Job, payload: bytes, done: Done) -> None:
        self._node._tell((messages.PROGRESS, self._number, payload, self._node._owe(done)))

    def job_cut(self, job: Job, kept: int) -> None:
        self._node._tell((messages.CUT, self._number, kept))

    def job_ended(self, job: Job) -> None:
        self._node._on_ended(self._number, self.has_logged)


def _greeting(options: Options) -> list[Message]:
    try:
        require_support(options)
    except JidoError as error:
        return [(messages.UNFIT, encode_error(error))]
    return []


def _age(job: Job) -> float | None:
    return None if job.began is None else monotonic() - job.began
