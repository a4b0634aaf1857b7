"""What the memory and SQLite savers do alike with a connection: take turns on it, and run a transaction."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, TypeVarTuple

from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._sql import schema
from jido_actors.workflow.savers._sql.transaction import Dialect, Execute, Mode, Transaction

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def sqlite() -> Any:
    """Imported late, since a workflow with no saver has no use for it, and nor has any worker."""
    import sqlite3

    return sqlite3


def connect(path: str) -> sqlite3.Connection:
    """It never waits for a lock, since Ctrl-C cannot end a wait inside SQLite."""
    connection: sqlite3.Connection = sqlite().connect(
        path, timeout=0, isolation_level=None, check_same_thread=False
    )
    connection.create_function("jido_now", 0, time.time)
    return connection


def empty_store(dialect: Dialect) -> sqlite3.Connection:
    connection = connect(":memory:")
    schema.create(Transaction(connection.execute, dialect))
    return connection


def transact(connection: sqlite3.Connection, mode: Mode, work: Callable[[Execute], T]) -> T:
    if mode == "statement":
        return work(connection.execute)
    with connection:
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        return work(connection.execute)


class Turns:
    """Gives a connection to one thread at a time, and to none while the process forks."""

    # Each saver's open connection, with what closing it takes. If they were garbage along with a dropped
    # saver, the collector could finalize them first.
    kept: ClassVar[dict[sqlite3.Connection, object]] = {}

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _forking:
            _everyone.add(self)

    def in_turn(self, work: Callable[[*Ts], T], *args: *Ts) -> T:
        """This follows `synchronized`, but the caller can give up waiting."""
        lock = self.lock
        try:
            while not (lock.acquire(False) or lock.acquire(timeout=_waiting.SLICE)):
                _waiting.check()
            return work(*args)
        finally:
            try:  # noqa: SIM105 - `suppress` is a call, in which a signal could come.
                lock.release()
            except RuntimeError:  # It was not taken.
                pass

    def before_fork(self) -> None:
        pass

    def in_forked_child(self) -> None:
        pass


_everyone: weakref.WeakSet[Turns] = weakref.WeakSet()
_stopped: list[Turns] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for each in list(_everyone):
        each.lock.acquire()
        _stopped.append(each)
        each.before_fork()


def _after_fork() -> None:
    while _stopped:
        _stopped.pop().lock.release()
    _forking.release()


def _in_child() -> None:
    for each in _stopped:
        each.in_forked_child()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
