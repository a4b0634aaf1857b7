"""Transactions on a PostgreSQL store that ride out a restart, a broken connection and a fork.

The pool exists only while the store is known to be there. A pool connects in the background and keeps its
reasons for failing to itself, so at first, and after any fault, one direct connection goes ahead.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from jido_actors._loop.interrupts import release_if_held
from jido_actors.errors import JidoError, SaverError
from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._dsn import Dsn
from jido_actors.workflow.savers._pg_connection import PostgresConnection
from jido_actors.workflow.savers._pg_schema import NotOurs, is_store, make_store
from jido_actors.workflow.savers._sql.transaction import Cursor, Dialect, Execute, Mode

T = TypeVar("T")
Pool = ConnectionPool[PostgresConnection]

_LEAST_PATIENCE = 3.0
_BORROWING = 0.1  # Seconds in the pool's line, before the caller is asked whether to go on.
_PAUSES = (0.0, 0.05, 0.1, 0.25)  # Before each new attempt. The last one repeats.
# Classes of SQLSTATE that may pass: the connection, a deadlock, a shutdown, our idling, and a lock's timeout.
_PASSING = ("08", "40", "57P", "25P03", "55P03")
_READ_ONLY = "25006"  # In a failover, the address leads to a read-only server for a while.


class Database:
    """Up to `size` connections, for a saver whose claims last `lease` seconds.

    With `has_worked`, the store is known to have been written to, so even a first fault is waited out.
    """

    def __init__(self, dsn: Dsn, dialect: Dialect, lease: float, size: int, has_worked: bool = False) -> None:
        self._dsn = dsn
        self._dialect = dialect
        self._size = size
        self._patience = max(lease, _LEAST_PATIENCE)
        # Each is a fraction of a lease, so that a claim outlives a hung connection or a frozen rival's lock.
        self._silence, self._idle_limit = self._patience / 4, lease / 4
        self._was_reached = has_worked  # Until then, a failure is more likely a wrong DSN than a restart.
        self._could_write = has_worked  # Until then, being read-only is more likely meant than a failover.
        self._pool: Pool | None = None
        self._mutex = threading.RLock()  # For making the pool.
        self._sessions: weakref.WeakValueDictionary[int, PostgresConnection] = weakref.WeakValueDictionary()
        _databases.add(self)

    def transact(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        """Run `work`, and again after a fault that may pass, for as long as a lease."""
        give_up, attempts = time.monotonic() + self._patience, 0
        while True:
            try:
                return self._attempt(mode, work)
            except (psycopg.Error, NotOurs, UnicodeError) as fault:
                error = self._error(fault)
                if not (self._may_pass(fault) and time.monotonic() < give_up):
                    break
            _waiting.pause(_PAUSES[min(attempts, len(_PAUSES) - 1)])
            attempts += 1
        raise error  # Outside the handler, since the driver's exception holds the password.

    def has_store(self) -> bool:
        return self.transact("statement", lambda execute: execute is not _no_store)

    def has_session(self, pid: int) -> bool:
        """Whether that server process is, or has just been, behind one of the pool's connections."""
        return pid in self._sessions

    def connect(self) -> PostgresConnection:
        """A connection outside the pool. A thread makes it, so that the caller can give up waiting."""
        made: Future[PostgresConnection] = Future()

        def make() -> None:
            try:
                made.set_result(PostgresConnection.connect(**self._options()))
            except Exception as fault:
                made.set_exception(fault)

        try:
            threading.Thread(target=make, name="jido-connect", daemon=True).start()
            while not wait([made], _waiting.SLICE).done:
                _waiting.check()
            connection = made.result()
            self._was_reached = True
            connection.set_up(self._silence, self._idle_limit)
            self._could_write |= connection.can_write
            return connection
        except BaseException:
            made.add_done_callback(lambda done: None if done.exception() else done.result().close())
            raise

    def close(self) -> None:
        if (pool := self._pool) is not None:
            self._drop(pool)

    def _attempt(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        pool = self._pool or self._open(create=mode == "create")
        if pool is None:
            return work(_no_store)
        connection = None
        try:
            connection = self._borrow(pool)
            return connection.transact(mode, work)
        except JidoError:
            raise
        except BaseException as fault:
            if connection is not None:
                connection.close()  # At once, since it may hold a lock.
            if isinstance(fault, psycopg.Error):
                self._drop(pool)  # What broke one connection has most likely broken the idle ones.
            raise
        finally:
            if connection is not None:
                pool.putconn(connection)

    def _open(self, create: bool) -> Pool | None:
        """The pool, or `None` while there is no store and none is to be made."""
        give_up = time.monotonic() + self._patience  # Threads must not each wait out a silent server in turn.
        try:
            while not self._mutex.acquire(timeout=_waiting.SLICE):
                _waiting.check()
                if time.monotonic() > give_up:
                    raise psycopg.OperationalError(f"no connection was made in {self._patience:g} s")
            if self._pool is None and self._find_store(create):
                self._pool = self._new_pool()
            return self._pool
        finally:
            release_if_held(self._mutex)

    def _borrow(self, pool: Pool) -> PostgresConnection:
        for _ in range(math.ceil(self._silence / _BORROWING)):
            try:
                return pool.getconn(_BORROWING)
            except PoolTimeout:
                _waiting.check()
        raise PoolTimeout(f"no connection was free for {self._silence:.3g} s")

    def _may_pass(self, fault: Exception) -> bool:
        state = getattr(fault, "sqlstate", None)
        if state == _READ_ONLY:
            return self._could_write
        is_passing = state.startswith(_PASSING) if state else isinstance(fault, psycopg.OperationalError)
        return self._was_reached and bool(is_passing)

    def _find_store(self, create: bool) -> bool:
        with contextlib.closing(self.connect()) as connection:
            if is_store(connection.run):
                return True
            if create:
                connection.transact("create", lambda execute: make_store(execute, self._dialect))
            return create

    def _new_pool(self) -> Pool:
        limits, sessions = (self._silence, self._idle_limit), self._sessions

        def configure(connection: PostgresConnection) -> None:
            connection.set_up(*limits)
            sessions[connection.info.backend_pid] = connection

        pool = Pool(
            connection_class=PostgresConnection,
            kwargs=self._options(),
            configure=configure,
            min_size=1,
            max_size=self._size,
            timeout=self._silence,
            num_workers=1,
            open=True,
        )
        # This also runs at exit, while the pool's threads can still be stopped.
        _closers[pool] = weakref.finalize(self, _close, pool)
        return pool

    def _drop(self, pool: Pool) -> None:
        if self._pool is pool:
            self._pool = None
        if (closer := _closers.get(pool)) is not None:
            closer()

    def _options(self) -> dict[str, Any]:
        defaults = {"connect_timeout": math.ceil(self._silence), "fallback_application_name": "jido_actors"}
        return defaults | self._dsn.options | {"client_encoding": "UTF8", "autocommit": True}

    def _error(self, fault: Exception) -> SaverError:
        primary = fault.diag.message_primary if isinstance(fault, psycopg.Error) else None
        reason = " ".join((primary or str(fault)).split())
        details = {"database": repr(self._dsn), "sqlstate": getattr(fault, "sqlstate", None)}
        return SaverError(f"cannot use the store at {self._dsn!r}: {reason}", details)


class _NoRows:
    rowcount = 0

    def fetchall(self) -> list[Any]:
        return []


def _no_store(statement: str, values: Sequence[Any]) -> Cursor:
    return _NoRows()


def _close(pool: Pool) -> None:
    _closers.pop(pool, None)
    with contextlib.suppress(RuntimeError):  # The garbage collector may call this on the pool's own thread.
        pool.close(timeout=1.0)


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_closers: dict[Pool, weakref.finalize[..., Database]] = {}  # For each open pool.
_inherited: list[Pool] = []


def _after_fork() -> None:
    """The child shares its parent's sockets. It must neither use them nor say goodbye on them."""
    while _closers:
        pool, closer = _closers.popitem()
        closer.detach()
        _inherited.append(pool)  # Its destructor takes locks that a vanished thread may hold.
    for database in _databases:
        database._pool, database._mutex = None, threading.RLock()
        database._sessions = weakref.WeakValueDictionary()


os.register_at_fork(after_in_child=_after_fork)
