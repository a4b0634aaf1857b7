"""The host's side of one worker.

    STARTING --ready--> SERVING --kill, retire--> DYING --the template's report--> DEAD

A link belongs to the reactor, with one exception: while it is idle, any thread may take it from the pool,
ship one job and wait a moment for the reply. The link's lock keeps the two apart. What a step has to tell
others is gathered under the lock, and told after it.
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
from jido_actors._actors.reactor import Alarm, reactor
from jido_actors._supervisor import deaths
from jido_actors._supervisor.briefing import Briefing
from jido_actors._supervisor.channel import Channel
from jido_actors._supervisor.job import STOPPED, Job
from jido_actors._supervisor.logs import log_relay
from jido_actors._supervisor.options import Options
from jido_actors._supervisor.shipment import Shipment
from jido_actors._supervisor.speeds import QUICK_MICROSECONDS, Speeds
from jido_actors._wire import frames
from jido_actors._wire.code import Packed
from jido_actors._wire.codec import CodecError
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import Frame, FrameError
from jido_actors._worker import linux
from jido_actors.errors import JidoError

_MOMENT = 0.001  # The longest that a caller holds a link, or that the reactor waits for one.
_STALL = 0.002  # After this long on one input, what waits behind it is taken back.
_TIDY = 0.05  # After this long, the reactor listens again to a link that a caller left unwatched.
_LAST_WORDS = 0.05  # How long a worker whose socket has closed has to exit by itself.
_GOODBYE = 1.0  # How long a retired worker has for its `atexit` functions.
_MOST_BACKLOG = 256 * 1024  # Logs and progress that the host has yet to pass on.
_HUNG_UP = "it closed its socket"


class State(enum.Enum):
    STARTING = enum.auto()
    SERVING = enum.auto()
    DYING = enum.auto()
    DEAD = enum.auto()


STARTING, SERVING, DYING, DEAD = State


class Home(Protocol):
    """The pool, as a link sees it."""

    options: Options
    speeds: Speeds
    completed: int

    def link_ready(self, link: Link) -> None: ...
    def link_free(self, link: Link) -> None: ...
    def link_failed(self, link: Link, error: JidoError) -> None: ...
    def link_gone(self, link: Link, crashed: bool) -> None: ...
    def requeue(self, jobs: list[Job]) -> None: ...


class Link:
    def __init__(self, home: Home, connection: socket.socket, shipment: Shipment) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._channel = Channel(connection, home.options.max_message_size, self._on_ready)
        self._briefing = Briefing()
        self._pid: int | None = None
        self._pidfd: int | None = None
        self._has_greeted = False
        self._offence: str | None = None  # How it broke the protocol.
        self._since = 0.0  # When the input now due was sent, or the one before it was answered.
        self._watchdog: Alarm | None = None
        self._backlog = 0
        self._news: list[Callable[[], object]] = []
        self.shipment = shipment
        self.state = STARTING
        self.calls_left: float = home.options.max_calls_per_worker or math.inf
        self.output: object = None  # Which stdout and stderr it was given.
        self.nursery: object = None
        self.idle_since = 0.0
        self.has_served = False

    # What the pool asks for.

    def set_up(self, initializer: Packed | None, ambient: tuple[Packed, ...]) -> None:
        out: list[Any] = []
        self._briefing.set_up(initializer, ambient, out)
        self._channel.write(out)
        self._channel.listen(True)

    def ship(self, jobs: list[Job], inputs: int, *, attend: bool = False, alone: bool = False) -> bool:
        """Send jobs to a free link. With `attend`, read the reply on this thread if it comes at once."""
        if not self._lock.acquire(timeout=_MOMENT):
            reactor.call_soon(self._step, self._offer)
            return False
        try:
            if self.state is not SERVING:
                return False
            self._ship(jobs, inputs, attend, alone)
            news, self._news = self._news, []
        finally:
            self._lock.release()
        for tell in news:
            tell()
        return True

    def kill(self, job: Job) -> None:
        self._step(self._kill, job)

    def take_back(self) -> None:
        self._step(self._take_back)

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

    def on_refused(self, reason: str) -> None:
        self._step(self._fail_to_start, deaths.no_resources(reason))
        self.on_exit(None, None)

    def on_exit(self, code: int | None, reason: str | None) -> None:
        self._step(self._on_exit, code, reason)

    # Everything below runs under the lock.

    def _step(self, action: Callable[..., object], *args: Any) -> None:
        if not self._lock.acquire(timeout=_MOMENT):  # A caller has it, and may be in a signal handler.
            reactor.call_at(monotonic() + _MOMENT, functools.partial(self._step, action, *args))
            return
        try:
            if self.state is not DEAD or action == self._kill:
                action(*args)
            news, self._news = self._news, []
        finally:
            self._lock.release()
        for tell in news:
            tell()

    def _tell(self, whom: Callable[..., object], *args: Any) -> None:
        self._news.append(functools.partial(whom, *args))

    def _ship(self, jobs: list[Job], inputs: int, attend: bool, alone: bool) -> None:
        for job in jobs:
            job.place = self
            # A kill sets the verdict, then looks for a place. So it finds this one, or we find the verdict.
            if job.verdict is not None:
                self._hand_back(jobs)
                self._offer()
                return
        channel = self._channel
        out: list[Any] = []
        self._briefing.forget_dropped(out)
        number = self.shipment.begin(jobs, inputs)
        self._since, self.has_served = monotonic(), True
        for job in jobs:
            job.began = self._since
            self._briefing.call(job, number, alone, out)
            number += 1
        if channel.is_listening is attend:
            channel.listen(not attend)
            if attend:
                self._watch(monotonic() + _TIDY)
        channel.write(out)
        if attend and not channel.is_backed_up:
            spin = alone and job.request.kind in self._home.speeds.quick
            until = self._since + _MOMENT
            while channel.wait(spin) and self._receive() and self.shipment.jobs and monotonic() < until:
                if self._news:
                    break
        if self.shipment.jobs and self.state is SERVING:
            self._listen()
            self._watch_running()

    def _on_ready(self, events: int) -> None:
        if events & EVENT_WRITE:
            self._step(self._channel.flush)
        if events & EVENT_READ:
            self._step(self._receive)

    def _receive(self) -> bool:
        """Read once. Returns whether there may be more."""
        received: list[Frame] = []
        try:
            try:
                self._channel.reader.read(received)
            finally:  # What came before a fault still counts.
                for frame in received:
                    self._on_frame(frame)
        except BlockingIOError:
            return False
        except FrameError as offence:
            self._offence = self._offence or str(offence)
            self._fail_to_start(deaths.broke_protocol("the initializer", self._pid, None, self._offence))
            self._destroy()
            return False
        except (EOFError, OSError):
            self._on_hang_up()
            return False
        if received and self.state is SERVING:
            if self.shipment.jobs:
                self._watch_running()
            elif self._since:
                self._offer()
        return True

    def _on_frame(self, frame: Frame) -> None:
        kind, number, hint, payload, _ = frame
        shipment = self.shipment
        if kind == frames.LOG:
            if shipment.jobs:
                shipment.jobs[0].client.has_logged = True
            log_relay.put(payload, self._owe(payload))
        elif kind == frames.READY and not self._has_greeted:
            self._on_greeting(payload)
        elif number != shipment.due or number >= shipment.end or kind == frames.READY:
            self._on_stray(number)
        elif kind == frames.PROGRESS:
            job = shipment.jobs[0]
            self._tell(job.client.job_progress, job, payload, self._owe(payload))
        else:
            job = shipment.jobs[0]
            job.replies.append(frame)
            job.started, job.is_quick = True, hint < QUICK_MICROSECONDS
            shipment.due += 1
            self.calls_left -= 1
            self._home.completed += 1
            self._since = monotonic()
            if len(job.replies) < job.request.size and kind == frames.FAILURE:
                self._take_back()  # The worker has given up the rest of this batch.
            elif len(job.replies) == job.request.size or shipment.due == shipment.end:
                self._finish_first()

    def _on_stray(self, number: int) -> None:
        # One late second answer is passed over, so that it does not cost the call that was sent since.
        if not 0 < number < self.shipment.due or self.calls_left == -math.inf:
            raise FrameError("it answered a call that it was not running")
        self.calls_left = -math.inf
        self._retire_if_free()

    def _finish_first(self) -> None:
        job = self.shipment.jobs.popleft()
        job.place = None
        self._home.speeds.note(job.request.kind, job.is_quick)
        self._news.append(job.end)

    def _offer(self) -> None:
        """The link is free. That is told before any job's end, so that the caller's next call finds it."""
        self._since = 0.0
        if self.calls_left < 1:
            self._retire_if_free()
        elif self.state is SERVING:
            self._news.insert(0, functools.partial(self._home.link_free, self))

    def _owe(self, payload: bytes) -> Callable[[], None]:
        cost = len(payload) + frames.OVERHEAD
        self._backlog += cost
        if self._backlog > _MOST_BACKLOG and self._channel.is_listening:
            self._channel.listen(False)
        return functools.partial(self._repay, cost)

    def _repay(self, cost: int) -> None:
        """Runs on any thread, without the lock."""
        self._backlog -= cost
        if not self._backlog and not self._channel.is_listening:
            reactor.call_soon(self._step, self._listen)

    def _listen(self) -> None:
        if self.state is SERVING or self.state is STARTING:
            self._channel.listen(True)

    def _take_back(self) -> list[Job]:
        shipment = self.shipment
        unstarted = shipment.take_back()
        self._hand_back(unstarted)
        if shipment.jobs and shipment.due >= shipment.end:
            self._finish_first()
        if not shipment.jobs and self._since:
            self._offer()
        return unstarted

    def _hand_back(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.place = None
        if jobs:
            self._tell(self._home.requeue, jobs)

    def _watch_running(self) -> None:
        shipment = self.shipment
        limit = shipment.jobs[0].run_limit
        if limit is not None:
            self._watch(self._since + limit)
        if shipment.end - shipment.due > 1:
            self._watch(self._since + _STALL)

    def _watch(self, when: float) -> None:
        """One alarm serves the link. An early one does no harm, so it is only ever brought forward."""
        watchdog = self._watchdog
        if watchdog is not None and watchdog.callback is not None:
            if watchdog.when <= when:
                return
            reactor.cancel(watchdog)
        self._watchdog = reactor.call_at(when, functools.partial(self._step, self._on_watchdog))

    def _on_watchdog(self) -> None:
        shipment = self.shipment
        if self._backlog <= _MOST_BACKLOG:
            self._listen()
            self._receive()  # The delay may have been the host's own.
        if self.state is not SERVING or not shipment.jobs:
            return
        job, waited = shipment.jobs[0], monotonic() - self._since
        if job.run_limit is not None and waited >= job.run_limit:
            job.verdict = job.verdict or job.overrun()
            self._kill(job)
        elif shipment.end - shipment.due > 1 and waited >= _STALL:
            self._home.speeds.note(job.request.kind, False)
            self._take_back()
        if self.state is SERVING and shipment.jobs:
            self._watch_running()

    def _kill(self, job: Job) -> None:
        shipment = self.shipment
        if job.place is not self:  # It has moved since the pool looked. Whoever has it will see the verdict.
            if job.place is None:
                self._tell(job.end, job.verdict)
        elif job not in shipment.jobs:  # Ctrl-C cut the shipping short.
            self._tell(job.end, job.verdict)
        elif job is shipment.jobs[0] and shipment.end - shipment.due == 1:
            self._destroy()  # Even if it has not started: a worker that does not take its call may be stuck.
        elif job not in self._take_back() and shipment.jobs and shipment.is_running(job):
            self._destroy()
        # Otherwise the worker has gone on to a later job, so this one's reply is on its way.

    def _destroy(self) -> None:
        if self.state is DEAD:
            return
        self.state = DYING
        for job in self._take_back()[:1]:
            job.tries += self._offence is not None
        if self._pid is not None:
            linux.send_signal(self._pid, self._pidfd, signal.SIGKILL)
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
        if self._pid is not None and not linux.has_ended(self._pidfd):
            self._offence = self._offence or _HUNG_UP
            self._fail_to_start(deaths.broke_protocol("the initializer", self._pid, None, self._offence))
            self._destroy()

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
            self._tell(self._home.link_ready, self)

    def _fail_to_start(self, error: JidoError) -> None:
        if self.state is STARTING:
            self._tell(self._home.link_failed, self, error)
            self._destroy()

    def _on_exit(self, code: int | None, reason: str | None) -> None:
        self._channel.hang_up()  # So that the reading below must end.
        pid, self._pid = self._pid, None
        if self.state is SERVING:
            self.state = DYING
        while self._offence in (None, _HUNG_UP) and self._receive():
            pass
        self._fail_to_start(deaths.died_starting(pid, code))
        self.state = DEAD
        for job in self._take_back()[:1]:
            job.tries += 1
        jobs = list(self.shipment.jobs)
        self.shipment.jobs.clear()
        self._tell(self._home.link_gone, self, any(job.verdict is None for job in jobs))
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
            if self._offence is not None and (self._offence != _HUNG_UP or code == -signal.SIGKILL):
                return deaths.broke_protocol(name, pid, code, self._offence)
            return deaths.died(name, pid, code, reason)
        if job.verdict.details.get("reason") == STOPPED:
            return job.verdict.with_details(**deaths.exit_details(pid, code))
        return job.verdict

    def _close_descriptors(self) -> None:
        self.shipment.close()
        if self._pidfd is not None:
            with contextlib.suppress(OSError):
                os.close(self._pidfd)
