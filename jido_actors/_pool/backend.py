"""The seam between an execution and a supervisor: a request goes in, and frozen events come back."""

from __future__ import annotations

import contextvars
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from jido_actors._action.results import Outcome
from jido_actors._machine import Call
from jido_actors._wire.code import Packer
from jido_actors._wire.frames import Frame
from jido_actors.errors import ActionExecutionError, ActionTimeoutError, AsyncTimeoutError, JidoError
from jido_actors.telemetry._tracker import Trace

STOPPED = "supervisor_stopped"


@dataclass(slots=True, eq=False)
class Request:
    call: Call
    trace: Trace
    # For `Context.remaining`. The execution enforces it, and the backend `call.timeout`.
    deadline: float | None
    variables: contextvars.Context  # The caller's.
    packer: Packer  # The execution's own, from `Backend.new_packer`.
    reports_start: bool = False  # Whether `Started` is wanted.


class Patience(enum.Enum):
    """How long the thread that submits a job could wait for it. Being woken costs more than a small call."""

    IMPATIENT = enum.auto()
    BRIEF = enum.auto()  # It has other work, so only for an answer that should come at once.
    BLOCKED = enum.auto()  # It has nothing else to do.


IMPATIENT, BRIEF, BLOCKED = Patience  # Python 3.11 is slow to look up a member.


# The events of a job. Each names the job as `prepare` gave it, and may come on any thread.


class Started(NamedTuple):
    job: object
    at: float  # When it was given to a worker. It comes again if the job goes to another.


class Emitted(NamedTuple):
    job: object
    payload: bytes
    done: Callable[[], object]  # Call it once the value is passed on. A worker that gets far ahead waits.
    read: Callable[[bytes], object] | None = None  # In place of `Backend.progress`, for an `OwnJob`.


class Cut(NamedTuple):
    """A batch that is still running will start only its first `kept` inputs."""

    job: object
    kept: int


class Ended(NamedTuple):
    """Nothing of the job runs any more. It may come twice after Ctrl-C, and then the first counts."""

    job: object
    replies: Sequence[Frame] = ()  # One for each input that finished.
    failure: JidoError | None = None  # Why the next input gave no reply.
    has_started: bool = False
    was_quick: bool = False
    has_logged: bool = False
    outcome: Outcome | None = None  # In place of a reply, if the Action ran in this process.
    in_doubt: bool = False  # An Action was killed or crashed after it had started.
    hint: str = ""  # A likely reason why it did not finish.
    may_drive: bool = False  # This thread has nothing else to do, and may run the execution's machine.
    stack: str = ""  # Where the Action was when it timed out.
    began: float | None = None  # When a worker took it up, on the monotonic clock.
    runs_on: bool = False  # It is a message that an actor has begun, which is no longer waited for.
    is_group_stopped: bool = False  # As in `Answer`.


JobEvent = Started | Emitted | Cut | Ended
JobListener = Callable[[JobEvent], object]
JobType = TypeVar("JobType")


@dataclass(frozen=True)
class Stats:
    """A supervisor's load as it is now, and its totals since it started."""

    workers: int = 0
    busy: int = 0
    queued: int = 0
    completed: int = 0  # Calls that the Action finished, with a value or an error.
    crashed: int = 0
    timed_out: int = 0
    starting: int = 0  # Workers that are not ready yet.
    slow_starts: int = 0
    failed_starts: int = 0


class Backend(Protocol[JobType]):
    """Runs jobs. Any thread may call any method, and only `prepare`, `submit` and `close` may block."""

    def new_packer(self, borrow: bool) -> Packer: ...

    def prepare(self, request: Request, listener: JobListener) -> JobType:
        """Copy the input, and start nothing. Raises `JidoError` if something cannot be sent."""

    def submit(self, job: JobType, patience: Patience) -> None: ...

    def kill(self, job: JobType, verdict: JidoError) -> None:
        """End the job with `verdict`, unless it finishes first. It may still be on its way to `submit`."""

    def disown(self, job: JobType) -> None:
        """After a kill: Ctrl-C has stopped the thread that was to submit the job, at any point."""

    def withdraw(self, job: JobType) -> None:
        """Start no further input of a batch."""

    def outcomes(self, call: Call, ended: Ended) -> list[Outcome]:
        """What a job gave. This may run user code."""

    def plain_success(self, ended: Ended) -> Outcome | None:
        """The job's `Ok`, if that can be read in a moment and without running user code."""

    def progress(self, call: Call, payload: bytes) -> object:
        """The value that an Action emitted. This may run user code, and may raise `CodecError`."""

    def close(self) -> None:
        """Kill all work, and return when it is dead. Later jobs fail."""

    def stats(self) -> Stats: ...

    def after_fork(self) -> None:
        """In a forked host: let go of what belongs to the parent, and leave it running."""


def is_timeout(verdict: JidoError | None) -> bool:
    return isinstance(verdict, ActionTimeoutError | AsyncTimeoutError)


class OwnJob:
    """A job that no backend runs. Its events go to the listener that it was made with."""

    def submit(self) -> None:
        raise NotImplementedError

    def kill(self, verdict: JidoError) -> None:
        raise NotImplementedError

    def disown(self) -> None:
        raise NotImplementedError


class SelfServing:
    """A target that is not run by its call's supervisor, as the method of an actor is not."""

    def new_job(self, request: Request, listener: JobListener) -> OwnJob:
        raise NotImplementedError


def stopped() -> JidoError:
    return ActionExecutionError("the supervisor has stopped", {"reason": STOPPED})


def overran(name: str, limit: float, has_started: bool = True) -> JidoError:
    return ActionTimeoutError(
        f"{name} ran for more than {limit:g} s", {"timeout": limit, "started": has_started}
    )


def no_longer_wanted() -> JidoError:
    return ActionExecutionError("the call lost its right to start", {"started": False, "retry": False})
