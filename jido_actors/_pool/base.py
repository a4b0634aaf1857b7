"""What every supervisor is to its user, and to the executions that it supervises."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import threading
import weakref
from collections.abc import Iterator
from typing import ClassVar, Protocol, Self

from jido_actors._loop.reactor import reactor
from jido_actors._pool import deaths, options
from jido_actors._pool.job import Backend, Stats, stopped
from jido_actors.errors import JidoError

_SETTLE_SECONDS = 1.0


class Ward(Protocol):
    """An execution, as its supervisor sees it."""

    def abort(self, error: JidoError) -> None: ...


class BaseSupervisor:
    """Decides where Actions run. Nothing is started until the first call."""

    _override: ClassVar[BaseSupervisor | None] = None
    _all: ClassVar[weakref.WeakSet[BaseSupervisor]] = weakref.WeakSet()

    def __init__(self) -> None:
        self._is_stopping = False
        self._reset()
        self._all.add(self)

    def _reset(self) -> None:
        self._backend: Backend | None = None
        self._lock = threading.RLock()
        self._wards: set[Ward] = set()
        self._drained = threading.Event()
        self._timed_out = 0

    def _make_backend(self) -> Backend:
        raise NotImplementedError

    def stop(self, drain: float | None = 0.0) -> None:
        """Refuse new calls, give those under way `drain` seconds, and kill the rest."""
        drain = options.seconds("drain", drain)
        self._is_stopping = True
        try:
            if self._wards:
                self._drained.wait(drain)
        finally:
            with self._lock:
                backend = self._backend
            if backend is not None:
                backend.close()
            for ward in list(self._wards):
                ward.abort(stopped())
        if self._wards:
            self._drained.wait(_SETTLE_SECONDS)

    def stats(self) -> Stats:
        """How many workers there are and how many are `busy`, how many calls are `queued`, and totals."""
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

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        stats = self.stats()
        load = f"{stats.busy} of {stats.workers} workers busy, {stats.queued} calls queued"
        return f"<{type(self).__name__}: {'stopped' if self._is_stopping else load}>"

    def _admit(self, ward: Ward) -> Backend:
        """Raises `JidoError` if it cannot take the execution on."""
        self._wards.add(ward)  # First, so that `stop` sees it or it sees `stop`.
        if self._backend is not None and not self._is_stopping:
            return self._backend
        with self._lock:
            if self._is_stopping:
                raise stopped()
            if self._backend is None:
                try:
                    reactor.start()
                except (OSError, RuntimeError) as failure:
                    raise deaths.no_resources(failure) from failure
                self._backend = self._make_backend()
            return self._backend

    def _release(self, ward: Ward) -> None:
        self._wards.discard(ward)
        if self._is_stopping and not self._wards:
            self._drained.set()


def stop_all() -> None:
    for supervisor in list(BaseSupervisor._all):
        supervisor.stop()


def _after_fork() -> None:
    for supervisor in BaseSupervisor._all:
        if supervisor._backend is not None:
            supervisor._backend.after_fork()
        supervisor._reset()


atexit.register(stop_all)
os.register_at_fork(after_in_child=_after_fork)
