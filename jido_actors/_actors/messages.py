"""What an actor can be sent, and how that is packed for its process.

A message is a tuple, whose first item is its kind.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from pykka import messages as pykkas
from pykka._introspection import introspect_attrs

from jido_actors._action.context import Carrier, Context
from jido_actors._call.outcomes import cannot_cross
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._wire.code import Packed
from jido_actors._wire.code.diagnosis import first_fault
from jido_actors._wire.code.pickler import Pickler
from jido_actors._wire.code.stream import PickleStream
from jido_actors.errors import ActorError, InvalidInputError

RECEIVE: Final = 0  # message
CALL: Final = 1  # path, args, kwargs
GET: Final = 2  # path
SET: Final = 3  # path, value
ACTION: Final = 4  # name, input, context, visit, deadline
ATTRIBUTES: Final = 5  # Answered with the table that a proxy needs.
END: Final = 6  # Run `on_stop`, and end this life.
UNTRUSTED: Final = 7  # message. A sandbox's `tell`: see `Letter.is_untrusted`.

Message = tuple[Any, ...]
Ids = tuple[str, str, str | None, Carrier | None]  # Of the sender's execution, trace and span.
Attributes = dict[tuple[str, ...], tuple[bool, bool]]  # By path: whether it is callable, and traversable.

_ATOMS = frozenset({type(None), bool, int, float, str})
_PYKKAS: dict[type, int] = {pykkas.ProxyCall: CALL, pykkas.ProxyGetAttr: GET, pykkas.ProxySetAttr: SET}
_PYKKAS_BY_KIND = {kind: cls for cls, kind in _PYKKAS.items()}


@dataclass(frozen=True)
class Down:
    """What a monitor gets at each end of an actor or a tree.

    Attributes:
        ref: The actor's ref, or the `Tree`.
        error: Why it ended. `None` after a stop.
        restarting: Whether it is being started again.
        dropped: How many waiting `tell`s were lost.
    """

    ref: Any
    error: ActorError | None
    restarting: bool
    dropped: int


def from_pykka(message: Any) -> Message:
    """What a user gave to `tell` or `ask`, which may be one of `pykka.messages`."""
    kind = _PYKKAS.get(type(message))
    return (RECEIVE, message) if kind is None else (kind, *message)


def to_pykka(message: Message) -> Any:
    return message[1] if message[0] in (RECEIVE, UNTRUSTED) else _PYKKAS_BY_KIND[message[0]](*message[1:])


def ids_of(context: Context | None) -> Ids | None:
    if context is None:
        return None
    return context.execution_id, context.trace_id, context.span_id, context._carrier


def context_with(ids: Ids | None) -> Context | None:
    return None if ids is None else Context(None, *ids[:3], carrier=ids[3])


def describe(message: Message) -> str:
    """The method or attribute that it is for."""
    if message[0] in (CALL, GET, SET):
        return ".".join(message[1])
    return str(message[1]) if message[0] == ACTION else "on_receive"


class _Nobody:
    """pykka compares each attribute with a proxy. `None` would leave that to the attribute's `==`."""

    def __eq__(self, other: object) -> bool:
        return False


def attributes_of(actor: object) -> Attributes:
    found = introspect_attrs(root=actor, proxy=_Nobody())  # type: ignore[arg-type]
    return {path: (info.callable, info.traversable) for path, info in found.items()}


class _NeedsCode(Exception):
    pass


class _PlainPickler(pickle.Pickler):
    """`pickle` asks `reducer_override` about all but the built-in containers and scalars."""

    def reducer_override(self, obj: object) -> Any:
        raise _NeedsCode


def pack(message: Message) -> Packed:
    """A copy, as bytes. Raises `InvalidInputError`."""
    if len(message) == 2 and type(message[1]) in _ATOMS:
        return Packed(pickle.dumps(message, 5))
    return pack_value(message, "message", users_part)


def pack_value(value: Any, root: str, shown: Callable[[Any], Any] = lambda value: value) -> Packed:
    """Only what may hold code pays for the code pickler."""
    try:
        try:
            _PlainPickler(stream := PickleStream(False), 5, buffer_callback=stream.keep_in_band).dump(value)
        except _NeedsCode:
            return Pickler().pack(value)
        return stream.take(b"")
    except Exception as failure:
        reraise_interruption(failure)
        raise cannot_cross(first_fault(root, shown(value), failure), InvalidInputError) from failure


def users_part(message: Message) -> Any:
    """What to search for the value that cannot be sent, so that its path makes sense to the sender."""
    if message[0] == CALL:
        return {**dict(enumerate(message[2])), **message[3]}
    return message[-1] if message[0] != ACTION else {"input": message[2], "context": message[3]}


def is_stop(message: Any) -> bool:
    return type(message) is pykkas._ActorStop
