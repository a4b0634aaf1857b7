"""A saver in PostgreSQL, for many machines."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

from jido_actors.errors import ConfigurationError, SaverError
from jido_actors.workflow.savers import _pg_schema, _waiting
from jido_actors.workflow.savers._holders import has_died
from jido_actors.workflow.savers._leases import Leases
from jido_actors.workflow.savers._sql import schema
from jido_actors.workflow.savers._sql.transaction import Dialect, Execute, Mode, Transaction
from jido_actors.workflow.savers._sql.writes import Hold
from jido_actors.workflow.savers._watching import Lookout
from jido_actors.workflow.savers.base import conflict, is_seconds
from jido_actors.workflow.savers.sql import SqlSaver

try:
    from jido_actors.workflow.savers._dsn import Dsn
    from jido_actors.workflow.savers._pg_database import Database
    from jido_actors.workflow.savers._pg_listener import CHANNEL, NotifyListener
except ModuleNotFoundError as fault:
    raise ModuleNotFoundError(
        "PostgresSaver needs psycopg and its pool: pip install 'jido-actors[postgres]'", name=fault.name
    ) from fault
except ImportError as fault:  # psycopg is there, with neither its binary package nor the system's library.
    raise ImportError(
        "PostgresSaver needs libpq: install the system's (libpq5 on Debian) or, except on a free-threaded"
        " Python, pip install 'jido-actors[postgres]'",
        name="psycopg",
    ) from fault

T = TypeVar("T")

_CONNECTIONS = 8
_SHORTEST_LEASE, _LONGEST_LEASE = 0.1, 86_400.0
_RELEASE_TIMEOUT = 0.5  # A claim that cannot be released runs out by itself.
_NOW = "date_part('epoch', clock_timestamp())"
_LISTED = "json_array_elements_text(?::text::json)"


class PostgresSaver(SqlSaver):
    """Stores runs in PostgreSQL, for any number of machines. It needs the `postgres` extra.

    Args:
        dsn: A connection string or URL. The saver connects when it is first used.
        lease: Seconds for which a host holds a run. It is renewed while the run lives, so this is how long
            another machine waits after a crash.
        create: Whether to make the tables when the first run starts. If false, it connects at once.

    Raises:
        ConfigurationError: An argument is bad.
        SaverError: With `create=False`, the database cannot be reached or has no store.
    """

    def __init__(self, dsn: str, lease: float = 30.0, *, create: bool = True) -> None:
        self._dsn = Dsn(dsn)
        self.lease = _checked_lease(lease)
        super().__init__(_dialect(self.lease))
        self._is_current = False  # The store has been seen to have this release's version.
        self._database = Database(self._dsn, self._dialect, self.lease, _CONNECTIONS)
        # A pool apart, so that renewals never wait for a write.
        renewals = Database(self._dsn, self._dialect, self.lease, 1, has_worked=True)
        self._leases = Leases(self.lease, functools.partial(_renew, renewals, self.lease), renewals.close)
        if not create and not self._database.has_store():
            raise SaverError(f"there is no store at {self._dsn!r}", {"database": repr(self._dsn)})

    def close(self) -> None:
        super().close()
        self._leases.stop_if_idle()
        self._database.close()
        self._is_current = False

    def _execute(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        return self._database.transact(mode, work)

    def _begin(self, mode: Mode, execute: Execute) -> Transaction:
        tx = Transaction(execute, self._dialect)
        if self._is_current:
            return tx
        version = _pg_schema.version_to_read(tx) if mode == "read" else _pg_schema.version(tx)
        self._is_current = version == schema.VERSION
        if version == 1 and mode == "read":
            return schema.reading_version_1(execute, self._dialect, "holder")
        if version == 1:
            _pg_schema.upgrade(tx)
        return tx

    def _address(self) -> object:
        return self._dsn.options

    def _new_lookout(self) -> Lookout:
        return NotifyListener(self._database, self._watcher.ring)

    def _hold(self, hold: Hold) -> None:
        self._leases.begin(hold.run_id, hold.owner)

    def _confirm(self, hold: Hold) -> None:
        if not self._leases.lasts(hold.owner):
            raise conflict(
                hold.run_id,
                "lost",
                f"may be taken over by someone else, since its lease of {self.lease:g} s ran out;"
                " nothing more is stored or run here, and recover goes on with it",
            )

    def _let_go(self, hold: Hold, still_running: bool) -> None:
        def expire(execute: Execute) -> None:
            statement = "UPDATE jido_runs SET expires_at = 0 WHERE run_id = ? AND owner = ?"
            execute(statement, (hold.run_id, hold.owner))

        if self._leases.end(hold.owner) and still_running:
            until = time.monotonic() + _RELEASE_TIMEOUT
            with contextlib.suppress(SaverError):
                _waiting.unless(lambda: time.monotonic() > until, self._execute, "statement", expire)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._dsn.text, self.lease)

    def __repr__(self) -> str:
        return f"PostgresSaver({repr(self._dsn)!r}, lease={self.lease!r})"


def _dialect(lease: float) -> Dialect:
    return Dialect(
        lambda owner, process: not has_died(process),
        bytes="BYTEA",
        now=_NOW,
        among=f"= ANY(ARRAY(SELECT {_LISTED}))",
        lock=" FOR UPDATE",
        lock_or_skip=" FOR UPDATE SKIP LOCKED",
        leased=f"expires_at > {_NOW}",
        expiry=f"{_NOW} + {lease!r}",
        stored_runs="jido_runs",
        has_round_trips=True,
        own_id="SELECT txid_current()",
        # After a crash, the server may not have got as far as that id, and `txid_status` would raise.
        is_stored="""SELECT CASE WHEN id < txid_current() THEN txid_status(id) <> 'aborted' END
            FROM CAST(? AS bigint) AS id""",
        lock_queue="SELECT pg_advisory_xact_lock(hashtext(current_schema()), hashtext(?))::text",
        announce=f"SELECT pg_notify('{CHANNEL}', run_id)::text FROM {_LISTED} AS run_id",
    )


def _renew(database: Database, lease: float, run_ids: dict[int, str]) -> list[int]:
    """A lease that has run out, or was released, stays so. Rows are locked in the order that all keep to."""
    statement = f"""UPDATE jido_runs SET expires_at = {_NOW} + ? WHERE run_id = ANY(ARRAY(
            SELECT run_id FROM jido_runs WHERE run_id = ANY(?) ORDER BY depth, run_id FOR UPDATE))
        AND owner = ANY(?) AND expires_at > {_NOW} RETURNING owner"""
    values = (lease, list(run_ids.values()), list(run_ids))
    rows = database.transact("statement", lambda execute: execute(statement, values).fetchall())
    return [owner for (owner,) in rows]


def _checked_lease(lease: Any) -> float:
    if is_seconds(lease) and _SHORTEST_LEASE <= lease <= _LONGEST_LEASE:
        return float(lease)
    shown = repr(lease) if isinstance(lease, int | float) else type(lease).__name__  # Text may be a password.
    raise ConfigurationError(f"lease must be {_SHORTEST_LEASE:g} to {_LONGEST_LEASE:g} seconds, not {shown}")
