"""Saying which part of a value cannot be sent."""

from __future__ import annotations

import collections
import contextlib
import functools
import reprlib
import types
from collections.abc import Iterator
from typing import Any

from jido_actors._action.isolation import attributes_of
from jido_actors._wire.codec import type_name

_FIX = (
    "Send plain data in its place, make it inside the Action (functools.cache keeps it warm), "
    "or use an InProcessSupervisor."
)


class PackError(ValueError):
    """A value cannot be sent to a worker."""

    def __init__(self, path: str, type_name: str, reason: str) -> None:
        super().__init__(path, type_name, reason)
        self.path = path
        self.type_name = type_name

    def __str__(self) -> str:
        return f"cannot send {self.path}, of type {self.type_name}, to a worker: {self.args[2]}. {_FIX}"


def blame(root: str, value: Any, culprit: Any, error: Exception) -> PackError:
    """The error for `culprit`, which is somewhere in `value`."""
    if isinstance(error, RecursionError):
        return PackError(root, type_name(type(value)), "it is nested too deeply")
    return PackError(
        root + _path_to(culprit, value), type_name(type(culprit)), str(error) or type(error).__name__
    )


def _path_to(culprit: Any, value: Any) -> str:
    queue, seen = collections.deque([("", value)]), {id(value): value}
    while queue:
        path, holder = queue.popleft()
        if holder is culprit:
            return path
        with contextlib.suppress(Exception):  # A look inside may run the holder's code, as for an empty slot.
            for step, child in _children(holder):
                if type(child) not in (str, int, float) and id(child) not in seen:
                    seen[id(child)] = child
                    queue.append((path + step, child))
    return ""


def _children(holder: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, type | types.ModuleType | types.FunctionType):
        return
    if isinstance(holder, dict | types.MappingProxyType):
        for key, child in list(holder.items()):
            yield ".keys()", key
            yield f"[{reprlib.repr(key)}]", child
    elif isinstance(holder, list | tuple | set | frozenset | collections.deque):
        yield from ((f"[{index}]", child) for index, child in enumerate(list(holder)))
    elif isinstance(holder, functools.partial):
        yield from ((".func", holder.func), (".args", holder.args), (".keywords", holder.keywords))
    elif isinstance(holder, types.MethodType | types.BuiltinMethodType):
        yield ".__self__", holder.__self__
    yield from ((f".{name}", child) for name, child in attributes_of(holder).items())
