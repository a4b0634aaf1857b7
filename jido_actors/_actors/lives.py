"""Carries out the table in `states` for one actor: starting a life, ending it, and saying how it ended."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Protocol

from jido_actors._action.results import Err
from jido_actors._actors import events, failures, states
from jido_actors._actors.boundary import GuardedListener
from jido_actors._actors.mailbox import Letter, Mailbox
from jido_actors._actors.messages import END, Attributes
from jido_actors._actors.place import Launch, Life, Place
from jido_actors._actors.post import PostOffice
from jido_actors._actors.states import DYING, ENDING, MAKING, OPENING, RUNNING, TRANSITIONS
from jido_actors._actors.tenure import Tenure
from jido_actors._loop.reactor import Alarm, Loop
from jido_actors._loop.threads import borrow
from jido_actors._process import deaths
from jido_actors._wire import frames
from jido_actors._wire.codec import CodecError, decode
from jido_actors._wire.frames import Frame, FrameError
from jido_actors.errors import ActorError, JidoError

TIME_TO_HALT = 10.0  # What an actor has for its message in hand and `on_stop`, if a restart waits for it.
LEAST_FOR_ON_STOP = 1.0  # Seconds that `on_stop` has, however little of the drain is left.


class LivesListener(Protocol):
    def on_born(self) -> None: ...
    def on_ended(self, error: ActorError | None, has_backlog: bool) -> None: ...
    def on_internal_error(self, failure: Exception) -> None: ...


class Lives:
    """It lives on the reactor. Call `kill` and `end` through `post.at_home`."""

    def __init__(
        self,
        loop: Loop,
        name: str,
        place: Place,
        mailbox: Mailbox,
        call_timeout: float | None,
        owner: LivesListener,
    ) -> None:
        self.state = states.DOWN
        self.life: Life | None = None
        self.attributes: Attributes = {}
        self.is_closing = False  # It ends for good, once it has handled what was sent.
        self.on_over: list[Callable[[], object]] = []  # Called when the present life has ended.
        self.post = PostOffice(loop, mailbox, place.rule, self._on_overdue)
        self.recall, self.on_lull = self.post.want_back, self.post.advance
        self._loop, self._name, self._place, self._owner = loop, name, place, owner
        self._call_timeout = call_timeout
        self._guard = GuardedListener(self, owner.on_internal_error)
        self._tenure: Tenure | None = None
        self._end_payload = place.pack((END,))
        # These are about the present life.
        self._is_born = self.has_opened = False
        self._verdict: ActorError | None = None  # Why it was killed.
        self._begun: list[Letter] = []
        self._start_alarm: Alarm | None = None
        self._end_alarm: Alarm | None = None
        self._close_span: events.Closer | None = None

    def start(self, launch: Launch, tenure: Tenure, metadata: dict[str, object]) -> None:
        self.state = TRANSITIONS[self.state, states.START]
        self._tenure, self._verdict, self._end_alarm = tenure, None, None
        self._is_born = self.has_opened = False
        self._close_span = contextvars.Context().run(events.open_life, metadata)
        self.life = launch(self._guard, tenure)
        if (limit := self._place.start_timeout) is not None:
            kill = functools.partial(self.kill, failures.slow_start(self._name, limit))
            self._start_alarm = self._loop.call_at(self._loop.now() + limit, kill)

    def kill(self, verdict: ActorError) -> None:
        was, self.state = self.state, TRANSITIONS[self.state, states.KILL]
        if self.state is not was:
            assert self.life is not None
            self._verdict = verdict
            self.post.close()
            self.life.kill(wants_stack="timeout" in verdict.details)
        self._hurry(0.0)

    def end(self, at_once: bool) -> None:
        """Have it run `on_stop` and end: after the messages that wait, or `at_once` after those in hand."""
        letter = Letter(self._end_payload)
        letter.is_end = True
        if at_once:
            self.post.take_back()
            self.post.mailbox.put_first(letter)
        else:
            self.post.mailbox.put(letter)

    def dispose(self) -> None:
        self.state = TRANSITIONS[self.state, states.DISPOSE]

    def break_down(self, error: ActorError) -> None:
        """After an internal error, in whatever state."""
        life, self.life, self.state, self._guard.is_deaf = self.life, None, states.GONE, True
        was_lent = self.post.loan is not None
        self.post.break_down(error)
        self.post.refuse(self._begun, error.with_details(started=True))
        _cancel(self._start_alarm)
        _cancel(self._end_alarm)
        if self._close_span is not None:
            self._close_span(error)
        if self._tenure is not None:
            self._tenure.close(0.0, bool)
        if life is not None:
            if was_lent:
                life.end_loan()
            life.kill(wants_stack=False)

    def end_by(self, deadline: float | None) -> None:
        alarm = self._end_alarm
        if deadline is not None and self.life is not None and (alarm is None or deadline < alarm.when):
            self._set_end_alarm(deadline, self._on_drained)
        elif deadline is not None:
            self._hurry(max(deadline - self._loop.now(), 0.0))

    def _hurry(self, drain: float) -> None:
        """A life that is over may be waiting for the actors that it started."""
        if self.state is ENDING and self._tenure is not None:
            self._tenure.close(drain, bool)

    # As a `LifeListener`.

    def on_frame(self, frame: Frame, done: Callable[[], object]) -> None:
        if frame.kind not in (frames.BORN, frames.OPEN):
            self.post.on_frame(frame, done)
            return
        input = states.BORN if frame.kind == frames.BORN else states.OPEN
        if (self.state, input) not in TRANSITIONS:
            raise FrameError("it announced its start out of turn")
        if input is states.BORN:
            self.attributes = _attributes(frame.payload)
        self.state = TRANSITIONS[self.state, input]
        if self.state is OPENING:
            self._is_born = True
            self._owner.on_born()
        elif self.state is RUNNING:
            assert self.life is not None
            _cancel(self._start_alarm)
            self.has_opened = True
            self.post.open(self.life)

    def on_exit(self) -> None:
        self.state, self.life = TRANSITIONS[self.state, states.EXIT], None
        self._begun = self.post.end_life()
        _cancel(self._start_alarm)
        _cancel(self._end_alarm)

    def on_end(self, cause: JidoError | Frame | None, was_raised: bool) -> None:
        if isinstance(cause, Frame):
            borrow(functools.partial(self._read_failure, cause))
            return
        error = self._verdict
        if error is not None and cause is not None and "timeout" in error.details:
            error.__cause__ = cause.__cause__  # Where it was.
        elif error is None and cause is not None:
            error = failures.raised(self._name, cause, self._is_born) if was_raised else failures.died(cause)
        if error is not None:
            drain: float | None = 0.0
        elif self._end_alarm is not None:
            drain = max(self._end_alarm.when - self._loop.now(), 0.0)
        else:  # Those that it started may be asking its next life, which waits for their end.
            drain = None if self.is_closing else TIME_TO_HALT
        assert self._tenure is not None
        self._tenure.close(drain, functools.partial(self._guard.call, self._report, error))

    def _read_failure(self, frame: Frame) -> None:
        """Off the reactor, since it may run user code."""
        error = deaths.broke_protocol(self._name, None, None, "it sent a malformed error")
        try:
            if isinstance(outcome := self._place.rule.outcome(frame), Err):
                error = outcome.error
        finally:
            self._loop.call_soon(self._guard.on_end, error, True)

    def _report(self, error: ActorError | None) -> None:
        self.state = TRANSITIONS[self.state, states.ENDED]
        begun, callbacks, self.on_over = self._begun, self.on_over, []
        has_backlog = self.post.mailbox.withdraw_ends()
        if self._close_span is not None:
            self._close_span(error)
            self._close_span = None
        # First, so that whoever hears of the failure finds the actor gone, or on its way back.
        self._owner.on_ended(error, has_backlog)
        self._begun = []  # Only now, so that `break_down` would find them.
        self.post.refuse(begun, (error or failures.stopped(self._name)).with_details(started=True))
        for then in callbacks:
            then()

    # Time limits.

    def _on_overdue(self) -> None:
        self.kill(failures.overran(self._name, self._call_timeout or 0.0))

    def _on_drained(self) -> None:
        if self.life is not None:
            self.life.poll()
        self.post.take_back()
        is_busy = any(not letter.is_end for letter in self.post.mailbox.sent.values())
        if self.state in (MAKING, OPENING) or is_busy:
            self.kill(failures.out_of_time(self._name))
        elif self.state not in (DYING, ENDING):
            self.end(at_once=True)
            self._set_end_alarm(
                self._loop.now() + LEAST_FOR_ON_STOP, lambda: self.kill(failures.out_of_time(self._name))
            )

    def _set_end_alarm(self, when: float, act: Callable[[], object]) -> None:
        life = self.life

        def act_in_same_life() -> None:
            if self.life is life:
                act()

        _cancel(self._end_alarm)
        self._end_alarm = self._loop.call_at(when, lambda: self.post.at_home(act_in_same_life))


def _cancel(alarm: Alarm | None) -> None:
    if alarm is not None:
        alarm.cancel()


def _attributes(payload: bytes) -> Attributes:
    try:
        rows = decode(payload, unknown="refuse")
        return {tuple(map(str.__str__, path)): (bool(a), bool(b)) for path, a, b in rows}
    except (CodecError, TypeError, ValueError):
        raise FrameError("it sent a malformed list of attributes") from None
