"""Whoever listens to one execution: telemetry handlers, the `reply_to` mailbox, and a workflow's stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from jido_actors._exec.mailbox import Notice, Progress, ReplyMailbox
from jido_actors._loop.reactor import Loop
from jido_actors._machine import Close, ItemSpans, Mark, Open, Post, Report, Span
from jido_actors._pool.backend import Ended
from jido_actors._pool.logs import log_relay
from jido_actors._wire.frames import OVERHEAD
from jido_actors.errors import ActionExecutionError
from jido_actors.telemetry._delivery import WINDOW, Delivery
from jido_actors.telemetry._footprint import footprint
from jido_actors.telemetry._tracker import Tracker

MOST_UNREAD_PROGRESS = 128 << 20


class Feed(Protocol):
    """What a stream has yet to give its reader. It loses nothing, so a full one holds the execution back."""

    def put(self, item: object, size: int) -> None: ...

    def is_full(self, wake: Callable[[], object]) -> bool:
        """If it is, `wake` is called once it has room."""


class Audience:
    """It is for the thread that drives the execution, and then for the one that ends it."""

    __slots__ = ("_progress_bytes", "_progress_count", "feed", "mailbox", "ref", "tracker")

    def __init__(
        self,
        tracker: Tracker | None,
        mailbox: ReplyMailbox | None = None,
        feed: Feed | None = None,
        ref: int = 0,
    ) -> None:
        self.tracker = tracker
        self.mailbox = mailbox
        self.feed = feed
        self.ref = ref  # That of the handle, in the mailbox's messages.
        self._progress_count = 0
        self._progress_bytes = 0

    def hear(self, command: Open | Close | Mark | Report | Post, size: int) -> None:
        """`size` is that of the reply or progress that led to the command, as it travelled."""
        if isinstance(command, (Report, Post)):
            message = Progress(self.ref, command.value) if isinstance(command, Report) else command.message
            if self.mailbox is not None:
                if isinstance(command, Report):  # `wants_progress` has counted `size`.
                    self._progress_bytes += max(footprint(command.value) - size, 0)
                self.mailbox.put(message)
            if self.feed is not None and isinstance(command, Post):
                self.feed.put(message, max(size, footprint(message)))
        elif self.tracker is None:
            return
        elif isinstance(command, Open):
            self.tracker.open(command.span)
        elif isinstance(command, Close):
            self.tracker.close(command, size if command.error is not None else 0)
        else:
            self.tracker.mark(command, size and max(size, footprint(command.metadata)))

    def wants_progress(self, size: int) -> bool:
        """Raises `JidoError` if too much lies unread. A queue does not say how large its items are."""
        if self.mailbox is None:
            return self.tracker is not None
        self._progress_count += 1
        self._progress_bytes += size + OVERHEAD
        if self._progress_bytes > MOST_UNREAD_PROGRESS:
            unread = min(self.mailbox.unread(), self._progress_count)
            if unread * self._progress_bytes / self._progress_count > MOST_UNREAD_PROGRESS:
                message = (
                    f"the Action was killed, since {unread} of its progress messages lie unread in reply_to"
                )
                raise ActionExecutionError(message, {"reason": "protocol"})
        return True

    def flush(self, loop: Loop, has_logged: bool, then: Callable[[], object]) -> None:
        """Call `then` once the handlers have caught up, or when their time is over."""
        delivery = None if self.tracker is None else self.tracker.delivery
        if delivery is None and not has_logged:
            then()
        elif has_logged:
            log_relay.put(b"", _Window(loop, delivery, then).await_events)
        else:
            _Window(loop, delivery, then).await_events()

    def abandon_handlers(self) -> None:
        if self.tracker is not None and self.tracker.delivery is not None:
            self.tracker.delivery.abandon()

    def notify(self) -> None:
        if self.mailbox is not None:
            self.mailbox.put(Notice(self.ref, self.ref + 1))


NOBODY = Audience(None)  # Nothing in it changes, so executions share it.


def note_end(span: Span, supervisor: str, ended: Ended) -> None:
    """Give a call's span the facts that no machine has."""
    span.supervisor, span.began = supervisor, ended.began
    if type(span) is ItemSpans:
        span.started = len(ended.replies) + (ended.failure is not None and ended.has_started)
        span.running_times = [reply.hint / 1e6 for reply in ended.replies]


class _Window:
    """First the logs, then the events. `then` may be called twice, if the alarm races with the handlers."""

    __slots__ = ("_alarm", "_delivery", "_due", "_then")

    def __init__(self, loop: Loop, delivery: Delivery | None, then: Callable[[], object]) -> None:
        self._delivery = delivery
        self._then = then
        self._due = loop.now() + WINDOW
        self._alarm = loop.call_at(self._due, self._on_alarm)

    def await_events(self) -> None:
        if self._delivery is None or not self._delivery.flush(self._shut):
            self._shut()

    def _shut(self) -> None:
        self._alarm.cancel()
        self._then()

    def _on_alarm(self) -> None:
        if self._delivery is not None:
            self._delivery.start()
            self._delivery.judge(WINDOW, self._due)
        self._then()
