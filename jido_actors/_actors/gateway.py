"""Serves the requests of one worker or actor: see `remote`. Each is data, and is checked.

They are served in order. A small one of plain data is served on the reactor. Any other is served on a
borrowed thread, since decoding it and packing it again may run user code.
"""

from __future__ import annotations

import contextvars
import functools
import marshal
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from jido_actors._action.context import current_context
from jido_actors._actors import failures, messages, names, remote, travel, tree
from jido_actors._actors.address import Address
from jido_actors._actors.branch import TreeBranch
from jido_actors._actors.deadlocks import waits
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.messages import ACTION, ATTRIBUTES, CALL, GET, RECEIVE, SET, UNTRUSTED, Ids, Message
from jido_actors._actors.quota import Quota, Release
from jido_actors._actors.replies import Rule
from jido_actors._actors.seats import Party, Waiter, call_party
from jido_actors._actors.starting import launch, start_root
from jido_actors._actors.tenure import Tenure, current_tenure
from jido_actors._actors.threaded import address_of
from jido_actors._loop.reactor import reactor
from jido_actors._loop.threads import borrow
from jido_actors._wire import frames, uplink
from jido_actors._wire.codec import Unknown, decode, is_small_and_plain
from jido_actors._wire.codec._exceptions import exception_data
from jido_actors._wire.errors import encode_error
from jido_actors._wire.frames import Buffer, Frame, FrameError
from jido_actors._wire.secret import for_sandbox
from jido_actors.errors import ActionExecutionError, JidoError
from jido_actors.telemetry._subscriptions import registry

T = TypeVar("T")

_BY_TOKEN = frozenset(
    [
        "tell",
        "ask",
        "is_alive",
        "stop",
        "finish",
        "kill",
        "status",
        "attributes",
        "monitor",
        "timer",
        "cancel",
        "add",
        "find",
        "children",
        "wait",
    ]
)
ALL = _BY_TOKEN | {"block", "unblock", "echo", "withdraw", "whereis", "start"}
# What a sandbox may do. Its messages are plain data, and only for `on_receive`.
SANDBOXED = frozenset({"tell", "ask", "is_alive", "block", "unblock", "echo"})
_ON_ITSELF = frozenset({"finish", "timer", "cancel"})  # What a sandboxed actor may do with its own ref, too.


