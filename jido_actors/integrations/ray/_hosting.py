"""On a node: the processes of the driver's actors, and all its processes' requests. It opens neither."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from jido_actors._actors.mailbox import Letter
from jido_actors._actors.process_place import ProcessPlace
from jido_actors._loop.reactor import reactor
from jido_actors._pool.job import Parcel
from jido_actors._pool.pool import Pool
from jido_actors._wire import frames, uplink
from jido_actors._wire.code import Packed
from jido_actors._wire.errors import encode_error
from jido_actors._wire.frames import Buffer, Frame, FrameError
from jido_actors.errors import JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._messages import Message, plain_frame
from jido_actors.integrations.ray._printing import Done

Send = Callable[[list[Buffer]], object]
_MEASURE_SECONDS = 1.0


class Hosting:
    """It lives on the reactor. `tell` sends to the driver, and `expect_ack` gives the id for its ACK."""

    def __init__(
        self, pool: Pool, tell: Callable[[Message], object], expect_ack: Callable[[Done], int]
    ) -> None:
        self.place, self.tell, self.expect_ack = ProcessPlace(pool), tell, expect_ack
        self.lives: dict[int, _HostedLife] = {}
        self.relays: dict[int, _Relay] = {}
        self._relay_numbers = itertools.count()
        # This process has no actors of its own, so its workers' refs are all the driver's.
        uplink.gateways.insert(0, lambda send, _, __: self.open_relay(None, send))

    def open_relay(self, life: int | None, send: Send) -> _Relay:
        number = next(self._relay_numbers)
        self.relays[number] = relay = _Relay(self, number, life, send)
        return relay

    def launch(self, number: int, parcel: Parcel, concurrency: int) -> None:
        self.lives[number] = _HostedLife(self, number, parcel, concurrency)

    def obey(self, kind: str, number: int, *body: Any) -> None:
        """What it is about may have ended meanwhile."""
        life, relay = self.lives.get(number), self.relays.get(number)
        if kind == messages.LETTERS and life is not None:
            life.send(*body)
        elif kind == messages.REST and life is not None:
            life.rest()
        elif kind == messages.END_LIFE and life is not None:
            life.kill(*body)
        elif kind == messages.REPLY and relay is not None:
            relay.send(*body)
        elif kind == messages.OFFENCE and relay is not None:
            (relay.offence,) = body


class _HostedLife:
    """The `LifeListener` of an actor's process."""

    def __init__(self, hosting: Hosting, number: int, parcel: Parcel, concurrency: int) -> None:
        self._hosting, self._number = hosting, number
        self._begun = 0  # How many letters. Until it is closed, some may yet be taken back.
        self._is_open = True
        self._is_measure_due = False
        relay = functools.partial(hosting.open_relay, number)
        self._life = hosting.place.launch(parcel, concurrency, self, relay)

    def send(self, rows: list[tuple[Any, ...]]) -> None:
        if self._is_open:
            self._begun += len(rows)
            self._life.send([_letter(*row) for row in rows])

    def rest(self) -> None:
        if self._is_open:
            self._life.rest()

    def kill(self, wants_stack: bool) -> None:
        if self._is_open:
            self.on_exit()
            self._life.kill(wants_stack)

    def on_frame(self, frame: Frame, done: Done) -> None:
        if frame.kind == frames.BORN:
            self._measure()
        elif not self._is_measure_due:
            self._is_measure_due = True
            reactor.call_at(reactor.now() + _MEASURE_SECONDS, self._measure)
        ack_id = self._hosting.expect_ack(done) if frame.kind == frames.PROGRESS else None
        self._hosting.tell((messages.LIFE, self._number, messages.FRAME, plain_frame(frame), ack_id))

    def on_lull(self) -> None:
        pass

    def recall(self) -> None:
        pass

    def on_exit(self) -> None:
        if self._is_open:
            self._is_open = False
            self._begun -= self._life.take_back()

    def on_end(self, error: JidoError | Frame | None, was_raised: bool) -> None:
        del self._hosting.lives[self._number]
        plain = plain_frame(error) if isinstance(error, Frame) else error and encode_error(error)
        self._hosting.tell((messages.LIFE, self._number, messages.OVER, self._begun, plain))

    def _measure(self) -> None:
        self._is_measure_due = False
        if self._is_open:
            size = self._life.pid, self._life.memory()
            self._hosting.tell((messages.LIFE, self._number, messages.SIZE, *size))


def _letter(
    number: int, packed: tuple[Any, ...], future: Any, ids: Any, left: float | None, is_untrusted: bool
) -> Letter:
    """Of its future, a process's life asks only whether there is one."""
    letter = Letter(Packed(*packed), future, ids)
    letter.number, letter.deadline = number, None if left is None else reactor.now() + left
    letter.is_untrusted = is_untrusted
    return letter


class _Relay:
    """Stands for the `Gateway` of one process, which is on the driver."""

    def __init__(self, hosting: Hosting, number: int, life: int | None, send: Send) -> None:
        self._hosting, self._number, self._life, self.send = hosting, number, life, send
        self.offence: str | None = None  # What the driver has found wrong with its requests.
        self._on_their_way = 0  # Bytes.

    def on_request(self, frame: Frame) -> None:
        if self._hosting.place.is_sandbox and self._on_their_way > uplink.MOST_UNSERVED:
            self.offence = uplink.FLOOD
        if self.offence is not None:
            raise FrameError(self.offence)
        cost = frame.size + frames.OVERHEAD
        self._on_their_way += cost
        ack_id = self._hosting.expect_ack(functools.partial(self._on_arrived, cost))
        self._hosting.tell((messages.REQUEST, self._number, self._life, plain_frame(frame), ack_id))

    def close(self) -> None:
        del self._hosting.relays[self._number]
        self._hosting.tell((messages.HUNG_UP, self._number))

    def _on_arrived(self, cost: int) -> None:
        self._on_their_way -= cost
