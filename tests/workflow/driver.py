"""Drives a workflow's machine in memory, with a clock of its own, and can crash it at any point."""

import asyncio
import contextvars
import random

from jido_actors._action.context import Context
from jido_actors._action.isolation import isolate
from jido_actors._action.results import Err
from jido_actors._call.outcomes import decode_outcome, encode_outcome
from jido_actors._call.perform import perform
from jido_actors._machine import Answer, Call, Deadline, Finish, Post, SetTimer
from jido_actors.errors import ActionTimeoutError
from jido_actors.workflow import END, START, Graph, MemorySaver
from jido_actors.workflow.savers import Claim
from tests import seams


class Crash(BaseException):
    pass


class Stuck(Exception):
    """A node that raises this never returns."""


class Fuse:
    """Counts the points at which a host could die, and dies at the chosen ones."""

    def __init__(self, *blow_at):
        self.blow_at, self.points = blow_at, 0

    def point(self):
        self.points += 1
        if self.points in self.blow_at:
            raise Crash


class WatchedSaver(MemorySaver):
    """Calls `before` and `after` around each write of a claim."""

    def __init__(self, before=lambda write: None, after=lambda write: None):
        super().__init__()
        self.before, self.after = before, after

    def create(self, run_id, write):
        return _WatchedClaim(self, super().create(run_id, write))

    def claim(self, run_id, write):
        return _WatchedClaim(self, super().claim(run_id, write))


class _WatchedClaim(Claim):
    def __init__(self, saver, claim):
        self.saver, self.claim = saver, claim

    def write(self, write):
        self.saver.before(write)
        self.claim.write(write)
        self.saver.after(write)

    def release(self):
        self.claim.release()


class Driver:
    """Has a workflow's calls, for one run. Concurrent nodes finish in an order that `seed` picks."""

    def __init__(self, workflow, seed=None, fuse=None, run_timeout=60.0, context=None, run_id="run"):
        self.context, self.run_id = context, run_id
        self.workflow, self.fuse, self.run_timeout = workflow, fuse or Fuse(), run_timeout
        self.random = None if seed is None else random.Random(seed)
        self.now, self.posted, self.waits, self.most_at_once = 0.0, [], [], 0

    def invoke(self, state=None):
        return self._drive(self._opener().invoke(state))

    def resume(self, value, interrupt_id=None):
        return self._drive(self._opener().resume(value, interrupt_id))

    def recover(self):
        return self._drive(self._opener().recover())

    def abort(self):
        return self._drive(self._opener().abort())

    def _opener(self):
        return seams.launcher_of(self.workflow).opener(self.run_id, self.context, self.run_timeout)

    def _drive(self, begin):
        machine = begin()
        self.calls, self.stuck, self.alarms = [], [], {}
        try:
            commands = machine.start(False)
            while (result := self._obey(commands)) is None:
                commands = self._next_event(machine)
            return result
        finally:
            machine.close()

    def _obey(self, commands):
        for command in commands:
            self.fuse.point()
            match command:
                case Finish(result):
                    assert not self.calls and not self.stuck
                    return result
                case Call():
                    self.calls.append((command, None))
                    self.most_at_once = max(self.most_at_once, len(self.calls))
                case SetTimer(seconds):
                    self.alarms[command] = self.now + seconds
                    self.waits += [seconds] if seconds else []
                case Deadline(seconds):
                    self.alarms.pop("deadline", None)
                    if seconds is not None:
                        self.alarms["deadline"] = self.now + seconds
                case Post(message):
                    self.posted.append(message)
        return None

    def _next_event(self, machine):
        due = min(self.alarms, key=self.alarms.get, default=None)
        if self.calls and (due is None or self.alarms[due] > self.now):
            call, answer = self.calls.pop(self.random.randrange(len(self.calls)) if self.random else 0)
            answer = self._perform(call) if answer is None else answer
            self.fuse.point()
            return [] if answer is None else machine.on_result(answer)
        self.now = self.alarms.pop(due)
        if isinstance(due, SetTimer):
            return machine.on_timer(due)
        if isinstance(due, Call):
            self.stuck.remove(due)
            return machine.on_result(_killed(due, started=True))
        self.calls = [(call, _killed(call, started=False)) for call, _ in self.calls]
        while self.stuck:
            self.alarms.pop(call := self.stuck.pop(), None)
            self.calls.append((call, _killed(call, started=True)))
        return machine.on_deadline()

    def _perform(self, call):
        self.now += 0.001
        context = Context(call.context, visit=call.visit)
        arguments = call.target, isolate(call.input), context, False, asyncio.run
        outcome = contextvars.copy_context().run(perform, *arguments)
        if not outcome and outcome.error.raised(Stuck):
            self.stuck.append(call)
            if call.timeout is not None:
                self.alarms[call] = self.now + call.timeout
            return None
        return Answer(call, decode_outcome(*encode_outcome(outcome, None), (), "error"))


def _killed(call, started):
    return Answer(call, Err(ActionTimeoutError("timed out", {"started": started})), in_doubt=started)


def line(*nodes, channels=(), name="line", version=1):
    """A graph of nodes in a row. Each is a function, or `(name, function)`, or that with options."""
    graph, previous = Graph(name, version), START
    for node in nodes:
        node_name, function, options = (
            (*node, {})[:3] if isinstance(node, tuple) else (node.__name__, node, {})
        )
        graph.add_node(node_name, function, **options).add_edge(previous, node_name)
        previous = node_name
    for key, reducer in dict(channels).items():
        graph.add_channel(key, reducer)
    return graph.add_edge(previous, END)


def fan(branches, after=lambda state: None, channels=(), version=1, **join_options):
    """START fans out to one node for each of `branches`, a function or `(function, options)`; then "join"."""
    graph = Graph("fan", version).add_node("join", after)
    graph.add_edge(START, list(branches)).add_edge("join", END)
    for name, node in branches.items():
        function, options = node if isinstance(node, tuple) else (node, {})
        graph.add_node(name, function, **options).add_edge(name, "join")
    for key, reducer in dict(channels).items():
        graph.add_channel(key, reducer)
    return graph.add_join("join", list(branches), **join_options)


def logs(entry):
    return lambda state: {"log": [entry]}


def fails(state):
    raise ValueError("no")


def hangs(state):
    raise Stuck
