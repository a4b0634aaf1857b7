"""Making a run, claiming it, and writing to it.

A run is held while its status is `running` and the holder in its `owner` column lives. Every claim has a new
owner number, and every write is conditional on it. A transaction may be run again after its commit had no
answer, so each function here returns when it finds its work done.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from jido_actors._action.context import new_id
from jido_actors.workflow._runs.stored import Record, RunPlacement, Summary, Write
from jido_actors.workflow.savers._holders import this_process
from jido_actors.workflow.savers._sql import families, relay, signals, slots
from jido_actors.workflow.savers._sql.transaction import FENCE, HOLDING, Dialect, Execute, Transaction, listed
from jido_actors.workflow.savers.base import FINISHED, conflict, no_such_run

CLAIM = """run_status = 'running', owner = ?, holder = ?, expires_at = {expiry},
    due_at = NULL, wake_at = NULL, left_for = NULL, note = NULL, in_line_since = NULL"""
LEAVE = "owner = 0, expires_at = 0"
_APPEND = f"""INSERT INTO jido_records (run_id, seq, kind, branch, next_node, created_at, data)
    SELECT run_id, ?, ?, ?, ?, ?, ? FROM jido_runs WHERE {FENCE}{{lock}} ON CONFLICT DO NOTHING"""
_SUMMARY = "graph, version, run_status, pending, updated_at, failed_undos, node, wake_at, awaits, due_at"


@dataclass(slots=True)
class Hold:
    """One claim on one run."""

    run_id: str
    owner: int
    parent: str | None = None  # This and the rest are known once the claim is stored.
    is_limited: bool = False  # Its run was enqueued, so no node may start without a slot.
    is_in_line: bool = False  # It has yet to get that slot.

    @classmethod
    def new(cls, run_id: str, parent: str | None = None) -> Hold:
        return cls(run_id, (int(new_id(8), 16) >> 2) or 1, parent)


def insert(tx: Transaction, hold: Hold, write: Write) -> bool:
    """Store a new run. Gives `False` if its id is taken."""
    assert write.summary is not None
    run_id, summary, placement = hold.run_id, write.summary, write.placement or RunPlacement()
    hold.parent = placement.parent
    depth = 0 if placement.parent is None else _admit_child(tx, run_id, placement.parent)
    due_at = "COALESCE(?, {now})" if write.status == "queued" else "?"
    if not tx.change(
        f"INSERT INTO jido_runs ({_SUMMARY}, run_id, owner, holder, queue, labels, parent, depth,"
        f" was_enqueued, expires_at) VALUES ({'?, ' * 9}{due_at}, {'?, ' * 8}{{expiry}})"
        " ON CONFLICT DO NOTHING",
        *_columns(summary),
        summary.wake_at if write.status in ("queued", "paused") else None,
        *(run_id, hold.owner, this_process(), placement.queue, json.dumps(dict(placement.labels))),
        *(placement.parent, depth, int(summary.status == "queued")),
    ):
        return False
    for label in placement.labels.items():
        tx.send("INSERT INTO jido_labels VALUES (?, ?, ?)", run_id, *label)
    for record in write.records:
        tx.send("INSERT INTO jido_records VALUES (?, ?, ?, ?, ?, ?, ?)", run_id, *_fields(record))
    _store_snapshot(tx, run_id, write)
    if write.ends_claim:
        tx.changed.append(run_id)
    return True


def create(tx: Transaction, hold: Hold, write: Write) -> None:
    if not insert(tx, hold, write) and not renew(tx, hold):
        raise conflict(hold.run_id, "exists")
    _take_slot(tx, hold, write)


def take_over(tx: Transaction, hold: Hold, write: Write) -> None:
    run_id = hold.run_id
    if _tells_parent(write):
        query = "SELECT 1 FROM jido_runs WHERE run_id = (SELECT parent FROM jido_runs WHERE run_id = ?){lock}"
        tx.rows(query, run_id)
    row = tx.row(f"SELECT parent, was_enqueued, {HOLDING} FROM jido_runs WHERE run_id = ?{{lock}}", run_id)
    if row is None:
        raise no_such_run(run_id)
    hold.parent, was_enqueued, is_leased, owner, holder = row
    hold.is_limited = bool(was_enqueued) and hold.parent is None  # A child's parent speaks for it.
    if owner == hold.owner:
        renew(tx, hold)
        return
    if tx.is_held(is_leased, owner, holder):
        raise conflict(run_id, "held")
    seq = write.records[0].seq
    if tx.row("SELECT MAX(seq) FROM jido_records WHERE run_id = ?", run_id) != (seq - 1,):
        raise conflict(run_id, "moved_on")
    statement = f"UPDATE jido_runs SET {CLAIM}, has_slot = 0, recoveries = 0 WHERE run_id = ?"
    tx.send(statement, hold.owner, this_process(), run_id)
    store(tx, hold, write)
    _take_slot(tx, hold, write)


def renew(tx: Transaction, hold: Hold) -> bool:
    """Whether an earlier attempt stored this claim. If so, its lease starts again, as the holder's has."""
    statement = f"UPDATE jido_runs SET expires_at = {{expiry}} WHERE {FENCE}"
    return tx.change(statement, hold.run_id, hold.owner) > 0


