"""The reply to an `ask`, before it has come."""

from __future__ import annotations

import functools
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import pykka

from jido_actors._actors.replies import OnProgress
from jido_actors._exec.handle import resolve
from jido_actors._exec.owner import current_owner
from jido_actors._loop.interrupts import Bell, rest, synchronized
from jido_actors._loop.threads import borrow
from jido_actors._pool.options import seconds
from jido_actors.errors import JidoError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Source(Protocol):
    """Whoever is to settle a future. It may need the help of the thread that waits."""

    def wait(self, future: ActorFuture[Any], timeout: float | None) -> None:
        """Return once the future is settled, or the time is over."""

    def hurry(self, future: ActorFuture[Any]) -> None:
        """For one who must not block: settle it now, if that takes less than to be woken for it would."""

    def expect(self, future: ActorFuture[Any]) -> None:
        """Somebody waits for it without blocking."""

    def awaiting(
        self, future: ActorFuture[Any], woken: asyncio.Future[None]
    ) -> AbstractContextManager[object]:
        """For as long as the present task awaits it, by sleeping on `woken`."""


class _BeforeBlocking(threading.local):
    do: Callable[[], object] | None = None  # Lets go of what this thread holds, if a signal handler waits.


before_blocking = _BeforeBlocking()


class ActorFuture(pykka.Future[T]):
    """A `pykka.Future` that can be awaited without blocking the event loop.

    It takes no lock to be settled, so the reactor can do that. A reply is decoded by the first to ask for it,
    since decoding may run user code.
    """

    letter: Any = None  # The sender's note of the message, for withdrawing it.
    on_progress: OnProgress | None = None
    is_plain = False  # Whether its value is small, and can be read and packed without running user code.
    wants_outcome = False  # Whether its value is to be `Ok` or `Err`, as for an Action.
    as_declared: Callable[[Any], Any] | None = None  # From a sandbox: gives an `Ok`'s value its return type.
    needs_turn = False  # Whether the source's actor has to handle a message before this is settled.
    # Its sender waits with no time limit. So, as in `run`, telemetry handlers are called on that thread.
    sender_waits = False
    close_span: Callable[[JidoError | None], object] | None = None  # For that sender to call.
    _inputs: Sequence[ActorFuture[Any]] = ()  # Those that `map` or the like made it from.

    def __init__(self, source: Source | None = None) -> None:
        self._get_hook = None
        self.source = source
        self._lock = threading.RLock()
        self._reads: list[Callable[[], T]] = []  # The first counts. Each gives the value, or raises.
        self._callbacks: deque[Callable[[], object]] = deque()
        self._outcome: tuple[Any, BaseException | None] | None = None

    def get(self, *, timeout: float | None = None) -> T:
        """The reply. After `timeout` seconds it raises `pykka.Timeout`, and the message runs on.

        Raises:
            ActorError: The actor ended before it replied, or waiting would be a deadlock.
            Exception: What the actor raised, as its own class.
        """
        if not self._reads:
            timeout = seconds("timeout", timeout if timeout is None else max(timeout, 0))
            if self._get_hook is None and self.source is not None:
                self.source.wait(self, timeout)
            elif self._get_hook is None:
                self.block(timeout)
            if self._get_hook is not None:
                return super().get(timeout=timeout)
            if not self._reads:
                raise pykka.Timeout(f"{timeout} seconds")
        value, error = self._outcome or self._read()
        if error is not None:
            raise error.with_traceback(None)
        return value  # type: ignore[no-any-return]

    def set(self, value: T | None = None) -> None:
        """Give it its value. Raises `queue.Full` if it has one."""
        self._settle_once(lambda: value)

    def set_exception(self, exc_info: Any = None) -> None:
        """Give it an exception, by default the one that is being handled."""
        found: Any = exc_info or sys.exc_info()
        cls, error, _ = found
        self._settle_once(functools.partial(_raise, cls() if error is None else error))

    def set_get_hook(self, func: Callable[[float | None], T]) -> None:
        """Let `func(timeout)` give the value."""
        if self._reads:
            raise queue.Full
        pykka.Future.__init__(self)
        self._get_hook = func
        self._call_back()

    def filter(self, func: Any) -> Any:
        return _made_from(super().filter(func), self)  # type: ignore[misc]

    def join(self, *futures: pykka.Future[Any]) -> Any:
        return _made_from(super().join(*futures), self, *futures)

    def map(self, func: Any) -> Any:
        return _made_from(super().map(func), self)

    def reduce(self, func: Any, *args: Any) -> Any:
        return _made_from(super().reduce(func, *args), self)  # type: ignore[misc]

    def __await__(self) -> Generator[Any, None, T]:
        if self._get_hook is not None:  # It was made by `map` or the like, which can only block.
            for each in self._inputs:  # Here, where the wait holds no thread, and a deadlock is seen.
                yield from each.__await__()
            blocked: ActorFuture[T] = ActorFuture()
            borrow(functools.partial(blocked.follow, self.get))
            return (yield from blocked.__await__())
        if not self._reads and self.source is not None:
            self.source.hurry(self)
        if self._reads:
            yield  # Or a task that awaits one quick reply after another would starve the rest.
        else:
            waker = current_owner().waker()
            woken = waker.loop.create_future()
            self.when_settled(functools.partial(waker.call, resolve, woken))
            with nullcontext() if self.source is None else self.source.awaiting(self, woken):
                yield from woken.__await__()
        return self.get()

    __iter__ = __await__

    # For the runtime.

    @property
    def is_settled(self) -> bool:
        return bool(self._reads)

    def settle(self, read: Callable[[], Any], is_plain: bool = False) -> None:
        """From any thread. Only the first call counts."""
        if is_plain and not self._reads:
            self.is_plain = True
        self._reads.append(read)
        self.letter = None
        if self._callbacks:
            self._call_back()

    def succeed(self, value: object = None) -> None:
        self.settle(lambda: value, value is None or type(value) is bool)

    def fail(self, error: BaseException) -> None:
        self.settle(functools.partial(_raise, error))

    def follow(self, work: Callable[[], Any]) -> None:
        """Settle it with what `work` returns or raises."""
        try:
            self.succeed(work())
        except BaseException as failure:
            self.fail(failure)

    def when_settled(self, callback: Callable[[], object]) -> None:
        """The callback may run on the reactor."""
        self._add_callback(callback)
        if self.source is not None and not self._reads:
            self.source.expect(self)

    def block(self, timeout: float | None) -> None:
        if before_blocking.do is not None:
            before_blocking.do()
        bell = Bell()
        self._add_callback(bell.ring)
        if not rest(bell.hear, timeout):
            try:  # Or polling would pile them up.
                self._callbacks.remove(bell.ring)
            except (ValueError, IndexError):
                return

    def _add_callback(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)  # First, so that `settle` sees it or it sees `settle`.
        if self._reads or self._get_hook is not None:
            self._call_back()

    def _call_back(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.popleft()
            except IndexError:  # Another thread took it.
                return
            callback()

    def _settle_once(self, read: Callable[[], Any]) -> None:
        if self._reads or self._get_hook is not None:
            raise queue.Full
        self.settle(read)

    @synchronized
    def _read(self) -> tuple[Any, BaseException | None]:
        if self._outcome is None:
            try:
                self._outcome = self._reads[0](), None
            except Exception as failure:
                self._outcome = None, failure
            self._reads[0] = _spent  # It holds the reply's bytes.
        return self._outcome


def _made_from(future: Any, *inputs: pykka.Future[Any]) -> Any:
    future._inputs = [each for each in inputs if isinstance(each, ActorFuture)]
    return future


def _raise(error: BaseException) -> Any:
    raise error


def _spent() -> Any:
    raise AssertionError("a future is read once")
