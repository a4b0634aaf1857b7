"""One connection to PostgreSQL, which gives up on a server that has gone silent."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Generator, Sequence
from time import monotonic
from typing import Any, TypeVar

import psycopg

from jido_actors.errors import JidoError
from jido_actors.workflow.savers.sql import Cursor, Execute, Mode

T = TypeVar("T")

_BEGIN = {"read": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "write": "BEGIN", "create": "BEGIN"}
_SETTINGS = (
    # Fencing needs each statement to see what the last holder of a row's lock committed.
    "SET default_transaction_isolation = 'read committed'",
    # Any other value already waits for the disk, and perhaps for standbys.
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
    # A plan that is prepared while a table is small must still serve when it has grown.
    "SET enable_seqscan = off",
    "SET jit = off",
)


class Connection(psycopg.Connection[Any]):
    _silence = math.inf

    def set_up(self, silence: float, idle_limit: float) -> None:
        """Wait `silence` seconds for the server, which waits `idle_limit` for us while we hold locks."""
        self._silence = silence
        idle = f"SET idle_in_transaction_session_timeout = {math.ceil(1000 * idle_limit)}"
        self.execute("; ".join((*_SETTINGS, idle)), prepare=False)

    def transact(self, mode: Mode, work: Callable[[Execute], T]) -> T:
        """After any exception but a `JidoError`, the connection is fit only to be closed."""
        if mode == "statement":
            return work(self.run)
        self.execute(_BEGIN[mode], prepare=False)
        try:
            result = work(self.run)
        except JidoError:
            self.rollback()
            raise
        self.commit()
        return result

    def run(self, statement: str, values: Sequence[Any]) -> Cursor:
        return psycopg.RawCursor(self).execute(_numbered(statement), values, prepare=True, binary=True)

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._until_silence(gen), *args, **kwargs)

    def _until_silence(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """psycopg resumes an exchange when its socket is ready, and with nothing ten times a second."""
        try:
            wanted, heard_at = next(exchange), monotonic()
            while True:
                if ready := (yield wanted):
                    heard_at = monotonic()
                elif monotonic() - heard_at > self._silence:
                    raise psycopg.OperationalError(f"the server gave no answer for {self._silence:.3g} s")
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


@functools.cache
def _numbered(statement: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda mark: f"${next(numbers)}", statement)
