"""A saver may do a write's work again. Its answer tells only of the attempts that were stored."""

import contextlib

import pytest

from jido_actors.errors import SaverError
from tests import seams
from tests.workflow.test_saver_contract import Writer


def repeat_next_write(saver, monkeypatch, is_stored, meanwhile):
    def twice(execute, mode, work):
        def first(statements):
            work(statements)
            if not is_stored:
                raise SaverError("rolled back")

        with contextlib.suppress(SaverError):
            execute(mode, first)
        meanwhile()
        return execute(mode, work)

    seams.wrap_the_next_transaction(monkeypatch, saver, twice)


def test_a_cancel_is_not_reported_for_a_run_that_failed_by_itself(saver, monkeypatch):
    writer = Writer(saver, "run")
    repeat_next_write(saver, monkeypatch, False, lambda: writer.end("failed"))
    assert saver.cancel("run") is False


@pytest.mark.parametrize("remove", [lambda saver: saver.delete("run"), lambda saver: saver.prune(0)])
def test_a_run_that_another_removed_is_not_counted(saver, monkeypatch, remove):
    Writer(saver, "run").end("completed")
    repeat_next_write(saver, monkeypatch, False, lambda: saver.delete("run"))
    assert remove(saver) == 0


def test_a_cancel_whose_answer_was_lost_is_reported_although_it_was_carried_out(postgres_store, monkeypatch):
    with postgres_store() as saver:
        writer = Writer(saver, "run")
        repeat_next_write(saver, monkeypatch, True, lambda: writer.end("failed"))
        assert saver.cancel("run") is True
