import collections
import dataclasses
import gc
import io
import queue
import sqlite3
import threading
import types
import weakref
from unittest import mock

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jido_actors._action.shared import Shared
from jido_actors._wire.code import Library, Packer, PackError, isolate, pack, pack_target
from tests.wire import test_code_link

link = test_code_link.link
LARGE = 64 * 1024


def echo(**input):
    return input


def grow(items, **_):
    items.append(0)
    return len(items)


def opened(entry):
    return entry.open()


@dataclasses.dataclass
class Row:
    cells: list
    guard: object = None


class Model(pydantic.BaseModel, extra="allow"):
    tags: list[str]
    _notes: list = pydantic.PrivateAttr(default_factory=list)


sizes = st.sampled_from([0, 3, LARGE - 9, LARGE - 1, LARGE, LARGE + 1])
payloads = st.builds(lambda make, size: make(size), st.sampled_from([bytes, bytearray, "B".__mul__]), sizes)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(payloads | st.lists(payloads | sizes | st.builds(lambda n: list(range(n // 3)), sizes), max_size=5))
def test_payloads_of_any_size_and_order_survive(value):
    packed = pack(value)
    loaded = Library().load(packed.data, list(map(io.BytesIO, packed.buffers)))
    assert repr(loaded) == repr(value)


def test_large_bytes_and_arrays_are_buffers(link):
    blob, array = bytes(range(256)) * 256, np.arange(20_000.0).reshape(100, 200)
    value = {
        "deep": [{"blob": blob}],
        "array": array,
        "again": blob,
        "columns": array.T,
        "odd": array[:, ::2],
    }
    packed = pack(value)
    assert packed.buffers[0] is blob
    assert len(packed.data) < 1000
    result = link.send(pack_target(echo), packed)
    assert result["deep"][0]["blob"] == result["again"] == blob
    assert all(np.array_equal(result[key], value[key]) for key in ("array", "columns", "odd"))
    assert link.call(lambda array: array.flags.writeable, array=array)


def test_mutable_buffers_are_copied_unless_borrowed(link):
    value = {"array": np.zeros(LARGE), "raw": bytearray(LARGE)}
    copied, borrowed = pack(value), pack(value, borrow=True)
    value["array"][0] = value["raw"][0] = 1
    result = link.send(pack_target(echo), copied)
    assert (result["array"][0], result["raw"][0]) == (0, 0)
    assert np.shares_memory(np.frombuffer(borrowed.buffers[0]), value["array"])


@pytest.mark.parametrize(
    ("value", "path", "type_name"),
    [
        ({"rows": [1, Row([], threading.Lock())]}, "context['rows'][1].guard", "_thread.lock"),
        ({"rows": (n for n in ())}, "context['rows']", "generator"),
        ({"entry": Shared([threading.Lock()])}, "state[0]", "_thread.lock"),
    ],
)
def test_a_fault_names_its_path_and_type(value, path, type_name):
    value["self"] = value
    with pytest.raises(PackError) as caught:
        pack(value, root="context")
    assert (caught.value.path, caught.value.type_name) == (path, type_name)
    assert path in str(caught.value)
    assert Library().load(pack({"a": 1}).data) == {"a": 1}


def test_models_keep_their_whole_state(link):
    class Node(pydantic.BaseModel):
        name: str
        next: object = None

    class Custom(Node):
        def __getstate__(self):
            return Node(name="own").__getstate__()

    ring = Node(name="ring")
    ring.next = ring
    noted = Model(tags=[], more=1)
    noted._notes.append(1)

    def use(ring, partly, custom, noted):
        partly.name = "assigned"
        return ring.next is ring, ring.model_fields_set, partly.model_fields_set, custom.name, noted

    result = link.call(use, ring=ring, partly=Node(name="a"), custom=Custom(name="b"), noted=noted)
    assert result == (True, {"name", "next"}, {"name"}, "own", noted)


def test_deep_nesting_is_a_pack_error():
    value = []
    for _ in range(100_000):
        value = [value]
    with pytest.raises(PackError, match="nested too deeply"):
        pack(value)


def test_pack_keeps_nothing_alive():
    row = Row([])
    reference = weakref.ref(row)
    pack({"row": row})
    del row
    assert reference() is None


@pytest.mark.parametrize("items", [list(range(20_000)), [0, "x" * 20_000]])
def test_a_packer_sends_a_shared_value_once_and_each_call_gets_a_copy(link, items):
    packer, target = Packer(), pack_target(grow)
    link.sent.clear()
    packs = [packer.pack({"items": items, "n": n}) for n in range(4)]
    assert [link.send(target, packed) for packed in packs] == [len(items) + 1] * 4
    batch = packer.pack_each([{"items": items, "n": n} for n in range(3)])
    assert link.send(target, batch, each=True) == [len(items) + 1] * 3
    assert len(link.sent) == 1
    assert max(len(packed.data) for packed in [*packs[1:], batch]) < 1000


def test_each_call_gets_its_own_shared_array(link):
    def bump(array):
        array += 1
        return float(array[0])

    batch = Packer().pack_each([{"array": np.zeros(LARGE)}] * 3)
    assert link.send(pack_target(bump), batch, each=True) == [1.0] * 3


def test_a_long_chain_of_large_values_holds_bounded_memory():
    packer, constant = Packer(), bytes(2**20)
    packs = (packer.pack({"new": bytes(4 * 2**20), "constant": constant}) for _ in range(100))
    definitions = {need.id: weakref.ref(need) for packed in packs for need in packed.needs}
    assert len(definitions) == 101
    assert sum(reference().size for reference in definitions.values() if reference()) < 40 * 2**20


def test_the_items_of_a_batch_share_nothing_mutable(link):
    items, flat, target = [], {"n": 1}, pack_target(grow)
    assert link.send(target, Packer().pack_each([{"items": items}] * 3), each=True) == [1, 1, 1]
    first, second = Library().load_each(Packer().pack_each([flat, flat]).data)
    assert first == second == flat
    assert first is not second
    assert list(Library().load_each(Packer().pack_each([]).data)) == []


def test_a_batch_with_code_and_buffers(link):
    seen = []
    inputs = [{"f": lambda: seen.append(1) or len(seen), "data": [0, bytes(n * LARGE)]} for n in range(3)]
    results = link.send(
        pack_target(lambda f, data: (f(), len(data[1]))), Packer().pack_each(inputs), each=True
    )
    assert results == [(1, 0), (1, LARGE), (1, 2 * LARGE)]


def test_a_fault_in_a_batch_has_its_index():
    lock = threading.Lock()
    for bad in (lock, lambda: lock):
        with pytest.raises(PackError) as caught:
            Packer().pack_each([{"x": 1}, {"x": 2}, {"x": bad}])
        assert caught.value.index == 2


@pytest.mark.parametrize(
    ("base", "tail", "whole"),
    [
        ([1], [2], [1, 2]),
        ((1,), (2,), (1, 2)),
        ("a", "b", "ab"),
        (b"a", b"b", b"ab"),
        ({"a": 1, "b": 1}, {"a": 2}, {"a": 2, "b": 1}),
        ({1}, {2}, {1, 2}),
    ],
)
def test_a_shared_tail_joins_its_base(link, base, tail, whole):
    first = Shared(base)
    second = Shared(tail, base=first)
    assert link.call(opened, entry=second) == second.open() == whole
    assert first.open() is base != whole


def test_a_shared_value_is_sent_once_and_opened_only_on_demand(link):
    class Bomb:
        def __reduce__(self):
            return int, ("boom",)

    assert link.call(lambda entry: 1, entry=Shared([Bomb()])) == 1
    entry = Shared(list(range(10_000)))
    link.call(opened, entry=entry)
    assert link.call(lambda entry: (entry.open().pop(), entry.open().pop()), entry=entry) == (9999, 9999)
    link.sent.clear()
    assert link.call(opened, entry=Shared([-1], base=entry))[-2:] == [9999, -1]
    assert sum(link.sent) < 100


def test_a_long_shared_chain_does_not_recurse(link):
    entry = Shared([0])
    for n in range(1, 10_000):
        entry = Shared([n], base=entry)
    assert link.call(opened, entry=entry) == entry.open() == list(range(10_000))
    assert len(pack(entry).needs) == 1
    reference = weakref.ref(pack(entry).needs[0])
    del entry
    gc.collect()
    assert reference() is None


def test_code_in_a_shared_value_is_as_at_the_call(link):
    rate = 1

    class Price:
        def total(self):
            return rate

    entry = Shared([], base=Shared([Price()]))
    assert link.call(lambda entry: entry.open()[0].total(), entry=entry) == 1
    rate = 2
    assert link.call(lambda entry: entry.open()[0].total(), entry=entry) == 2


def test_isolate_copies_data():
    cells = [1]
    value = {
        "row": Row(cells),
        "same": (cells,),
        "model": Model(tags=["a"], extra=[1]),
        "array": np.zeros(2),
        "raw": bytearray(1),
        "groups": collections.defaultdict(list, a=[1]),
        "ordered": collections.OrderedDict(a=[1]),
        "recent": collections.deque([[1]], maxlen=2),
        "space": types.SimpleNamespace(items={1}),
        "view": types.MappingProxyType({"a": [1]}),
        "user": collections.UserDict(a=[1]),
    }
    value["self"] = value
    before = repr(value)
    made = isolate(value)
    assert repr(made) == before
    assert made["self"] is made
    assert made["row"].cells is made["same"][0]
    model = made["model"]
    lists = [made["row"].cells, model.tags, model.extra, model._notes, made["raw"], made["recent"][0]]
    for each in lists + [made[key]["a"] for key in ("groups", "ordered", "user", "view")]:
        each.append(2)
    made["array"][0] = 1
    made["space"].items.add(2)
    assert repr(value) == before
    assert value["model"]._notes == []


def test_isolate_passes_live_things_by_reference():
    connection = sqlite3.connect(":memory:")
    live = [connection, threading.Lock(), threading.Event(), queue.Queue(), echo, Shared([]), object(), Row]
    live += [mock.MagicMock(), mock.Mock(spec=Row([])), mock.MagicMock(spec=dict)]
    made = isolate({"row": Row(live)})["row"].cells
    assert made is not live
    assert list(map(id, made)) == list(map(id, live))
    connection.close()


def test_isolate_takes_any_depth():
    value = inner = []
    for _ in range(5000):
        value = [value]
    made = isolate(value)
    for _ in range(5000):
        made = made[0]
    assert made == inner
    assert made is not inner
