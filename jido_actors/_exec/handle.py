"""Handles, and the ways in which an owner consumes one."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

import pykka

from jido_actors._exec.execution import ExecutionActor
from jido_actors._exec.mailbox import Done, Notice
from jido_actors._exec.messages import Cancel, Watch
from jido_actors._exec.owner import Owner, current_owner
from jido_actors._exec.states import DONE
from jido_actors._loop.interrupts import Bell, rest
from jido_actors._pool.options import seconds
from jido_actors.errors import AsyncTimeoutError, ExecutionCancelledError, InvalidHandleError, JidoError

if TYPE_CHECKING:
    import asyncio

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class HandleState:
    """What a handle shares with its execution. It shows as `running`, `done` or `consumed`."""

    __slots__ = ("_handle",)

    def __init__(self, handle: Handle[Any]) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return "consumed" if self._handle._is_consumed else "done" if self._handle.done() else "running"


class Handle(Generic[R_co]):
    """A call under way. Its owner consumes it once: by `wait`, `await`, `handle_message` or `cancel`.

    It is a coroutine to asyncio, so that a task cancelled before its first step still cancels the work.
    """

    __slots__ = (
        "__weakref__",
        "_execution",
        "_interruption",
        "_is_consumed",
        "_owes_a_turn",
        "_owner",
        "ref",
    )
    _asyncio_future_blocking = None  # Tells asyncio that it is no future, sooner than a failed look-up would.

    def __init__(self, execution: ExecutionActor, owner: Owner, ref: int) -> None:
        self._execution = execution
        self._owner = owner
        self.ref = ref
        # Only the owner changes these.
        self._is_consumed = False
        self._owes_a_turn = False
        self._interruption: BaseException | None = None

    @property
    def state(self) -> HandleState:
        """It shows as `running`, `done` or `consumed`."""
        return HandleState(self)

    @property
    def monitor_ref(self) -> int:
        """Marks the owner's watch on the call's `actor`. The `Notice` carries it."""
        return self.ref + 1

    @property
    def actor(self) -> pykka.ActorRef[Any]:
        """The ref that stands for the call. It is alive until there is a result."""
        return self._execution.actor_ref

    @property
    def owner(self) -> threading.Thread:
        """The thread that started the call."""
        return self._owner.thread

    @property
    def execution_id(self) -> str:
        """The id in this call's events and in its Actions' `Context`."""
        return self._execution.execution_id

    def done(self) -> bool:
        """Whether the call has ended. Any thread may ask, and it consumes nothing."""
        return self._execution.state is DONE

    def __await__(self) -> Generator[Any, None, R_co]:
        self._owes_a_turn = True  # Or a task that awaits one quick call after another would starve the rest.
        return cast("Generator[Any, None, R_co]", _Awaiting(self))

    def send(self, _: None) -> Any:
        """Part of the coroutine protocol."""
        owner = self._require_owner()
        if self._interruption is None:
            self._require_unconsumed()
        owes_a_turn, self._owes_a_turn, self._execution.watcher = self._owes_a_turn, False, None
        if self._execution.state is not DONE:
            waker = owner.waker()
            future = waker.loop.create_future()
            self._execution.watcher = sys.modules["asyncio"].current_task(waker.loop)
            self._execution.deliver(Watch(owner, functools.partial(waker.call, resolve, future)))
            return next(future.__await__())
        if owes_a_turn:
            return None
        if self._interruption is None:
            raise StopIteration(self._give())
        self._take()
        interruption, self._interruption = self._interruption, None
        raise interruption

    def throw(self, error: Any, value: Any = None, _: Any = None) -> Any:
        """Part of the coroutine protocol. It cancels the work, and raises `error` once that has stopped.

        `value` serves the protocol's older form, in which `error` is a class.
        """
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
        if current_owner() is not self._owner or self._is_consumed:
            return False
        self._is_consumed = True
        self._cancel(_cancelled())
        return True

    def _cancel(self, error: JidoError) -> None:
        try:
            self._execution.tell(Cancel(self._owner, error))
        except BaseException:
            # Ctrl-C. The cancel may have won and yet killed nothing, so that no other could.
            self._execution.recover()
            raise

    def _block(self, limit: float | None) -> bool:
        """Returns whether the execution has ended."""
        bell = Bell()
        self._execution.deliver(Watch(self._owner, bell.ring))
        try:
            self._execution.watcher = threading.get_ident()
            return rest(bell.hear, limit)
        finally:
            self._execution.watcher = None

    def _stop(self, error: JidoError) -> None:
        self._cancel(error)
        self._block(None)

    def _take(self) -> R_co:
        """The result, which is given once."""
        result: R_co = self._execution.result
        self._execution.result, self._is_consumed, self._owner.is_in_step = None, True, True
        return result

    def _give(self) -> R_co:
        """As `_take`, for an owner who wants the result. A kind of handle may raise in its place."""
        return self._take()

    def _require_owner(self) -> Owner:
        if current_owner() is not self._owner:
            raise self._owner.refusal()
        return self._owner

    def _require_unconsumed(self) -> None:
        if self._is_consumed:
            message = "this handle was already consumed by wait, await, handle_message or cancel"
            raise InvalidHandleError(message, {"reason": "consumed"})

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
    """Block until a call ends, and consume its handle.

    Args:
        handle: One that this thread made.
        timeout: Seconds to wait, after which the call is cancelled. `None` leaves that to its own `timeout`.

    Returns:
        The call's result. If the wait ran out, a failure with an `AsyncTimeoutError`.

    Raises:
        InvalidHandleError: It is no handle, is another thread's, or has been consumed.
        ConfigurationError: `timeout` is no number of seconds.
    """
    _require_handle(handle)
    limit = seconds("timeout", timeout)
    handle._require_unconsumed()
    if handle._execution.state is not DONE:
        try:
            if not handle._block(limit):
                handle._stop(AsyncTimeoutError(f"the wait ran out after {limit:g} s", {"timeout": limit}))
        except BaseException:
            handle._stop(_cancelled())
            handle._take()
            raise
    return handle._give()


def handle_message(handle: Handle[R], message: object) -> Done[R] | None:
    """Take a call's result when its `Notice` comes out of the `reply_to` mailbox. It never blocks.

    Args:
        handle: One that this thread made.
        message: Anything that the mailbox gave.

    Returns:
        `Done(result)` if `message` is this handle's `Notice`, which consumes the handle. `None` for any other
        message, and if the handle has been consumed.

    Raises:
        InvalidHandleError: It is no handle, or is another thread's.
    """
    _require_handle(handle)
    if type(message) is Notice and message.ref == handle.ref and handle.done() and not handle._is_consumed:
        return Done(handle._give())
    return None


def cancel(handle: Handle[Any]) -> None:
    """Kill a call's work, and return once it is dead. It may be repeated, and undoes nothing.

    Args:
        handle: One that this thread made. It is consumed.

    Raises:
        InvalidHandleError: It is no handle, or is another thread's.
    """
    _require_handle(handle)
    if not handle.done():
        handle._stop(_cancelled())
    handle._take()


def _require_handle(handle: Handle[Any]) -> None:
    if not isinstance(handle, Handle):
        message = f"expected the Handle that run_async returned, not {type(handle).__name__}"
        raise InvalidHandleError(message, {"reason": "not_a_handle"})
    handle._require_owner()


def _cancelled() -> JidoError:
    return ExecutionCancelledError("the execution was cancelled")


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
