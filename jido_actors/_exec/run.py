"""The calls that start an execution."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypedDict, TypeVar, Unpack, overload

from jido_actors._action.context import current_context
from jido_actors._action.isolation import isolate
from jido_actors._action.mappings import as_mapping
from jido_actors._action.results import Continue, Err, Ok
from jido_actors._action.targets import AnySupervisor, innermost
from jido_actors._exec.audience import NOBODY, Audience, Feed
from jido_actors._exec.chain import DEFAULT_CONCURRENCY, DEFAULT_CONTINUATIONS, PLAIN_TARGETS, Chain
from jido_actors._exec.execution import ExecutionActor
from jido_actors._exec.handle import Handle
from jido_actors._exec.mailbox import ReplyMailbox
from jido_actors._exec.owner import Owner, current_owner
from jido_actors._machine import Command, Finish, Machine
from jido_actors._pool import options
from jido_actors._pool.backend import BRIEF, IMPATIENT
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import JidoError
from jido_actors.telemetry._tracker import new_trace, new_tracker

T = TypeVar("T")
H = TypeVar("H", bound=Handle[Any])

_next_ref = itertools.count(1, 2).__next__  # A handle takes two: its `ref` and its `monitor_ref`.
_NO_CONTEXT: Mapping[str, Any] = {}


class RunOptions(TypedDict, total=False):
    timeout: float | None
    supervisor: BaseSupervisor | None
    max_continuations: int
    max_concurrency: int


# A type checker cannot solve `Ok[T] | T`, so a function that wraps its value has overloads of its own.
Wrapping = Callable[..., Ok[T] | Err | Continue] | Callable[..., Coroutine[Any, Any, Ok[T] | Err | Continue]]
Awaiting = Callable[..., Coroutine[Any, Any, Err | Continue | T]]
Returning = Callable[..., Err | Continue | T]


@overload
def run(
    target: Wrapping[T], input: Any = None, context: Any = None, **options: Unpack[RunOptions]
) -> Ok[T] | Err: ...
@overload
def run(
    target: Awaiting[T], input: Any = None, context: Any = None, **options: Unpack[RunOptions]
) -> Ok[T] | Err: ...
@overload
def run(
    target: Returning[T], input: Any = None, context: Any = None, **options: Unpack[RunOptions]
) -> Ok[T] | Err: ...
@overload
def run(
    target: object, input: Any = None, context: Any = None, **options: Unpack[RunOptions]
) -> Ok[Any] | Err: ...
def run(
    target: Any,
    input: Any = None,
    context: Any = None,
    *,
    timeout: float | None = None,
    supervisor: BaseSupervisor | None = None,
    max_continuations: int = DEFAULT_CONTINUATIONS,
    max_concurrency: int = DEFAULT_CONCURRENCY,
) -> Any:
    """Run a target to its end, in a worker. It blocks, works from any thread, and never retries.

    Args:
        target: An Action, a plain function, an `Instruction`, a Flow, or the import string of one.
        input: A mapping of parameter names to values, or a pydantic model.
        context: A mapping, which a parameter annotated `Context` gets.
        timeout: Seconds for the whole call, with the wait for a worker and its start. The work is dead before
            the error returns. `None` is no limit, and 0 starts nothing.
        supervisor: Where the Actions run. By default, a `Supervisor()` that starts at the first call.
        max_continuations: How many times the call may `Continue`.
        max_concurrency: How many of a Flow's Actions may run at once.

    Returns:
        `Ok` with the value, or `Err` with the error. A bad target, input or option gives `Err` too.

    Raises:
        KeyboardInterrupt: At Ctrl-C, once the work has been killed.
    """
    try:
        context, timeout = checked_call(context, timeout, max_continuations, max_concurrency)
        supervisor = chosen(supervisor)
    except JidoError as error:
        return Err(error)
    chain = Chain(target, input, context, max_continuations, max_concurrency)
    trace = new_trace(context)
    tracker = new_tracker(trace, timeout is not None)
    return ExecutionActor(chain, supervisor, trace, NOBODY if tracker is None else Audience(tracker)).run(
        timeout
    )


@overload
def run_async(
    target: Wrapping[T],
    input: Any = None,
    context: Any = None,
    reply_to: Any = None,
    **options: Unpack[RunOptions],
) -> Handle[Ok[T] | Err]: ...
@overload
def run_async(
    target: Awaiting[T],
    input: Any = None,
    context: Any = None,
    reply_to: Any = None,
    **options: Unpack[RunOptions],
) -> Handle[Ok[T] | Err]: ...
@overload
def run_async(
    target: Returning[T],
    input: Any = None,
    context: Any = None,
    reply_to: Any = None,
    **options: Unpack[RunOptions],
) -> Handle[Ok[T] | Err]: ...
@overload
def run_async(
    target: object,
    input: Any = None,
    context: Any = None,
    reply_to: Any = None,
    **options: Unpack[RunOptions],
) -> Handle[Ok[Any] | Err]: ...
def run_async(
    target: Any,
    input: Any = None,
    context: Any = None,
    reply_to: Any = None,
    *,
    timeout: float | None = None,
    supervisor: BaseSupervisor | None = None,
    max_continuations: int = DEFAULT_CONTINUATIONS,
    max_concurrency: int = DEFAULT_CONCURRENCY,
) -> Handle[Any]:
    """Start what `run` would, and return at once.

    Args:
        target: As for `run`.
        input: As for `run`. It is copied before this returns.
        context: Likewise.
        reply_to: A `pykka.ActorRef`, or an unbounded `queue.Queue`, `queue.SimpleQueue` or `asyncio.Queue`.
            It gets a `Progress` for each `context.emit`, and one `Notice` at the end.
        timeout: As for `run`.
        supervisor: As for `run`.
        max_continuations: As for `run`.
        max_concurrency: As for `run`.

    Returns:
        A `Handle`, which this thread owns. After a bad target, input or option, its result is an `Err`.

    Raises:
        ConfigurationError: `reply_to` is no mailbox.
    """
    machine: Machine
    try:
        context, timeout = checked_call(context, timeout, max_continuations, max_concurrency)
        supervisor = chosen(supervisor)
    except JidoError as error:
        machine, context, timeout, supervisor = _Refused(error), _NO_CONTEXT, None, chosen(None)
    else:
        # An Action's input is packed before this returns. A Flow reads its input later, so it gets a copy.
        if type(target) not in PLAIN_TARGETS and not callable(innermost(target)):
            input = isolate(input)
        context = isolate(context) if context else context
        machine = Chain(target, input, context, max_continuations, max_concurrency)
    return launch(machine, context, supervisor, reply_to, timeout)


def launch(
    machine: Machine,
    context: Mapping[str, Any],
    supervisor: BaseSupervisor | None,
    reply_to: Any = None,
    timeout: float | None = None,
    feed: Feed | None = None,
    handle_class: Callable[[ExecutionActor, Owner, int], H] = Handle,  # type: ignore[assignment]
) -> H:
    """Start any machine. A bad `supervisor` or `reply_to` raises before the machine is touched."""
    ref, owner = _next_ref(), current_owner()
    trace = new_trace(context)
    tracker = new_tracker(trace, True, None if feed is None else feed.put)
    mailbox = None if reply_to is None else ReplyMailbox(reply_to, owner.waker)
    audience = NOBODY if tracker is None and mailbox is None else Audience(tracker, mailbox, feed, ref)
    execution = ExecutionActor(machine, chosen(supervisor), trace, audience)
    execution.owner = owner
    is_in_step, owner.is_in_step = owner.is_in_step, False
    execution.launch(timeout, BRIEF if is_in_step else IMPATIENT)
    return handle_class(execution, owner, ref)


def complete(
    machine: Machine,
    *,
    context: Mapping[str, Any],
    supervisor: BaseSupervisor | None,
    timed: bool = True,
    reply_to: Any = None,
) -> Any:
    """Run any machine to its end. Unless it is `timed`, handlers run on this thread."""
    return execution_of(machine, context, supervisor, timed, reply_to).run()


def execution_of(
    machine: Machine,
    context: Mapping[str, Any],
    supervisor: AnySupervisor | None,
    timed: bool,
    reply_to: Any = None,
) -> ExecutionActor:
    """What `complete` runs, for a caller who lets another thread abort it."""
    trace = new_trace(context)
    mailbox = None if reply_to is None else ReplyMailbox(reply_to, current_owner().waker)
    audience = Audience(new_tracker(trace, timed), mailbox, None, _next_ref())
    return ExecutionActor(machine, chosen(supervisor), trace, audience)


def checked_call(
    context: Any, timeout: float | None, max_continuations: int, max_concurrency: int
) -> tuple[Mapping[str, Any], float | None]:
    if max_continuations is not DEFAULT_CONTINUATIONS or max_concurrency is not DEFAULT_CONCURRENCY:
        options.count("max_continuations", max_continuations, least=0)
        options.count("max_concurrency", max_concurrency)
    timeout = options.seconds("timeout", timeout)
    outer = current_context.get()
    if outer is not None and (left := outer.remaining()) is not None:
        timeout = left if timeout is None else min(timeout, left)
    return _NO_CONTEXT if context is None else dict(as_mapping(context, "context")), timeout


class _Refused(Machine):
    """A call with a bad option still gets a handle, and its error comes the usual way."""

    def __init__(self, error: JidoError) -> None:
        self._error = error

    def start(self, tracing: bool) -> list[Command]:
        return [Finish(Err(self._error))]
