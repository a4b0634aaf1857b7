"""How long each kind of call took when it last ran. It decides only how jobs travel, never what they give."""

from __future__ import annotations

import math

# In microseconds, in the worker.
QUICK = 250  # Waking a thread costs about as much, so it pays to batch such calls, and to stay awake for one.
TINY = 60  # The host spends about as much on each call, so a second worker would hardly speed up a burst.
_MOST_KINDS = 1024


class Speeds(dict[int, float]):
    """Callers and the reactor both write to it, in single operations of the dict. Any may be lost."""

    def __missing__(self, kind: int) -> float:
        return math.inf

    def note(self, kind: int, microseconds: float) -> None:
        if len(self) >= _MOST_KINDS:
            self.clear()
        self[kind] = microseconds
