import concurrent.futures
import contextlib
import functools
import gc
import importlib
import importlib.util
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pydantic
import pytest

from jido_actors._action.action import Action, Runnable, action
from jido_actors._action.targets import Sealed
from jido_actors._wire.classes import token_of
from jido_actors._wire.code import PackError, pack, pack_target, seal
from jido_actors._wire.code.packing import in_order
from tests.wire import test_code_link
from tests.wire.test_code_link import Link, WorkerError, run_script

link = test_code_link.link


def double(x: int) -> int:
    return 2 * x


@action
def triple(x: int) -> int:
    return 3 * x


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


def notebook(source, scope=None):
    scope = {"__name__": "notebook"} if scope is None else scope
    exec(source, scope)
    return scope


def test_importable_targets_go_by_name(link):
    for target, expected in [(double, 4), (triple, 6), ("a.b:c", "a.b:c")]:
        packed = pack_target(target)
        assert pack_target(target) is packed
        assert packed.needs == ()
        assert link.call(target, x="2") == expected


def test_importable_code_behind_a_wrapper_uses_the_globals_of_the_worker(link, monkeypatch):
    monkeypatch.setitem(globals(), "WHERE", "as in the host")
    assert link.call(Service.made) == link.call(Service().method) == "as imported"
    assert link.call(lambda: WHERE) == "as in the host"


