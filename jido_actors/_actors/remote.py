"""In a worker or an actor: reaching, through the host, the actors whose refs it was given.

Each use of a ref is a REQUEST frame that holds `[name, token, ids, *arguments]` as data, and gets one REPLY.
Even a `tell` waits for that, so that a refusal is raised to its sender. `gateway` is the other end.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import marshal
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Final

from jido_actors._action.context import current_context
from jido_actors._actors import failures, messages
from jido_actors._actors.address import NEED_TURN, Address
from jido_actors._actors.deadlocks import Wait, noting_task, waits
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.messages import Message
from jido_actors._actors.quota import Release
from jido_actors._actors.replies import Rule
from jido_actors._actors.seats import Party, Waiter, blocked_actor, current_task, may_hold_up_actor
from jido_actors._call.outcomes import cannot_cross
from jido_actors._loop.interrupts import rest
from jido_actors._loop.reactor import reactor
from jido_actors._loop.threads import borrow
from jido_actors._wire import uplink
from jido_actors._wire.code.parcels import from_field
from jido_actors._wire.codec import CodecError, encode
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import Buffer, Frame
from jido_actors.errors import ActorError, InvalidInputError

if TYPE_CHECKING:
    import asyncio

# The hint of a REPLY frame. Any number of PROGRESS and PROBE may come before one of the others.
VALUE: Final = 0
ERROR: Final = 1
PROGRESS: Final = 2
PROBE: Final = 3  # See `deadlocks`.

_BEYOND = Party("urn:jido:beyond", "an actor of the host's")


class _Requests:
    """This process's requests that have no reply yet. It is the `Source` of their futures."""

    def __init__(self) -> None:
        self.is_actor = False
        self._numbers = itertools.count(1)
        self._is_reading = False  # A borrowed thread reads for those who await.
        self._pending: dict[int, ActorFuture[Any]] = {}

    def send(self, future: ActorFuture[Any], name: str, token: str | None, *arguments: Any) -> None:
        link, number = uplink.current, next(self._numbers)
        if link is None:
            raise failures.forked("the actor")
        ids = messages.ids_of(current_context.get())
        blobs: list[Buffer] = []
        try:
            request = [name, token, ids and list(ids), *arguments]
            payload = encode(request, blobs, root="message", plain=link.is_plain, refs=True)
        except CodecError as failure:
            raise cannot_cross(_for_sender(failure, arguments, link.is_plain), InvalidInputError) from None
        future.source, future.letter, self._pending[number] = self, number, future
        try:
            link.request(number, payload, blobs, self._on_reply)
        except BaseException:
            self._pending.pop(number, None)
            raise

    def wait(self, future: ActorFuture[Any], timeout: float | None) -> None:
        link = uplink.current
        if link is None:
            future.fail(failures.forked("the actor"))
            return
        is_blocking = (
            future.needs_turn and timeout != 0 and threading.current_thread() is threading.main_thread()
        )

        def read(seconds: float) -> bool:
            link.read_until(lambda: future.is_settled, seconds)
            return future.is_settled

        with self._blocking(future) if is_blocking else contextlib.nullcontext():
            rest(read, timeout)

    def awaiting(
        self, future: ActorFuture[Any], woken: asyncio.Future[None]
    ) -> AbstractContextManager[object]:
        link = uplink.current
        if link is None or not future.needs_turn or threading.current_thread() is not threading.main_thread():
            return contextlib.nullcontext()
        if self.is_actor:
            may_block, is_blocking = may_hold_up_actor(), blocked_actor(True) is not None
        else:
            task = link.present_call()[1]
            may_block, is_blocking = task is not None, task is current_task()
        if is_blocking:
            return self._blocking(future)
        return noting_task(self.begin_wait, future, woken) if may_block else contextlib.nullcontext()

    @contextlib.contextmanager
    def _blocking(self, future: ActorFuture[Any]) -> Iterator[None]:
        try:
            self._tell_host(future, True)
            yield
        finally:
            self._tell_host(future, False)

    def begin_wait(self, waiter: Waiter, future: ActorFuture[Any]) -> None:
        """A call, task or actor of this process waits. Only the host can tell whether that is a cycle."""
        waits.begin(Wait(waiter, future, _BEYOND, bool, True, functools.partial(self._tell_host, future)))

    def _tell_host(self, future: ActorFuture[Any], is_blocked: bool) -> None:
        """Whether the actor or the call that this process runs can go on without that reply."""
        context = None if uplink.current is None else uplink.current.present_call()[0]
        if (number := future.letter) is not None and context is not None:
            self._notify("block" if is_blocked else "unblock", number, context.execution_id)

    def _notify(self, name: str, *arguments: Any) -> None:
        with contextlib.suppress(ActorError, OSError):  # The call is over, or the host has hung up.
            self.send(ActorFuture(), name, None, *arguments)

    def hurry(self, future: ActorFuture[Any]) -> None:
        pass

    def expect(self, future: ActorFuture[Any]) -> None:
        borrow(self._read_while_pending)

    def _read_while_pending(self) -> None:
        link = uplink.current
        if link is not None and not self._is_reading:
            self._is_reading = True
            try:
                link.read_until(lambda: not self._pending, None)
            except (EOFError, OSError):  # The host has hung up.
                return
            finally:
                self._is_reading = False
            if self._pending:  # One was added while this thread was leaving.
                borrow(self._read_while_pending)

    def _on_reply(self, frame: Frame) -> None:
        if frame.hint == PROGRESS:
            future = self._pending.get(frame.number)
            if future is not None and future.on_progress is not None:
                payload, *rule = marshal.loads(frame.payload)
                future.on_progress(payload, Rule(*rule), _nothing)
        elif frame.hint == PROBE:
            echo = functools.partial(self._notify, "echo", frame.number, marshal.loads(frame.payload))
            if reactor.is_started:
                reactor.call_soon(waits.on_probe, echo)
            else:
                echo()
        elif (future := self._pending.pop(frame.number, None)) is not None:
            future.settle(functools.partial(_read_reply, frame))


