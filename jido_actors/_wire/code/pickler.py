"""cloudpickle's pickler, and which reducer it uses for what."""

from __future__ import annotations

import copyreg
import enum
import io
import os
import pickle
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from jido_actors._action.action import Action
from jido_actors._wire.code import classes, functions, generators, inheritance, models, modules, singletons
from jido_actors._wire.code.faults import PackError
from jido_actors._wire.code.importable import (
    has_import_name,
    imported,
    imported_once,
    is_runtime,
    look_up,
    path_through_wrappers,
)
from jido_actors._wire.code.parcels import Packed
from jido_actors._wire.code.reducers import REDUCERS, reduce_proxy
from jido_actors._wire.code.session import Deferred, Global, PickleMark, Reduction, Session
from jido_actors._wire.code.stream import PickleStream
from jido_actors._wire.codec import reduce_exception

Reducer = Callable[[Session, Any], Reduction]

CODE_TYPES = (types.FunctionType, type, types.ModuleType, Action, functions.CacheWrapper)

_CLOUDPICKLES = cloudpickle.Pickler.dispatch_table.maps[0]
_NAMED_IN_TYPES = {
    each for each in vars(types).values() if type(each) is type and each.__module__ == "builtins"
}
_NOTHING: Mapping[Global, PackError] = {}
# By kind of pickler, and class. Any other class may be dropped or changed, so its reducer is worked out anew.
_lasting_reducers: defaultdict[type, dict[type, Reducer | None]] = defaultdict(dict)
# By id: the functions and classes that we are made of, once they are found to go by name. A pickle of code is
# full of them. Not the standard library's functions, which a program may replace. Each entry is just what
# `reduce_by_name` gives, or a value's digest would change when the table grew.
_FOUNDATION = ("jido_actors", "cloudpickle", "pydantic", "pydantic_core")
_FOUNDATION_CLASSES = ("builtins", "functools", "types")
_named_for_good: dict[int, tuple[object, Reduction]] = {id(imported_once): (imported_once, "imported_once")}


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It may write several pickles. Later ones refer to what earlier ones hold, so load them together."""

    # cloudpickle's own is a `ChainMap`, which would cost a microsecond for each object. See `_reducer_for`.
    dispatch_table = copyreg.dispatch_table

    def __init__(self, borrow: bool = False, unsendable: Mapping[Global, PackError] = _NOTHING) -> None:
        self.session = Session(unsendable)
        self._reducers = _lasting_reducers[type(self)].copy()
        self._stream = stream = PickleStream(borrow)
        pickle.Pickler.__init__(self, stream, 5, buffer_callback=stream.keep_in_band)
        self.memo = singletons.first_memo()
        self._preamble = singletons.PREAMBLE

    def pack(self, value: Any) -> Packed:
        pickle.Pickler.dump(self, value)  # cloudpickle's `dump` would hide a `RecursionError`.
        preamble, self._preamble = self._preamble, b""
        return self._stream.take(preamble)

    def follow(self, other: Pickler) -> None:
        """Write the next pickle as `other` would, which itself stays as it is."""
        self.memo, self._preamble = other.memo, other._preamble
        self.session.stand_ins = other.session.stand_ins

    def reducer_override(self, obj: Any) -> Reduction:
        if id(obj) in _named_for_good:
            return _named_for_good[id(obj)][1]
        cls = type(obj)
        if cls is Deferred:
            return obj.reduction
        try:
            reducer = self._reducers[cls]
        except KeyError:
            reducer = self._reducers[cls] = self.reducer_for(cls)
            if is_runtime(str(cls.__module__)) and has_import_name(cls):
                _lasting_reducers[type(self)][cls] = reducer
        reduction = NotImplemented if reducer is None else reducer(self.session, obj)
        if self.session.unfilled and id(cls) in self.session.unfilled:
            return classes.with_methods_first(self.session, cls, self.spelled_out(obj, reduction))
        return reduction

    def spelled_out(self, obj: Any, reduction: Reduction) -> Reduction:
        """In place of `NotImplemented`, what `pickle` would go on to use for this instance."""
        if reduction is not NotImplemented:
            return reduction
        registered = self.dispatch_table.get(type(obj))
        return obj.__reduce_ex__(5) if registered is None else registered(obj)

    def reducer_for(self, cls: type) -> Reducer | None:
        return None if cls is PickleMark else _reducer_for(cls)


def reduce_by_name(obj: Any) -> Reduction | None:
    """How a worker finds this function, class or Action by itself, or `None` if it must go by value."""
    if has_import_name(obj):
        if not isinstance(obj, (type, types.FunctionType)):
            return obj.__qualname__
        if _is_foundation(obj) and look_up(obj) is obj:
            return imported_once, (obj.__module__, obj.__qualname__)
        if type(obj) is type and obj in _NAMED_IN_TYPES:  # Some, such as `NoneType`, have no other name.
            return cloudpickle.Pickler.reducer_override(None, obj)
        return NotImplemented
    if isinstance(obj, type):
        return models.reduce_parametrised(obj)
    path = path_through_wrappers(obj)
    return None if path is None else (imported, (obj.__module__, path))


def _is_foundation(code: Any) -> bool:
    package = str(code.__module__).partition(".")[0]
    return package in _FOUNDATION or (package in _FOUNDATION_CLASSES and isinstance(code, type))


def _code_reducer(by_value: Reducer) -> Reducer:
    def reduce(session: Session, obj: Any) -> Reduction:
        reduction = reduce_by_name(obj)
        is_ours = reduction is not None and _is_foundation(obj)
        if is_ours and (type(obj) is types.FunctionType or has_import_name(obj)):  # Not `RootModel[int]`.
            _named_for_good[id(obj)] = obj, reduction
        return by_value(session, obj) if reduction is None else reduction

    return reduce


_BY_VALUE: dict[type, Reducer] = {
    types.FunctionType: _code_reducer(functions.reduce_function),
    type: _code_reducer(classes.reduce_class),
    Action: _code_reducer(functions.reduce_action),
    functions.CacheWrapper: _code_reducer(functions.reduce_cache),
    types.ModuleType: modules.reduce_module,
}


def _reducer_for(cls: type) -> Reducer | None:
    for kind, reducer in _BY_VALUE.items():
        if issubclass(cls, kind):
            return reducer
    plain = models.reducer_for(cls)  # Early, since each call asks anew about each of the program's models.
    if plain is None and (drawing := generators.reducer_for(cls)) is not None:
        return drawing
    plain = plain or _plain_reducer_for(cls)
    return None if plain is None else lambda _, obj: plain(obj)


def _plain_reducer_for(cls: type) -> Callable[[Any], Reduction] | None:
    """For objects that need nothing of the session."""
    if issubclass(cls, io.IOBase) or cls in (type(sys.stdin), type(sys.stdout), type(sys.stderr)):
        return _reduce_file
    if (known := REDUCERS.get(cls) or singletons.REDUCERS.get(cls) or _CLOUDPICKLES.get(cls)) is not None:
        return known
    if issubclass(cls, BaseException):
        return reduce_exception
    if cls in Pickler.dispatch_table:
        return None
    if cls is type(os.environb):
        return singletons.reduce_environment
    if singletons.is_sentinel_class(cls):
        return singletons.reduce_sentinel
    if issubclass(cls, enum.Enum):
        return None if has_import_name(cls) else classes.reduce_member
    if issubclass(cls, getattr(sys.modules.get("multiprocessing.managers"), "BaseProxy", ())):
        return reduce_proxy
    if inheritance.may_be_inherited(cls):
        return inheritance.reduce_inherited
    return singletons.reduce_marker if singletons.may_be_marker(cls) else None


def _reduce_file(file: Any) -> Reduction:
    reduction = singletons.reduce_stream(file)
    if reduction is NotImplemented and type(file) in _CLOUDPICKLES:
        return _CLOUDPICKLES[type(file)](file)
    return reduction
