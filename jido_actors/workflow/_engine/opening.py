"""Reading and claiming a run on another thread than the caller's.

Ctrl-C cannot reach that thread, so a claim is never dropped between the saver and its owner. And an event
loop need not wait for it.
"""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jido_actors._loop.interrupts import Latch, synchronized
from jido_actors._loop.threads import borrow
from jido_actors._machine import Answer, Call, Command, Finish, Machine, SetTimer
from jido_actors.errors import JidoError, WorkflowError
from jido_actors.workflow._engine.limits import StoreWaits
from jido_actors.workflow._results import Failed

_SECONDS_TO_LET_GO = 1.0  # How long an interrupted caller waits for its claim to be released.


def can_be_interrupted() -> bool:
    """Only the main thread is, and once it has ended, as in `atexit`, no other thread can be started."""
    # Not `is_alive()`: before Python 3.13, Ctrl-C inside that call marks the thread as dead for good.
    has_ended = getattr(threading, "_SHUTTING_DOWN", False)
    return threading.current_thread() is threading.main_thread() and not has_ended


def uninterrupted(work: Callable[[], object]) -> None:
    """Do `work` where Ctrl-C cannot cut it short, and wait for it."""
    if not can_be_interrupted():
        work()
        return
    done = Latch()
    faults: list[Exception] = []

    def task() -> None:
        try:
            work()
        except Exception as fault:
            faults.append(fault)
        finally:
            done.set()

    borrow(task)
    done.wait()
    if faults:
        raise faults.pop()


class Opening:
    """The making of one call's machine. Once abandoned, that machine is closed, now or when it comes."""

    def __init__(self, begin: Callable[[], Machine], waits: StoreWaits) -> None:
        self.waits = waits
        self.outcome: Machine | BaseException | None = None
        self._begin = begin
        self._lock = threading.RLock()
        self._has_begun = self._is_abandoned = False
        self._ended = Latch()

    def start(self, is_here: bool) -> None:
        if is_here:
            self._work()
        else:
            borrow(functools.partial(contextvars.copy_context().run, self._work))

    def wait(self, seconds: float | None = None) -> bool:
        """Returns whether it has ended."""
        if self.outcome is None:
            self._ended.wait(seconds)
        return self.outcome is not None

    def machine(self) -> Machine:
        """Raises what the opening raised."""
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        assert self.outcome is not None
        return self.outcome

    def abandon(self) -> None:
        """It may be repeated."""
        self.waits.is_called_off = True
        if self._mark_abandoned():
            self.wait(_SECONDS_TO_LET_GO)
        if isinstance(self.outcome, Machine):
            self.outcome.close()

    def _work(self) -> None:
        if not self._mark_begun():
            return
        outcome: Machine | BaseException
        try:
            outcome = self._begin()
        except BaseException as fault:
            outcome = fault
        if self._end(outcome) and isinstance(outcome, Machine):
            outcome.close()
        self._ended.set()

    @synchronized
    def _mark_begun(self) -> bool:
        self._has_begun = not self._is_abandoned
        return self._has_begun

    @synchronized
    def _mark_abandoned(self) -> bool:
        self._is_abandoned = True
        return self._has_begun

    @synchronized
    def _end(self, outcome: Machine | BaseException) -> bool:
        self.outcome = outcome
        return self._is_abandoned


@dataclass(frozen=True)
class Refused(Failed):
    """The result of a call that would have raised its error, had it waited for the store."""


class LateMachine(Machine):
    """A call whose opening is still under way. It waits for that at its start, and then is that machine."""

    holds_resources = True

    def __init__(self, opening: Opening, run_id: str, raised: tuple[type[JidoError], ...]) -> None:
        self._opening = opening
        self._run_id = run_id
        self._raised = raised

    def start(self, tracing: bool) -> Sequence[Command]:
        self._opening.wait()
        if isinstance(error := self._opening.outcome, JidoError):
            return (
                Finish((Refused if isinstance(error, self._raised) else Failed)(error, None, self._run_id)),
            )
        return self._opening.machine().start(tracing)

    def on_result(self, answer: Answer) -> Sequence[Command]:
        return self._opening.machine().on_result(answer)

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        return self._opening.machine().on_timer(timer)

    def on_deadline(self) -> Sequence[Command]:
        return self._opening.machine().on_deadline()

    def on_message(self, message: object) -> Sequence[Command]:
        return self._opening.machine().on_message(message)

    def on_progress(self, call: Call, value: Any) -> Sequence[Command]:
        return self._opening.machine().on_progress(call, value)

    def wants_progress(self) -> bool:
        return isinstance(outcome := self._opening.outcome, Machine) and outcome.wants_progress()

    def on_stopping(self) -> None:
        self._opening.waits.is_called_off = True

    def close(self) -> None:
        self._opening.abandon()

    def internal_error(self) -> type[JidoError]:
        return WorkflowError

    def failure(self, error: JidoError) -> Any:
        outcome, self._opening.waits.ending = self._opening.outcome, error
        return outcome.failure(error) if isinstance(outcome, Machine) else Failed(error, None, self._run_id)
