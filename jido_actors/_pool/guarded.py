"""The link to a worker that has a `memory_limit` or `grace`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import monotonic

from jido_actors._loop.reactor import reactor
from jido_actors._platform import processes
from jido_actors._pool.job import Job
from jido_actors._pool.lifecycle import DYING, SERVING
from jido_actors._pool.link import Link
from jido_actors._pool.nursery import Nursery
from jido_actors._wire import frames
from jido_actors._wire.frames import Frame

_REST = 0.05  # How long a worker is idle before the template is told, so that a run of calls tells it once.
ANSWERS = frozenset({frames.VALUE, frames.OUTCOME, frames.FAILURE})


class GuardedLink(Link):
    nursery: Nursery
    _is_metered = True  # What the template believes. A new worker is measured while it starts.
    _is_unwinding = False

    # Everything below runs under the lock.

    def _begin_serving(self) -> None:
        super()._begin_serving()
        if self.state is SERVING and self._options.memory_limit is not None:
            self._later(_REST, self._rest_if_idle)

    def _ship(self, jobs: list[Job], inputs: int, attend: bool, alone: bool) -> None:
        if not self._is_metered:
            self._is_metered = True
            self.nursery.set_busy(self, True)
            self._later(_REST, self._rest_if_idle)
        super()._ship(jobs, inputs, attend, alone)

    def _rest_if_idle(self) -> None:
        if self.shipment.jobs or monotonic() - self.idle_since < _REST:
            self._later(_REST, self._rest_if_idle)
        elif self.state is SERVING:
            self._is_metered = False
            self.nursery.set_busy(self, False)

    def _stop_running(self) -> None:
        if self._is_unwinding:
            return
        if self._options.grace and self.state is SERVING and self._pid is not None:
            self.state = DYING
            self._take_back()
            if self.shipment.jobs:
                self._is_unwinding = True
                processes.send_signal(self._pid, self._pidfd, processes.SPARE_SIGNAL)
                self._later(self._options.grace, self._destroy)
                return
        self._destroy()

    def _on_frame(self, frame: Frame) -> None:
        # Calls that were sent ahead of the one being stopped have finished, and their answers count.
        shipment = self.shipment
        if self._is_unwinding and frame[0] in ANSWERS and shipment.end - shipment.due <= 1:
            self._destroy()
        else:
            super()._on_frame(frame)

    def _listen(self) -> None:
        if self._is_unwinding:  # A `finally` block may log.
            self._channel.listen(True)
        super()._listen()

    def _later(self, seconds: float, action: Callable[[], object]) -> None:
        reactor.call_at(monotonic() + seconds, functools.partial(self._step, action))
