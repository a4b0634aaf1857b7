"""A saver in one SQLite file, for the threads and processes of one machine."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from jido_actors.errors import ConfigurationError, SaverError
from jido_actors.workflow.savers._locks import locks
from jido_actors.workflow.savers.sql import SCHEMA, SCHEMA_VERSION, Execute, Mode, SqlSaver

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"jido")
_BUSY_TIMEOUT = 30.0  # Seconds to wait for another process's transaction.
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain sync leaves the data in the drive's cache.
    "wal_autocheckpoint = 128",  # A short log is soon written over in place, which syncs faster than growth.
    "journal_size_limit = 1048576",
)
_BEGIN = {"read": "BEGIN", "write": "BEGIN IMMEDIATE", "create": "BEGIN IMMEDIATE"}


class SqliteSaver(SqlSaver):
    """Stores runs in the SQLite file at `path`, which is made when the first run starts.

    Each checkpoint is synced to disk. With `create=False`, a missing file is an error.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise ConfigurationError(f"SqliteSaver needs a file's path, not {path!r}; or use MemorySaver()")
        self.path = os.path.realpath(os.path.expanduser(path))
        self._claims_path = f"{self.path}-claims"
        self._connection: sqlite3.Connection | None = None  # Open only on a store that has its tables.
        self._mutex = threading.RLock()
        with _forking:
            _savers.add(self)
        if os.path.exists(self.path):
            self._transact("read", lambda execute: None)
            self.close()  # A module that makes a saver is also imported by workers, which never use it.
        elif not create:
            raise SaverError(f"there is no store at {self.path}", {"path": self.path})

    def close(self) -> None:
        with self._mutex:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _transact(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        with self._mutex:
            try:
                connection = self._connection or self._open(create=mode == "create")
                if mode == "statement" and connection is self._connection:
                    return work(connection.execute)
                try:
                    with connection:
                        connection.execute(_BEGIN.get(mode, "BEGIN"))
                        return work(connection.execute)
                finally:
                    if connection is not self._connection:
                        connection.close()
            except (_sqlite().Error, OSError, OverflowError, UnicodeError) as fault:
                raise self._error(fault) from fault

    def _hold(self, run_id: str, owner: int) -> None:
        try:
            if self._connection is None:
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                self._transact("read", lambda execute: None)  # No file is made beside one that is not ours.
            locks.hold(self._claims_path, owner)
        except OSError as fault:
            raise self._error(fault) from fault

    def _let_go(self, run_id: str, owner: int, still_running: bool) -> None:
        locks.let_go(self._claims_path, owner)

    def _lives(self, owner: int) -> bool:
        return locks.is_held(self._claims_path, owner)

    def _open(self, create: bool) -> sqlite3.Connection:
        """The store's connection. While there is no store and none is to be made, an empty one in memory."""
        if create or os.path.exists(self.path):
            connection = _connect(self.path)
            try:
                if self._is_store(connection) or create:
                    self._prepare(connection)
                    self._connection = connection
                    return connection
            finally:
                if connection is not self._connection:
                    connection.close()
        connection = _connect(":memory:")
        _make_tables(connection)
        return connection

    def _is_store(self, connection: sqlite3.Connection) -> bool:
        """False for an empty file. Raises for a file that is not ours to touch."""
        [(application, version, tables)] = connection.execute(
            "SELECT *, (SELECT COUNT(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchall()
        if (application, version, tables) == (0, 0, 0):
            return False
        if application != _APPLICATION_ID:
            raise self._error("it is another application's database; give the saver a file of its own")
        if version != SCHEMA_VERSION:
            raise self._error(
                f"its schema is version {version}, and this release reads version {SCHEMA_VERSION};"
                " use the newer jido_actors that wrote it"
            )
        return True

    def _prepare(self, connection: sqlite3.Connection) -> None:
        for setting in _SETTINGS:
            connection.execute(f"PRAGMA {setting}").fetchall()
        if not self._is_store(connection):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self._is_store(connection):  # Another process may have been first.
                    _make_tables(connection)
        _use_write_ahead_log(connection)

    def _error(self, fault: object) -> SaverError:
        is_damage = getattr(fault, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        verdict = "it is damaged or is no SQLite database: " if is_damage else ""
        return SaverError(f"cannot use the store at {self.path}: {verdict}{fault}", {"path": self.path})

    def __del__(self) -> None:
        if getattr(self, "_connection", None) is not None:
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"SqliteSaver({self.path!r})"


def _sqlite() -> Any:
    import sqlite3

    return sqlite3


def _connect(path: str) -> sqlite3.Connection:
    connection: sqlite3.Connection = _sqlite().connect(
        path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
    )
    return connection


def _make_tables(connection: sqlite3.Connection) -> None:
    for statement in SCHEMA:
        connection.execute(statement.format(bytes="BLOB"))
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for its turn when two processes make this change at once."""
    give_up = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except _sqlite().OperationalError as fault:
            if not fault.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                raise
            time.sleep(0.005)


# A connection that crosses a fork can corrupt its database, so each is closed, to open again on demand.
_savers: weakref.WeakSet[SqliteSaver] = weakref.WeakSet()
_closed_for_fork: list[SqliteSaver] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for saver in list(_savers):
        saver._mutex.acquire()
        _closed_for_fork.append(saver)
        saver.close()


def _after_fork() -> None:
    while _closed_for_fork:
        _closed_for_fork.pop()._mutex.release()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
