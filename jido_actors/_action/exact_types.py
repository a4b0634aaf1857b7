"""Finding out at C's speed that a large value needs no conversion, and so no guard on each item."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from itertools import chain
from operator import countOf, itemgetter
from typing import Any

Node = dict[str, Any]  # Part of a pydantic core schema.
Test = Callable[[Collection[Any]], bool]

_SCALARS: dict[str, type] = {cls.__name__: cls for cls in (bool, bytes, float, int, str)}
_SCALARS["none"] = type(None)
_COLLECTIONS: dict[str, type] = {cls.__name__: cls for cls in (list, set, frozenset)}


def exact_test(node: Node) -> Test | None:
    """A test that each of some values has the very types that `node` names. `None` if it names others."""
    if node["type"] == "any":
        return lambda values: True
    if classes := _scalar_classes(node):
        if len(classes) > 1:
            return lambda values: classes.issuperset(map(type, values))
        return partial(_are, classes.pop())
    match node:
        case {"type": kind, "items_schema": item} if kind in _COLLECTIONS:
            return _of_items(_COLLECTIONS[kind], exact_test(item))
        case {"type": "tuple", "items_schema": [item], "variadic_item_index": 0}:
            return _of_items(tuple, exact_test(item))
        case {"type": "tuple", "items_schema": items} if "variadic_item_index" not in node:
            return _of_rows(list(map(exact_test, items)))
        case {"type": "dict", "keys_schema": key, "values_schema": value}:
            return _of_dicts(exact_test(key), exact_test(value))
    return None


def _scalar_classes(node: Node) -> set[type]:
    match node:
        case {"type": "nullable", "schema": inner} if classes := _scalar_classes(inner):
            return classes | {type(None)}
        case {"type": "union", "choices": choices} if "mode" not in node:
            # A member with a constraint could refuse its own type, and leave another to convert it.
            if all(type(each) is dict and len(each) == 1 and each["type"] in _SCALARS for each in choices):
                return {_SCALARS[each["type"]] for each in choices}
    return {_SCALARS[node["type"]]} if node["type"] in _SCALARS else set()


def _are(cls: type, values: Collection[Any]) -> bool:
    return countOf(map(type, values), cls) == len(values)


def _joined(groups: Collection[Any]) -> Collection[Any]:
    return next(iter(groups)) if len(groups) == 1 else list(chain.from_iterable(groups))


def _of_items(cls: type, item: Test | None) -> Test | None:
    return item and (lambda values: _are(cls, values) and item(_joined(values)))


def _of_rows(columns: list[Test | None]) -> Test | None:
    tests = [test for test in columns if test]

    def test_rows(rows: Collection[Any]) -> bool:
        if not _are(tuple, rows) or countOf(map(len, rows), len(tests)) != len(rows):
            return False
        return all(test(list(map(itemgetter(place), rows))) for place, test in enumerate(tests))

    return test_rows if len(tests) == len(columns) else None


def _of_dicts(key: Test | None, value: Test | None) -> Test | None:
    if key is None or value is None:
        return None
    return lambda dicts: (
        _are(dict, dicts) and key(_joined(dicts)) and value(_joined(list(map(dict.values, dicts))))
    )
