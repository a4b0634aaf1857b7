"""Values keep their value and type, and what cannot cross is named."""

import collections
import datetime
import enum
import io
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jido_actors._action.results import Ok
from jido_actors._wire.codec import (
    CodecError,
    decode,
    encode,
    register_type,
    registrations,
)
from jido_actors._wire.codec._format import Tag
from tests.wire.codec_samples import (
    SAMPLES,
    Box,
    Code,
    Colour,
    Declined,
    Key,
    Money,
    Open,
    Parcel,
    Part,
    Point,
    Size,
    User,
    exactly,
    there_and_back,
)


def kind(value):
    return type(value).__name__


def nested(depth, wrap, value=1):
    for _ in range(depth):
        value = wrap(value)
    return value


def failure(value, **options):
    with pytest.raises(CodecError) as caught:
        encode(value, **options)
    return caught.value


@pytest.mark.parametrize("value", SAMPLES, ids=kind)
def test_a_value_is_the_same_alone_among_others_and_in_a_long_column(value):
    for whole in (value, [value], {"a": value, "b": (1,)}, [value] * 40, [value, None, "x"] * 20):
        assert exactly(there_and_back(whole)) == exactly(whole)


def test_what_an_earlier_release_stored_still_opens():
    """The file has a line for each sample. Never rewrite a line: add samples and lines at the end."""
    lines = Path(__file__).with_name("codec_stored.hex").read_text().split()
    assert exactly([decode(bytes.fromhex(line)) for line in lines]) == exactly(SAMPLES)


def test_all_kinds_mix():
    assert exactly(decode(memoryview(encode(SAMPLES * 3)))) == exactly(SAMPLES * 3)


leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), st.binary(), st.uuids()),
    st.text(st.characters(exclude_categories=())),
    st.builds(range, st.integers(), st.integers(), st.integers().filter(bool)),
    *(st.dates(), st.timedeltas(), st.fractions(), st.decimals(allow_nan=False), st.sampled_from(Colour)),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.times(timezones=st.none() | st.timezones()),
)
keys = st.recursive(
    leaves, lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | inner.map(Key), max_leaves=4
)
values = st.recursive(
    keys | st.integers(0, len(SAMPLES) - 1).map(lambda n: SAMPLES[n]),
    lambda inner: st.one_of(
        *(st.lists(inner), st.lists(inner).map(tuple), st.sets(keys), st.dictionaries(keys, inner)),
        st.lists(st.fixed_dictionaries({"a": inner}, optional={"b": st.integers()})),
        st.builds(lambda items, times: items * times, st.lists(inner, max_size=2), st.sampled_from([8, 33])),
        *(inner.map(Box), inner.map(Point), inner.map(lambda name: User(name=name)), inner.map(Ok)),
        *(inner.map(Parcel), inner.map(Part), inner.map(lambda item: SimpleNamespace(item=item))),
        inner.map(lambda reason: Declined(1, reason=reason)),
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(values)
def test_round_trips_keep_value_and_type(value):
    assert exactly(there_and_back(value)) == exactly(value)


@pytest.mark.parametrize(
    "odd", [{"b": 2, "a": 1}, {"a": 1}, {"a": 1, "b": 2, "c": 3}, {"a": True, "b": 2.0}, None]
)
@pytest.mark.parametrize("place", [0, 200, 624, 625, 2498])
def test_one_odd_row_among_many_keeps_its_shape(odd, place):
    rows = [{"a": n, "b": -n} for n in range(2500)]
    rows[place] = odd
    assert exactly(there_and_back(rows)) == exactly(rows)


@pytest.mark.parametrize("count", [1023, 1024, 1537])
@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"n": n, "tags": ["a"] * (n % 3), "box": Box(n) if n % 600 else bytes(70_000)},
        lambda n: [n, str(n) * 100],
        lambda n: {n: [{"a": n}] * (1100 if n == 700 else 1)},
        lambda n: {},
    ],
)
def test_a_long_column_is_the_same_wherever_it_is_cut(row, count):
    rows = list(map(row, range(count)))
    value = {"first": rows, "by name": {str(n): each for n, each in enumerate(rows)}}
    assert exactly(there_and_back(value)) == exactly(value)


def test_a_long_column_is_not_cut_for_a_store():
    tags = [node[0] for node in msgpack.unpackb(encode([{"a": n} for n in range(5000)])[1:])[1:]]
    assert tags == [Tag.NATIVE, Tag.DICT_ROWS, Tag.LIST]


def test_long_rows_name_their_keys_once():
    rows = [dict.fromkeys(map(str, range(700)), 0)] * 1300
    assert len(encode(rows, blobs := [])) + sum(map(len, blobs)) < 1.1 * 700 * 1300


def test_a_fault_in_a_late_stretch_is_named_and_leaves_no_blob():
    rows = [{"text": "x" * 200} for _ in range(3000)]
    for odd in (threading.Lock(), rows):
        rows[2900]["text"], blobs = odd, []
        assert failure(rows, blobs=blobs).path == "value[2900]['text']"
        assert blobs == []


