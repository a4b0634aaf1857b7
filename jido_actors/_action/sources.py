"""What each member of a set was checked from, since it has no place by which to find its copy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic_core import PydanticOmit, SchemaError


class _Note(NamedTuple):
    number: int
    member: Any  # So that it keeps its id.
    source: Any


_notes: ContextVar[dict[int, _Note]] = ContextVar("notes")  # By the member's id.


@contextlib.contextmanager
def noting_sources() -> Iterator[None]:
    token = _notes.set({})
    try:
        yield
    finally:
        _notes.reset(token)


def check_member(source: Any, check: Callable[[Any], Any]) -> Any:
    try:
        member = check(source)
    except SchemaError as fault:  # So pydantic shows a wrapper that the member is to be left out.
        if "Uncaught Omit" in str(fault):
            raise PydanticOmit from None
        raise
    if (notes := _notes.get(None)) is not None:
        notes.setdefault(id(member), _Note(len(notes), member, source))
    return member


def source_of(member: Any) -> Any:
    """Within `noting_sources`. One that no check has made is its own source."""
    note = _notes.get().get(id(member))
    return member if note is None else note.source


def in_order_made(members: Iterable[Any]) -> list[Any]:
    """Within `noting_sources`: those that a check has made. A set's own order differs between processes."""
    notes = _notes.get()
    return [note.member for note in sorted(notes[id(each)] for each in members if id(each) in notes)]
