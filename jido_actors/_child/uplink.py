"""Shares a worker's connection among its main loop, an actor, and any threads that use refs of actors.

No thread is kept for reading. Whoever waits for something reads, and sorts all that comes. The others wait
until it has done so, and then one of them takes over.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from jido_actors._action.context import Context
from jido_actors._action.results import Outcome
from jido_actors._child import failures
from jido_actors._child.connection import HostConnection
from jido_actors._child.event_loop import EventLoop
from jido_actors._child.signals import deferral
from jido_actors._wire import frames
from jido_actors._wire.frames import Buffer, Frame
from jido_actors.errors import ActorError

Encode = Callable[[Outcome], tuple[int, bytes, list[Buffer]]]

_RECHECK_SECONDS = 0.02
_BETWEEN_TURNS = 0.001  # In a run of quick calls. A turn of the event loop costs as much as one of those.


class WorkerUplink:
    def __init__(
        self,
        connection: HostConnection,
        limit: int,
        is_plain: bool,
        encode: Encode,
        emit: Callable[[int, object], None],
        before_answer: Callable[[], object],
        present_call: Callable[[], tuple[Context | None, object]],
    ) -> None:
        self.present_call = present_call
        self.is_plain, self.emit, self.take_ticket = is_plain, emit, connection.take_ticket
        self.letters: deque[Frame] = deque()
        self.is_in_use = False  # From then on, the worker's main loop must read by `receive`.
        self._connection, self._limit, self._encode = connection, limit, encode
        self._before_answer = before_answer
        self._others: deque[Frame] = deque()  # For the main loop.
        self._on_reply: Callable[[Frame], object] = bool
        self._reading = threading.RLock()
        self._has_read = threading.Condition(threading.RLock())
        self._waiters = 0  # Under that condition.
        self._next_turn = 0.0

    def request(
        self, number: int, payload: bytes, blobs: Sequence[Buffer], on_reply: Callable[[Frame], object]
    ) -> None:
        size = len(payload) + sum(len(blob) + frames.OVERHEAD for blob in blobs)
        if size > self._limit:
            raise failures.too_large("message", size, self._limit)
        self._on_reply = on_reply
        if not deferral.call(self._connection.send_request, number, payload, blobs, self._begin_use):
            message = "the call that was given this ref is over, so its threads cannot use it any more"
            raise ActorError(message, {"reason": "forbidden", "started": False})

    def _begin_use(self) -> None:
        self.is_in_use = True

    def receive(self, expect_soon: bool) -> list[Frame]:
        """For the main loop."""
        if not self.is_in_use:
            return self._connection.receive(expect_soon)
        self.read_until(self._others.__len__, None)
        return [self._others.popleft()]

    def wait_in(self, loop: EventLoop) -> None:
        """Before `receive`: let what calls have left on `loop` go on, until a frame comes."""
        # Once refs are in use, another thread may read the frame first.
        seconds = _RECHECK_SECONDS if self.is_in_use else None
        while not self._others and loop.has_work():
            if not self.is_in_use and monotonic() < self._next_turn:
                self._connection.stay_awake()
                if not self._connection.stays_quiet(0.0):
                    return
            loop.run_until_readable(self._connection.descriptors[0], seconds)
            self._next_turn = monotonic() + _BETWEEN_TURNS
            if self.is_in_use:
                self.read_until(self._others.__len__, 0.0)
            elif not self._connection.stays_quiet(0.0):
                return

    def read_until(self, is_done: Callable[[], object], timeout: float | None) -> None:
        until = None if timeout is None else monotonic() + timeout
        while not is_done():
            left = None if until is None else max(until - monotonic(), 0.0)
            if not self._try_to_read(is_done, left):
                self._wait_for_reader(is_done, left)
            if left == 0.0:
                return

    def _try_to_read(self, is_done: Callable[[], object], seconds: float | None) -> bool:
        if not self._reading.acquire(blocking=False):
            return False
        try:
            # A signal handler may raise during the wait, but not while frames are in hand.
            if not is_done() and not self._connection.stays_quiet(seconds):
                deferral.call(self._read)
        finally:
            self._reading.release()
            if self._waiters:
                with self._has_read:
                    self._has_read.notify_all()
        return True

    def _read(self) -> None:
        for frame in self._connection.receive_once():
            if frame.kind == frames.LETTER:
                self.letters.append(frame)
            elif frame.kind == frames.REPLY:
                self._on_reply(frame)
            else:
                self._others.append(frame)

    def _wait_for_reader(self, is_done: Callable[[], object], seconds: float | None) -> None:
        with self._has_read:
            self._waiters += 1  # First, so that a reader who is leaving sees us, or we see that it has left.
            try:
                if self._reading.acquire(blocking=False):
                    self._reading.release()
                    self._has_read.notify_all()  # Somebody may have taken us for a reader.
                elif not is_done():
                    self._has_read.wait(seconds)
            finally:
                self._waiters -= 1

    # For an actor.

    def serve_actor(self) -> None:
        self.is_in_use = self._connection.serves_actor = True

    def next_letter(self, expect_soon: bool) -> Frame:
        if not self.letters:
            if expect_soon:
                self._connection.stay_awake()
            self.read_until(self.letters.__len__, None)
        return self.letters.popleft()

    def announce(self, kind: int, payload: bytes) -> None:
        self._before_answer()
        deferral.call(self._connection.send, kind, 0, payload)

    def answer(self, number: int, outcome: Outcome) -> None:
        deferral.call(self._answer, number, outcome)

    def _answer(self, number: int, outcome: Outcome) -> None:
        kind, payload, blobs = self._encode(outcome)
        self._before_answer()
        self._connection.send(kind, number, payload, blobs)
