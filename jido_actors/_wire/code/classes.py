"""Classes that travel by value.

A worker makes each one once, empty, and fills it for every call. It stays the same class, so that what the
worker has cached is still an instance of it. cloudpickle does so too, but it leaves behind attributes that
the host has since removed, loses their order and `__slots__`, and runs hooks that have run in the host.
"""

from __future__ import annotations

import abc
import contextlib
import copyreg
import enum
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jido_actors._action.hints import annotations_of
from jido_actors._action.schema_cache import OWN_SCHEMAS
from jido_actors._wire.classes import assign_token, class_with_token, token_of
from jido_actors._wire.code import models, modules
from jido_actors._wire.code.importable import is_importable, is_runtime
from jido_actors._wire.code.names import quoted_names
from jido_actors._wire.code.scope import scope, sent
from jido_actors._wire.code.session import Deferred, PickleMark, Reduction, Session

_MISSING = object()
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
# These count only as a class is made. The last three cannot be set afterwards, if they are properties.
_AT_CREATION = frozenset({"__module__", "__slots__", "__orig_bases__", "__dict__", "__class__", "__name__"})
_OF_A_STRUCTURE = ("_fields_", "_pack_", "_align_", "_layout_", "_anonymous_", "_type_", "_length_")
_MADE_BY_PYTHON = (
    "_abc_impl",
    "__weakref__",
    "__slotnames__",
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
)
_NOT_MEMBERS = frozenset({*_AT_CREATION, *_MADE_BY_PYTHON, OWN_SCHEMAS})
_SLOTS = frozenset({types.MemberDescriptorType, types.GetSetDescriptorType})
_METHODS_AND_ATOMS = (types.FunctionType, classmethod, staticmethod, property, *_ATOMS)


def reduce_class(session: Session, cls: type) -> Reduction:
    session.code[id(cls)] = cls
    members = members_of(cls)
    if session.unsendable:
        members = {name: session.unsendable.get((id(cls), name), value) for name, value in members.items()}
    session.unfilled[id(cls)] = members
    annotations = annotations_of(cls)
    # `abc` has no public way to list what was registered.
    virtual = [each() for each in abc._get_dump(cls)[0]] if isinstance(cls, abc.ABCMeta) else []  # type: ignore[attr-defined]
    state = (
        members,
        annotations,
        list(filter(None, virtual)),
        PickleMark(functools.partial(session.unfilled.pop, id(cls), None)),
    )
    namespace = _first_namespace(cls)
    # Some metaclasses of structures have no name.
    metaclass = Deferred(type, cls.__base__) if _is_structure(cls) else type(cls)
    arguments = assign_token(cls), metaclass, cls.__name__, cls.__qualname__, cls.__bases__, namespace
    steps = (
        Deferred(_fill_class, cls, *state),
        _globals_for(session, cls, annotations),
        session.entering_code(),
    )
    return _skeleton, arguments, steps, None, None, _finish


def members_of(cls: type) -> dict[str, Any]:
    """The attributes that a worker's class gets for each call."""
    members = _members(cls)
    return models.as_sent(cls, members) if "__pydantic_complete__" in members else members


def _members(cls: type) -> dict[str, Any]:
    members = vars(cls).copy()
    for name in _NOT_MEMBERS.intersection(members):
        del members[name]
    if not _SLOTS.isdisjoint(map(type, members.values())):
        members = {
            name: value
            for name, value in members.items()
            if not (type(value) in _SLOTS and value.__objclass__ is cls)
        }
    if _is_structure(cls):
        fields = [name for name, value in members.items() if type(value).__name__ == "CField"]
        return {name: value for name, value in members.items() if name not in (*_OF_A_STRUCTURE, *fields)}
    return members


def _is_structure(cls: type) -> bool:
    """A `ctypes` class gets its layout once and for all, from its metaclass."""
    return type(cls).__module__ == "_ctypes"


