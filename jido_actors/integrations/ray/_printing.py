"""Carries what workers print from a node's pipes to the driver's stdout and stderr."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import threading
from collections.abc import Callable
from queue import SimpleQueue
from selectors import EVENT_READ

from jido_actors._loop.reactor import reactor
from jido_actors._process.output import Output

_PIPE_BYTES = 1 << 16
_MOST_UNWRITTEN = 1 << 20
_WINDOW = 0.1  # How long a result waits for what was printed before it.

Done = Callable[[], object]


def routes(output: Output) -> list[int]:
    """For stdout and stderr on a node: `subprocess.PIPE`, or the constant that the user gave."""
    constants = (subprocess.DEVNULL, subprocess.STDOUT)
    return [stream if stream in constants else subprocess.PIPE for stream in output._streams]


class Taps:
    """On a node's reactor. While the driver is far behind, it reads nothing, and so `print` blocks."""

    def __init__(self, routes: list[int], forward: Callable[[int, bytes, Done], object]) -> None:
        self._forward = forward
        self._unwritten = 0
        pipes = {stream: os.pipe() for stream, route in enumerate(routes) if route == subprocess.PIPE}
        self.output = Output(*(pipes[n][1] if n in pipes else route for n, route in enumerate(routes)))
        self._ends: dict[int, int] = {stream: end for stream, (end, _) in pipes.items()}
        for end, inlet in pipes.values():
            os.set_blocking(end, False)
            os.close(inlet)
        reactor.call_soon(self._listen, EVENT_READ)

    def drain(self, even_if_behind: bool = False) -> None:
        for stream in self._ends:
            self._read(stream, even_if_behind)

    def _read(self, stream: int, even_if_behind: bool = False) -> None:
        if self._unwritten <= _MOST_UNWRITTEN or even_if_behind:
            with contextlib.suppress(BlockingIOError):
                data = os.read(self._ends[stream], _PIPE_BYTES)
                self._count(len(data))
                self._forward(stream, data, functools.partial(self._count, -len(data)))

    def _count(self, change: int) -> None:
        before = EVENT_READ if self._unwritten <= _MOST_UNWRITTEN else 0
        self._unwritten += change
        after = EVENT_READ if self._unwritten <= _MOST_UNWRITTEN else 0
        if before != after:
            self._listen(after)

    def _listen(self, events: int) -> None:
        for end in self._ends.values():
            reactor.watch(end, events, lambda _: self.drain())


class Printer:
    """On the driver. It writes on a thread of its own, so that a slow reader delays no result for long."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._chunks: SimpleQueue[tuple[int, bytes, Done] | None] = SimpleQueue()
        self._is_stuck = False
        self.thread = threading.Thread(target=self._run, name="jido-ray-printer", daemon=True)

    def put(self, stream: int, data: bytes, done: Done) -> None:
        self._chunks.put((stream, data, done))

    def flush(self) -> None:
        if not self._is_stuck:
            flushed = threading.Event()
            self.put(0, b"", flushed.set)
            if not flushed.wait(_WINDOW):
                self._is_stuck = True
                self.put(0, b"", functools.partial(setattr, self, "_is_stuck", False))

    def finish(self) -> None:
        self._chunks.put(None)

    def _run(self) -> None:
        while (chunk := self._chunks.get()) is not None:
            stream, data, done = chunk
            with contextlib.suppress(OSError), self._output.opened() as (descriptors, _):
                while data:
                    data = data[os.write(descriptors[stream], data) :]
            done()
