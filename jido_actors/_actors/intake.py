"""Where a message for an actor of this process is refused, or becomes a letter. Any thread may use it."""

from __future__ import annotations

import functools
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.context import current_context
from jido_actors._actors import events, failures, messages
from jido_actors._actors.address import Address
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.mailbox import Letter
from jido_actors._actors.messages import RECEIVE, UNTRUSTED, Down, Message
from jido_actors._actors.place import Place
from jido_actors._actors.post import PostOffice
from jido_actors._actors.quota import Release
from jido_actors._actors.tenure import current_tenure
from jido_actors._exec.mailbox import Notice
from jido_actors.errors import ActorError, JidoError
from jido_actors.telemetry._subscriptions import registry


class Intake:
    def __init__(self, address: Address, place: Place, post: PostOffice, max_queued: int) -> None:
        self.refusal: ActorError | None = None  # Once this is set, senders are refused.
        self._address, self._place, self._post, self._max_queued = address, place, post, max_queued
        self._actions: dict[str, Action[..., Any]] = {}

    def close(self) -> None:
        """It is being stopped."""
        self.refusal = self.refusal or failures.stopped(self._address.party.name)

    def require_open(self, wants_reply: bool) -> None:
        """An actor that keeps itself going with `tell`s or timers must not fail for being stopped."""
        if (refusal := self.refusal) is not None:
            tenure = current_tenure.get()
            is_own = tenure is not None and tenure.party is self._address.party
            if wants_reply or not (is_own and self._address.is_alive()):
                raise refusal.with_details()

    def send(self, message: Message, future: ActorFuture[Any] | None, release: Release | None = None) -> None:
        """As `Address.send`."""
        if self.refusal is not None:
            self.require_open(future is not None)
        if self._post.has_at_least(self._max_queued) and not _is_notice(message):
            raise failures.overloaded(self._address.party.name, self._max_queued)
        letter = Letter(self._place.pack(message), future)
        if message[0] == UNTRUSTED:
            letter.is_untrusted = True
        if (context := current_context.get()) is not None:
            letter.ids = messages.ids_of(context)
        if registry.subscriptions:
            events.follow(letter, self._address, message)
        if release is not None:
            letter.on_end = functools.partial(_release, release, letter.on_end)
        if future is not None:
            future.letter = letter
            if future.wants_outcome:
                letter.deadline = message[-1]
                if self._place.is_sandbox:
                    future.as_declared = functools.partial(self._as_declared, message[1])
        self._post.put(letter)

    def _as_declared(self, method: str, value: Any) -> Any:
        """A sandbox's own check proves nothing, and its classes leave as plain data."""
        from jido_actors._sandbox.unconverted import as_declared

        if method not in self._actions:
            self._actions[method] = self._address.ref.action(method)
        return as_declared(self._actions[method], value)


def _is_notice(message: Message) -> bool:
    """The runtime's own notices are few, and nobody could send one again."""
    return message[0] == RECEIVE and type(message[1]) in (Notice, Down)


def _release(release: Release, on_end: events.Closer | None, error: JidoError | None) -> None:
    release()
    if on_end is not None:
        on_end(error)
