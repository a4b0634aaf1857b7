"""The life of one worker, as the host sees it.

    STARTING --ready--> SERVING --kill, retire--> DYING --the template's report--> DEAD

A worker belongs to the reactor, with one exception: while it is idle, any thread may take it from the pool,
ship one job and wait a moment for the reply. Its lock keeps the two apart. What a step has to tell others is
gathered under the lock, and told after it.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import os
import signal
import socket
import threading
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from time import monotonic
from typing import Any, Protocol

from jido_actors._action.targets import target_name
from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._platform import processes
from jido_actors._pool import deaths
from jido_actors._pool.channel import Channel
from jido_actors._pool.job import STOPPED, Job
from jido_actors._pool.options import Options
from jido_actors._pool.shipment import Shipment
from jido_actors._wire.codec import CodecError
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import FrameError
from jido_actors.errors import JidoError

MOMENT = 0.001  # The longest that a caller holds a worker's lock, or that the reactor waits for it.
_LAST_WORDS = 0.05  # How long a worker whose socket has closed has to exit by itself.
_GOODBYE = 1.0  # How long a retired worker has for its `atexit` functions.
_HUNG_UP = "it closed its socket"


class State(enum.Enum):
    STARTING = enum.auto()
    SERVING = enum.auto()
    DYING = enum.auto()
    DEAD = enum.auto()


STARTING, SERVING, DYING, DEAD = State


class Roster(Protocol):
    """Who is told when a worker starts or ends."""

    def worker_ready(self, link: Any) -> None: ...
    def worker_failed(self, link: Any, error: JidoError) -> None: ...
    def worker_gone(self, link: Any, crashed: bool) -> None: ...


class Lifecycle:
    def __init__(
        self, roster: Roster, options: Options, connection: socket.socket, shipment: Shipment
    ) -> None:
        self._roster = roster
        self._options = options
        self._lock = threading.RLock()  # Unlike a plain lock, it knows who has it.
        self._channel = Channel(connection, options.max_message_size, self._on_ready)
        self._pid: int | None = None
        self._pidfd: int | None = None
        self._has_greeted = False
        self._is_closed = False
        self._offence: str | None = None  # How it broke the protocol.
        self._watchdog: Alarm | None = None
        self._news: list[Callable[[], object]] = []
        self.nursery: Any = None
        self.shipment = shipment
        self.state = STARTING
        self.calls_left: float = options.max_calls_per_worker or math.inf

    def retire(self) -> None:
        """Let the worker exit, once its jobs are done."""
        self.calls_left = 0
        self._step(self._retire_if_free)

    def destroy(self) -> None:
        self._step(self._destroy)

    def after_fork(self) -> None:
        self._channel.after_fork()
        self._close_descriptors()

    # What the nursery reports.

    def on_spawned(self, pid: int, pidfd: int | None) -> None:
        self._pid, self._pidfd = pid, pidfd
        self._step(self._destroy if self.state is DYING else self._begin_serving)

    def on_refused(self, error: JidoError) -> None:
        self._step(self._fail_to_start, error)
        self.on_exit(None, None)

    def on_exit(self, code: int | None, reason: str | None) -> None:
        self._step(self._on_exit, code, reason)

    def _on_ready(self, events: int) -> None:
        if events & EVENT_WRITE:
            self._step(self._channel.flush)
        if events & EVENT_READ:
            self._step(self._receive)

    def _step(self, action: Callable[..., object], *args: Any) -> None:
        if not self._lock.acquire(timeout=MOMENT):  # A caller has it, and may be in a signal handler.
            reactor.call_at(monotonic() + MOMENT, functools.partial(self._step, action, *args))
            return
        try:
            if self.state is not DEAD:
                action(*args)
            news, self._news = self._news, []
        finally:
            self._lock.release()
        for tell in news:
            tell()

    # Everything below runs under the lock.

    def _receive(self) -> bool:
        """Read once. Returns whether there may be more."""
        raise NotImplementedError

    def _take_back(self) -> list[Job]:
        """Stop anything more from starting, and hand back the jobs that have not."""
        raise NotImplementedError

    def _tell(self, whom: Callable[..., object], *args: Any) -> None:
        self._news.append(functools.partial(whom, *args))

    def _on_greeting(self, payload: bytes) -> None:
        self._has_greeted = True
        if not payload:
            self._begin_serving()
            return
        try:
            self._fail_to_start(decode_error(payload, unknown="refuse"))
        except CodecError:
            raise FrameError("it sent a malformed greeting") from None

    def _begin_serving(self) -> None:
        # The worker's greeting and the template's report of it come by different sockets, in either order.
        if self.state is STARTING and self._has_greeted and self._pid is not None:
            self.state = SERVING
            self._tell(self._roster.worker_ready, self)

    def _fail_to_start(self, error: JidoError) -> None:
        if self.state is STARTING:
            self._tell(self._roster.worker_failed, self, error)
            self._destroy()

    def _on_offence(self, offence: str) -> None:
        self._offence = self._offence or offence
        self._fail_to_start(deaths.broke_protocol("the initializer", self._pid, None, self._offence))
        self._destroy()

    def _destroy(self) -> None:
        if self.state is DEAD:
            return
        self.state = DYING
        for job in self._take_back()[:1]:
            job.tries += self._offence is not None
        if self._pid is not None:
            try:
                processes.send_signal(self._pid, self._pidfd, signal.SIGKILL)
            except PermissionError:
                self.nursery.kill(self)
        self._channel.listen(False)

    def _retire_if_free(self) -> None:
        if self.state is STARTING:
            self._destroy()
        elif self.state is SERVING and not self.shipment.jobs:
            self.state = DYING
            self._channel.hang_up(socket.SHUT_WR)
            reactor.call_at(monotonic() + _GOODBYE, self.destroy)

    def _on_hang_up(self) -> None:
        self._channel.listen(False)
        if self.state is SERVING:
            self.state = DYING
        if self.state is not DEAD:
            reactor.call_at(monotonic() + _LAST_WORDS, functools.partial(self._step, self._on_silence))

    def _on_silence(self) -> None:
        if self._pid is not None and not processes.has_ended(self._pid, self._pidfd):
            self._on_offence(_HUNG_UP)

    def _on_exit(self, code: int | None, reason: str | None) -> None:
        self._channel.hang_up()  # So that the reading below must end.
        pid, self._pid = self._pid, None
        if self.state is SERVING:
            self.state = DYING
        while self._offence in (None, _HUNG_UP) and self._receive():
            pass
        self._fail_to_start(deaths.died_starting(pid, code, reason))
        self.state = DEAD
        for job in self._take_back()[:1]:
            job.tries += 1
        jobs = list(self.shipment.jobs)
        self.shipment.jobs.clear()
        self._tell(self._roster.worker_gone, self, any(job.verdict is None for job in jobs))
        for job in jobs:
            job.place, job.started, job.is_quick = None, True, False
            self._tell(job.end, self._cause_of_death(job, pid, code, reason))
        self._channel.close()
        self._close_descriptors()
        if self._watchdog is not None:
            reactor.cancel(self._watchdog)

    def _cause_of_death(self, job: Job, pid: int | None, code: int | None, reason: str | None) -> JidoError:
        if job.verdict is None:
            name = target_name(job.call.target)
            # A large process closes its socket well before it is seen to have exited.
            we_killed_it = code == -signal.SIGKILL and reason is None
            if self._offence is not None and (self._offence != _HUNG_UP or we_killed_it):
                return deaths.broke_protocol(name, pid, code, self._offence)
            return deaths.died(name, pid, code, reason)
        if job.verdict.details.get("reason") == STOPPED:
            return job.verdict.with_details(**deaths.exit_details(pid, code))
        return job.verdict

    def _close_descriptors(self) -> None:
        if self._is_closed:  # The host forked just as they were closed. Their numbers may be another's now.
            return
        self._is_closed = True
        self.shipment.close()
        if self._pidfd is not None:
            with contextlib.suppress(OSError):
                os.close(self._pidfd)