class ActorGateway:
    """`send` writes to the process, on the reactor. `tenure` is its life, if it is an actor."""

    def __init__(
        self, send: Callable[[list[Buffer]], object], is_sandbox: bool, tenure: Tenure | None
    ) -> None:
        self._send, self._is_sandbox, self._tenure = send, is_sandbox, tenure
        self._unknown: Unknown = "refuse" if is_sandbox else "tuple"
        self._pending: dict[int, tuple[Address | None, ActorFuture[Any]]] = {}  # By the request's number.
        self._quota = Quota() if is_sandbox else None
        # The reactor's own.
        self._blocked: dict[int, tuple[Party, ActorFuture[Any]]] = {}
        self._queue: deque[Frame] = deque()
        self._unserved = 0  # The bytes of those in the queue, and of those that a thread is serving.
        self._is_closed = False

    # On the reactor.

    def on_request(self, frame: Frame) -> None:
        is_quick = is_small_and_plain(frame.payload) and not registry.subscriptions
        if is_quick and not self._unserved:
            self._serve(frame)
            return
        if self._is_sandbox and self._unserved > uplink.MOST_UNSERVED:
            raise FrameError(uplink.FLOOD)
        is_idle = not self._unserved
        self._queue.append(frame)
        self._unserved += _cost(frame)
        if is_idle:
            self._serve_queue(0)

    def close(self) -> None:
        """The process is dead. What it sent still goes, but not the calls that only it was waiting for."""
        self._is_closed = True
        for number in list(self._blocked):
            self._note_wait(number, None)
        for address, future in list(self._pending.values()):
            if address is not None and future.wants_outcome:
                address.withdraw(future, bool)

    def _note_wait(self, number: int, waiter: Party | None) -> None:
        """Who is now blocked on that request, if anybody."""
        if number in self._blocked:
            waits.end(*self._blocked.pop(number))
        address, future = self._pending.get(number, (None, None))
        if waiter is not None and address is not None and future is not None and not self._is_closed:
            self._blocked[number] = waiter, future
            address.begin_wait(Waiter(waiter, probe=functools.partial(self._probe, number)), future)

    def _probe(self, request: int, probe: int) -> None:
        parts = frames.frame(frames.REPLY, request, marshal.dumps(probe), hint=remote.PROBE)
        reactor.call_soon(self._write, parts)  # Not at once: a write can end in a kill, which ends waits.

    def _on_echo(self, request: int, probe: int) -> None:
        if request in self._blocked:
            waits.on_echo(*self._blocked[request], probe)

    def _answer(self, number: int, parts: list[Buffer]) -> None:
        self._note_wait(number, None)
        self._write(parts)

    def _serve_queue(self, served: int) -> None:
        self._unserved -= served
        if self._queue:
            batch, self._queue = self._queue, deque()
            borrow(functools.partial(self._serve_all, batch))

    def _write(self, parts: list[Buffer]) -> None:
        if not self._is_closed:
            self._send(parts)

    # On either.

    def _serve_all(self, batch: deque[Frame]) -> None:
        cost = sum(map(_cost, batch))
        while batch:
            self._serve(batch.popleft())
        reactor.call_soon(self._serve_queue, cost)

    def _serve(self, frame: Frame) -> None:
        address, future = None, ActorFuture[Any]()
        try:
            request = decode(frame.payload, frame.blobs, unknown=self._unknown)
            address, future = contextvars.Context().run(self._carry_out, frame, request)
        except Exception as failure:
            future.fail(failure)
        self._pending[frame.number] = address, future
        future.when_settled(functools.partial(self._on_settled, frame.number, future))

    def _carry_out(self, frame: Frame, request: Any) -> tuple[Address | None, ActorFuture[Any]]:
        match request:
            case [str(name), str() | None as token, ids, *arguments] if name in ALL:
                ref = None if token is None else travel.find(token)
            case _:
                raise _malformed()
        address = Address("urn:jido:unknown", object, "the actor") if ref is None else address_of(ref)
        is_own = self._tenure is not None and address.party is self._tenure.party
        if self._is_sandbox and name not in SANDBOXED and not (is_own and name in _ON_ITSELF):
            raise failures.forbidden({"attributes": "a proxy"}.get(name, name))
        current_tenure.set(self._tenure)
        current_context.set(None if self._is_sandbox else messages.context_with(_ids(ids)))
        future: ActorFuture[Any] = ActorFuture(address)
        match name, arguments:
            case "ask", [message]:
                future.on_progress = functools.partial(self._on_progress, frame.number)
                message = self._message(message)
                future.needs_turn, future.wants_outcome = True, message[0] == ACTION
                self._charged(frame, functools.partial(address.send, message, future))
                return address, future
            case "tell", [message]:
                message = self._message(message)
                if self._is_sandbox and not is_own:
                    message = UNTRUSTED, message[1]
                self._charged(frame, functools.partial(address.send, message, None))
                future.succeed()
            case "is_alive", []:
                future.succeed(address.is_alive())
            case "timer", [id, after, repeats, message]:
                timer = functools.partial(address.request, name, id, after, repeats, self._message(message))
                return address, self._charged(
                    frame, lambda end: timer() if end is None else _done(timer(end))
                )
            case "whereis", [str(wanted)]:
                future.succeed(names.find(wanted))
            case "start", [data]:
                borrow(_as_is(future, lambda: start_root(tree.from_data(data)._build)))
            case "add", [data] if isinstance(address, TreeBranch):
                borrow(_as_is(future, lambda: launch(tree.from_data(data)._build(), address.add)))
            case "withdraw", [int(other)]:
                self._withdraw(other, future)
            case "block" | "unblock", [int(other), str(call)] if not call_party(call).is_actor:
                waiter = call_party(call) if self._tenure is None else self._tenure.party
                reactor.call_soon(self._note_wait, other, waiter if name == "block" else None)
                future.succeed()
            case "echo", [int(other), int(probe)]:
                reactor.call_soon(self._on_echo, other, probe)
                future.succeed()
            case _ if name in _BY_TOKEN - {"timer"}:
                return address, address.request(name, *arguments)
            case _:
                raise _malformed()
        return None, future

    def _charged(self, frame: Frame, send: Callable[[Release | None], T]) -> T:
        release = None if self._quota is None else self._quota.take(_cost(frame))
        try:
            return send(release)
        except BaseException:
            if release is not None:
                release()
            raise

    def _withdraw(self, number: int, reply: ActorFuture[Any]) -> None:
        address, future = self._pending.get(number, (None, reply))
        if address is None:
            reply.succeed(False)
        else:
            address.withdraw(future, reply.succeed)

    def _message(self, data: Any) -> Message:
        match data:
            case [int(kind), message] if kind in (RECEIVE, UNTRUSTED):
                return kind, message
            case _ if self._is_sandbox:
                raise failures.forbidden("a proxy, or ref.action,")
            case [int(kind), [*path], [*args], dict(kwargs)] if kind == CALL:
                return CALL, _path(path), tuple(args), kwargs
            case [int(kind), [*path], *value] if (kind, len(value)) in ((GET, 0), (SET, 1)):
                return kind, _path(path), *value
            case [int(kind), str(), _, dict(), _, float() | None as left] if kind == ACTION:
                return *data[:-1], None if left is None else reactor.now() + left
            case [int(kind)] if kind == ATTRIBUTES:
                return (ATTRIBUTES,)
        raise _malformed()

    def _on_progress(self, number: int, payload: bytes, rule: Rule, done: Callable[[], object]) -> None:
        payload = marshal.dumps((payload, *rule))  # Unread, to keep its place before the reply.
        reactor.call_soon(self._write, frames.frame(frames.REPLY, number, payload, hint=remote.PROGRESS))
        done()

    def _on_settled(self, number: int, future: ActorFuture[Any]) -> None:
        self._pending.pop(number, None)
        if reactor.is_current() and not future.is_plain:
            borrow(functools.partial(self._reply, number, future))
        else:
            self._reply(number, future)

    def _reply(self, number: int, future: ActorFuture[Any]) -> None:
        blobs: list[Buffer] = []
        try:
            pack = for_sandbox(messages.pack_value) if self._is_sandbox else messages.pack_value
            field = pack(future.get(), "reply").to_field(blobs)
            parts = frames.frame(frames.REPLY, number, marshal.dumps(field), blobs, remote.VALUE)
        except Exception as failure:
            error = failures.for_caller(failure)
            if self._is_sandbox:  # It learns the class and the message, and nothing of the host's code.
                error = _without_story(error)
            parts = frames.frame(frames.REPLY, number, encode_error(error), hint=remote.ERROR)
        reactor.call_soon(self._answer, number, parts)


