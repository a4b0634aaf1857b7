"""Telling those who wait on a store that it has changed. One thread a saver does it, while anybody waits.

A wake-up is only a hint to look. The thread also looks at everything twice a second, so a lost hint costs
no more than that, and a holder's death, which nobody announces, is noticed.
"""

from __future__ import annotations

import abc
import contextlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jido_actors._loop.interrupts import Latch, synchronized
from jido_actors.errors import SaverError
from jido_actors.workflow.savers._sql.reads import Glance
from jido_actors.workflow.savers._waiting import unless

logger = logging.getLogger("jido_actors")

PATROL = 0.5  # Seconds.
_LAST_LOOK = 2.0  # The longest that `close` waits for one, as to a server that has stopped answering.
_UNSEEN = ("unseen",)


class Lookout(abc.ABC):
    """How one kind of store learns what other processes do. It lasts as long as the thread."""

    @abc.abstractmethod
    def interval(self, for_steps: bool) -> float:
        """The seconds between calls of `may_have_changed`. `for_steps` is true while every step matters."""

    @abc.abstractmethod
    def may_have_changed(self) -> bool: ...

    def expect_work(self) -> None:  # noqa: B027
        """A Runner is watching, so it pays to hear of a change at once. It is called again and again."""

    def close(self) -> None:  # noqa: B027
        pass


@dataclass(slots=True, eq=False)
class RunWatch:
    """One party's interest in a run, or with no `run_id`, in there being work."""

    _watcher: Watcher
    run_id: str | None
    callback: Callable[[Glance | None], object]
    steps: bool
    wake: Callable[[], object] | None = None  # If given, a ring calls it in the place of `callback`.
    seen: tuple[object, ...] | None = _UNSEEN

    def close(self) -> None:
        """It may be repeated. A call of the callback that has begun may still end."""
        self._watcher.remove(self)


Look = Callable[[list[str]], dict[str, Glance]]


class Watcher:
    def __init__(self) -> None:
        self._reset()
        _watchers.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._watches: dict[str | None, set[RunWatch]] = {}
        self._changed: set[str] = set()  # Since the last look.
        self._bell: threading.Lock | None = None  # While there is a thread. It is rung by releasing it.
        self._ended = Latch()  # Of the latest thread.
        self.followed: set[str] = set()  # The runs whose every step somebody wants to hear of.

    @synchronized
    def add(self, watch: RunWatch, look: Look, new_lookout: Callable[[], Lookout]) -> None:
        if self._bell is None:
            bell, ended = threading.Lock(), Latch()
            threading.Thread(
                target=self._serve, args=(bell, ended, look, new_lookout), name="jido-watch", daemon=True
            ).start()
            self._bell, self._ended = bell, ended
        self._watches.setdefault(watch.run_id, set()).add(watch)
        if watch.run_id is None and self._bell.locked():  # So that it begins to expect work.
            self._bell.release()
        if watch.steps and watch.run_id is not None:
            self.followed.add(watch.run_id)
            self._look_at([watch.run_id])  # The thread may have to look more often from now on.

    @synchronized
    def remove(self, watch: RunWatch) -> None:
        others = self._watches.get(watch.run_id, set())
        others.discard(watch)
        if not others:
            self._watches.pop(watch.run_id, None)
        if watch.run_id is not None and not any(each.steps for each in others):
            self.followed.discard(watch.run_id)

    @synchronized
    def ring(self, run_ids: Iterable[str]) -> None:
        """These runs have changed. Those who read for themselves are woken from this thread."""
        for key in (*run_ids, None):
            for watch in self._watches.get(key, ()):
                if watch.wake is not None:
                    watch.wake()
                elif key is not None:
                    self._look_at([key])

    @synchronized
    def ring_all(self) -> None:
        """Any run may have changed."""
        self.ring(())
        self._look_at([run_id for run_id in self._watches if run_id is not None])

    def _look_at(self, run_ids: list[str]) -> None:
        self._changed.update(run_ids)
        if run_ids and self._bell is not None and self._bell.locked():
            self._bell.release()

    def close(self) -> None:
        """Unless somebody waits. A look that outlasted the saver's `close` would open the store again."""
        if (ended := self._stop_if_idle()) is not None:
            ended.wait(_LAST_LOOK)

    @synchronized
    def _stop_if_idle(self) -> Latch | None:
        """If that stops a thread, returns what it sets at its end."""
        if self._watches or self._bell is None:
            return None
        bell, self._bell = self._bell, None
        if bell.locked():
            bell.release()
        return self._ended

    def _serve(
        self, bell: threading.Lock, ended: Latch, look: Look, new_lookout: Callable[[], Lookout]
    ) -> None:
        try:
            with contextlib.closing(new_lookout()) as lookout:
                self._keep_looking(bell, look, lookout)
        finally:
            ended.set()

    def _keep_looking(self, bell: threading.Lock, look: Look, lookout: Lookout) -> None:
        polled_at = patrolled_at = time.monotonic()
        while self._is_current(bell):
            if None in self._watches:
                lookout.expect_work()
            interval = lookout.interval(bool(self.followed))
            was_rung = bell.acquire(timeout=max(polled_at + interval - time.monotonic(), 0))
            now, at_all = time.monotonic(), False
            if now >= polled_at + interval:
                polled_at, at_all = now, self._may_have_changed(lookout)
            if now >= patrolled_at + PATROL:
                patrolled_at, at_all = now, True
                self._stop_if_idle()
            if (was_rung or at_all) and self._is_current(bell):
                self._tell(self._to_look_at(at_all), look)

    def _may_have_changed(self, lookout: Lookout) -> bool:
        try:  # A `close` in a signal handler may have caught the thread whose turn on the store it is.
            return unless(lambda: not self._watches, lookout.may_have_changed)
        except SaverError:
            return True

    @synchronized
    def _is_current(self, bell: threading.Lock) -> bool:
        return self._bell is bell

    @synchronized
    def _to_look_at(self, at_all: bool) -> list[RunWatch]:
        changed, self._changed = self._changed, set()
        keys = self._watches if at_all else changed
        return [watch for key in keys for watch in self._watches.get(key, ())]

    def _tell(self, watches: list[RunWatch], look: Look) -> None:
        for watch in watches:
            if watch.run_id is None:
                _call(watch, None)
        run_ids = list({watch.run_id for watch in watches if watch.run_id is not None})
        try:
            # Once nobody waits, as after the saver's `close`, it must not go on calling a lost server.
            glances = unless(lambda: not self._watches, look, run_ids) if run_ids else {}
        except SaverError as error:
            logger.debug("the store was not looked at, and will be again: %s", error.message)
            return
        for watch in watches:
            if watch.run_id is not None:
                glance = glances.get(watch.run_id)
                seen = glance and (glance if watch.steps else glance[:-1])
                if seen != watch.seen:
                    watch.seen = seen
                    _call(watch, glance)


def _call(watch: RunWatch, glance: Glance | None) -> None:
    try:
        watch.callback(glance)
    except Exception:  # The others still depend on this thread.
        logger.exception("a watcher of the store failed")


def _after_fork() -> None:
    for watcher in _watchers:
        watcher._reset()


_watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