_requests = _Requests()


def _read_reply(frame: Frame) -> Any:
    if frame.hint == ERROR:
        raise failures.as_raised(decode_error(frame.payload))
    return load(marshal.loads(frame.payload), frame)


def load(field: bytes | str, frame: Frame) -> Any:
    """What the host has packed."""
    if isinstance(field, bytes):
        return pickle.loads(field)
    received = from_field(field, iter(frame.blobs))
    return pickle.loads(received.data, buffers=received.opened(copy=False))


def _for_sender(failure: CodecError, arguments: tuple[Any, ...], plain: bool) -> CodecError:
    """The same failure, with a path that leaves out how a message is wrapped."""
    try:
        if arguments and type(arguments[-1]) is list:
            encode(messages.users_part(tuple(arguments[-1])), [], root="message", plain=plain, refs=True)
    except CodecError as alone:
        return alone
    return failure


def _nothing() -> None:
    pass


def has_host() -> bool:
    return uplink.current is not None


def is_in_actor() -> bool:
    return _requests.is_actor and has_host()


def become_actor() -> uplink.Uplink:
    assert uplink.current is not None
    _requests.is_actor = True
    uplink.current.serve_actor()
    return uplink.current


def call(name: str, *arguments: Any) -> ActorFuture[Any]:
    """A request that is about no actor in particular."""
    future: ActorFuture[Any] = ActorFuture()
    _requests.send(future, name, None, *arguments)
    return future


class RemoteAddress(Address):
    def __init__(self, token: str, urn: str, actor_class: type, name: str) -> None:
        super().__init__(urn, actor_class, name)
        self._token = token

    def is_alive(self) -> bool:
        return has_host() and self.request("is_alive").get()

    def send(self, message: Message, future: ActorFuture[Any] | None, release: Release | None = None) -> None:
        accepted: ActorFuture[None] = future or ActorFuture()
        _requests.send(accepted, "tell" if future is None else "ask", self._token, _as_data(message))
        if release is not None:
            accepted.when_settled(release)
        if future is None and not reactor.is_current():  # It brings a call's `Notice`, and must not block.
            accepted.get()

    def request(self, name: str, *arguments: Any) -> ActorFuture[Any]:
        future: ActorFuture[Any] = ActorFuture()
        future.needs_turn = name in NEED_TURN
        if name == "timer":
            arguments = (*arguments[:-1], _as_data(arguments[-1]))
        try:
            _requests.send(future, name, self._token, *arguments)
        except ActorError as refusal:
            future.fail(refusal)
        return future

    def withdraw(self, future: ActorFuture[Any], then: Callable[[bool], object]) -> None:
        def ask_host() -> None:
            then(number is not None and call("withdraw", number).get())

        number = future.letter
        borrow(ask_host)

    def begin_wait(self, waiter: Waiter, future: ActorFuture[Any]) -> None:
        _requests.begin_wait(waiter, future)


def _as_data(message: Message) -> list[Any]:
    """With lists for its own tuples, since those are quicker to encode."""
    if message[0] == messages.CALL:
        return [messages.CALL, list(message[1]), list(message[2]), message[3]]
    if message[0] == messages.ACTION and message[-1] is not None:  # The host may have another clock.
        return [*message[:-1], message[-1] - reactor.now()]
    return list(message)