def _first_namespace(cls: type) -> dict[str, Any]:
    """A library's `__init_subclass__` or metaclass may look for a constant too, such as a plugin's name."""
    special = _AT_CREATION.union(_OF_A_STRUCTURE) if _is_structure(cls) else _AT_CREATION
    return {
        name: value
        for name, value in vars(cls).copy().items()
        if (type(value) not in _SLOTS if name in special else type(value) in _ATOMS and name[:2] != "__")
    }


def global_names(cls: type, annotations: dict[str, Any]) -> list[str]:
    """What `typing` and pydantic will look up in the class's module, also to make a subclass of a model."""
    return quoted_names(annotations.values(), getattr(sys.modules.get(cls.__module__), "__dict__", {}))


def _globals_for(session: Session, cls: type, annotations: dict[str, Any]) -> Any:
    module, names = sys.modules.get(cls.__module__), global_names(cls, annotations)
    if module is None or is_importable(module):
        return module if names else None
    variables = vars(module)
    home = modules.listed_stand_in(variables) if names else modules.stand_in(session, variables)
    if variables.get(cls.__qualname__) is cls:
        names.append(cls.__qualname__)  # So that an Action can pickle its instances.
    return Deferred(_bind, home, modules.read_globals(session, variables, names)) if names else home


def with_methods_first(session: Session, cls: type, reduction: Reduction) -> Reduction:
    """For an instance that its own class leads to, as the key of a table that a method reads.

    It is loaded before the class is filled, and needs the class's `__hash__` or `__setstate__` by then.
    """
    if isinstance(reduction, str):
        return reduction
    members = session.unfilled.pop(id(cls))
    methods = {name: value for name, value in members.items() if type(value) in _METHODS_AND_ATOMS}
    make, arguments, *state = reduction
    is_plain = make is copyreg.__newobj__ and len(arguments) == 1  # type: ignore[attr-defined]
    if is_plain and not any("__getstate__" in vars(base) for base in cls.__mro__[:-1]):
        make = blank  # Its state is all there is. A singleton's `__new__` would look for this very instance.
    return Deferred(_then, Deferred(_give_methods, cls, methods), make), arguments, *state


def reduce_member(member: enum.Enum) -> Reduction:
    """An enum's member. It is made without the enum's own code, which ran in the host."""
    base: Any = next(cls for cls in type(member).__mro__ if not cls.__flags__ & _HEAP_TYPE)
    if hasattr(base, "__getnewargs__"):
        arguments = base.__getnewargs__(member)
    else:
        arguments = () if base is object else base.__reduce__(member)[1]
    combination = member._value_ if isinstance(member, enum.Flag) else None
    return (
        _member,
        (type(member), base, arguments, member._name_, combination),
        vars(member),
        None,
        None,
        _update,
    )


# The rest runs in the worker.

# For each class: the names that it was last filled with, and all that it had then.
_last_names: weakref.WeakKeyDictionary[type, tuple[list[str], list[str]]] = weakref.WeakKeyDictionary()


def blank(cls: type) -> Any:
    """An instance for which no code in Python has run."""
    makers = (vars(base).get("__new__") for base in cls.__mro__)
    return next(each for each in makers if type(each) is types.BuiltinFunctionType)(cls)


def _member(cls: type, base: Any, arguments: tuple[Any, ...], name: str, combination: int | None) -> Any:
    if combination is None:
        existing = vars(cls).get("_member_map_", {}).get(name)
    else:
        existing = vars(cls).get("_value2member_map_", {}).get(combination)
    return base.__new__(cls, *arguments) if existing is None else existing


def _update(obj: object, attributes: dict[str, Any]) -> None:
    vars(obj).update(attributes)