def test_a_stretch_adds_no_level_and_hides_none():
    rows = [[n] for n in range(2000)]
    rows[1500] = nested(255, lambda inner: [inner])
    assert there_and_back(rows) == rows
    assert "nested more than 256" in str(failure([rows], blobs=[]))


@pytest.mark.parametrize("equal_keys", [("small", Size.SMALL), (1, True), (1, 1.0)])
def test_rows_whose_keys_are_equal_but_of_other_types_keep_them(equal_keys):
    usual, odd = equal_keys
    rows = [{usual: 1}] * 300 + [{odd: 1}] + [{usual: 1}] * 300
    assert exactly(there_and_back(rows)) == exactly(rows)


def test_rows_that_are_instance_dicts_keep_their_values_whatever_order_they_were_set_in():
    class Thing:
        pass

    first = Thing()
    first.a, first.b = 1, 2
    things = [Thing() for _ in range(600)]
    for thing in things:
        thing.b, thing.a = (2,), 1
    assert there_and_back(list(map(vars, things))) == [{"b": (2,), "a": 1}] * 600


def test_nothing_hides_in_an_instances_dict():
    box = Box(bytearray(b"a"))
    for value in (vars(box), [vars(box)], [vars(box)] * 600):
        assert exactly(there_and_back(value)) == exactly(value)


@pytest.mark.parametrize("odd", [bytearray(b"a"), (1,), [2], {3: 4}, 2**70, "\ud800", Colour.RED], ids=ascii)
@pytest.mark.parametrize("place", [0, 201, 399])
def test_one_odd_item_among_many_flat_lists_keeps_its_type(odd, place):
    rows = [[n, n] for n in range(400)]
    rows[place][0] = odd
    assert exactly(there_and_back(rows)) == exactly(rows)


def test_a_long_list_may_follow_much_else():
    value = {"before": [{str(n): 2**70 + n} for n in range(100)], "long": [None, *range(5000)]}
    assert there_and_back(value) == value


def test_one_wide_dict_among_many_of_other_shapes_crosses():
    rows = [{str(n): n} for n in range(100)] + [dict.fromkeys(range(300))]
    assert there_and_back(rows) == rows


def test_a_value_that_packs_very_densely_still_opens():
    value = [nested(30, lambda inner: (inner,), None)] * 2000
    assert there_and_back(value) == value


def test_large_honest_tables_pass_the_flood_guard():
    for table in (
        set(range(100_000)),
        {2**n for n in range(3000)},
        {(n, -1 - n % 2): n for n in range(5000)},
    ):
        assert there_and_back(table) == table


class Text(str):
    pass


class Zone(datetime.tzinfo):
    def utcoffset(self, moment):
        return datetime.timedelta()


@pytest.mark.parametrize(
    "odd",
    [
        *(object(), Text("a"), memoryview(b"a"), msgpack.Timestamp(1), len, User),
        *(SystemExit(), collections.defaultdict(lambda: 1), Fraction(2**40_000, 3), range(2**2000)),
        *(np.array([None]), np.zeros(1, [("a", "O")]), np.ma.array([1])),
    ],
    ids=kind,
)
@pytest.mark.parametrize("rows", [1, 1000])
def test_what_cannot_cross_is_named_with_its_path_and_type(odd, rows):
    error = failure({"rows": [{"a": 1}] * rows + [{"a": odd}]}, root="result")
    assert error.path == f"result['rows'][{rows}]['a']"
    assert error.type_name.endswith(kind(odd))
    assert error.path in str(error) and error.type_name in str(error)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (object(), "value"),
        (User(name=[Box(Point(1, object()))]), "value.name[0].item.y"),
        (Open(more=object()), "value.model_extra['more']"),
        ({object(): 1}, "value<key>"),
        ({"{}": {object()}}, "value['{}']<member>"),
        (Ok(1, [object()]), "value.extras[0]"),
        (Money(object()), "value<encoded>"),
        (datetime.datetime(2024, 1, 1, tzinfo=Zone()), "value.tzinfo"),
    ],
)
def test_the_path_reads_like_python_and_the_message_gives_the_fix(value, path):
    error = failure(value)
    assert error.path == path
    assert "jido.register_type" in str(error)


WRAPPERS = [lambda x: [x], lambda x: (x, 1), lambda x: {"a": x}, lambda x: frozenset({x}), Key, Point, Ok]
WRAPPERS += [Code, lambda x: SimpleNamespace(a=x)]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_nesting_stops_at_256_levels(wrap):
    data = encode(nested(256, wrap))
    assert encode(decode(data)) == data
    assert "256 levels" in str(failure(nested(257, wrap)))
    assert len(str(failure(nested(2000, wrap)))) < 500


def test_flat_lists_count_as_a_level():
    rows = [[n] for n in range(600)]
    assert there_and_back(deepest := nested(254, lambda x: [x], rows)) == deepest
    assert "256 levels" in str(failure([deepest]))


