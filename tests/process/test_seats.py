"""The seat of a worker that has died passes to another."""

import sys

import pytest

from jido_actors._child.admission import StoppedGroups
from tests import seams


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has seats")
def test_a_seat_that_a_new_worker_takes_during_the_look_stops_nothing(monkeypatch):
    groups = StoppedGroups(1)

    def taken_once_seen():
        monkeypatch.undo()
        groups.stake[0] = 7
        return [0]

    monkeypatch.setattr(seams.seats_of(groups), "abandoned", taken_once_seen)
    try:
        assert not groups.has(7)
    finally:
        seams.seats_of(groups).leave(0)  # Before its memory goes.
