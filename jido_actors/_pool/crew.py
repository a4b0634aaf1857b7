"""A pool's workers: starting them, replacing them and letting them go. It lives on the reactor."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Protocol

from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._platform import gaps
from jido_actors._pool import deaths
from jido_actors._pool.channel import Channel
from jido_actors._pool.guarded import GuardedLink
from jido_actors._pool.lifecycle import SERVING
from jido_actors._pool.link import Dispatcher, Link
from jido_actors._pool.nursery import Nursery
from jido_actors._pool.options import Options
from jido_actors._pool.output import Output
from jido_actors._pool.shipment import Shipment
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Initializer
from jido_actors.errors import JidoError

IDLE_SECONDS = 60.0
_MOST_STARTING = 64  # The control socket holds only so many requests.
_CLOSE_SECONDS = 1.5


class Employer(Dispatcher, Protocol):
    request_balance: Callable[[], None]

    def fail_queued(self, error: JidoError, count: int | None) -> None: ...


class Crew:
    def __init__(self, pool: Employer, output: Output) -> None:
        gaps.log_weaknesses_once()  # Here, on a caller's thread, since the reactor must run no log handler.
        self._pool = pool
        self._options = pool.options
        self._output = output
        # With a process for each call, the next must be on its way while a spare is being used.
        self._spares = 2 if pool.options.max_calls_per_worker == 1 else 1
        self._link_class = _link_class(pool.options)
        self._nursery: Nursery | None = None
        self._nurseries: list[Nursery] = []  # Also those that are on their way out.
        self._idle_alarm: Alarm | None = None
        self._is_closed = False
        self.links: set[Link] = set()
        self.starting: set[Link] = set()
        self.idle: deque[Link] = deque()  # The most recently used is last, and is used first.
        self.initializer: Initializer | None = None
        self.ambient: Ambient  # What the initializer runs in.
        self.may_grow = True  # False after a failed start, until a new job asks.
        self.crashed = 0

    def grow(self, wanted: int) -> None:
        room = min(self._options.max_workers - len(self.links), _MOST_STARTING - len(self.starting))
        for _ in range(min(room, wanted)):
            if self.may_grow and not self._is_closed:
                self._spawn()

    def keep_spare(self) -> None:
        if self._nursery is not None:
            self.grow(self._spares - len(self.idle) - len(self.starting))

    def retire_lost(self) -> None:
        """Let go of any worker that an interrupted caller took and did not bring back."""
        idle = list(self.idle)
        for link in list(self.links):
            if link.state is SERVING and not link.shipment.jobs and link not in idle:
                link.retire()

    def close(self) -> None:
        self._is_closed = True
        for link in list(self.links):
            link.retire()
        if self._idle_alarm is not None:
            reactor.cancel(self._idle_alarm)
        for nursery in self._nurseries:
            nursery.retire()
            if self.links == self.starting:  # The template may be stuck in `preload`.
                nursery.destroy()

    def wait_until_gone(self) -> None:
        """After `close`, on a thread that may block."""
        until = monotonic() + _CLOSE_SECONDS + self._options.grace
        for nursery in list(self._nurseries):
            if not nursery.gone.wait(max(until - monotonic(), 0.0)):
                nursery.destroy()
                nursery.gone.wait(_CLOSE_SECONDS)

    def after_fork(self) -> None:
        self._is_closed = True
        while self.links:
            self.links.pop().after_fork()
        while self._nurseries:
            self._nurseries.pop().after_fork()
        self.idle.clear()

    def worker_ready(self, link: Link) -> None:
        self.starting.discard(link)
        if link.nursery is self._nursery:
            self._pool.link_free(link)
        else:
            link.retire()
        self._pool.request_balance()
        if self._idle_alarm is None:
            self._idle_alarm = reactor.call_at(monotonic() + IDLE_SECONDS, self._retire_idle)

    def worker_failed(self, link: Link | None, error: JidoError) -> None:
        """No further worker is tried until another call asks for one."""
        if link is not None:
            self.starting.discard(link)
        self.may_grow = False
        is_hopeless = not self.starting and not any(other.state is SERVING for other in self.links)
        if is_hopeless and self._nursery is not None:
            self._on_spent(self._nursery)  # The next try imports `preload` afresh.
        self._pool.fail_queued(error, None if is_hopeless else 1)

    def worker_gone(self, link: Link, crashed: bool) -> None:
        self.links.discard(link)
        self.starting.discard(link)
        with contextlib.suppress(ValueError):
            self.idle.remove(link)
        self.crashed += crashed
        if link.has_served:
            self.may_grow = True
            self.keep_spare()
        self._pool.request_balance()

    def _spawn(self) -> None:
        try:
            with contextlib.ExitStack() as undo, self._output.descriptors() as output:
                if self._nursery is None:
                    self._nursery = Nursery(self._options, output, self._on_spent)
                    self._nurseries = [
                        *(old for old in self._nurseries if not old.gone.is_set()),
                        self._nursery,
                    ]
                ours, theirs = map(undo.enter_context, Channel.pair())
                shipment = Shipment()
                undo.callback(shipment.close)
                link = self._link_class(self._pool, self, ours, shipment)
                self._nursery.spawn(link, theirs, [shipment.tickets, shipment.credits, *output])
                undo.pop_all()
        except (OSError, JidoError) as failure:
            self.worker_failed(
                None, failure if isinstance(failure, JidoError) else deaths.no_resources(failure)
            )
            return
        link.output, link.nursery = self._output.identity(), self._nursery
        link.set_up(self.initializer, self.ambient)
        self.links.add(link)
        self.starting.add(link)

    def _on_spent(self, nursery: Nursery) -> None:
        if nursery is self._nursery:
            self._nursery = None
        nursery.retire()
        for link in list(self.links):
            if link.nursery is nursery and link.state is SERVING:
                link.retire()

    def _retire_idle(self) -> None:
        self._idle_alarm, now = None, monotonic()
        for link in list(self.idle):
            if now - link.idle_since >= IDLE_SECONDS:
                with contextlib.suppress(ValueError):  # Somebody has just taken it.
                    self.idle.remove(link)
                    link.retire()
        if any(link.state is SERVING for link in self.links):
            oldest = min((link.idle_since for link in list(self.idle)), default=now)
            self._idle_alarm = reactor.call_at(oldest + IDLE_SECONDS, self._retire_idle)


def _link_class(options: Options) -> type[Link]:
    if options.sandbox is not None:
        from jido_actors._pool.sandbox.link import SandboxLink

        return SandboxLink
    return GuardedLink if options.grace or options.memory_limit is not None else Link
