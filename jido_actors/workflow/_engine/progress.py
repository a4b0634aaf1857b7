"""Takes `context.emit` values, which are never stored, to those who follow the run in this process."""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from jido_actors._loop.interrupts import synchronized
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import copy_of


class NodeProgress(NamedTuple):
    nonce: str  # Of the run that is followed. Another store may have a run with the same id.
    source: str  # The id of that run, or of the descendant that it comes from.
    records: int  # How many the source had stored at the time.
    at: float  # On the monotonic clock.
    node: str
    value: Any


class Topic:
    """One run id. It lasts for as long as a follower keeps it, and keeps no follower alive."""

    def __init__(self) -> None:
        # The set locks itself.
        self._listeners: set[weakref.WeakMethod[Callable[[NodeProgress], None]]] = set()

    def listen(self, method: Callable[[NodeProgress], None]) -> None:
        self._listeners.add(weakref.WeakMethod(method, self._listeners.discard))

    def publish(self, progress: NodeProgress) -> None:
        for reference in self._listeners.copy():
            if (listener := reference()) is not None:
                listener(progress._replace(value=copy_of(progress.value)))


class _Topics:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.by_run: weakref.WeakValueDictionary[str, Topic] = weakref.WeakValueDictionary()

    @synchronized
    def of(self, run_id: str) -> Topic:
        return self.by_run.setdefault(run_id, Topic())


_topics = _Topics()
topic_of = _topics.of
os.register_at_fork(after_in_child=functools.partial(_Topics.__init__, _topics))


def is_followed(run: Run) -> bool:
    return run.run_id in _topics.by_run or any(each in _topics.by_run for each, _ in run.ancestors)


def publish(run: Run, records: int, node: str, value: Any) -> None:
    """To the followers of the run, and of each of its ancestors."""
    progress = NodeProgress(run.nonce, run.run_id, records, time.monotonic(), node, value)
    _publish(run.run_id, progress)
    for (run_id, nonce), (_, _, its_node) in zip(run.ancestors[::-1], run.origin[::-1], strict=True):
        progress = progress._replace(nonce=nonce, node=f"{its_node}/{progress.node}")
        _publish(run_id, progress)


def _publish(run_id: str, progress: NodeProgress) -> None:
    if (topic := _topics.by_run.get(run_id)) is not None:
        topic.publish(progress)
