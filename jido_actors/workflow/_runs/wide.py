"""A state with many keys, as a tree of pages that never change.

A step makes new pages only on the way to the keys that it changes, and a worker is sent those alone.
A page is a dict of entries, or a list of pages among which a key's hash chooses.
"""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jido_actors._action.shared import Shared

Entries = dict[str, tuple[int, Any]]  # Each key's place in the state's order, and its value.

_MOST_KEYS_IN_A_DICT = 256
_HASH_BITS = 32
_BITS_A_LEVEL = 3
_MOST_ENTRIES = 32


class WideState(Mapping[str, Any]):
    __slots__ = ("_length", "_open", "_root")

    def __init__(self, root: Shared | None = None, length: int = 0, open: Callable[..., Any] = Shared.open):
        self._root = root or Shared({})
        self._length = length
        self._open = open

    def __getitem__(self, key: str) -> Any:
        entry = self._entry(key)
        if entry is None:
            raise KeyError(key)
        return entry[1]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return self._length

    def __or__(self, values: dict[str, Any]) -> WideState:
        entries, length = {}, self._length
        for key, value in values.items():
            old = self._entry(key)
            entries[key] = (length if old is None else old[0], value)
            length += old is None
        return WideState(_with(self._root.tail, entries, 0), length) if entries else self

    def copy(self) -> dict[str, Any]:
        items: list[Any] = [None] * self._length
        pages = [self._root]
        for page in map(self._open, pages):  # The loop also visits the pages that it appends.
            if type(page) is list:
                pages += page
                continue
            for key, (place, value) in page.items():
                items[place] = key, value
        return dict(items)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._root, self._length)

    def _entry(self, key: object) -> tuple[int, Any] | None:
        if not isinstance(key, str):
            return None
        page, shift = self._open(self._root), 0
        while type(page) is list:
            page, shift = self._open(page[_slot(key, shift)]), shift + _BITS_A_LEVEL
        return page.get(key)  # type: ignore[no-any-return]


def updated(state: dict[str, Any] | WideState, values: dict[str, Any]) -> dict[str, Any] | WideState:
    """`state | values`. A dict that has grown too large to copy at each step becomes a `WideState`."""
    new = state | values
    return WideState() | new if type(new) is dict and len(new) > _MOST_KEYS_IN_A_DICT else new


def _received(root: Shared, length: int) -> WideState:
    """The state in a worker. Open pages are cached, since each opening would unpickle the page again."""
    return WideState(root, length, functools.cache(operator.methodcaller("open")))


def _with(page: list[Shared] | Entries, entries: Entries, shift: int) -> Shared:
    if isinstance(page, dict):
        entries = page | entries
        if len(entries) <= _MOST_ENTRIES or shift >= _HASH_BITS:
            return Shared(entries)
        page = [Shared({})] * 2**_BITS_A_LEVEL
    parts: dict[int, Entries] = {}
    for key, entry in entries.items():
        parts.setdefault(_slot(key, shift), {})[key] = entry
    pages = page.copy()
    for slot, part in parts.items():
        pages[slot] = _with(page[slot].tail, part, shift + _BITS_A_LEVEL)
    return Shared(pages)


def _slot(key: str, shift: int) -> int:
    # Not `hash`, which differs between the host and its workers.
    return (zlib.crc32(key.encode(errors="surrogatepass")) >> shift) & ((1 << _BITS_A_LEVEL) - 1)
