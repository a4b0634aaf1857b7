"""A job as bytes, and its replies as values. The process pool in between handles only the bytes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jido_actors._action.machine import Batch, Call
from jido_actors._action.results import Err, Ok, Outcome
from jido_actors._action.targets import Sealed
from jido_actors._supervisor.job import Backend, Job
from jido_actors._supervisor.options import Options
from jido_actors._wire import frames
from jido_actors._wire.ambient import packed_ambient
from jido_actors._wire.code import Definition, Packed, Packer, PackError, pack, pack_target
from jido_actors._wire.codec import CodecError, NotInert, decode, decode_inert
from jido_actors._wire.outcomes import cannot_cross, decode_outcome
from jido_actors._wire.requests import to_field
from jido_actors.errors import ConfigurationError, InvalidInputError, JidoError
from jido_actors.errors._signals import reraise_interruption

if TYPE_CHECKING:
    from jido_actors._supervisor.sandbox.border import Border


class Request(NamedTuple):
    """The same for whichever worker gets it."""

    fields: tuple[Any, ...]  # Plain enough for `marshal`.
    blobs: Sequence[Any]
    needs: tuple[Definition, ...]
    ambient: tuple[Packed, ...]
    size: int  # How many inputs it holds.
    kind: int  # Equal for calls of one Action, so that its speed can be learned.
    is_bulky: bool  # A batch, or large. It travels alone.


class _Packing:
    """What one execution has packed, so that its later calls need not do so again."""

    __slots__ = ("context", "packed_context", "packer")

    def __init__(self, borrow: bool) -> None:
        self.packer = Packer(borrow=borrow)
        self.context: Mapping[str, Any] | None = None
        self.packed_context: Packed | None = None


def make_request(job: Job, runnable: Any) -> Request:
    """Raises `JidoError` if something cannot be sent."""
    call, client = job.call, job.client
    try:
        target = pack_target(runnable)
        ambient = packed_ambient()
    except PackError as failure:
        reraise_interruption(failure)
        raise cannot_cross(failure, ConfigurationError) from failure.__cause__
    blobs: list[Any] = []
    target_field = to_field(target, blobs)
    try:
        # Most executions are one call with no context, and need to remember nothing.
        if client.packing is None and not (call.context or call.key is not None or type(call) is Batch):
            input, count, context = pack(call.input, borrow=client.is_awaited), 0, None
        else:
            input, count, context = _pack_among_others(call, job)
        visit = None if call.visit is None else pack(call.visit, root="resume value")
    except PackError as failure:
        reraise_interruption(failure)
        raise cannot_cross(failure, InvalidInputError) from failure.__cause__
    fields = (
        target_field,
        to_field(input, blobs),
        b"" if context is None else to_field(context, blobs),
        visit and to_field(visit, blobs),
        count,
        call.may_continue,
        client.execution_id,
        client.trace_id,
        call.span and call.span.id,
        client.carrier,
    )
    needs = target.needs + input.needs + (context.needs if context else ()) + (visit.needs if visit else ())
    return Request(fields, blobs or (), needs, ambient, count or 1, hash(target.data), bool(count or blobs))


def _pack_among_others(call: Call, job: Job) -> tuple[Packed, int, Packed | None]:
    packing = job.client.packing
    if packing is None:
        packing = job.client.packing = _Packing(job.client.is_awaited)
    if packing.context is not call.context:
        packing.packed_context = packing.packer.pack(dict(call.context), "context") if call.context else None
        packing.context = call.context
    if type(call) is not Batch:
        return packing.packer.pack(call.input), 0, packing.packed_context
    try:
        return packing.packer.pack_each(call.input), len(call.input), packing.packed_context
    except PackError as failure:
        if not failure.index:
            raise
        # The items before it run now. It comes first in a later batch, and fails alone.
        return packing.packer.pack_each(call.input[: failure.index]), failure.index, packing.packed_context


class WireBackend(Backend):
    """A backend whose Actions run in other processes."""

    options: Options

    @functools.cached_property
    def _border(self) -> Border | None:
        if self.options.sandbox is None:
            return None
        from jido_actors._supervisor.sandbox.border import Border

        return Border(self.options, make_request)

    def submit(self, job: Job, attend: bool) -> None:
        border = self._border
        try:
            job.request = make_request(job, job.call.target) if border is None else border.request(job)
        except JidoError as error:
            job.end(error)
        else:
            self.send(job, attend)

    def send(self, job: Job, attend: bool) -> None:
        raise NotImplementedError

    def outcomes(self, job: Job) -> list[Outcome]:
        unknown = self.unknown_classes(job)
        read = decode_outcome if self._border is None else functools.partial(self._border.admit, job)
        outcomes = [read(kind, payload, blobs, unknown) for kind, _, _, payload, blobs in job.replies]
        if job.failure is not None:
            outcomes.append(Err(job.failure))
        return outcomes

    def read_if_inert(self, job: Job) -> bool:
        if job.failure is not None or len(job.replies) != 1 or self._border is not None:
            return False
        kind, _, _, payload, blobs = job.replies[0]
        if kind != frames.VALUE or blobs or len(payload) > frames.LARGE:
            return False
        try:
            job.outcomes = [Ok(decode_inert(payload))]
        except NotInert:
            return False
        except CodecError as failure:
            reraise_interruption(failure)
            return False
        return True

    def progress(self, job: Job, payload: bytes) -> Any:
        return decode(payload, unknown=self.unknown_classes(job))

    def unknown_classes(self, job: Job) -> Any:
        """What becomes of a value whose class the host has not loaded."""
        if self._border is not None:
            return "refuse"
        return "plain" if isinstance(job.call.target, (str, Sealed)) else "error"
