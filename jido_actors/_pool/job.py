"""A call on its way through a supervisor, and what every kind of supervisor does with one."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from jido_actors._action.targets import target_name
from jido_actors._machine import Call
from jido_actors._wire.frames import Frame
from jido_actors.errors import ActionExecutionError, ActionTimeoutError, JidoError

if TYPE_CHECKING:
    from jido_actors._action.results import Outcome
    from jido_actors._pool.request import Request

STOPPED = "supervisor_stopped"


class Client(Protocol):
    """The execution that a job belongs to. Its methods may be called on the reactor."""

    execution_id: str
    trace_id: str
    carrier: Any  # For OpenTelemetry, or None.
    variables: contextvars.Context  # The caller's.
    packing: Any  # For the backend: what it has packed for this execution so far.
    has_logged: bool
    is_hurried: bool  # Its thread has other work, so it attends only to a reply that should come at once.

    @property
    def is_awaited(self) -> bool:
        """Whether the caller is blocked in the call, and so cannot change its input."""

    def job_progress(self, job: Job, payload: bytes, done: Callable[[], object]) -> None:
        """Call `done` once the value is passed on. A worker that gets too far ahead is made to wait."""

    def job_cut(self, job: Job, kept: int) -> None:
        """A batch that is still running will start only its first `kept` inputs."""

    def job_ended(self, job: Job) -> None:
        """May be called more than once."""


class Job:
    request: Request
    reach: frozenset[str]

    def __init__(self, call: Call, client: Client, deadline: float | None) -> None:
        self.call = call
        self.client = client
        self.deadline = deadline  # For `Context.remaining`. The execution enforces it.
        self.run_limit = call.timeout  # The supervisor enforces this.
        self.place: Any = None  # Where the backend has put it, if anywhere.
        self.tries = 0
        self.verdict: JidoError | None = None  # Set before it is killed, by whoever wants that.
        self.is_withdrawn = False
        self.began: float | None = None  # When it was last given to a worker.
        self.started = self.in_doubt = False
        self.is_quick = False
        self.replies: list[Frame] = []  # One for each input that finished.
        self.failure: JidoError | None = None  # Why the next input gave no reply.
        self.outcomes: list[Outcome] | None = None  # The two above, once read.
        self.progress_failure: JidoError | None = None  # It fails the call, even one that went on to finish.
        self.is_ended = False

    def end(self, failure: JidoError | None = None) -> None:
        """Only the first end counts. Call it when nothing of the job runs any more."""
        if not self.is_ended:
            self.failure, self.is_ended = failure, True
        self.client.job_ended(self)

    def overrun(self) -> JidoError:
        return ActionTimeoutError(
            f"{target_name(self.call.target)} ran for more than {self.run_limit:g} s",
            {"timeout": self.run_limit, "started": True},
        )


@dataclass(frozen=True)
class Stats:
    """A supervisor's load, and its counts since it started."""

    workers: int = 0
    busy: int = 0
    queued: int = 0
    completed: int = 0  # Calls that the Action finished, with a value or an error.
    crashed: int = 0
    timed_out: int = 0


class Backend:
    """Runs jobs. Any thread may call any method, and only `submit` and `close` may block."""

    # Whether the thread that ends a job may go on to run the execution's machine.
    lends_threads = False

    def submit(self, job: Job, attend: bool) -> None:
        """With `attend`, this thread has nothing else to do, and may wait a moment for the job to end."""
        raise NotImplementedError

    def kill(self, job: Job) -> None:
        """End `job` with its `verdict`. It may not have been submitted yet, and must then never start."""
        raise NotImplementedError

    def withdraw(self, job: Job) -> None:
        """Start no further input of a batch that `is_withdrawn`."""
        raise NotImplementedError

    def close(self) -> None:
        """Kill all work, and return when it is dead. Later jobs fail."""
        raise NotImplementedError

    def stats(self) -> Stats:
        raise NotImplementedError

    def outcomes(self, job: Job) -> list[Outcome]:
        """What an ended job gave. This may run user code."""
        raise NotImplementedError

    def read_if_inert(self, job: Job) -> bool:
        """Fill in `job.outcomes` if that is quick and runs no user code."""
        return False

    def progress(self, job: Job, payload: bytes) -> Any:
        """The value that an Action emitted. This may run user code, and may raise `CodecError`."""
        raise NotImplementedError

    def after_fork(self) -> None:
        """In a forked host: let go of what belongs to the parent, and leave it running."""


def stopped() -> JidoError:
    return ActionExecutionError("the supervisor has stopped", {"reason": STOPPED})
