"""Whom a ref reaches. A ref, a proxy or a tree does all that it does through one of these."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from jido_actors._action.context import current_context
from jido_actors._actors import failures
from jido_actors._actors.deadlocks import Wait, noting_task, waits
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.messages import ACTION, Attributes, Down, Message, attributes_of
from jido_actors._actors.quota import Release
from jido_actors._actors.seats import Party, Waiter, blocked_actor, call_party, here, may_hold_up_actor
from jido_actors._exec.mailbox import ReplyMailbox
from jido_actors._exec.owner import current_owner
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ActorError, ConfigurationError
from jido_actors.errors._foreign import as_error

if TYPE_CHECKING:
    import asyncio

NEED_TURN = frozenset({"stop"})  # The requests that an actor which is blocked holds up.


class Address:
    """By itself, it stands for an actor that is gone. Any thread may call any method.

    Beyond messages, it takes requests by name, which a method `do_<name>(future, *arguments)` serves. A
    request may come from another process, so that method checks its arguments.
    """

    ref: Any  # The one `ActorRef` that leads here.
    has_thread_here = False

    def __init__(self, urn: str, actor_class: type, name: str | None = None) -> None:
        self.actor_class = actor_class
        self.party = Party(urn, name or actor_class.__name__)
        self.stopped = threading.Event()

    def is_alive(self) -> bool:
        return False

    def qsize(self) -> int:
        """How many messages wait, if that is known here."""
        return 0

    def attributes_at_hand(self) -> Attributes | None:
        """In the actor itself, which could not answer a question about them."""
        actor = here.actor
        return attributes_of(actor) if actor is not None and actor.actor_urn == self.party.urn else None

    def send(self, message: Message, future: ActorFuture[Any] | None, release: Release | None = None) -> None:
        """With no future, it is a `tell`. Raises `ActorError` if it is refused.

        If not, `release` is called once the message is no longer held.
        """
        raise failures.unreachable(self.party.name)

    def ask(self, message: Message, future: ActorFuture[Any] | None = None) -> ActorFuture[Any]:
        future = future or ActorFuture(self)
        future.needs_turn, future.wants_outcome = True, message[0] == ACTION
        try:
            self.send(message, future)
        except ActorError as refusal:
            future.fail(refusal)
        return future

    def ask_and_wait(self, message: Message) -> Any:
        """With no time limit."""
        future: ActorFuture[Any] = ActorFuture(self)
        future.sender_waits = True
        try:
            value = self.ask(message, future).get()
        except BaseException as failure:
            if future.close_span is not None:
                future.close_span(as_error(failure))
            raise
        if future.close_span is not None:
            future.close_span(None)
        return value

    def request(self, name: str, *arguments: Any) -> ActorFuture[Any]:
        future: ActorFuture[Any] = ActorFuture(self)
        future.needs_turn = name in NEED_TURN
        serve: Callable[..., None] | None = getattr(self, f"do_{name}", None)
        try:
            if serve is None:
                raise self._cannot(name)
            serve(future, *arguments)
        except Exception as refusal:
            reraise_interruption(refusal)
            future.fail(refusal)
        return future

    def withdraw(self, future: ActorFuture[Any], then: Callable[[bool], object]) -> None:
        """Take back the message of that `ask`, and tell `then` whether it is sure never to begin."""
        then(False)

    # As the `Source` of its futures.

    def wait(self, future: ActorFuture[Any], timeout: float | None) -> None:
        if not future.needs_turn or timeout == 0:
            future.block(timeout)
            return
        if (actor := blocked_actor(False)) is not None:
            waiter = Waiter(actor)
        elif (context := current_context.get()) is not None:  # It may be an Action's thread.
            waiter = Waiter(call_party(context.execution_id), threading.get_ident())
        else:
            future.block(timeout)
            return
        with self._noting(waiter, future):
            future.block(timeout)

    def hurry(self, future: ActorFuture[Any]) -> None:
        pass

    def expect(self, future: ActorFuture[Any]) -> None:
        pass

    def awaiting(
        self, future: ActorFuture[Any], woken: asyncio.Future[None]
    ) -> AbstractContextManager[object]:
        if not (future.needs_turn and may_hold_up_actor()):
            return nullcontext()
        if (actor := blocked_actor(True)) is not None:
            return self._noting(Waiter(actor), future)
        return noting_task(self.begin_wait, future, woken)

    @contextmanager
    def _noting(self, waiter: Waiter, future: ActorFuture[Any]) -> Iterator[None]:
        try:
            reactor.call_soon(self.begin_wait, waiter, future)
            yield
        finally:
            reactor.call_soon(waits.end, waiter.party, future)

    def begin_wait(self, waiter: Waiter, future: ActorFuture[Any]) -> None:
        """On the reactor. `waits.end` must follow."""

        def on_cycle(error: ActorError) -> None:
            self.withdraw(future, lambda is_gone: future.fail(error.with_details(started=not is_gone)))

        needs_review = self.has_thread_here or not waiter.party.is_actor
        waits.begin(Wait(waiter, future, self.party, on_cycle, needs_review))

    # Requests.

    def do_stop(self, future: ActorFuture[Any], drain: float | None) -> None:
        future.succeed(False)

    def do_kill(self, future: ActorFuture[Any]) -> None:
        future.succeed()

    def do_cancel(self, future: ActorFuture[Any], timer: object) -> None:
        future.succeed()

    def do_status(self, future: ActorFuture[Any]) -> None:
        future.succeed({"is_alive": self.is_alive(), "pid": None, "restarts": 0})

    def do_monitor(self, future: ActorFuture[Any], mailbox: object) -> None:
        as_mailbox(mailbox).put(Down(self.ref, failures.unreachable(self.party.name), False, 0))
        future.succeed()

    def _cannot(self, request: str) -> Exception:
        return failures.unreachable(self.party.name)


def as_mailbox(mailbox: object) -> ReplyMailbox:
    try:
        return ReplyMailbox(mailbox, current_owner().waker)
    except ConfigurationError as refusal:
        raise ConfigurationError(
            refusal.message.replace("reply_to", "mailbox"), {"option": "mailbox"}
        ) from None
