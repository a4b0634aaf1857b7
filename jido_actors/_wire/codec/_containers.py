"""Lists, tuples, sets, dicts and the containers of `collections`."""

from __future__ import annotations

from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain, islice, repeat
from operator import countOf, iadd, itemgetter
from typing import Any

from jido_actors._wire.codec._faults import Refusal, Unavailable, require
from jido_actors._wire.codec._format import FEW, FROZEN_DICT, MAX_NATIVE_KEYS, Column, Parts, Tag
from jido_actors._wire.codec._native import contents
from jido_actors._wire.codec._plain import becomes_dict
from jido_actors._wire.codec._protocols import Reading, Writing

MAPPING_TAGS: dict[type, int] = {
    dict: Tag.DICT,
    OrderedDict: Tag.ORDERED_DICT,
    Counter: Tag.COUNTER,
    defaultdict: Tag.DEFAULT_DICT,
    **({FROZEN_DICT: Tag.FROZEN_DICT} if FROZEN_DICT else {}),
}
_EMPTIES = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    list,
    tuple,
    set,
    frozenset,
    dict,
    deque,
    Counter,
    OrderedDict,
)
_FACTORIES: dict[str | None, Any] = {None: None} | {cls.__name__: cls for cls in _EMPTIES}
_SECRETLY_HASHED = frozenset({str, bytes})
_NEW_DICT_ROOM = 5  # How many keys a dict takes before it first grows.


def _sizes(writer: Writing, column: Column) -> list[int]:
    sizes = list(map(len, column))
    writer.expect(column, sum(sizes), max(sizes))
    return sizes


def _joined(groups: Iterable[Any]) -> Column:
    return reduce(iadd, groups, [])


def _cut(items: Column, sizes: list[int]) -> list[Column]:
    if sizes == [len(items)]:
        return [items]
    require(type(sizes) is list and sum(sizes) == len(items) and min(sizes) >= 0, "sizes do not add up")
    if sizes[0] * FEW <= len(items) and sizes[0] and sizes.count(sizes[0]) == len(sizes):
        return list(map(list, zip(*[iter(items)] * sizes[0], strict=True)))
    end = 0
    return [items[end : (end := end + size)] for size in sizes]


def split_lists(writer: Writing, column: Column) -> Parts:
    return Tag.LIST, [_sizes(writer, column)], [_joined(column)], None


def split_tuples(writer: Writing, column: Column) -> Parts:
    sizes = _sizes(writer, column)
    items, width = _joined(column), sizes[0]
    if len(column) >= max(FEW, width) and width and sizes.count(width) == len(sizes):
        return Tag.TUPLE_ROWS, (), [items[start::width] for start in range(width)], None
    return Tag.TUPLE, [sizes], [items], None


def split_sets(writer: Writing, column: Column) -> Parts:
    sizes, items = _sizes(writer, column), _joined(column)
    if writer.plain and any(map(becomes_dict, items)):
        return Tag.LIST, [sizes], [items], None  # pydantic makes a set of it again.
    return Tag.SET if type(column[0]) is set else Tag.FROZENSET, [sizes], [items], None


def split_deques(writer: Writing, column: Column) -> Parts:
    return Tag.DEQUE, [_sizes(writer, column), [queue.maxlen for queue in column]], [_joined(column)], None


def split_chain_maps(writer: Writing, column: Column) -> Parts:
    maps = [chained.maps for chained in column]
    return Tag.CHAIN_MAP, [_sizes(writer, maps)], [_joined(maps)], None


def split_mappings(writer: Writing, column: Column) -> Parts:
    cls = type(column[0])
    header: list[Any] = [_sizes(writer, column)]
    keys = _joined(column)
    if writer.plain and any(map(becomes_dict, keys)):
        raise Refusal("a key is a model or a dataclass, which has no plain form", "Use a list of pairs")
    if cls is defaultdict:
        header.append([_factory_name(mapping.default_factory) for mapping in column])
    return MAPPING_TAGS[cls], header, [keys, _joined(map(cls.values, column))], None


