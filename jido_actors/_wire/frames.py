"""Frames: how messages are laid out on a worker's socket, and put together again without blocking."""

from __future__ import annotations

import functools
import io
import socket
import struct
from typing import Any, Final, NamedTuple

# kind, number, hint, size of the payload
HEADER: Final = struct.Struct("<BQIQ")
_HEADER_SIZE: Final = HEADER.size
TICKET: Final = struct.Struct("Q")
LARGE: Final = 64 * 1024

# Either way. Large buffers go ahead of the frame that they belong to, so that nobody copies them.
BLOB: Final = 0xA0
# To a worker.
AMBIENT: Final = 0xA1
DEFINE: Final = 0xA2  # The number is the definition's id.
FORGET: Final = 0xA3
SET_UP: Final = 0xA4
CALL: Final = 0xA5  # The number is that of its first ticket. The hint is a sum of these:
EXPECT_SOON: Final = 1  # The next call may come at once.
TICKET_FOLLOWS: Final = 2  # The host issues the tickets after the frame, if at all.
LETTER: Final = 0xA8  # A message for an actor. The number is its ticket's.
REPLY: Final = 0xA9  # To the REQUEST of that number.
# From a worker. In the first three, the number is a ticket's and the hint is the microseconds taken.
VALUE: Final = 0xB0
OUTCOME: Final = 0xB1
FAILURE: Final = 0xB2
PROGRESS: Final = 0xB3
LOG: Final = 0xB4
READY: Final = 0xB5  # Holds an error if the set-up failed.
RETIRING: Final = 0xB6  # It will take no further ticket, and exits once the host hangs up.
DOOMED: Final = 0xB7  # The next answer counts only once the worker is dead. It takes no further ticket.
GROUP_STOPPED: Final = 0xB8  # Before an answer: another call of the same Flow has failed meanwhile.
REQUEST: Final = 0xBA  # Its code has used the ref of an actor. See `_actors/remote.py`.
BORN: Final = 0xBB  # An actor's `__init__` has returned. It holds the table of its attributes.
OPEN: Final = 0xBC  # So has its `on_start`.

TO_WORKER: Final = frozenset({BLOB, AMBIENT, DEFINE, FORGET, SET_UP, CALL, LETTER, REPLY})
ANSWERS: Final = frozenset({VALUE, OUTCOME, FAILURE})
FROM_WORKER: Final = frozenset(
    {BLOB, *ANSWERS, PROGRESS, LOG, READY, RETIRING, DOOMED, GROUP_STOPPED, REQUEST, BORN, OPEN}
)

# What a frame costs its reader beyond its bytes, so that a flood of empty ones is counted too.
OVERHEAD: Final = 256

# The host always reads, so that an answer never waits behind logs. Instead, a worker holds itself back: it
# sends no log record or progress while those that it has sent cost more than WINDOW. For each CREDIT of that
# cost that the host has dealt with, it writes a byte to the worker's credit socket.
WINDOW: Final = 4 << 20
CREDIT: Final = 64 * 1024

# The other way, that socket carries the stack of a worker that is dying. This line begins a coroutine's.
TASK_STACK: Final = b"Task (most recent call first):\n"

Buffer = bytes | memoryview


class Frame(NamedTuple):
    kind: int
    number: int
    hint: int
    payload: bytes
    blobs: tuple[io.BytesIO, ...] = ()

    @property
    def size(self) -> int:
        return len(self.payload) + sum(len(blob.getvalue()) + OVERHEAD for blob in self.blobs)


_new_frame = functools.partial(tuple.__new__, Frame)  # Twice as quick as `Frame(...)`.


class Blob(io.BytesIO):
    """A large buffer that has arrived. With no copy, it gives either `bytes` or the memory of an array."""

    def __del__(self) -> None:
        """`BytesIO` would close itself, and that fails if the collector frees it together with its array."""


class FrameError(Exception):
    """The other side broke the protocol."""


