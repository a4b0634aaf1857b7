"""A tree's decisions, in memory: against a plain model of OTP, and with events at any moment."""

import random

import pytest

from jido_actors._actors import supervision
from jido_actors._actors.supervision import (
    ChildEnded,
    Dispose,
    End,
    Keep,
    Outcome,
    StartChild,
    StopChild,
    Supervision,
    Wake,
)

STRATEGIES = ["one_for_one", "one_for_all", "rest_for_one"]
RESTARTS = ["permanent", "transient", "temporary"]


class World:
    """Plays the children. What they have yet to do waits in `due`."""

    def __init__(self, strategy, restarts, most=3, within=10.0):
        self.machine, self.now = Supervision(strategy, most, within), 0.0
        self.story, self.due, self.alive, self.gone, self.outcome = [], [], set(), set(), None
        for key, restart in enumerate(restarts):
            self.machine.add(key, restart, self.now)
        self.act(self.machine.start(self.now))

    def act(self, commands):
        for command in commands:
            assert getattr(command, "key", None) not in self.gone
            match command:
                case StartChild(key):
                    assert key not in self.alive and self.outcome is None
                    self.alive.add(key)
                    self.story.append(f"+{key}")
                    self.due.append(("started", key))
                case StopChild(key):
                    assert key in self.alive and not any(what == "stopped" for what, _ in self.due)
                    self.story.append(f"-{key}")
                    self.due.append(("stopped", key))
                case Keep(key):
                    assert key not in self.alive
                case Dispose(key):
                    assert key not in self.alive
                    self.gone.add(key)
                case Wake(when):
                    self.due.append(("wake", when))
                case ChildEnded(outcome):
                    assert not self.alive and self.outcome is None
                    self.outcome = outcome
                    self.act(self.machine.dispose())

    def step(self):
        what, key = self.due.pop(0)
        if what == "wake":
            self.now = max(self.now, key)
            self.act(self.machine.on_time(self.now))
        elif what == "started":
            self.act(self.machine.on_started(key, self.now))
        else:
            self.end(key, End.FINISHED)

    def end(self, key, end):
        self.alive.remove(key)
        self.due = [entry for entry in self.due if entry[0] == "wake" or entry[1] != key]
        self.act(self.machine.on_ended(key, end, self.now))

    def settle(self):
        while self.due:
            self.step()
        story, self.story = self.story, []
        return story


class Model:
    """OTP's supervisor, for which each restart is over before the next event."""

    def __init__(self, strategy, restarts, most, within):
        self.strategy, self.children, self.most, self.within = (
            strategy,
            dict(enumerate(restarts)),
            most,
            within,
        )
        self.times, self.has_given_up = [], False

    def end(self, key, end, now):
        kind = self.children[key]
        if end is End.STOPPED or kind == "temporary" or (kind == "transient" and end is End.FINISHED):
            del self.children[key]
            return []
        self.times = [time for time in self.times if time > now - self.within] + [now]
        self.has_given_up = len(self.times) > self.most
        if self.has_given_up or self.strategy == "one_for_all":
            group = list(self.children)
        else:
            group = [
                each
                for each in self.children
                if each == key or (self.strategy != "one_for_one" and each > key)
            ]
        story = [f"-{each}" for each in reversed(group) if each != key]
        for each in group:
            if self.has_given_up or self.children[each] == "temporary":
                del self.children[each]
        return story + [f"+{each}" for each in group if each in self.children]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_does_what_the_model_does(strategy):
    endings = set()
    for seed in range(300):
        draw = random.Random(seed)
        options = strategy, draw.choices(RESTARTS, [3, 2, 1], k=draw.randint(1, 5)), draw.randint(0, 4), 10.0
        world, model = World(*options), Model(*options)
        assert world.settle() == [f"+{key}" for key in model.children]
        for _ in range(20):
            if not model.children:
                break
            world.now += draw.choice([0, 1, 4, 11])
            key, end = draw.choice(list(model.children)), draw.choices(list(End), [6, 2, 1])[0]
            expected = model.end(key, end, world.now)
            world.end(key, end)
            assert (world.settle(), world.alive) == (expected, set(model.children)), seed
            assert (world.outcome is Outcome.GAVE_UP) == model.has_given_up, seed
        endings.add(world.outcome)
    assert endings == {None, Outcome.GAVE_UP}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_crashes_while_it_starts_restarts_or_stops_leave_it_whole_or_wholly_gone(strategy):
    """`World.act` checks each command."""
    endings = set()
    for seed in range(500):
        draw = random.Random(seed)
        restarts = draw.choices(RESTARTS, [3, 2, 1], k=draw.randint(1, 5))
        world, is_stopped = World(strategy, restarts, most=draw.randint(0, 8)), False
        for _ in range(40):
            step = draw.choices(["step", "crash", "stop", "add"], [40, 8, 1, 2])[0]
            if world.outcome is not None:
                break
            if step == "step" and world.due:
                world.step()
            elif step == "crash" and world.alive:
                world.end(draw.choice(sorted(world.alive)), End.CRASHED)
            elif step == "stop":
                is_stopped = True
                world.act(world.machine.stop(True, world.now))
            elif step == "add" and not is_stopped:
                restarts.append(draw.choice(RESTARTS))
                world.act(world.machine.add(len(restarts) - 1, restarts[-1], world.now))
        world.settle()
        assert world.alive | world.gone == set(range(len(restarts))), seed
        assert world.outcome is not None or (not is_stopped and world.machine.status is supervision.UP), seed
        endings.add(world.outcome)
    assert endings == {None, *Outcome}


def test_the_first_restart_is_at_once_and_later_ones_in_the_window_back_off():
    world, waits = World("one_for_one", ["permanent"], most=100, within=1000), []
    for pause in [0] * 10 + [1000]:
        world.settle()
        began = world.now = world.now + pause
        world.end(0, End.CRASHED)
        world.settle()
        waits.append(round(world.now - began, 3))
    assert waits == [0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 0]


def test_under_one_for_one_no_child_waits_for_anothers_restart():
    world = World("one_for_one", ["permanent"] * 2)
    world.settle()
    world.end(0, End.CRASHED)
    world.end(1, End.CRASHED)
    assert world.story == ["+0", "+1"]
