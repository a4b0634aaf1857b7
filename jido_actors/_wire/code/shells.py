"""The worker's side of by-value code: making each object once, and filling in its body."""

from __future__ import annotations

import abc
import builtins
import contextlib
import functools
import marshal
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from jido_actors._action.action import Action
from jido_actors._wire.classes import assign_token, token_of
from jido_actors._wire.code.identity import Notes, keys
from jido_actors._wire.code.parcels import Entry, entries

BODY = "__jido_body__"  # In a class: the attributes that its body gave it.
_MADE_HERE = "__jido_module__"


class _Cell:
    """A cell that can be weakly referenced."""

    def __init__(self) -> None:
        self.cell = types.CellType()


class Filling:
    """Which body an object has now."""

    __slots__ = ("body_id",)

    def __init__(self) -> None:
        self.body_id = 0


_made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_cells_in_use: Notes[list[_Cell]] = Notes()
_fillings: Notes[Filling] = Notes()
_unfilled: dict[int, tuple[int, Entry]] = {}  # By the object's id, while `fill_all` runs.
_sentinels: dict[int, object] = {}


def known(key: int) -> Any:
    """The object with that key. A body that refers to it gets it filled first, unless they form a cycle."""
    obj = _made[key]
    if _unfilled:
        _fill(obj)
    return obj


def once(key: int, make: Callable[..., Any], *arguments: Any) -> Any:
    obj = _made.get(key)
    if obj is None:
        obj = _made[key] = make(*arguments)
        keys.put(obj, key)  # So that it is the same object to the workers that this one sends it to.
    return obj


def same(obj: Any) -> Any:
    return obj


def sentinel(key: int) -> object:
    return _sentinels.setdefault(key, object())


def imported(name: str, path: str = "") -> Any:
    __import__(name)
    return operator.attrgetter(path)(sys.modules[name]) if path else sys.modules[name]


def namespace(key: int, basics: dict[str, Any], is_listed: bool) -> types.ModuleType:
    """The module that stands for one of the host's dictionaries of globals."""
    module: types.ModuleType | None = _made.get(key)
    if module is None:
        module = _made[key] = types.ModuleType(basics.get("__name__", ""))
        # It refers to itself, so that it lasts as long as any function that has its globals.
        vars(module).update({_MADE_HERE: module, "__builtins__": builtins})
    vars(module).update(basics)
    if is_listed and hasattr(sys.modules.get(module.__name__, module), _MADE_HERE):
        sys.modules[module.__name__] = module
    return module


def code(id: int) -> types.CodeType:
    entry = entries[id]
    entry.kept = entry.kept or marshal.loads(entry.payload)
    return entry.kept  # type: ignore[no-any-return]


def function(code_id: int, home: types.ModuleType, cell_keys: list[int]) -> types.FunctionType:
    cells = [_made.get(key) or _made.setdefault(key, _Cell()) for key in cell_keys]
    made = types.FunctionType(code(code_id), vars(home), closure=tuple(holder.cell for holder in cells))
    if cells:
        _cells_in_use.put(made, cells)
    return made


def cell_of(made: Any, name: str) -> types.CellType:
    return made.__closure__[made.__code__.co_freevars.index(name)]  # type: ignore[no-any-return]


def cache(wrapped: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(wrapped)


def instance(cls: type) -> Any:
    return object.__new__(cls)


def skeleton(token: str, metaclass: Any, name: str, bases: tuple[type, ...], basics: dict[str, Any]) -> type:
    """An empty class. Its metaclass's own code does not run: what that made in the host is in the body."""
    maker: Any = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else type
    with _subclass_hooks_off(bases):
        cls: type = maker.__new__(metaclass, name, bases, basics)
    assign_token(cls, token)
    return cls


@contextlib.contextmanager
def _subclass_hooks_off(bases: tuple[type, ...]) -> Iterator[None]:
    ancestors = {cls for base in bases for cls in base.__mro__ if token_of(cls)}
    hooks = {cls: vars(cls)["__init_subclass__"] for cls in ancestors if "__init_subclass__" in vars(cls)}
    for cls in hooks:
        type.__delattr__(cls, "__init_subclass__")
    try:
        yield
    finally:
        for cls, hook in hooks.items():
            type.__setattr__(cls, "__init_subclass__", hook)


def filling_of(obj: Any) -> Filling:
    return _fillings.get(obj) or _fillings.put(obj, Filling())


def fill_all(bodies: list[tuple[Any, int, Entry]]) -> None:
    """Give each object its body, unless it has that one already."""
    _unfilled.update({id(obj): (body_id, entry) for obj, body_id, entry in bodies})
    try:
        for obj, _, _ in bodies:
            _fill(obj)
    finally:
        _unfilled.clear()


def _fill(obj: Any) -> None:
    body_id, entry = _unfilled.pop(id(obj), (0, None))
    if entry is None:
        return
    if not isinstance(obj, types.FunctionType):
        entry.kept = obj  # Its schema or its cache stays warm for as long as the host wants the entry.
    filling = filling_of(obj)
    if filling.body_id != body_id:
        attributes = entry.load()[1]
        if isinstance(obj, type):
            _fill_class(obj, attributes)
        elif isinstance(obj, types.FunctionType):
            _fill_function(obj, attributes, entry)
        else:
            vars(obj).pop("schema", None)
            vars(obj).update(attributes)
        filling.body_id = body_id


def _fill_function(made: types.FunctionType, attributes: dict[str, Any], entry: Entry) -> None:
    made.__code__ = code(attributes.pop("__code__"))
    local_names = attributes.pop("local_names")
    for name, value in attributes.pop("variables").items():
        cell_of(made, name).cell_contents = value
    for name, value in attributes.items():
        setattr(made, name, value)
    if local_names:
        entry.kept = entry.kept or local_names


def action_for(target: Any, body: Entry | None) -> Action[..., Any]:
    """The Action that runs a plain callable. Functions that share a body share one, and so its schema."""
    kept = None if body is None or not isinstance(target, types.FunctionType) else body.kept
    if isinstance(kept, Action) and not vars(target):
        return kept
    action = Action(target)
    if kept is not None:
        action._local_names = kept._local_names if isinstance(kept, Action) else kept
    if body is not None and isinstance(target, types.FunctionType) and not vars(target):
        body.kept = action  # An attribute such as `__wrapped__` may change the signature.
    return action


def _fill_class(cls: Any, attributes: dict[str, Any]) -> None:
    for name in (vars(cls).get(BODY, {}).keys() - attributes.keys()) & vars(cls).keys():
        type.__delattr__(cls, name)
    for name, value in attributes.items():
        type.__setattr__(cls, name, value)
    type.__setattr__(cls, BODY, attributes)
    for subclass in attributes.get("__jido_registered__", ()):
        cls.register(subclass)
    if attributes.get("__pydantic_complete__") is False:
        cls.model_rebuild(force=True, raise_errors=False, _parent_namespace_depth=0)
    generic = attributes.get("__pydantic_generic_metadata__")
    if generic and generic["origin"]:
        # So that `Box[int]` in an Action is this class, and not a second one that the host does not know.
        from pydantic._internal._generics import set_cached_generic_type

        set_cached_generic_type(generic["origin"], generic["args"], cls)
