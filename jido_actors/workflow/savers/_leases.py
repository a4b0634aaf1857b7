"""The leases that one saver holds, and the thread that renews them.

The database's clock decides who may claim a run. The holder also counts each lease down by itself, from
before it asked, so that it stops no later than a rival may start.
"""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jido_actors._platform.machine import uptime
from jido_actors.errors import SaverError

logger = logging.getLogger("jido_actors")

_RENEWALS_PER_LEASE = 4


@dataclass(slots=True)
class _Lease:
    run_id: str
    ends_at: float


class Leases:
    """`renew` takes run ids by owner, and returns the owners that it renewed. `rest` follows its last use."""

    def __init__(
        self, seconds: float, renew: Callable[[dict[int, str]], Iterable[int]], rest: Callable[[], None]
    ) -> None:
        self._seconds = seconds
        self._renew = renew
        self._rest = rest
        self._reset()
        _everyone.add(self)

    def _reset(self) -> None:
        self._held: dict[int, _Lease] = {}  # By owner.
        self._mutex = threading.Lock()
        self._stop: threading.Event | None = None  # Stops the renewing thread, while there is one.

    def begin(self, run_id: str, owner: int) -> None:
        with self._mutex:
            self._held[owner] = _Lease(run_id, uptime() + self._seconds)
            if self._stop is None:
                stop = threading.Event()
                threading.Thread(target=self._keep, args=(stop,), name="jido-leases", daemon=True).start()
                self._stop = stop

    def end(self, owner: int) -> bool:
        """Stop renewing, and say whether the lease was this process's."""
        with self._mutex:
            return self._held.pop(owner, None) is not None

    def lasts(self, owner: int) -> bool:
        lease = self._held.get(owner)
        return lease is not None and uptime() < lease.ends_at

    def stop_if_idle(self) -> None:
        with self._mutex:
            if self._stop is not None and not self._held:
                self._stop.set()
                self._stop = None

    def _keep(self, stop: threading.Event) -> None:
        while not stop.wait(self._seconds / _RENEWALS_PER_LEASE):
            self._renew_all()
            self.stop_if_idle()
        self._rest()

    def _renew_all(self) -> None:
        with self._mutex:
            held = {owner: lease for owner, lease in self._held.items() if self.lasts(owner)}
        asked_at = uptime()
        try:
            for owner in self._renew({owner: lease.run_id for owner, lease in held.items()}) if held else ():
                if self.lasts(owner):  # A lease that has run out here is never revived.
                    held[owner].ends_at = asked_at + self._seconds
        except SaverError as error:
            logger.warning("leases were not renewed: %s", error.message)


def _after_fork() -> None:
    """A child holds none of its parent's runs."""
    for leases in _everyone:
        leases._reset()


_everyone: weakref.WeakSet[Leases] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
