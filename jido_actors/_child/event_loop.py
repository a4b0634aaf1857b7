"""The event loop of a worker. One serves every call, since a warm client is bound to the loop that made it.

`asyncio` is imported only for the first coroutine: that takes longer than starting a worker does.
"""

from __future__ import annotations

from collections.abc import Coroutine, Iterator, Set
from typing import TYPE_CHECKING, Any

from jido_actors._action.context import Context, current_context

if TYPE_CHECKING:
    import asyncio


class EventLoop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.task: asyncio.Task[Any] | None = None  # The Action's own, from its first step to its last.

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
            while not task.done():  # A task that an earlier call left may stop the loop, or call `sys.exit`.
                try:
                    loop.run_forever()
                except SystemExit as ending:
                    if type(ending) is not SystemExit:  # As when `grace` unwinds the Action.
                        raise
            return task.result()
        finally:
            if self.task is None:  # A signal came before it started. Python would warn of that.
                coroutine.close()
            self.task = None

    def tasks(self) -> Set[asyncio.Task[Any]]:
        """Those that have not finished."""
        if self._loop is None:
            return frozenset()
        import asyncio

        return asyncio.all_tasks(self._loop)

    def has_callbacks_of(self, context: Context) -> bool:
        """Whether a timer, a callback or a watch on a socket that this call set up could still run."""
        return any(
            not handle.cancelled() and handle._context.get(current_context) is context
            for handle in self._handles()
        )

    def _handles(self) -> Iterator[Any]:
        loop: Any = self._loop
        if loop is None or loop.is_closed() or not hasattr(loop, "_selector"):  # uvloop shows none.
            return
        # `asyncio` has no public way to list them.
        yield from loop._ready.copy()
        yield from loop._scheduled
        for key in loop._selector.get_map().values():
            if key.fd != loop._ssock.fileno():  # The loop's own, by which other threads wake it.
                yield from filter(None, key.data)
