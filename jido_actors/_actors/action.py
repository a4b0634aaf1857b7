"""An actor's method as a target for `run`."""

from __future__ import annotations

import contextvars
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.context import Context, current_context
from jido_actors._action.hints import signature_of
from jido_actors._action.results import Err, Outcome
from jido_actors._actors.address import Address
from jido_actors._actors.deadlocks import waits
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.messages import ACTION, context_with
from jido_actors._actors.replies import Rule
from jido_actors._actors.seats import Waiter, call_party
from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._loop.threads import borrow
from jido_actors._pool import backend
from jido_actors._pool.backend import Emitted, Ended, JobListener, OwnJob, Request, SelfServing, Started
from jido_actors._wire.codec import CodecError
from jido_actors.errors import ConfigurationError, JidoError
from jido_actors.errors._foreign import as_error, running_on


class ActorAction(Action[..., Any], SelfServing):
    """The actor checks the input and the value against the method's signature."""

    def __init__(self, ref: Any, method: str) -> None:
        cls = ref.actor_class
        found = inspect.getattr_static(cls, method, None) if isinstance(method, str) else None
        model = found.input if isinstance(found, Action) else None
        found = found.function if isinstance(found, Action) else found
        if isinstance(found, staticmethod | classmethod):
            found = getattr(cls, method)
        elif inspect.isfunction(found):
            found = types.MethodType(found, method)  # Any `self` will do: only the signature is read.
        if not isinstance(method, str) or method.startswith("_") or not (callable(found) or is_stand_in(cls)):
            raise ConfigurationError(f"{cls.__name__} has no public method {method!r}", {"option": "name"})
        super().__init__(_Forwarder(ref, method, found), method, model)

    def new_job(self, request: Request, listener: JobListener) -> OwnJob:
        return _Job(self.function.ref.actor_inbox, self.name, request, listener)  # type: ignore[attr-defined]

    def perform(self, input: Any, context: Context) -> Any:
        """Where it is a part of another Action, as of a workflow's node."""
        return self.function.ask(input, context)  # type: ignore[attr-defined]

    def check_output(self, value: Any) -> Any:
        return value


def stand_in(name: str) -> type:
    """For an actor's class that this process has not loaded."""
    return type(name, (), {"_is_stand_in": True, "_create_future": staticmethod(ActorFuture)})


def is_stand_in(cls: type) -> bool:
    return "_is_stand_in" in vars(cls)


class _Forwarder:
    """It has the method's signature, and calling it runs the method in the actor."""

    def __init__(self, ref: Any, name: str, method: Any) -> None:
        self.ref, self.name = ref, name
        if method is not None:
            functools.update_wrapper(self, method, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        input = {**signature_of(self).bind_partial(*args).arguments, **kwargs} if args else kwargs
        input = {name: value for name, value in input.items() if not isinstance(value, Context)}
        context = current_context.get()  # One with no keys is false, and still has its ids and deadline.
        return self.ask(input, Context() if context is None else context)

    def ask(self, input: Any, context: Context) -> Any:
        address: Address = self.ref.actor_inbox
        future: ActorFuture[Outcome] = ActorFuture(address)
        future.on_progress = functools.partial(_pass_on, context)
        message = ACTION, self.name, input, dict(context), context._visit, context._deadline
        variables = contextvars.copy_context()
        variables.run(current_context.set, context)  # The message takes its ids from there.
        outcome = variables.run(address.ask, message, future).get()
        return outcome.unwrap() if outcome.extras is None else outcome


def _pass_on(context: Context, payload: bytes, rule: Rule, done: Callable[[], object]) -> None:
    try:
        context.emit(rule.progress(payload))
    except (CodecError, JidoError):  # There is nobody here to raise it to.
        pass
    finally:
        done()


class _Job(OwnJob):
    """It cannot kill a message that has begun, since the actor's state would go with it."""

    def __init__(self, address: Address, name: str, request: Request, listener: JobListener) -> None:
        self._address, self._name, self._request, self._listener = address, name, request, listener
        self._future: ActorFuture[Outcome] = ActorFuture(address)
        self._future.on_progress = self._on_progress
        self._verdict: JidoError | None = None
        self._is_sent = False
        self._alarm: Alarm | None = None

    def submit(self) -> None:
        request = self._request
        call, trace = request.call, request.trace
        if call.may_start is not None and not call.may_start():
            self._verdict = backend.no_longer_wanted()
        if self._verdict is not None:
            self._listener(Ended(self, failure=self._verdict))
            return
        if request.reports_start:
            self._listener(Started(self, reactor.now()))
        span = trace.parent_span_id if call.span is None else call.span.id
        variables = request.variables.copy()
        variables.run(current_context.set, context_with((*trace[:2], span, trace.carrier)))
        message = ACTION, self._name, call.input, dict(call.context), call.visit, request.deadline
        try:
            variables.run(self._address.ask, message, self._future)
        except JidoError as error:
            self._future.fail(error)
        self._address.hurry(self._future)
        if not self._future.is_settled:
            waiter = call_party(trace.execution_id)
            reactor.call_soon(self._address.begin_wait, Waiter(waiter), self._future)
            self._future.when_settled(functools.partial(reactor.call_soon, waits.end, waiter, self._future))
        self._is_sent = True  # Before the look below, so that `kill` sees it or it sees `kill`.
        if self._verdict is not None:
            self.kill(self._verdict)
        elif call.timeout is not None and not self._future.is_settled:
            verdict = backend.overran(self._name, call.timeout)
            self._alarm = reactor.call_at(reactor.now() + call.timeout, lambda: self.kill(verdict))
        self._future.when_settled(self._on_settled)

    def kill(self, verdict: JidoError) -> None:
        self._verdict = verdict
        if self._is_sent:
            self._address.withdraw(self._future, functools.partial(self._end, verdict))

    def disown(self) -> None:
        self._is_sent = True
        self.kill(self._verdict or backend.stopped())

    def _end(self, verdict: JidoError, is_withdrawn: bool) -> None:
        reactor.call_soon(waits.end, call_party(self._request.trace.execution_id), self._future)
        has_begun = not is_withdrawn
        runs_on = has_begun and not self._future.is_settled
        failure = running_on(verdict) if runs_on else verdict
        self._listener(Ended(self, (), failure, has_begun, in_doubt=has_begun, runs_on=runs_on))

    def _on_settled(self) -> None:
        if self._future.is_plain:
            self._finish(may_drive=False)
        else:  # Reading it may run user code.
            borrow(functools.partial(self._finish, may_drive=True))

    def _finish(self, may_drive: bool) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if self._verdict is not None:  # `_end` is on its way.
            return
        try:
            outcome, has_begun, is_in_doubt = self._future.get(), True, False
        except Exception as failure:
            outcome = Err(as_error(failure))
            has_begun = is_in_doubt = outcome.error.details.get("started") is True
        self._listener(
            Ended(self, (), None, has_begun, outcome=outcome, in_doubt=is_in_doubt, may_drive=may_drive)
        )

    def _on_progress(self, payload: bytes, rule: Rule, done: Callable[[], object]) -> None:
        self._listener(Emitted(self, payload, done, rule.progress))
