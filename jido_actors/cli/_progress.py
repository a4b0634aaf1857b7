"""Live progress, when stderr is a terminal."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections.abc import Callable, Iterator

from jido_actors import telemetry


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Shows the executions that start within the block."""
    if not os.isatty(2) or os.environ.get("TERM") == "dumb":
        yield
        return
    # Imported here, since rich is slow to import and a script has no use for it.
    from jido_actors.cli._progress_table import ProgressTable

    with (
        open(os.dup(2), "w", errors="replace") as terminal,
        ProgressTable(terminal) as table,
        _relayed(table.on_output, terminal.fileno()),
        telemetry.attach(table.on_event),
    ):
        yield


@contextlib.contextmanager
def _relayed(show: Callable[[bytes], None], terminal: int) -> Iterator[None]:
    """What workers wrote straight to the terminal would be drawn over, so it goes through the table."""
    source, sink = os.pipe()
    is_over = threading.Event()
    relay = threading.Thread(target=_relay, args=(source, show, is_over), daemon=True)
    relay.start()
    for number in (1, 2):
        os.dup2(sink, number)
    os.close(sink)
    try:
        yield
    finally:
        for number in (1, 2):
            os.dup2(terminal, number)
        is_over.set()
        relay.join()


def _relay(source: int, show: Callable[[bytes], None], is_over: threading.Event) -> None:
    # It cannot wait for the end of the pipe, which a workflow's own supervisor may hold open.
    while True:
        is_last = is_over.is_set()
        if select.select([source], [], [], 0 if is_last else 0.05)[0]:
            if not (data := os.read(source, 1 << 20)):
                return
            show(data)
        if is_last:
            return
