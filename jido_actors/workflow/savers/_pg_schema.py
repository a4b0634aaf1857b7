"""The tables of a PostgreSQL store. They stand in the first schema of the connection's `search_path`."""

from __future__ import annotations

from jido_actors.workflow.savers.sql import SCHEMA, SCHEMA_VERSION, Execute

_APPLICATION = "jido_actors"
_TABLES = ["jido_records", "jido_runs", "jido_schema", "jido_snapshots"]
_CREATION_LOCK = int.from_bytes(b"jido")
_STATEMENTS = (
    *(statement.format(bytes="BYTEA") for statement in SCHEMA),
    "ALTER TABLE jido_runs ADD COLUMN holder TEXT",  # The process behind `owner`.
    "CREATE TABLE jido_schema (application TEXT NOT NULL, version INTEGER NOT NULL)",
    f"INSERT INTO jido_schema VALUES ('{_APPLICATION}', {SCHEMA_VERSION})",
)


class NotOurs(Exception):
    """The tables must be left as they are."""


def is_store(execute: Execute) -> bool:
    """False where there are no tables yet. Raises for tables that are not ours to touch."""
    rows = execute(
        "SELECT relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
        " WHERE nspname = current_schema() AND relname = ANY(?) ORDER BY relname",
        (_TABLES,),
    )
    found = [name for (name,) in rows.fetchall()]
    if not found:
        return False
    marks = execute("SELECT * FROM jido_schema LIMIT 2", ()).fetchall() if "jido_schema" in found else []
    match marks:
        case [(application, version, *_)] if application == _APPLICATION:
            _check_ours(version, found)
            return True
    raise NotOurs(
        f"another application's tables are in the way ({', '.join(found)});"
        " give the saver a database or a schema of its own"
    )


def make_store(execute: Execute) -> None:
    """In a transaction, make the tables, unless another host is first."""
    execute("SELECT pg_advisory_xact_lock(?)", (_CREATION_LOCK,))
    if not is_store(execute):
        for statement in _STATEMENTS:
            execute(statement, ())


def _check_ours(version: object, found: list[str]) -> None:
    if version != SCHEMA_VERSION:
        raise NotOurs(
            f"its schema is version {version}, and this release reads version {SCHEMA_VERSION};"
            " use the newer jido_actors that wrote it"
        )
    if missing := [name for name in _TABLES if name not in found]:
        raise NotOurs(f"it is damaged: it lacks {', '.join(missing)}")
