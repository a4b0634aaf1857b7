"""Random nested graphs, with random misbehaviour and crashes, keep the promises that hold for every run."""

import collections
import contextlib
import functools
import itertools
import operator
import random

import pytest

from jido_actors import Ok
from jido_actors.workflow import END, START, Completed, Emit, Graph, Interrupted, Stop, interrupt
from tests import seams
from tests.workflow.driver import Crash, Driver, Fuse, Stuck, WatchedSaver

MOODS = {"works": 14, "asks": 2, "stumbles": 2, "emits": 2, "fails": 1, "hangs": 1, "stops": 1}


class Trial:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.graph = Graph("random").add_channel("log", operator.add).add_channel("undone", operator.add)
        self.names, self.moods = (f"n{n}" for n in itertools.count()), {}
        self.tries, self.acted = collections.Counter(), set()
        first, last = self.stretch(depth=2)
        self.graph.add_edge(START, first).add_edge(last, END)

    def add_node(self):
        name = next(self.names)
        [self.moods[name]] = self.random.choices(list(MOODS), list(MOODS.values()))
        work, undo = functools.partial(self.work, name), lambda state: {"undone": [name]}
        self.graph.add_node(name, work, compensate=undo, timeout=self.random.choice([1, None]))
        return name

    def stretch(self, depth):
        """Adds nodes in the order in which their updates are to be folded. Returns the first and the last."""
        first = last = self.add_node()
        for _ in range(self.random.randrange(3)):
            branches = [self.stretch(depth - 1) for _ in range(self.random.randrange(4) if depth else 0)]
            source, last = last, self.add_node()
            self.graph.add_edge(source, [start for start, _ in branches] or last)
            for _, end in branches:
                self.graph.add_edge(end, last)
            if branches:
                self.graph.add_join(last, dict(branches), max_concurrency=self.random.randint(1, 3))
        return first, last

    def work(self, name, state):
        mood = self.moods[name]
        self.tries[name] += 1
        if mood == "fails" or (mood == "stumbles" and self.tries[name] == 1):
            raise ValueError(name)
        if mood == "asks":
            assert interrupt(name) == name
        self.acted.add(name)
        if mood == "hangs":
            raise Stuck
        return Ok({"log": [name]}, {"emits": [Emit(name)], "stops": [Stop()]}.get(mood))

    def run(self, fuse):
        self.saver = WatchedSaver(lambda write: fuse.point(), lambda write: fuse.point())
        self.driver = driver = Driver(self.graph.compile(saver=self.saver, max_attempts=2), 0, fuse)
        call = driver.invoke
        while True:
            step, call = call, driver.recover
            with contextlib.suppress(Crash):
                if not isinstance(result := step(), Interrupted):
                    return result
                question = self.random.choice(result.pending)
                call = functools.partial(driver.resume, question.value, question.interrupt_id)


@pytest.mark.parametrize("snapshots", [False, True])
def test_every_run_keeps_its_promises(monkeypatch, snapshots):
    if snapshots:
        seams.snapshot_often(monkeypatch)
    endings = collections.Counter()
    for seed in range(300):
        trial = Trial(seed)
        result = trial.run(Fuse(*trial.random.sample(range(1, 80), trial.random.randrange(6))))
        visited = [entry.node for entry in trial.saver.history("run") if entry.kind == "node"]
        assert len(visited) == len(set(visited)) and trial.saver.get("run").state == result.state, seed
        if isinstance(result, Completed):
            assert result.state["log"] == [name for name in trial.moods if name in visited], seed
            assert result.nodes_executed == len(visited), seed
            assert len(visited) == len(trial.moods) or "stops" in map(trial.moods.get, visited), seed
            assert set(trial.driver.posted) == {name for name in visited if trial.moods[name] == "emits"}, (
                seed
            )
        else:
            undone = result.state.get("undone", [])
            assert undone == [*reversed(result.in_doubt), *reversed(visited)], seed
            assert trial.acted <= set(undone) and result.compensation_errors == [], seed
        endings[result.error.type if not result else "completed"] += 1
    assert endings.keys() == {"completed", "execution_error", "timeout", "run_timeout"}
