"""Functions, Actions and cache wrappers that travel by value.

cloudpickle's own way loses a function's file name, the cells that it shares with others, and what its quoted
annotations name. And on Python 3.14, it fails on an annotation that cannot be evaluated.
"""

from __future__ import annotations

import collections
import contextlib
import copyreg
import functools
import marshal
import operator
import types
import weakref
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.hints import annotations_of
from jido_actors._wire.code import modules
from jido_actors._wire.code.entries import entries
from jido_actors._wire.code.importable import imported, is_importable, is_runtime
from jido_actors._wire.code.names import names_in, quoted_names, submodules
from jido_actors._wire.code.parcels import Definition, Packed
from jido_actors._wire.code.scope import KEY, NAMESPACES, scope
from jido_actors._wire.code.session import Deferred, Reduction, Session
from jido_actors._wire.code.tokens import tokens_of

CacheWrapper = type(functools.cache(print))

ATTRIBUTES = ["__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"]
ATTRIBUTES += [name for name in ("__dict__", "__type_params__") if hasattr(types.FunctionType, name)]


def reduce_function(session: Session, function: types.FunctionType) -> Reduction:
    session.code[id(function)] = function
    code, variables = function.__code__, function.__globals__
    tokens = tokens_of(function)
    cells = [_cell(session, *each) for each in zip(function.__closure__ or (), tokens[1:], strict=True)]
    annotations, contents = annotations_of(function), closure_of(function)
    if uses_workers_globals(function):
        home, found, packages = Deferred(imported, variables["__name__"]), None, []
    else:
        home = modules.stand_in(session, variables)
        found = modules.read_globals(session, variables, global_names(function, annotations))
        packages = _submodules(code, [*found[0].values(), *contents.values()])
    attributes = [annotations, *(getattr(function, name) for name in ATTRIBUTES)]
    state = tokens, packages, found, names_in(code).assigned, contents, attributes, session.entering_code()
    # `marshal` keeps the name of the file, which tracebacks need.
    return _function, (tokens[0], marshal.dumps(code), home, *cells), state, None, None, _fill_function


def uses_workers_globals(function: types.FunctionType) -> bool:
    """A closure that the standard library or pydantic made, as for `@contextmanager`, does."""
    module = modules.module_with(function.__globals__)
    return module is not None and is_runtime(module.__name__) and is_importable(module)


def global_names(function: types.FunctionType, annotations: dict[str, Any]) -> list[str]:
    names = list(names_in(function.__code__).globals)
    if annotations and "__wrapped__" not in vars(function):  # A wrapper's belong to what it wraps.
        names += quoted_names(annotations.values(), function.__globals__)
    if function.__globals__.get(function.__qualname__) is function:
        names.append(function.__qualname__)  # So that an Action can pickle it, as for `multiprocessing`.
    return names


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    """The variables that it closes over, unless they are not yet set."""
    contents = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            contents[name] = cell.cell_contents
    return contents


def _cell(session: Session, cell: types.CellType, token: str) -> Deferred:
    """It is filled later, since its contents may lead back to the function that it is needed for."""
    return session.stand_ins.get(id(cell)) or session.stand_ins.setdefault(
        id(cell), Deferred(_cell_for, token)
    )


def _submodules(code: types.CodeType, values: list[Any]) -> list[types.ModuleType]:
    packages = [value for value in values if issubclass(type(value), types.ModuleType)]
    return [child for package in packages for child in submodules(package, names_in(code).attributes)]


def _cell_for(token: str) -> types.CellType:
    return scope.earlier.get(token) or scope.cells.get(token) or types.CellType()


def _function(token: str, code: bytes, home: types.ModuleType, *cells: types.CellType) -> types.FunctionType:
    """One that a cache or the initializer holds stays the same object, as in a table that it is a key of."""
    kept: types.FunctionType | None = scope.earlier.get(token)
    if kept and kept.__globals__ is vars(home) and all(map(operator.is_, kept.__closure__ or (), cells)):
        kept.__code__ = marshal.loads(code)
        return kept
    return types.FunctionType(marshal.loads(code), vars(home), closure=cells)


def _fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    tokens, _, found, assigned, contents, (function.__annotations__, *attributes), _ = state
    scope.functions[function] = tokens
    if found is not None:
        scope.bind(function.__globals__, *found)
        if assigned:
            scope.namespaces[function.__globals__[KEY]].expect_assignments(assigned)
    for token, name, cell in zip(
        tokens[1:], function.__code__.co_freevars, function.__closure__ or (), strict=True
    ):
        if token not in scope.cells and token not in scope.owned_cells:
            if name in contents:
                cell.cell_contents = contents[name]
            else:
                del cell.cell_contents
        scope.cells[token] = cell
    owned = scope.owned_attributes.get(function, ())
    for name, value in zip(ATTRIBUTES, attributes, strict=True):
        if name not in owned:
            setattr(function, name, value)


def reduce_action(session: Session, action: Action[..., Any]) -> Reduction:
    # As state, not arguments, since the function's globals may lead back to this Action.
    return copyreg.__newobj__, (type(action),), action.__getstate__()  # type: ignore[attr-defined]


# Cache wrappers. The host's has a `Definition`, which holds nothing. A worker keeps its own wrapper for as
# long as it has that, and only exchanges the function inside it.


class CacheDefinition(Definition):
    __slots__ = ()


_definitions: weakref.WeakKeyDictionary[Any, Definition] = weakref.WeakKeyDictionary()
_wrappers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_in_sealed_code: collections.deque[Any] = collections.deque(maxlen=64)  # It comes with no definitions.


def reduce_cache(session: Session, wrapper: Any) -> Reduction:
    definition = _definitions.get(wrapper)
    if definition is None:
        vars(wrapper)["cache_clear"] = functools.partial(_clear, wrapper)
        definition = _definitions.setdefault(wrapper, CacheDefinition(Packed(b"")))
    session.needs[definition] = None
    options = wrapper.cache_parameters()
    state = {name: value for name, value in vars(wrapper).items() if name not in _WRAPPERS_OWN}
    return _cache, (definition.id, options["maxsize"], options["typed"]), state, None, None, _fill_cache


def _clear(wrapper: Any) -> None:
    """The host's `cache_clear`. The next call brings a new definition, for which no worker has a cache."""
    CacheWrapper.cache_clear(wrapper)
    _definitions.pop(wrapper, None)


_WRAPPERS_OWN = ("cache_parameters", "cache_clear", "_jido_latest", NAMESPACES, "__annotate__")


def _cache(id: int, maxsize: int | None, typed: bool) -> Any:
    wrapper = _wrappers.get(id)
    if wrapper is None:
        # It can be given another function, and adds no frame, so a cached recursion goes as deep as ever.
        latest = functools.partial(print)
        wrapper = _wrappers[id] = functools.lru_cache(maxsize, typed)(latest)
        vars(wrapper)["_jido_latest"] = latest
        _definitions[wrapper] = CacheDefinition(Packed(b""), id=id)  # If it is sent on, it is the same cache.
    if id in entries:
        entries[id].kept = wrapper
    elif wrapper not in _in_sealed_code:
        _in_sealed_code.append(wrapper)
    scope.caches.append((wrapper, wrapper.cache_info().misses))
    return wrapper


def _fill_cache(wrapper: Any, state: dict[str, Any]) -> None:
    vars(wrapper).update(state)
    wrapper._jido_latest.__setstate__((wrapper.__wrapped__, (), None, None))
