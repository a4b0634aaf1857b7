"""In the host: an initializer, and what each call brings for its sake.

The host does not know what the initializer will keep or change. So a call brings all the code that it may
have kept, and points out each object that it may have changed: see `alias_pickler`.
`claims` is the worker's end.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MappingProxyType, NoneType
from typing import Any, NamedTuple

from jido_actors._wire.code import claims
from jido_actors._wire.code.diagnosis import first_fault
from jido_actors._wire.code.names import names_in
from jido_actors._wire.code.parcels import Definition, Packed
from jido_actors._wire.code.pickler import CODE_TYPES
from jido_actors._wire.code.places import Place, Places, imported_modules, is_data
from jido_actors._wire.code.session import Deferred, PickleMark, Reduction
from jido_actors._wire.code.singletons import first_memo
from jido_actors._wire.code.stored import CallPickler

_NEVER_CHANGED = (
    NoneType,
    int,
    float,
    str,
    bytes,
    tuple,
    frozenset,
    CodeType,
    Deferred,
    PickleMark,
    *CODE_TYPES,
)
_RUN_AT_ONCE = ("<listcomp>", "<setcomp>", "<dictcomp>")


class Initializer(NamedTuple):
    packed: Packed
    needs: tuple[Definition, ...]
    code: tuple[object, ...] = ()  # The by-value code that a worker may still hold when it has returned.
    objects: Mapping[int, tuple[int, object]] = MappingProxyType({})  # By id: its index, and the object.
    has_pipes: bool = False  # Such as a queue's, which a worker must empty its buffer into before it exits.
    places: Places | None = None


def pack_initializer(initializer: Callable[[], object]) -> Initializer:
    """Raises `PackError`."""
    pickler = CallPickler()
    pickler.session.within_code = True
    contents = _Contents(pickler, initializer)
    try:
        packed = pickler.pack(Deferred(claims.arrived, Deferred(claims.arriving), initializer, contents))
    except Exception as error:
        raise first_fault("initializer", initializer, error) from error
    objects = {id(each): (index, each) for index, each in enumerate(contents.objects)}
    return Initializer(
        packed, tuple(pickler.session.needs), contents.code, objects, places=Places(contents.package)
    )


class _Contents:
    """Written after the initializer, it lists what went with that."""

    def __init__(self, pickler: CallPickler, initializer: Callable[[], object]) -> None:
        self._pickler, self._start = pickler, getattr(initializer, "func", initializer)
        self.package = str(getattr(self._start, "__module__", "")).partition(".")[0]
        self.code: tuple[object, ...] = ()
        self.objects: list[object] = []

    def __reduce__(self) -> Reduction:
        brought = self._pickler.session.code.values()
        self.code = tuple(each for each in brought if each is not self._start or _may_live_on(each))
        if brought:
            own = first_memo()
            written = (each for key, (_, each) in self._pickler.memo.copy().items() if key not in own)
            self.objects = [each for each in written if not issubclass(type(each), _NEVER_CHANGED)]
        scripts = [each.__globals__ for each in brought if type(each) is FunctionType]
        imported = _imported_by([vars(sys.modules["__main__"]), *scripts])
        return claims.Contents, (self.objects, self.package, imported, bool(self.code))


def _imported_by(scripts: list[dict[str, Any]]) -> list[Place]:
    """What they got by `from library import TABLE`. Calls are likely to bring it."""
    values = {id(value) for variables in scripts for value in list(variables.values()) if is_data(value)}
    return [
        (module, ((True, name),))
        for module, variables in imported_modules().items()
        for name, value in variables.copy().items()
        if id(value) in values and id(value) not in first_memo()
    ]


def _may_live_on(start: Any) -> bool:
    """If no part of the initializer's own body can run again, calls need not bring what it reads."""
    if type(start) is not FunctionType or inspect.iscoroutinefunction(start):
        return True
    code = start.__code__
    return start.__name__ in (*names_in(code).globals, *code.co_freevars) or _defines_code(code)


def _defines_code(code: CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return any(each.co_name not in _RUN_AT_ONCE or _defines_code(each) for each in inner)
