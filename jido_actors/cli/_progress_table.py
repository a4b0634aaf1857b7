"""A row for each node of a running Flow or workflow, under whatever its Actions print."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jido_actors import telemetry
from jido_actors.cli._values import inert, one_line

_NODES = ("jido.flow.node", "jido.workflow.node")
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"done": ("✓", "green"), "failed": ("✗", "red"), "paused": ("?", "yellow"), "undone": ("↶", "blue")}
_LONGEST_LINE = 1 << 16


@dataclass
class _Row:
    began: float
    ended: float | None = None
    running: int = 0  # Branches may be in one node at once.
    outcome: str = "done"
    attempt: int = 1
    items: int = 0
    failed_items: int = 0
    item_count: int | None = None


class ProgressTable:
    def __init__(self, terminal: TextIO) -> None:
        self._console = Console(file=terminal)
        self._rows: dict[tuple[str | None, str], _Row] = {}  # By Flow and node.
        self._unfinished_line = b""
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        self._live.start()
        self._console.show_cursor()  # Or a kill would leave the terminal without one.
        return self

    def __exit__(self, *_: object) -> None:
        self._finish_line()
        self._live.transient = not self._rows  # Or an Action would leave an empty line.
        self._live.stop()

    def on_event(self, event: telemetry.Event) -> None:
        prefix, _, verb = event.name.rpartition(".")
        facts, now = event.metadata, event.measurements["monotonic_time"]
        if "node" not in facts or prefix == "jido.flow.target" or verb == "progress":
            return
        key, is_end = (facts.get("flow"), facts["node"]), "duration" in event.measurements
        row = self._rows.setdefault(key, _Row(now))
        if prefix not in _NODES:
            row.item_count = facts.get("item_count")
            row.items += is_end
            row.failed_items += "error" in facts
        elif is_end:
            row.running, row.ended, row.outcome = row.running - 1, now, _outcome(event)
        elif row.running:
            row.running += 1
        else:
            self._rows[key] = _Row(now, running=1, attempt=facts.get("attempt", 1))

    def on_output(self, data: bytes) -> None:
        lines, end, rest = (self._unfinished_line + data).rpartition(b"\n")
        self._unfinished_line = rest
        if end:
            self._console.print(_printed(lines), soft_wrap=True)
        if len(rest) > _LONGEST_LINE:
            self._finish_line()

    def _finish_line(self) -> None:
        if self._unfinished_line:
            self.on_output(b"\n")

    def _render(self) -> RenderableType:
        rows, now = list(self._rows.items()), time.monotonic()
        # Where there is no room for all, running rows stay, and then the newest.
        kept = sorted(range(len(rows)), key=lambda at: rows[at][1].running > 0)[
            -max(self._console.height - 3, 1) :
        ]
        table = Table.grid(padding=(0, 1))
        for (flow, node), row in (rows[at] for at in sorted(kept)):
            name = node if flow == rows[0][0][0] else f"{flow}/{node}"
            table.add_row(*_cells(name, row, now))
        line = self._unfinished_line
        return Group(*([_printed(line[-1024:])] if line else []), table)


def _outcome(event: telemetry.Event) -> str:
    if "error" in event.metadata:
        return "failed"
    return (
        "paused" if event.metadata.get("interrupted") else "undone" if event.metadata.get("undo") else "done"
    )


def _cells(name: str, row: _Row, now: float) -> Iterator[RenderableType]:
    yield Text(*((_SPINNER[int(now * 10) % len(_SPINNER)], "cyan") if row.running else _MARKS[row.outcome]))
    yield Text(one_line(name), no_wrap=True, overflow="ellipsis")
    yield Text(f"{(now if row.running else row.ended or now) - row.began:6.1f}s", "dim")
    notes = [
        f"{row.items}/{row.item_count}" if row.item_count else f"{row.items} done" if row.items else "",
        f"{row.failed_items} failed" if row.failed_items else "",
        f"attempt {row.attempt}" if row.attempt > 1 else "",
        row.outcome if row.outcome in ("paused", "undone") and not row.running else "",
    ]
    yield Text(", ".join(filter(None, notes)))
    if row.item_count:
        yield ProgressBar(row.item_count, row.items, width=24)


def _printed(data: bytes) -> Text:
    """Of a line that was redrawn with carriage returns, only the last version."""
    lines = data.decode(errors="replace").split("\n")
    return Text(inert("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)))
