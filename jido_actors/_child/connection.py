"""A worker's end of its socket, its ticket pipe and its credit socket."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Sequence

from jido_actors._child.loop import is_ready
from jido_actors._child.signals import deferral
from jido_actors._wire import frames
from jido_actors._wire.frames import TICKET, Buffer, Frame, FrameReader
from jido_actors._wire.spinning import spin

_RECHECK_SECONDS = 0.05  # Another thread may read the credit that this one is waiting for.
_DAY = 86_400.0  # `poll` takes a limited number of milliseconds.


class HostConnection:
    """Only the main thread receives and answers. Any thread may send a log record or progress."""

    def __init__(self, connection: int, tickets: int, credits: int) -> None:
        self.descriptors = connection, tickets, credits
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        os.set_blocking(credits, False)
        self._socket = socket.socket(fileno=connection)
        self._socket.setblocking(True)
        self._reader = FrameReader(self._socket, frames.TO_WORKER, math.inf)
        self._arrivals = select.poll()
        self._arrivals.register(connection, select.POLLIN)
        self._own_arrivals = select.poll()  # Two threads cannot use one at once.
        self._own_arrivals.register(connection, select.POLLIN)
        self._news = select.poll()
        for descriptor in (connection, tickets):
            self._news.register(descriptor, select.POLLIN)
        self._tickets = tickets
        self._ticket = -1  # The last one taken.
        self.credits = credits
        # It guards what follows. It is re-entrant because a finalizer may log in the middle of a write.
        self._lock = threading.RLock()
        self._unwritten: deque[Buffer] = deque()  # The first is being written.
        self._unpaid = 0  # The cost of the logs and progress that the host has not yet repaid.
        self._running: int | None = None  # The ticket that has been taken and not yet answered.
        self.serves_actor = False  # The present call is an actor's life, and has tickets of its own.

    def receive(self, expect_soon: bool) -> list[Frame]:
        """Raises `EOFError` when the host has no more work for this worker."""
        if expect_soon:
            spin(self._arrivals.poll)
        received: list[Frame] = []
        while not received:
            self._reader.read(received)
        return received

    def receive_once(self) -> list[Frame]:
        """Something must have arrived, though perhaps not a whole frame."""
        received: list[Frame] = []
        self._reader.read(received)
        return received

    def stay_awake(self) -> None:
        """For a moment, or until something arrives. Unlike the rest, it may be called while another reads."""
        spin(self._own_arrivals.poll)

    def stays_quiet(self, seconds: float | None) -> bool:
        return not self._arrivals.poll(None if seconds is None else min(seconds, _DAY) * 1000)

    def wait_for_hang_up(self) -> None:
        while self._socket.recv(frames.LARGE):
            pass

    def wait_for_ticket(self, number: int) -> None:
        """Or for the next frame, which shows that none will come."""
        if self._ticket < number and not spin(self._news.poll):
            self._news.poll()

    def take_ticket(self, number: int) -> bool:
        """Without its ticket, an input must not start: the host has taken it back."""
        if self._ticket < number:
            try:
                (self._ticket,) = TICKET.unpack(os.read(self._tickets, TICKET.size) or TICKET.pack(0))
            except BlockingIOError:
                return False
        if self._ticket != number:
            return False
        self._running = number
        return True

    def holds_ticket(self, number: int) -> bool:
        """Looking for a ticket that the host had taken back, it may have got this later one."""
        return self._ticket == number

    def close_tickets(self) -> None:
        """The host reads the same pipe, so untrusted code must not get hold of it."""
        os.close(self._tickets)

    def send(
        self, kind: int, number: int = 0, payload: bytes = b"", blobs: Sequence[Buffer] = (), hint: int = 0
    ) -> None:
        """Send an answer or a notice, which never waits for credit. No progress can follow it."""
        with self._lock:
            self._running = None
            self._write(frames.frame(kind, number, payload, blobs, hint))

    def send_request(
        self, number: int, payload: bytes, blobs: Sequence[Buffer], first: Callable[[], object]
    ) -> bool:
        """Returns false if no call is running. `first` is called before that call can have ended."""
        with self._lock:
            if self._running is None and not self.serves_actor:
                return False
            first()
            self._write(frames.frame(frames.REQUEST, number, payload, blobs))
            return True

    def send_log(self, payload: bytes, number: int = 0) -> None:
        """`number` is that of the call which logged it."""
        self._send_on_credit(frames.LOG, number, payload)

    def send_progress(self, number: int, payload: bytes) -> None:
        """It is dropped if that call is over, as when a thread has kept its context."""
        self._send_on_credit(frames.PROGRESS, number, payload)

    def close_in_fork(self) -> None:
        """An Action's own fork must not answer in its place."""
        self._lock = threading.RLock()
        self._unwritten.clear()
        self._running = None
        self._socket.close()

    def _send_on_credit(self, kind: int, number: int, payload: bytes) -> None:
        # The wait is outside the lock, which an answer needs, and a signal handler may end it by raising.
        while not deferral.call(self._try_to_send, kind, number, payload):
            is_ready(self.credits, select.POLLIN, _RECHECK_SECONDS)

    def _try_to_send(self, kind: int, number: int, payload: bytes) -> bool:
        """A signal handler that raised in here could leave half a frame, or lose credit. So handlers wait."""
        with self._lock:
            if kind == frames.PROGRESS and number != self._running and not self.serves_actor:
                return True
            if self._unpaid > frames.WINDOW:
                self._collect_credit()
            if self._unpaid > frames.WINDOW:
                return False
            self._unpaid += len(payload) + frames.OVERHEAD
            self._write(frames.frame(kind, number, payload))
            return True

    def _collect_credit(self) -> None:
        with contextlib.suppress(BlockingIOError):
            repaid = len(os.read(self.credits, frames.LARGE))
            if not repaid:
                raise BrokenPipeError(errno.EPIPE, "the host has hung up")
            self._unpaid -= repaid * frames.CREDIT

    def _write(self, parts: list[Buffer]) -> None:
        unwritten = self._unwritten
        is_nested = bool(unwritten)  # Then the write that this one interrupted goes on to these parts.
        unwritten += parts
        if is_nested:
            return
        try:
            while unwritten:
                self._socket.sendall(unwritten[0])
                unwritten.popleft()
        except BaseException:
            unwritten.clear()
            raise
