"""What every backend with worker processes does: a request into bytes, a queue, and replies into values."""

from __future__ import annotations

import marshal
from typing import Any

from jido_actors._action.action import function_name
from jido_actors._action.results import Err, Ok, Outcome
from jido_actors._action.targets import Sealed, target_name
from jido_actors._call.functions import FunctionCall
from jido_actors._call.outcomes import Decode, cannot_cross, decode_outcome
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._loop.reactor import ErrorBoundary, reactor
from jido_actors._machine import Batch, Call
from jido_actors._pool.backend import Ended, JobListener, Patience, Request, overran
from jido_actors._pool.job import Job, Parcel
from jido_actors._pool.lives import WorkerLives
from jido_actors._pool.options import Options
from jido_actors._pool.queue import JobQueue
from jido_actors._wire import pickled
from jido_actors._wire.ambient import current_ambient
from jido_actors._wire.code import Definition, Initializer, Packer, PackError, pack_initializer
from jido_actors._wire.code.inheritance import inheriting
from jido_actors._wire.code.packer import TargetError
from jido_actors._wire.codec import CodecError, Unknown, decode, is_small_and_plain
from jido_actors._wire.frames import VALUE, Buffer
from jido_actors._wire.secret import for_sandbox
from jido_actors.errors import ActionInternalError, ConfigurationError, InvalidInputError
from jido_actors.errors._foreign import explained

_BUNCH = 100  # With more, the workers wait for the caller. With fewer, threads switch too often.
_PLAIN_MARSHAL = (
    2  # Later versions would let inputs share a dict, and make a worker keep some strings for good.
)


class RemoteBackend:
    """A `Backend`, but for `close`, `stats` and `after_fork`. Its subclass empties the queue."""

    def __init__(self, options: Options, initializer: Initializer | None) -> None:
        self.options = options
        self.initializer = initializer
        self._decode: Decode = pickled.decode if options.pickles_results else decode
        self._loop = loop = ErrorBoundary(self._on_internal_error)
        self._lives = WorkerLives(options.name)
        self._is_balance_due = False
        self.queue = queue = JobQueue(loop, options.max_queued, self._free_places, self._on_change)
        self.kill, self.disown, self.withdraw = queue.kill, queue.disown, queue.withdraw

    def _free_places(self) -> int:
        raise NotImplementedError

    def _balance(self) -> None:
        """Send waiting jobs to where there is room."""
        raise NotImplementedError

    def _kill_workers(self) -> None:
        raise NotImplementedError

    def _on_change(self) -> None:
        """Balancing comes in a turn of its own, so that it finds no worker in the middle of a change."""
        if not self._is_balance_due:
            self._is_balance_due = True
            self._loop.call_soon(self._on_balance_due)

    def _on_balance_due(self) -> None:
        self._is_balance_due = False
        self.queue.admit()
        self._balance()

    def _on_internal_error(self, failure: Exception) -> None:
        self._kill_workers()
        self.queue.fail_all(explained(ActionInternalError, "internal error in the supervisor", failure))

    def new_packer(self, borrow: bool) -> Packer:
        return Packer(borrow, self.initializer)

    def prepare(self, request: Request, listener: JobListener) -> Job:
        call, (execution_id, trace_id, _, carrier) = request.call, request.trace
        is_function, limit = type(call) is FunctionCall, self.options.call_timeout
        name = function_name(call.target) if is_function else target_name(call.target)
        if limit is None or (call.timeout is not None and call.timeout < limit):
            limit = call.timeout
        if limit == 0:
            raise overran(name, limit, has_started=False)
        target, packages, is_checked, pack = call.target, None, False, request.packer.pack
        if self.options.sandbox is not None:
            from jido_actors._sandbox.border import let_in

            call, target, packages, is_checked = let_in(call, self.options.initializer)
            pack = for_sandbox(pack)
            if limit is None and request.deadline is None:
                limit = self.options.default_timeout
        blobs: list[Buffer] = []
        needs: list[Definition] = []
        try:
            packed = pack(call, target, blobs, needs)
        except PackError as failure:
            reraise_interruption(failure)
            cls = ConfigurationError if isinstance(failure, TargetError) else InvalidInputError
            raise cannot_cross(failure, cls) from failure.__cause__
        message: Any = (  # A `CallMessage`. `marshal` takes only plain tuples.
            packed[:],
            call.may_continue,
            execution_id,
            trace_id,
            None if call.span is None else call.span.id,
            carrier,
            call.group,
            call.stops_group,
            packages,
            is_checked,
            is_function,
        )
        # A lambda that is made anew for each call has another pickle each time.
        kind = hash(packed.name or getattr(target, "__code__", packed.target))
        size, is_batch = len(packed.inputs), type(call) is Batch
        parcel = Parcel(
            name,
            marshal.dumps(message, _PLAIN_MARSHAL),
            blobs or (),
            needs or (),
            current_ambient(self.queue.has_jobs()),
            size,
            kind,
            is_batch,
            request.deadline,
            limit,
            request.reports_start,
        )
        return Job(parcel, listener, call.may_start, request.variables, execution_id, trace_id)

    def submit(self, job: Job, patience: Patience) -> None:
        self.queue.submit(job)
        if len(self.queue.inbox) == _BUNCH:  # Or workers would stand idle until the caller's burst is over.
            reactor.give_way()

    def outcomes(self, call: Call, ended: Ended) -> list[Outcome]:
        unknown, outcomes = self._unknown_classes(call), []
        for kind, _, _, payload, blobs in ended.replies:
            if self.options.sandbox is None:
                outcomes.append(decode_outcome(kind, payload, blobs, unknown, str, self._decode))
            else:
                from jido_actors._sandbox.border import let_out

                outcomes.append(let_out(call, kind, payload, blobs, unknown))
        if ended.failure is not None:
            outcomes.append(Err(ended.failure))
        return outcomes

    def plain_success(self, ended: Ended) -> Outcome | None:
        if len(ended.replies) != 1 or ended.failure is not None or self.options.sandbox is not None:
            return None
        if self.options.pickles_results:  # This may be the reactor.
            return None
        kind, _, _, payload, _ = ended.replies[0]
        try:
            return Ok(decode(payload)) if kind == VALUE and is_small_and_plain(payload) else None
        except CodecError as failure:  # `outcomes` says so.
            reraise_interruption(failure)
            return None

    def progress(self, call: Call, payload: bytes) -> object:
        return self._decode(payload, unknown=self._unknown_classes(call))

    def _unknown_classes(self, call: Call) -> Unknown:
        """What becomes of a value whose class the host has not loaded."""
        if self.options.sandbox is not None:
            return "refuse"
        return "plain" if isinstance(call.target, (str, Sealed)) else "tuple"


def packed_initializer(options: Options, is_local: bool = False) -> Initializer | None:
    """As it is now, which is at the supervisor's first call. Raises `JidoError` if it cannot be sent."""
    if options.initializer is None:
        return None
    try:
        if options.sandbox is not None:
            return for_sandbox(pack_initializer)(options.initializer)
        if not is_local:
            return pack_initializer(options.initializer)
        with inheriting() as popen:
            return pack_initializer(options.initializer)._replace(has_pipes=popen.has_pipes)
    except PackError as failure:
        raise cannot_cross(failure, ConfigurationError) from None
