"""The bodies of frames that go to a worker. It trusts the host, so each travels as a tuple, by `marshal`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from jido_actors._action.context import Carrier


@dataclass(slots=True)
class CallMessage:
    """A call, as it is for whichever worker gets it."""

    packed: tuple[Any, ...]  # A `PackedCall`.
    may_continue: bool
    execution_id: str
    trace_id: str
    span_id: str | None
    carrier: Carrier | None
    group: int  # As in `Call`.
    stops_group: bool
    packages: list[str] | None = None  # In a sandbox: those that it may read.
    is_checked_by_host: bool = False  # In a sandbox: whether the host will give the value its return type.
    is_function: bool = False  # Whether it is an Executor's, and no Action.


@dataclass(slots=True)
class CallBody:
    """The body of a CALL frame."""

    call: bytes  # A `CallMessage`, by `marshal`.
    size: int  # How many of its inputs have a ticket.
    deadline: float | None  # On the monotonic clock.
    limit: float | None  # On the running time of each input.
