"""Where the code of actors, which is on a higher floor, meets a worker's connection and the host's pool."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jido_actors._action.context import Context
from jido_actors._action.results import Outcome
from jido_actors._wire.frames import Buffer, Frame

MOST_UNSERVED = 64 << 20  # Bytes of a sandbox's requests. With more of them waiting, it is killed for a:
FLOOD = "it sent requests far faster than they could be served"


class Uplink(Protocol):
    """In a worker: its way to the host. `_child/uplink.py` has the real one."""

    is_plain: bool  # Whether the application's classes must go up as plain data.
    letters: deque[Frame]  # Those that have arrived.

    def present_call(self) -> tuple[Context | None, object]:
        """Its context, and its own task if it is async."""

    def request(
        self, number: int, payload: bytes, blobs: Sequence[Buffer], on_reply: Callable[[Frame], object]
    ) -> None:
        """Replies are heard by whichever thread is reading. Raises `JidoError` if it cannot be sent."""

    def read_until(self, is_done: Callable[[], object], timeout: float | None) -> None:
        """Any thread may call it. Raises `EOFError` if the host hangs up."""

    # For the call that is an actor's life.

    def serve_actor(self) -> None: ...
    def next_letter(self, expect_soon: bool) -> Frame: ...
    def take_ticket(self, number: int) -> bool: ...
    def announce(self, kind: int, payload: bytes) -> None: ...
    def answer(self, number: int, outcome: Outcome) -> None: ...
    def emit(self, number: int, value: object) -> None: ...


class Gateway(Protocol):
    """In the host, on the reactor: serves the requests of one process."""

    def on_request(self, frame: Frame) -> None:
        """It may raise `FrameError`."""

    def close(self) -> None: ...


current: Uplink | None = None  # Set in a worker, and in no fork of one.

# The package of actors adds the one way to make a gateway: from the function that writes to the process,
# whether that is a sandbox, and its life if it is an actor.
gateways: list[Callable[[Callable[[list[Buffer]], object], bool, Any], Gateway]] = []
