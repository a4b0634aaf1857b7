"""Wrappers around pydantic's checks of collections. They keep the type, and let no item vanish."""

from __future__ import annotations

import functools
from collections import Counter, OrderedDict, abc, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from pydantic_core import PydanticCustomError, SchemaValidator

from jido_actors._action.containers import can_cross, copied_as, is_array, is_untouched, refilled, replaced
from jido_actors._action.exact_types import Node, exact_test

Handler = Callable[[Any], Any]

# For each kind of core schema: the class that pydantic makes, and the wider ones that share that schema.
KINDS: dict[str, tuple[type, tuple[type, ...]]] = {
    "list": (list, (abc.MutableSequence,)),
    "tuple": (tuple, ()),
    "deque": (deque, ()),
    "set": (set, (abc.MutableSet,)),
    "frozenset": (frozenset, (abc.Set,)),
    "dict": (dict, (abc.MutableMapping, abc.Mapping)),
    "ordered-dict": (OrderedDict, ()),
    "counter": (Counter, ()),
}
_MANY = 16  # With fewer items, guarding each is quicker than finding out that none needs it.
_NUMBERS = ({"type": "int"}, {"type": "float"})

# The classes in this call's input that were kept and cannot cross, each with what pydantic would have made.
kept_classes: ContextVar[dict[type, type] | None] = ContextVar("kept_classes", default=None)


@dataclass
class CollectionCheck:
    node: Node  # As pydantic made it, with no guards.
    config: Any
    plain: type[Any]
    declared: Callable[[], type]  # What a value must be in order to keep its type.
    may_shrink: bool  # Whether the annotation itself asks for items to be dropped or merged.
    must_cross: bool

    def check(self, value: Any, handler: Handler) -> Any:
        if type(value) is self.plain:
            return self._check_items(value, handler)
        if not isinstance(value, self._declared):
            if (
                self.plain in (set, frozenset)
                and isinstance(value, Iterable)
                and not isinstance(value, Sized)
            ):
                value = list(value)  # To be counted.
            return self._check_items(value, handler)
        if type(value) is range and self._takes_any_integers:  # It may be too long to list.
            return value
        items = self._items(value)
        checked = self._check_items(items, handler)
        if not can_cross(value):
            if self.must_cross:
                return checked
            is_read_for_keys = isinstance(value, abc.Mapping) and self.plain is list
            kept_classes.set(
                (kept_classes.get() or {}) | {type(value): dict if is_read_for_keys else self.plain}
            )
        return value if is_untouched(items, checked) else refilled(value, checked)

    def check_sequence(self, value: Any, handler: Handler) -> Any:
        if isinstance(value, str | bytes):
            message = "'{type_name}' instances are not allowed as a Sequence value"
            raise PydanticCustomError("sequence_str", message, {"type_name": type(value).__name__})
        return self.check(value, handler)

    def check_iterable(self, value: Any, handler: Handler) -> Any:
        """The first of two steps. It leaves to `check_lazily` all that is not a collection."""
        if not _is_collection(value):
            return value
        if not self.must_cross and self._takes_anything:
            return value
        return self.check(value, handler)

    def check_lazily(self, value: Any, handler: Handler) -> Any:
        if _is_collection(value):
            return value
        if self.must_cross or isinstance(value, Iterator) or not isinstance(value, Iterable):
            return handler(value)
        return value if self._takes_anything else _CheckedIterable(value, handler)

    def _items(self, value: Any) -> Any:
        if is_array(value) and value.ndim == 1 and value.dtype.kind in "biuf":
            return value.tolist()
        return copied_as(self.plain, value)

    def _check_items(self, value: Any, handler: Handler) -> Any:
        is_large = type(value) is self.plain and len(value) >= _MANY
        if is_large and self._is_exact is not None and self._is_exact([value]):
            checked = self._unguarded(value)
        else:
            checked = handler(value)
        if self.may_shrink or len(checked) == len(value):
            return checked
        if isinstance(checked, dict):
            raise _keys_collide()
        raise PydanticCustomError("items_repeat", "Input has equal items, of which a set would keep one")

    @functools.cached_property
    def _declared(self) -> type:
        return self.declared()

    @functools.cached_property
    def _is_exact(self) -> Callable[[Collection[Any]], bool] | None:
        return exact_test(self.node)

    @functools.cached_property
    def _unguarded(self) -> Handler:
        is_bare = self.node.keys() == {"type", "items_schema"} and self.node["items_schema"] in _NUMBERS
        if is_bare and "allow_inf_nan" not in (self.config or ()):
            return methodcaller("copy")  # The items' types were all that there was to check.
        return SchemaValidator(self.node, self.config).validate_python

    @property
    def _has_any_length(self) -> bool:
        return self.node.keys().isdisjoint(("min_length", "max_length"))

    @property
    def _takes_anything(self) -> bool:
        return self.node["items_schema"]["type"] == "any" and self._has_any_length

    @property
    def _takes_any_integers(self) -> bool:
        return self._takes_anything or (self.node["items_schema"] == {"type": "int"} and self._has_any_length)


def marked_key(key: Any) -> tuple[object, Any]:
    """It equals no other."""
    return object(), key


def with_unmarked_keys(marked: dict[Any, Any]) -> Any:
    mapping = type(marked)({key: value for (_, key), value in marked.items()})
    if len(mapping) < len(marked):
        raise _keys_collide()
    return mapping


def _keys_collide() -> PydanticCustomError:
    return PydanticCustomError("keys_collide", "Input has keys that are equal once converted")


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, Iterator)


@dataclass(frozen=True, eq=False)
class _CheckedIterable:
    """An iterable that may be endless. Its items are checked as they are read, each time that they are."""

    _source: Iterable[Any]
    _check: Callable[[Iterable[Any]], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self._check(self._source)


def without_kept_classes(value: Any, classes: dict[type, type]) -> Any:
    """For an Action that hands its input back: a plain copy of each part that could not cross."""

    def plain(part: Any) -> Any:
        return copied_as(classes[type(part)], part) if type(part) in classes and not can_cross(part) else part

    return replaced(value, plain)
