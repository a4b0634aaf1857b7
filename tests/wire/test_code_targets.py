import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import importlib
import importlib.util
import linecache
import os
import subprocess
import sys
import textwrap
import threading
import traceback
import tracemalloc
import types
import warnings
import weakref

import cloudpickle
import numpy as np
import pydantic
import pytest

import jido_actors as jido
from jido_actors._action.action import Action, Runnable, action
from jido_actors.flow import Flow, Map, Step, ref
from tests.wire.worker import Worker, notebook, run_script


class Counter:
    def __init__(self):
        self.seen = []

    def __call__(self, x: int):
        self.seen.append(x)
        return self.seen


WHERE = "as imported"


class Service:
    @classmethod
    def made(cls):
        return WHERE

    @action
    def method(self):
        return WHERE


def test_importable_code_behind_a_wrapper_uses_the_globals_of_the_worker(worker, monkeypatch):
    monkeypatch.setitem(globals(), "WHERE", "as in the host")
    assert worker.call(Service.made) == worker.call(Service().method) == "as imported"
    assert worker.call(lambda: WHERE) == "as in the host"


def test_a_module_that_the_path_no_longer_reaches_goes_by_value(tmp_path, monkeypatch):
    (tmp_path / "nearby.py").write_text("def f(): return 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    module = importlib.import_module("nearby")
    monkeypatch.setitem(sys.modules, "nearby", sys.modules.pop("nearby"))
    monkeypatch.chdir("/")
    with Worker() as worker:
        assert worker.call(module.f) == 1


def test_threads_pack_at_once():
    class Point(pydantic.BaseModel):
        x: int

    def work(start):
        with Worker() as worker:
            return [worker.call(lambda p, n=n: p.x + n, p=Point(x=n)) for n in range(start, start + 50)]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = [value for values in pool.map(work, (0, 50, 100)) for value in values]
    assert results == list(range(0, 300, 2))


def test_a_new_function_that_its_own_closure_reaches(worker):
    functions = []
    for _ in range(3):
        functions[:] = [lambda: callable(functions[0])]
        assert worker.call(functions[0]) is True


def test_large_closures_do_not_pile_up_in_the_worker():
    def holding(data):
        return lambda: (len(data), tracemalloc.get_traced_memory()[0])

    with Worker() as worker:
        worker.call(lambda: tracemalloc.start())
        functions = [holding(bytearray(2**20)) for _ in range(20)]
        while functions:
            size, used = worker.call(functions.pop())
    assert size == 2**20
    assert used < 15 * 2**20


def test_each_call_gets_a_new_copy_of_a_target_with_state(worker):
    counter = Counter()
    counter.seen.append(0)
    for target in (counter, counter.__call__, functools.partial(counter), Action(counter)):
        assert [worker.call(target, x=1), worker.call(target, x=2)] == [[0, 1], [0, 2]]
    wrapped = Action(counter)
    worker.call(wrapped, x=1)
    counter.seen[0] = 9
    assert worker.call(counter, x=1) == worker.call(wrapped, x=1) == [9, 1]


def test_another_runnable(worker):
    class Scale(Runnable):
        name = "scale"

        def __init__(self, by):
            self.by = by

        def perform(self, input, context):
            return self.by * input["x"]

    assert [worker.call(Scale(by), x=2) for by in (3, 4)] == [6, 8]


def test_closures_are_as_at_the_call(worker):
    rate, seen = 2, [0]

    def use(x):
        nonlocal rate
        seen.append(x)
        rate += 1
        return rate, seen

    assert worker.call(use, x=1) == (3, [0, 1])
    assert worker.call(use, x=2) == (3, [0, 2])
    seen.append(5)
    assert worker.call(use, x=1) == (3, [0, 5, 1])
    rate = 10
    assert worker.call(use, x=1) == (11, [0, 5, 1])


def test_functions_that_share_a_variable_still_do(worker):
    count = 0

    def bump():
        nonlocal count
        count += 1

    def use():
        bump()
        return count

    assert [worker.call(use), worker.call(use)] == [1, 1]


def test_closures_of_one_code_stay_apart(worker):
    def adder(n):
        return lambda x: x + n

    one, two = adder(1), adder(2)
    assert worker.call(lambda f: (one(0), two(0), f(0)), f=adder(3)) == (1, 2, 3)
    assert [worker.call(adder(n), x=0) for n in (1000, 1001, 1002, 1.5)] == [1000, 1001, 1002, 1.5]
    assert [worker.call(lambda x=n: x) for n in range(1000, 1004)] == [1000, 1001, 1002, 1003]


def test_globals_are_as_at_the_call(worker):
    scope = notebook(
        "LIMIT = 1; TABLE = ALIAS = {}\n"
        "def helper(): return LIMIT\n"
        "def use():\n"
        "    global LIMIT, made\n"
        "    TABLE[len(TABLE)] = 1; LIMIT += 1\n"
        "    try: made += 1\n"
        "    except NameError: made = 0\n"
        "    return helper(), len(ALIAS), made, max(1, 2)\n"
    )
    use = scope["use"]
    assert [worker.call(use), worker.call(use)] == [(2, 1, 0, 2)] * 2
    notebook("LIMIT = 5; TABLE['a'] = 1; max = min", scope)
    assert worker.call(use) == (6, 2, 0, 1)
    notebook("del max\ndef helper(): return 'new'", scope)
    assert worker.call(use) == ("new", 2, 0, 2)


def test_defaults_attributes_and_sentinels(worker):
    missing = object()

    def use(seen=[], *, also={}, mark=missing):  # noqa: B006
        seen.append(1)
        also[len(also)] = 1
        use.calls += 1
        return len(seen), len(also), use.calls, mark is missing

    use.calls = 0
    assert [worker.call(use), worker.call(use)] == [(1, 1, 1, True)] * 2
    use.calls = 5
    use.__defaults__[0].append(0)
    assert worker.call(use) == (2, 1, 6, True)


def test_a_cache_stays_warm_across_calls_and_actions(worker):
    @functools.lru_cache(maxsize=2)
    def client(name):
        return [name]

    def first():
        client(name="a").append(1)

    worker.call(first)
    worker.call(first)
    assert worker.call(lambda: (client(name="a"), client.cache_info().maxsize)) == (["a", 1, 1], 2)
    assert worker.call(client, name="a") == ["a", 1, 1]


def test_a_cache_tells_functions_apart(worker):
    apply = functools.cache(lambda f: f())
    assert [worker.call(apply, f=lambda n=n: n) for n in range(4)] == [0, 1, 2, 3]


def test_classes_stay_the_same_objects_when_values_change(worker):
    class Order(pydantic.BaseModel):
        n: int

    rate = 1
    kept = functools.cache(lambda: [None])

    @action
    def price(order: Order):
        kept().append(Order)
        return order.n * rate, id(Order), type(order) is Order

    first = worker.call(price, order={"n": "2"})
    rate = 3
    assert worker.call(price, order=Order(n=2)) == (6, first[1], True)


def test_a_new_signature_gives_a_new_schema(worker):
    def use(x: int):
        return x

    for target in (use, Action(use)):
        use.__annotations__["x"] = int
        assert worker.call(target, x="1") == 1
        use.__annotations__["x"] = str
        assert worker.call(target, x="1") == "1"

    def typed(kind):
        def use(x: kind | None):
            return x

        return use

    assert [worker.call(typed(kind), x="1") for kind in (int, str, int, str)] == [1, "1", 1, "1"]


def test_decorated_and_async_functions(worker):
    @contextlib.contextmanager
    def managed():
        yield 1

    @functools.singledispatch
    def show(value):
        return "any"

    show.register(int, lambda value: "int")

    def logged(function):
        @functools.wraps(function)
        async def wrapper(**arguments):
            return await function(**arguments)

        return wrapper

    @logged
    async def use(x: int):
        with managed() as one:
            return x + one, show(x), show(""), concurrent.futures.FIRST_COMPLETED

    @logged
    async def other(y: str):
        return y

    assert worker.call(use, x="1") == (2, "int", "any", "FIRST_COMPLETED")
    assert worker.call(other, y="1") == "1"


def test_quoted_annotations_that_name_locals(worker):
    class Local(pydantic.BaseModel):
        n: int

    def plain(item: "Local"):
        return item.n

    assert worker.call(plain, item={"n": "1"}) == worker.call(Action(plain), item={"n": "1"}) == 1


def test_an_unpicklable_global_is_named(worker):
    scope = notebook("def helper(): return STATE\ndef use(): return helper()")
    scope["STATE"] = {"guard": threading.Lock()}
    error = worker.run(scope["use"]).error
    assert error.type == "configuration_error" and "functools.cache" in error.message
    assert (error.details["path"], error.details["type"]) == (
        "helper's global STATE['guard']",
        "_thread.lock",
    )


def test_a_fault_is_named_though_its_holder_cannot_be_looked_into(worker):
    class Lazy:
        __slots__ = ("later", "lock")

        def __getattr__(self, name):
            raise (TypeError if name == "later" else AttributeError)(name)

        def __getstate__(self):
            return self.lock

    scope = notebook("def f(): return lazy")
    scope["lazy"] = Lazy()
    scope["lazy"].lock = threading.Lock()
    assert worker.run(scope["f"]).error.details["path"] == "f's global lazy"


def test_tracebacks_keep_file_and_line(worker):
    line = sys._getframe().f_lineno + 1
    error = worker.run(lambda: 1 / 0).error
    assert f'File "{__file__}", line {line}' in str(error.__cause__)
    assert "error = worker.run(lambda: 1 / 0).error" in str(error.__cause__)


def test_a_traceback_gives_no_warning(worker):
    def format_own():
        with warnings.catch_warnings(action="error"):
            linecache.clearcache()
            return traceback.format_stack(limit=1)[0]

    assert "in format_own" in worker.call(format_own)


def test_a_rebound_value_is_freed_at_once(worker):
    scope = notebook("def f(): return value.seen")
    scope["value"] = Counter()
    reference = weakref.ref(scope["value"])
    assert worker.call(scope["f"]) == []
    scope["value"] = None
    assert reference() is None


def test_dropped_classes_and_caches_are_freed_in_both_processes(worker):
    def request(n):
        @dataclasses.dataclass
        class Dropped:
            n: int

        class DroppedModel(pydantic.BaseModel):
            row: Dropped

        @functools.cache
        def cached():
            return Dropped(0)

        def use(model: DroppedModel) -> DroppedModel:
            return DroppedModel(row=Dropped(model.row.n + cached().n))

        assert worker.call(use, model={"row": {"n": n}}).row.n == n
        return weakref.ref(Dropped)

    def alive():
        gc.collect()
        return sum(isinstance(each, type) and each.__name__ == "Dropped" for each in gc.get_objects())

    references = [request(n) for n in range(10)]
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None] * 10
    worker.call(gc.collect)
    assert worker.call(alive) == 0


