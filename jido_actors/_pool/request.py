"""A job as bytes, and its replies as values. The process pool in between handles only the bytes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jido_actors._action.results import Err, Ok, Outcome
from jido_actors._action.targets import Sealed
from jido_actors._call.outcomes import cannot_cross, decode_outcome
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._machine import Batch
from jido_actors._pool.job import Backend, Job
from jido_actors._pool.options import Options
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient, current_ambient
from jido_actors._wire.code import Definition, Initializer, Packer, PackError, pack_initializer
from jido_actors._wire.code.packer import TargetError
from jido_actors._wire.codec import CodecError, NotInert, decode, decode_inert
from jido_actors._wire.messages import CallMessage
from jido_actors.errors import ConfigurationError, InvalidInputError, JidoError

if TYPE_CHECKING:
    from jido_actors._pool.sandbox.border import Border


class Request(NamedTuple):
    """The same for whichever worker gets it."""

    fields: tuple[Any, ...]  # Plain enough for `marshal`.
    blobs: Sequence[Any]
    needs: Sequence[Definition]
    ambient: Ambient
    size: int  # How many inputs it holds.
    kind: int  # Equal for calls of one Action, so that its speed can be learned.
    is_bulky: bool  # A batch, or large. It travels alone.


def make_request(job: Job, runnable: Any, initializer: Initializer | None) -> Request:
    """Raises `JidoError` if something cannot be sent."""
    call, client = job.call, job.client
    if client.packing is None:
        client.packing = Packer(client.is_awaited, initializer)
    blobs: list[Any] = []
    needs: list[Definition] = []
    try:
        packed = client.packing.pack(call, runnable, blobs, needs)
    except PackError as failure:
        reraise_interruption(failure)
        cls = ConfigurationError if isinstance(failure, TargetError) else InvalidInputError
        raise cannot_cross(failure, cls) from failure.__cause__
    span = None if call.span is None else call.span.id
    ids = client.execution_id, client.trace_id, span, client.carrier
    fields = tuple(CallMessage(tuple(packed), call.may_continue, *ids, call.group, call.stops_group))
    kind, is_bulky = hash(packed.name or packed.target), type(call) is Batch or bool(blobs)
    return Request(fields, blobs, needs, current_ambient(), len(packed.inputs), kind, is_bulky)


def packed_initializer(options: Options) -> Initializer | None:
    try:
        return None if options.initializer is None else pack_initializer(options.initializer)
    except PackError as failure:
        raise cannot_cross(failure, ConfigurationError) from None


class WireBackend(Backend):
    """A backend whose Actions run in other processes."""

    options: Options

    @functools.cached_property
    def _border(self) -> Border | None:
        if self.options.sandbox is None:
            return None
        from jido_actors._pool.sandbox.border import Border

        return Border(self.options, self._request)

    @functools.cached_property
    def initializer(self) -> Initializer | None:
        """As it was at the first call. Raises `ConfigurationError`."""
        return packed_initializer(self.options)

    def _request(self, job: Job, runnable: Any) -> Request:
        return make_request(job, runnable, self.initializer)

    def submit(self, job: Job, attend: bool) -> None:
        border = self._border
        try:
            job.request = self._request(job, job.call.target) if border is None else border.request(job)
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
        return "plain" if isinstance(job.call.target, (str, Sealed)) else "tuple"
