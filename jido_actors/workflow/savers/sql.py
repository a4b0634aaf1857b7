"""What the savers share. A subclass adds connections, and shows that its holders live."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping
from typing import TypeVar

from jido_actors._call.outcomes import cannot_cross
from jido_actors._wire.codec import CodecError, encode
from jido_actors.errors import InvalidInputError, RunConflictError
from jido_actors.workflow._runs.history import RunInfo
from jido_actors.workflow._runs.stored import Signal, StoredRun, Summary, Write
from jido_actors.workflow._runs.transitions import CHECKPOINT_KINDS
from jido_actors.workflow.savers._cancelling import end_if_nothing_to_do
from jido_actors.workflow.savers._sql import families, reads, relay, signals, slots, writes
from jido_actors.workflow.savers._sql.transaction import Dialect, Execute, Mode, Row, Transaction, listed
from jido_actors.workflow.savers._sql.writes import Hold
from jido_actors.workflow.savers._watching import Lookout, Watcher
from jido_actors.workflow.savers.base import (
    Claim,
    Filter,
    Saver,
    checked_filter,
    checked_flag,
    checked_run_id,
    checked_signal_name,
    checked_text,
    conflict,
)

T = TypeVar("T")


class SqlSaver(Saver):
    """A saver on a SQL database.

    `_execute` may run its work again, whether or not it was stored: work that finds itself done returns.
    """

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._watcher = Watcher()

    @abc.abstractmethod
    def _execute(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        """Run `work`, and commit durably unless it raises. The driver's errors become `SaverError`."""

    @abc.abstractmethod
    def _begin(self, mode: Mode, execute: Execute) -> Transaction:
        """In a store of version 1, a "read" gets a view of it, and any other mode upgrades it first."""

    @abc.abstractmethod
    def _hold(self, hold: Hold) -> None:
        """Start showing that the holder lives. It is called in each attempt to store the claim."""

    @abc.abstractmethod
    def _let_go(self, hold: Hold, still_running: bool) -> None:
        """Stop showing it, if it was shown, and never raise. Unless `still_running`, the run is free."""

    @abc.abstractmethod
    def _new_lookout(self) -> Lookout: ...

    def _address(self) -> object:
        """Equal for savers that are known to share a store."""
        return self

    def _announce(self) -> None:
        """Tell other processes that a commit has changed runs, if the commit itself could not."""

    def _confirm(self, hold: Hold) -> None:
        """Raise `RunConflictError` if the holder can tell by itself that its claim has run out."""

    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        def attempt(execute: Execute) -> tuple[T, list[str]]:
            tx = self._begin(mode, execute)
            result = work(tx)
            if tx.changed and self._dialect.announce:
                tx.send("{announce}", listed(tx.changed))
            return result, tx.changed

        result, changed = self._execute(mode, attempt)
        if changed:
            self._announce()
            self._watcher.ring(changed)
        return result

    def _change_runs(self, work: Callable[[Transaction], list[str]]) -> list[str]:
        """`work` gives the runs that it changed. This gives those of every attempt that was stored."""
        attempts: list[tuple[Row | None, list[str]]] = []

        def attempt(tx: Transaction) -> None:
            run_ids = work(tx)
            attempts[:] = [(receipt, earlier) for receipt, earlier in attempts if tx.was_stored(receipt)]
            if run_ids:
                attempts.append((tx.receipt(), run_ids))

        self._transact("write", attempt)
        return list(dict.fromkeys(each for _, run_ids in attempts for each in run_ids))

    def create(self, run_id: str, write: Write) -> Claim:
        return self._take("create", writes.create, run_id, write)

    def claim(self, run_id: str, write: Write) -> Claim:
        return self._take("write", writes.take_over, run_id, write)

    def read(self, run_id: str, *, whole: bool = False) -> StoredRun | None:
        return self._transact("read", lambda tx: reads.run(tx, run_id, whole, is_last=True))

    def read_from(self, run_id: str, seq: int) -> StoredRun | None:
        return self._transact("read", lambda tx: reads.tail(tx, run_id, seq))

    def summaries(self, status: str | None) -> list[tuple[str, Summary]]:
        found = self._transact("read", lambda tx: reads.heads(tx, Filter(status)))
        return [(each.run_id, each.summary) for each in found]

    def runs(
        self,
        status: str | None = None,
        *,
        graph: str | None = None,
        labels: Mapping[str, str] | None = None,
        stuck: bool = False,
        limit: int | None = None,
    ) -> list[RunInfo]:
        wanted = checked_filter(status, graph, labels, stuck, limit)
        return [self._info(each) for each in self._transact("read", lambda tx: reads.heads(tx, wanted))]

    def _info(self, head: reads.Head) -> RunInfo:
        return RunInfo(head.run_id, head.summary, functools.partial(self.require, head.run_id), head.standing)

    def signal(self, run_id: str, name: str, value: object = None, *, key: str | None = None) -> bool:
        checked_run_id(run_id)
        checked_signal_name(name)
        if key is not None:
            checked_text(key, "a signal's key", 256)
        try:
            data = encode(value, root="value")
        except CodecError as fault:
            raise cannot_cross(fault, InvalidInputError) from None
        sent: Signal | None = None  # Kept across attempts, since one whose answer was lost may have sent it.

        def work(tx: Transaction) -> bool:
            nonlocal sent
            if sent is None or not signals.was_sent(tx, run_id, sent):
                sent = signals.send(tx, run_id, name, data, key)
                if sent is not None:
                    relay.wake_descendants(tx, run_id, name)
            return sent is not None

        return self._transact("write", work)

    def cancel(self, run_id: str, undo: bool = True) -> bool:
        checked_run_id(run_id)
        checked_flag(undo, "undo")
        marked = self._change_runs(lambda tx: families.cancel(tx, run_id, "undo" if undo else "keep"))
        for each in reversed(marked):
            end_if_nothing_to_do(self, each)
        return bool(marked)

    def remove(self, run_id: str) -> bool:
        return bool(self._change_runs(lambda tx: [run_id] if families.delete(tx, run_id) else []))

    def remove_finished(self, before: float) -> int:
        kept: set[str] = set()

        def batch(tx: Transaction) -> list[str]:
            gone, needed = families.prune(tx, before, kept)
            kept.update(needed)
            return gone

        removed = 0
        while True:
            kept_before = len(kept)
            gone = self._change_runs(batch)
            if not gone and len(kept) == kept_before:
                return removed
            removed += len(gone)

    def close(self) -> None:
        self._watcher.close()

    def _take(
        self, mode: Mode, take: Callable[[Transaction, Hold, Write], None], run_id: str, write: Write
    ) -> Claim:
        claim = SqlClaim(self, Hold.new(run_id))

        def work(tx: Transaction) -> None:
            self._hold(claim.hold)  # Only now, so that the wait for a connection uses none of a lease.
            take(tx, claim.hold, write)

        try:
            self._transact(mode, work)
            claim.note_stored(write)
            return claim
        except BaseException:
            claim.release()
            raise


