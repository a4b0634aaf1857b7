"""Drive a Scheduler in memory, with no worker and no clock."""

import functools
from collections import deque

from jido_actors._action.action import Action, Runnable
from jido_actors._action.context import Context
from jido_actors._action.results import Continue, Err, Ok
from jido_actors._machine import Answer, Batch, Call, Close, Finish, Open, SetTimer, Withdraw
from jido_actors.flow._scheduler import Scheduler

as_action = functools.cache(Action)


def perform(call, input):
    runnable = call.target if isinstance(call.target, Runnable) else as_action(call.target)
    try:
        value = runnable.perform(input, Context(call.context))
    except Exception as exception:
        return Err(exception)
    return value if isinstance(value, Ok | Err | Continue) else Ok(value)


class Driver:
    """Holds each call until the test answers it."""

    def __init__(self, flow, input=None, context=None, *, max_concurrency=8, tracing=False, quick=False):
        self.scheduler = Scheduler(flow, input or {}, context or {}, max_concurrency)
        self.quick = quick
        self.running, self.calls, self.withdrawn, self.spans, self.results = [], [], [], [], []
        self.take(self.scheduler.start(tracing))

    def take(self, commands):
        pending = deque(commands)
        while pending:
            command = pending.popleft()
            if isinstance(command, SetTimer):
                pending += self.scheduler.on_timer(command)
                continue
            assert not self.results, f"{command} came after the end"
            match command:
                case Call():
                    self.running.append(command)
                    self.calls.append(command)
                case Withdraw(batch):
                    self.withdrawn.append(batch)
                case Open() | Close():
                    self.spans.append(command)
                case Finish(result):
                    self.results.append(result)

    def answer(self, position=0, at_most=None):
        call = self.running.pop(position)
        if not isinstance(call, Batch):
            return self.take(self.scheduler.on_result(Answer(call, perform(call, call.input), self.quick)))
        outcomes = []
        for input in [] if call in self.withdrawn else call.input[:at_most]:
            outcomes.append(perform(call, input))
            if not outcomes[-1]:
                break
        return self.take(self.scheduler.on_batch(call, outcomes))

    def finish(self):
        while not self.results:
            self.answer()
        return self.results[0]


def drive(flow, input=None, context=None, **options):
    return Driver(flow, input, context, **options).finish()
