"""A worker's life: set up, then run one call at a time until the host has no more.

For each input it takes the ticket, takes on the host's settings, loads and runs the Action, and answers. Then
it puts its process back in order, which the caller does not wait for. It leaves that round in three ways:

    the host hangs up                    it runs its exit functions, and exits
    it is unfit for another call         it sends RETIRING, and waits for the host to hang up
    a failed Action left work running    it sends DOOMED before the answer, and waits to be killed
"""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import decimal
import functools
import logging
import marshal
import multiprocessing
import os
from collections.abc import Coroutine, Iterator
from io import BytesIO
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from jido_actors._action.context import Context, current_context, nth_span_id
from jido_actors._action.results import Err, Outcome
from jido_actors._call.functions import call_function, encode_answer
from jido_actors._call.outcomes import Encode, encode_outcome, encode_progress
from jido_actors._call.perform import as_runnable, perform
from jido_actors._child import devtools, failures, open_files, signals, stdio, warmup
from jido_actors._child.admission import StoppedGroups
from jido_actors._child.baseline import Baseline
from jido_actors._child.connection import HostConnection
from jido_actors._child.event_loop import EventLoop
from jido_actors._child.grace import Stopped
from jido_actors._child.headroom import Headroom
from jido_actors._child.inherited import InheritedSettings
from jido_actors._child.last_words import LastWords
from jido_actors._child.leftovers import Leftovers
from jido_actors._child.logs import Forwarder
from jido_actors._child.setters import touched
from jido_actors._child.shared_memory import Segments
from jido_actors._child.signals import deferral
from jido_actors._child.uplink import WorkerUplink
from jido_actors._wire import codec, frames, pickled, uplink
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import PackedCall, entries
from jido_actors._wire.code.claims import claiming_changes
from jido_actors._wire.code.loader import Loader, garbage
from jido_actors._wire.code.parcels import Received, from_field
from jido_actors._wire.control import Settings
from jido_actors._wire.errors import encode_error
from jido_actors._wire.messages import CallBody, CallMessage
from jido_actors.errors import JidoError
from jido_actors.errors._foreign import as_error

if TYPE_CHECKING:
    from jido_actors._child.sandbox.confinement import Confinement

_LONGEST_HINT = 2**32 - 1