uplink.gateways.append(ActorGateway)


def _cost(frame: Frame) -> int:
    return frame.size + frames.OVERHEAD


def _done(future: ActorFuture[Any]) -> ActorFuture[Any]:
    """For a request that is settled at once. Raises its refusal."""
    future.get(timeout=0)
    return future


def _as_is(future: ActorFuture[Any], work: Callable[[], Any]) -> Callable[[], None]:
    """A task that gives the future what `work` returns or raises, in the present context."""
    variables = contextvars.copy_context()
    return lambda: future.follow(functools.partial(variables.run, work))


def _without_story(error: JidoError) -> JidoError:
    bare = error.with_details().with_traceback(None)
    if isinstance(cause := error.__cause__, Exception) and error._is_made_of(cause):
        bare._original = {**exception_data(cause), "args": [str(cause)], "attributes": {}}
    bare.__cause__ = None
    return bare


def _path(path: list[Any]) -> tuple[str, ...]:
    if not path or not all(type(step) is str for step in path):
        raise _malformed()
    return tuple(path)


def _ids(data: Any) -> Ids | None:
    match data:
        case [str(execution), str(trace), str() | None as span, dict() | None as carrier]:
            return execution, trace, span, carrier  # type: ignore[return-value]
    return None


def _malformed() -> JidoError:
    return ActionExecutionError("the host got a malformed request", {"reason": "protocol"})