def is_one_statement(write: Write) -> bool:
    """True of a lone record, which is the usual step."""
    return len(write.records) <= 1 and not (
        write.summary or write.snapshot or write.received or write.tells_parent or write.leave_for
    )


def append_step(execute: Execute, dialect: Dialect, hold: Hold, write: Write) -> None:
    """`append` for a write that `is_one_statement`, by the shortest path."""
    for record in write.records:
        if execute(dialect.sql(_APPEND), (*_fields(record), hold.run_id, hold.owner)).rowcount:
            return
    append(Transaction(execute, dialect), hold, write)


def append(tx: Transaction, hold: Hold, write: Write) -> bool:
    """Store the records, and lock the run. Gives `False` if the whole write is here already."""
    run_id, owner = hold.run_id, hold.owner
    # Whoever cancelled it was told that it would fail.
    unless = " AND cancel IS NULL" if write.status == "completed" else ""
    if write.records:
        statement = _APPEND.replace(FENCE, FENCE + unless)
        answers = [tx.send(statement, *_fields(record), run_id, owner) for record in write.records]
        is_stored = all(each.rowcount for each in answers)
    else:
        is_stored = bool(tx.rows(f"SELECT 1 FROM jido_runs WHERE {FENCE}{unless}{{lock}}", run_id, owner))
    if not is_stored:
        if unless and tx.row(f"SELECT 1 FROM jido_runs WHERE {FENCE} AND cancel IS NOT NULL", run_id, owner):
            raise conflict(run_id, "cancelled", "has been cancelled, so it cannot complete")
        _expect_done(tx, hold, write)
    return is_stored


def store(tx: Transaction, hold: Hold, write: Write) -> None:
    run_id = hold.run_id
    parent = hold.parent if _tells_parent(write) else None
    if parent is not None:
        tx.rows("SELECT 1 FROM jido_runs WHERE run_id = ?{lock}", parent)
    if not append(tx, hold, write):
        return
    _store_snapshot(tx, run_id, write)
    signals.mark_received(tx, run_id, write.received)
    if write.summary is not None:
        _store_summary(tx, hold, write.summary)
    if write.leave_for is not None and write.status == "running":
        # A cancel that its holder has not begun to carry out must not wait for a `recover`.
        obeyed = "cancel IS NULL" + " OR cancel = 'undo'" * write.is_undoing
        left_for = f"CASE WHEN {obeyed} THEN ? ELSE 'runner' END"
        tx.send(
            f"UPDATE jido_runs SET {LEAVE}, left_for = {left_for} WHERE run_id = ?", write.leave_for, run_id
        )
    if write.cancels is not None:
        families.cancel(tx, write.cancels, "undo")
    if parent is not None:
        signals.tell_parent(tx, parent, run_id)
    if write.ends_claim:
        tx.changed.append(run_id)


