"""Statements go to the server together."""

from threading import get_ident

import pytest

from jido_actors.errors import RunConflictError, SaverError
from tests import seams
from tests.workflow.test_saver_contract import Writer, enqueue
from tests.workflow.test_saver_queues import take

INSERT = "INSERT INTO jido_schedules VALUES (?, ?)"


@pytest.fixture(params=["with a pipeline", "with an old libpq"])
def saver(request, postgres_store, monkeypatch):
    seams.set_whether_libpq_can_pipeline(monkeypatch, request.param == "with a pipeline")
    with postgres_store() as saver:
        Writer(saver, "old").end("completed")
        yield saver


def names(saver):
    return seams.transact(saver, "read", lambda tx: tx.rows("SELECT name FROM jido_schedules"))


def test_a_fault_in_a_statement_that_nobody_reads_fails_the_transaction(saver):
    with pytest.raises(SaverError, match="duplicate key"):
        seams.transact(saver, "write", lambda tx: [tx.send(INSERT, name, 0.0) for name in "aba"])
    assert names(saver) == []


def test_a_refusal_drops_what_was_not_sent(saver):
    def refused(tx):
        tx.send(INSERT, "a", 0.0)
        raise RunConflictError("no")

    with pytest.raises(RunConflictError):
        seams.transact(saver, "write", refused)
    seams.transact(saver, "write", lambda tx: tx.send(INSERT, "b", 0.0))
    assert names(saver) == [("b",)]


def test_more_than_the_sockets_hold_goes_both_ways_at_once(saver):
    def echo(tx):
        answers = [tx.send("SELECT ?::bytea", bytes([n]) * 1_000_000) for n in range(5)]
        return [each.fetchall()[0][0] for each in answers]

    assert seams.transact(saver, "read", echo) == [bytes([n]) * 1_000_000 for n in range(5)]


def test_the_round_trips_of_a_queued_run(postgres_store, monkeypatch):
    trips = []

    def counted(call, *arguments):
        trips.clear()
        return call(*arguments), trips.count(get_ident())  # Another thread renews the leases.

    seams.before_each_round_trip(monkeypatch, lambda: trips.append(get_ident()))
    with postgres_store() as saver:
        Writer(saver, "old").end("completed")
        assert counted(enqueue, saver, "a")[1] == 2
        batch, count = counted(take, saver)
        assert count == 4 and counted(Writer.of(saver, batch.taken[0]).end, "completed")[1] == 2
        assert counted(saver.read, "a")[1] == 1
