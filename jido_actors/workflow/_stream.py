"""A run under way: as a handle, or as a stream of its events."""

from __future__ import annotations

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from jido_actors._exec.handle import Handle, _resolve
from jido_actors._exec.owner import current_owner
from jido_actors._loop.threads import borrow
from jido_actors.errors import ExecutionCancelledError
from jido_actors.workflow._results import RunResult


class RunHandle(Handle[RunResult]):
    """A `Handle` that also has the `run_id`. Its result is what `invoke` gives."""

    __slots__ = ("run_id",)
    run_id: str | None


class _Feed:
    """What a run has said and nobody has read. `put` and `wake` never block, so the reactor may call them."""

    def __init__(self) -> None:
        self.items: deque[Any] = deque()
        self.sleepers: deque[Callable[[], object]] = deque()

    def put(self, item: Any) -> None:
        self.items.append(item)
        self.wake()

    def wake(self) -> None:
        while self.sleepers:
            try:
                self.sleepers.popleft()()
            except IndexError:  # Another thread took the last.
                return


class Stream:
    """A run's telemetry events and `Emit` messages, in order, for `for` or `async for`.

    Closing or dropping it cancels the run, which undoes nothing and leaves the run recoverable.
    """

    def __init__(self, launch: Callable[[Callable[[Any], None]], RunHandle]) -> None:
        self._feed = _Feed()
        self._handle = launch(self._feed.put)
        self._state = self._handle.state
        self._state.watch(self._feed.wake)
        self.run_id = self._handle.run_id

    @property
    def result(self) -> RunResult | None:
        """What `invoke` would give, or `None` until the run has ended."""
        return self._state._result  # type: ignore[no-any-return]

    def close(self) -> None:
        """Cancel the run if it goes on, and return once it has stopped."""
        stopped = threading.Event()
        self._cancel(stopped.set)
        stopped.wait()
        self._feed.items.clear()

    async def aclose(self) -> None:
        """As `close`, without blocking the event loop."""
        await _woken(self._cancel)
        self._feed.items.clear()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while not self._has_news():
            woken = threading.Event()
            self._on_news(woken.set)
            woken.wait()
        return self._take(StopIteration)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while not self._has_news():
            await _woken(self._on_news)
        return self._take(StopAsyncIteration)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if hasattr(self, "_state") and not self._state.is_done and not sys.is_finalizing():
            # On another thread, since the collector may have interrupted this one anywhere.
            borrow(functools.partial(self._handle._execution.abort, _closed()))

    def __repr__(self) -> str:
        return f"<Stream of run {self.run_id}, {self._state!r}>"

    def _has_news(self) -> bool:
        return bool(self._feed.items) or self._state.is_done

    def _on_news(self, wake: Callable[[], object]) -> None:
        self._feed.sleepers.append(wake)
        if self._has_news():  # It came before we were listening.
            self._feed.wake()

    def _take(self, end: type[Exception]) -> Any:
        if not self._feed.items:
            raise end
        return self._feed.items.popleft()

    def _cancel(self, wake: Callable[[], object]) -> None:
        if not self._state.is_done:
            self._handle._execution.abort(_closed())
        self._state.watch(wake)


async def _woken(subscribe: Callable[[Callable[[], object]], None]) -> None:
    bell = current_owner().bell()
    future = bell.loop.create_future()
    subscribe(functools.partial(bell.call, _resolve, future))
    await future


def _closed() -> ExecutionCancelledError:
    return ExecutionCancelledError("the stream was closed")
