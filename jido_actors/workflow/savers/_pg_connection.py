"""One connection to PostgreSQL, which gives up on a server that has gone silent.

Behind a pooler such as PgBouncer, each transaction may be in another session, which other clients use too.
There a connection leaves nothing in the session: it prepares no statement, and sets only what ends at commit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg import waiting
from psycopg.pq import TransactionStatus

from jido_actors.errors import JidoError
from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._pg_pipeline import Pipeline
from jido_actors.workflow.savers._sql.transaction import COMMIT, Cursor, Execute, Mode

T = TypeVar("T")

_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Fencing needs each statement to see what the last holder of a row's lock committed.
_BEGIN_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SETTINGS = {
    "default_transaction_isolation": "read committed",  # For a statement that commits by itself.
    # A plan that is prepared while a table is small must still serve when it has grown.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",  # It would visit every run that has left a queue, until the next vacuum.
    "jit": "off",
}
_FACTS = """SELECT pg_backend_pid(), current_setting('synchronous_commit') = 'off',
    current_setting('transaction_read_only') = 'off'"""


class PostgresConnection(psycopg.Connection[Any]):
    is_pooled = True
    can_write = False
    _silence = math.inf
    _local_settings: Sequence[str] = ()  # What follows each BEGIN.
    _has_committed = False
    _outbox: Pipeline

    def set_up(self, silence: float, idle_limit: float) -> None:
        """Wait `silence` seconds for the server, which waits `idle_limit` for us while we hold locks."""
        self._silence, self.prepare_threshold, self._outbox = silence, None, Pipeline(self)
        [(pid, skips_the_disk, self.can_write)] = self.execute(_FACTS).fetchall()
        self.is_pooled = pid != self.info.backend_pid  # A pooler greets a client with a number of its own.
        settings = _SETTINGS | {"idle_in_transaction_session_timeout": str(math.ceil(1000 * idle_limit))}
        if skips_the_disk:  # Any other value already waits for the disk, and perhaps for standbys.
            settings["synchronous_commit"] = "on"
        if self.is_pooled:
            self._local_settings = [f"SET LOCAL {name} = '{to}'" for name, to in settings.items()]
        else:
            self.execute("; ".join(f"SET {name} = '{to}'" for name, to in settings.items()))

    def transact(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        """After any exception but a `JidoError`, the connection is fit only to be closed."""
        pipeline, has_begun = self._outbox, mode != "statement" or self.is_pooled
        self._has_committed = not has_begun
        if has_begun:
            for statement in (_BEGIN_READING if mode == "read" else _BEGIN_WRITING, *self._local_settings):
                pipeline.add(statement)
        try:
            result = work(self.run)
        except JidoError:
            pipeline.discard()
            if not self.closed:
                self.rollback()
            raise
        if not self._has_committed:
            pipeline.add(COMMIT)
        pipeline.flush()
        return result

    def run(self, statement: str, values: Sequence[Any]) -> Cursor:
        """The statement is sent once an answer is needed, or at the end of the transaction."""
        self._has_committed |= statement == COMMIT
        return self._outbox.add(statement, values, not self.is_pooled and statement != COMMIT)

    def wait(self, gen: Generator[Any, Any, T], interval: float = 0.1, *args: Any, **kwargs: Any) -> T:
        """After Ctrl-C, psycopg's own would spend seconds asking a silent server to cancel."""
        try:
            return waiting.wait(self._until_silence(gen), self.pgconn.socket, interval, *args, **kwargs)
        except BaseException:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.pgconn.finish()
            raise

    def _until_silence(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """psycopg resumes an exchange when its socket is ready, and with nothing ten times a second."""
        try:
            wanted, heard_at = next(exchange), monotonic()
            while True:
                if ready := (yield wanted):
                    heard_at = monotonic()
                elif monotonic() - heard_at > self._silence and not self._outbox.is_indexing:
                    raise psycopg.OperationalError(f"the server gave no answer for {self._silence:.3g} s")
                else:
                    _waiting.check()
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
