"""`jido serve`: a Runner as a process."""

from __future__ import annotations

import logging
import signal

import click

from jido_actors._loop.interrupts import Bell, rest
from jido_actors.cli import _options as options
from jido_actors.cli._outline import load
from jido_actors.cli._output import Stdout, say
from jido_actors.cli._targets import import_string, workers
from jido_actors.workflow import Runner


@click.command()
@click.argument("target", metavar="RUNNER", type=import_string)
@click.option(
    "--drain",
    type=options.seconds,
    default="25",
    metavar="S",
    help="What runs get after SIGTERM; 25 s by default.",
)
def serve(target: str, drain: float) -> None:
    """Work a store's runs with a Runner, until SIGTERM or Ctrl-C.

    RUNNER is an import string, such as package.module:runner. Runs that are unfinished at the end are left
    for other Runners.
    """
    Stdout()
    terminated = Bell()
    with workers():
        runner = load(target)
        if not isinstance(runner, Runner):
            raise click.UsageError(f"{target} is not a Runner; name what Runner([workflow]) returned")
        if not logging.getLogger("jido_actors").hasHandlers():
            logging.getLogger("jido_actors").addHandler(_Stderr(logging.WARNING))
        signal.signal(signal.SIGTERM, lambda *_: terminated.ring())
        with runner:
            say(f"jido: serving {target}")
            rest(terminated.hear)
            signal.signal(signal.SIGTERM, lambda *_: runner.stop())
            say(f"jido: stopping, and runs under way have {drain:g} s")
            runner.stop(drain)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"jido: {self.format(record)}")
