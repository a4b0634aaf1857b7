"""The file that a pickler writes to. It keeps large buffers apart, so that nobody copies them."""

from __future__ import annotations

import pickle

from jido_actors._wire.code.parcels import BYTES, WRITABLE, Packed
from jido_actors._wire.frames import LARGE, Buffer

_FROM_BUFFER = {
    pickle.BINBYTES: pickle.NEXT_BUFFER,
    # `str(buffer, "utf-8", "surrogatepass")`
    pickle.BINUNICODE: b"cbuiltins\nstr\n%bVutf-8\nVsurrogatepass\n%b%b"
    % (pickle.NEXT_BUFFER, pickle.TUPLE3, pickle.REDUCE),
}


class PickleStream:
    """With `borrow`, an array's memory is sent from where it is, so it must not change until it is sent."""

    __slots__ = ("_borrow", "_chunks", "write")

    def __init__(self, borrow: bool) -> None:
        self._borrow = borrow
        self._chunks: list[bytes | list[memoryview]] = []  # An array's memory is in a list of its own.
        self.write = self._chunks.append

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        """The pickler's `buffer_callback`."""
        view = buffer.raw()
        if len(view) >= LARGE:
            self._chunks.append([view])
        return len(view) < LARGE

    def take(self, preamble: bytes) -> Packed:
        """`preamble`, and all that was written since the last `take`.

        `pickle` has no callback for `bytes`. But from 64 KiB, it writes their opcode last in one chunk, and
        the very object as the next. That opcode is replaced by the one for "take the next buffer".
        Likewise for a `str`, whose next chunk is its UTF-8.
        """
        chunks = self._chunks
        if len(chunks) == 1:
            return Packed(preamble + chunks.pop())  # type: ignore[operator]
        stream: list[Buffer] = [preamble]
        buffers: list[Buffer] = []
        layout = ""
        payload_is_next = False
        for chunk in chunks:
            if isinstance(chunk, list):
                buffers.append(chunk[0] if self._borrow else bytes(chunk[0]))
                layout += WRITABLE
            elif payload_is_next and type(chunk) is bytes and (opcodes := _from_buffer(stream[-1], chunk)):
                stream[-1] = bytes(stream[-1][:-5]) + opcodes
                buffers.append(chunk)
                layout += BYTES
                payload_is_next = False
            else:
                payload_is_next = not payload_is_next and _ends_outside_a_frame(chunk)
                stream.append(chunk)
        chunks.clear()
        return Packed(b"".join(stream), buffers, layout)


def _ends_outside_a_frame(chunk: bytes) -> bool:
    """Whether the chunk ends with the opcode of a large payload, which is then the next chunk."""
    start = 2 if chunk.startswith(pickle.PROTO) else 0
    if not chunk.startswith(pickle.FRAME, start):
        return not chunk.endswith(pickle.STOP) or len(chunk) > start + 3  # A tiny pickle has no frame.
    return len(chunk) > start + 9 + int.from_bytes(chunk[start + 1 : start + 9], "little")


def _from_buffer(before: Buffer, payload: bytes) -> bytes | None:
    """The opcodes that make the same value from a buffer, if `before` ends with one that they can replace."""
    is_its_size = int.from_bytes(before[-4:], "little") == len(payload)
    return _FROM_BUFFER.get(bytes(before[-5:-4])) if is_its_size else None