class SqlClaim(Claim):
    def __init__(self, saver: SqlSaver, hold: Hold) -> None:
        self.hold = hold
        self.has_checkpointed = False
        self._saver = saver
        self._running = True
        self._released = False

    def write(self, write: Write) -> None:
        saver, hold = self._saver, self.hold
        if self._released or not self._running:
            raise conflict(hold.run_id, "lost")

        if writes.is_one_statement(write):
            saver._execute("statement", functools.partial(self._append, write))
        else:
            saver._transact("write", functools.partial(self._store, write))
        self.note_stored(write)

    def _store(self, write: Write, tx: Transaction) -> None:
        self._saver._confirm(self.hold)
        writes.store(tx, self.hold, write)

    def _append(self, write: Write, execute: Execute) -> None:
        self._saver._confirm(self.hold)
        writes.append_step(execute, self._saver._dialect, self.hold, write)

    def note_stored(self, write: Write) -> None:
        saver, hold = self._saver, self.hold
        if hold.run_id in saver._watcher.followed:
            saver._watcher.ring([hold.run_id])
        if not self.has_checkpointed:
            self.has_checkpointed = any(record.kind in CHECKPOINT_KINDS for record in write.records)
        self._running = not write.ends_claim
        if self._running:  # The host may have been frozen since the commit, and is about to start a node.
            saver._confirm(hold)

    def ask_for_slot(self) -> None:
        """For a claim that `is_in_line`, which it then may no longer be."""
        hold = self.hold
        hold.is_in_line = not self._saver._transact(
            "write", lambda tx: slots.ask(tx, hold.run_id, hold.owner)
        )

    def lasts(self) -> bool:
        try:
            self._saver._confirm(self.hold)
        except RunConflictError:
            return False
        return True

    def release(self) -> None:
        self._released = True
        self._saver._let_go(self.hold, self._running)  # Each time, in case Ctrl-C cut the first one short.
