"""One actor's post, from a sender's thread to the actor's `Life`, and the answers back.

Senders only append to `inbox`, and wake the reactor once for a burst. The reactor moves the letters to the
`Mailbox` and writes them in bunches. The one exception is a `Loan`.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from jido_actors._action.results import Err, Ok
from jido_actors._actors import failures
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.lending import QUICK, TERM, Loan
from jido_actors._actors.mailbox import Letter, Mailbox
from jido_actors._actors.place import FIRST_LETTER, Life
from jido_actors._actors.replies import Rule
from jido_actors._loop.reactor import Alarm, Loop, reactor
from jido_actors._loop.threads import borrow, log_warning
from jido_actors._wire import frames
from jido_actors._wire.frames import Frame, FrameError
from jido_actors.errors import ActorError, JidoError
from jido_actors.errors._foreign import as_error

_BURST = 256
_MOST_MOVED = 4096  # In one turn of the reactor, so that a flood holds up no other actor.


class PostOffice:
    """`on_overdue` is told when a letter has had its `call_timeout`. It lives on the reactor."""

    def __init__(self, loop: Loop, mailbox: Mailbox, rule: Rule, on_overdue: Callable[[], object]) -> None:
        self.mailbox = mailbox
        self.inbox: deque[Letter] = deque()
        self.loan: Loan | None = None
        self.refusal: ActorError | None = None  # Once set, what still arrives is refused with it.
        self._loop, self._rule, self._on_overdue = loop, rule, on_overdue
        self._life: Life | None = None
        self._is_open = False
        self._is_due = False  # The reactor has been asked to look at the inbox.
        self._wants_loan = False  # Callers set it, as a hint.
        self._sent_at = 0.0  # When a letter was last written.
        self._is_quick = False  # The last letter was alone, and was answered at once.
        self._answered = 0  # Since the actor was last idle.
        self._deferred: list[Callable[[], object]] = []  # Until the loan is back.
        self._alarm: Alarm | None = None

    def put(self, letter: Letter) -> None:
        """On any thread."""
        loan = self.loan
        if loan and letter.future and not (letter.on_end or self.inbox) and loan.send(letter):
            return
        try:
            self.inbox.append(letter)
            if not self._is_due:
                self._is_due = True
                self._loop.call_soon(self._on_due)
        except BaseException:  # After Ctrl-C, other senders would count on a wake-up that was never sent.
            self._loop.call_soon(self._on_due)
            raise
        if (
            len(self.inbox) == _BURST
        ):  # This thread is keeping the reactor from the GIL, and so the actor idle.
            reactor.give_way()

    def fetch(self, future: ActorFuture[Any], may_block: bool) -> None:
        """On a thread that wants the reply: it reads that itself, or asks for a loan for the next time."""
        if (loan := self.loan) is not None:
            loan.finish(future, may_block)
        if not future.is_settled:  # An event loop cannot wait for a slow answer, so it has no use for a loan.
            self._wants_loan = future.needs_turn and (may_block or (self._is_quick and loan is None))

    def count(self) -> int:
        """How many letters wait. Off the reactor, those that it is moving may be counted twice."""
        return len(self.inbox) + self.mailbox.queued

    def has_at_least(self, number: int) -> bool:
        """On any thread. A yes is checked on the reactor."""
        if len(self.inbox) + len(self.mailbox.waiting) + len(self.mailbox.sent) < number:
            return False
        if (count := self.count()) < number or reactor.is_current():
            return count >= number
        exact: ActorFuture[int] = ActorFuture()
        reactor.call_soon(exact.follow, self.count)
        return exact.get() >= number

    def at_home(self, act: Callable[[], object]) -> None:
        """Act once the connection is the reactor's, and all that was sent before is in the mailbox."""
        if self._deferred or not self.recall():
            self._deferred.append(functools.partial(self.at_home, act))
        else:
            self._collect(len(self.inbox))
            act()
            self.advance()

    def open(self, life: Life) -> None:
        self._life, self._is_open = life, True
        self.mailbox.open(FIRST_LETTER, life.window)

    def close(self) -> None:
        """Let nothing more begin in this life."""
        self.take_back()
        self.mailbox.close()
        self._is_open = False

    def end_life(self) -> list[Letter]:
        """Returns the letters that it had begun."""
        self.close()
        self._life = None
        if self._alarm is not None:
            self._alarm.cancel()
        self._collect(len(self.inbox))
        return self.mailbox.take_begun()

    def take_back(self) -> None:
        if self._life is not None:
            self.mailbox.take_back(self._life.take_back())

    def withdraw(self, letter: Letter) -> bool:
        """Returns whether it had not begun."""
        if self.mailbox.is_sent(letter):
            self.take_back()
        return self.mailbox.withdraw(letter)

    def advance(self) -> None:
        life, mailbox = self._life, self.mailbox
        if life is None or not self._is_open or self.loan is not None:
            return
        now = self._loop.now()
        if letters := mailbox.dispatch(now):
            self._sent_at = now
            life.send(letters)
        if mailbox.sent:
            self._watch()
        elif not self.inbox:
            is_alone, self._answered = self._answered == 1, 0
            self._is_quick = is_alone and now - self._sent_at < QUICK
            if not (is_alone and self._wants_loan and self._lend(life)):
                life.rest()

    def on_frame(self, frame: Frame, done: Callable[[], object]) -> None:
        if frame.kind == frames.PROGRESS:
            letter = self.mailbox.sent.get(frame.number)
            if letter is None or letter.future is None or letter.future.on_progress is None:
                done()
            else:
                letter.future.on_progress(frame.payload, self._rule, done)
            return
        if (letter := self.mailbox.answer(frame.number)) is None:
            raise FrameError("it answered a message that it was not handling")
        self._answered += 1
        try:
            self._pass_on(letter, frame)
        except Exception:
            self.mailbox.sent[letter.number] = letter  # For `break_down` to find.
            raise

    def _pass_on(self, letter: Letter, frame: Frame) -> None:
        if letter.on_end is not None and frame.kind == frames.FAILURE:
            if letter.future is not None:  # The actor's next wait must not seem to close a cycle with this.
                letter.future.needs_turn = False
            borrow(functools.partial(self._report_failure, letter, frame))
            return
        if letter.on_end is not None:
            letter.on_end(None)
        if letter.future is not None:
            self._settle(letter.future, frame)

    @staticmethod
    def refuse(letters: Iterable[Letter], error: JidoError) -> int:
        """Returns how many of them were `tell`s, whose senders will not hear of it."""
        lost = 0
        for letter in letters:
            if letter.on_end is not None:
                letter.on_end(error)
            if letter.future is not None:
                letter.future.fail(error.with_details())  # Each raise writes a traceback to its own.
            elif not (letter.is_end or letter.is_tick):
                lost += 1
        return lost

    def break_down(self, error: ActorError) -> None:
        """Fail every letter, wherever it is, and all that come later."""
        self.refusal, self._is_open = error, False
        begun = self.mailbox.take_begun()
        if (loan := self.loan) is not None:
            loan.recall()
            begun += filter(None, [loan.letter])
        self._life = self.loan = None
        self._deferred.clear()
        self.refuse(begun, error.with_details(started=True))
        self.want_back()  # A sender may be counting on a turn that failed.

    def refuse_waiting(self, error: JidoError) -> int:
        late = [self.inbox.popleft() for _ in range(len(self.inbox))]
        return self.refuse([*self.mailbox.take_waiting(), *late], error)

    def _on_due(self) -> None:
        if self.recall():  # If not, this is called again when the loan is back.
            self._is_due = False
            self._collect(_MOST_MOVED)
            if self.inbox:
                self._is_due = True
                self._loop.call_soon(self._on_due)
            self.advance()

    def _collect(self, most: int) -> None:
        for _ in range(min(most, len(self.inbox))):
            self.mailbox.put(self.inbox[0])  # Before it leaves the inbox, so that no count misses it.
            self.inbox.popleft()
        if self.refusal is not None and (lost := self.refuse(self.mailbox.take_waiting(), self.refusal)):
            log_warning("%d messages came just too late, and were lost: %s", lost, self.refusal.message)

    # Replies.

    def _settle(self, future: ActorFuture[Any], frame: Frame) -> None:
        if future.wants_outcome:
            is_plain = future.as_declared is None and self._rule.is_plain(frame)
            future.settle(functools.partial(self._outcome, future, frame), is_plain)
        else:
            future.settle(functools.partial(self._value, frame), self._rule.is_plain(frame))

    def _outcome(self, future: ActorFuture[Any], frame: Frame) -> Ok[Any] | Err:
        outcome = self._rule.outcome(frame)
        if future.as_declared is None or isinstance(outcome, Err):
            return outcome
        try:
            return Ok(future.as_declared(outcome.value), outcome.extras)
        except Exception as failure:
            return Err(as_error(failure))

    def _value(self, frame: Frame) -> Any:
        outcome = self._rule.outcome(frame)
        if isinstance(outcome, Err):
            raise failures.as_raised(outcome.error)
        return outcome.value

    def _report_failure(self, letter: Letter, frame: Frame) -> None:
        """Off the reactor, since reading an error may run user code."""
        outcome = self._rule.outcome(frame)
        assert letter.on_end is not None
        letter.on_end(outcome.error if isinstance(outcome, Err) else None)
        if letter.future is not None:
            self._settle(letter.future, frame)

    # Time limits.

    def _watch(self) -> None:
        """Deadlines only move later, so an alarm that is set already will do."""
        deadline, alarm = self.mailbox.deadline(), self._alarm
        if deadline is not None and (alarm is None or alarm.callback is None):
            self._alarm = self._loop.call_at(deadline, lambda: self.at_home(self._on_alarm))

    def _on_alarm(self) -> None:
        if self._life is not None:
            self._life.poll()  # The delay may have been the host's own.
        deadline = self.mailbox.deadline()
        if self._is_open and deadline is not None and deadline <= self._loop.now():
            self._on_overdue()

    # Loans.

    def _lend(self, life: Life) -> bool:
        self._wants_loan = False
        self.loan = loan = life.lend(self.mailbox.next_number, self._settle, self.want_back)
        if loan is not None:
            self._review(loan)
        return loan is not None

    def _review(self, loan: Loan) -> None:
        if loan is not self.loan:
            return
        if self._loop.now() < loan.used_at + TERM:
            self._loop.call_at(loan.used_at + TERM, functools.partial(self._review, loan))
        else:
            self._on_due()

    def want_back(self) -> None:
        """On any thread."""
        self._loop.call_soon(self._on_due)

    def recall(self) -> bool:
        """Returns whether the connection is the reactor's."""
        loan, life = self.loan, self._life
        if loan is None or life is None:
            return True
        if not loan.recall():
            return False
        self.loan, self.mailbox.next_number = None, loan.number
        letter, was_written = loan.unanswered()
        if letter is not None:
            self.mailbox.adopt(letter, loan.used_at)
            self._sent_at = loan.used_at
            if not was_written:
                life.take_back()  # It may have its ticket.
                self.mailbox.take_back(1)
        life.end_loan()
        deferred, self._deferred = self._deferred, []
        for act in deferred:
            act()
        return self.loan is None
