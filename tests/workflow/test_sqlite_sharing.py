"""A SQLite store whose files are copied, locked by another process, or backed up."""

import itertools
import os
import shutil
import signal
import sqlite3
import stat
import threading

import psutil
import pytest

from jido_actors.errors import RunConflictError, SaverError
from jido_actors.workflow import SqliteSaver
from jido_actors.workflow.savers import _file_locks, _waiting
from jido_actors.workflow.savers._sql import reads
from tests import seams
from tests.workflow.processes import await_word, hear, process
from tests.workflow.test_saver_contract import Writer, ids
from tests.workflow.version_1_saga import RUNS, SQLITE_STORE

on_linux = pytest.mark.skipif(
    not _file_locks.has_description_locks(), reason="the system has only POSIX locks"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs.db"


def copy_folder(path):
    shutil.copytree(path.parent, path.parent.with_name("copy"), dirs_exist_ok=True)


def try_to_take_over(path):
    with SqliteSaver(path) as saver:
        try:
            Writer.reading(saver, "a").take_over().end("failed")
        except RunConflictError as refusal:
            print(refusal.details["reason"])
        Writer(saver, "theirs").end("completed")


def list_runs(path):
    print(*(f"{run.run_id}:{run.status}" for run in SqliteSaver(path).runs()))


@pytest.mark.parametrize("has_them", [pytest.param(True, marks=on_linux), False])
def test_a_claim_and_the_log_survive_a_copy_of_the_folder(path, monkeypatch, has_them):
    def as_elsewhere(function):
        return (function, path) if has_them else (with_posix_locks, function, path)

    monkeypatch.setattr(_file_locks, "has_description_locks", lambda: has_them)
    with SqliteSaver(path) as saver:
        holder = Writer(saver, "a")
        if has_them:
            copy_folder(path)
            assert not path.with_name("runs.db-claims").exists()
        with process(*as_elsewhere(try_to_take_over)) as child:
            assert (hear(child), child.wait()) == ("held", 0)
        holder.end("completed")
        with process(*as_elsewhere(list_runs)) as child:
            assert hear(child) == "theirs:completed a:completed"


def with_posix_locks(function, *arguments):
    _file_locks.has_description_locks = lambda: False
    function(*arguments)


def write_unless_locked(path):
    try:
        _waiting.unless(lambda: True, SqliteSaver(path).signal, "a", "go")
    except SaverError as error:
        print(error.details["reason"])


@on_linux
def test_a_copy_in_the_middle_of_a_write_lets_no_other_writer_in(path):
    def copy_and_invite(tx):
        copy_folder(path)
        with process(write_unless_locked, path) as child:
            return hear(child)

    with SqliteSaver(path) as saver:
        Writer(saver, "a").pause("?")
        assert seams.transact(saver, "write", copy_and_invite) == "gave_up"


def write_over_everything(path):
    with SqliteSaver(path) as saver:
        saver.delete("a")
        for n in range(30):
            Writer(saver, str(n), {"filler": bytes(50_000)}).end("completed")


@on_linux
def test_a_copy_in_the_middle_of_a_read_changes_nothing_under_it(path):
    def copy_and_read(tx):
        tx.rows("SELECT 1 FROM jido_runs")
        copy_folder(path)
        with process(write_over_everything, path) as child:
            assert child.wait() == 0
        return reads.run(tx, "a")

    with SqliteSaver(path) as saver:
        Writer(saver, "a", {"filler": os.urandom(50_000)}).pause("?")
        before = saver.read("a")
        saver.close()
        assert seams.transact(saver, "read", copy_and_read) == before


def test_new_files_are_private_and_none_stays_open(path):
    def held():
        """Not a count of all descriptors, since other tests' threads open some at any time."""
        return [each.path for each in psutil.Process().open_files() if each.path.startswith(str(path.parent))]

    umask = os.umask(0)
    try:
        with SqliteSaver(path) as saver:
            writer = Writer(saver, "a")
            saver.backup(path.with_name("copy.db"))
            modes = {stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()}
            assert str(path) in held()
            writer.end("completed")
    finally:
        os.umask(umask)
    assert (modes, stat.S_IMODE(path.parent.stat().st_mode)) == ({0o600}, 0o700)
    assert sorted(os.listdir(path.parent)) == ["copy.db", "runs.db"]
    assert held() == []


def test_a_backup_is_whole_while_runs_go_on(path, tmp_path):
    is_over = threading.Event()

    def count():
        for n in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count(1)):
            writer.step(grow={"log": [n]})

    with SqliteSaver(path) as saver:
        with pytest.raises(SaverError, match="no store"):
            saver.backup(tmp_path / "early.db")
        writer = Writer(saver, "a", {"log": [], "filler": bytes(6_000_000)})
        writer.step(grow={"log": [0]})
        (counter := threading.Thread(target=count)).start()
        try:
            saver.backup(tmp_path / "copy.db")
        finally:
            is_over.set()
            counter.join()
        for target, cause in [(path, "exists"), (tmp_path / "no" / "copy.db", "No such file")]:
            with pytest.raises(SaverError, match=cause):
                saver.backup(target)
        with SqliteSaver(tmp_path / "copy.db") as copy:
            log = copy.get("a").state["log"]
            assert log and log == list(range(len(log)))
            Writer.reading(copy, "a").take_over().end("failed")
        writer.end("completed")
    assert sorted(os.listdir(tmp_path)) == ["copy.db", "store"]


def test_a_backup_upgrades_nothing(tmp_path):
    path = shutil.copy(SQLITE_STORE, tmp_path / "runs.db")
    with SqliteSaver(path) as saver:
        saver.backup(tmp_path / "copy.db")
    with SqliteSaver(tmp_path / "copy.db") as copy:
        assert ids(copy.runs()) == list(RUNS) and path.read_bytes() == SQLITE_STORE.read_bytes()


def lock(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("BEGIN IMMEDIATE")
    print("locked")
    await_word()


def test_a_wait_for_the_lock_can_be_ended_and_keeps_no_reader_waiting(path):
    def ctrl_c():
        assert ids(saver.runs()) == ["a"]
        signal.raise_signal(signal.SIGINT)

    with SqliteSaver(path) as saver:
        writer = Writer(saver, "a")
        with process(lock, path) as child:
            assert hear(child) == "locked"
            with pytest.raises(SaverError) as caught:
                _waiting.unless(lambda: True, Writer, saver, "b")
            assert _waiting.gave_up(caught.value)
            with pytest.raises(KeyboardInterrupt):
                _waiting.unless(ctrl_c, saver.signal, "a", "go")
        writer.end("completed")
        assert ids(saver.runs()) == ["a"]
