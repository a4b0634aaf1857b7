"""The host's ends of a child's sockets and of its ticket pipe. Nothing here blocks, except `wait`.

Tickets settle which inputs have started. Each input has a number, which the host writes to a pipe that both
sides can read. The child must take an input's ticket before it starts that input, and the host may take the
tickets that are left. A read is atomic, so each input is the child's or the host's, never both: what the host
takes back has not started and never will.

Credits hold back a child whose logs and progress get ahead of the host. See `frames.WINDOW`.
"""

from __future__ import annotations

import array
import contextlib
import io
import os
import select
import socket
from collections import deque

from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._platform import sockets
from jido_actors._platform.descriptors import ATOMIC_WRITE
from jido_actors._wire import frames
from jido_actors._wire.frames import TICKET, Buffer, FrameReader
from jido_actors._wire.spinning import spin

MOST_TICKETS = 512  # They fit in the smallest pipe, which holds one page.
_BUFFER_BYTES = 1 << 20


class Connection:
    """One thread uses it at a time: the reactor, or its borrower. Making one may raise `OSError`."""

    def __init__(self, max_message_size: int) -> None:
        with contextlib.ExitStack() as undo:
            self._socket, theirs = map(undo.enter_context, sockets.pair(_BUFFER_BYTES))
            # As files, since closing one twice does no harm. A fork may come in the middle of `close`.
            self._tickets, self._ticket_inlet = map(
                undo.enter_context, map(open, os.pipe(), ("rb", "wb"), (0, 0))
            )
            credits, self._credits = map(undo.enter_context, socket.socketpair())
            undo.pop_all()
        self._theirs = theirs, credits
        self.fileno = self._socket.fileno()
        os.set_blocking(self._tickets.fileno(), False)
        self._socket.setblocking(False)
        self._credits.setblocking(False)
        self._outbox: deque[memoryview] = deque()
        self._arrivals = select.poll()
        self._arrivals.register(self.fileno, select.POLLIN)
        self._reader = FrameReader(self._socket, frames.FROM_WORKER, max_message_size)
        self.receive = self._reader.read

    def childs_ends(self) -> list[int]:
        """Its socket, tickets and credits."""
        return [self._theirs[0].fileno(), self._tickets.fileno(), self._theirs[1].fileno()]

    def close_childs_socket(self) -> None:
        """Once the template has it. Earlier, macOS could destroy a socket that is open only in transit."""
        self._theirs[0].close()

    @property
    def is_backed_up(self) -> bool:
        return bool(self._outbox)

    @property
    def backlog(self) -> int:
        """The bytes that wait for `flush`."""
        return sum(map(len, self._outbox))

    @property
    def is_between_frames(self) -> bool:
        """Whether no frame is half written or half read."""
        return not self._outbox and self._reader.is_between_frames

    def duplicates(self) -> tuple[socket.socket, io.FileIO]:
        """The socket and the inlet for tickets, for a borrower to use and to close. Raises `OSError`."""
        with contextlib.ExitStack() as undo:
            copy = undo.enter_context(self._socket.dup())
            inlet = io.FileIO(os.dup(self._ticket_inlet.fileno()), "w")
            undo.pop_all()
        return copy, inlet

    def peek(self) -> bytes:
        try:
            return self._socket.recv(frames.LARGE, socket.MSG_PEEK)
        except OSError:
            return b""

    def send(self, parts: list[Buffer]) -> None:
        """What does not fit now waits for `flush`."""
        if len(parts) == 1 and not self._outbox:
            sent = _send(self._socket, parts[0])
            if sent == len(parts[0]):
                return
            parts = [memoryview(parts[0])[sent:]]
        self._outbox.extend(map(memoryview, frames.coalesce(parts)))
        self.flush()

    def flush(self) -> None:
        outbox = self._outbox
        while outbox:
            sent = _send(self._socket, outbox[0][:_BUFFER_BYTES])
            if sent < len(outbox[0]):
                outbox[0] = outbox[0][sent:]
                return
            outbox.popleft()

    def wait(self, spins: bool, blocks: bool) -> bool:
        """Wait about a millisecond at most for something to read."""
        poll = self._arrivals.poll
        return (spins and spin(poll)) or (blocks and bool(poll(1)))

    def issue_tickets(self, first: int, count: int) -> None:
        if count == 1:
            self._ticket_inlet.write(TICKET.pack(first))
            return
        tickets = array.array("Q", range(first, first + count)).tobytes()
        for start in range(0, len(tickets), ATOMIC_WRITE):  # So that nobody can read half a ticket.
            self._ticket_inlet.write(tickets[start : start + ATOMIC_WRITE])

    def takes_more_tickets(self) -> bool:
        """Whether a write would not block. Linux frees a pipe's page only once all of it has been read."""
        room = select.poll()
        room.register(self._ticket_inlet, select.POLLOUT)
        return bool(room.poll(0))

    def take_tickets(self) -> int:
        """Take all that the child has not. Returns how many those were."""
        return len(self._tickets.read(MOST_TICKETS * TICKET.size) or b"") // TICKET.size

    def give_credits(self, count: int) -> int:
        """Returns how many there was room for."""
        return _send(self._credits, bytes(count))

    def last_words(self) -> bytes:
        """What the child wrote of its stack, once it is dead."""
        try:
            return self._credits.recv(frames.LARGE)
        except OSError:
            return b""

    def hang_up(self, how: int = socket.SHUT_RDWR) -> None:
        self._outbox.clear()
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)

    def close(self) -> None:
        self._outbox.clear()
        for end in (self._socket, self._tickets, self._ticket_inlet, self._credits, *self._theirs):
            end.close()


def _send(end: socket.socket, data: Buffer) -> int:
    try:
        return end.send(data, sockets.NO_SIGPIPE)
    except BlockingIOError:
        return 0
    except OSError as failure:  # The child is gone. The template's report will say how.
        reraise_interruption(failure)
        return len(data)
