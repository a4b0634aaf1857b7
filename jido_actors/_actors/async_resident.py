"""The resident of an actor that has `async def` methods. It is loaded only for one."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections import deque
from types import CoroutineType
from typing import Any

from jido_actors._action.results import Err
from jido_actors._actors import failures
from jido_actors._actors.messages import END
from jido_actors._actors.resident import NOTHING, Arrival, Resident, join_trace
from jido_actors._platform.interpreter import daemon_thread
from jido_actors._wire import frames

logger = logging.getLogger("jido_actors")


class AsyncResident(Resident):
    """Each message is a task on one event loop, which runs from `__init__` to `on_stop`."""

    async def live_on_loop(self) -> Err | None:
        if (refusal := self._make()) is not None:
            return refusal
        self._seat.task = asyncio.current_task()
        await _awaited(self._actor.on_start())
        self._seat.task = None
        self._port.announce(frames.OPEN, b"")
        self._loop = loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[BaseException | None] = loop.create_future()
        self._arrived: deque[Arrival] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._variables = contextvars.copy_context()
        daemon_thread("jido-actor-inbox", self._fetch).start()
        try:
            if (failure := await self._ended) is not None:
                raise failure
            self._actor.actor_stopped.set()
            self._seat.task = asyncio.current_task()
            await _awaited(self._actor.on_stop())
        finally:
            self._arrived.clear()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)  # So that their `finally` blocks run.
        return None

    def _fetch(self) -> None:
        """On a thread of its own, so that the loop never blocks on the port."""
        try:
            try:
                while True:
                    self._arrived.append(self._port.next())
                    if not self._port.has_more():
                        self._loop.call_soon_threadsafe(self._begin_more)
            except (EOFError, OSError) as failure:
                self._loop.call_soon_threadsafe(self._end, failure)
        except RuntimeError:  # The loop is closed.
            return

    def _begin_more(self) -> None:
        """It starts one task, which calls it again. So a ticket is taken only as its letter begins."""
        if self._arrived and len(self._tasks) < self._blueprint.concurrency and not self._ended.done():
            work = self._serve_one(self._arrived.popleft())
            task = self._loop.create_task(work, context=self._variables.copy())
            self._tasks.add(task)
            task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: Any) -> None:
        self._tasks.discard(task)
        if self._seat.task is task:  # It may hold the last message.
            self._seat.task = None
        self._begin_more()

    async def _serve_one(self, arrival: Arrival) -> None:
        if self._ended.done() or not self._port.take_ticket(arrival.number):
            return
        self._begin_more()
        if self._blueprint.concurrency == 1:
            self._seat.task = asyncio.current_task()
        join_trace(arrival)
        try:
            message = arrival.load()
            if message[0] == END:
                self._end(None)
                return
            outcome = self._outcome(message, await _awaited(self._handle(message, arrival)))
        except (Exception, asyncio.CancelledError) as failure:
            if self._ended.done():
                return
            if not self._lives_on(arrival):
                await self._fail(failure)
                return
            outcome = Err(failures.for_caller(failure))
        except BaseException as failure:  # Such as `sys.exit`.
            self._end(failure)
            return
        self._port.answer(arrival.number, outcome if arrival.is_ask else NOTHING)

    async def _fail(self, failure: BaseException) -> None:
        self._blueprint = self._blueprint._replace(concurrency=0)  # Nothing more may begin.
        try:
            await _awaited(self._on_failure())
        except Exception:
            logger.exception("on_failure of %s failed too", self._blueprint.name)
        self._end(failure)

    def _end(self, failure: BaseException | None) -> None:
        if not self._ended.done():
            self._ended.set_result(failure)


async def _awaited(value: Any) -> Any:
    return await value if type(value) is CoroutineType else value
