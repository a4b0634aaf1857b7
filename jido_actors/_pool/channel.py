"""The host's end of a worker's socket. Nothing here blocks, except `wait`."""

from __future__ import annotations

import contextlib
import select
import socket
from collections import deque
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any

from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._loop.reactor import reactor
from jido_actors._platform import sockets
from jido_actors._wire import frames
from jido_actors._wire.frames import FrameReader
from jido_actors._wire.spinning import spin

_BUFFER_BYTES = 1 << 20


class Channel:
    def __init__(self, connection: socket.socket, limit: int, on_ready: Callable[[int], object]) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._on_ready = on_ready
        self._outbox: deque[memoryview] = deque()
        self._watched = 0  # The events for which the reactor calls `on_ready`.
        self._arrivals = select.poll()
        self._arrivals.register(connection, select.POLLIN)
        self.reader = FrameReader(connection, frames.FROM_WORKER, limit)
        self.is_listening = False

    @staticmethod
    def pair() -> tuple[socket.socket, socket.socket]:
        return sockets.pair(_BUFFER_BYTES)

    @property
    def is_backed_up(self) -> bool:
        return bool(self._outbox)

    def listen(self, wanted: bool) -> None:
        """Whether the reactor is to read from it."""
        self.is_listening = wanted
        self._update()

    def write(self, parts: list[Any]) -> None:
        """What does not fit now is written by the reactor."""
        if len(parts) == 1 and not self._outbox:
            sent = self._send(parts[0])
            if sent == len(parts[0]):
                return
            parts = [memoryview(parts[0])[sent:]]
        self._outbox.extend(map(memoryview, frames.coalesce(parts)))
        self.flush()

    def flush(self) -> None:
        outbox = self._outbox
        while outbox:
            sent = self._send(outbox[0][:_BUFFER_BYTES])
            if sent < len(outbox[0]):
                outbox[0] = outbox[0][sent:]
                break
            outbox.popleft()
        self._update()

    def wait(self, *, spinning: bool, blocking: bool) -> bool:
        """Wait about a millisecond at most for something to read."""
        poll = self._arrivals.poll
        return (spinning and spin(poll)) or (blocking and bool(poll(1)))

    def hang_up(self, how: int = socket.SHUT_RDWR) -> None:
        self._outbox.clear()
        self._update()
        with contextlib.suppress(OSError):
            self._connection.shutdown(how)

    def abandon(self) -> None:
        """Ctrl-C may have left the selector half changed, and then watching this socket again would fail."""
        self._outbox.clear()
        self.is_listening = False

    def close(self) -> None:
        self._outbox.clear()
        self.listen(False)
        self._connection.close()

    def after_fork(self) -> None:
        self._connection.close()

    def _send(self, data: Any) -> int:
        try:
            return self._connection.send(data, sockets.NO_SIGPIPE)
        except BlockingIOError:
            return 0
        except OSError as failure:  # The worker is gone. The template's report will say how.
            reraise_interruption(failure)
            return len(data)

    def _update(self) -> None:
        wanted = (EVENT_READ if self.is_listening else 0) | (EVENT_WRITE if self._outbox else 0)
        if wanted != self._watched:
            old, self._watched = self._watched, -1  # Unknown, until the change is made.
            reactor.watch(self._connection, old, wanted, self._on_ready)
            self._watched = wanted
