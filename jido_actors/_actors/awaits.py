"""Who cannot go on until an `asyncio` future is done.

A task that awaits a future leaves a callback on it, and so does each helper of `asyncio` that waits on a
task's behalf. There is no public way to read those. One that is not known here is taken to hold up nobody.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

_with_one_left: weakref.WeakSet[Any] = weakref.WeakSet()  # Races, by their callbacks.


def held_up_by(future: Any) -> Iterator[object]:
    """The future itself, and then every task and future that is waiting for it, however indirectly."""
    due, seen = [future], set()
    while due:
        if (future := due.pop()) is not None and future not in seen and not future.done():
            seen.add(future)
            yield future
            due += [_waiter(callback, future) for callback, _ in list(future._callbacks or ())]


def _waiter(callback: Any, future: Any) -> Any:
    asyncio, owner = sys.modules["asyncio"], getattr(callback, "__self__", None)
    if isinstance(owner, asyncio.Task):
        return owner if owner._fut_waiter is future else None
    if isinstance(callback, MethodType) and isinstance(owner, asyncio.TaskGroup):
        return owner._on_completed_fut  # It has one only at the end of its block.
    if isinstance(callback, functools.partial) and callback.func is asyncio.tasks._release_waiter:
        return callback.args[0]  # `wait_for`, in Python 3.11.
    if not isinstance(callback, FunctionType | MethodType) or callback.__module__ != "asyncio.tasks":
        return None
    variables = _variables(callback)
    match callback.__qualname__.partition(".")[0]:
        case "gather" | "shield":
            return variables.get("outer")
        case "_wait":
            is_race = variables["return_when"] == asyncio.FIRST_COMPLETED
            if not is_race or _is_last(future, callback, variables["counter"]):
                return variables["waiter"]
        case "as_completed" | "_AsCompletedIterator":  # The second is from Python 3.13 on.
            if _is_last(future, callback, len(variables.get("todo", ()))) and variables["done"].empty():
                return next(iter(variables["done"]._getters.copy()), None)
    return None


def _variables(callback: FunctionType | MethodType) -> dict[str, Any]:
    """A function's free variables, or the attributes of a method's object, with no underscore in front."""
    if isinstance(callback, MethodType):
        return {name.lstrip("_"): value for name, value in vars(callback.__self__).copy().items()}
    variables = {}
    for name, cell in zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not set yet.
            variables[name] = cell.cell_contents
    return variables


def _is_last(future: Any, race: object, left: int) -> bool:
    """A rival is counted out before its waiter is woken. So the count is believed one turn later."""
    if race in _with_one_left:
        return True
    if left == 1:
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            future.get_loop().call_soon_threadsafe(_with_one_left.add, race)
    return False
