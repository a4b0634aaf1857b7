"""A pykka daemon that converts each CSV file in a folder to JSON, with a parser that can crash.

    python examples/convert_daemon.py inbox outbox

Move a file into the inbox once it is complete. It ends up in the outbox, beside its JSON, or with the suffix
`.failed`. SIGTERM or Ctrl-C lets the files under way finish, and leaves the rest for the next start.
"""

import argparse
import csv
import ctypes
import json
import signal
from pathlib import Path

import pykka

import jido_actors as jido

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def fragile(line: str) -> str:
    """Stands for a C library, which crashes on a byte that it does not expect."""
    if "\0" in line:
        ctypes.string_at(0)
    return line


@jido.action
def convert(source: Path, target: Path, context: jido.Context) -> int:
    rows = []
    with source.open(encoding="utf-8-sig", newline="") as lines:
        for row in csv.DictReader(map(fragile, lines)):
            rows.append(row)
            if len(rows) % 1000 == 0:
                context.emit(len(rows))
    partial = target.with_suffix(".partial")  # A kill must not leave half a result under the real name.
    partial.write_text(json.dumps(rows))
    partial.replace(target)
    return len(rows)


class Converter(pykka.ThreadingActor):
    """Owns the handles. It never waits for a conversion, so it always answers."""

    def __init__(self, inbox: Path, outbox: Path, at_once: int, supervisor: jido.Supervisor):
        super().__init__()
        self.inbox, self.outbox, self.at_once, self.supervisor = inbox, outbox, at_once, supervisor
        self.pending = {}

    def on_receive(self, message):
        match message:
            case "scan":
                self.scan()
            case "drain":
                self.at_once = 0
                report(f"stopping, with {len(self.pending)} under way")
            case jido.Progress(ref, rows):
                report(f"{self.pending[ref][1].name!r}: {rows} rows so far")
            case jido.Notice(ref):
                handle, source = self.pending.pop(ref)
                self.finish(source, jido.handle_message(handle, message).result)
                self.scan()

    def on_stop(self):
        for handle, source in self.pending.values():  # Their Notices came too late for the mailbox.
            self.finish(source, jido.wait(handle))

    def scan(self):
        # Backpressure: what there is no room for stays in the inbox.
        room = max(0, self.at_once - len(self.pending))
        waiting = set(self.inbox.glob("*.csv")) - {source for _, source in self.pending.values()}
        for source in sorted(waiting)[:room]:
            files = {"source": source, "target": self.outbox / f"{source.stem}.json"}
            handle = jido.run_async(
                convert, files, timeout=60, supervisor=self.supervisor, reply_to=self.actor_ref
            )
            self.pending[handle.ref] = handle, source
            report(f"{source.name!r}: started")

    def finish(self, source, result):
        match result:
            case jido.Ok(rows):
                self.file_away(source, source.name, f"converted {rows} rows")
            case jido.Err(error) if error.details.get("reason") == "supervisor_stopped":
                report(f"{source.name!r}: left for the next start")
            case jido.Err(error):
                self.file_away(source, f"{source.name}.failed", f"failed: {error.message}")

    def file_away(self, source, name, outcome):
        if source.exists():  # Someone may have taken it back.
            source.replace(self.outbox / name)
        report(f"{source.name!r}: {outcome}")


def report(line):
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description="Convert each CSV file that arrives in a folder to JSON.")
    parser.add_argument("inbox", type=Path)
    parser.add_argument("outbox", type=Path, help="on the same file system")
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--drain", type=float, default=10, help="seconds to finish in, after SIGTERM")
    options = parser.parse_args()
    for folder in options.inbox, options.outbox:
        folder.mkdir(parents=True, exist_ok=True)

    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Before any thread starts, so all inherit it.
    supervisor = jido.Supervisor()
    converter = Converter.start(options.inbox, options.outbox, options.at_once, supervisor)
    try:
        converter.ask("scan")
        while not signal.sigtimedwait(STOP_SIGNALS, 0.2):
            converter.ask("scan")
        converter.ask("drain")
    finally:
        supervisor.stop(drain=options.drain)
        converter.stop()


if __name__ == "__main__":
    main()
