"""Statements that go to the server together, once the answer to any of them is needed.

psycopg's own pipeline writes to the socket at each statement, which wakes the server as often as without one.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Generator, Sequence
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult
from psycopg.waiting import Ready, Wait

Send = Callable[[], None]  # Gives libpq one command.


class PendingCursor:
    """The cursor of one statement. An error in any statement before it is raised here."""

    __slots__ = ("_pipeline", "result")

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.result: PGresult | None = None

    @property
    def rowcount(self) -> int:
        return self._awaited().command_tuples or 0

    def fetchall(self) -> list[Any]:
        result, adapter = self._awaited(), self._pipeline.adapter
        if not result.ntuples:
            return []
        adapter.set_pgresult(result)
        return adapter.load_rows(0, result.ntuples, tuple)

    def _awaited(self) -> PGresult:
        if self.result is None:
            self._pipeline.flush()
        assert self.result is not None
        return self.result


class Pipeline:
    """If `flush` raises, the connection has been closed."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.adapter = Transformer(connection)
        self.is_indexing = False  # That takes as long as the table is large, with no word from the server.
        self._connection = connection
        self._pgconn = connection.pgconn
        self._prepared: dict[tuple[str, tuple[int, ...] | None], bytes] = {}  # By statement and types.
        self._unsent: list[tuple[Send, PendingCursor | tuple[str, tuple[int, ...] | None]]] = []

    def add(self, statement: str, values: Sequence[Any] = (), prepare: bool = False) -> PendingCursor:
        pgconn, adapter, answer = self._pgconn, self.adapter, PendingCursor(self)
        parameters = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        types, formats = adapter.types, adapter.formats
        if not prepare:
            text = _numbered(statement)
            send = functools.partial(
                pgconn.send_query_params, text, parameters, types, formats, Format.BINARY
            )
        else:
            if (name := self._prepared.get(key := (statement, types))) is None:
                name = self._prepared[key] = b"jido_%d" % next(_names)
                self._unsent.append(
                    (functools.partial(pgconn.send_prepare, name, _numbered(statement), types), key)
                )
            send = functools.partial(pgconn.send_query_prepared, name, parameters, formats, Format.BINARY)
        self._unsent.append((send, answer))
        self.is_indexing |= statement.startswith("CREATE INDEX")
        return answer

    def discard(self) -> None:
        """Forget what has not been sent."""
        for _, purpose in self._unsent:
            if not isinstance(purpose, PendingCursor):
                del self._prepared[purpose]
        self._unsent = []

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        try:
            size = len(unsent) if _CAN_PIPELINE else 1
            for start in range(0, len(unsent), size or 1):
                batch = unsent[start : start + size]
                results = self._connection.wait(_exchange(self._pgconn, [send for send, _ in batch]))
                for (_, purpose), result in zip(batch, results, strict=True):
                    if isinstance(purpose, PendingCursor):
                        purpose.result = result
        except BaseException:
            self._pgconn.finish()
            raise
        self.is_indexing = False


_CAN_PIPELINE = psycopg.capabilities.has_pipeline()  # From libpq 14.
_names = itertools.count()


def _exchange(pgconn: PGconn, sends: list[Send]) -> PQGen[list[PGresult]]:
    if is_batch := len(sends) > 1:
        pgconn.enter_pipeline_mode()
    for send in sends:
        send()
    if is_batch:
        pgconn.pipeline_sync()
    while pgconn.flush():
        if (yield Wait.RW) & Ready.R:  # The server may be unable to read on until we have.
            pgconn.consume_input()
    results = []
    for _ in sends:
        result = yield from _next_result(pgconn)
        if result is None or result.status == ExecStatus.FATAL_ERROR:
            raise (
                error_from_result(result) if result else psycopg.OperationalError("the server gave no result")
            )
        results.append(result)
        yield from _next_result(pgconn)  # `None` ends each command's results.
    if is_batch:
        yield from _next_result(pgconn)  # That of the sync.
        pgconn.exit_pipeline_mode()
    return results


def _next_result(pgconn: PGconn) -> Generator[Wait, Ready | int, PGresult | None]:
    while pgconn.is_busy():
        if (yield Wait.R):
            pgconn.consume_input()
    return pgconn.get_result()


@functools.lru_cache(maxsize=256)
def _numbered(statement: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda mark: f"${next(numbers)}", statement).encode()
