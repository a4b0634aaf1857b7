"""A run under way: as a handle, or as a stream of its events."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from jido_actors._exec.audience import Feed
from jido_actors._exec.handle import Handle, resolve
from jido_actors._exec.messages import Watch
from jido_actors._exec.owner import current_owner
from jido_actors._loop.interrupts import Bell, rest, synchronized
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ExecutionCancelledError
from jido_actors.workflow._engine.opening import Refused
from jido_actors.workflow._results import RunResult

MOST_UNREAD = 32 << 20  # With so many bytes unread, the run waits for its reader.
_ITEM_BYTES = 512  # What an event takes, apart from its value.
_NOTHING_YET, _END = object(), object()


class RunHandle(Handle[RunResult]):
    """A `Handle` that also has the `run_id`. Its result is what `invoke` gives."""

    __slots__ = ("run_id",)
    run_id: str | None

    def _give(self) -> RunResult:
        result = self._take()
        if isinstance(result, Refused):
            raise result.error
        return result


class _Feed:
    """What a run has said and nobody has read. Nothing here blocks, so the reactor may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._items: deque[tuple[object, int]] = deque()
        self._bytes = 0
        self._has_ended = False
        self._readers: list[Callable[[], object]] = []  # Those that wait for an item or for the end.
        self._writer: Callable[[], object] | None = None  # The run, if it waits for room.

    @synchronized
    def put(self, item: object, size: int) -> None:
        self._items.append((item, size + _ITEM_BYTES))
        self._bytes += size + _ITEM_BYTES
        self._wake_readers()

    @synchronized
    def is_full(self, wake: Callable[[], object]) -> bool:
        self._writer = wake if self._bytes > MOST_UNREAD else None
        return self._writer is not None

    @synchronized
    def end(self) -> None:
        self._has_ended, self._writer = True, None
        self._wake_readers()

    @synchronized
    def take(self) -> object:
        """The next item, `_END`, or `_NOTHING_YET`."""
        if not self._items:
            return _END if self._has_ended else _NOTHING_YET
        item, size = self._items.popleft()
        self._bytes -= size
        if self._writer is not None and self._bytes <= MOST_UNREAD // 2:
            self._writer()
            self._writer = None
        return item

    @synchronized
    def on_news(self, wake: Callable[[], object]) -> None:
        self._readers.append(wake)
        if self._items or self._has_ended:  # It came before we were listening.
            self._wake_readers()

    @synchronized
    def clear(self) -> None:
        self._items.clear()
        self._bytes = 0

    def _wake_readers(self) -> None:
        while self._readers:
            self._readers.pop()()


class Stream:
    """A run's telemetry events and `Emit` messages, in order, for `for` or `async for`.

    A run waits for a reader that is far behind. Closing or dropping the stream cancels the run, which undoes
    nothing and leaves the run recoverable.
    """

    def __init__(self, launch: Callable[[Feed], RunHandle]) -> None:
        self._feed = _Feed()
        self._handle = launch(self._feed)
        self._execution = self._handle._execution
        self.run_id = self._handle.run_id
        try:
            self._watch(self._feed.end)
        except BaseException:  # Ctrl-C. Nobody will get the stream, and a traceback may keep it for long.
            self.close()
            raise

    @property
    def result(self) -> RunResult | None:
        """What `invoke` would give, or `None` until the run has ended."""
        return self._execution.result if self._handle.done() else None

    def close(self) -> None:
        """Cancel the run if it goes on, and return once it has stopped."""
        _blocked(self._cancel)
        self._feed.clear()

    async def aclose(self) -> None:
        """As `close`, without blocking the event loop."""
        await _woken(self._cancel)
        self._feed.clear()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while (item := self._feed.take()) is _NOTHING_YET:
            _blocked(self._on_news)
        if item is _END:
            self._raise_refusal()
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while (item := self._feed.take()) is _NOTHING_YET:
            await _woken(self._on_news)
        if item is _END:
            self._raise_refusal()
            raise StopAsyncIteration
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if hasattr(self, "_execution") and not sys.is_finalizing() and self._is_running_here():
            # Not here, since the collector may have interrupted this thread anywhere.
            reactor.call_soon(self._execution.abort, _closed())

    def __repr__(self) -> str:
        return f"<Stream of run {self.run_id}, {self._handle.state!r}>"

    def _raise_refusal(self) -> None:
        if isinstance(result := self.result, Refused):
            raise result.error

    def _watch(self, wake: Callable[[], object]) -> None:
        """Any thread may read a stream, in its owner's name."""
        self._execution.deliver(Watch(self._execution.owner, wake))

    def _is_running_here(self) -> bool:
        """In a fork, the run is the parent's, and nothing more of it will be heard."""
        return self._handle._owner.pid == os.getpid() and not self._handle.done()

    def _on_news(self, wake: Callable[[], object]) -> None:
        if self._handle._owner.pid != os.getpid():
            raise self._handle._owner.refusal()
        self._feed.on_news(wake)

    def _cancel(self, wake: Callable[[], object]) -> None:
        if self._is_running_here():
            reactor.call_soon(self._execution.abort, _closed())  # There, Ctrl-C cannot cut it short.
            self._watch(wake)
        else:
            wake()


def _blocked(subscribe: Callable[[Callable[[], object]], None]) -> None:
    bell = Bell()
    subscribe(bell.ring)
    rest(bell.hear)


async def _woken(subscribe: Callable[[Callable[[], object]], None]) -> None:
    waker = current_owner().waker()
    future = waker.loop.create_future()
    subscribe(functools.partial(waker.call, resolve, future))
    await future


def _closed() -> ExecutionCancelledError:
    return ExecutionCancelledError("the stream was closed")