def test_a_map_item_gets_its_own_copy_of_the_target_and_shares_classes_with_it(worker):
    @dataclasses.dataclass
    class Item:
        n: int

    array, seen = np.zeros(100_000), []

    def bump(item):
        array[0] += 1
        seen.append(item)
        return float(array[0]), len(seen), type(item) is Item and item.n

    flow = Flow("f", [Map("m", bump, {"item": ref.item}, over=ref.input["items"])], output=ref.result["m"])
    assert worker.call(flow, items=list(map(Item, range(100)))) == [(1.0, 1, n) for n in range(100)]


def before_the_change(n):
    if n == 700:
        globals()["before_the_change"] = lambda n: "new"
    return "old"


def test_each_map_item_runs_what_its_targets_name_gives_at_that_time():
    items = Map("m", before_the_change, {"n": ref.item}, over=list(range(2000)))
    with Worker() as worker:
        flow = Flow("f", [items], output=ref.result["m"])
        results = jido.run(flow, supervisor=worker.supervisor, max_concurrency=1).unwrap()
    assert results == ["old"] * 701 + ["new"] * 1299


def delete_own_spec():
    globals().pop("__spec__", None)
    return os.getpid()


def test_a_module_that_lacks_its_spec_in_the_worker_still_runs_there():
    with Worker() as worker:
        assert worker.call(delete_own_spec) == worker.call(delete_own_spec)


