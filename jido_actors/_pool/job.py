"""A call on its way to a worker and back. Local workers and Ray's nodes take the same jobs.

    QUEUED      It is on its way to the queue, or waits there.
    SENT        A worker has it, and may or may not have started it.
    KILLING     Somebody wants it dead, and has given the `verdict` that it is to end with.
    ENDED       Nothing of it runs, and its listener has been told.

SENT to QUEUED is a take-back: the job provably never began, and it keeps its place in line.
Only `JobQueue` changes a job, on the reactor.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Protocol

from jido_actors._loop.table import Label, Table
from jido_actors._pool.backend import JobListener
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Definition
from jido_actors._wire.frames import Buffer
from jido_actors.errors import JidoError


class JobState(Label):
    QUEUED = enum.auto()
    SENT = enum.auto()
    KILLING = enum.auto()
    ENDED = enum.auto()


class JobInput(Label):
    SEND = enum.auto()
    TAKE_BACK = enum.auto()
    KILL = enum.auto()
    END = enum.auto()


QUEUED, SENT, KILLING, ENDED = JobState
SEND, TAKE_BACK, KILL, END = JobInput

TRANSITIONS = Table(
    "a job",
    {
        QUEUED: {SEND: SENT, KILL: KILLING, END: ENDED},
        SENT: {TAKE_BACK: QUEUED, KILL: KILLING, END: ENDED},
        # A caller may send it to a borrowed worker just as the reactor is told to kill it.
        KILLING: {SEND: KILLING, TAKE_BACK: KILLING, KILL: KILLING, END: ENDED},
        # After an internal error, or a wait for a frozen node, a job ends before its worker lets go of it.
        ENDED: {SEND: ENDED, TAKE_BACK: ENDED, KILL: ENDED, END: ENDED},
    },
)


@dataclass(slots=True, eq=False)
class Parcel:
    """A call as bytes. It is the same for whichever worker gets it."""

    name: str  # Of the Action, for errors.
    message: bytes  # A `CallMessage`, by `marshal`. As a tuple, a long queue would keep the collector busy.
    blobs: Sequence[Buffer]
    needs: Sequence[Definition]
    ambient: Ambient
    size: int  # How many inputs it holds.
    kind: int  # Equal for calls of one Action, so that its speed can be learned.
    is_batch: bool
    deadline: float | None
    limit: float | None  # On the running time of each input.
    reports_start: bool


class Destination(Protocol):
    """A worker or a node that has been sent a job."""

    def kill(self, job: Job) -> None: ...
    def withdraw(self, job: Job) -> None: ...


class Job:
    __slots__ = (
        "execution_id",
        "is_withdrawn",
        "listener",
        "may_start",
        "order",
        "parcel",
        "place",
        "state",
        "trace_id",
        "tries",
        "variables",
        "verdict",
    )

    def __init__(
        self,
        parcel: Parcel,
        listener: JobListener,
        may_start: Callable[[], bool] | None,
        variables: Context | None = None,
        execution_id: str | None = None,
        trace_id: str | None = None,
    ) -> None:
        self.parcel = parcel
        self.listener = listener
        self.may_start = may_start  # Asked just before it is sent.
        self.variables = variables  # The caller's, in which log handlers get its records.
        self.execution_id, self.trace_id = execution_id, trace_id  # For those records too.
        self.state = QUEUED
        self.order = 0  # Its place in line, above 0, once it has reached the reactor.
        self.place: Destination | None = None  # Set from when it is sent until it ends or is taken back.
        self.verdict: JidoError | None = None  # Set in KILLING. The first one stands.
        self.is_withdrawn = False
        self.tries = 0  # How many workers have died with it before they could start it.