def _then(_: None, function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _finish(cls: type, steps: object) -> None:
    """The steps have run, as they were loaded."""
    models.finish(cls)


def _skeleton(
    token: str, metaclass: type, name: str, qualname: str, bases: tuple[type, ...], namespace: dict[str, Any]
) -> type:
    cls = class_with_token(token)
    if cls is None or type(cls) is not metaclass:
        cls = _new_class(metaclass, name, bases, {**namespace, "__qualname__": qualname})
        assign_token(cls, token)
    elif id(cls) not in scope.classes:
        if cls.__bases__ != bases:
            type.__setattr__(cls, "__bases__", bases)
        models.prepare_for_filling(cls)
    if (cls.__name__, cls.__qualname__) != (name, qualname):
        type.__setattr__(cls, "__name__", name)
        type.__setattr__(cls, "__qualname__", qualname)
    return cls


def _new_class(metaclass: type, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> type:
    """What hooks that came by value did in the host has come with them, so they do not run again.

    A library's hooks do run, since they may add the class to a table in the worker's copy of that library.
    """
    ancestors = {ancestor for base in bases for ancestor in base.__mro__}
    basic: Any = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else type
    libraries = (each for each in metaclass.__mro__[:-2] if not token_of(each) and not _is_known(each))
    maker: Any = next(libraries, basic)
    try:
        with _without_subclass_hooks(filter(token_of, ancestors)):
            cls: type = maker.__new__(metaclass, name, bases, dict(namespace))
            maker.__init__(cls, name, bases, dict(namespace))
    except Exception:  # They need more than an empty class, or keywords that the class does not remember.
        with _without_subclass_hooks(ancestors):
            cls = basic.__new__(metaclass, name, bases, namespace)
    return cls


def _is_known(metaclass: type) -> bool:
    """Whether all that it does ends up in the class's attributes, as with enums and pydantic's models."""
    return is_runtime(metaclass.__module__) and metaclass.__module__ != "_ctypes"


@contextlib.contextmanager
def _without_subclass_hooks(classes: Iterable[type]) -> Iterator[None]:
    hooks = {
        cls: vars(cls)["__init_subclass__"]
        for cls in classes
        if "__init_subclass__" in vars(cls) and not cls.__flags__ & _IMMUTABLE_TYPE
    }
    for cls in hooks:
        type.__delattr__(cls, "__init_subclass__")
    try:
        yield
    finally:
        for cls, hook in hooks.items():
            type.__setattr__(cls, "__init_subclass__", hook)


def _give_methods(cls: type, methods: dict[str, Any]) -> None:
    if id(cls) not in scope.classes:
        methods.pop("__pydantic_complete__", None)
        _assign(cls, methods)


def _fill_class(cls: Any, members: dict[str, Any], annotations: Any, virtual: list[type], _: object) -> None:
    if id(cls) in scope.classes:
        return
    scope.classes[id(cls)] = cls
    if issubclass(cls, enum.Flag):  # Combinations that the worker has made must stay the same objects.
        members["_value2member_map_"] |= vars(cls).get("_value2member_map_", {})
    if annotations or annotations_of(cls):
        members["__annotations__"] = annotations
    if _last_names.get(cls) == (list(members), list(vars(cls))):
        _assign(cls, members)
    else:
        _make_room(cls, members)
        _assign(cls, members)
        _last_names[cls] = list(members), list(vars(cls))
    for subclass in virtual:
        cls.register(subclass)


def _make_room(cls: type, members: dict[str, Any]) -> None:
    """Only a class whose order has changed is emptied, since another thread may be using it."""
    owned = scope.owned_attributes.get(cls, ())
    present = [name for name in _members(cls) if name not in owned]
    is_in_order = _ordinary(present) == _ordinary(name for name in members if name not in owned)
    for name in present:
        if name not in members or not (is_in_order or name[:2] == "__"):
            (delattr if _is_structure(cls) else type.__delattr__)(cls, name)


def _ordinary(names: Iterable[str]) -> list[str]:
    return [name for name in names if name[:2] != "__"]


def _assign(cls: type, members: dict[str, Any]) -> None:
    owned = scope.owned_attributes.get(cls, ())
    # A metaclass may refuse, as enum's does.
    assign: Any = setattr if _is_structure(cls) else type.__setattr__
    present = vars(cls).copy()
    for name, value in members.items():
        if present.get(name, _MISSING) is not value and name not in owned:
            assign(cls, name, sent(value))


def _bind(home: types.ModuleType, found: modules.Globals) -> None:
    scope.bind(vars(home), *found)
