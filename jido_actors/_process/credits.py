"""The host's account of the logs and progress that one child has sent. `frames.WINDOW` explains it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from jido_actors._loop.reactor import Loop
from jido_actors._wire.frames import CREDIT, OVERHEAD, WINDOW

Done = Callable[[], object]
_RETRY_SECONDS = 0.01


class Credits:
    def __init__(self, loop: Loop, give: Callable[[int], int]) -> None:
        self._loop = loop
        self._give: Callable[[int], int] | None = give  # None once the child is dead.
        # By kind of frame, the cost that no credit stands for yet. Logs and progress are dealt with apart.
        self._remainders: dict[int, int] = {}
        self._owed = 0  # The cost of all that it has sent, less the credits that it has been given.

    @property
    def is_overdrawn(self) -> bool:
        """Whether a child that keeps the rule would send no more now."""
        return self._owed > WINDOW

    def charge(self, kind: int, size: int) -> Done:
        """Call the result, on any thread, once the frame is dealt with."""
        self._owed += size + OVERHEAD
        count, self._remainders[kind] = divmod(self._remainders.get(kind, 0) + size + OVERHEAD, CREDIT)
        return functools.partial(self._loop.call_soon, self._give_back, count) if count else _nothing

    def close(self) -> None:
        self._give = None

    def _give_back(self, count: int) -> None:
        if self._give is not None:
            given = self._give(count)
            self._owed -= given * CREDIT
            if given < count:
                retry = functools.partial(self._give_back, count - given)
                self._loop.call_at(self._loop.now() + _RETRY_SECONDS, retry)


def _nothing() -> None:
    pass
