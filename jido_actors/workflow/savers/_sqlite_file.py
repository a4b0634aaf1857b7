"""Transactions on a SQLite file, which wait their turn among processes."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

from jido_actors._loop.interrupts import reraise_interruption, synchronized
from jido_actors.errors import SaverError
from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._file_locks import PRIVATE, StoreLocks
from jido_actors.workflow.savers._sql import schema
from jido_actors.workflow.savers._sql.transaction import Dialect, Execute, Mode, Transaction
from jido_actors.workflow.savers._sqlite_connection import Turns, connect, empty_store, sqlite, transact
from jido_actors.workflow.savers._sqlite_group import Group, GroupMember, Verdict

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_APPLICATION_ID = int.from_bytes(b"jido")
_PATIENCE = 30.0  # Seconds to wait for another process's transaction.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.004
_PAGE_SIZE = 2048  # A step writes two pages, and syncs them sooner than two of the usual size.
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain sync leaves the data in the drive's cache.
    "wal_autocheckpoint = 256",  # A short log is soon written over in place, which syncs faster than growth.
    "journal_size_limit = 2097152",
)


class SqliteFile(Turns):
    # One file is opened at a time. A thread that closed a descriptor of it would drop the locks of another
    # that is making its tables, and has none of ours behind them yet.
    _lock = threading.RLock()

    def __init__(self, path: str, locks: StoreLocks, dialect: Dialect) -> None:
        self.path = path
        self.connection: sqlite3.Connection | None = None  # Open only on a store that has its tables.
        self.is_current = False  # The open store has been seen to have this release's version.
        self._locks = locks
        self._dialect = dialect
        self._group = Group()
        super().__init__()

    def transact(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        give_up = time.monotonic() + _PATIENCE  # So that those in a group do not each wait that long in turn.
        if mode == "read" or threading.current_thread() is threading.main_thread():
            return self._patiently(give_up, self._attempt, mode, work)
        group, member = self._group, GroupMember(work)
        verdict = group.join(member)
        if verdict is Verdict.TRY_ALONE:
            return self._patiently(give_up, self._attempt, mode, work)
        if verdict is Verdict.LEAD:
            try:
                self._patiently(give_up, self._lead, mode, member)
            finally:
                group.hand_over()
        result: T = member.result
        return result

    def _lead(self, mode: Mode, leader: GroupMember) -> None:
        together = functools.partial(self._attempt, "write")
        if not (self.is_current and self._group.commit(leader, together) is Verdict.STORED):
            leader.result = self._attempt(mode, leader.work)

    def _patiently(self, give_up: float, attempt: Callable[[*Ts], T], *args: *Ts) -> T:
        pause = _FIRST_PAUSE
        while True:
            try:
                return self.in_turn(attempt, *args)
            except (sqlite().Error, OSError, OverflowError, UnicodeError) as fault:
                reraise_interruption(fault)
                if not _is_busy(fault):
                    raise self.error(fault) from fault
                if time.monotonic() > give_up:
                    raise self.error(f"another process has kept it locked for {_PATIENCE:g} s") from fault
            _waiting.pause(pause)  # Out of turn, so that other threads can read meanwhile.
            pause = min(2 * pause, _LONGEST_PAUSE)

    def commits_by_others(self) -> object:
        """A value that differs after any other connection's commit. It is cheap enough to poll."""

        def look() -> object:
            if self.connection is None:
                return time.monotonic() if os.path.exists(self.path) else None
            return self.connection, self.connection.execute("PRAGMA data_version").fetchall()

        try:
            return self.in_turn(look)
        except sqlite().Error:
            return time.monotonic()

    def close(self) -> None:
        self.in_turn(self._close)

    def before_fork(self) -> None:
        self._close()  # A connection that crosses a fork can corrupt its database.

    def in_forked_child(self) -> None:
        self._locks.forget()
        self._group = Group()

    def error(self, fault: object) -> SaverError:
        is_damage = getattr(fault, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        verdict = "it is damaged or is no SQLite database: " if is_damage else ""
        return SaverError(f"cannot use the store at {self.path}: {verdict}{fault}", {"path": self.path})

    def _attempt(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        connection = self.connection or self._open(mode == "create")
        if connection is None:
            with contextlib.closing(empty_store(self._dialect)) as stand_in:
                return transact(stand_in, mode, work)
        if mode == "statement":
            return self._locks.writing(work, connection.execute)
        if mode != "read":
            return self._locks.writing(transact, connection, mode, work)
        try:
            return self._locks.reading(lambda: transact(connection, mode, work))
        except sqlite().OperationalError as fault:
            if _is_busy(fault):  # After a crash SQLite may have to mend its index, which `reading` prevents.
                connection.execute("PRAGMA data_version").fetchall()
            raise

    @synchronized
    def _open(self, create: bool) -> sqlite3.Connection | None:
        """`None` while there is no store and none is to be made."""
        if not os.path.exists(self.path):
            if not create:
                return None
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, PRIVATE))
        if self._connect():
            return self.connection
        # Making tables and changing the mode need the file to themselves, so they go without our locks.
        with contextlib.closing(connect(self.path)) as connection:
            if not self._is_store(connection.execute):
                if not create:
                    return None
                connection.execute(f"PRAGMA page_size = {_PAGE_SIZE}")
                transact(connection, "create", self._make_tables)
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if not self._connect():
            raise self.error("it cannot have a write-ahead log; keep it on a local disk")
        return self.connection

    def _connect(self) -> bool:
        """Connect, if the file is a store in write-ahead mode."""
        connection = connect(self.path)  # This reads nothing yet.
        try:
            if os.path.getsize(self.path) and self._is_logging(connection):
                self._locks.connected()
                for setting in _SETTINGS:
                    connection.execute(f"PRAGMA {setting}").fetchall()
                self.kept[connection], self.connection = self._locks, connection
        finally:
            if self.connection is None:
                self._locks.disconnect(connection.close)
        return self.connection is not None

    def _is_logging(self, connection: sqlite3.Connection) -> bool:
        self._locks.connecting()
        is_store = self._is_store(connection.execute)
        return is_store and connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]

    def _close(self) -> None:
        if (connection := self.connection) is not None:
            self.connection, self.is_current = None, False
            del self.kept[connection]
            self._locks.disconnect(connection.close)

    def _is_store(self, execute: Execute) -> bool:
        """False for an empty file. Raises for a file that is not ours to touch."""
        [(application, version, tables)] = execute(
            "SELECT *, (SELECT COUNT(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version",
            (),
        ).fetchall()
        if (application, version, tables) == (0, 0, 0):
            return False
        if application != _APPLICATION_ID:
            raise self.error("it is another application's database; give the saver a file of its own")
        if not 1 <= version <= schema.VERSION:
            raise self.error(schema.too_new(version))
        return True

    def _make_tables(self, execute: Execute) -> None:
        if not self._is_store(execute):  # Another process may have been first.
            schema.create(Transaction(execute, self._dialect))
            execute(f"PRAGMA application_id = {_APPLICATION_ID}", ())
            execute(f"PRAGMA user_version = {schema.VERSION}", ())

    def __del__(self) -> None:
        self._close()


def _is_busy(fault: Exception) -> bool:
    name = getattr(fault, "sqlite_errorname", "")
    return isinstance(fault, BlockingIOError) or name.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))
