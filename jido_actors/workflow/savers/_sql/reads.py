"""Reading one run, and listing many."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from jido_actors.errors import SaverError
from jido_actors.workflow._control import END
from jido_actors.workflow._runs.journal import restore
from jido_actors.workflow._runs.stored import (
    Cancel,
    Record,
    RunPlacement,
    Snapshot,
    Standing,
    StoredRun,
    Summary,
)
from jido_actors.workflow.savers._holders import shown
from jido_actors.workflow.savers._sql.transaction import HOLDING, Cursor, Row, Transaction, listed
from jido_actors.workflow.savers.base import STATUSES, Filter

LONG_PAST_DUE = 60.0  # Seconds.
_NO_LIMIT = sys.maxsize

# A step writes one record and leaves the run's row alone, so a running run's time and node are its records'.
_ITS_RECORDS = "FROM jido_records WHERE jido_records.run_id = jido_runs.run_id"
_HEADS = f"""SELECT run_id, graph, version, run_status, pending,
    CASE WHEN run_status = 'running'
        THEN COALESCE((SELECT created_at {_ITS_RECORDS} ORDER BY seq DESC LIMIT 1), updated_at)
        ELSE updated_at END,
    failed_undos,
    CASE WHEN run_status = 'completed' THEN NULL WHEN run_status <> 'running' AND node IS NOT NULL THEN node
        ELSE (SELECT next_node {_ITS_RECORDS} AND next_node IS NOT NULL ORDER BY seq DESC LIMIT 1) END,
    wake_at, awaits, queue, labels, parent, due_at, cancel, left_for, note, {{now}}, {HOLDING}
    FROM jido_runs"""
_RECORD = "seq, kind, branch, next_node, created_at, data"
_ITS_SNAPSHOT = "FROM jido_snapshots WHERE run_id = ?"
_RECORDS_AFTER = f"SELECT {_RECORD} FROM jido_records WHERE run_id = ? AND seq > ? ORDER BY seq"
_RECORDS_AFTER_SNAPSHOT = _RECORDS_AFTER.replace(
    "seq > ?", f"seq > COALESCE((SELECT seq {_ITS_SNAPSHOT}), -1)"
)
_FEW_RECORDS = 16


class Head(NamedTuple):
    """A run without its records."""

    run_id: str
    summary: Summary
    standing: Standing


@dataclass(slots=True, frozen=True)
class QueueLane:
    """The runs of one version of a graph in one queue. The first of them is due at `due_at`."""

    queue: str
    graph: str
    version: str  # JSON text.
    due_at: float


class Glance(NamedTuple):
    """Enough of a run to tell that it has changed."""

    status: str
    cancel: Cancel | None
    updated_at: float  # Of its last summary.
    last_seq: int


def run(tx: Transaction, run_id: str, whole: bool = False, is_last: bool = False) -> StoredRun | None:
    """With `is_last`, nothing more is read in this transaction."""
    heads = tx.send(f"{_HEADS} WHERE run_id = ?", run_id)
    snapshots = None if whole else tx.send(f"SELECT seq, data {_ITS_SNAPSHOT}", run_id)
    later = tx.send(_RECORDS_AFTER, run_id, -1) if whole else tx.send(_RECORDS_AFTER_SNAPSHOT, run_id, run_id)
    if is_last:
        tx.end_reading()
    snapshot = next((Snapshot(*row) for row in snapshots.fetchall()), None) if snapshots else None
    return _stored(tx, heads, snapshot, later)


def tail(tx: Transaction, run_id: str, seq: int) -> StoredRun | None:
    """Nothing more is read in this transaction."""
    heads, later = tx.send(f"{_HEADS} WHERE run_id = ?", run_id), tx.send(_RECORDS_AFTER, run_id, seq - 1)
    tx.end_reading()
    return _stored(tx, heads, None, later)


def short_runs(tx: Transaction, run_ids: Iterable[str]) -> Callable[[], dict[str, StoredRun]]:
    """Ask for many runs at once, and give a function that gets them. Long ones come with no records."""
    wanted = listed(run_ids)
    heads = tx.send(f"{_HEADS} WHERE run_id {{among}}", wanted)
    rows = tx.send(
        f"""SELECT run_id, {_RECORD} FROM jido_records AS early
        WHERE run_id {{among}} AND seq < {_FEW_RECORDS}
        AND (SELECT MAX(seq) FROM jido_records WHERE run_id = early.run_id) < {_FEW_RECORDS}
        ORDER BY run_id, seq""",
        wanted,
    )

    def get() -> dict[str, StoredRun]:
        each_head = (_head(tx, row) for row in heads.fetchall())
        found = {
            each.run_id: StoredRun(each.run_id, each.summary, None, [], each.standing) for each in each_head
        }
        for run_id, *fields in rows.fetchall():
            found[run_id].records.append(Record(*fields))
        return found

    return get


def records(tx: Transaction, run_id: str, after: int) -> list[Record]:
    return [Record(*row) for row in tx.rows(_RECORDS_AFTER, run_id, after)]


def children(tx: Transaction, run_id: str) -> list[Head]:
    return [_head(tx, row) for row in tx.rows(f"{_HEADS} WHERE parent = ? ORDER BY run_id", run_id)]


def heads(tx: Transaction, wanted: Filter) -> list[Head]:
    """The runs that pass the filter, least recently updated first."""
    # Labels pick out far fewer runs than a status or a graph. The `||` keeps a planner off those indexes.
    unindexed = " || ''" if wanted.labels or wanted.stuck else ""
    conditions: list[str] = []
    values: list[object] = []
    if wanted.graph is not None:
        conditions.append(f" AND graph{unindexed} = ?")
        values.append(wanted.graph)
    for label in wanted.labels.items():
        conditions.append(" AND run_id IN (SELECT run_id FROM jido_labels WHERE name = ? AND value = ?)")
        values += label
    if wanted.stuck:
        conditions.append(" AND run_id {among}")
        values.append(listed(_maybe_stuck(tx)))
    # The bare name would mean the computed column, which no index holds.
    conditions.append(" ORDER BY jido_runs.updated_at LIMIT ?")
    query = f"{_HEADS} WHERE run_status{unindexed} = ?{''.join(conditions)}"
    found: list[Head] = []
    for status in STATUSES if wanted.status is None else [wanted.status]:
        is_cut_later = wanted.limit is None or wanted.stuck or status == "running"
        limit = _NO_LIMIT if is_cut_later else min(wanted.limit or 0, _NO_LIMIT)
        found += (_head(tx, row) for row in tx.rows(query, status, *values, limit))
    if wanted.stuck:
        found = [each for each in found if each.standing.stuck or each.summary.failed_undos]
    return sorted(found, key=lambda each: each.summary.updated_at)[: wanted.limit]


def lanes(tx: Transaction) -> Iterator[QueueLane]:
    """Each costs one step in an index, however many runs it has. The first is asked for at once."""
    query = """SELECT queue, graph, version, due_at FROM jido_runs
        WHERE due_at IS NOT NULL AND (queue, graph, version, due_at) > (?, ?, ?, ?)
        ORDER BY queue, graph, version, due_at LIMIT 1"""

    def each(rows: Cursor) -> Iterator[QueueLane]:
        while found := rows.fetchall():
            yield QueueLane(*found[0])
            rows = tx.send(query, *found[0][:3], math.inf)

    return each(tx.send(query, "", "", "", math.inf))


IN_LANE = "queue = ? AND graph = ? AND version = ? AND due_at IS NOT NULL"


def glances(tx: Transaction, run_ids: Iterable[str]) -> dict[str, Glance]:
    query = f"""SELECT run_id, run_status, cancel, updated_at,
        (SELECT MAX(seq) {_ITS_RECORDS}) FROM jido_runs WHERE run_id {{among}}"""
    rows = tx.send(query, listed(run_ids))
    tx.end_reading()
    return {row[0]: Glance(*row[1:]) for row in rows.fetchall()}


def count_failed_undos(tx: Transaction, run_id: str) -> int:
    """For a run that version 1 wrote. One that cannot be read counts as having one, so that it is kept."""
    stored = StoredRun(run_id, Summary("", "", "failed", b"", 0.0), None, records(tx, run_id, -1))
    try:
        return len(restore(stored, "plain").undo_errors)
    except SaverError:
        return 1


def _maybe_stuck(tx: Transaction) -> list[str]:
    rows = tx.rows("SELECT run_id FROM jido_runs WHERE run_status = 'running'")
    rows += tx.rows("SELECT run_id FROM jido_runs WHERE failed_undos > 0")
    for lane in lanes(tx):
        query = f"SELECT run_id FROM jido_runs WHERE {IN_LANE} AND due_at <= ?"
        rows += tx.rows(query, lane.queue, lane.graph, lane.version, tx.now())
    return [run_id for (run_id,) in rows]


def _stored(tx: Transaction, heads: Cursor, snapshot: Snapshot | None, later: Cursor) -> StoredRun | None:
    found, rows = heads.fetchall(), later.fetchall()
    if not found:
        return None
    run_id, summary, standing = _head(tx, found[0])
    return StoredRun(run_id, summary, snapshot, [Record(*row) for row in rows], standing)


def _head(tx: Transaction, row: Row) -> Head:
    run_id, graph, version, status, pending, updated_at, failed_undos, node, wake_at, awaits = row[:10]
    queue, labels, parent, due_at, cancel, left_for, stuck, now, is_leased, owner, process = row[10:]
    if failed_undos and tx.is_version_1:
        failed_undos = count_failed_undos(tx, run_id)
    holder = shown(process) if tx.is_held(is_leased, owner, process) else None
    if stuck is None and status == "running" and holder is None:
        stuck = "its call has ended, and it waits for recover" if left_for == "recover" else "nobody holds it"
    elif stuck is None and due_at is not None and due_at < now - LONG_PAST_DUE:
        stuck = "it is long past due, and no Runner has taken it"
    names = () if awaits == "[]" else tuple(json.loads(awaits))
    node = None if node == END else node
    placement = RunPlacement(queue, {} if labels == "{}" else json.loads(labels), parent)
    return Head(
        run_id,
        Summary(graph, version, status, pending, updated_at, failed_undos, node, wake_at, names),
        Standing(placement, holder, due_at, cancel, left_for, stuck),
    )
