"""Fuzz the frame decoder. However a stream is cut, it gives the same frames, within the limit, or an error.

python -m tests.fuzz.fuzz_frames -max_total_time=60 -rss_limit_mb=1024 -timeout=5
"""

import io
import sys

import atheris

with atheris.instrument_imports(include=["jido_actors._wire.frames"]):
    from jido_actors._wire import frames

LIMIT = 200_000


class Stream(io.BytesIO):
    """A socket that gives at most `step` bytes at a time."""

    def __init__(self, data, step):
        super().__init__(data)
        self._step = step

    def recv(self, size):
        return self.read(min(size, self._step))

    def recv_into(self, buffer):
        return self.readinto(buffer[: self._step])


def stream_from(source):
    """Raw junk, mixed with headers that tell the truth or lie, since chance alone rarely makes one."""
    parts = []
    while source.remaining_bytes() and len(parts) < 12:
        if source.ConsumeIntInRange(0, 7) == 0:
            parts.append(source.ConsumeBytes(source.ConsumeIntInRange(1, 30)))
            continue
        kind = source.PickValueInList(sorted(frames.FROM_WORKER))
        size = source.PickValueInList([0, 9, frames.LARGE, LIMIT]) + source.ConsumeIntInRange(0, 2)
        claim = source.ConsumeUInt(8) if source.ConsumeIntInRange(0, 7) == 0 else size
        parts.append(frames.HEADER.pack(kind, 1, 0, claim) + source.ConsumeBytes(1) * size)
    return b"".join(parts)


def read(data, step):
    reader, received = frames.FrameReader(Stream(data, step), frames.FROM_WORKER, LIMIT), []
    try:
        while True:
            reader.read(received)
    except (EOFError, frames.FrameError) as end:
        return type(end), [(*frame[:4], [blob.getvalue() for blob in frame[4]]) for frame in received]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    step = source.ConsumeIntInRange(1, 70_000)
    stream = stream_from(source)
    end, messages = read(stream, frames.LARGE)
    assert (end, messages) == read(stream, max(step, len(stream) // 300))
    assert all(len(payload) + sum(map(len, blobs)) <= LIMIT for *_, payload, blobs in messages)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
