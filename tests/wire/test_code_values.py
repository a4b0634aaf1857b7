import collections
import dataclasses
import gc
import multiprocessing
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

import jido_actors as jido
from jido_actors._action.isolation import isolate
from jido_actors._action.shared import Shared
from jido_actors._wire.code.sharing import SharedValues
from jido_actors.flow import Flow, Map, ref
from tests.support import pause

LARGE = 64 * 1024


def echo(**input):
    return input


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


def each(target, over, **input):
    items = Map("m", target, {"item": ref.item, **input}, over=over, on_error="collect_errors")
    return Flow("each", [items], output=ref.result["m"])


def values(results):
    return [result["value"] for result in results]


class Counted:
    """It counts how often it is pickled, and loads as a list."""

    def __init__(self, items):
        self.items, self.times = items, 0

    def __reduce__(self):
        self.times += 1
        return list, (self.items,)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(payloads | st.lists(payloads | sizes | st.builds(lambda n: list(range(n // 3)), sizes), max_size=5))
def test_payloads_of_any_size_and_order_survive(worker, value):
    assert repr(worker.call(echo, value=value)["value"]) == repr(value)
    assert repr(worker.call(lambda other: (value, other), other=[value, bytes(LARGE)])) == repr(
        (value, [value, bytes(LARGE)])
    )


def test_large_bytes_and_arrays(worker):
    blob, array = bytes(range(256)) * 256, np.arange(20_000.0).reshape(100, 200)
    value = {
        "deep": [{"blob": blob}],
        "array": array,
        "again": blob,
        "columns": array.T,
        "odd": array[:, ::2],
    }
    result = worker.call(echo, **value)
    assert result["deep"][0]["blob"] == result["again"] == blob
    assert all(np.array_equal(result[key], value[key]) for key in ("array", "columns", "odd"))
    assert worker.call(lambda array: array.flags.writeable, array=array)


def test_an_array_in_a_cycle_is_collected_in_silence(worker):
    cycle = [worker.call(lambda: np.zeros(LARGE))]
    cycle.append(cycle)
    gone = weakref.ref(cycle[0])
    del cycle
    gc.collect()  # The suite fails on an exception in a finalizer.
    assert gone() is None


def test_an_asynchronous_call_copies_its_buffers(worker, gate):
    value = {"array": np.zeros(LARGE), "raw": bytearray(LARGE)}
    first = jido.run_async(pause, {"path": gate.path}, supervisor=worker.supervisor)
    visitor = gate.arrival()
    queued = jido.run_async(echo, value, supervisor=worker.supervisor)
    value["array"][0] = value["raw"][0] = 1
    visitor.release()
    result = jido.wait(queued, None).unwrap()
    assert (result["array"][0], result["raw"][0]) == (0, 0)
    assert jido.wait(first)


@pytest.mark.parametrize(
    ("value", "path", "type_name"),
    [
        ({"rows": [1, Row([], threading.Lock())]}, "context['rows'][1].guard", "_thread.lock"),
        ({"rows": (n for n in ())}, "context['rows']", "generator"),
        ({"entry": Shared([threading.Lock()])}, "state[0]", "_thread.lock"),
    ],
)
def test_a_fault_names_its_path_and_type(worker, value, path, type_name):
    error = jido.run(echo, context=value, supervisor=worker.supervisor).error
    assert (error.type, error.details["path"], error.details["type"]) == ("validation_error", path, type_name)
    assert path in error.message


def test_deep_nesting_is_refused(worker):
    value = []
    for _ in range(100_000):
        value = [value]
    assert "nested too deeply" in worker.run(echo, value=value).error.message


def test_a_call_keeps_its_input_no_longer_than_it_runs(worker):
    row = Row([])
    reference = weakref.ref(row)
    assert worker.call(lambda row: row.cells, row=row) == []
    del row
    gc.collect()  # A free-threaded Python may free late what another thread has touched.
    assert reference() is None


def test_a_large_value_of_many_calls_is_pickled_a_few_times_and_each_gets_a_copy(worker):
    def grow(item, items, array):
        items.append(item)
        array += 1
        return len(items), float(array[0])

    shared = Counted(list(range(20_000)))
    flow = each(grow, list(range(200)), items=ref.input["items"], array=ref.input["array"])
    assert values(worker.call(flow, items=shared, array=np.zeros(LARGE))) == [(20_001, 1.0)] * 200
    assert shared.times == 2  # The first showed that it is large.


def test_a_long_chain_of_large_values_holds_bounded_memory():
    shared, constant = SharedValues(borrow=False), bytes(2**20)
    inputs = (shared.lean({"new": bytes(4 * 2**20), "constant": constant}) for _ in range(100))
    definitions = {
        each.definition.id: weakref.ref(each.definition) for lean in inputs for each in lean.values()
    }
    assert len(definitions) == 101
    assert sum(reference().packed.size for reference in definitions.values() if reference()) < 40 * 2**20


def test_the_items_of_a_map_share_nothing_mutable(worker):
    def grow(item):
        item.append(0)
        return len(item)

    assert values(worker.call(each(grow, ref.input["items"]), items=[[]] * 300)) == [1] * 300


def test_a_map_whose_items_hold_code_and_buffers(worker):
    seen = []
    items = [(lambda: seen.append(1) or len(seen), bytes(n % 3 * LARGE)) for n in range(120)]
    flow = each(lambda item: (item[0](), len(item[1])), ref.input["items"])
    assert values(worker.call(flow, items=items)) == [(1, n % 3 * LARGE) for n in range(120)]


def test_an_item_that_cannot_be_sent_fails_alone(worker):
    lock = threading.Lock()
    items = [*range(200), lock, *range(100), lambda: lock, *range(100)]
    results = worker.call(each(lambda item: item, ref.input["items"]), items=items)
    assert [n for n, result in enumerate(results) if result["status"] == "error"] == [200, 301]


def test_a_managers_proxies_are_input(worker):
    def use(queue, table):
        queue.put(1)
        table["inner"].append(2)

    with multiprocessing.get_context("spawn").Manager() as manager:
        queue, inner = manager.Queue(), manager.list()
        worker.call(use, queue=queue, table=manager.dict(inner=inner))
        assert (queue.get(), list(inner)) == (1, [2])


def test_a_shared_value_is_pickled_once_and_opened_only_on_demand(worker):
    class Bomb:
        def __reduce__(self):
            return int, ("boom",)

    assert worker.call(lambda entry: 1, entry=Shared([Bomb()])) == 1
    counted = Counted([1, 2])
    entry = Shared([counted])
    assert worker.call(lambda entry: (entry.open()[0].pop(), entry.open()[0].pop()), entry=entry) == (2, 2)
    assert worker.call(opened, entry=Shared([3], base=entry)) == [[1, 2], 3]
    assert counted.times == 1


def test_a_long_shared_chain_does_not_recurse(worker):
    entry = Shared([0])
    for n in range(1, 10_000):
        entry = Shared([n], base=entry)
    assert worker.call(opened, entry=entry) == entry.open() == list(range(10_000))
    reference = weakref.ref(entry.packed.definition)
    del entry
    gc.collect()
    assert reference() is None


def test_models_keep_their_whole_state(worker):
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

    result = worker.call(use, ring=ring, partly=Node(name="a"), custom=Custom(name="b"), noted=noted)
    assert result == (True, {"name", "next"}, {"name"}, "own", noted)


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
def test_a_shared_tail_joins_its_base(worker, base, tail, whole):
    first = Shared(base)
    second = Shared(tail, base=first)
    assert worker.call(opened, entry=second) == second.open() == whole
    assert first.open() is base != whole


def test_code_in_a_shared_value_is_as_at_the_call(worker):
    rate = 1

    class Price:
        def total(self):
            return rate

    entry = Shared([], base=Shared([Price()]))
    assert worker.call(lambda entry: entry.open()[0].total(), entry=entry) == 1
    rate = 2
    assert worker.call(lambda entry: entry.open()[0].total(), entry=entry) == 2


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
