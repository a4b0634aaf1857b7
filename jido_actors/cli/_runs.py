"""`jido runs`: stored runs of workflows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import click

from jido_actors import workflow as workflows
from jido_actors.cli import _options as options
from jido_actors.cli import _views as views
from jido_actors.cli._commands import recoverable
from jido_actors.cli._exits import Exit
from jido_actors.cli._output import Stdout, say
from jido_actors.cli._progress import progress
from jido_actors.cli._reports import report, report_undoing
from jido_actors.cli._targets import import_string, load_workflow, workers
from jido_actors.errors import SaverError
from jido_actors.workflow import Failed, Saver, SqliteSaver, Workflow
from jido_actors.workflow.savers.base import STATUSES, no_such_run

_DSN = re.compile(r"postgres(ql)?://|(.*\s)?(host|hostaddr|dbname|user|password|service)\s*=")
_URL = re.compile(r"([\w+.-]+)://")


@click.group()
def runs() -> None:
    """List, inspect, answer and clean up the stored runs of workflows."""


def _open(db: str) -> Saver:
    if _DSN.match(db):
        try:
            return workflows.PostgresSaver(db, create=False)
        except ImportError as missing:
            raise click.UsageError(str(missing)) from None
    if url := _URL.match(db):  # The rest is not quoted, since it may hold a password.
        raise click.UsageError(f"--db takes a SQLite file's path or postgresql://..., not {url[1]}://...")
    return SqliteSaver(db, create=False)


@runs.command("list")
@options.database
@click.option("--status", type=click.Choice(STATUSES), help="Only the runs with this status.")
@options.as_json
def list_runs(db: str, status: str | None, as_json: bool) -> None:
    """List runs, least recently updated first."""
    with _open(db) as saver:
        found = [views.summary(run) for run in saver.runs(status)]
    if as_json:
        Stdout().write_json(found)
    elif found:
        stdout = Stdout()
        stdout.write(views.list_text(found, stdout.is_styled))
    else:
        say(f"jido: there are no {status or 'stored'} runs")


@runs.command()
@click.argument("run_id")
@options.database
@options.as_json
def show(run_id: str, db: str, as_json: bool) -> None:
    """Show a run's state, pending questions and timeline."""
    with _open(db) as saver:
        if (run := saver.get(run_id)) is None:
            raise no_such_run(run_id)
        found = views.details(run, saver.history(run_id, detailed=True))
    stdout = Stdout()
    if as_json:
        stdout.write_json(found)
    else:
        stdout.write(views.run_text(found, stdout.is_styled))


@runs.command()
@options.database
@click.option("--older-than", required=True, type=options.age, metavar="AGE", help="Such as 30d or 12h.")
def prune(db: str, older_than: float) -> None:
    """Delete old runs that completed or failed, and print how many."""
    with _open(db) as saver:
        Stdout().write_json({"pruned": saver.prune(older_than)})


def _on_a_run(command: Callable[..., Exit]) -> click.Command:
    workflow = click.argument("target", metavar="WORKFLOW", type=import_string)
    return runs.command()(workflow(click.argument("run_id")(options.context(options.timeout(command)))))


def _call(
    method: Callable[..., Any], target: str, run_id: str, timeout: float | None, **arguments: Any
) -> Any:
    with progress(), workers():
        workflow = load_workflow(target)
        with recoverable(workflow, target, run_id):
            return method(workflow, run_id, run_timeout=timeout, **arguments)


@_on_a_run
@click.option("--value", "answer", required=True, metavar="JSON", help="The answer.")
@click.option("--interrupt-id", metavar="ID", help="The question that it answers.")
def resume(target: str, answer: str, **arguments: Any) -> Exit:
    """Answer a paused run, and go on with it."""
    try:
        value = options.answer(answer)  # Not as the option's type, since click takes `null` for no value.
    except ValueError as fault:
        raise click.BadParameter(str(fault), param_hint="'--value'") from None
    stdout = Stdout()
    return report(_call(Workflow.resume, target, value=value, **arguments), target, stdout)


@_on_a_run
def recover(target: str, **arguments: Any) -> Exit:
    """Go on after a crash, a Ctrl-C, or a failure that undid nothing."""
    stdout = Stdout()
    return report(_call(Workflow.recover, target, **arguments), target, stdout)


@_on_a_run
def abort(target: str, **arguments: Any) -> Exit:
    """Undo and end a run that nobody is running."""
    stdout = Stdout()
    result: Failed = _call(Workflow.abort, target, **arguments)
    if result.state is None or isinstance(result.error, SaverError):
        return report(result, target, stdout)
    report_undoing(result)
    if result.compensation_errors:
        return Exit.FAILURE
    say(f"jido: run {result.run_id} is undone and ended")
    return Exit.SUCCESS
