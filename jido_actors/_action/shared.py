"""Values that never change, so that a worker needs each of them only once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any


class Shared:
    """Marks a value that nobody will change. In a worker, `open` gives a fresh copy of it.

    With `base`, the value is `base + tail` (list, tuple, str, bytes) or `base | tail` (dict, set).
    """

    __slots__ = ("__weakref__", "_whole", "base", "packed", "tail")

    def __init__(self, tail: Any, base: Shared | None = None) -> None:
        self.tail = tail
        self.base = base
        self.packed: Any = None  # The wire's note of how `tail` travels.
        self._whole: Any = None

    def open(self) -> Any:
        """The whole value, not copied."""
        link, tails = self, []
        while (whole := link._whole) is None and link.base is not None:
            tails.append(link.tail)
            link = link.base
        start = link.tail if whole is None else whole
        if not tails:
            return start
        link._whole = None  # If every link kept its whole value, a chain's memory would be quadratic.
        whole = self._whole = joined([start, *reversed(tails)])
        return whole

    def __repr__(self) -> str:
        return f"<Shared {type(self.tail).__name__}>"


def joined(parts: Sequence[Any]) -> Any:
    """A base and its tails as one value. No part is changed."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, str | bytes):
        return first[:0].join(parts)
    if isinstance(first, list | tuple):
        return type(first)(itertools.chain.from_iterable(parts))
    if isinstance(first, frozenset):
        return first.union(*parts[1:])
    whole = first.copy()
    for part in parts[1:]:
        whole |= part
    return whole
