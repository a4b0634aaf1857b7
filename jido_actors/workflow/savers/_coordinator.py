"""What timers, signals, children and Runners need of a store, beyond the `Saver` protocol.

Every method may raise `SaverError`. Run ids are taken as checked. Times are on the store's clock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jido_actors.errors import NoSaverError
from jido_actors.workflow._runs.history import RunInfo
from jido_actors.workflow._runs.stored import StoredRun, Write
from jido_actors.workflow.savers._sql import queues, reads, relay, signals, slots, writes
from jido_actors.workflow.savers._sql.queues import Offer
from jido_actors.workflow.savers._sql.reads import Glance, QueueLane
from jido_actors.workflow.savers._sql.signals import Inbox
from jido_actors.workflow.savers._sql.transaction import Transaction
from jido_actors.workflow.savers._sql.writes import Hold
from jido_actors.workflow.savers._watching import RunWatch
from jido_actors.workflow.savers.base import Saver, conflict, unsupported
from jido_actors.workflow.savers.sql import SqlClaim, SqlSaver

__all__ = ["Allotment", "Coordinator", "Glance", "Inbox", "Offer", "QueueLane", "RunWatch", "Taken"]


@dataclass(slots=True, frozen=True)
class Taken:
    """A run that is now `running`, and has a slot. Nothing has been added to its records."""

    claim: SqlClaim
    # As it was just before: queued, paused, or running with no holder. A long run has no records here.
    stored: StoredRun
    inbox: Inbox
    recoveries: int  # With this one, and since its last checkpoint. Above the offer's limit, set it aside.


@dataclass(slots=True, frozen=True)
class Allotment:
    """The answer to an `Offer`. A run on its last try comes as the only one taken."""

    taken: list[Taken]
    next_in: float | None  # The seconds until a run is due for which there is a free slot.
    passed_over: list[QueueLane]  # Where runs are due that the offer does not cover. A lane may be repeated.
    wants_idle: bool  # A run waits for its last try, which only an idle Runner gets.


class Coordinator:
    """Raises a clear error, which names `call`, if there is no saver or it is of the user's own making."""

    def __init__(self, saver: Saver | None, call: str) -> None:
        if saver is None:
            raise NoSaverError(
                f"{call} needs a saver; compile with saver=SqliteSaver(path) or saver=MemorySaver()"
            )
        if not isinstance(saver, SqlSaver):
            raise unsupported(saver, call)
        self._saver = saver
        self._transact = saver._transact

    @staticmethod
    def supports(saver: Saver | None) -> bool:
        return isinstance(saver, SqlSaver)

    @property
    def address(self) -> object:
        """Equal for savers that are known to share a store."""
        return self._saver._address()

    def now(self) -> float:
        """The store's clock, for a deadline or a delay. It makes the store, if there is none."""
        row = self._transact("read", lambda tx: tx.row("SELECT {now}"))
        return self._transact("create", Transaction.now) if row is None else float(row[0])

    def enqueue(self, run_id: str, write: Write) -> None:
        """Store a new run, whose summary says `queued`. Raises as `Saver.create` does."""
        was_inserted = False  # By an attempt whose answer may have been lost.

        def work(tx: Transaction) -> None:
            nonlocal was_inserted
            if was_inserted and writes.has_record(tx, run_id, write.records[0]):
                return
            if not writes.insert(tx, Hold.new(run_id), write) and not (
                was_inserted and writes.has_record(tx, run_id, write.records[0])  # Its commit was under way.
            ):
                raise conflict(run_id, "exists")
            was_inserted = True

        self._transact("create", work)

    def inbox(
        self,
        run_id: str,
        wanted: Sequence[tuple[str, float | None]] = (),
        received: Collection[int] = (),
        with_children: bool = False,
    ) -> Inbox:
        """A run's waiting signals and its cancel. Raises `NoCheckpointError` if there is no such run.

        Within a family, the run is first allotted the signals that are `wanted`, as `relay.allot` says.
        """

        def work(tx: Transaction) -> Inbox:
            relay.allot(tx, run_id, wanted, received)
            inbox = signals.inbox(tx, run_id)
            return replace(inbox, due_children=relay.due_children(tx, run_id)) if with_children else inbox

        return self._transact("write", work)

    def with_records(self, taken: Taken) -> StoredRun:
        return taken.stored if taken.stored.length else self._saver.require(taken.stored.run_id)

    def children(self, run_id: str) -> list[RunInfo]:
        return list(map(self._saver._info, self._transact("read", lambda tx: reads.children(tx, run_id))))

    def set_limits(self, limits: Mapping[str, int]) -> None:
        """Store the queues' limits, for the calls that run an enqueued run with no Runner."""
        self._transact("create", lambda tx: slots.set_limits(tx, limits))

    def take(self, offer: Offer) -> Allotment:
        """Claim as many runs as there are free slots for, in one commit. With none, nothing is written."""
        claims: dict[int, SqlClaim] = {}  # By owner, from every attempt.
        found = queues.Round()

        def begin_holding(hold: Hold) -> None:
            claims[hold.owner] = SqlClaim(self._saver, hold)
            self._saver._hold(hold)

        def work(tx: Transaction) -> None:
            nonlocal found
            for pick in found.picks:
                self._saver._hold(pick.hold)
            # An attempt whose answer was lost may have stored its claims.
            found.picks = [pick for pick in found.picks if writes.renew(tx, pick.hold)]
            if not found.picks:
                found = queues.take(tx, offer, begin_holding)

        try:
            self._transact("create", work)
            taken = [Taken(claims[each.hold.owner], *each[1:]) for each in found.picks]
            for each in taken:
                del claims[each.claim.hold.owner]
        finally:
            for unused in claims.values():
                unused.release()
        return Allotment(taken, found.next_in, found.passed_over, found.wants_idle)

    def put_back(self, taken: Taken, why: str | None = None) -> None:
        """Return a run that nothing was written to, to its place in line. `why` shows in `RunInfo.stuck`."""
        try:
            self._transact("write", lambda tx: queues.put_back(tx, taken.claim.hold, taken.stored, why))
        finally:
            taken.claim.release()

    def explain(self, lane: QueueLane, why: str) -> list[str]:
        """Give `why` to the lane's due runs that have no reason yet, up to 1,000, and return their ids."""
        return self._transact("write", lambda tx: queues.explain(tx, lane, why))

    def last_tick(self, schedule: str) -> float | None:
        query = "SELECT last_tick FROM jido_schedules WHERE name = ?"
        row = self._transact("write", lambda tx: tx.row(query, schedule))
        return None if row is None else float(row[0])

    def tick(self, schedule: str, at: float, run: tuple[str, Write] | None = None) -> bool:
        """Move a schedule on to `at`, and in the same commit enqueue `run`, unless its id is taken.

        Gives `False`, and does nothing, if the schedule has got that far. So no tick runs twice, even after
        its run has been pruned or the clock has gone back.
        """
        statement = """INSERT INTO jido_schedules VALUES (?, ?) ON CONFLICT (name) DO UPDATE
            SET last_tick = excluded.last_tick WHERE jido_schedules.last_tick < excluded.last_tick"""

        def work(tx: Transaction) -> bool:
            is_new = tx.change(statement, schedule, float(at)) > 0
            if is_new and run is not None:
                writes.insert(tx, Hold.new(run[0]), run[1])
            return is_new

        return self._transact("create", work)

    def watch_run(
        self,
        run_id: str,
        callback: Callable[[Glance | None], object],
        steps: bool = False,
        wake: Callable[[], object] | None = None,
    ) -> RunWatch:
        """Call back when the run pauses, ends or is cancelled; with `steps`, at each record too.

        The callback gets the run as it is then, or `None` if there is none. It runs on the saver's thread,
        must not block, and may be called when nothing has changed. Watch first and then read, so that no
        change falls between the two.

        Where the run is known to have changed, any thread may call `wake` in its place, which saves a look.
        """
        return self._watch(RunWatch(self._saver._watcher, run_id, callback, steps, wake))

    def watch_work(self, callback: Callable[[], object]) -> RunWatch:
        """Call back, on any thread, when `take` may have a new answer, and at least twice a second."""
        return self._watch(RunWatch(self._saver._watcher, None, lambda _: callback(), False, callback))

    def _watch(self, watch: RunWatch) -> RunWatch:
        def look(run_ids: list[str]) -> dict[str, Glance]:
            return self._transact("read", lambda tx: reads.glances(tx, run_ids))

        self._saver._watcher.add(watch, look, self._saver._new_lookout)
        return watch
