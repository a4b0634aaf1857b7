"""One transaction, and what it must know of the database that it runs on."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

# "read": several queries that see one instant. "write": a transaction. "create": the same, and it may be the
# store's first. "statement": a single statement that commits by itself, perhaps followed by a query.
Mode = Literal["read", "write", "create", "statement"]
Row = tuple[Any, ...]
COMMIT = "COMMIT"
WORK = ""  # In the place of a run's id: one has become due, which only Runners need to hear.


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...


class _Fetched:
    __slots__ = ("_rows", "rowcount")

    def __init__(self, cursor: Cursor) -> None:
        self._rows, self.rowcount = cursor.fetchall(), cursor.rowcount

    def fetchall(self) -> list[Any]:
        return self._rows


Execute = Callable[[str, Sequence[Any]], Cursor]  # Statements mark their parameters with "?".


@dataclass(frozen=True)
class Dialect:
    """What differs between databases. A statement names a piece of SQL from here in braces, as `{now}`.

    The defaults are SQLite's, where one writer runs at a time and so no row needs a lock.
    """

    # Whether the holder of a claim whose lease has not run out is alive, by its owner and its process.
    lives: Callable[[int, str | None], bool]
    bytes: str = "BLOB"
    now: str = "jido_now()"  # The store's clock, in Unix seconds.
    among: str = "IN (SELECT value FROM json_each(?))"  # Its parameter comes from `listed`.
    lock: str = ""  # Ends a query whose rows must not change before the commit.
    lock_or_skip: str = ""  # The same, but it leaves out rows that another has locked.
    leased: str = "TRUE"  # Whether a row's `expires_at` is still to come.
    expiry: str = "NULL"  # The `expires_at` of a claim that is made now.
    stored_runs: str = "main.jido_runs"  # The table, as named inside a WITH clause that has its name.
    lock_queue: str | None = None  # A statement that makes those who take from a queue take turns.
    announce: str | None = None  # A statement that tells other processes the ids of changed runs.
    # Where a commit's answer can be lost: a query for the transaction's id, and one that asks about an id.
    own_id: str | None = None
    is_stored: str | None = None
    has_round_trips: bool = False  # Its `Execute` sends nothing until an answer is needed.
    _statements: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def sql(self, template: str) -> str:
        if (statement := self._statements.get(template)) is None:
            statement = self._statements[template] = template.format_map(vars(self))
        return statement


class Transaction:
    """Where rows are locked, a parent's is locked before its child's, so that no two wait for each other."""

    __slots__ = ("_execute", "changed", "dialect", "is_version_1")

    def __init__(self, execute: Execute, dialect: Dialect, is_version_1: bool = False) -> None:
        self._execute = execute
        self.dialect = dialect
        self.is_version_1 = is_version_1  # It reads an old store, which is made to look like a new one.
        self.changed: list[str] = []  # The runs whose watchers are to be woken by the commit.

    def send(self, template: str, *values: object) -> Cursor:
        """Statements run in order, and all that are sent before an answer is read share one round trip."""
        cursor = self._execute(self.dialect.sql(template), values)
        # SQLite keeps its view of the store for as long as a query has rows left.
        return cursor if self.dialect.has_round_trips else _Fetched(cursor)

    def end_reading(self) -> None:
        """In a "read": the last query has been sent, so the commit can go with it."""
        if self.dialect.has_round_trips and not self.is_version_1:
            self.send(COMMIT)

    def rows(self, template: str, *values: object) -> list[Row]:
        return self._execute(self.dialect.sql(template), values).fetchall()

    def row(self, template: str, *values: object) -> Row | None:
        found = self.rows(template, *values)
        return found[0] if found else None

    def change(self, template: str, *values: object) -> int:
        """Gives the number of rows that were changed."""
        return self._execute(self.dialect.sql(template), values).rowcount

    def now(self) -> float:
        [(now,)] = self.rows("SELECT {now}")
        return float(now)

    def receipt(self) -> Row | None:
        """With this, a later attempt can ask whether this one `was_stored`."""
        return self.row("{own_id}") if self.dialect.own_id else None

    def was_stored(self, receipt: Row | None) -> bool:
        """Ask after locking the rows that it changed, since its commit may be under way."""
        return receipt is not None and self.row("{is_stored}", *receipt) == (True,)

    def is_held(self, is_leased: bool, owner: int, holder: str | None) -> bool:
        """From the columns `HOLDING`."""
        return bool(is_leased) and self.dialect.lives(owner, holder)


# The `||` keeps a planner from choosing an index on the status, and scanning every running run at each step.
FENCE = "run_id = ? AND owner = ? AND run_status || '' = 'running'"
# Every claim has a new owner number. A run that its holder has left has the owner 0.
HOLDING = "run_status = 'running' AND owner <> 0 AND {leased}, owner, holder"


def listed(texts: Iterable[str]) -> str:
    return json.dumps(list(texts), ensure_ascii=False)
