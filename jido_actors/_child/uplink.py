"""A worker's end of its socket and its ticket pipe."""

from __future__ import annotations

import math
import os
import select
import socket
import threading
from typing import Any

from jido_actors._wire import frames
from jido_actors._wire.frames import TICKET, Frame, FrameReader
from jido_actors._wire.spinning import spin


class Uplink:
    def __init__(self, connection: int, tickets: int, credits: int) -> None:
        os.set_inheritable(connection, False)
        os.set_inheritable(tickets, False)
        os.set_inheritable(credits, False)
        self._credits = credits
        self._unpaid = 0
        self._connection = socket.socket(fileno=connection)
        self._connection.setblocking(True)
        self._reader = FrameReader(self._connection, frames.TO_WORKER, math.inf)
        self._arrivals = select.poll()
        self._arrivals.register(connection, select.POLLIN)
        self._tickets = tickets
        self._ticket = -1  # The last one taken.
        # An Action's threads may log or emit at any time. Re-entrant for finalizers and signal handlers.
        self.sending = threading.RLock()

    def receive(self, expect_soon: bool) -> list[Frame]:
        """Raises `EOFError` when the host has no more work for this worker."""
        if expect_soon:
            spin(self._arrivals.poll)
        received: list[Frame] = []
        while not received:
            self._reader.read(received)
        return received

    def stays_quiet(self, seconds: float) -> bool:
        return not self._arrivals.poll(seconds * 1000)

    def claim(self, number: int) -> bool:
        """Take the ticket for a call. Without it, the host has taken the call back, and it must not start."""
        if self._ticket < number:
            try:
                (self._ticket,) = TICKET.unpack(os.read(self._tickets, TICKET.size) or TICKET.pack(0))
            except BlockingIOError:
                return False
        return self._ticket == number

    def give_up_tickets(self) -> None:
        """The host reads the same pipe, so untrusted code must not get hold of it."""
        os.close(self._tickets)

    def charge(self, payload: bytes) -> None:
        """Wait until the host has room for a log record or progress."""
        while self._unpaid > frames.WINDOW:
            self._unpaid -= frames.CREDIT * len(os.read(self._credits, 4096))
        self._unpaid += len(payload) + frames.OVERHEAD

    def send(self, kind: int, number: int, payload: bytes, blobs: Any = (), hint: int = 0) -> None:
        parts = frames.frame(kind, number, payload, blobs, hint)
        with self.sending:
            for part in parts:
                self._connection.sendall(part)

    def close_in_fork(self) -> None:
        """An Action's own fork must not answer in its place."""
        self.sending = threading.RLock()
        self._connection.close()
