"""Handles, and the ways in which an owner consumes one."""

from __future__ import annotations

import functools
import threading
from collections.abc import Generator
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

import pykka

from jido_actors._exec.execution import Cancel, Execution, Watch
from jido_actors._exec.mailbox import Done, Notice
from jido_actors._exec.owner import Owner, current_owner
from jido_actors._exec.state import HandleState
from jido_actors._pool.options import seconds
from jido_actors.errors import AsyncTimeoutError, ExecutionCancelledError, InvalidHandleError, JidoError

if TYPE_CHECKING:
    import asyncio

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Handle(Generic[R_co]):
    """A running execution. Its owner consumes it once: by `wait`, `await`, `handle_message` or `cancel`.

    It is a coroutine to asyncio, so that a task cancelled before its first step still cancels the work.
    """

    __slots__ = ("__weakref__", "_execution", "_has_yielded", "_interruption", "ref", "state")

    def __init__(self, execution: Execution, state: HandleState) -> None:
        self._execution = execution
        self._interruption: BaseException | None = None
        self._has_yielded = False
        self.state = state
        self.ref = state.ref

    @property
    def monitor_ref(self) -> int:
        """Marks the owner's watch on the execution's actor. The `Notice` carries it."""
        return self.ref + 1

    @property
    def actor(self) -> pykka.ActorRef[Any]:
        """The execution's actor. It is alive until there is a result."""
        return self._execution.actor_ref

    @property
    def owner(self) -> threading.Thread:
        """The thread that started the call."""
        return self.state._owner.thread

    @property
    def execution_id(self) -> str:
        """The id in this execution's events and in its Actions' `Context`."""
        return self._execution.execution_id

    def done(self) -> bool:
        """Whether the execution has ended. Any thread may ask, and it consumes nothing."""
        return self.state.is_done

    def __await__(self) -> Generator[Any, None, R_co]:
        return cast("Generator[Any, None, R_co]", _Awaiting(self))

    def send(self, _: None) -> Any:
        """Part of the coroutine protocol."""
        owner = current_owner()
        state = self.state
        state.check_owner(owner)
        if self._interruption is None:
            _check_unconsumed(state)
        has_yielded, self._has_yielded = self._has_yielded, True
        if state.is_done and not has_yielded:
            return None  # One turn of the loop, or a task that awaits quick calls would starve the others.
        if not state.is_done:
            bell = owner.bell()
            future = bell.loop.create_future()
            self._execution.deliver(Watch(owner, functools.partial(bell.call, _resolve, future)))
            return next(future.__await__())
        result, (interruption, self._interruption) = state.take(), (self._interruption, None)
        raise interruption or StopIteration(result)

    def throw(self, error: Any, value: Any = None, _: Any = None) -> Any:
        """Part of the coroutine protocol. It cancels the work, and raises `error` once that has stopped."""
        error = value or (error() if isinstance(error, type) else error)
        if self._interruption is not None or not self._cancel_if_owned():
            self._interruption = None
            raise error
        self._interruption = error
        return self.send(None)

    def close(self) -> None:
        """Part of the coroutine protocol."""
        self._cancel_if_owned()

    def _cancel_if_owned(self) -> bool:
        owner = current_owner()
        if owner is not self.state._owner or self.state.is_consumed:
            return False
        self.state.is_consumed = True
        self._execution.tell(Cancel(owner, _cancelled()))
        return True

    def __reduce__(self) -> Any:
        raise TypeError("a Handle cannot leave the thread that owns it")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of execution {self.execution_id}, {self.state!r}>"


class _Awaiting:
    """`await` refuses a coroutine as an iterator, so this stands in between."""

    __slots__ = ("close", "send", "throw")

    def __init__(self, handle: Handle[Any]) -> None:
        self.send, self.throw, self.close = handle.send, handle.throw, handle.close

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.send(None)


def wait(handle: Handle[R], timeout: float | None = 5.0) -> R:
    """The execution's result. After `timeout` seconds it is cancelled, and gives an `AsyncTimeoutError`."""
    owner, state = _claim(handle)
    limit = seconds("timeout", timeout)
    _check_unconsumed(state)
    if not state.is_done:
        try:
            if not _block(handle, owner, limit):
                details = {"timeout": limit}
                _stop(handle, owner, AsyncTimeoutError(f"the wait ran out after {limit:g} s", details))
        except BaseException:
            _stop(handle, owner, _cancelled())
            state.take()
            raise
    return state.take()  # type: ignore[no-any-return]


def handle_message(handle: Handle[R], message: object) -> Done[R] | None:
    """`Done(result)` if `message` is this handle's `Notice` and the handle is unconsumed, else `None`."""
    _, state = _claim(handle)
    if type(message) is Notice and message.ref == state.ref and state.is_done and not state.is_consumed:
        return Done(state.take())
    return None


def cancel(handle: Handle[Any]) -> None:
    """Stop the work, and return once it has stopped. It may be repeated. Finished effects are not undone."""
    owner, state = _claim(handle)
    if not state.is_done:
        _stop(handle, owner, _cancelled())
    state.take()


def _claim(handle: Handle[Any]) -> tuple[Owner, HandleState]:
    if not isinstance(handle, Handle):
        message = f"expected the Handle that run_async returned, not {type(handle).__name__}"
        raise InvalidHandleError(message, {"reason": "not_a_handle"})
    owner = current_owner()
    handle.state.check_owner(owner)
    return owner, handle.state


def _check_unconsumed(state: HandleState) -> None:
    if state.is_consumed:
        message = "this handle was already consumed by wait, await, handle_message or cancel"
        raise InvalidHandleError(message, {"reason": "consumed"})


def _block(handle: Handle[Any], owner: Owner, limit: float | None) -> bool:
    bell: SimpleQueue[None] = SimpleQueue()
    handle._execution.deliver(Watch(owner, functools.partial(bell.put, None)))
    try:
        bell.get(timeout=limit)
    except Empty:
        return False
    return True


def _stop(handle: Handle[Any], owner: Owner, error: JidoError) -> None:
    try:
        handle._execution.tell(Cancel(owner, error))
    except BaseException:  # Ctrl-C. The cancel may have won and yet killed nothing, so that no other could.
        handle._execution.give_up()
        raise
    _block(handle, owner, None)


def _cancelled() -> JidoError:
    return ExecutionCancelledError("the execution was cancelled")


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
