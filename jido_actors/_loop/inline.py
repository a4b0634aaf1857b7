"""A pykka actor with no thread: whoever delivers a message runs its handler."""

from __future__ import annotations

import logging
import os
import threading
from typing import Any, Self

import pykka
from pykka import messages

from jido_actors._loop.interrupts import synchronized

logger = logging.getLogger("jido_actors")


class InlineActor(pykka.Actor):
    """Handles one message at a time. A handler only changes state: it never waits or runs user code.

    It stays out of pykka's registry, where leaving takes linear time and `stop_all` would reach it. What
    pykka needs for an `ActorRef` is made only if somebody asks for one.
    """

    def __init__(self) -> None:
        # Re-entrant, because a signal handler may send a message in the middle of another.
        self._lock = threading.RLock()
        self._ref: pykka.ActorRef[Any] | None = None
        self._is_stopped = False

    @synchronized
    def deliver(self, message: Any) -> Any:
        """Handle `message` on this thread, and return the answer."""
        return self.on_receive(message)

    def on_killed(self) -> None:
        """Somebody stopped this actor through its `ActorRef`."""

    def retire(self) -> None:
        """Stop, with the work done."""
        self._is_stopped = True  # First, so that a ref which is made meanwhile is seen here or sees this.
        if self._ref is not None:
            self.actor_stopped.set()

    @property
    @synchronized
    def actor_ref(self) -> pykka.ActorRef[Self]:
        if self._ref is None:
            self.actor_urn = f"urn:jido:{os.urandom(16).hex()}"
            self.actor_inbox = _Inbox(self)
            self.actor_stopped = threading.Event()
            self._ref = pykka.ActorRef(self)
            if self._is_stopped:
                self.actor_stopped.set()
        return self._ref

    def _handle_receive(self, message: Any) -> Any:
        """A message that came through the `ActorRef`."""
        if self._is_stopped:  # pykka's own check races with the stop, and would leave an `ask` unanswered.
            raise pykka.ActorDeadError(f"{self} has stopped")
        if isinstance(message, messages._ActorStop):
            self.retire()
            return self.on_killed()
        raise TypeError(f"{self} takes no messages through its ActorRef, since they name no sender")

    @staticmethod
    def _create_actor_inbox() -> Any:
        raise NotImplementedError("an inline actor's inbox is made with its ActorRef")

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return pykka.ThreadingFuture()

    def _start_actor_loop(self) -> None:
        """There is no loop."""


class _Inbox:
    """Always empty, since a message is handled as it is put in."""

    def __init__(self, actor: InlineActor) -> None:
        self._actor = actor

    def put(self, envelope: Any, /) -> None:
        try:
            answer = self._actor._handle_receive(envelope.message)
        except Exception as refusal:
            if envelope.reply_to is None:
                logger.warning("%s refused a message: %s", self._actor, refusal)
            else:
                envelope.reply_to.set_exception()
        else:
            if envelope.reply_to is not None:
                envelope.reply_to.set(answer)

    def get(self) -> Any:
        raise LookupError("an inline actor's inbox is always empty")

    def empty(self) -> bool:
        return True
