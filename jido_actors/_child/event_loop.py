"""The event loop of a worker. One serves every call, since a warm client is bound to the loop that made it.

It runs between calls too, for as long as they have left it work.

`asyncio` is imported only for the first coroutine: that takes longer than starting a worker does.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Coroutine, Iterator, Set
from typing import TYPE_CHECKING, Any

from jido_actors._action.context import Context, current_context

if TYPE_CHECKING:
    import asyncio

_NO_TASKS: frozenset[Any] = frozenset()


class EventLoop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.task: asyncio.Task[Any] | None = None  # The Action's own, from its first step to its last.
        # Those that Actions have run by themselves. A `WeakSet` takes longer to ask whether it is empty.
        self._others: set[weakref.ref[Any]] = set()

    def watch_other_loops(self) -> None:
        """Each loop sets these hooks to its own methods as it starts to run: see PEP 525."""
        set_hooks: Callable[..., None] = sys.set_asyncgen_hooks

        def noting(*arguments: Any, **hooks: Any) -> None:
            set_hooks(*arguments, **hooks)
            loop = getattr(hooks.get("firstiter"), "__self__", self._loop)
            if loop is not self._loop and hasattr(loop, "run_forever"):
                self._others.add(weakref.ref(loop, self._others.discard))

        sys.set_asyncgen_hooks = noting

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        loop = self._loop

        async def as_task() -> Any:
            self.task = asyncio.current_task()
            return await coroutine

        try:
            task = loop.create_task(as_task())
            task.add_done_callback(lambda _: loop.stop())
            while not task.done():
                _run_until_stopped(loop)
            return task.result()
        finally:
            if self.task is None:  # A signal came before it started. Python would warn of that.
                coroutine.close()
            self.task = None

    def has_work(self) -> bool:
        """Whether calls have left tasks, timers or connections on the worker's own loop."""
        loop = self._loop
        if loop is None or loop.is_closed():
            return False
        return any(not each.cancelled() for each in _handles(loop)) or bool(
            sys.modules["asyncio"].all_tasks(loop)
        )

    def run_until_readable(self, descriptor: int, seconds: float | None) -> None:
        """Let that work go on, for at least one turn. It may end the wait early, by stopping the loop."""
        loop = self._loop
        assert loop is not None
        alarm = None if seconds is None else loop.call_later(seconds, loop.stop)
        loop.add_reader(descriptor, loop.stop)
        os.set_blocking(descriptor, True)  # uvloop changes that.
        try:
            with contextlib.suppress(KeyboardInterrupt):  # Only a task can have raised it.
                _run_until_stopped(loop)
        finally:
            loop.remove_reader(descriptor)
            if alarm is not None:
                alarm.cancel()

    def tasks(self) -> Set[asyncio.Task[Any]]:
        """Those that have not finished, on this loop or on one that a later call may run again."""
        if self._loop is None and not self._others:
            return _NO_TASKS
        all_tasks = sys.modules["asyncio"].all_tasks
        tasks: set[asyncio.Task[Any]] = set() if self._loop is None else all_tasks(self._loop)
        return tasks.union(*map(all_tasks, self._paused_others())) if self._others else tasks

    def has_callbacks_of(self, context: Context) -> bool:
        """Whether a timer, a callback or a watch on a socket that this call set up could still run."""
        return any(
            not handle.cancelled() and handle._context.get(current_context) is context
            for loop in [self._loop, *self._paused_others()]
            for handle in _handles(loop)
        )

    def _paused_others(self) -> list[Any]:
        loops = [reference() for reference in self._others.copy()]
        return [loop for loop in loops if loop is not None and not (loop.is_running() or loop.is_closed())]


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    """A task that an earlier call left may stop the loop too, or call `sys.exit`."""
    try:
        loop.run_forever()
    except SystemExit as ending:
        if type(ending) is not SystemExit:  # As when `grace` unwinds the Action.
            raise


def _handles(loop: Any) -> Iterator[Any]:
    if loop is None or loop.is_closed() or not hasattr(loop, "_selector"):  # uvloop shows none.
        return
    # `asyncio` has no public way to list them.
    yield from loop._ready.copy()
    yield from loop._scheduled
    for key in loop._selector.get_map().values():
        if key.fd != loop._ssock.fileno():  # The loop's own, by which other threads wake it.
            yield from filter(None, key.data)
