"""The body of the frames that go to a worker. The worker trusts the host, so `marshal` will do."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any

from jido_actors._wire.code import Definition, Packed
from jido_actors._wire.frames import LARGE

# Stands for a Packed in a frame: its bytes, or how many blobs it takes up.
Field = bytes | int


def to_field(packed: Packed | Definition, blobs: list[Any]) -> Field:
    if not packed.buffers and len(packed.data) < LARGE:
        return packed.data
    blobs += [packed.data, *packed.buffers]
    return 1 + len(packed.buffers)


def from_field(field: Field, blobs: Iterator[io.BytesIO]) -> tuple[bytes, Sequence[io.BytesIO]]:
    if isinstance(field, bytes):
        return field, ()
    data, *buffers = [next(blobs) for _ in range(field)]
    return data.getvalue(), buffers