@pytest.mark.parametrize(("links", "payload"), [(1, 0), (2, 0), (1000, 0), (1, 100_000)])
def test_a_cycle_is_refused_however_wide(links, payload):
    loop = [0] * payload
    loop += [loop] * links
    error = failure({"loop": loop})
    assert "contains itself" in str(error)
    assert error.path == f"value['loop'][{payload}]"


def test_a_tree_with_parent_links_is_refused():
    parent = Box([])
    parent.item += Box(parent), Box(parent)
    assert failure(parent).path == "value.item[0].item"


def test_a_large_deep_value_with_no_copies_is_walked_once():
    class Counted:
        pass

    calls = []
    register_type(Counted, lambda value: calls.append(value), int)
    encode(nested(30, lambda x: (x,), (Counted(), [(n,) for n in range(50_000)])))
    assert len(calls) == 1


def test_an_encode_function_that_branches_for_ever_is_refused():
    class Hydra:
        pass

    heads = []
    register_type(Hydra, lambda _: heads.extend(grown := (Hydra(), Hydra())) or grown, int)
    assert "256 levels" in str(failure(nested(30, lambda x: (x,), Hydra())))


def test_a_shared_value_is_copied_unless_the_copies_would_never_end():
    shared = [1]
    first, second = there_and_back((shared, shared))
    assert first == second == shared and first is not second
    assert "copies" in str(failure(nested(100, lambda x: [x, x])))
    assert "copies" in str(failure(nested(4, lambda x: [x] * 1000)))


def test_large_buffers_leave_and_arrive_uncopied():
    data, mutable, array = bytes(70_000), bytearray(70_000), np.arange(20_000.0).reshape(100, 200).T
    value = {"data": data, "deep": [[Box([mutable, array, b"small"])]]}
    blobs = []
    encoded = encode(value, blobs)
    assert len(encoded) < 1000
    assert {id(data), id(mutable)} < set(map(id, blobs))
    (view,) = [blob for blob in blobs if type(blob) is memoryview]
    assert (view.ndim, view.itemsize) == (1, 1) and np.shares_memory(view, array)

    streams = [io.BytesIO(blob) for blob in blobs]
    arrived = decode(encoded, streams)
    assert exactly(arrived) == exactly(value)
    assert arrived["data"] is data
    assert np.shares_memory(
        arrived["deep"][0][0].item[1], streams[list(map(id, blobs)).index(id(view))].getbuffer()
    )


@pytest.mark.parametrize("size", [1, 70_000])
def test_an_array_arrives_writable_and_aligned(size):
    array = np.zeros(size)
    array.flags.writeable = False
    for arrived in (there_and_back(array), decode(encode(array))):
        assert arrived.flags.writeable and arrived.flags.aligned


def test_a_failure_leaves_the_blobs_as_they_were():
    blobs = [b"earlier"]
    for value in ([object(), bytes(70_000)], [bytes(70_000), object()]):
        failure(value, blobs=blobs)
    assert blobs == [b"earlier"]


def test_a_registered_type_may_use_the_codec_and_threads_do_not_mix():
    class Sealed:
        def __init__(self, inner):
            self.inner = inner

    everyone_is_inside = threading.Barrier(4)

    def seal(sealed):
        everyone_is_inside.wait(30)
        return encode(sealed.inner)

    register_type(Sealed, seal, lambda data: Sealed(decode(data)))
    arrived = {}

    def work(n):
        number, sealed = there_and_back([2**70 + n, Sealed((n,))])
        arrived[n] = number - 2**70, sealed.inner

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert arrived == {n: (n, (n,)) for n in range(4)}


def test_registrations_change_identity_only_when_one_is_made():
    class Level(enum.Enum):
        LOW = 1

    before = registrations()
    assert registrations() is before
    register_type(Level, str, str.lower)
    assert registrations() == (*before, (Level, (str, str.lower, False)))
    assert there_and_back(Level.LOW) == "level.low"


def test_a_registered_function_that_fails_gives_a_codec_error():
    class Thing:
        pass

    register_type(Thing, lambda thing: 1 / 0, int)
    assert "encode function raised ZeroDivisionError" in str(failure([Thing()]))
    register_type(Thing, lambda thing: Thing(), int)
    assert "256 levels" in str(failure(Thing()))
    register_type(Thing, lambda thing: "x", int)
    with pytest.raises(CodecError, match="decode function raised ValueError"):
        there_and_back(Thing())


@pytest.mark.parametrize(
    "arguments", [(Box(1), str, str), (object, str, str), (Text, None, str), (dict, str, str)]
)
def test_a_bad_registration_is_refused(arguments):
    with pytest.raises(TypeError):
        register_type(*arguments)


def test_the_codec_loads_nothing_heavy():
    code = (
        "import sys; from jido_actors._wire.codec import *; decode(encode({(1,): {2}}));"
        "assert not {'pydantic', 'numpy', 'zoneinfo', 'fractions', 'attr', 'pandas', 'pyarrow'}"
        " & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