def has_record(tx: Transaction, run_id: str, record: Record) -> bool:
    query = "SELECT 1 FROM jido_records WHERE run_id = ? AND seq = ? AND created_at = ? AND data = ?"
    return tx.row(query, run_id, record.seq, record.created_at, record.data) is not None


def _admit_child(tx: Transaction, run_id: str, parent: str) -> int:
    """The child's depth. A cancel or a delete locks the parent too, so it sees this child or refuses it."""
    row = tx.row("SELECT run_status, cancel, depth FROM jido_runs WHERE run_id = ?{lock}", parent)
    if row is None or row[0] in FINISHED:
        raise conflict(run_id, "ended", f"cannot start, since its parent {parent} has ended")
    if row[1] is not None:
        raise conflict(run_id, "cancelled", f"cannot start, since its parent {parent} has been cancelled")
    return int(row[2]) + 1


def _take_slot(tx: Transaction, hold: Hold, write: Write) -> None:
    if (hold.is_limited or write.needs_slot) and not write.ends_claim:
        hold.is_in_line = not slots.ask(tx, hold.run_id, hold.owner)
        if hold.is_in_line and write.needs_slot:
            raise conflict(hold.run_id, "queue_full", "cannot start, since its queue is full")


def _tells_parent(write: Write) -> bool:
    return write.tells_parent or write.status in FINISHED


def _store_snapshot(tx: Transaction, run_id: str, write: Write) -> None:
    if write.snapshot is not None:
        tx.send(
            "INSERT INTO jido_snapshots (run_id, seq, data) VALUES (?, ?, ?)"
            " ON CONFLICT (run_id) DO UPDATE SET seq = excluded.seq, data = excluded.data",
            *(run_id, write.snapshot.seq, write.snapshot.data),
        )


def _store_summary(tx: Transaction, hold: Hold, summary: Summary) -> None:
    run_id, due_at = hold.run_id, None
    if summary.status in ("queued", "paused"):
        rows = tx.send("SELECT cancel, {now} FROM jido_runs WHERE run_id = ?", run_id)
        # These came while the run was held, when there was nothing to wake.
        has_signal = signals.any_waiting(tx, run_id, summary.awaits)
        [(cancel, now)], due_at = rows.fetchall(), summary.wake_at
        if (
            has_signal
            or cancel is not None
            or (summary.status == "queued" and due_at is None)
            or (hold.parent is not None and relay.any_above(tx, run_id, summary.awaits))
        ):
            due_at = min(now, due_at or float("inf"))
    ending = ", cancel = NULL" * (summary.status == "failed")
    statement = f"UPDATE jido_runs SET ({_SUMMARY}) = ({'?, ' * 9}?){ending} WHERE run_id = ?"
    tx.send(statement, *_columns(summary), due_at, run_id)


def _expect_done(tx: Transaction, hold: Hold, write: Write) -> None:
    """A write was turned away. Either it is here already, since an answer was lost, or the claim is gone."""
    if write.records and write.ends_claim:  # The run was freed by this very write, and may have moved on.
        is_done = has_record(tx, hold.run_id, write.records[-1])
    else:
        owner = 0 if write.ends_claim and write.status == "running" else hold.owner
        query = "SELECT 1 FROM jido_runs WHERE run_id = ? AND owner = ? AND run_status || '' = ?"
        is_done = tx.row(query, hold.run_id, owner, write.status) is not None
    if not is_done:
        raise conflict(hold.run_id, "lost")


def _fields(record: Record) -> tuple[object, ...]:
    return record.seq, record.kind, record.branch, record.next, record.created_at, record.data


def _columns(summary: Summary) -> tuple[object, ...]:
    return (
        *(summary.graph, summary.version, summary.status, summary.pending, summary.updated_at),
        *(summary.failed_undos, summary.node, summary.wake_at, listed(summary.awaits)),
    )