def test_a_module_that_the_path_no_longer_reaches_goes_by_value(tmp_path, monkeypatch):
    (tmp_path / "nearby.py").write_text("def f(): return 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    module = importlib.import_module("nearby")
    monkeypatch.setitem(sys.modules, "nearby", sys.modules.pop("nearby"))
    assert pack_target(module.f).needs == ()
    monkeypatch.chdir("/")
    with Link() as link:
        assert link.call(module.f) == 1


def test_a_module_that_calls_while_it_is_imported(link, tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text("import hook\ndef f(): return 1\nresult = hook.call(f)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "hook", link)
    module = importlib.import_module("eager")
    monkeypatch.setitem(sys.modules, "eager", sys.modules.pop("eager"))
    assert module.result == 1
    assert pack_target(module.f).needs == ()


def test_a_forked_host_keeps_sentinels_and_shares_no_new_ids(tmp_path):
    script = """
        MISSING, RATE = object(), 1
        def use(mark=MISSING):
            return mark is MISSING, RATE
        def fresh_id():
            return pack(type("New", (), {})).needs[0].id
        assert link.call(use) == (True, 1)
        reader, writer = os.pipe()
        if os.fork() == 0:
            RATE, first = 2, fresh_id()
            with Link() as own:
                os.write(writer, pickle.dumps((own.call(use), first)))
            os._exit(0)
        os.close(writer)
        result, first = pickle.loads(os.read(reader, 1000))
        assert result == (True, 2) and first != fresh_id()
    """
    run_script(tmp_path, script)


def test_threads_pack_at_once():
    class Point(pydantic.BaseModel):
        x: int

    def work(start):
        with Link() as link:
            return [link.call(lambda p, n=n: p.x + n, p=Point(x=n)) for n in range(start, start + 50)]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = [value for values in pool.map(work, (0, 50, 100)) for value in values]
    assert results == list(range(0, 300, 2))


def test_a_new_function_that_its_own_closure_reaches(link):
    functions = []
    for _ in range(3):
        functions[:] = [lambda: callable(functions[0])]
        assert link.call(functions[0]) is True


def test_large_closures_do_not_pile_up_in_the_worker():
    def holding(data):
        return lambda: (len(data), tracemalloc.get_traced_memory()[0])

    with Link() as link:
        link.call(lambda: tracemalloc.start())
        functions = [holding(bytearray(2**20)) for _ in range(20)]
        while functions:
            size, used = link.call(functions.pop())
    assert size == 2**20
    assert used < 15 * 2**20


def test_a_target_gets_a_new_copy_of_its_array_for_each_item(link):
    def bump(array):
        array += 1
        return float(array[0])

    target = pack_target(functools.partial(bump, np.zeros(100_000)))
    assert link.send(target, pack([{}, {}]), each=True) == [1.0, 1.0]


def test_each_call_gets_a_new_copy_of_a_target_with_state(link):
    counter = Counter()
    counter.seen.append(0)
    for target in (counter, counter.__call__, functools.partial(counter), Action(counter)):
        assert [link.call(target, x=1), link.call(target, x=2)] == [[0, 1], [0, 2]]
        assert pack_target(target) is pack_target(target)
    wrapped = Action(counter)
    link.call(wrapped, x=1)
    counter.seen[0] = 9
    assert link.call(counter, x=1) == link.call(wrapped, x=1) == [9, 1]


def test_another_runnable(link):
    class Scale(Runnable):
        def __init__(self, by):
            self.by = by

        def perform(self, input, context):
            return self.by * input["x"]

    assert [link.call(Scale(by), x=2) for by in (3, 4)] == [6, 8]


def test_closures_are_as_at_the_call(link):
    rate, seen = 2, [0]

    def use(x):
        nonlocal rate
        seen.append(x)
        rate += 1
        return rate, seen

    assert link.call(use, x=1) == (3, [0, 1])
    assert link.call(use, x=2) == (3, [0, 2])
    packed = pack_target(use)
    assert pack_target(use) is packed
    seen.append(5)
    assert link.call(use, x=1) == (3, [0, 5, 1])
    rate = 10
    assert link.call(use, x=1) == (11, [0, 5, 1])
    assert link.send(packed, pack({"x": 7})) == (3, [0, 7])


def test_functions_that_share_a_variable_still_do(link):
    count = 0

    def bump():
        nonlocal count
        count += 1

    def use():
        bump()
        return count

    assert [link.call(use), link.call(use)] == [1, 1]


def test_closures_of_one_code_stay_apart(link):
    def adder(n):
        return lambda x: x + n

    one, two = adder(1), adder(2)
    assert link.call(lambda f: (one(0), two(0), f(0)), f=adder(3)) == (1, 2, 3)
    assert [link.call(adder(n), x=0) for n in (1000, 1001, 1002, 1.5)] == [1000, 1001, 1002, 1.5]
    assert [link.call(lambda x=n: x) for n in range(1000, 1004)] == [1000, 1001, 1002, 1003]


def test_globals_are_as_at_the_call(link):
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
    assert [link.call(use), link.call(use)] == [(2, 1, 0, 2)] * 2
    notebook("LIMIT = 5; TABLE['a'] = 1; max = min", scope)
    assert link.call(use) == (6, 2, 0, 1)
    notebook("del max\ndef helper(): return 'new'", scope)
    assert link.call(use) == ("new", 2, 0, 2)


def test_defaults_attributes_and_sentinels(link):
    missing = object()

    def use(seen=[], *, also={}, mark=missing):  # noqa: B006
        seen.append(1)
        also[len(also)] = 1
        use.calls += 1
        return len(seen), len(also), use.calls, mark is missing

    use.calls = 0
    assert [link.call(use), link.call(use)] == [(1, 1, 1, True)] * 2
    use.calls = 5
    use.__defaults__[0].append(0)
    assert link.call(use) == (2, 1, 6, True)


def test_a_large_global_is_sent_again_only_when_it_changes(link):
    table = list(range(50_000))

    def use():
        return table.pop()

    assert link.call(use) == 49_999
    link.sent.clear()
    assert link.call(use) == 49_999
    assert link.sent == []
    table[-1] = -1
    assert link.call(use) == -1


def test_a_cache_stays_warm_across_calls_and_actions(link):
    @functools.lru_cache(maxsize=2)
    def client(name):
        return [name]

    def first():
        client(name="a").append(1)

    link.call(first)
    link.call(first)
    assert link.call(lambda: (client(name="a"), client.cache_info().maxsize)) == (["a", 1, 1], 2)
    assert link.call(client, name="a") == ["a", 1, 1]


def test_a_cache_tells_functions_apart(link):
    apply = functools.cache(lambda f: f())
    assert [link.call(apply, f=lambda n=n: n) for n in range(4)] == [0, 1, 2, 3]


def test_actions_and_classes_stay_the_same_objects_when_values_change(link):
    class Order(pydantic.BaseModel):
        n: int

    rate = 1

    @action
    def price(order: Order):
        return order.n * rate, id(Order), id(price.schema), type(order) is Order

    first = link.call(price, order={"n": "2"})
    link.sent.clear()
    rate = 3
    assert link.call(price, order=Order(n=2)) == (6, *first[1:3], True)
    assert sum(link.sent) < 3000


def test_a_new_signature_gives_a_new_schema(link):
    def use(x: int):
        return x

    for target in (use, Action(use)):
        use.__annotations__["x"] = int
        assert link.call(target, x="1") == 1
        use.__annotations__["x"] = str
        assert link.call(target, x="1") == "1"

    def typed(kind):
        def use(x: kind | None):
            return x

        return use

    assert [link.call(typed(kind), x="1") for kind in (int, str, int, str)] == [1, "1", 1, "1"]


def test_new_lambdas_do_not_pile_up_definitions(link):
    def scale(n):
        return lambda x: x * n

    link.call(scale(0), x=1)
    link.sent.clear()
    assert [link.call(scale(n), x=2) for n in range(50)] == list(range(0, 100, 2))
    assert link.sent == []
    assert len({id(packed) for packed in [pack_target(lambda: 1) for _ in range(5)]}) == 1


def test_nothing_is_kept_alive():
    class Thing:
        """Sent by value."""

        def method(self):
            return Thing, recursive

    held = Thing()
    scope = notebook("def f(): return f, value")
    scope["value"] = held

    @action
    def recursive():
        return recursive, held

    packs = [pack_target(recursive), pack_target(scope["f"]), pack({"x": held})]
    objects = [weakref.ref(obj) for obj in (Thing, held, recursive, recursive.function, scope["f"])]
    definitions = [weakref.ref(need) for need in in_order(packs[2].needs) if b"Sent by value" in need.data]
    Thing = held = recursive = scope = packs = None
    gc.collect()
    assert [reference() for reference in objects] == [None] * 5
    assert [reference() for reference in definitions] == [None]


def test_a_rebound_value_is_freed_at_once():
    scope = notebook("def f(): return value")
    scope["value"] = Counter()
    reference = weakref.ref(scope["value"])
    pack_target(scope["f"])
    scope["value"] = None
    assert reference() is None


def test_forgotten_definitions_can_come_again(link):
    class Point(pydantic.BaseModel):
        x: int

    def use(point: Point):
        return point.x

    for _ in range(3):
        assert link.call(use, point=Point(x=1)) == 1
        link.forget(list(link.has))
        link.call(lambda: gc.collect())


def test_an_unpicklable_global_is_named():
    scope = notebook("def helper(): return STATE\ndef use(): return helper()")
    scope["STATE"] = {"guard": threading.Lock()}
    with pytest.raises(PackError, match=r"functools\.cache") as caught:
        pack_target(scope["use"])
    assert (caught.value.path, caught.value.type_name) == ("helper's global STATE['guard']", "_thread.lock")


def test_tracebacks_keep_file_and_line(link):
    line = sys._getframe().f_lineno + 2
    with pytest.raises(WorkerError) as caught:
        link.call(lambda: 1 / 0)
    assert f'File "{__file__}", line {line}' in str(caught.value)


def test_decorated_and_async_functions(link):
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

    assert link.call(use, x="1") == (2, "int", "any", "FIRST_COMPLETED")
    assert link.call(other, y="1") == "1"


def test_quoted_annotations_that_name_locals(link):
    class Local(pydantic.BaseModel):
        n: int

    def plain(item: "Local"):
        return item.n

    assert link.call(plain, item={"n": "1"}) == link.call(Action(plain), item={"n": "1"}) == 1


PLUGIN = "RATE = 2\nclass Box: pass\ndef scale(x): return x * RATE\n"


@pytest.mark.parametrize("name", ["unfindable", "colorsys", "tests.unfindable", "nowhere.plugin"])
def test_a_module_that_cannot_be_imported_goes_by_value(link, tmp_path, monkeypatch, name):
    (tmp_path / "file.py").write_text(PLUGIN)
    spec = importlib.util.spec_from_file_location(name, tmp_path / "file.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    assert link.call(module.scale, x=2) == 4
    module.RATE = 3
    assert link.call(lambda box: (module.scale(2), type(box) is module.Box), box=module.Box()) == (6, True)


def test_a_module_made_by_hand(link, monkeypatch):
    module = types.ModuleType("by_hand")
    monkeypatch.setitem(sys.modules, "by_hand", module)
    exec(PLUGIN, vars(module))
    assert link.call(module.scale, x=2) == 4


def test_a_reloaded_module_runs_as_last_defined(link, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def f(): return 1")
    module = importlib.import_module("edited")
    monkeypatch.setitem(sys.modules, "edited", sys.modules.pop("edited"))

    def indirect():
        return module.f()

    assert link.call(module.f) == link.call(indirect) == 1
    (tmp_path / "edited.py").write_text("def f(): return 22")
    importlib.reload(module)
    assert link.call(module.f) == link.call(indirect) == 22


def test_sealed_code_runs_in_any_worker_and_keeps_tokens(link):
    class Order(pydantic.BaseModel):
        n: int

    def hand_over(rate):
        def later(order: Order):
            return order.n * rate, token_of(Order), type(order) is Order

        return seal(later)

    sealed = Sealed("later", link.call(hand_over, rate=3))
    expected = (6, token_of(Order), True)
    assert link.call(sealed, order=Order(n=2)) == expected
    with Link() as other:
        assert other.call(sealed, order={"n": 2}) == other.call(sealed, order=Order(n=2)) == expected
        assert other.call(Sealed("double", seal(double)), x=1) == 2
        assert other.call(Sealed("text", seal("a:b"))) == "a:b"
        big = functools.partial(lambda data: len(data), bytes(100_000))
        assert other.call(Sealed("big", seal(big))) == 100_000


@pytest.mark.parametrize("future", [False, True])
def test_a_script(tmp_path, future):
    script = """
        import concurrent.futures, dataclasses, enum, functools, multiprocessing, pickle, threading, typing
        import xml.dom.minidom
        from decimal import Decimal
        from typing import Literal
        import pydantic
        from jido_actors._action.action import action
        from jido_actors._wire.classes import token_of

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
            with Link() as inner:
                return inner.call(lambda: (token_of(Order), square(1)))

        line = {"price": "1.5", "size": "s"}
        order = {"lines": [line], "later": {"user": "1"}}
        assert link.call(total, order=order, line=line) == 4
        RATE = 4
        assert link.call(total, order=Order(**order), line=Line(Decimal(1), Size.S)) == 6
        assert link.call(lambda: len(client())) == 2
        assert link.call(pooled) == [4, 16]
        assert link.call(nested) == (token_of(Order), 4)
        def square(x):
            return -x
        assert link.call(pooled) == [-1, -2]

        old = square
        def both(f):
            return f(2), square(2)
        assert link.call(both, f=old) == (-2, -2)
        def square(x):
            return 0
        assert link.call(both, f=old) == (-2, 0)
    """
    run_script(tmp_path, script, future)
