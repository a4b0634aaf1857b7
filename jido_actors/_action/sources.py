"""What each member of a set was checked from, since it has no place by which to find its copy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

# By the member's id: the member, so that it keeps that id, and its source.
_sources: ContextVar[dict[int, tuple[Any, Any]]] = ContextVar("sources")


@contextlib.contextmanager
def noting_sources() -> Iterator[None]:
    token = _sources.set({})
    try:
        yield
    finally:
        _sources.reset(token)


def check_member(source: Any, check: Callable[[Any], Any]) -> Any:
    member = check(source)
    if (sources := _sources.get(None)) is not None:
        sources.setdefault(id(member), (member, source))
    return member


def source_of(member: Any) -> Any:
    """Within `noting_sources`. One that no check has made is its own source."""
    return _sources.get().get(id(member), (member, member))[1]
