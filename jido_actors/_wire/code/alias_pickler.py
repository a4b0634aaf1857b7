"""In the host: pointing out the objects that an initializer may have changed. `aliases` is the worker's end.

A hook is code of the program or of a library that unpickling runs, such as a `__setstate__`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from jido_actors._wire.code import aliases
from jido_actors._wire.code.aliases import Alias, has_own
from jido_actors._wire.code.faults import PackError
from jido_actors._wire.code.graphs import ATOMS, levels
from jido_actors._wire.code.importable import is_runtime
from jido_actors._wire.code.initializer import Initializer
from jido_actors._wire.code.parcels import Packed
from jido_actors._wire.code.pickler import CODE_TYPES, Pickler
from jido_actors._wire.code.places import is_data
from jido_actors._wire.code.session import Deferred, Global, PickleMark, Reduction
from jido_actors._wire.code.stored import CallPickler

_NOTHING = object()
_FOR_ITEMS = ("append", "extend", "insert")
_FOR_CONTENTS = ("__setitem__", "add", "update", *_FOR_ITEMS)
_HOOKS = ("__reduce__", "__reduce_ex__", "__new__", "__setstate__", "__setattr__", *_FOR_CONTENTS)


class HookPickler(CallPickler):
    """Keeps the worker's objects from hooks. Input that follows code needs it too, as it may share parts."""

    def __init__(
        self, borrow: bool, unsendable: Mapping[Global, PackError], initializer: Initializer
    ) -> None:
        self._objects, self._places = initializer.objects, initializer.places
        self._last: object = _NOTHING  # The next time that it is met, its copy is meant.
        self.aliased: dict[int, Alias] = {}  # By id. The memo keeps them alive.
        self._without_aliases: dict[int, object] = {}  # By id: what is known to lead to none.
        self._hooks_of: Callable[[type], set[str]] = functools.cache(_hooks_of)
        if self._places:
            self._places.read_new_modules()
        super().__init__(borrow, unsendable)

    def _alias_of(self, obj: object) -> Alias | None:
        index = self._objects[id(obj)][0] if id(obj) in self._objects else None
        places = self._places.of(obj) if self._places else []
        return None if index is None and not places else (index, places)

    def reducer_override(self, obj: Any) -> Reduction:
        reduction = Pickler.reducer_override(self, obj)
        if id(obj) not in self.aliased and not self._hooks_of(type(obj)):
            return reduction
        reduction = self.spelled_out(obj, reduction)
        return self._guarded(obj, *reduction) if type(reduction) is tuple else reduction

    def _guarded(
        self,
        obj: object,
        make: Any,
        arguments: tuple[Any, ...],
        state: Any = None,
        items: Any = None,
        pairs: Any = None,
        fill: Any = None,
    ) -> Reduction:
        """The host's state is for the copy, and must not be written over the worker's object or its parts."""
        hooks, alias = self._hooks_of(type(obj)), self.aliased.get(id(obj))
        items, pairs = list(items or ()), list(pairs or ())
        rest = state, iter(items) if items else None, iter(pairs) if pairs else None
        is_made_by_hook = bool(arguments) and _is_hook(make, arguments)
        is_filled_by_hook = (
            (state is not None and _takes_state_by_hook(hooks, state, fill))
            or (bool(items) and not hooks.isdisjoint(_FOR_ITEMS))
            or (bool(pairs) and "__setitem__" in hooks)
        )
        if alias is None:
            has_hook = is_made_by_hook or is_filled_by_hook
            if not (has_hook and self._leads_to_an_alias([*arguments, *items, *pairs, state])):
                return make, arguments, *rest, fill
            alias = None, []
        has_state = any(part is not None for part in rest)
        made = aliases.make_copy, (alias, make, arguments, has_state, is_made_by_hook)
        if fill is None and not is_filled_by_hook:
            return *made, *rest
        # After a function that sets the state, the object is met again.
        met_again = PickleMark(functools.partial(setattr, self, "_last", obj))
        filler = Deferred(functools.partial, aliases.fill_copy, alias, fill, is_filled_by_hook)
        return *made, (items, pairs, state), None, None, Deferred(_first, filler, met_again)

    def _leads_to_an_alias(self, parts: object) -> bool:
        """It spares the worker a search, which could be of the same large table for each of many holders."""
        met: dict[int, object] = {}
        for new in levels(parts, lambda each: id(each) not in self._without_aliases):
            if any(map(self._alias_of, new.values())):
                return True
            met |= new
        self._without_aliases |= met
        return False


