"""`update` and `fork`: changing a stored run, or a copy of it, with no node running."""

from __future__ import annotations

import dataclasses
from typing import Any

from jido_actors._action.context import new_id
from jido_actors.errors import ConfigurationError
from jido_actors.workflow._control import END
from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.facts import maybe_running, own_copy, record
from jido_actors.workflow._engine.migrate import check_graph, migration
from jido_actors.workflow._runs.history import Checkpoint, latest_checkpoint
from jido_actors.workflow._runs.journal import Journal, restore
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import Facts
from jido_actors.workflow._runs.stored import RunPlacement, StoredRun
from jido_actors.workflow._runs.transitions import CHECKPOINT_KINDS
from jido_actors.workflow.savers._cancelling import end_if_nothing_to_do
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers.base import Saver, checked_run_id, conflict


class Repair:
    """One stored run, read whole. `call` is the name that errors give."""

    def __init__(self, graph: CompiledGraph, saver: Saver | None, run_id: str, call: str) -> None:
        self._store = Coordinator(saver, call)
        assert saver is not None
        self._graph = graph
        self._saver = saver
        self._stored = saver.require(checked_run_id(run_id), whole=True)
        check_graph(run_id, self._stored.summary, graph)

    def update(self, updates: Any, goto: str | None, expect_step: int | None) -> Checkpoint:
        stored, values = self._stored, own_copy({} if updates is None else updates)
        if goto is not None and not (isinstance(goto, str) and (goto == END or goto in self._graph.nodes)):
            raise ConfigurationError(f"goto must be END or one of {list(self._graph.nodes)}, not {goto!r}")
        if not values and goto is None:
            raise ConfigurationError("update needs updates, or goto")
        journal = Journal(run := restore(stored), stored)
        _require_repairable(stored, run, goto, expect_step)
        status, child_id = stored.summary.status, run.key(run.root)
        facts: Facts = {"set": values}
        if goto is not None:
            facts |= {"value": goto, "in_doubt": maybe_running(status, run)}
            is_left_alone = run.error is not None or stored.standing.left_for == "recover"
            status = status if is_left_alone else "queued"
        self._migrate(journal, goto)
        record(journal, "update", run.root, facts)
        if goto is not None:
            journal.route(run.root)
        journal.tells_parent = stored.standing.placement.parent is not None
        write = journal.take(status)
        if status == "running":
            write.leave_for = stored.standing.left_for or "runner"
        elif stored.summary.status == "queued" and write.summary is not None:  # It keeps its place in line.
            write.summary = dataclasses.replace(write.summary, wake_at=stored.standing.due_at)
        if goto is not None and child_id in run.children and self._saver.read(child_id) is not None:
            # In the same commit. If the run could end first, it would stop the child with nothing undone.
            write.cancels = child_id
        self._saver.claim(run.run_id, write).release()
        if write.cancels is not None:
            end_if_nothing_to_do(self._saver, child_id)
        return latest_checkpoint(run)

    def fork(self, step: int, updates: Any, new_run_id: str) -> None:
        source, values = self._stored, own_copy({} if updates is None else updates)
        checkpoints = [each for each in source.records if each.kind in CHECKPOINT_KINDS]
        if type(step) is not int or not 0 <= step < len(checkpoints):
            raise ConfigurationError(
                f"run {source.run_id} has steps 0 to {len(checkpoints) - 1}, not {step!r}"
            )
        if (parent := source.standing.placement.parent) is not None:
            raise conflict(source.run_id, "child", f"is a child of run {parent}; fork that run")
        records = source.records[: checkpoints[step].seq + 1]
        stored = StoredRun(checked_run_id(new_run_id), source.summary, None, records)
        journal = Journal(run := restore(stored), stored)
        if run.is_undoing:
            raise conflict(source.run_id, "undone", f"was being undone at step {step}; fork an earlier step")
        # An edge chooses from the state, so with new values it chooses again.
        reroutes = bool(values) and checkpoints[step].kind in ("start", "node")
        record(journal, "copy", run.root, {"value": source.run_id, "nonce": new_id(8), "reroutes": reroutes})
        self._migrate(journal, None)
        if values:
            record(journal, "update", run.root, {"set": values})
        write, placement = journal.take("queued"), source.standing.placement
        write.records[:0], write.placement = records, RunPlacement(placement.queue, placement.labels)
        self._store.enqueue(new_run_id, write)

    def _migrate(self, journal: Journal, goto: str | None) -> None:
        """Updates are in this version's terms. With `goto`, the node that the run is at may be gone."""
        root = journal.run.root
        was, root.next = root.next, goto or root.next
        conversion = migration(journal.run, self._graph, journal.run.shape)
        root.next = was
        if conversion is not None:
            record(journal, "migrate", root, conversion)


def _require_repairable(stored: StoredRun, run: Run, goto: str | None, expect_step: int | None) -> None:
    if stored.standing.holder is not None:
        raise conflict(run.run_id, "held")
    if expect_step is not None and expect_step != run.step:
        raise conflict(run.run_id, "moved_on", f"is at step {run.step}, not {expect_step!r}")
    if stored.summary.status == "completed":
        raise conflict(run.run_id, "completed", "has completed; to run it another way, fork it")
    if run.is_undoing or run.aborted:
        raise conflict(run.run_id, "undone", "was undone or cancelled, so it cannot go on; fork it")
    if goto is not None and run.root.children is not None:
        text = (
            "is in a fan-out, whose branches goto would drop; update its state, or fork it before the fan-out"
        )
        raise conflict(run.run_id, "fanned_out", text)
