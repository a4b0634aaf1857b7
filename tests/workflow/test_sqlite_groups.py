"""Threads that write to a SQLite store at once share a commit."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jido_actors.errors import RunConflictError, SaverError
from jido_actors.workflow import SqliteSaver
from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._sqlite_group import Group, Verdict
from tests import seams
from tests.support import PATIENCE, eventually
from tests.workflow.test_saver_contract import Writer, enqueue


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver(tmp_path / "runs.db") as saver:
        enqueue(saver, "old")
        yield saver


def at_once(saver, *calls):
    """Each call's future, once all have come while the connection was in use."""
    with ThreadPoolExecutor(len(calls)) as threads, seams.file_of(saver).lock:
        futures = []
        for index, call in enumerate(calls):
            futures.append(threads.submit(call))
            eventually(lambda index=index: seams.writers_in_line(saver) == index + 1)
    return futures


def stored(saver):
    with SqliteSaver(saver.path) as other:
        return sorted(each.run_id for each in other.runs())


def test_each_returns_only_once_their_one_commit_is_made(saver):
    statements = []
    seams.file_of(saver).connection.set_trace_callback(statements.append)
    calls = [lambda name=name: (enqueue(saver, name), stored(saver))[1] for name in "abc"]
    assert [each.result() for each in at_once(saver, *calls)] == [["a", "b", "c", "old"]] * 3
    assert statements.count("COMMIT") == 1


@pytest.mark.parametrize("place", range(3))
def test_a_refusal_goes_to_its_own_caller_and_the_others_are_stored_once(saver, place):
    calls = [lambda: enqueue(saver, "a"), lambda: saver.signal("old", "go")]
    calls.insert(place, lambda: enqueue(saver, "old"))
    faults = [each.exception() for each in at_once(saver, *calls)]
    assert isinstance(faults.pop(place), RunConflictError) and faults == [None, None]
    assert stored(saver) == ["a", "old"]
    assert seams.transact(saver, "read", lambda tx: tx.rows("SELECT name FROM jido_signals")) == [("go",)]


@pytest.mark.parametrize("who", ["leader", "follower"])
def test_one_that_gives_up_is_not_stored_and_holds_nobody_up(saver, who):
    is_over = threading.Event()

    def write(name):
        _waiting.unless(lambda: name == who and is_over.is_set(), enqueue, saver, name)

    with ThreadPoolExecutor(2) as threads, seams.file_of(saver).lock:
        futures = {"leader": threads.submit(write, "leader")}
        eventually(lambda: seams.writers_in_line(saver) == 1)
        futures["follower"] = threads.submit(write, "follower")
        eventually(lambda: seams.writers_in_line(saver) == 2)
        is_over.set()
        assert isinstance(futures.pop(who).exception(PATIENCE), SaverError)
    assert stored(saver) == [*futures, "old"]


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_a_cancel_that_was_rolled_back_is_not_reported_for_a_run_that_then_ends(saver, monkeypatch, status):
    writer, commit = Writer(saver, "run"), Group.commit

    def commit_and_let_the_run_end(group, leader, transact):
        assert commit(group, leader, transact) is Verdict.TRY_ALONE
        monkeypatch.undo()
        seams.start_a_new_line_of_writers(saver)
        writer.end(status)
        return Verdict.TRY_ALONE

    monkeypatch.setattr(Group, "commit", commit_and_let_the_run_end)
    cancel, refused = at_once(saver, lambda: saver.cancel("run"), lambda: enqueue(saver, "old"))
    assert isinstance(refused.exception(), RunConflictError)
    assert (cancel.result(), saver.get("run").status) == (False, status)


def test_they_stay_together_while_another_process_has_the_file(saver, monkeypatch):
    statements, pauses, pause = [], [], _waiting.pause
    monkeypatch.setattr(_waiting, "pause", lambda seconds: (pauses.append(seconds), pause(seconds)))
    seams.file_of(saver).connection.set_trace_callback(statements.append)
    with ThreadPoolExecutor(3) as threads, contextlib.closing(sqlite3.connect(saver.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        futures = [threads.submit(enqueue, saver, name) for name in "abc"]
        eventually(lambda: seams.writers_in_line(saver) == 3)
        pauses.clear()
        eventually(lambda: len(pauses) > 1)
        # Between two of the leader's turns, each of which ends with a try alone.
        with seams.file_of(saver).lock:
            other.close()
    assert [each.exception() for each in futures] == [None] * 3
    assert statements.count("COMMIT") == 1 and stored(saver) == ["a", "b", "c", "old"]
