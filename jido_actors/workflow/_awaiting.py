"""Waiting for a run that somebody else runs."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import replace

from jido_actors._loop.interrupts import Bell, rest
from jido_actors._pool import options
from jido_actors.errors import AsyncTimeoutError, JidoError, NoCheckpointError, SaverError
from jido_actors.workflow._engine.outcomes import result_of
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._runs.journal import Journal, restore
from jido_actors.workflow._runs.stored import StoredRun
from jido_actors.workflow.savers._coordinator import Coordinator, Glance
from jido_actors.workflow.savers._waiting import gave_up, unless
from jido_actors.workflow.savers.base import FINISHED, Saver, conflict

_LEAST_WAIT = 0.5  # For the store, so that even `timeout=0` gets one look while others write.


def await_result(saver: Saver | None, graph: str, run_id: str, timeout: float | None) -> RunResult:
    store, limit = Coordinator(saver, "result"), options.seconds("timeout", timeout)
    assert saver is not None
    awaited = _Awaited(saver, store, run_id)
    began = time.monotonic()
    deadline = math.inf if limit is None else began + limit
    bell = Bell()

    def hear(glance: Glance | None) -> None:
        if glance is None or glance.status not in ("queued", "running"):
            bell.ring()

    def look() -> RunResult | None:
        stored = awaited.read()
        if stored.summary.graph != graph:
            raise conflict(run_id, "graph", f"belongs to the graph {stored.summary.graph!r}, not {graph!r}")
        if (result := awaited.result(stored)) is None and time.monotonic() >= deadline:
            status = stored.summary.status + (f" ({why})" if (why := stored.standing.stuck) else "")
            return Failed(_ran_out(run_id, limit, f"it is {status}"), None, run_id)
        return result

    def is_late() -> bool:
        return time.monotonic() > max(deadline, began + _LEAST_WAIT) + _LEAST_WAIT

    try:
        with contextlib.closing(store.watch_run(run_id, hear, wake=bell.ring)):
            while (result := unless(is_late, look)) is None:
                rest(bell.hear, deadline - time.monotonic())
            return result
    except (NoCheckpointError, SaverError) as error:
        return Failed(
            _ran_out(run_id, limit, "the store did not answer") if gave_up(error) else error, None, run_id
        )


class _Awaited:
    """Once it has been restored, only what is new is read, since a parent pauses again for each child."""

    def __init__(self, saver: Saver, store: Coordinator, run_id: str) -> None:
        self._saver, self._store, self._run_id = saver, store, run_id
        self._journal: Journal | None = None

    def read(self) -> StoredRun:
        if (journal := self._journal) is not None and journal.newest is not None:
            tail = self._saver.read_from(self._run_id, journal.newest.seq)
            if tail and tail.records[:1] == [journal.newest]:  # Or else the run has been deleted.
                journal.catch_up(tail.records[1:])
                return tail
        self._journal = None
        return self._saver.require(self._run_id)

    def result(self, stored: StoredRun) -> RunResult | None:
        """That of a run that has ended, or has a question that can still be answered."""
        status = stored.summary.status
        if status not in FINISHED and (status != "paused" or stored.standing.cancel is not None):
            return None
        self._journal = self._journal or Journal(restore(stored), stored)
        run = self._journal.run
        if status == "paused":
            deadlines = [each.wake_at for each in run.pending() if each.kind == "question"]
            if not any(each is None or each > self._store.now() for each in deadlines):
                return None
        if not run.outdated:
            return result_of(run)
        whole = self._saver.require(self._run_id, whole=True)
        return result_of(restore(replace(whole, records=whole.records[: self._journal.length]), "plain"))


def _ran_out(run_id: str, limit: float | None, why: str) -> JidoError:
    text = f"the wait for run {run_id} ran out after {limit:g} s, and nothing was cancelled: {why}"
    return AsyncTimeoutError(text, {"run_id": run_id, "timeout": limit})
