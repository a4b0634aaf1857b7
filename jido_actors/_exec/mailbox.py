"""The owner's mailbox, and the messages that go into it."""

from __future__ import annotations

import functools
import queue
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import pykka

from jido_actors._loop.reactor import reactor
from jido_actors._pool.options import refusal
from jido_actors.errors import ConfigurationError

if TYPE_CHECKING:
    import asyncio

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Progress:
    """The message that a `reply_to` mailbox gets for each `context.emit`.

    Attributes:
        ref: The `ref` of the call's handle.
        value: What the Action emitted.
    """

    ref: int
    value: Any


@dataclass(frozen=True, slots=True)
class Notice:
    """The message that tells a `reply_to` mailbox that a call has ended. Give it to `handle_message`.

    Attributes:
        ref: The `ref` of the call's handle.
        monitor_ref: The `monitor_ref` of that handle.
    """

    ref: int
    monitor_ref: int


@dataclass(frozen=True, slots=True)
class Done(Generic[R_co]):
    """What `handle_message` gives for a call's own `Notice`. It is true even if `result` is not.

    Attributes:
        result: What `wait` would have given.
    """

    result: R_co

    def __bool__(self) -> Literal[True]:
        return True


class LoopWaker:
    """Runs callbacks on an event loop from any thread, and wakes the loop once for a burst of them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.due: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._is_woken = False

    def call(self, callback: Callable[[Any], object], argument: Any) -> None:
        self.due.append((callback, argument))
        if not self._is_woken:
            self._is_woken = True
            if reactor.is_current():  # It may have many more answers to hand, and the loop would cut in.
                reactor.call_soon(self._wake)
            else:
                self._wake()

    def _wake(self) -> None:
        try:
            self.loop.call_soon_threadsafe(self._run_due)
        except RuntimeError:  # The loop is closed.
            self._is_woken = False
            self.due.clear()

    def _run_due(self) -> None:
        self._is_woken = False
        for _ in range(len(self.due)):
            callback, argument = self.due.popleft()
            callback(argument)


class ReplyMailbox:
    """`put` never blocks and never raises, so the reactor may call it."""

    __slots__ = ("put", "unread")
    put: Callable[[Any], object]
    unread: Callable[[], int]

    def __init__(self, reply_to: Any, waker: Callable[[], LoopWaker]) -> None:
        asyncio = sys.modules.get("asyncio")
        if isinstance(reply_to, pykka.ActorRef):
            self.put = functools.partial(_tell, reply_to)
            self.unread = getattr(reply_to.actor_inbox, "qsize", int)
        elif isinstance(reply_to, (queue.Queue, queue.SimpleQueue)) and getattr(reply_to, "maxsize", 0) <= 0:
            self.put, self.unread = functools.partial(_put, reply_to), reply_to.qsize
        elif asyncio is not None and isinstance(reply_to, asyncio.Queue) and reply_to.maxsize <= 0:
            try:
                loop = waker()
            except RuntimeError:
                message = "reply_to is an asyncio.Queue, so the call must be made in its running event loop"
                raise ConfigurationError(message, {"option": "reply_to"}) from None
            self.put = functools.partial(loop.call, functools.partial(_put, reply_to))
            self.unread = lambda: reply_to.qsize() + len(loop.due)
        else:
            raise refusal(
                "reply_to", reply_to, "a pykka.ActorRef, or an unbounded queue.Queue or asyncio.Queue"
            )


def _tell(actor: pykka.ActorRef[Any], message: Any) -> None:
    try:
        actor.tell(message)
    except pykka.ActorDeadError:
        return


def _put(mailbox: Any, message: Any) -> None:
    try:
        mailbox.put_nowait(message)
    except Exception:  # It was shut down, or it sorts its items and cannot sort ours.
        return
