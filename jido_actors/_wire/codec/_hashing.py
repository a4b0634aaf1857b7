"""Fill sets and dicts whose keys may have been chosen to collide."""

from __future__ import annotations

from time import thread_time
from typing import Any

from jido_actors._wire.codec._faults import require
from jido_actors._wire.codec._format import MAX_NATIVE_KEYS, Column

_BATCH = MAX_NATIVE_KEYS
_FIRST_ALLOWANCE = 0.5
_SECONDS_PER_KEY = 20e-6  # Some hundreds of times what an honest key takes.
_HASHINGS_PER_KEY = 20


class FloodGuard:
    """Keeps the filling of one message's tables linear in their size.

    Only `str` and `bytes` have secret hashes. Numbers can collide outright, or merely share a run of slots,
    which no count of their hashes shows. So this measures the thread's own processor time.
    """

    def __init__(self) -> None:
        self._allowance = _FIRST_ALLOWANCE
        self._longest = 0.0

    def fill(self, table: Any, keys: Column, values: Column | None) -> Any:
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            began = thread_time()
            hash(tuple(batch))  # A key with a slow hash earns more time.
            hashed = thread_time()
            table.update(batch if values is None else zip(batch, values[start : start + _BATCH], strict=True))
            self._charge(thread_time() - hashed, len(batch) * _SECONDS_PER_KEY, hashed - began)
        return table

    def _charge(self, spent: float, earned: float, hashing: float) -> None:
        self._allowance += earned + hashing * _HASHINGS_PER_KEY - spent
        self._longest = max(self._longest, spent)  # Forgiven, as the collector may have run.
        require(self._allowance + self._longest > 0, "too many keys of a set or dict collide")