class AliasPickler(HookPickler):
    """Where code reaches an object that the initializer may have changed, it writes more than a copy.

    That is its index among the objects that went with the initializer, and its places in modules.
    """

    def __init__(
        self, borrow: bool, unsendable: Mapping[Global, PackError], initializer: Initializer
    ) -> None:
        self._passed: dict[int, object] = {}  # By id: what was written as input or context.
        self._named: dict[int, object] = {}  # Those of them that code has reached since.
        super().__init__(borrow, unsendable, initializer)

    def pack(self, value: Any) -> Packed:
        return super().pack(Deferred(_first, value, _Late(self._check_of_named)))

    def follow(self, other: Pickler) -> None:
        super().follow(other)
        if isinstance(other, AliasPickler):
            self._passed = other._passed.copy()
        else:  # It has met no code.
            self._passed = {key: each for key, (_, each) in other.memo.copy().items() if is_data(each)}

    def persistent_id(self, obj: object) -> tuple[object, ...] | None:
        if obj is self._last:  # The pickler asks again, about the copy.
            self._last = _NOTHING
            return None
        if type(obj) in ATOMS:
            return None
        if not self.session.within_code:
            if is_data(obj):
                self._passed[id(obj)] = obj
            return None
        if id(obj) in self._passed:
            self._named[id(obj)] = obj
        if (alias := self._alias_of(obj)) is None:
            return None
        self._last, self.aliased[id(obj)] = obj, alias
        # A new tuple each time, since it would not look into one that it has in its memo.
        return *alias, obj

    def _check_of_named(self) -> Reduction:
        """No object is written twice, so code finds the host's parts in one that came first as input."""
        named, self._named = list(self._named.values()), {}
        if not named:
            return tuple, ()
        copies = [(alias, each) for each in self._passed.values() if (alias := self._alias_of(each))]
        return aliases.check_named, (named, copies)


class _Late:
    """Its reduction is worked out when the pickler gets to it."""

    def __init__(self, reduce: Callable[[], Reduction]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> Reduction:
        return self._reduce()


def _hooks_of(cls: type) -> set[str]:
    if issubclass(cls, (Deferred, PickleMark, _Late, *CODE_TYPES)):
        return set()
    hooks = {name for name in _HOOKS if has_own(cls, name)}
    return hooks | {"__reduce__"} if cls in Pickler.dispatch_table else hooks


def _takes_state_by_hook(hooks: set[str], state: object, fill: object) -> bool:
    if fill is not None:
        return not is_runtime(str(getattr(fill, "__module__", None))) or _is_hook(fill, ())
    return "__setstate__" in hooks or ("__setattr__" in hooks and isinstance(state, tuple))  # Of slots.


def _is_hook(function: Any, arguments: tuple[Any, ...]) -> bool:
    if type(function) is Deferred:  # See `classes.with_methods_first`.
        return True
    if isinstance(function, type):
        return has_own(function, "__new__", "__init__", *_FOR_CONTENTS)
    if isinstance(function, functools.partial):
        return _is_hook(function.func, (*function.args, *arguments))
    if not isinstance(function, FunctionType | MethodType):
        return has_own(type(function), "__call__")
    if function.__module__ == "copyreg":  # The first argument is the class.
        return len(arguments) > 1 and has_own(arguments[0], "__new__")
    return not is_runtime(str(function.__module__))


def _first(value: object, _: object) -> object:
    return value
