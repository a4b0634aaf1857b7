"""What is particular to `SqliteSaver`: its file."""

import contextlib
import datetime
import operator
import os
import pickle
import resource
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError, RunConflictError, SaverError
from jido_actors.workflow import Completed, Failed, SqliteSaver, interrupt
from tests import seams
from tests.support import run_script
from tests.workflow.driver import Driver, fan, line, logs
from tests.workflow.processes import hear, process
from tests.workflow.test_saver_contract import Writer

FIXTURE = Path(__file__).with_name("store_version_1.sqlite3")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def files(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def fixture_workflow(saver):
    branches = {"a": logs("a"), "b": lambda state: {"log": [interrupt({"amount": 40})]}}
    return fan(branches, channels={"log": operator.add}).compile(saver=saver)


def test_a_store_of_version_1_still_resumes(path):
    """It was made by `invoke({"log": ["first"], "day": date(2024, 2, 29)})`, and must never be made again."""
    shutil.copy(FIXTURE, path)
    with SqliteSaver(path) as saver:
        [run] = saver.runs("paused")
        assert run.pending[0].value == {"amount": 40}
        result = Driver(fixture_workflow(saver)).resume("b", run.pending[0].interrupt_id)
    assert result == Completed({"log": ["first", "a", "b"], "day": datetime.date(2024, 2, 29)}, "run", 3)


def test_no_file_is_made_until_a_run_starts(tmp_path):
    with SqliteSaver(tmp_path / "new" / "runs.db") as saver:
        assert (saver.runs(), saver.get("x"), saver.delete("x"), saver.prune(0)) == ([], None, False, 0)
        with pytest.raises(SaverError, match="no store"):
            SqliteSaver(saver.path, create=False)
        assert list(tmp_path.iterdir()) == []
        Writer(saver, "a").end("completed")
        assert SqliteSaver(saver.path, create=False).get("a").status == "completed"


@pytest.mark.parametrize("bad", [":memory:", "", None])
def test_it_needs_a_file(bad):
    with pytest.raises(ConfigurationError, match="MemorySaver"):
        SqliteSaver(bad)


def test_a_folder_or_a_path_under_a_file_is_refused(path):
    with pytest.raises(SaverError, match="cannot use"):
        SqliteSaver(path.parent)
    path.touch()
    assert isinstance(line(logs("a")).compile(saver=SqliteSaver(path / "db")).invoke({}).error, SaverError)


def test_each_commit_is_synced(path):
    with SqliteSaver(path) as saver:
        Writer(saver, "a").end("completed")
        assert seams.file_of(saver).connection.execute("PRAGMA synchronous").fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda path: change(path, "PRAGMA user_version = 3"), "version 3"),
        (lambda path: path.unlink() or change(path, "CREATE TABLE photos (x)"), "another application"),
        (lambda path: path.write_text("name,amount\n" * 100), "no SQLite database"),
        (lambda path: os.truncate(path, 5000), "damaged"),
    ],
)
def test_a_newer_foreign_or_damaged_file_is_left_untouched(path, spoil, text):
    early = SqliteSaver(path)
    shutil.copy(FIXTURE, path)
    spoil(path)
    before = files(path)
    with pytest.raises(SaverError, match=text):
        SqliteSaver(path)
    result = line(logs("a")).compile(saver=early).invoke({})
    assert isinstance(result.error, SaverError) and files(path) == before


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE jido_records SET data = CAST(replace(data, 'first', 'frist') AS BLOB) WHERE seq = 0",
        "UPDATE jido_records SET data = 'text'",
        "UPDATE jido_records SET kind = 'eval' WHERE seq = 1",
        "DELETE FROM jido_records WHERE seq = 2",
        "DELETE FROM jido_records",
        "DROP TABLE jido_snapshots",
    ],
)
def test_a_damaged_run_is_not_resumed(path, statement):
    shutil.copy(FIXTURE, path)
    change(path, statement)
    before = path.read_bytes()
    with SqliteSaver(path) as saver:
        result = fixture_workflow(saver).resume("run", "b")
    assert isinstance(result.error, SaverError) and path.read_bytes() == before


def large_steps(saver):
    nodes = [(f"n{n}", logs("x" * 50_000), {"compensate": logs("undone")}) for n in range(10)]
    return line(*nodes, channels={"log": operator.add}).compile(
        saver=saver, supervisor=jido.InProcessSupervisor()
    )


def run_out_of_room(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    result = large_steps(SqliteSaver(path)).invoke({}, run_id="run")
    print(type(result).__name__, result.error.type, "undone" in result.state["log"])
    sys.stdin.read()


def test_a_full_disk_leaves_the_run_recoverable_at_once(path):
    with process(run_out_of_room, path) as child, SqliteSaver(path) as saver:
        assert hear(child) == f"{Failed.__name__} saver_error False"
        assert 1 < len(saver.history("run")) < 10
        assert large_steps(saver).recover("run") == Completed({"log": ["x" * 50_000] * 10}, "run", 10)


def test_a_claim_holds_through_another_path_and_after_others_close(path):
    (alias := path.with_name("alias")).symlink_to(path)
    with SqliteSaver(path) as saver:
        holder = Writer(saver, "a")
        with pickle.loads(pickle.dumps(SqliteSaver(alias))) as other:
            Writer(other, "b").end("completed")
            with pytest.raises(RunConflictError):
                other.delete("a")
        with process(try_to_delete, alias) as child:
            assert hear(child) == "held"
        holder.end("completed")


def try_to_delete(path):
    try:
        SqliteSaver(path).delete("a")
    except RunConflictError as refusal:
        print(refusal.details["reason"])


def test_a_forked_child_has_its_own_connection_and_none_of_the_claims(tmp_path):
    script = """
        import os, warnings
        from jido_actors.workflow import SqliteSaver
        from tests.workflow.test_saver_contract import Writer

        warnings.simplefilter("ignore", DeprecationWarning)
        saver = SqliteSaver("runs.db")
        Writer(saver, "parent").step(set={"n": 1})
        read, write = os.pipe()
        if os.fork():
            os._exit(0)
        os.close(write)
        os.read(read, 1)  # The parent is gone.
        Writer.reading(saver, "parent").take_over().end("completed")
        print(saver.get("parent").status, saver.get("parent").state)
    """
    assert run_script(tmp_path, script) == "completed {'n': 1}\n"


@pytest.mark.parametrize("saver_source", ["MemorySaver()", "SqliteSaver('runs.db')"])
def test_a_saver_that_is_dropped_in_a_cycle_closes_in_order(tmp_path, saver_source):
    """Left to itself, the collector would finalize these connections before their savers."""
    script = f"""
        import gc, os, sys, warnings
        from jido_actors.workflow import MemorySaver, SqliteSaver
        from tests.workflow.test_saver_contract import Writer

        warnings.simplefilter("error")
        sys.unraisablehook = lambda unraisable: print(unraisable.exc_value)
        gc.disable()
        for generation in range(3):
            saver = {saver_source}
            gc.collect(generation)
            Writer(saver, f"run-{{generation}}").end("completed")
            cycle = [saver]
            cycle.append(cycle)
            del saver, cycle
            gc.collect()
            print(os.path.exists("runs.db-wal"))
    """
    assert run_script(tmp_path, script).split() == ["False"] * 3
