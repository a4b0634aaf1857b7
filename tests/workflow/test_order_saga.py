"""The example pauses in one process and resumes in another."""

import pytest

from tests.support import ROOT, output_of, start_python


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        # Unbuffered, `print` writes a line and its end apart, and two branches' lines can run together.
        options = {"cwd": tmp_path, "env": {"PYTHONUNBUFFERED": ""}}
        return output_of(start_python(ROOT / "examples/order_saga.py", *arguments, **options)).splitlines()

    return run


def place(command):
    *effects, paused = command("place", 120)
    assert sorted(effects) == ["charged 120", "reserved the goods"]
    assert command("waiting") == [paused] and paused.endswith("Ship an order of 120?")
    return paused.split()[:2]


def test_an_approved_order_ships(command):
    run_id, question_id = place(command)
    assert command("approve", run_id, question_id) == ["shipped from shelf-1", f"{run_id} completed"]
    assert command("waiting") == []


def test_a_rejected_order_is_undone(command):
    run_id, question_id = place(command)
    *undos, end = command("reject", run_id, question_id)
    assert sorted(undos) == ["refunded 120, whose charge was completed", "released shelf-1"]
    assert end == f"{run_id} failed: the order was rejected"
