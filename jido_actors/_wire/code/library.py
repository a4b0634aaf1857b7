"""A worker's store of Definitions, and the loading of what the host packed."""

from __future__ import annotations

import io
import marshal
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from jido_actors._action.action import Action, Runnable
from jido_actors._wire.code import shells
from jido_actors._wire.code.importable import home_of
from jido_actors._wire.code.parcels import BARE_PICKLE, Entry, entries, entry_for, opened, split_header
from jido_actors._wire.code.plans import Plan, apply_all

K = TypeVar("K")
V = TypeVar("V")

_MOST_CACHED = 512
_LONGEST_KEY = 64 * 1024
_NO_IDS: frozenset[int] = frozenset()


class _Target(NamedTuple):
    ready: Callable[[Sequence[io.BytesIO]], Any]
    ids: frozenset[int]  # Forgetting any of these Definitions drops it.
    dynamic: list[Plan] | None = None  # Its plans, if any of them looks globals up by name.


class Library:
    """What a worker keeps for its host.

    Loading puts by-value globals and closures back as the host had them, so it is for one thread, between
    calls. Load a call's target last: its view of a global is the newest.
    """

    def __init__(self) -> None:
        self._defined: dict[int, Entry] = {}
        self._plans: dict[bytes | int, Plan] = {}
        self._imported: dict[bytes, Any] = {}
        self._targets: dict[bytes, _Target] = {}
        self._of_this_call: dict[Plan, None] = {}  # Those that have been used since the last target.

    def define(self, id: int, data: bytes, buffers: Iterable[io.BytesIO] = ()) -> None:
        """Keep a Definition, after those that it needs. Nothing in it is loaded yet."""
        self._defined[id] = entry_for(id, data, buffers)

    def forget(self, ids: Iterable[int]) -> None:
        gone = set(ids)
        for id in gone:
            self._defined.pop(id, None)
        self._targets = {data: each for data, each in self._targets.items() if gone.isdisjoint(each.ids)}
        self._plans = {part: plan for part, plan in self._plans.items() if gone.isdisjoint(plan.ids)}

    def load(self, data: bytes, buffers: Sequence[io.BytesIO] = (), *, copy: bool = False) -> Any:
        """The value. Its large arrays are views of `buffers`, so give `copy` to load from those again."""
        if data[0] == BARE_PICKLE:
            return pickle.loads(data)
        (parts, values, layout), stream = split_header(data)
        apply_all(self._plans_of(parts, values), _payload(values))
        return pickle.loads(stream, buffers=opened(layout, buffers, copy))

    def load_each(self, data: bytes, buffers: Sequence[io.BytesIO] = ()) -> Iterator[Any]:
        """The inputs of a batch. Take each just before its call."""
        if data[0] != BARE_PICKLE:
            (parts, values, layout), stream = split_header(data)
            if type(layout) is tuple:
                return _each(self._plans_of(parts, values), _payload(values), stream, layout, iter(buffers))
        inputs: list[Any] = self.load(data, buffers)
        return iter(inputs)

    def load_target(self, data: bytes, buffers: Sequence[io.BytesIO] = ()) -> Any:
        """A `Runnable` that is ready for one call, or an import string."""
        imported = self._imported.get(data)
        if imported is not None:
            self._of_this_call.clear()
            return imported
        target = self._targets.get(data)
        if target is None:
            target = self._prepare(data)
            if len(data) <= _LONGEST_KEY:
                _remember(self._targets, data, target)
        runnable = target.ready(buffers)
        if target.dynamic:
            target.dynamic[0].drop_leftovers([*target.dynamic, *self._of_this_call])
        self._of_this_call.clear()
        return runnable

    def _plans_of(self, parts: Iterable[bytes | int], values: bytes | int) -> list[Plan]:
        plans = []
        for part in parts:
            plan = self._plans.get(part)
            if plan is None:
                plan = _remember(self._plans, part, Plan(_payload(part)))
                if isinstance(part, int):
                    plan.ids.add(part)
            if isinstance(values, int):
                plan.ids.add(values)  # Its closures hold a copy of these, which is to go when they do.
            plans.append(plan)
            self._of_this_call[plan] = None
        return plans

    def _prepare(self, data: bytes) -> _Target:
        if data[0] == BARE_PICKLE:
            return _Target(self._as_value(data), _NO_IDS)
        (parts, values, layout), stream = split_header(data)
        if layout == "sealed":
            return _unseal(stream)
        plans = self._plans_of(parts, values)
        ids = _NO_IDS.union(*(plan.ids for plan in plans))
        ready = _as_code(plans, _payload(values)) if layout is None else self._as_value(data)
        return _Target(ready, ids, plans if any(plan.is_dynamic for plan in plans) else None)

    def _as_value(self, data: bytes) -> Callable[[Sequence[io.BytesIO]], Any]:
        """For a target that is imported, or is an object with state, of which each call gets a new copy."""
        action: Action[..., Any] | None = None
        may_be_imported = data[0] == BARE_PICKLE and len(data) < 1024

        def ready(buffers: Sequence[io.BytesIO]) -> Any:
            nonlocal action, may_be_imported
            runnable = target = self.load(data, buffers, copy=True)
            if callable(target) and not isinstance(target, Runnable):
                runnable = action = action or Action(target)
                action.function = target
            may_be_imported = may_be_imported and (isinstance(target, str) or home_of(target) is not None)
            if may_be_imported:
                _remember(self._imported, data, runnable)
            return runnable

        return ready

    def __repr__(self) -> str:
        return f"<Library of {len(self._defined)} definitions>"


def _unseal(sealed: memoryview) -> _Target:
    definitions, data, buffers = marshal.loads(sealed)
    library = Library()  # Its own, since the host knows none of these Definitions and cannot forget them.
    for id, payload, own_buffers in definitions:
        library.define(id, payload, map(io.BytesIO, own_buffers))
    received = list(map(io.BytesIO, buffers))
    return _Target(lambda _: library.load_target(data, received), _NO_IDS)


def _as_code(plans: list[Plan], values: bytes | memoryview) -> Callable[[Sequence[io.BytesIO]], Any]:
    root = plans[0].root
    action = None

    def ready(_: Sequence[io.BytesIO]) -> Any:
        nonlocal action
        apply_all(plans, values)
        if isinstance(root, Runnable):
            return root
        action = action or shells.action_for(root, plans[0].body)
        action.function = root
        return action

    return ready


def _each(
    plans: list[Plan],
    values: bytes | memoryview,
    stream: memoryview,
    layout: tuple[list[int], dict[int, str]],
    buffers: Iterator[io.BytesIO],
) -> Iterator[Any]:
    (sizes, layouts), end = layout, 0
    for index, size in enumerate(sizes):
        if plans:
            apply_all(plans, values)
        start, end = end, end + size
        if index in layouts:
            yield pickle.loads(stream[start:end], buffers=list(opened(layouts[index], buffers)))
        else:
            yield pickle.loads(stream[start:end])


def _payload(part: bytes | int) -> bytes | memoryview:
    return entries[part].payload if isinstance(part, int) else part


def _remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= _MOST_CACHED:
        del cache[next(iter(cache))]
    cache[key] = value
    return value