def test_a_package_may_put_an_object_with_no_dict_in_its_place(tmp_path):
    (tmp_path / "front").mkdir()
    (tmp_path / "front/tools.py").write_text("def seven(): return 7")
    (tmp_path / "front/__init__.py").write_text(
        "import sys\n"
        "from . import tools\n"
        "class Front:\n"
        "    __slots__ = ()\n"
        "    __name__, __path__, __spec__, tools = __name__, __path__, __spec__, tools\n"
        "sys.modules[__name__] = Front()\n"
    )
    run_script(tmp_path, "from front.tools import seven\nassert jido.run(seven) == jido.Ok(7)")


def test_a_map_pickles_its_target_once(worker):
    pickled = []

    class Counted:
        def __reduce__(self):
            pickled.append(1)
            return int, ()

    zero = Counted()
    items = Map("m", lambda n: n + zero, {"n": ref.item}, over=list(range(500)))
    assert worker.call(Flow("f", [items], output=ref.result["m"])) == list(range(500))
    assert pickled == [1]


def test_code_that_a_worker_hands_on_runs_in_another_with_the_hosts_classes():
    class Order(pydantic.BaseModel):
        n: int

    def hand_over(rate):
        big = bytes(100_000)

        def later(order: Order) -> Order:
            return Order(n=order.n * rate + len(big))

        return jido.Continue(later, {"order": Order(n=2)})

    with Worker(max_calls_per_worker=1) as worker:
        assert worker.call(hand_over, rate=3) == Order(n=100_006)


