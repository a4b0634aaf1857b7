"""How the keeper, the template and reapers wait for events. It has no thread, so they can fork."""

from __future__ import annotations

import heapq
import itertools
import os
import select
import signal
from collections.abc import Callable
from time import monotonic
from typing import NoReturn

from jido_actors._child import signals
from jido_actors._platform import processes

Callback = Callable[[], object]
_ASKING_SECONDS = 0.25  # How often to ask whether a process has ended, where the system cannot announce it.


class PollLoop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._watched: dict[int, Callback] = {}
        self._alarms: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()

    def watch(self, descriptor: int, callback: Callback, events: int = select.POLLIN) -> None:
        """Descriptors that are ready together are served in the order in which they were first watched."""
        self._watched[descriptor] = callback
        self._poll.register(descriptor, events)

    def unwatch(self, descriptor: int) -> None:
        if self._watched.pop(descriptor, None) is not None:
            self._poll.unregister(descriptor)

    def watch_exit(self, pid: int, callback: Callable[[], NoReturn]) -> None:
        def ask() -> None:
            if processes.has_ended(pid):
                callback()
            self.call_later(_ASKING_SECONDS, ask)

        try:
            descriptor = processes.watch_exit(pid)
        except ProcessLookupError:
            callback()
        if descriptor is None:
            ask()
        else:
            self.watch(descriptor, callback)

    def watch_children(self, callback: Callback) -> None:
        """Call back after SIGCHLD, and perhaps after other signals."""

        def on_signal() -> None:
            os.read(signalled, 4096)
            callback()

        signalled, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signals.notice_children()
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.watch(signalled, on_signal)

    def call_later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._alarms, (monotonic() + seconds, next(self._order), callback))

    def run(self) -> NoReturn:
        """Until a callback raises."""
        while True:
            self._turn()

    def _turn(self) -> None:
        alarms, watched = self._alarms, self._watched
        pause = max(alarms[0][0] - monotonic(), 0.0) * 1000 if alarms else None
        for descriptor, callback in [(ready, watched[ready]) for ready, _ in self._poll.poll(pause)]:
            if watched.get(descriptor) is callback:  # An earlier callback may have closed it.
                callback()
        now = monotonic()
        while alarms and alarms[0][0] <= now:
            heapq.heappop(alarms)[2]()


def leave() -> NoReturn:
    """A callback that ends the loop, as the end of a socket does."""
    raise EOFError


def is_ready(descriptor: int, events: int, seconds: float = 0.0) -> int:
    """The `poll` events that hold now, or come within `seconds`."""
    watch = select.poll()
    watch.register(descriptor, events)
    return sum(found for _, found in watch.poll(seconds * 1000))
