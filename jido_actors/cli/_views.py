"""Stored runs as data, and that data as text for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from rich.cells import cell_len

from jido_actors.cli._values import one_line, to_json
from jido_actors.workflow import Checkpoint, RunInfo

_LONGEST_NOTE = 100
_WIDEST_COLUMN = 40  # A longer cell is whole, and pushes only its own row out of line.
_COLOURS = {
    **dict.fromkeys(["failed", "failure", "timeout", "abort"], "red"),
    **dict.fromkeys(["paused", "pause", "retry"], "yellow"),
    **dict.fromkeys(["running", "undo", "recover"], "cyan"),
    "completed": "green",
}


def summary(run: RunInfo) -> dict[str, Any]:
    facts = {"run_id": run.run_id, "graph": run.graph, "version": run.version, "status": run.status}
    return facts | {"updated_at": datetime.fromtimestamp(run.updated_at, UTC), "pending": run.pending}


def details(run: RunInfo, history: list[Checkpoint]) -> dict[str, Any]:
    return summary(run) | {"error": run.error, "state": run.state, "timeline": list(map(_entry, history))}


def _entry(checkpoint: Checkpoint) -> dict[str, Any]:
    facts = {name: getattr(checkpoint, name) for name in ("step", "kind", "node", "branch", "value", "error")}
    return facts | {"created_at": datetime.fromtimestamp(checkpoint.created_at, UTC)}


def list_text(runs: list[dict[str, Any]], styled: bool) -> str:
    rows = [
        (
            *(run["run_id"], run["graph"], run["version"], run["status"], _local(run["updated_at"])),
            ", ".join(question.node for question in run["pending"]),
        )
        for run in runs
    ]
    return "".join(_table(("RUN", "GRAPH", "VERSION", "STATUS", "UPDATED", "WAITS AT"), rows, styled))


def run_text(run: dict[str, Any], styled: bool) -> str:
    lines = [
        f"Run      {one_line(run['run_id'])}\n",
        f"Graph    {one_line(run['graph'])}, version {one_line(run['version'])}\n",
        f"Status   {_coloured(run['status'], styled)}\n",
        f"Updated  {_local(run['updated_at'])}\n",
    ]
    if run["error"] is not None:
        lines.append(f"Error    {one_line(run['error'].type)}: {one_line(run['error'].message)}\n")
    if questions := [(each.interrupt_id, each.node, to_json(each.value)) for each in run["pending"]]:
        lines += ["\n", *_table(("INTERRUPT ID", "NODE", "QUESTION"), questions, styled)]
    lines += ["\n", _heading("STATE", styled), to_json(run["state"], 2), "\n\n"]
    steps = [
        (each["step"], _local(each["created_at"]), each["kind"], _where(each), _note(each))
        for each in run["timeline"]
    ]
    return "".join([*lines, *_table(("STEP", "TIME", "EVENT", "NODE", "NOTE"), steps, styled)])


def _where(entry: dict[str, Any]) -> str:
    return (entry["node"] or "") + (f" [{entry['branch']}]" if entry["branch"] else "")


def _note(entry: dict[str, Any]) -> str:
    has_value = entry["kind"] in ("pause", "answer") or entry["value"] is not None
    note: str = entry["error"].message if entry["error"] else to_json(entry["value"]) if has_value else ""
    return note if len(note) <= _LONGEST_NOTE else note[: _LONGEST_NOTE - 1] + "…"


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]], styled: bool) -> Iterator[str]:
    """One line a row, with nothing cut or wrapped, so that an id can be copied and `grep` works."""
    cells = [headings, *([one_line(cell) for cell in row] for row in rows)]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        line = "  ".join(
            _coloured(cell, styled and heading in ("STATUS", "EVENT")) + " " * (width - cell_len(cell))
            for heading, cell, width in zip(headings, row, widths, strict=True)
        ).rstrip()
        yield _heading(line, styled) if row is headings else line + "\n"


def _heading(text: str, styled: bool) -> str:
    return (click.style(text, bold=True) if styled else text) + "\n"


def _coloured(word: str, styled: bool) -> str:
    return click.style(word, _COLOURS[word]) if styled and word in _COLOURS else one_line(word)
