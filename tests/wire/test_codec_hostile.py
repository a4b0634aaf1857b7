"""Whatever the bytes, decoding gives a value or `CodecError`, and runs nothing on their say-so."""

import contextlib
import importlib.util
import io
import random
import sys
import tracemalloc
import types
from decimal import Decimal
from fractions import Fraction

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jido_actors._wire.codec import CodecError, decode, encode
from jido_actors._wire.codec._format import Tag
from jido_actors._wire.errors import decode_error, encode_error
from jido_actors.errors import JidoError
from tests.wire.codec_samples import SAMPLES, User, native, program

MODULUS = sys.hash_info.modulus
SEEDS = [encode([sample]) for sample in SAMPLES] + [encode([[]] * 1024, [])]


def read_every_way(data):
    for unknown in ("error", "plain", "refuse"):
        with contextlib.suppress(CodecError):
            decode(data, [io.BytesIO(bytes(8))], unknown=unknown)
    with contextlib.suppress(CodecError):
        decode_error(data).to_json()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.binary())
def test_arbitrary_bytes_raise_nothing_else(data):
    read_every_way(data)
    read_every_way(b"\xc1" + data)


def test_damaged_messages_raise_nothing_else():
    dice = random.Random(1)
    for _ in range(5000):
        data = bytearray(dice.choice(SEEDS))
        for _ in range(dice.randint(1, 3)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        read_every_way(bytes(data))


def test_a_message_cut_short_or_run_on_is_an_error():
    for seed in SEEDS:
        for data in (b"", seed[:-1], seed[: len(seed) // 2], seed + b"\0"):
            with pytest.raises(CodecError):
                decode(data)


def array(dtype, shape, buffer):
    return program([Tag.ARRAY, 0, [[dtype, shape, "C", buffer]]])


def strings(shape, items, options):
    return program(native([shape, "C"]), native(items), native(options), [Tag.STRING_ARRAY, 3])


def table(tag, keys):
    return program(native(*keys), [tag, 1, [len(keys)]])


def stretches(*programs):
    return [Tag.STRETCHES, 0, list(programs)]


STRUCTURE = {"names": ["a"], "titles": [None], "itemsize": 8, "aligned": False}
REFUSED = {
    "deep lists": b"\x91" * 300 + b"\0",
    "very deep lists": b"\x91" * 100_000 + b"\0",
    "deep tuples in a set": program(native(0), *[[Tag.TUPLE, 1, [1]]] * 100_000, [Tag.SET, 1, [1]]),
    "depth in two halves": program(native(decode(b"\x91" * 200 + b"\0")), *[[Tag.LIST, 1, [1]]] * 200),
    "huge list": b"\xdd\xff\xff\xff\xff",
    "huge bytes": b"\xc6\xff\xff\xff\xff",
    "many large claims": (b"\xdd" + (200_000).to_bytes(4)) * 1000 + bytes(200_000),
    "many large claims after a true one": b"\x92"
    + msgpack.packb([0] * 5000)
    + (b"\xdd" + (200_000).to_bytes(4)) * 1000
    + bytes(200_000),
    "depth in a stretch": program(
        stretches(program(native(decode(b"\x91" * 200 + b"\0"))), program(native(0))),
        [Tag.LIST, 1, [2]],
        *[[Tag.LIST, 1, [1]]] * 200,
    ),
    "stretches in a stretch": program(stretches(program(stretches(program(native(0)))))),
    "sets of sets in a stretch": program(
        stretches(
            program(native(*range(0, 100 * MODULUS, MODULUS)), *[[Tag.FROZENSET, 1, [1] * 100]] * 2),
            program(native(0)),
        ),
        [Tag.SET, 1, [101]],
    ),
    "huge size": program(native(), [Tag.LIST, 1, [2**40]]),
    "sizes that overlap": program(native(1, 2), [Tag.LIST, 1, [2, -2, 2]], [Tag.LIST, 1, [3]]),
    "huge arity": program(native(), [Tag.TUPLE_ROWS, -(2**40)]),
    "rows for free": program(native(*[0] * 20_000), *[[Tag.TUPLE_ROWS, 1]] * 250, [Tag.LIST, 1, [20_000]]),
    "huge bytearray": program([Tag.BYTEARRAY, 0, [2**33]]),
    "a blob twice": program([Tag.BYTES, 0, [0, 0]], [Tag.LIST, 1, [2]]),
    "a blob twice by two names": program([Tag.BYTES, 0, [0, -1]], [Tag.LIST, 1, [2]]),
    "object dtype": array("|O", [1], bytes(8)),
    "object field": array({**STRUCTURE, "formats": ["|O8"], "offsets": [0]}, [1], bytes(8)),
    "field out of bounds": array({**STRUCTURE, "formats": ["<i8"], "offsets": [2**31 - 4]}, [1], bytes(8)),
    "huge shape": array("<i8", [2**40], bytes(8)),
    "huge shape of nothing": array("|V0", [2**40], b""),
    "huge fraction": program(native(3**100_000), native(2**150_000 + 1), [Tag.FRACTION, 2]),
    "fraction as text": program(native("1e999999999"), native(None), [Tag.FRACTION, 2]),
    "decimal from a huge integer": program(native(2**1_000_000), [Tag.DECIMAL, 1]),
    "zone outside the database": program(native("../../etc/passwd"), [Tag.ZONE_INFO, 1]),
    "factory": program(native(), native(), [Tag.DEFAULT_DICT, 2, [0], ["exit"]]),
    "range of huge terms": program(native(0), native(3**100_000), native(2**75_000), [Tag.RANGE, 3]),
    "namespace from a range": program(
        native(0), native(2**40), native(1), [Tag.RANGE, 3], [Tag.NAMESPACE, 1]
    ),
    "huge shape of strings": strings([2**40], [], {"coerce": True}),
    "strings from objects": strings([1], [[1]], {"coerce": True}),
    "one long text for each gap": strings([9999], [None] * 9999, {"coerce": True, "na_object": "x" * 9999}),
    "exit as an exception": program(
        native([["builtins", "SystemExit", None]]), native([]), native({}), native(""), [Tag.EXCEPTION, 4]
    ),
    "foreign extension": msgpack.packb(msgpack.ExtType(5, b"")),
    "unknown tag": program([99, 0]),
    "two values": program(native(1, 2)),
    "large native map": msgpack.packb(dict.fromkeys(range(257))),
    "decimal against a huge integer": program(
        native(MODULUS << 1_000_000, None),
        native("0"),
        [Tag.DECIMAL, 1],
        [Tag.MIXED, 2, [1]],
        [Tag.SET, 1, [2]],
    ),
    "colliding sets of sets": program(
        native(*range(0, 100 * MODULUS, MODULUS)), *[[Tag.FROZENSET, 1, [1] * 100]] * 2, [Tag.SET, 1, [100]]
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_attack_is_refused_in_little_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(CodecError):
            decode(REFUSED[name], [io.BytesIO(bytes(8))])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000 + 100 * len(REFUSED[name])


def test_a_hash_flood_is_refused():
    data = table(Tag.SET, range(0, 100_000 * MODULUS, MODULUS))
    with pytest.raises(CodecError, match="collide"):
        decode(data)


def test_errors_cannot_hide_a_slow_comparison_of_keys():
    errors = [encode_error(JidoError("no", {"n": number})) for number in (Decimal(1), 1 << 1_000_000)]
    data = program([Tag.ERROR, 0, errors], native(None, None), [Tag.ERR, 2], [Tag.SET, 1, [2]])
    with pytest.raises(CodecError, match="collide"):
        decode(data)


def test_a_decimal_with_a_huge_exponent_is_never_expanded():
    huge = Decimal("1e999999999999")
    value = {huge, hash(huge), Fraction(hash(huge) * 2 + MODULUS, 2)}
    assert decode(encode(value)) == value


def record(tag, module, name):
    if tag == Tag.REGISTERED:
        return program(native("x"), [tag, 1, [module, name, None]])
    return program(
        native(None), [tag, 1, [module, name, None], [], *([[]] if tag != Tag.NAMED_TUPLE else [])]
    )


@pytest.mark.parametrize("tag", [Tag.DATACLASS, Tag.ATTRS, Tag.NAMED_TUPLE, Tag.REGISTERED])
@pytest.mark.parametrize(
    "name", ["builtins:print", "builtins:object", "pathlib:Path", f"{User.__module__}:User"]
)
def test_only_a_class_of_the_tags_kind_is_built(tag, name):
    assert decode(record(tag, "absent", "Thing"), unknown="plain") in ({}, (), "x")
    with pytest.raises(CodecError, match="cannot rebuild"):
        decode(record(tag, *name.split(":")))


def test_a_name_imports_nothing_and_wakes_no_lazy_module(tmp_path, monkeypatch):
    for name in ("unloaded", "lazy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    spec = importlib.util.find_spec("lazy")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    lazy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(lazy)

    class Watchful(type):
        __getattr__ = __getattribute__ = lambda cls, name: sys.exit()

    hooked = types.ModuleType("hooked")
    hooked.__getattr__, hooked.Outer = sys.exit, Watchful("Outer", (), {})
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    monkeypatch.setitem(sys.modules, "hooked", hooked)
    for name in ("unloaded:C", "lazy:C", "hooked:C", "hooked:Outer", "hooked:Outer.C"):
        with pytest.raises(CodecError, match="cannot rebuild"):
            decode(record(Tag.DATACLASS, *name.split(":")))
