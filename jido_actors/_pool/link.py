"""The traffic with one worker: shipping jobs, reading replies, and taking jobs back or killing them."""

from __future__ import annotations

import functools
import math
import os
import socket
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol

from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._loop.reactor import reactor
from jido_actors._pool.briefing import Briefing
from jido_actors._pool.job import Job
from jido_actors._pool.lifecycle import DEAD, DYING, MOMENT, SERVING, STARTING, Lifecycle, Roster
from jido_actors._pool.logs import LogSink
from jido_actors._pool.options import Options
from jido_actors._pool.shipment import Shipment
from jido_actors._pool.speeds import QUICK_MICROSECONDS, Speeds
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Initializer
from jido_actors._wire.frames import Frame, FrameError

_STALL = 0.002  # After this long on one input, what waits behind it is taken back.
_TIDY = 0.05  # After this long, the reactor listens again to a link that a caller left unwatched.


class Dispatcher(Protocol):
    """Who gives a link its jobs."""

    options: Options
    speeds: Speeds
    relay_log: LogSink
    completed: int

    def link_free(self, link: Link) -> None: ...
    def requeue(self, jobs: list[Job]) -> None: ...


class Link(Lifecycle):
    def __init__(
        self, home: Dispatcher, roster: Roster, connection: socket.socket, shipment: Shipment
    ) -> None:
        super().__init__(roster, home.options, connection, shipment)
        self._home = home
        self._briefing = Briefing()
        self._since = 0.0  # When the input now due was sent, or the one before it was answered. 0 while free.
        self._repaid = 0
        self._is_doomed = False
        self._last_answer: Frame | None = None
        self.output: object = None  # Which stdout and stderr it was given.
        self.idle_since = 0.0
        self.has_served = False

    def set_up(self, initializer: Initializer | None, ambient: Ambient) -> None:
        out: list[Any] = []
        self._briefing.set_up(initializer, ambient, out)
        self._channel.write(out)
        self._channel.listen(True)

    def ship(self, jobs: list[Job], inputs: int, *, attend: bool = False, alone: bool = False) -> bool:
        """Send jobs to a free link. With `attend`, read the reply on this thread if it comes at once."""
        try:
            if not self._lock.acquire(timeout=MOMENT):
                reactor.call_soon(self._step, self._offer)
                return False
            if self.state is not SERVING:
                return False
            self._ship(jobs, inputs, attend, alone)
            news, self._news = self._news, []
        except BaseException:  # Ctrl-C, which may have left this link in any state.
            if self._lock._is_owned():  # type: ignore[attr-defined]
                self.calls_left = 0
                self.state = DYING if self.state is SERVING else self.state
                self._channel.abandon()
                reactor.call_soon(self.destroy)
            raise
        finally:
            try:  # noqa: SIM105 - Ctrl-C may have come just before or just after the lock was taken.
                self._lock.release()
            except RuntimeError:
                pass
        for tell in news:
            tell()
        return True

    def kill(self, job: Job) -> None:
        self._step(self._kill, job)
        if self.state is DEAD and job.place is self:  # Ctrl-C cut the shipping short.
            job.end(job.verdict)

    def take_back(self) -> None:
        self._step(self._take_back)

    # Everything below runs under the lock.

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
            spinning = alone and job.request.kind in self._home.speeds.quick
            until = self._since + MOMENT
            while channel.wait(spinning=spinning, blocking=not job.client.is_hurried) and self._receive():
                if self._news or monotonic() >= until:
                    break
        if self.shipment.jobs and self.state is SERVING:
            self._listen()
            self._watch_running()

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
            self._on_offence(str(offence))
            return False
        except (EOFError, OSError) as failure:
            reraise_interruption(failure)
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
            self._home.relay_log(payload, self._owe(payload))
        elif kind == frames.READY and not self._has_greeted:
            self._on_greeting(payload)
        elif kind == frames.RETIRING:
            self.calls_left = 0
            self._take_back()
            self._retire_if_free()
        elif kind == frames.DOOMED:
            self._is_doomed = self._pid is not None
        elif number != shipment.due or number >= shipment.end or kind == frames.READY:
            self._on_stray(number)
        elif kind == frames.PROGRESS:
            job = shipment.jobs[0]
            # Under the lock, or the reactor could pass on later frames before a caller has passed on this.
            job.client.job_progress(job, payload, self._owe(payload))
        elif self._is_doomed:
            self._last_answer = frame
            self._destroy()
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

    def _owe(self, payload: bytes) -> Callable[[], object]:
        return functools.partial(reactor.call_soon, self._step, self._repay, len(payload) + frames.OVERHEAD)

    def _repay(self, cost: int) -> None:
        count, self._repaid = divmod(self._repaid + cost, frames.CREDIT)
        if count:
            os.write(self.shipment.creditor, bytes(count))

    def _on_exit(self, code: int | None, reason: str | None) -> None:
        self._is_doomed = False
        if self._last_answer is not None:
            self._on_frame(self._last_answer)
        super()._on_exit(code, reason)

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
            if job.request.size > 1 and job in shipment.jobs:
                self._tell(job.client.job_cut, job, len(job.replies) + shipment.end - shipment.due)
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
            self._stop_running()  # Even if it has not started: a worker that does not take it may be stuck.
        elif job not in self._take_back() and shipment.jobs and shipment.is_running(job):
            self._stop_running()

    def _stop_running(self) -> None:
        self._destroy()
