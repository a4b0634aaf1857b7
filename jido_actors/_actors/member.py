"""What an actor's cell and a tree's branch have in common: a place in a tree, monitors, and a final end."""

from __future__ import annotations

import functools
import logging
import os
import uuid
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import pykka

from jido_actors._actors import failures
from jido_actors._actors.address import Address, as_mailbox
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.messages import Down
from jido_actors._actors.ref import ActorRef
from jido_actors._actors.seats import Party
from jido_actors._actors.supervision import End, Restart
from jido_actors._exec.mailbox import ReplyMailbox
from jido_actors._loop.reactor import ErrorBoundary
from jido_actors._loop.threads import log_warning
from jido_actors._pool.options import seconds
from jido_actors.errors import ActorError, InvalidInputError

logger = logging.getLogger("jido_actors")


class ChildInfo(NamedTuple):
    """One child of a tree, as it is now.

    Attributes:
        name: Its name, or `None`.
        status: `"starting"`, `"running"`, `"restarting"` or `"stopping"`.
        pid: The id of its process. `None` for a tree, and between lives.
        restarts: How many times it has been started again.
        queued: How many messages wait for it, or for the actors below it.
        memory: Bytes of its process and that one's descendants, where the system can tell.
        ref: Its ref, or the `Tree`.
    """

    name: str | None
    status: str
    pid: int | None
    restarts: int
    queued: int
    memory: int | None
    ref: Any


class TreeParent(Protocol):
    is_final: bool  # It is stopping for good.

    def on_started(self, member: Member) -> None: ...

    def end_when_empty(self) -> None: ...

    def allows_restart(self) -> bool:
        """Counts one that a member makes by itself, in the middle of a stop."""

    def halting_before(self, member: Member) -> list[Party]:
        """The actors that must stop before `member` can be started again."""

    def on_ended(self, member: Member, end: End, error: ActorError | None) -> None:
        """The member is then told `keep` or `dispose`, though perhaps not at once."""


class Member(Address):
    """All but the methods of `Address` are for the reactor."""

    _living: ClassVar[weakref.WeakSet[Member]] = weakref.WeakSet()

    def __init__(self, actor_class: type, name: str | None, restart: Restart) -> None:
        super().__init__(uuid.uuid4().urn, actor_class, name)
        self._loop = ErrorBoundary(self.on_internal_error)
        self._requests: dict[ActorFuture[Any], None] = {}  # Those that are not settled.
        self._breakdown: ActorError | None = None
        self.name, self.restart = name, restart
        self.parent: TreeParent | None = None
        self.handle: Any = ActorRef(self)  # What users know it by.
        self.lives = 0
        self.error: ActorError | None = None  # Why its last life ended.
        self._is_forked = False
        self._has_news = False  # A life has ended, and its monitors have yet to hear.
        self._monitors: dict[object, ReplyMailbox] = {}  # By the ref or queue that was given.
        self._on_gone: list[Callable[[], object]] = []
        self._living.add(self)

    def start(self) -> None:
        raise NotImplementedError

    def stop(self, is_final: bool, deadline: float | None) -> None:
        """It may be repeated, with an earlier deadline."""
        raise NotImplementedError

    def keep(self) -> None:
        """It will be started again."""
        raise NotImplementedError

    def dispose(self, error: ActorError | None) -> None:
        """It has ended for good. `error` is its tree's."""
        raise NotImplementedError

    def info(self) -> Callable[[], ChildInfo]:
        """Call the result off the reactor, since it measures memory."""
        raise NotImplementedError

    def actors(self) -> list[Party]:
        """Itself, or all that are below it."""
        return [self.party]

    def is_alive(self) -> bool:
        return not (self._is_forked or self.stopped.is_set())

    def request(self, name: str, *arguments: Any) -> ActorFuture[Any]:
        future = super().request(name, *arguments)
        if not future.is_settled:
            self._requests[future] = None
            future._add_callback(functools.partial(self._requests.pop, future, None))
            if self._breakdown is not None:  # It came too late to be failed with the rest.
                self._loop.call_soon(future.fail, self._breakdown.with_details())
        return future

    def on_internal_error(self, failure: Exception) -> None:
        """No state in its tree can be trusted now. So all of that tree is killed, and everybody is told."""
        root = self
        while isinstance(root.parent, Member):
            root = root.parent
        for member in (root, self):
            member.break_down(failure)

    def break_down(self, failure: Exception) -> None:
        if self._breakdown is not None:
            return
        self._breakdown = error = failures.broken(self.party.name, failure)
        try:
            if not self.stopped.is_set():
                self.error, self.parent, dropped = error, None, 0
                self.stopped.set()  # First, so that whoever hears of it finds it gone.
                try:
                    dropped = self._drop_everything(error)
                finally:
                    self._finish(dropped)
        except Exception:
            logger.exception("internal error in an actor's host")
        for future in self._requests.copy():
            future.fail(error.with_details())

    def _drop_everything(self, error: ActorError) -> int:
        """Returns how many `tell`s were lost."""
        raise NotImplementedError

    def when_gone(self, then: Callable[[], object]) -> None:
        if self.stopped.is_set():
            then()
        else:
            self._on_gone.append(then)

    def stop_within(self, drain: float | None, then: Callable[[], object]) -> None:
        self.when_gone(then)
        if not self.stopped.is_set():
            self.stop(True, None if drain is None else self._loop.now() + drain)

    def do_stop(self, future: ActorFuture[Any], drain: float | None) -> None:
        drain = seconds("drain", drain)
        self._post(lambda: self.stop_within(drain, functools.partial(future.succeed, self.is_alive())))

    def do_monitor(self, future: ActorFuture[Any], mailbox: object) -> None:
        self._post(self._add_monitor, mailbox, as_mailbox(mailbox), future)

    def _add_monitor(self, given: object, mailbox: ReplyMailbox, future: ActorFuture[Any]) -> None:
        if self.stopped.is_set():
            self._tell(mailbox)
        else:
            self._monitors = {key: each for key, each in self._monitors.items() if not _has_ended(key)}
            self._monitors[given] = mailbox  # Once, though each life of a watcher may ask for it.
        future.succeed()

    def _post(self, act: Callable[..., object], *arguments: object) -> None:
        if self._is_forked:
            raise failures.forked(self.party.name)
        self._loop.call_soon(act, *arguments)

    def _tell_monitors(self, restarting: bool, dropped: int) -> None:
        self._has_news = False
        self._last_news = Down(self.handle, self.error, restarting, dropped)
        for mailbox in self._monitors.values():
            self._tell(mailbox)

    def _tell(self, mailbox: ReplyMailbox) -> None:
        try:
            mailbox.put(self._last_news)
        except InvalidInputError as failure:  # A watcher's trouble must not hold up the end.
            log_warning("a monitor of %s could not be told of its end: %s", self.party.name, failure.message)

    def _finish(self, dropped: int) -> None:
        self.stopped.set()
        self._tell_monitors(False, dropped)
        callbacks, self._on_gone, self._monitors, self.parent = self._on_gone, [], {}, None
        for then in callbacks:
            then()

    def after_fork(self) -> None:
        self._is_forked = True


def _has_ended(watcher: object) -> bool:
    return isinstance(watcher, pykka.ActorRef) and watcher.actor_stopped.is_set()


def _after_fork() -> None:
    for member in Member._living:
        member.after_fork()


os.register_at_fork(after_in_child=_after_fork)
