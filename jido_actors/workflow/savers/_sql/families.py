"""What reaches a run and all its descendants: cancel, delete and prune."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jido_actors.workflow._runs.stored import Cancel
from jido_actors.workflow.savers._sql.signals import BRING_FORWARD
from jido_actors.workflow.savers._sql.transaction import HOLDING, Transaction, listed
from jido_actors.workflow.savers.base import FINISHED, conflict, no_such_run

_TABLES = ("jido_records", "jido_snapshots", "jido_signals", "jido_labels", "jido_runs")
_MEMBERS = f"SELECT run_id, parent, run_status, failed_undos, {HOLDING} FROM jido_runs"
PRUNED_AT_ONCE = 200  # So that no transaction keeps writers waiting, or passes for a hung connection.


class _Member(NamedTuple):
    run_id: str
    top: str  # The run that the search began at.
    parent: str | None
    status: str
    failed_undos: int
    is_held: bool


def cancel(tx: Transaction, run_id: str, how: Cancel) -> list[str]:
    """Mark the unfinished runs of the family, and give their ids, parents first. An earlier mark stays."""
    family = _locked(tx, "run_id = ?", run_id)
    if not family:
        raise no_such_run(run_id)
    unfinished, now = [each.run_id for each in family if each.status not in FINISHED], tx.now()
    tx.change(
        "UPDATE jido_runs SET cancel = COALESCE(cancel, ?),"
        " left_for = CASE WHEN left_for IS NOT NULL THEN 'runner' END WHERE run_id {among}",
        *(how, listed(unfinished)),
    )
    waiting = [each.run_id for each in family if each.status in ("queued", "paused")]
    tx.change(f"UPDATE jido_runs SET {BRING_FORWARD} WHERE run_id {{among}}", now, now, listed(waiting))
    tx.changed += unfinished
    return unfinished


def delete(tx: Transaction, run_id: str) -> bool:
    family = _locked(tx, "run_id = ?", run_id)
    if family and (parent := family[0].parent) is not None:
        raise conflict(run_id, "child", f"is a child of run {parent}, which needs it; delete that run")
    for each in family:
        if each.is_held:
            raise conflict(each.run_id, "held")
    _remove(tx, [each.run_id for each in family])
    tx.changed += [each.run_id for each in family]
    return bool(family)


def prune(tx: Transaction, before: float, kept: Collection[str]) -> tuple[list[str], set[str]]:
    """Look at some old families, apart from those of `kept`. Gives the runs removed, and more to keep."""
    old = f"""run_status IN ('completed', 'failed') AND updated_at <= ? AND parent IS NULL
        AND failed_undos = 0 AND NOT run_id {{among}} LIMIT {PRUNED_AT_ONCE}"""
    members = _locked(tx, old, before, listed(kept))
    needed = {each.top for each in members if each.is_held or each.failed_undos}
    removed = [each.run_id for each in members if each.top not in needed]
    _remove(tx, removed)
    return removed, needed


def _locked(tx: Transaction, condition: str, *values: object) -> list[_Member]:
    """The runs that meet the condition, and their descendants, a generation at a time.

    A child starts under its parent's lock. So once a generation is locked, the next is complete.
    """
    members: dict[str, _Member] = {}
    rows = tx.rows(f"{_MEMBERS} WHERE {condition}{{lock}}", *values)
    while rows:
        for run_id, parent, status, failed_undos, *holding in rows:
            top = members[parent].top if parent in members else run_id
            members[run_id] = _Member(run_id, top, parent, status, failed_undos, tx.is_held(*holding))
        query = f"{_MEMBERS} WHERE parent {{among}} ORDER BY run_id{{lock}}"
        rows = tx.rows(query, listed(row[0] for row in rows))
    return list(members.values())


def _remove(tx: Transaction, run_ids: Sequence[str]) -> None:
    for table in _TABLES if run_ids else ():
        tx.change(f"DELETE FROM {table} WHERE run_id {{among}}", listed(run_ids))
