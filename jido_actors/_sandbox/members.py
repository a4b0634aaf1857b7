"""Which member of a rebuilt set is the copy of which member of the original."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

from jido_actors._action.sources import source_of
from jido_actors._wire.codec import CodecError, decode, encode

NO_TWIN = object()


def are_sets(value: Any, twin: Any) -> bool:
    return isinstance(value, set | frozenset) and isinstance(twin, set | frozenset)


def paired(members: Set[Any], twins: Set[Any]) -> Iterator[tuple[Any, Any]]:
    """Each member with its equal, or else with the twin that is made of the same plain data, or `NO_TWIN`.

    An instance of a subclass does not equal its copy. Nor does one that holds NaN, or compares by identity.
    """
    equals = {twin: twin for twin in twins}
    by_data: dict[bytes | None, Any] = {}
    if not equals.keys() >= members:
        # A validator may have changed a source in place, so a twin's own data counts too.
        by_data = {_data(twin): twin for twin in twins} | {_data(source_of(twin)): twin for twin in twins}
        by_data.pop(None, None)
    for member in members:
        if member in equals:
            yield member, equals[member]
        else:
            forms = map(_data, (source_of(member), member))
            yield member, next((by_data[data] for data in forms if data in by_data), NO_TWIN)


def _data(value: Any) -> bytes | None:
    """The same bytes for an instance as for the plain data that it becomes."""
    try:
        return encode(decode(encode(value, plain=True)))
    except CodecError:
        return None
