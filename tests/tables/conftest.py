"""The three lifecycles, in memory: no process, no thread, and a clock that the test moves."""

import pytest

from jido_actors._loop.reactor import Alarm


class ManualLoop:
    """A `Loop` that does nothing until `run` is called."""

    def __init__(self):
        self.time = 0.0
        self.watched = {}
        self._alarms = []

    def now(self):
        return self.time

    def call_soon(self, callback, *arguments):
        self.call_at(self.time, lambda: callback(*arguments))

    def call_at(self, when, callback):
        self._alarms.append(Alarm(when, callback))
        return self._alarms[-1]

    def watch(self, descriptor, events, callback):
        self.watched.pop(descriptor, None)
        if events:
            self.watched[descriptor] = callback

    def run(self, seconds=0.0):
        until = self.time + seconds
        while due := [alarm for alarm in self._alarms if alarm.callback and alarm.when <= until]:
            alarm = min(due, key=lambda alarm: alarm.when)
            callback, alarm.callback, self.time = alarm.callback, None, max(self.time, alarm.when)
            callback()
        self.time = until

    @property
    def is_quiet(self):
        return not self.watched and not any(alarm.callback for alarm in self._alarms)


@pytest.fixture
def loop():
    return ManualLoop()
