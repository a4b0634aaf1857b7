"""Waking a sleeping core takes longer than a small call. So whoever expects a frame at once stays awake."""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic

# It outlasts a call that counts as quick, with its frames. Who gives up sooner pays for both spin and sleep.
_SPIN_SECONDS = 400e-6
_CROWDED_SECONDS = 1e-3  # A yield that lasts this long has given the core to somebody who needs it.
_REST_SECONDS = 0.05


class Spinner:
    """On a busy machine, a sleeper is woken sooner than a spinner gets its core back, so it rests."""

    def __init__(self) -> None:
        self._rests_until = 0.0

    def spin(self, poll: Callable[[int], object]) -> bool:
        """Whether `poll(0)` came true within a moment."""
        now = monotonic()
        if now < self._rests_until:
            return False
        until = now + _SPIN_SECONDS
        while now < until:
            if poll(0) or poll(0) or poll(0):  # A yield takes as long as these, and delays the news.
                return True
            os.sched_yield()
            now = monotonic()
        if now > until + _CROWDED_SECONDS:
            self._rests_until = now + _REST_SECONDS
        return False


spin = Spinner().spin
