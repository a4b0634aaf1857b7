"""Reading a run's steps and messages, past and future, without holding the run."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

from jido_actors._exec.owner import current_owner
from jido_actors._loop.interrupts import Bell, rest, synchronized
from jido_actors.errors import ConfigurationError
from jido_actors.workflow._engine.progress import NodeProgress, topic_of
from jido_actors.workflow._events import NOWHERE, Item, Places, Reached, RunReading
from jido_actors.workflow._results import RunEvent
from jido_actors.workflow._runs.questions import fingerprint
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers.base import FINISHED, Saver, conflict, no_such_run

MOST_UNREAD_PROGRESS = 10_000  # A run never waits for a follower, so one that is far behind loses the oldest.
# The run's mark, a record and an item of it. Then the same for each descendant that needs it, by its id.
_PLACE = r"([\w.-]+)-(\d{1,18})-(\d{1,18})"
_CURSOR = re.compile(rf"(?=\w+-\d+-\d+(~|$)){_PLACE}(~{_PLACE})*", re.ASCII)


class Follower:
    """An iterator of `RunEvent`s, for `for` or `async for`. It watches the store only while it waits."""

    def __init__(self, saver: Saver | None, graph: str, run_id: str, after: str | None) -> None:
        self._store = Coordinator(saver, "follow")
        assert saver is not None
        self._saver, self._graph, self._run_id = saver, graph, run_id
        self._mark, self._places = _parsed(after, run_id)  # Items up to those places have been given.
        self._events: deque[RunEvent] = deque()
        self._progress: deque[NodeProgress] = deque(maxlen=MOST_UNREAD_PROGRESS)
        self._wakers: set[Callable[[], object]] = set()  # Of those that wait. The set locks itself.
        self._lock = threading.RLock()  # A cancelled `async for` may leave a read going on its thread.
        self._reading = RunReading(saver, run_id, self._places)
        self._to_watch = [run_id]
        self._has_ended = False
        self._topic = topic_of(run_id)
        self._topic.listen(self._hear)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> RunEvent:
        while not (self._events or self._has_ended):
            bell = Bell()
            with self._watching(watched := self._to_watch, bell.ring):
                while not self._read() and watched == self._to_watch:
                    rest(bell.hear)
        if not self._events:
            raise StopIteration
        return self._events.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RunEvent:
        import asyncio

        while not (self._events or self._has_ended):
            bell = asyncio.Event()
            wake = functools.partial(current_owner().waker().call, asyncio.Event.set, bell)
            with self._watching(watched := self._to_watch, wake):
                while not await asyncio.to_thread(self._read) and watched == self._to_watch:
                    await bell.wait()
                    bell.clear()
        if not self._events:
            raise StopAsyncIteration
        return self._events.popleft()

    def __repr__(self) -> str:
        return f"<Follower of run {self._run_id}>"

    @contextlib.contextmanager
    def _watching(self, run_ids: list[str], wake: Callable[[], object]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for run_id in run_ids:
                stack.callback(self._store.watch_run(run_id, lambda _: wake(), steps=True).close)
            stack.callback(self._wakers.discard, wake)
            self._wakers.add(wake)
            yield

    def _hear(self, progress: NodeProgress) -> None:
        self._progress.append(progress)
        for wake in self._wakers.copy():
            wake()

    @synchronized
    def _read(self) -> bool:
        """Returns whether there is an event to give, or there will be no more."""
        if self._events or self._has_ended:
            return True
        try:
            self._read_on(self._reading)
        except BaseException:  # It may be half way through a record. The places say what has been given.
            self._reading = RunReading(self._saver, self._run_id, self._places)
            raise
        return bool(self._events) or self._has_ended

    def _read_on(self, reading: RunReading) -> None:
        newest, began = reading.newest, time.monotonic()
        stored = self._saver.read_from(self._run_id, 0 if newest is None else newest.seq)
        # A run that was deleted may have been made again under its id.
        if stored is None or (newest is not None and stored.records[:1] != [newest]):
            raise no_such_run(self._run_id)
        if stored.summary.graph != self._graph:
            text = f"belongs to the graph {stored.summary.graph!r}, not {self._graph!r}"
            raise conflict(self._run_id, "graph", text)
        records = stored.records if newest is None else stored.records[1:]
        for item in itertools.chain(reading.items(records), reading.items_at_work()):
            if isinstance(item, Item):
                self._events.append(RunEvent(*item, self._cursor()))
                continue
            if item == (self._run_id, 0):
                self._check_cursor()
            self._pass_on_progress(functools.partial(_came_by, item))
        self._pass_on_progress(lambda progress: progress.at < began)  # All that came before it has been read.
        self._to_watch, self._has_ended = reading.ids_at_work(), stored.summary.status in FINISHED

    def _check_cursor(self) -> None:
        """At the first record. A fork shares that with its source, and gets its own nonce only later."""
        mark = fingerprint((self._run_id, self._reading.run.nonce))[:16]
        if self._mark not in (None, mark):
            raise ConfigurationError(f"after is a cursor of another run than {self._run_id}")
        self._mark = mark

    def _pass_on_progress(self, is_due: Callable[[NodeProgress], bool]) -> None:
        unread, nonce = self._progress, self._reading.run.nonce
        while unread and (unread[0].nonce != nonce or is_due(unread[0])):
            progress = unread.popleft()
            if progress.nonce == nonce:
                self._events.append(RunEvent("progress", progress.node, progress.value, self._cursor()))

    def _cursor(self) -> str:
        others = sorted(each for each in self._places.items() if each[0] != self._run_id)
        places = [(self._mark, self._places.get(self._run_id, NOWHERE)), *others]
        return "~".join(f"{name}-{seq}-{index}" for name, (seq, index) in places)


def _came_by(reached: Reached, progress: NodeProgress) -> bool:
    return progress.source == reached.run_id and progress.records <= reached.records


def _parsed(cursor: object, run_id: str) -> tuple[str | None, Places]:
    if cursor is None:
        return None, {}
    if not isinstance(cursor, str) or not _CURSOR.fullmatch(cursor):
        shown = repr(cursor[:40]) if isinstance(cursor, str) else type(cursor).__name__
        raise ConfigurationError(f"after must be the cursor of an event that follow gave, not {shown}")
    [(mark, *own), *others] = (each.rsplit("-", 2) for each in cursor.split("~"))
    return mark, {name: (int(seq), int(index)) for name, seq, index in [[run_id, *own], *others]}
