"""What every supervisor is to its user, and to the executions that it supervises."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, ClassVar, Protocol, Self, TypeVar

from jido_actors._action.targets import AnySupervisor
from jido_actors._loop.interrupts import Latch, has_caught_work, synchronized
from jido_actors._loop.reactor import Loop, reactor
from jido_actors._platform.green import why_calls_would_hang
from jido_actors._pool import options
from jido_actors._pool.backend import Backend, Stats, stopped
from jido_actors._pool.logs import log_relay
from jido_actors._process import deaths
from jido_actors.errors import ConfigurationError, JidoError

T = TypeVar("T")

EXIT_DRAIN = 10.0  # What actors have for their messages when the interpreter exits.
_SETTLE_SECONDS = 1.0
_starts = itertools.count()


class Abortable(Protocol):
    """An execution, as its supervisor and its owner see it."""

    def abort(self, error: JidoError) -> None: ...
    def relieve_caller(self) -> None: ...


class Haltable(Protocol):
    """An actor, as its supervisor sees it."""

    is_owned: bool  # Another actor started it, and stops it as it ends.

    def halt(self, drain: float | None) -> None: ...


class BaseSupervisor(AnySupervisor):
    """Decides where Actions run. Nothing is started until the first call."""

    name = "in_process"  # In events and metrics.
    _loop: Loop = reactor  # Where its executions set their alarms.
    _override: ClassVar[BaseSupervisor | None] = None
    _all: ClassVar[weakref.WeakKeyDictionary[BaseSupervisor, None]] = weakref.WeakKeyDictionary()

    def __init__(self) -> None:
        self._is_stopping = False
        self._reset()
        self._all[self] = None

    def _reset(self) -> None:
        self._lock = threading.RLock()  # For making the backend, and for the count.
        self._backend: Backend[Any] | None = None
        self._timed_out = 0
        self._is_draining_aside = False  # A signal handler's `stop` has left its drain to a thread.
        # The set locks itself. It is not under our lock, which a signal handler that calls `stop` may hold.
        self._executions: set[Abortable] = set()
        self._drained = Latch()
        self._actors: dict[Haltable, int] = {}  # Each with its place in the order of all starts.
        self._place: Any = None  # Where they live.

    def _make_backend(self) -> Backend[Any]:
        raise NotImplementedError

    def stop(self, drain: float | None = 0.0) -> None:
        """Refuse new calls, give those under way `drain` seconds (`None` is no limit), and kill the rest.

        Then its actors are stopped, within what is left of that time.

        It returns once the work is dead. A refused or killed call gives an `Err` whose reason is
        `"supervisor_stopped"`. It may be repeated, and may be called from a signal handler. If the signal
        caught a call at work in the host, that call needs the handler to return. A `stop` with a `drain` then
        returns at once and goes on in a thread, which the end of the `with` block or the program waits for.
        """
        drain = options.seconds("drain", drain)
        self._is_stopping = True
        if drain != 0 and self._executions and has_caught_work():
            self._is_draining_aside = True
            threading.Thread(target=self._stop, args=[drain], name="jido-stop", daemon=False).start()
        else:
            self._stop(drain)

    def _stop(self, drain: float | None) -> None:
        until = None if drain is None else monotonic() + drain
        try:
            if executions := self._executions.copy():
                for execution in executions:
                    execution.relieve_caller()
                self._drained.wait(drain)
            _halt(self._actors.copy(), until)
        finally:
            if (backend := self._backend_if_any()) is not None:
                backend.close()
            for execution in self._executions.copy():
                execution.abort(stopped())
        if self._executions:
            self._drained.wait(_SETTLE_SECONDS)

    def stats(self) -> Stats:
        """The load as it is now, and the totals since the start.

        `workers`, `busy`, `starting` and `queued` are of now. `completed`, `crashed`, `timed_out`,
        `slow_starts` and `failed_starts` are totals.
        """
        stats = Stats() if self._backend is None else self._backend.stats()
        return dataclasses.replace(stats, timed_out=self._timed_out)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Within the block, calls from every thread that name no supervisor use this one."""
        outer, BaseSupervisor._override = BaseSupervisor._override, self
        try:
            yield self
        finally:
            BaseSupervisor._override = outer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        """Wait for the calls under way, as an Executor does. After an exception, kill them."""
        self.stop(None if exception is None or self._is_draining_aside else 0.0)

    def __repr__(self) -> str:
        stats = self.stats()
        load = f"{stats.busy} of {stats.workers} workers busy, {stats.queued} calls queued"
        return f"<{type(self).__name__}: {'stopped' if self._is_stopping else load}>"

    def _admit(self, execution: Abortable) -> Backend[Any]:
        """Raises `JidoError` if it cannot take the execution on."""
        self._executions.add(execution)  # First, so that `stop` sees it or it sees `stop`.
        backend = self._backend
        return self._start() if backend is None or self._is_stopping or why_calls_would_hang() else backend

    def _admit_actor(self, actor: Haltable) -> None:
        self._actors[actor] = next(_starts)  # First, so that `stop` sees it or it sees `stop`.
        if self._is_stopping:
            raise stopped()

    @synchronized
    def _place_for_actors(self, make: Callable[[Backend[Any]], T]) -> T:
        """Raises `JidoError` if it cannot take one on."""
        backend = self._start()
        self._place = self._place or make(backend)
        return self._place  # type: ignore[no-any-return]

    def _release(self, execution: Abortable) -> None:
        self._executions.discard(execution)
        if self._is_stopping and not self._executions:
            self._drained.set()

    @synchronized
    def _start(self) -> Backend[Any]:
        if reason := why_calls_would_hang():
            raise ConfigurationError(reason)
        if self._is_stopping:
            raise stopped()
        if self._backend is None:
            try:
                reactor.start()
            except (OSError, RuntimeError) as failure:
                raise deaths.no_resources(failure) from failure
            self._backend = self._make_backend()
        return self._backend

    @synchronized
    def _backend_if_any(self) -> Backend[Any] | None:
        """It waits for one that another thread is making."""
        return self._backend

    @synchronized
    def _count_timeout(self) -> None:
        self._timed_out += 1


def _supervisors() -> list[BaseSupervisor]:
    """`keyrefs` copies in one step. Iterating would fail if another thread made a supervisor meanwhile."""
    return [each for reference in BaseSupervisor._all.keyrefs() if (each := reference()) is not None]


def running_supervisors() -> list[BaseSupervisor]:
    return [each for each in _supervisors() if each._backend is not None and not each._is_stopping]


def _halt(actors: dict[Haltable, int], until: float | None) -> None:
    """Last started first, as a tree would."""
    for actor in sorted(actors, key=lambda actor: (actor.is_owned, -actors[actor])):
        actor.halt(None if until is None else max(until - monotonic(), 0.0))


def stop_all() -> None:
    actors = {actor: n for each in _supervisors() for actor, n in each._actors.copy().items()}
    if actors:
        _halt(actors, monotonic() + EXIT_DRAIN)
        logged = Latch()
        log_relay.put(b"", logged.set)
        logged.wait(_SETTLE_SECONDS)
    for supervisor in _supervisors():
        supervisor.stop()


def _after_fork() -> None:
    for supervisor in _supervisors():
        if supervisor._backend is not None:
            supervisor._backend.after_fork()
        supervisor._reset()


atexit.register(stop_all)
os.register_at_fork(after_in_child=_after_fork)
