"""The two threads that talk to one node's actor. Ray's calls block, so the reactor makes none."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from jido_actors._loop.interrupts import Latch
from jido_actors._loop.reactor import Loop
from jido_actors._pool.job import Parcel
from jido_actors._pool.options import Options
from jido_actors._wire.code import Initializer
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._messages import Message
from jido_actors.integrations.ray._parcels import ParcelWriter
from jido_actors.integrations.ray._printing import Printer
from jido_actors.integrations.ray._session import NodeActor, NodeInfo


class NodeSettings(NamedTuple):
    """What a node is set up with."""

    options: Options
    initializer: Initializer | None
    routes: list[int]
    printer: Printer  # This stays on the driver.


class ChannelListener(Protocol):
    """Its methods are called on the reactor."""

    def on_news(self, stats: tuple[int, ...], news: list[Message]) -> None: ...
    def on_broken(self, failure: Exception) -> None: ...


class NodeChannel:
    def __init__(self, loop: Loop, node: NodeInfo, settings: NodeSettings, listener: ChannelListener) -> None:
        self._loop = loop
        self._node = node
        self._settings = settings
        self._printer = settings.printer
        self._listener = listener
        self._writer = ParcelWriter()
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self._is_cut = threading.Event()
        # Whoever pops a parcel has it: the sender to send it, or the reactor to take it back.
        self.unsent: dict[int, Parcel] = {}
        self.gone = Latch()  # Set when neither thread will call Ray again.

    def open(self) -> None:
        try:
            threading.Thread(target=self._run, name="jido-ray-sender", daemon=True).start()
        except RuntimeError as failure:
            self.gone.set()
            self._loop.call_soon(self._listener.on_broken, failure)

    def send(self, number: int, parcel: Parcel) -> None:
        self.unsent[number] = parcel
        self.post(messages.RUN, number)

    def post(self, *message: Any) -> None:
        if not self._is_cut.is_set():
            self._outbox.put(message)

    def cut(self) -> None:
        """Kill the actor, and with it its workers."""
        self._is_cut.set()
        self._outbox.put(None)

    def _run(self) -> None:
        options, initializer, routes, _ = self._settings
        with self._reporting(), contextlib.ExitStack() as ending:
            ending.callback(self.gone.set)
            plain = None if initializer is None else self._writer.write_initializer(initializer)
            actor = NodeActor(self._node, (options, plain, routes), self._is_cut)
            self._actor = actor  # So that a fork, which drops this thread's frames, does not free it.
            ending.callback(actor.kill)
            receiver = threading.Thread(
                target=self._repeat, args=[self._receive, actor], name="jido-ray-receiver", daemon=True
            )
            receiver.start()
            self._repeat(self._send, actor)
            receiver.join()

    def _repeat(self, step: Callable[[NodeActor], None], actor: NodeActor) -> None:
        with self._reporting():
            while not self._is_cut.is_set():
                step(actor)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """No call is tried twice, since the first may have arrived. The listener then cuts the channel."""
        try:
            yield
        except Exception as failure:
            self._loop.call_soon(self._listener.on_broken, failure)

    def _send(self, actor: NodeActor) -> None:
        batch = tuple(filter(None, map(self._filled_in, messages.take_all(self._outbox))))
        if batch and not self._is_cut.is_set():
            actor.call("deliver", batch)

    def _filled_in(self, message: Message | None) -> Message | None:
        if message is not None and message[0] == messages.LAUNCH:
            return *message[:2], self._writer.write(message[2]), message[3]
        if message is None or message[0] != messages.RUN:
            return message
        parcel = self.unsent.pop(message[1], None)
        return None if parcel is None else (*message, self._writer.write(parcel))

    def _receive(self, actor: NodeActor) -> None:
        stats, news = actor.call("collect")
        printed = [message for message in news if message[0] == messages.PRINTED]
        for _, stream, data, ack_id in printed:
            self._printer.put(stream, data, functools.partial(self.post, messages.ACK, ack_id))
        if 0 < len(printed) < len(news):
            self._printer.flush()
        self._loop.call_soon(self._listener.on_news, stats, news)
