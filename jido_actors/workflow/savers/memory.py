"""A saver that lasts as long as its process."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from jido_actors.errors import SaverError
from jido_actors.workflow.savers._sql.transaction import Dialect, Execute, Mode, Transaction
from jido_actors.workflow.savers._sql.writes import Hold
from jido_actors.workflow.savers._sqlite_connection import Turns, empty_store, sqlite, transact
from jido_actors.workflow.savers._watching import PATROL, Lookout
from jido_actors.workflow.savers.sql import SqlSaver

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")


class MemorySaver(SqlSaver):
    """Keeps runs in memory, in the same tables and under the same rules as the durable savers."""

    def __init__(self) -> None:
        owners: set[int] = set()
        super().__init__(Dialect(lambda owner, process: owner in owners))
        self._owners = owners
        self._turns = Turns()
        self._connection: sqlite3.Connection | None = (
            None  # Made at the first use. Closing it loses the runs.
        )

    def _execute(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        try:
            return self._turns.in_turn(self._attempt, mode, work)
        except (sqlite().Error, OverflowError, UnicodeError) as fault:
            raise SaverError(f"cannot use the store in memory: {fault}") from fault

    def _attempt(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        if self._connection is None:
            self._connection = empty_store(self._dialect)
            self._turns.kept[self._connection] = None
        return transact(self._connection, mode, work)

    def _begin(self, mode: Mode, execute: Execute) -> Transaction:
        return Transaction(execute, self._dialect)

    def _hold(self, hold: Hold) -> None:
        self._owners.add(hold.owner)

    def _let_go(self, hold: Hold, still_running: bool) -> None:
        self._owners.discard(hold.owner)

    def _new_lookout(self) -> Lookout:
        return _NobodyElse()

    def __del__(self) -> None:
        if (connection := getattr(self, "_connection", None)) is not None:
            self._turns.kept.pop(connection, None)
            connection.close()

    def __repr__(self) -> str:
        [(count,)] = self._transact("read", lambda tx: tx.rows("SELECT COUNT(*) FROM jido_runs"))
        return f"<MemorySaver with {count} runs>"


class _NobodyElse(Lookout):
    def interval(self, for_steps: bool) -> float:
        return PATROL

    def may_have_changed(self) -> bool:
        return False
