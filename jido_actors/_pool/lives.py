"""The start and end of each worker, as `jido.worker` events."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from jido_actors._loop.reactor import reactor
from jido_actors.errors import JidoError
from jido_actors.telemetry._announcer import Announcer
from jido_actors.telemetry._delivery import WINDOW
from jido_actors.telemetry._subscriptions import Event, registry


class Milestone(NamedTuple):
    """A worker has become ready, or has ended."""

    id: str  # 32 hexadecimal digits, the same for both.
    pid: int | None
    age: float  # Seconds since it was asked for.
    reason: str | None = None  # Why it ended.
    error: JidoError | None = None
    calls: int = 0


OnMilestone = Callable[[Milestone], object]


class WorkerLives:
    def __init__(self, supervisor: str) -> None:
        self._supervisor = supervisor
        self._announcer = Announcer()

    def announce(self, milestone: Milestone, **more: object) -> None:
        """On the reactor."""
        if not registry.of_workers:
            return
        id, pid, age, reason, error, calls = milestone
        ids = {"execution_id": id, "trace_id": id, "span_id": id[:16], "parent_span_id": None}
        metadata = {**ids, "supervisor": self._supervisor, "pid": pid, **more}
        if reason is None:
            name, measured = "start", {"system_time": time.time(), "startup": age}
        else:
            name, measured = "stop", {"duration": age, "calls": calls}
            metadata["reason"] = reason
        if error is not None:
            name, metadata["error"], metadata["error_type"] = "error", error, error.type
        measured["monotonic_time"] = time.monotonic()
        self._announcer.announce(Event(f"jido.worker.{name}", measured, metadata))

    def flush(self) -> None:
        """On a thread that may block: give handlers a moment to catch up."""
        if registry.of_workers:
            delivered = threading.Event()
            reactor.call_soon(self._announcer.flush, delivered.set)
            delivered.wait(WINDOW)
