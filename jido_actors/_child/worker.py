"""A worker's life: set up, then run one call at a time until the host has no more."""

from __future__ import annotations

import atexit
import contextvars
import functools
import logging
import marshal
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Coroutine, Iterator
from io import BytesIO
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from jido_actors._action.action import Runnable
from jido_actors._action.context import Context
from jido_actors._action.results import Err, Outcome
from jido_actors._call.outcomes import cannot_cross, encode_outcome, encode_progress
from jido_actors._call.perform import as_runnable, perform
from jido_actors._child import signals, stdio
from jido_actors._child.logs import Forwarder
from jido_actors._child.surroundings import Surroundings
from jido_actors._child.uplink import Uplink
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import PackedCall, PackError, entries
from jido_actors._wire.code.initializer import claiming_changes
from jido_actors._wire.code.loader import Loader, LoadError, garbage
from jido_actors._wire.code.parcels import Received, from_field
from jido_actors._wire.code.scope import scope
from jido_actors._wire.control import Settings
from jido_actors._wire.errors import encode_error
from jido_actors._wire.registered import inherit
from jido_actors.errors import ActionExecutionError, ConfigurationError, InvalidInputError, JidoError
from jido_actors.errors._foreign import explained

if TYPE_CHECKING:
    import asyncio

_LONGEST_HINT = 2**32 - 1


