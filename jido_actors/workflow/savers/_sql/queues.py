"""Which runs a Runner gets.

A queue's busy slots are its runs whose claim has one, and whose holder lives. So a run that waits has
none, and a holder's death frees its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jido_actors.workflow._runs.stored import StoredRun
from jido_actors.workflow._runs.transitions import CHECKPOINT_KINDS
from jido_actors.workflow.savers._holders import this_process
from jido_actors.workflow.savers._sql import reads, signals
from jido_actors.workflow.savers._sql.reads import IN_LANE, QueueLane
from jido_actors.workflow.savers._sql.signals import Inbox
from jido_actors.workflow.savers._sql.transaction import FENCE, HOLDING, Cursor, Transaction, listed
from jido_actors.workflow.savers._sql.writes import CLAIM, LEAVE, Hold

_SOON = 0.005  # When to come back for a run whose row somebody had locked, in seconds.
_EXPLAINED_AT_ONCE = 1000
_LENGTH = "(SELECT MAX(seq) + 1 FROM jido_records WHERE jido_records.run_id = jido_runs.run_id)"


@dataclass(slots=True, frozen=True)
class Offer:
    """What a Runner is willing to take."""

    queues: Mapping[str, int]  # Each one's limit, which counts the runs of all Runners.
    # Given a graph's name and its version as JSON text. It is called in a transaction, so it must be quick.
    can_run: Callable[[str, str], bool]
    max_recoveries: int = 5
    is_idle: bool = False  # It is running nothing, so it can give a run its last try alone.
    skip: Collection[str] = ()  # The ids of runs that it has put back.
    is_emptying: bool = False  # While a run waits for its last try, it wants no other.


class Pick(NamedTuple):
    hold: Hold
    stored: StoredRun
    inbox: Inbox
    recoveries: int


@dataclass(slots=True)
class Round:
    """What one look at the queues came to."""

    picks: list[Pick] = field(default_factory=list)
    next_in: float | None = None
    passed_over: list[QueueLane] = field(default_factory=list)
    wants_idle: bool = False


class _Candidate(NamedTuple):
    due_at: float
    run_id: str
    queue: str
    owner: int  # It differs if anybody has claimed the run since it was seen.
    recoveries: int | None = None  # What its count will be, if its holder is gone.


class _Running(NamedTuple):
    run_id: str
    lane: QueueLane
    owner: int
    is_held: bool
    has_slot: bool
    was_left: bool
    recoveries: int
    taken_at_seq: int


def take(tx: Transaction, offer: Offer, begin_holding: Callable[[Hold], None]) -> Round:
    """Claim what fits: first the runs that have lost their holder, and then those that are due, in order."""
    for queue in sorted(offer.queues) if tx.dialect.lock_queue else ():
        tx.send("{lock_queue}", queue)
    clock, lanes = tx.send("SELECT {now}"), reads.lanes(tx)
    result, running, [(now,)] = Round(), _running(tx), clock.fetchall()
    free = Counter(offer.queues)
    slots = [each.lane for each in running if each.is_held and each.has_slot]
    free.subtract(lane.queue for lane in slots)
    busy_queues, served = (
        {lane.queue for lane in slots},
        {(lane.queue, lane.graph, lane.version) for lane in slots},
    )

    def accepts(lane: QueueLane) -> bool:
        is_ours = lane.queue in offer.queues and offer.can_run(lane.graph, lane.version)
        # Runs wait behind a full queue whoever serves them, and so do those of a lane that is being run.
        is_in_line = free[lane.queue] <= 0 and lane.queue in busy_queues
        if (
            not (is_ours or is_in_line or (lane.queue, lane.graph, lane.version) in served)
            and lane.due_at <= now
        ):
            result.passed_over.append(lane)
        return is_ours and free[lane.queue] > 0

    lost = [each for each in running if not each.is_held and each.run_id not in offer.skip]
    orphans = sorted(_orphan(tx, each) for each in lost if accepts(each.lane))
    last_tries = [each for each in orphans if each.recoveries and each.recoveries == offer.max_recoveries]
    for candidate in last_tries if offer.is_idle else ():
        if picks := _claim(tx, [candidate], begin_holding):
            return Round(picks)
    result.wants_idle = bool(last_tries)
    if last_tries and offer.is_emptying:
        return result

    firsts = [_first(tx, lane, free, offer.skip) for lane in lanes if accepts(lane)]
    due = [_Candidate(*row) for each in firsts for row in each.fetchall()]
    chosen = []
    for candidate in [each for each in orphans if each not in last_tries] + sorted(due):
        if free[candidate.queue] <= 0:
            continue
        wait = 0.0 if candidate.recoveries is not None else candidate.due_at - now
        if wait <= 0:
            chosen.append(candidate)
            free[candidate.queue] -= 1
        else:
            result.next_in = min(wait, result.next_in or float("inf"))
    result.picks = _claim(tx, chosen, begin_holding)
    if len(result.picks) < len(chosen):
        result.next_in = min(_SOON, result.next_in or float("inf"))
    return result


def put_back(tx: Transaction, hold: Hold, was: StoredRun, why: str | None) -> None:
    status = was.summary.status
    tx.change(
        f"UPDATE jido_runs SET {LEAVE}, run_status = ?, due_at = ?, wake_at = ?, left_for = ?, note = ?"
        f" WHERE {FENCE}",
        *(status, was.standing.due_at, was.summary.wake_at, "runner" if status == "running" else None, why),
        *(hold.run_id, hold.owner),
    )
    tx.changed.append(hold.run_id)


def explain(tx: Transaction, lane: QueueLane, why: str) -> list[str]:
    key = lane.queue, lane.graph, lane.version
    query = f"SELECT run_id FROM jido_runs WHERE {IN_LANE} AND due_at <= ? AND note IS NULL LIMIT ?"
    rows = tx.rows(query + "{lock_or_skip}", *key, tx.now(), _EXPLAINED_AT_ONCE)
    for each in _running(tx):
        if not each.is_held and (each.lane.queue, each.lane.graph, each.lane.version) == key:
            query = f"SELECT run_id FROM jido_runs WHERE {FENCE} AND note IS NULL{{lock_or_skip}}"
            rows += tx.rows(query, each.run_id, each.owner)
    if run_ids := [run_id for (run_id,) in rows]:
        tx.change("UPDATE jido_runs SET note = ? WHERE run_id {among}", why, listed(run_ids))
    return run_ids


def _running(tx: Transaction) -> list[_Running]:
    """Those that wait for an explicit `recover` are left out."""
    rows = tx.rows(
        "SELECT run_id, queue, graph, version, updated_at, has_slot, left_for IS NOT NULL, recoveries,"
        f" taken_at_seq, {HOLDING} FROM jido_runs"
        " WHERE run_status = 'running' AND COALESCE(left_for, 'runner') = 'runner'"
    )
    return [_Running(row[0], QueueLane(*row[1:5]), row[10], tx.is_held(*row[9:]), *row[5:9]) for row in rows]


def _orphan(tx: Transaction, run: _Running) -> _Candidate:
    query = "SELECT 1 FROM jido_records WHERE run_id = ? AND seq >= ? AND kind {among} LIMIT 1"
    has_moved = run.recoveries and tx.row(query, run.run_id, run.taken_at_seq, listed(CHECKPOINT_KINDS))
    recoveries = (0 if has_moved else run.recoveries) + (0 if run.was_left else 1)
    return _Candidate(run.lane.due_at, run.run_id, run.lane.queue, run.owner, recoveries)


def _first(tx: Transaction, lane: QueueLane, free: Mapping[str, int], skip: Collection[str]) -> Cursor:
    return tx.send(
        f"SELECT due_at, run_id, queue, owner FROM jido_runs WHERE {IN_LANE} AND NOT run_id {{among}}"
        " ORDER BY due_at LIMIT ?",
        *(lane.queue, lane.graph, lane.version, listed(skip), free[lane.queue]),
    )


def _claim(tx: Transaction, seen: list[_Candidate], begin_holding: Callable[[Hold], None]) -> list[Pick]:
    """It leaves out a run that somebody else has, or is changing."""
    if not seen:
        return []
    run_ids, picks = [each.run_id for each in seen], []
    rows = tx.send(
        "SELECT run_id, owner, {now} FROM jido_runs WHERE run_id {among}{lock_or_skip}", listed(run_ids)
    )
    get_runs, waiting = reads.short_runs(tx, run_ids), signals.waiting_for_each(tx, run_ids)
    locked, runs = {(run_id, owner): now for run_id, owner, now in rows.fetchall()}, get_runs()
    for each in seen:
        if (each.run_id, each.owner) not in locked:
            continue
        stored, now = runs[each.run_id], locked[each.run_id, each.owner]
        standing, is_orphan = stored.standing, stored.summary.status == "running"
        if is_orphan != (each.recoveries is not None) or standing.holder or standing.left_for == "recover":
            continue
        if not is_orphan and (standing.due_at is None or standing.due_at > now):
            continue
        hold, recoveries = Hold.new(each.run_id, standing.placement.parent), each.recoveries or 0
        begin_holding(hold)
        tx.send(
            f"UPDATE jido_runs SET {CLAIM}, has_slot = 1, recoveries = ?, taken_at_seq = {_LENGTH}"
            " WHERE run_id = ?",
            *(hold.owner, this_process(), recoveries, each.run_id),
        )
        picks.append(Pick(hold, stored, Inbox(now, waiting[each.run_id], standing.cancel), recoveries))
    return picks
