"""On the driver: the actors that live on one node, and the gateways of that node's processes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jido_actors._actors import failures
from jido_actors._actors.gateway import ActorGateway
from jido_actors._actors.mailbox import Letter
from jido_actors._actors.place import LifeListener
from jido_actors._actors.tenure import Tenure
from jido_actors._loop.reactor import reactor
from jido_actors._pool.job import Parcel
from jido_actors._process import deaths
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import Buffer, Frame, FrameError
from jido_actors.errors import JidoError
from jido_actors.integrations.ray import _messages as messages
from jido_actors.integrations.ray._channel import NodeChannel
from jido_actors.integrations.ray._messages import as_frame
from jido_actors.integrations.ray._parcels import plain_packed


class Residents:
    """It lives on the reactor. The node has `patience` seconds to confirm a kill, and is then `on_silent`."""

    def __init__(
        self, channel: NodeChannel, is_sandbox: bool, patience: float, on_silent: Callable[[], object]
    ) -> None:
        self.on_silent = on_silent
        self.channel, self.is_sandbox, self.patience = channel, is_sandbox, patience
        self.lives: dict[int, RayLife] = {}
        self.numbers = itertools.count()
        self._gateways: dict[int, ActorGateway] = {}

    def on_life(self, number: int, kind: str, *body: Any) -> None:
        life = self.lives.get(number)  # It may have been given up.
        if kind == messages.FRAME:
            frame, ack_id = body
            done = bool if ack_id is None else functools.partial(self.channel.post, messages.ACK, ack_id)
            if life is None:
                done()
            else:
                life.on_frame(frame, done)
        elif kind == messages.SIZE and life is not None:
            life.pid, life.size = body
        elif life is not None:
            life.on_over(*body)

    def on_request(self, relay: int, number: int | None, frame: tuple[Any, ...], ack_id: int) -> None:
        self.channel.post(messages.ACK, ack_id)
        life = None if number is None else self.lives.get(number)
        if number is not None and life is None:  # It was given up, and its successor must not be disturbed.
            return
        if relay not in self._gateways:
            send = functools.partial(self._reply, relay)
            self._gateways[relay] = ActorGateway(send, self.is_sandbox, None if life is None else life.tenure)
        if life is not None:
            life.relay = relay
        try:
            self._gateways[relay].on_request(as_frame(frame))
        except FrameError as offence:
            self.channel.post(messages.OFFENCE, relay, str(offence))

    def on_hung_up(self, relay: int | None) -> None:
        if relay in self._gateways:
            self._gateways.pop(relay).close()

    def on_lost(self, error_for: Callable[[str], JidoError]) -> None:
        for relay in list(self._gateways):
            self.on_hung_up(relay)
        for life in list(self.lives.values()):
            life.end(error_for(life.name))

    def _reply(self, relay: int, parts: list[Buffer]) -> None:
        self.channel.post(messages.REPLY, relay, list(map(bytes, parts)))


class RayLife:
    """A `Life` on a node.

    Nothing can be taken back from across a network. So it gets a letter only when it is free for it, and the
    rest wait on the driver, where the loss of the node cannot touch them.
    """

    def __init__(self, parcel: Parcel, concurrency: int, listener: LifeListener, tenure: Tenure) -> None:
        self.window, self.tenure, self.name = concurrency, tenure, parcel.name
        self.pid: int | None = None
        self.size: int | None = None
        self.relay: int | None = None
        self.is_over = False
        self._parcel, self._listener = parcel, listener
        self._home: Residents | None = None
        self._number = 0
        self._sent = 0
        self._begun: int | None = None  # Its node says so at its end. If that is lost, any may have.
        self._is_resting = False
        self._offence: JidoError | None = None

    def move_in(self, home: Residents) -> None:
        self._home, self._number = home, next(home.numbers)
        home.lives[self._number] = self
        home.channel.post(messages.LAUNCH, self._number, self._parcel, self.window)

    def end(self, error: JidoError | Frame | None) -> None:
        if not self.is_over:
            self.is_over = True
            if self._home is not None:
                del self._home.lives[self._number]
                self._home.on_hung_up(self.relay)
            self._listener.on_exit()
            self._listener.on_end(error, isinstance(error, Frame))

    # As a `Life`.

    def send(self, letters: Sequence[Letter]) -> None:
        self._sent, self._is_resting = self._sent + len(letters), False
        self._post(messages.LETTERS, list(map(_row, letters)))

    def take_back(self) -> int:
        if self._begun is None or not self.is_over:
            return 0
        count, self._sent = self._sent - self._begun, self._begun
        return count

    def poll(self) -> None:
        pass

    def rest(self) -> None:
        if not self._is_resting:
            self._is_resting = True
            self._post(messages.REST)

    def lend(self, *_: object) -> None:
        """There is no connection."""

    def end_loan(self) -> None:
        pass

    def kill(self, wants_stack: bool) -> None:
        """A node that is frozen or cut off kills it if it ever wakes."""
        self._post(messages.END_LIFE, wants_stack)
        patience = 0.0 if self._home is None else self._home.patience
        reactor.call_at(reactor.now() + patience, self._give_up)

    def memory(self) -> int | None:
        return self.size

    # What its node says.

    def on_frame(self, frame: tuple[Any, ...], done: Callable[[], object]) -> None:
        if self._offence is not None:
            return
        try:
            self._listener.on_frame(as_frame(frame), done)
        except FrameError as offence:
            self._offence = deaths.broke_protocol(self.name, self.pid, None, str(offence))
            self.kill(False)
        else:
            self._listener.on_lull()

    def on_over(self, begun: int, error: bytes | tuple[Any, ...] | None) -> None:
        self._begun = begun
        if self._offence is not None or error is None:
            self.end(self._offence)
        else:
            self.end(decode_error(error, unknown="refuse") if isinstance(error, bytes) else as_frame(error))

    def _give_up(self) -> None:
        if not self.is_over and self._home is not None:
            self._home.on_silent()
        self.end(self._offence or failures.killed(self.name))

    def _post(self, kind: str, *body: object) -> None:
        if self._home is not None:
            self._home.channel.post(kind, self._number, *body)


def _row(letter: Letter) -> tuple[Any, ...]:
    left = None if letter.deadline is None else letter.deadline - reactor.now()
    return (
        letter.number,
        plain_packed(letter.payload),
        letter.future and True,
        letter.ids,
        left,
        letter.is_untrusted,
    )