class Worker:
    _uplink_class = Uplink
    _plain = False  # Whether the application's classes go up as plain data.

    def __init__(
        self, connection: int, tickets: int, credits: int, settings: Settings, failure: JidoError | None
    ) -> None:
        self._uplink = self._uplink_class(connection, tickets, credits)
        self._settings = settings
        self._failure = failure  # Why this worker cannot start.
        self._forwarder = Forwarder(self._log)
        self._surroundings = Surroundings(self._forwarder)
        self._streams = stdio.Streams()
        self._settled_tasks = 0  # How many threads and tasks there were once the initializer had run.
        self._running: int | None = None  # The number of the call that may emit.
        self._loop: asyncio.AbstractEventLoop | None = None

    def serve(self) -> NoReturn:
        atexit._clear()  # The template's are not ours to run.
        multiprocessing.set_start_method(None, force=True)
        logging.root.handlers.clear()  # A preloaded module's `basicConfig` would show each record twice.
        signals.restore_in_forks()
        if "numpy.random" in sys.modules:  # Unlike `random`, it would give every fork the same numbers.
            sys.modules["numpy.random"].seed()
        os.register_at_fork(after_in_child=self._disown)
        try:
            expect_soon = False
            while True:
                expect_soon = self._handle(self._uplink.receive(expect_soon))
        except (EOFError, OSError):
            atexit._run_exitfuncs()
            stdio.flush()
            os._exit(0)

    def _disown(self) -> None:
        logging.root.removeHandler(self._forwarder)
        self._running = None
        self._uplink.close_in_fork()

    def _handle(self, received: list[frames.Frame]) -> bool:
        for kind, number, hint, payload, blobs in received:  # noqa: B007
            body = marshal.loads(payload)
            if kind == frames.CALL:
                self._call(number, body, iter(blobs))
            elif kind == frames.DEFINE:
                entries.define(number, from_field(body[0], iter(blobs)), body[1])
            elif kind == frames.FORGET:
                entries.forget(body)
            elif kind == frames.AMBIENT:
                self._take_on(Ambient(*body))
            else:
                self._set_up(body, iter(blobs))
        return bool(hint)

    def _take_on(self, ambient: Ambient) -> None:
        self._surroundings.adopt(ambient)
        inherit(ambient.types)

    def _set_up(self, initializer: Any, blobs: Iterator[BytesIO]) -> None:
        if self._failure is None and initializer is not None:
            try:
                self._run_initializer(from_field(initializer, blobs))
            except BaseException as failure:
                self._failure = start_failure("the initializer", failure)
            self._streams = stdio.Streams()
        stdio.flush()
        self._uplink.send(frames.READY, 0, b"" if self._failure is None else encode_error(self._failure))

    def _run_initializer(self, packed: Received) -> None:
        self._surroundings.restore()
        initializer = packed.load_copy()
        with claiming_changes():
            started = initializer()
            if isinstance(started, Coroutine):
                self._wait(started)
        self._settled_tasks = self._count_tasks()

    def _count_tasks(self) -> int:
        tasks = 0 if self._loop is None else len(sys.modules["asyncio"].all_tasks(self._loop))
        return threading.active_count() + tasks

    def _call(self, first: int, body: Any, blobs: Iterator[BytesIO]) -> None:
        call, size, deadline, limit = body
        packed, may_continue, execution, trace, span, carrier, *_ = call
        loader = Loader(PackedCall(*packed), blobs)
        for number in range(first, first + size):
            if not self._uplink.claim(number):
                return
            began = monotonic()
            self._running = number
            due = deadline if limit is None else min(began + limit, deadline or began + limit)
            try:
                self._surroundings.restore()
                is_code_running = bool(scope.kept) and self._count_tasks() > self._settled_tasks
                target, value, data, visit = loader.load(number - first, is_code_running)
                runnable = self._runnable(target)
                emit = functools.partial(self._emit, number)
                context = Context(data, execution, trace, span, due, emit, visit, carrier)
            except BaseException as failure:
                outcome: Outcome = Err(_load_failure(failure))
            else:
                run = contextvars.copy_context().run
                outcome = run(perform, runnable, value, context, may_continue, self._wait)
            is_success = self._answer(number, outcome, began)
            # What the Action left must not harm the next. The caller does not wait for this.
            signal.alarm(0)
            self._streams.restore()
            garbage.collect_if_large()
            if not is_success:
                return

    def _runnable(self, target: Any) -> Runnable | str:
        return as_runnable(target)

    def _answer(self, number: int, outcome: Outcome, began: float) -> bool:
        """Returns whether it was a success."""
        blobs: list[Any] = []
        kind, payload = encode_outcome(outcome, blobs, self._plain)
        if blobs or len(payload) > self._settings.max_message_size:
            try:
                self._check_size("result", payload, blobs)
            except JidoError as error:
                blobs = []
                kind, payload = encode_outcome(Err(error), None)
        stdio.flush()
        with self._uplink.sending:
            self._running = None
            self._uplink.send(
                kind, number, payload, blobs, min(int((monotonic() - began) * 1e6), _LONGEST_HINT)
            )
        return kind != frames.FAILURE

    def _log(self, payload: bytes) -> None:
        self._uplink.charge(payload)
        self._uplink.send(frames.LOG, 0, payload)

    def _emit(self, number: int, value: Any) -> None:
        payload = encode_progress(value, self._plain)
        self._check_size("progress", payload, [])
        if self._running == number:
            self._uplink.charge(payload)
        with self._uplink.sending:
            if self._running == number:  # A thread may have kept the context of a call that is over.
                self._uplink.send(frames.PROGRESS, number, payload)

    def _check_size(self, role: str, payload: bytes, blobs: list[Any]) -> None:
        size = len(payload) + sum(len(blob) + frames.OVERHEAD for blob in blobs)
        limit = self._settings.max_message_size
        if size > limit:
            raise ActionExecutionError(
                f"the {role} takes {size} bytes, over max_message_size ({limit})",
                {"reason": "protocol", "size": size, "max_message_size": limit, "retry": False},
            )

    def _wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """One loop serves every call, since a client that is kept warm is bound to the loop that made it."""
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        loop = self._loop
        task = loop.create_task(coroutine)
        task.add_done_callback(lambda _: loop.stop())
        while not task.done():  # A task that an earlier call left may stop the loop, or call `sys.exit`.
            try:
                loop.run_forever()
            except SystemExit as ending:
                if type(ending) is not SystemExit:  # As when `grace` unwinds the Action.
                    raise
        return task.result()


def _load_failure(failure: BaseException) -> JidoError:
    role = "surroundings"
    if isinstance(failure, LoadError) and failure.__cause__ is not None:
        role, failure = failure.role, failure.__cause__
    cls = InvalidInputError if role in ("input", "context") else ConfigurationError
    if isinstance(failure, PackError):  # The host left a global out, and the initializer did not set it.
        return cannot_cross(failure, cls)
    return explained(cls, f"the worker cannot load the {role}", failure)


def start_failure(what: str, failure: BaseException) -> JidoError:
    return explained(ConfigurationError, f"a worker cannot start, since {what} failed", failure)