def test_what_cannot_be_loaded_fails_only_its_call(worker):
    class Bomb:
        def __reduce__(self):
            return int, ("boom",)

    bomb = Bomb()
    assert "cannot load the target: ValueError" in worker.run(lambda: bomb).error.message
    assert "cannot load the input: ValueError" in worker.run(lambda x: x, x=bomb).error.message
    failed = jido.run(lambda: 1, context={"x": bomb}, supervisor=worker.supervisor)
    assert "cannot load the context: ValueError" in failed.error.message
    assert worker.call(lambda: 1) == 1


def test_a_module_that_calls_while_it_is_imported(worker, tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text("import hook\ndef f(): return 1\nresult = hook.call(f)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "hook", worker)
    assert importlib.import_module("eager").result == 1
    del sys.modules["eager"]


def test_a_module_that_is_registered_with_cloudpickle_goes_by_value(worker, tmp_path, monkeypatch):
    (tmp_path / "chosen").mkdir()
    (tmp_path / "chosen/__init__.py").write_text("OTHER = 'whole'")
    (tmp_path / "chosen/rates.py").write_text(
        "RATE = 1\ndef rate():\n    from chosen import OTHER\n    return RATE, OTHER"
    )
    monkeypatch.syspath_prepend(tmp_path)
    rates, package = importlib.import_module("chosen.rates"), sys.modules["chosen"]
    rates.RATE = 2
    assert worker.call(rates.rate) == (1, "whole")
    cloudpickle.register_pickle_by_value(package)
    try:
        assert worker.call(rates.rate) == worker.call(lambda: package.rates.rate()) == (2, "whole")
    finally:
        cloudpickle.unregister_pickle_by_value(package)
    assert worker.call(rates.rate) == (1, "whole")
    del sys.modules["chosen"], sys.modules["chosen.rates"]


def test_a_builtin_with_no_signature_takes_any_keywords(worker):
    assert worker.call({"a": 1}.copy) == {"a": 1}


def test_a_default_that_can_only_be_given_by_position_is_the_functions_own(worker):
    def with_default(items):
        def use(seen=items, n=0, /):
            seen.append(n)
            return seen

        return use

    assert [worker.call(with_default([n]), n=5) for n in (1, 1, 2)] == [[1, 5], [1, 5], [2, 5]]


def test_a_validator_in_an_annotation_reads_the_present_globals(worker):
    scope = notebook(
        """
        import typing, pydantic
        def use(n: typing.Annotated[int, pydantic.AfterValidator(lambda n: n * RATE)]): return n
        class Scaled(pydantic.BaseModel):
            n: typing.Annotated[int, pydantic.AfterValidator(lambda n: n * RATE)]
        """
    )
    flow = Flow("f", [Step("s", lambda: 0)], output=ref.input["n"], input_schema=scope["Scaled"])
    for scope["RATE"] in (2, 3):
        assert worker.call(scope["use"], n=1) == worker.call(flow, n=1) == scope["RATE"]


PLUGIN = "RATE = 2\nclass Box: pass\ndef scale(x): return x * RATE\n"


@pytest.mark.parametrize("name", ["unfindable", "colorsys", "tests.unfindable", "nowhere.plugin"])
def test_a_module_that_cannot_be_imported_goes_by_value(worker, tmp_path, monkeypatch, name):
    (tmp_path / "file.py").write_text(PLUGIN)
    spec = importlib.util.spec_from_file_location(name, tmp_path / "file.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    assert worker.call(module.scale, x=2) == 4
    module.RATE = 3
    assert worker.call(lambda box: (module.scale(2), type(box) is module.Box), box=module.Box()) == (6, True)


def test_a_module_made_by_hand(worker, monkeypatch):
    module = types.ModuleType("by_hand")
    monkeypatch.setitem(sys.modules, "by_hand", module)
    exec(PLUGIN, vars(module))
    assert worker.call(module.scale, x=2) == 4


def test_a_reloaded_module_runs_as_last_defined(worker, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def f(): return 1")
    module = importlib.import_module("edited")
    monkeypatch.setitem(sys.modules, "edited", sys.modules.pop("edited"))

    def indirect():
        return module.f()

    assert worker.call(module.f) == worker.call(indirect) == 1
    (tmp_path / "edited.py").write_text("def f(): return 22")
    importlib.reload(module)
    assert worker.call(module.f) == worker.call(indirect) == 22


def test_multiprocessing_does_not_run_a_module_that_is_the_script_again(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "settings.py").write_text("RATE = -2")
    (tmp_path / "app" / "job.py").write_text(
        textwrap.dedent(
            """
            import multiprocessing, jido_actors as jido
            print("ran")
            def f():
                from .settings import RATE
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    return pool.map(abs, [RATE])
            if __name__ == "__main__":
                print(jido.run(f))
            """
        )
    )
    command = [sys.executable, "-u", "-m", "app.job"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["ran", "Ok([2])"]


@pytest.mark.parametrize("future", [False, True])
def test_a_script(tmp_path, future):
    script = """
        import concurrent.futures, dataclasses, enum, functools, multiprocessing, pickle, threading, typing
        import xml.dom.minidom
        from decimal import Decimal
        from typing import Literal
        import pydantic
        from jido_actors import action

        lock = threading.Lock()
        UserId = typing.NewType("UserId", int)
        class Size(enum.Enum):
            S = "s"
        @dataclasses.dataclass
        class Line:
            price: Decimal
            size: Size
        class Order(pydantic.BaseModel):
            lines: list[Line]
            parent: "Order | None" = None
            later: "Later | None" = None
        class Later(pydantic.BaseModel):
            user: UserId
        RATE = 2

        @functools.cache
        def client():
            return []

        def square(x):
            return x * x * RATE

        @action
        def total(order: Order, line: Line, mode: Literal["lock"] = "lock") -> Decimal:
            client().append(1)
            assert pickle.loads(pickle.dumps(order)) == order and xml.dom.minidom.Node
            return line.price * RATE + len(client())

        def pooled():
            context = multiprocessing.get_context("fork")
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                return list(pool.map(square, [1, 2]))

        def nested():
            with Worker() as inner:
                return inner.call(lambda: (Order(lines=[]), square(1)))

        line = {"price": "1.5", "size": "s"}
        order = {"lines": [line], "later": {"user": "1"}}
        assert worker.call(total, order=order, line=line) == 4
        RATE = 4
        assert worker.call(total, order=Order(**order), line=Line(Decimal(1), Size.S)) == 6
        assert worker.call(lambda: len(client())) == 2
        assert worker.call(pooled) == [4, 16]
        def square(x):
            return -x
        assert worker.call(pooled) == [-1, -2]

        assert worker.call(nested) == (Order(lines=[]), -1)

        old = square
        def both(f):
            return f(2), square(2)
        assert worker.call(both, f=old) == (-2, -2)
        def square(x):
            return 0
        assert worker.call(both, f=old) == (-2, 0)
    """
    run_script(tmp_path, script, future)