class WorkerMain:
    def __init__(
        self,
        connection: HostConnection,
        settings: Settings,
        failure: JidoError | None,
        preloaded_filters: list[Any],
        *,
        stopped_groups: StoppedGroups | None,
        segments: Segments | None,
        confinement: Confinement | None,
    ) -> None:
        """A sandboxed worker has `confinement`, and neither of the other two."""
        self._connection = connection
        self._settings = settings
        # Once this is set, no Action runs here: the greeting or the present call reports it.
        self._failure = failure or (confinement.failure if confinement else None)
        self._stopped_groups = stopped_groups
        self._segments = segments
        self._confinement = confinement
        self._is_plain = confinement is not None  # Whether the application's classes go up as plain data.
        self._uplink = WorkerUplink(
            connection,
            settings.max_message_size,
            self._is_plain,
            self._encode,
            self._emit,
            self._before_answer,
            lambda: (self._context, self._loop.task),
        )
        self._forwarder = Forwarder(self._send_log)
        self._encoder: Encode = pickled.encode if settings.pickles_results else codec.encode
        self._inherited = InheritedSettings(preloaded_filters)
        self._loop = EventLoop()
        self._leftovers = Leftovers(self._loop)
        self._last_words = LastWords(connection.credits, self._loop, settings.grace)
        self._save_coverage = devtools.coverage_saver() if confinement is None else None
        self._baseline: Baseline | None = None  # A worker that serves one call needs none.
        self._headroom: Headroom | None = None  # Measured after the first call.
        self._initializer: Received | None = None  # Until it has run.
        self._context: Context | None = None  # The present call's, once it has been loaded.
        self._number = 0  # That of its ticket.
        self._is_fork = False  # One that an Action or an actor has made.

    def serve(self) -> NoReturn:
        self._detach_from_template()
        try:
            expect_soon = False
            while True:
                self._uplink.wait_in(self._loop)
                for frame in self._uplink.receive(expect_soon):
                    expect_soon = self._handle(*frame)
        except (EOFError, OSError):  # The host has hung up.
            _exit_in_order(0)
        except Stopped:  # The signal for `grace` came between calls.
            stdio.flush()
            os._exit(0)

    def _detach_from_template(self) -> None:
        atexit._clear()  # The template's are not ours to run.
        multiprocessing.set_start_method(None, force=True)
        # A preloaded module's `basicConfig` would show each record twice.
        logging.root.handlers = [self._forwarder]
        signals.restore_in_forks()
        devtools.explain_breakpoints()
        uplink.current = self._uplink
        self._loop.watch_other_loops()
        os.register_at_fork(after_in_child=self._disown)
        self._last_words.listen()

    def _disown(self) -> None:
        """In a fork that an Action has made."""
        self._is_fork, self._stopped_groups = True, None  # Its failure is not the call's.
        self._uplink.letters.clear()
        logging.root.removeHandler(self._forwarder)
        LastWords.fall_silent()
        self._connection.close_in_fork()
        uplink.current = None

    def _handle(self, kind: int, number: int, hint: int, payload: bytes, blobs: tuple[BytesIO, ...]) -> bool:
        """Returns whether the host expects to send more at once."""
        body = marshal.loads(payload)
        if kind == frames.CALL:
            self._dispatch(number, hint, CallBody(*body), iter(blobs))
        elif kind == frames.DEFINE:
            entries.define(number, from_field(body[0], iter(blobs)), body[1])
        elif kind == frames.FORGET:
            entries.forget(body)
        elif kind == frames.AMBIENT:
            host = Ambient._make(body)
            self._inherited.follow(self._confinement.relocate(host) if self._confinement else host)
        else:
            self._set_up(None if body is None else from_field(body, iter(blobs)))
        return bool(hint & frames.EXPECT_SOON)

    # Setting up.

    def _set_up(self, initializer: Received | None) -> None:
        self._initializer = initializer
        with contextlib.suppress(Exception):  # The initializer or the first call tries again, and says why.
            self._inherited.apply()
        if self._confinement is None:  # A sandbox would not hold a thread that was started before it.
            self._initialize()
        if not self._settings.is_single_use:
            self._baseline = Baseline(self._connection.descriptors, self._last_words.report_crashes)
        stdio.flush()
        self._connection.send(frames.READY, 0, b"" if self._failure is None else encode_error(self._failure))
        if self._settings.is_single_use and not self._failure and self._connection.stays_quiet(warmup.LULL):
            warmup.make_dummy_call()
            self._leftovers.begin_call()
            call = CallMessage((), False, "", "", None, None, 0, False)
            self._new_variables().run(self._run, call, warmup.dummy_loader(), 0, 0, None)

    def _initialize(self) -> None:
        packed, self._initializer = self._initializer, None
        if packed is None or self._failure is not None:
            return
        try:
            self._inherited.apply()
            with self._inherited.keeping_choices():
                initializer = packed.load_copy()
                with claiming_changes():
                    if isinstance(started := initializer(), Coroutine):
                        self._loop.run(started)
        except BaseException as failure:
            self._failure = failures.start_failure("the initializer", failure)
        logging.root.addHandler(self._forwarder)
        if self._segments is not None:
            self._segments.created.clear()  # They stay with the tracker, and so end with this worker.
        self._leftovers.accept_processes()

    def _confine(self, confinement: Confinement, packages: list[str]) -> None:
        """Only the call says which packages it may read. Nothing of it has been loaded yet."""
        self._connection.close_tickets()
        self._failure = self._failure or confinement.restrict(packages)
        self._initialize()
        self._take_on_settings()

    # Running calls.

    def _dispatch(self, first: int, hint: int, dispatch: CallBody, blobs: Iterator[BytesIO]) -> None:
        """Run the inputs of one CALL frame. The host takes back the tickets of any that are left."""
        call = CallMessage(*marshal.loads(dispatch.call))
        loader = Loader(PackedCall._make(call.packed), blobs, _as_it_is if call.is_function else as_runnable)
        stopped = self._stopped_groups if call.group else None
        stake = stopped.stake if stopped is not None and call.stops_group else None
        is_batch = dispatch.size > 1
        for number in range(first, first + dispatch.size):
            self._leftovers.begin_call()
            self._take_on_settings()
            variables = self._new_variables()  # While the ticket is on its way.
            if number == first and hint & frames.TICKET_FOLLOWS:
                self._connection.wait_for_ticket(number)
            # The host counts an input whose ticket is taken as started, and waits for its answer.
            if is_batch and stopped and stopped.has(call.group) and not self._connection.holds_ticket(number):
                return
            if not self._connection.take_ticket(number):
                return
            if stake is not None:
                stake[0] = call.group
            if self._confinement is not None:
                self._confine(self._confinement, call.packages or [])
                variables = self._new_variables()  # Its initializer has only now run.
            began = monotonic()
            deadline = dispatch.deadline
            if dispatch.limit is not None:
                deadline = min(began + dispatch.limit, deadline or began + dispatch.limit)
            try:
                try:
                    outcome = variables.run(self._run, call, loader, number - first, number, deadline)
                finally:
                    deferral.is_on = True  # An alarm that the Action left must not cost it its answer.
            except BaseException as failure:  # One rang just too soon for that.
                outcome = Err(as_error(failure))
            is_success = self._answer(call, number, outcome, began, stake, None if is_batch else stopped)
            del outcome, variables  # Or they would count as memory that the call has left.
            self._recover()
            if not is_success:
                return

    def _run(
        self, call: CallMessage, loader: Loader, index: int, number: int, deadline: float | None
    ) -> Outcome:
        if self._failure is not None:
            return Err(self._failure)
        try:
            target, input, data, visit = loader.load(index)
            if call.is_checked_by_host and self._confinement is not None:
                target = self._confinement.unconverted(target)
        except BaseException as failure:
            return Err(failures.load_failure(failure))
        emit, self._number = functools.partial(self._emit, number), number
        span_id = nth_span_id(call.span_id, index) if index and call.span_id else call.span_id
        self._context = context = Context(
            data, call.execution_id, call.trace_id, span_id, deadline, emit, visit, call.carrier
        )
        if call.is_function:
            return call_function(target, input, context, self._loop.run)
        return perform(target, input, context, call.may_continue, self._loop.run)

    def _new_variables(self) -> contextvars.Context:
        variables = contextvars.copy_context()
        variables.run(decimal.setcontext, self._inherited.decimal_context.copy())
        return variables

    def _take_on_settings(self) -> None:
        try:
            self._inherited.apply()
        except Exception as failure:
            self._failure = self._failure or failures.cannot_follow(failure)

    def _emit(self, number: int, value: object) -> None:
        # The codec would take what a signal handler raises for a fault of the value.
        payload = deferral.call(encode_progress, value, self._is_plain, self._encoder)
        if len(payload) > self._settings.max_message_size:
            raise failures.too_large("progress", len(payload), self._settings.max_message_size)
        self._connection.send_progress(number, payload)

    def _send_log(self, payload: bytes) -> None:
        """A task that an earlier call left must not pass for the present call."""
        number, context = self._number, self._context  # In this order, since the next call may be starting.
        self._connection.send_log(
            payload, number if context is not None and current_context.get() is context else 0
        )

    def _answer(
        self,
        call: CallMessage,
        number: int,
        outcome: Outcome,
        began: float,
        stake: memoryview | None,
        reported: StoppedGroups | None,
    ) -> bool:
        """Returns whether it was a success. The host is told if the call's group is in `reported`."""
        if call.stops_group and isinstance(outcome, Err):
            self._stop_group(call)  # Now, since others could start a hundred items while a traceback is read.
        kind, payload, blobs = self._encode(outcome, call.is_function)
        is_doomed = False
        if kind == frames.FAILURE:
            self._stop_group(call)
            is_doomed = self._confinement is None and self._leftovers.exist(self._context)
        if self._segments is not None and self._segments.created:
            self._segments.end_call(is_success=kind != frames.FAILURE)
        self._context = None
        if self._settings.sandbox and self._settings.sandbox["write"]:  # It is killed once it has answered.
            open_files.close_written()
        self._before_answer()
        if stake is not None:
            stake[0] = 0  # Before the answer, after which a death fails no call.
        if reported is not None and kind != frames.FAILURE and reported.has(call.group):
            self._connection.send(frames.GROUP_STOPPED, number)
        if is_doomed:
            self._connection.send(frames.DOOMED, number)
        if (microseconds := int((monotonic() - began) * 1e6)) > _LONGEST_HINT:  # `min` takes 1% of an item.
            microseconds = _LONGEST_HINT
        self._connection.send(kind, number, payload, blobs, microseconds)
        if is_doomed:
            with contextlib.suppress(OSError):
                self._connection.wait_for_hang_up()
        if is_doomed or self._confinement is not None:  # Its answer counts only once it is dead.
            os._exit(0)
        return kind != frames.FAILURE

    def _before_answer(self) -> None:
        if self._save_coverage is not None:
            self._save_coverage()
        stdio.flush()

    def _stop_group(self, call: CallMessage) -> None:
        if call.stops_group and call.group and self._stopped_groups is not None:
            self._stopped_groups.add(call.group)

    def _encode(self, outcome: Outcome, is_function: bool = False) -> tuple[int, bytes, list[frames.Buffer]]:
        if self._is_fork:  # It has no answer to give.
            _exit_in_order(failures.report_in_fork(outcome, is_function))
        blobs: list[frames.Buffer] = []
        if is_function:
            kind, payload = encode_answer(outcome, blobs)
        else:
            kind, payload = encode_outcome(outcome, blobs, self._is_plain, self._encoder)
        size, limit = len(payload), self._settings.max_message_size
        if blobs:
            size += sum(len(blob) + frames.OVERHEAD for blob in blobs)
        if size > limit:
            refusal = Err(failures.too_large("result", size, limit))
            return *encode_outcome(refusal, None, False, self._encoder), []
        return kind, payload, blobs

    # Between calls.

    def _recover(self) -> None:
        """Make this process fit for another call, or retire."""
        if self._baseline is None:  # It has served its one call. The host knows, and hangs up.
            self._wait_for_hang_up()
        if not self._restore(self._baseline):
            self._connection.send(frames.RETIRING)
            self._wait_for_hang_up()
        deferral.is_on = False
        if deferral.waiting:
            deferral.run_waiting()

    def _restore(self, baseline: Baseline) -> bool:
        if touched:
            try:
                self._inherited.restore_touched()  # First, since the time zone is read from the environment.
            except OSError:
                return False
        if self._failure is not None or not baseline.restore():
            return False
        if "processes" in touched and not self._leftovers.accept_processes():
            return False
        garbage.collect_if_large()
        if self._headroom is None:
            self._headroom = Headroom(self._settings.memory_limit)
        return not self._headroom.is_low()

    def _wait_for_hang_up(self) -> NoReturn:
        self._connection.wait_for_hang_up()
        raise EOFError


def _as_it_is(function: object) -> object:
    return function


def _exit_in_order(status: int) -> NoReturn:
    atexit._run_exitfuncs()
    open_files.close_written()
    stdio.flush()
    os._exit(status)
