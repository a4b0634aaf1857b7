"""The protocol between a machine, which decides, and the execution actor, which acts.

A machine (the continuation chain, the Flow scheduler, the workflow walker) is given one event at a time and
returns commands, which are carried out in order. It has no clock, thread or descriptor.

    command          what is done                                   the event that answers it
    Call             run one Action, or another machine             on_result
    Batch            run one Action on several inputs, in turn      on_batch
    Withdraw         start no further input of a Batch              (its on_batch comes sooner)
    Timer            wait                                           on_timer
    Deadline         at that time, kill every running Call          on_deadline, then each on_result
    Kill             kill every running Call now                    each on_result
    Listen           let other threads send the machine messages    on_message
    Open/Close/Mark  emit a telemetry event
    Report, Post     put progress or a message in `reply_to`
    Finish           kill what still runs, and give the result
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jido_actors._action.context import new_id
from jido_actors._action.results import Err, Outcome
from jido_actors._action.targets import AnySupervisor
from jido_actors.errors import ActionInternalError, ActionTimeoutError, JidoError


@dataclass(slots=True, eq=False)
class Span:
    """A stretch of work. A machine makes spans only when somebody listens."""

    prefix: str
    parent: Span | None  # None for the execution's outermost span.
    metadata: dict[str, Any]
    events: tuple[str, str, str] = ("start", "stop", "error")
    id: str = field(default_factory=lambda: new_id(8))
    # The execution sets these when the span's `Call` has ended.
    supervisor: str | None = None
    began: float | None = None  # When a worker took the call up, if one did.


@dataclass(slots=True, eq=False)
class ItemSpans(Span):
    """A span for each input of a `Batch` that starts, which only the execution learns. The metadata and the
    id are those of the first. Each `Open` announces those that are known by then, and `Close` the rest.
    """

    started: int = 0
    running_times: Sequence[float] = ()  # Of those that have answered.
    errors: Mapping[int, JidoError] | None = None  # The machine sets it, if it has heard the answers.
    announced: int = 0


class Series:
    """The calls of one Map. They share a target and a context, which are packed once for all of them."""

    __slots__ = ("packed",)

    def __init__(self) -> None:
        self.packed: object = None  # The wire's own note.


@dataclass(slots=True, eq=False)
class Call:
    """Run one Action in a worker. Only a call that `may_continue` is answered with `Continue`."""

    target: Any  # A function, a `Runnable`, an import string or `Sealed` code.
    input: Any
    context: Mapping[str, Any]
    key: Any = None  # The machine's own note of what this call is for.
    span: Span | None = None
    may_continue: bool = False
    timeout: float | None = None  # Running time only.
    visit: Mapping[str, Any] | None = None  # A workflow's facts for the `Context`.
    # Run `target` in an execution of its own: as `jido.run` would, or if it is a `Machine`, as it is.
    whole: bool = False
    may_start: Callable[[], bool] | None = None  # Asked after a wait for a worker. It must not block.
    series: Series | None = None
    position: int = 0  # That of its first input in the series.
    # Calls with one `group` are a Flow's. Once one that `stops_group` has failed, no batch starts an input.
    group: int = 0
    stops_group: bool = False
    supervisor: AnySupervisor | None = None  # Where it runs, if not where the execution's other calls do.


@dataclass(slots=True, eq=False)
class Batch(Call):
    """Run the Action on each item of the list `input`, one after another, in one worker.

    The answer holds the results of a prefix of the inputs, and the others never started. A batch ends early
    at its first failure, when an item proves slow, or when it is withdrawn. Only that, or a failure
    elsewhere in its `group`, can leave the prefix empty.
    """


@dataclass(slots=True, eq=False)
class Withdraw:
    batch: Batch


@dataclass(slots=True, eq=False)
class SetTimer:
    seconds: float
    key: Any = None


@dataclass(slots=True, eq=False)
class Deadline:
    """Replaces any earlier deadline. Calls that it kills are answered with `ActionTimeoutError`."""

    seconds: float | None


@dataclass(slots=True, eq=False)
class Kill:
    error: JidoError  # What the calls are answered with, unless they had finished.
    calls: Collection[Call] | None = None  # If not every one.


@dataclass(slots=True, eq=False)
class Listen:
    connect: Callable[[Callable[[object], None]], object]  # Given a `send`, which any thread may call.


@dataclass(slots=True, eq=False)
class Open:
    span: Span


@dataclass(slots=True, eq=False)
class Close:
    span: Span
    error: JidoError | None = None
    event: str | None = None  # In place of the span's own stop or error event.
    metadata: Mapping[str, Any] | None = None


@dataclass(slots=True, eq=False)
class Mark:
    """An event, named `span.prefix` + "." + `event`, that neither opens nor closes its span."""

    span: Span
    event: str
    metadata: Mapping[str, Any] | None = None


@dataclass(slots=True, eq=False)
class Report:
    value: Any  # Arrives as `Progress(ref, value)`.


@dataclass(slots=True, eq=False)
class Post:
    message: Any  # Arrives as it is.


@dataclass(slots=True, eq=False)
class Finish:
    result: Any


Command = Call | Withdraw | SetTimer | Deadline | Kill | Listen | Open | Close | Mark | Report | Post | Finish


class Answer(NamedTuple):
    """How a `Call` ended."""

    call: Call
    outcome: Outcome
    was_quick: bool = False  # It took so little time that batching would pay.
    in_doubt: bool = False  # It started, and was killed or crashed.
    is_group_stopped: bool = False  # Its worker saw that another call of its `group` has failed.


class Machine:
    """Events arrive one at a time, though not always on one thread."""

    __slots__ = ()

    # Whether `close` must run, on a thread that may block, before anybody sees the result.
    holds_resources = False
    # Whether one call is running, whose `Ok` would be its result. It then need not be given that answer.
    finishes_at_success = False

    def start(self, tracing: bool) -> Sequence[Command]:
        """The first event. Without `tracing`, make no spans."""
        raise NotImplementedError

    def on_result(self, answer: Answer) -> Sequence[Command]:
        raise NotImplementedError

    def on_batch(self, batch: Batch, outcomes: list[Outcome]) -> Sequence[Command]:
        raise NotImplementedError

    def on_cut(self, batch: Batch, kept: int) -> Sequence[Command]:
        """A running batch met a slow input, and will start none past the first `kept`."""
        return ()

    def on_timer(self, timer: SetTimer) -> Sequence[Command]:
        raise NotImplementedError

    def on_deadline(self) -> Sequence[Command]:
        raise NotImplementedError

    def on_message(self, message: object) -> Sequence[Command]:
        """Somebody outside has called `ExecutionActor.send`."""
        return ()

    def on_progress(self, call: Call, value: Any) -> Sequence[Command]:
        return (Report(value),)

    def close(self) -> None:
        """If it `holds_resources`, runs once, however the execution ends, after its calls are dead."""

    # The rest may be asked from any thread, in the middle of an event, so they never block or move it.

    def on_stopping(self) -> None:
        """If it `holds_resources`, it is told when the execution begins to end, so as to give up any wait."""

    def wants_progress(self) -> bool:
        """Whether it needs `on_progress` although the execution has no listener."""
        return False

    def timeout_error(self, seconds: float, started: bool) -> JidoError:
        return timed_out("the call", seconds, started)

    def internal_error(self) -> type[JidoError]:
        return ActionInternalError

    def failure(self, error: JidoError) -> Any:
        """The result of an execution that was ended from outside."""
        return Err(error)


def timed_out(name: str, seconds: float, started: bool) -> JidoError:
    waiting = "" if started else ", before it could start"
    message = f"{name} timed out after {seconds:g} s{waiting}"
    return ActionTimeoutError(message, {"timeout": seconds, "started": started})