def _factory_name(factory: Any) -> str | None:
    for name, known in _FACTORIES.items():
        if factory is known:
            return name
    raise Refusal("its default_factory is not a builtin type", "Convert it with dict()")


def split_dict_rows(writer: Writing, column: Column) -> Parts | None:
    """Dicts that all have the same `str` keys, in the same order."""
    keys = list(column[0])
    if not 0 < len(keys) <= len(column) or list(column[-1]) != keys:
        return None
    count = len(keys) * len(column)
    writer.expect(column, count, len(keys))
    if list(islice(chain.from_iterable(column), count + 1)) != keys * len(column):
        return None
    if len(contents(*column)) != count:  # It lists a dict's keys too, unless each is exactly a `str`.
        return None
    return Tag.DICT_ROWS, [keys], [list(map(itemgetter(key), column)) for key in keys], None


def check_names(names: Any) -> None:
    is_text = type(names) is list and countOf(map(type, names), str) == len(names)
    require(is_text and len(set(names)) == len(names), "a name is repeated, or is not text")


def dict_rows(names: Sequence[str], columns: Sequence[Column], count: int) -> list[dict[str, Any]]:
    if count == 1:
        return [{name: value for name, (value,) in zip(names, columns, strict=True)}]
    if 0 < len(names) <= _NEW_DICT_ROOM:
        first = names[0]
        rows, names, columns = [{first: value} for value in columns[0]], names[1:], columns[1:]
    else:  # A copy has room for all its keys, where a new dict would have to grow.
        rows = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, column in zip(names, columns, strict=True):
        for row, value in zip(rows, column, strict=True):
            row[name] = value
    return rows


def build_dict_rows(reader: Reading, columns: list[Column], names: list[str]) -> Column:
    check_names(names)
    return dict_rows(names, columns, len(columns[0]))


def build_tuple_rows(reader: Reading, columns: list[Column]) -> Column:
    return list(zip(*columns, strict=True))


def build_lists(reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    (items,) = columns
    return _cut(items, sizes)


def build_tuples(reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    return list(map(tuple, build_lists(reader, columns, sizes)))


def build_deques(reader: Reading, columns: list[Column], sizes: list[int], limits: list[Any]) -> Column:
    return [deque(*pair) for pair in zip(build_lists(reader, columns, sizes), limits, strict=True)]


def build_chain_maps(reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    return [ChainMap(*maps) for maps in build_lists(reader, columns, sizes)]


def build_sets(cls: type, reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    return [_table(cls, reader, keys, None) for keys in build_lists(reader, columns, sizes)]


def build_mappings(cls: type, reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    keys, values = (_cut(column, sizes) for column in columns)
    return [_table(cls, reader, *pair) for pair in zip(keys, values, strict=True)]


def build_frozen_dicts(reader: Reading, columns: list[Column], sizes: list[int]) -> Column:
    if FROZEN_DICT is None:
        raise Unavailable("frozendict", "it needs Python 3.15 or later")
    return build_mappings(FROZEN_DICT, reader, columns, sizes)


def build_default_dicts(reader: Reading, columns: list[Column], sizes: list[int], names: list[Any]) -> Column:
    tables = build_mappings(dict, reader, columns, sizes)
    return [
        defaultdict(_FACTORIES[name], table) if type(table) is dict else table
        for name, table in zip(names, tables, strict=True)
    ]


def _table(cls: type, reader: Reading, keys: Column, values: Column | None) -> Any:
    try:
        table = _filled(reader, keys, values)
    except TypeError:
        if not reader.degraded:
            raise
        # The keys were of a class that is not here, and are dicts now.
        return keys if values is None else list(zip(keys, values, strict=True))
    return table if type(table) is cls else cls(table)


def _filled(reader: Reading, keys: Column, values: Column | None) -> Any:
    few = len(keys) <= MAX_NATIVE_KEYS
    if (few and not reader.key_hazards) or _SECRETLY_HASHED.issuperset(map(type, keys)):
        return set(keys) if values is None else dict(zip(keys, values, strict=True))
    guard = reader.flood_guard()
    batch_size = guard.batch_size(keys, reader.key_hazards, reader.has_long_integers)
    return guard.fill(keys, values, batch_size)
