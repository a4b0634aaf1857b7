"""What the reducers share while one call is pickled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jido_actors._wire.code.faults import PackError
    from jido_actors._wire.code.parcels import Definition

# What `__reduce__` returns: a name, or a function with its arguments and then a state. Or `NotImplemented`.
Reduction = Any
Global = tuple[int, str]  # The id of a dictionary of globals or of a class, and a name in it.


class Deferred:
    """Loads as `function(*arguments)`. Like any object, it loads once however often a pickle holds it."""

    __slots__ = ("reduction",)

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduction: Reduction = function, arguments

    def __reduce__(self) -> Reduction:
        return self.reduction

    def __call__(self) -> None:
        """Never called. `pickle` wants the function of a reduction to be callable, and a step may be one."""


class PickleMark:
    """Calls back when the pickler gets to it. Put last in a state, it tells that the state is written."""

    __slots__ = ("_callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def __reduce__(self) -> Reduction:
        self._callback()
        return tuple, ()


class Session:
    __slots__ = ("code", "needs", "stand_ins", "unfilled", "unsendable", "within_code")

    def __init__(self, unsendable: Mapping[Global, PackError]) -> None:
        self.code: dict[int, Any] = {}  # The by-value functions, classes and modules met so far, by id.
        self.needs: dict[Definition, None] = {}
        # The one `Deferred` for each cell and each dictionary of globals, by id. The memo keeps those alive.
        self.stand_ins: dict[int, Deferred] = {}
        self.unfilled: dict[int, dict[str, Any]] = {}  # The members of each class that is being written.
        self.unsendable = unsendable  # What to leave out, in the hope that the worker has its own.
        self.within_code = False  # Whether what is being written was reached through code, and not input.

    def entering_code(self) -> PickleMark | None:
        """Call it before a state of by-value code is written, and put the result last in that state."""
        if self.within_code:
            return None
        self.within_code = True
        return PickleMark(self._leave_code)

    def _leave_code(self) -> None:
        self.within_code = False