def frame(kind: int, number: int, payload: bytes, blobs: Any = (), hint: int = 0) -> list[Any]:
    """The buffers to write for one message."""
    header = HEADER.pack(kind, number, hint, len(payload))
    parts = [header + payload] if len(payload) < LARGE else [header, payload]
    if blobs:
        parts[:0] = [part for blob in blobs for part in (HEADER.pack(BLOB, 0, 0, len(blob)), blob)]
    return parts


def coalesce(parts: list[Any]) -> list[Any]:
    """The same bytes in as few writes as need no large copy."""
    merged: list[Any] = []
    small: list[Any] = []
    for part in parts:
        if len(part) < LARGE:
            small.append(part)
        else:
            merged += [b"".join(small), part] if small else [part]
            small = []
    return [*merged, b"".join(small)] if small else merged


class FrameReader:
    """Turns what arrives on a socket into frames. A message, with its blobs, is at most `limit` bytes."""

    def __init__(self, connection: socket.socket, kinds: frozenset[int], limit: float) -> None:
        self._connection = connection
        self._kinds = kinds
        self._limit = limit
        self._rest = b""  # The start of a small frame.
        self._blobs: list[io.BytesIO] = []
        self._blob_bytes = 0
        # A large frame is read straight into its final buffer: its header, the buffer, and its size.
        self._large: tuple[tuple[int, int, int], io.BytesIO, int] | None = None

    @property
    def is_between_frames(self) -> bool:
        return not (self._rest or self._blobs or self._large)

    def read(self, frames: list[Frame]) -> None:
        """Receive once, and add each message that is now whole. Raises `EOFError` at the end."""
        if self._large is not None:
            self._read_large(frames, *self._large)
            return
        data = self._connection.recv(LARGE)
        if not data:
            raise EOFError
        self.feed(data, frames)

    def feed(self, data: bytes, frames: list[Frame]) -> None:
        if self._rest:
            data, self._rest = self._rest + data, b""
        position, end = 0, len(data)
        while (start := position + _HEADER_SIZE) <= end:
            kind, number, hint, size = HEADER.unpack_from(data, position)
            if kind not in self._kinds or size + self._blob_bytes > self._limit:
                raise self._refusal(kind, size)
            if start + size > end:
                if size >= LARGE:
                    self._begin_large((kind, number, hint), size, data[start:])
                    return
                break
            position = start + size
            if kind == BLOB or self._blobs:
                self._add(frames, (kind, number, hint), Blob(data[start:position]), size)
            else:
                frames.append(_new_frame((kind, number, hint, data[start:position], ())))
        if position < end:
            if data[position] not in self._kinds:
                raise self._refusal(data[position], 0)
            self._rest = data[position:]

    def _refusal(self, kind: int, size: int) -> FrameError:
        if kind not in self._kinds:
            return FrameError("it wrote something that is not a frame")
        return FrameError(f"it began a message of {size + self._blob_bytes} bytes, over max_message_size")

    def _begin_large(self, header: tuple[int, int, int], size: int, start: bytes) -> None:
        try:
            # Zeroed pages cost nothing until they are written, so a false claim takes no memory.
            buffer = Blob(bytes(size))
        except (MemoryError, OverflowError):
            raise FrameError(f"it began a message of {size} bytes, for which there is no memory") from None
        buffer.write(start)
        self._large = header, buffer, size

    def _read_large(
        self, frames: list[Frame], header: tuple[int, int, int], buffer: io.BytesIO, size: int
    ) -> None:
        # No view is kept: `getvalue` would copy, and the collector cannot free a buffer with its view.
        with buffer.getbuffer() as whole, whole[buffer.tell() :] as unfilled:
            count = self._connection.recv_into(unfilled)
        if not count:
            raise EOFError
        if buffer.seek(count, io.SEEK_CUR) == size:
            self._large = None
            buffer.seek(0)
            self._add(frames, header, buffer, size)

    def _add(self, frames: list[Frame], header: tuple[int, int, int], buffer: io.BytesIO, size: int) -> None:
        if header[0] == BLOB:
            self._blobs.append(buffer)
            self._blob_bytes += size + OVERHEAD
        else:
            frames.append(Frame(*header, buffer.getvalue(), tuple(self._blobs)))
            self._blobs, self._blob_bytes = [], 0
