"""A Runner's decisions, with no store and no clock."""

import math

import pytest

from jido_actors.workflow._runner.dispatcher import PATIENCE, Dispatcher, State
from jido_actors.workflow.savers._coordinator import QueueLane


@pytest.fixture
def dispatcher():
    return Dispatcher({"default": 8}, lambda graph, version: True, max_recoveries=3)


def test_it_is_idle_only_while_it_runs_nothing(dispatcher):
    seen = [dispatcher.offer(0).is_idle]
    dispatcher.on_taken([0, 1], False)
    for _ in range(2):
        seen.append(dispatcher.offer(0).is_idle)
        dispatcher.on_ended()
    assert [*seen, dispatcher.offer(0).is_idle] == [True, False, False, True]


@pytest.mark.parametrize("outcome", [Dispatcher.on_survived, Dispatcher.on_ended])
def test_it_empties_for_a_last_try_and_takes_nothing_during_it(dispatcher, outcome):
    dispatcher.on_taken([0], wants_idle=True)
    assert (dispatcher.offer(0).is_emptying, dispatcher.offer(0).is_idle) == (True, False)
    dispatcher.on_ended()
    assert dispatcher.offer(0).is_idle
    dispatcher.on_taken([3], False)
    assert dispatcher.offer(0) is None
    outcome(dispatcher)
    assert not dispatcher.offer(0).is_emptying


def test_it_stops_emptying_when_another_has_given_the_last_try(dispatcher):
    dispatcher.on_taken([0], wants_idle=True)
    dispatcher.on_taken([], wants_idle=False)
    assert not dispatcher.offer(0).is_emptying


def test_only_a_run_above_the_limit_is_set_aside(dispatcher):
    assert [dispatcher.is_spent(count) for count in (0, 3, 4)] == [False, False, True]


def test_with_no_recoveries_allowed_a_new_run_is_no_last_try():
    dispatcher = Dispatcher({"default": 8}, lambda graph, version: True, max_recoveries=0)
    dispatcher.on_taken([0], False)
    assert dispatcher.state is State.TAKING and dispatcher.is_spent(1)


def test_a_drain_ends_with_the_last_run(dispatcher):
    dispatcher.on_taken([0], False)
    dispatcher.on_stop(math.inf)
    assert dispatcher.offer(0) is None and not dispatcher.must_kill(1e9)
    dispatcher.on_ended()
    assert dispatcher.state is State.STOPPED


def test_the_earliest_stop_counts_and_kills_once(dispatcher):
    dispatcher.on_taken([3], False)
    for kill_at in (20, 10, 30):
        dispatcher.on_stop(kill_at)
    assert [dispatcher.must_kill(now) for now in (9, 10, 11)] == [False, True, False]
    dispatcher.on_stop(0)
    dispatcher.on_ended()
    dispatcher.on_stop(0)
    assert dispatcher.state is State.STOPPED


def test_a_run_that_does_not_open_is_tried_ever_more_seldom_and_then_forgotten(dispatcher):
    tries = []
    for now in range(200):
        if "bad" not in dispatcher.offer(now).skip:
            tries.append(now)
            dispatcher.on_refused("bad", now)
    assert tries == [0, 1, 3, 7, 15, 31, 63, 123, 183]
    dispatcher.offer(1000)
    dispatcher.on_refused("bad", 1000)
    assert not dispatcher.offer(1001).skip


def test_only_a_lane_that_stands_still_is_stuck(dispatcher):
    still = QueueLane("default", "old", "1", 0.0)
    said = {
        now: stuck
        for now in range(12)
        if (stuck := dispatcher.stuck_among([still, still, QueueLane("default", "served", "1", now)], now))
    }
    assert said == {PATIENCE: [still], 3 * PATIENCE: [still]}


def test_it_asks_at_once_when_idle_and_seldom_when_full():
    dispatcher, pauses = Dispatcher({"default": 2}, lambda *_: True, 5), []
    for taken in ([], [0], [0]):
        dispatcher.offer(10.0)
        dispatcher.on_taken(taken, False)
        pauses.append(dispatcher.next_offer_at() - 10.0)
    dispatcher.on_ended()
    assert 0 == pauses[0] < pauses[1] == dispatcher.next_offer_at() - 10.0 < pauses[2]
