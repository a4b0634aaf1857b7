"""The two threads that talk to one node's actor. Ray's calls block, so the reactor makes none."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple, Protocol

from jido_actors._action.targets import target_name
from jido_actors._loop.reactor import reactor
from jido_actors._pool.job import Job
from jido_actors._pool.options import Options
from jido_actors._wire.code import Initializer
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._cargo import Stower
from jido_actors.integrations.ray._messages import Message
from jido_actors.integrations.ray._printing import Printer
from jido_actors.integrations.ray._session import Actor, Place


class Outfit(NamedTuple):
    """What a node is set up with."""

    options: Options
    initializer: Initializer | None
    routes: list[int]


class Listener(Protocol):
    """Its methods are called on the reactor."""

    def on_news(self, workers: int, crashed: int, news: list[Message]) -> None: ...
    def on_broken(self, failure: Exception) -> None: ...


class Line:
    def __init__(self, place: Place, outfit: Outfit, printer: Printer, listener: Listener) -> None:
        self._place = place
        self._outfit = outfit
        self._printer = printer
        self._listener = listener
        self._stower = Stower()
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self._is_cut = threading.Event()
        # Whoever pops a job has it: the sender to send it, or the reactor to take it back.
        self.unsent: dict[int, Job] = {}
        self.gone = threading.Event()  # Set when neither thread will call Ray again.

    def open(self) -> None:
        try:
            threading.Thread(target=self._run, name="jido-ray-sender", daemon=True).start()
        except RuntimeError as failure:
            self.gone.set()
            reactor.call_soon(self._listener.on_broken, failure)

    def ship(self, number: int, job: Job) -> None:
        self.unsent[number] = job
        self.post(messages.RUN, number)

    def post(self, *message: Any) -> None:
        if not self._is_cut.is_set():
            self._outbox.put(message)

    def cut(self) -> None:
        """Kill the actor, and with it its workers."""
        self._is_cut.set()
        self._outbox.put(None)

    def _run(self) -> None:
        options, initializer, routes = self._outfit
        with self._reporting(), contextlib.ExitStack() as ending:
            ending.callback(self.gone.set)
            stowed = initializer and self._stower.stow_initializer(initializer)
            actor = Actor(self._place, (options, stowed, routes), self._is_cut)
            self._actor = actor  # So that a fork, which drops this thread's frames, does not free it.
            ending.callback(actor.kill)
            receiver = threading.Thread(
                target=self._repeat, args=[self._receive, actor], name="jido-ray-receiver", daemon=True
            )
            receiver.start()
            self._repeat(self._send, actor)
            receiver.join()

    def _repeat(self, step: Callable[[Actor], None], actor: Actor) -> None:
        with self._reporting():
            while not self._is_cut.is_set():
                step(actor)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """No call is tried twice, since the first may have arrived. The listener then cuts the line."""
        try:
            yield
        except Exception as failure:
            reactor.call_soon(self._listener.on_broken, failure)

    def _send(self, actor: Actor) -> None:
        batch = tuple(filter(None, map(self._filled_in, messages.take_all(self._outbox))))
        if batch and not self._is_cut.is_set():
            actor.call("deliver", batch)

    def _filled_in(self, message: Message | None) -> Message | None:
        if message is None or message[0] != messages.RUN:
            return message
        if (job := self.unsent.pop(message[1], None)) is None:
            return None
        cargo = self._stower.stow(job.request)
        left = None if job.deadline is None else job.deadline - monotonic()
        return *message, cargo, target_name(job.call.target), left, job.run_limit

    def _receive(self, actor: Actor) -> None:
        workers, crashed, news = actor.call("collect")
        printed = [message for message in news if message[0] == messages.PRINTED]
        for _, stream, data, debt in printed:
            self._printer.put(stream, data, functools.partial(self.post, messages.REPAY, debt))
        if 0 < len(printed) < len(news):
            self._printer.flush()
        reactor.call_soon(self._listener.on_news, workers, crashed, news)
