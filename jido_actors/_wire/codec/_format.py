"""The format. Checkpoints are stored in it, so a tag's number and layout never change.

A small value of JSON-like types is bare msgpack, with extension 0 for an integer past 64 bits. Any other
value is the byte `PROGRAM` and a msgpack array: padding, then nodes in postfix order.

A node `[tag, arity, *header]` takes `arity` columns (lists of values) off a stack and puts one back. A
thousand records are thus one node over a column for each field, and are taken apart and rebuilt in a few
C loops. An arity of `-k` takes one column that holds `k` columns end to end. At the end the stack holds
one column of one value. Neither side recurses, and no node refers to another, so a value is a tree.

Between processes, but never in a store, a long column may be `STRETCHES`. Each stretch is a program of its
own, which leaves a column of any length and holds no further stretches.
"""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, Final

PROGRAM: Final = 0xC1  # The one byte that msgpack leaves unused.

MAX_DEPTH: Final = 256
MAX_NATIVE_KEYS: Final = 256  # msgpack fills a map unwatched, so colliding keys must have little room.
VALUES_PER_BYTE: Final = 2  # A reader builds no more than this. A writer pads a denser program.
BLOB_SIZE: Final = 64 * 1024
FEW: Final = 8  # Below this many rows, a column for each field costs more than it saves.

FROZEN_DICT: Final[type | None] = getattr(builtins, "frozendict", None)  # From Python 3.15.

Column = list[Any]
# A column taken apart: tag, header, columns and, if each has one value a row, each column's step in a path.
Parts = tuple[int, Sequence[Any], list[Column], Sequence[str] | None]


class Tag:
    """Each comment gives the header, a semicolon, and the columns. `class` is as in `_names`."""

    # Builtin types.
    NATIVE: Final = 0  # values;
    MIXED: Final = 1  # positions for each group; the other values with gaps, *groups
    SAME: Final = 2  # ; values
    LIST: Final = 3  # sizes; items
    TUPLE: Final = 4  # sizes; items
    SET: Final = 5  # sizes; items
    FROZENSET: Final = 6  # sizes; items
    DICT: Final = 7  # sizes; keys, values
    DICT_ROWS: Final = 8  # keys; *values
    TUPLE_ROWS: Final = 9  # ; *items
    COMPLEX: Final = 10  # ; real, imaginary
    BYTEARRAY: Final = 11  # buffers, each bytes or the number of a blob;
    BYTES: Final = 12  # buffers;
    RANGE: Final = 13  # ; start, stop, step
    FROZEN_DICT: Final = 14  # sizes; keys, values
    STRETCHES: Final = 15  # buffers, each a program for a stretch of the column;
    # The standard library.
    DEQUE: Final = 20  # sizes, maximum lengths; items
    ORDERED_DICT: Final = 21  # sizes; keys, values
    COUNTER: Final = 22  # sizes; keys, values
    DEFAULT_DICT: Final = 23  # sizes, names of factories; keys, values
    CHAIN_MAP: Final = 24  # sizes; maps
    DATETIME: Final = 25  # ; ISO text, zone (None if the text says it all), fold
    TIME: Final = 26  # ; as DATETIME
    DATE: Final = 27  # ; ordinal
    TIMEDELTA: Final = 28  # ; days, seconds, microseconds
    TIMEZONE: Final = 29  # ; offset, name or None
    ZONE_INFO: Final = 30  # ; key
    DECIMAL: Final = 31  # ; text
    FRACTION: Final = 32  # ; numerator, denominator
    UUID: Final = 33  # ; 16 bytes
    PATH: Final = 34  # the class's name; text
    IP: Final = 35  # ; the class's name, text
    NAMESPACE: Final = 36  # ; attributes
    # NumPy and pydantic.
    ARRAY: Final = 40  # [dtype, shape, "C" or "F", buffer] for each;
    ARRAY_SCALAR: Final = 41  # [dtype, bytes] or [None, str or bytes] for each;
    PYDANTIC_ZONE: Final = 42  # ; offset in seconds
    PYDANTIC_TEXT: Final = 43  # ; the class's name, a URL or a secret
    STRING_ARRAY: Final = 44  # ; (shape, order), items with None for a missing one, the dtype's options
    # Frames. A buffer holds an Arrow IPC stream.
    ARROW: Final = 45  # buffers, the class's name;
    POLARS: Final = 46  # buffers, the class's name;
    PANDAS: Final = 47  # the class's name; *its parts, as in `_pandas`
    # The application's classes.
    ENUM: Final = 50  # class; name, value
    FLAG: Final = 51  # class; value
    NAMED_TUPLE: Final = 52  # class, names; *fields, other attributes
    DATACLASS: Final = 53  # class, names, names left unset[, excluded]; *fields, other attributes
    MODEL: Final = 54  # class, names, is root, sets[, excluded]; *fields, which set, extras, private, others
    REGISTERED: Final = 55  # class; what its `encode` gave
    ATTRS: Final = 56  # as DATACLASS
    EXCEPTION: Final = 57  # ; classes, arguments and attributes, as in `_exceptions`, then the traceback
    # This library's classes.
    OK: Final = 60  # ; value, extras
    ERR: Final = 61  # ; error, extras
    CONTINUE: Final = 62  # ; target, input
    ERROR: Final = 63  # each error, encoded by itself;
    REF: Final = 64  # each ref or proxy of an actor, as data;


# The tags that count as a level of nesting.
NESTING: Final = frozenset(
    {Tag.LIST, Tag.TUPLE, Tag.SET, Tag.FROZENSET, Tag.DICT, Tag.DICT_ROWS, Tag.TUPLE_ROWS}
    | {Tag.DEQUE, Tag.ORDERED_DICT, Tag.COUNTER, Tag.DEFAULT_DICT, Tag.CHAIN_MAP, Tag.FROZEN_DICT}
    | {Tag.NAMED_TUPLE, Tag.DATACLASS, Tag.ATTRS, Tag.MODEL, Tag.REGISTERED}
    | {Tag.OK, Tag.ERR, Tag.CONTINUE, Tag.PANDAS, Tag.EXCEPTION}
)
