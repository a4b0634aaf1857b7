"""What an initializer that travels by value assigns or changes belongs to its worker."""

import json
import textwrap

import pytest

import jido_actors as jido
from tests.wire.worker import Worker, notebook, run_script

SHOP = """
    import sqlite3, threading
    RATE, DISCOUNTS, TAX, calls, database = 1.0, {}, 1, 0, None
    class Model:
        shared = None
        def predict(self): return SHIFT
    SHIFT = 1
    def tool(): return tool.loaded
    def init():
        global RATE, calls, database, model
        RATE, calls, model = 1.25 * TAX, 0, Model()
        DISCOUNTS["all"] = 10
        database = Model.shared = sqlite3.connect(":memory:")
        tool.loaded = "loaded"
    def price(amount): return (amount * RATE - DISCOUNTS.get("all", 0)) * TAX
    def count():
        global calls, TAX
        calls += 1
        TAX += 1
        return calls, TAX
    def query(): return database.execute("SELECT 1").fetchone(), Model.shared is database, tool()
    def predict(): return model.predict()
"""


@pytest.fixture
def shop():
    scope = notebook(SHOP)
    with Worker(initializer=scope["init"]) as worker:
        yield scope, worker


def test_globals_that_it_assigns_or_changes_stay_and_the_others_follow_the_host(shop):
    scope, worker = shop
    assert worker.call(scope["price"], amount=100) == 115
    scope.update(RATE=9, TAX=2, DISCOUNTS={"all": 99})
    assert worker.call(scope["price"], amount=100) == 230


def test_an_action_can_change_what_the_worker_owns_and_nothing_else(shop):
    scope, worker = shop
    assert [worker.call(scope["count"]) for _ in range(3)] == [(1, 2), (2, 2), (3, 2)]


def test_a_global_that_it_assigns_the_hosts_own_value_is_the_workers():
    scope = notebook("on = False\ndef init():\n    global on\n    on = False\ndef f(): return on")
    with Worker(initializer=scope["init"]) as worker:
        for scope["on"] in (False, True):
            assert worker.call(scope["f"]) is False


def test_the_host_may_have_run_it_too(shop):
    scope, worker = shop
    assert worker.call(scope["query"]) == ((1,), True, "loaded")
    scope["init"]()
    assert worker.call(scope["query"]) == ((1,), True, "loaded")
    scope["database"].close()


def test_an_object_that_it_made_reads_the_present_globals(shop):
    scope, worker = shop
    for scope["SHIFT"] in (1, 2):
        assert worker.call(scope["predict"]) == scope["SHIFT"]


def test_a_global_that_cannot_be_sent_and_is_not_the_workers_is_named(shop):
    scope, worker = shop
    error = worker.run(notebook("lock = threading.Lock()\ndef f(): return lock", scope)["f"]).error
    assert (error.type, error.details["path"]) == ("configuration_error", "f's global lock")


def test_nothing_else_is_left_from_an_earlier_call(shop):
    scope, worker = shop
    notebook("other = 1\ndef named(): return other\ndef unnamed(): return eval('other')", scope)
    assert worker.call(scope["named"]) == 1
    assert "'other' was not sent" in worker.run(scope["unnamed"]).error.message


ALIASES = """
    import collections, types, numpy, pydantic
    class Options(pydantic.BaseModel): n: int = 0
    TABLE, ROWS, SEEN, QUEUE = {"inner": {}}, [], set(), collections.deque()
    STATE, OPTIONS, ARRAY, UNTOUCHED = types.SimpleNamespace(n=0), Options(), numpy.zeros(1), {"n": 0}
    TABLE["self"] = TABLE
    def init():
        TABLE["inner"]["n"] = STATE.n = OPTIONS.n = ARRAY[0] = 1 + UNTOUCHED["n"]
        ROWS.append(1), SEEN.add(1), QUEUE.append(1)
    table, inner, same = TABLE, TABLE["inner"], UNTOUCHED
    nested = [{"rows": ROWS, "seen": SEEN}, types.SimpleNamespace(queue=QUEUE, array=ARRAY)]
    class Holder: state = STATE
    read = (lambda options: lambda: options.n)(OPTIONS)
    def f(default=TABLE):
        sizes = map(len, (nested[0]["rows"], nested[0]["seen"], nested[1].queue))
        values = inner["n"], Holder.state.n, read(), int(nested[1].array[0]), *sizes
        return values, default is table is TABLE is table["self"], same["n"]
"""


def test_what_it_changed_is_the_workers_however_code_reaches_it():
    scope = notebook(ALIASES)
    with Worker(initializer=scope["init"]) as worker:
        for scope["UNTOUCHED"]["n"] in (0, 5):
            expected = (1,) * 7, True, scope["UNTOUCHED"]["n"]
            assert worker.call(scope["f"]) == worker.call(lambda f: f(), f=scope["f"]) == expected
        assert worker.call(lambda rows: rows, rows=scope["ROWS"]) == [], "input is a copy of the host's"


@pytest.mark.parametrize(
    "initializer", ["state.load", "lambda: state.load()", "lambda: __import__('state').load()"]
)
def test_what_it_changed_in_a_module_is_the_workers_under_a_scripts_name_too(tmp_path, initializer):
    (tmp_path / "state.py").write_text(
        "MODELS, OPTIONS = {'all': []}, {}\ndef load(): MODELS['all'].append(7)\ndef call(f): return f()"
    )
    script = f"""
        import state
        from state import MODELS, OPTIONS
        def read(): return MODELS["all"], MODELS is state.MODELS, OPTIONS["n"]
        with Worker(initializer={initializer}) as warmed:
            for OPTIONS["n"] in (1, 2):
                assert warmed.call(read) == warmed.call(state.call, f=read) == ([7], True, OPTIONS["n"])
    """
    run_script(tmp_path, script)


STATE = """
import collections, random, types, numpy
class Settings:
    def __init__(self): self.paths, self.options = [], {}
class Registry: items = []
class Lazy:
    def __reduce__(self): raise SystemExit("nothing may pickle this")
TABLE, NESTED, SETTINGS, QUEUE = {}, {"a": [{}], "b": {}}, Settings(), collections.deque()
ARRAY, MODEL, OPTIONS, LAZY, DICE = numpy.zeros(1), None, {}, Lazy(), random.Random()
LARGE, CONSTANT = dict.fromkeys(range(20_000), 0), {str(n): {"a", "b", str(n)} for n in range(20_000)}
def load():
    global MODEL
    MODEL = TABLE["n"] = NESTED["a"][0]["n"] = ARRAY[0] = LARGE[0] = 7
    for each in (SETTINGS.paths, Registry.items, QUEUE): each.append(7)
def call(f): return f()
def reader(): return lambda: (MODEL, TABLE["n"], OPTIONS["n"])
"""


@pytest.mark.parametrize("initializer", ["__import__('state').load", "lambda: __import__('state').load()"])
def test_an_alias_into_a_module_is_the_workers_whenever_and_wherever_it_is_made(tmp_path, initializer):
    (tmp_path / "state.py").write_text(STATE)
    script = f"""
        def main(warmed):
            import state
            from state import ARRAY, DICE, NESTED, OPTIONS, QUEUE, SETTINGS, TABLE, Registry
            inner, paths, items = NESTED["a"][0], SETTINGS.paths, Registry.items
            untouched = OPTIONS, NESTED["b"], SETTINGS.options
            class Holder: table = TABLE
            def read(queue=QUEUE):
                changed = Holder.table["n"], inner["n"], *paths, *items, *queue, int(ARRAY[0])
                return changed, TABLE is state.TABLE, [each["n"] for each in untouched]
            for n in (1, 2):
                for each in untouched: each["n"] = n
                assert warmed.call(read) == warmed.call(state.call, f=read) == ((7,) * 6, True, [n] * 3)
                assert warmed.call(state.reader()) == (7, 7, n)
            assert warmed.call(lambda: DICE.random()) != warmed.call(lambda: DICE.random())
            assert warmed.call(lambda table: table, table=TABLE) == {{}}

        with Worker(initializer={initializer}) as warmed:
            warmed.call(lambda: None)
            main(warmed)
            from state import TABLE as late
            assert warmed.call(lambda: late) == {{"n": 7}}
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize("is_imported", [True, False], ids=["module", "script"])
def test_the_hosts_state_is_not_written_over_the_workers_object(tmp_path, is_imported):
    source = """
        import pydantic
        class Model(pydantic.BaseModel): n: int = 1
        def fill(obj, n): obj.n = n
        class Filled:
            n = 1
            def __reduce__(self): return Filled, (), self.n, None, None, fill
        class Single(dict):
            made = None
            def __new__(cls):
                if cls.made is None: cls.made = super().__new__(cls)
                return cls.made
        MODEL, FILLED, SINGLE, UNTOUCHED = Model(), Filled(), Single(), Model()
        SINGLE.n = SINGLE["n"] = 1
        def load(): MODEL.n = FILLED.n = SINGLE.n = SINGLE["n"] = 7
    """
    (tmp_path / "state.py").write_text(textwrap.dedent(source))
    script = f"""
        {"from state import *" if is_imported else source}
        with Worker(initializer=load) as warmed:
            for UNTOUCHED.n in (2, 3):
                assert warmed.call(lambda: (MODEL.n, FILLED.n, UNTOUCHED.n)) == (7, 7, UNTOUCHED.n)
                assert warmed.call(lambda: (SINGLE.n, SINGLE["n"], SINGLE is SINGLE.made)) == (7, 7, True)
                assert warmed.call(lambda given: (given.n, FILLED.n), given=FILLED) == (1, 7)
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize("is_imported", [True, False], ids=["module", "script"])
def test_a_copy_with_the_workers_parts_neither_writes_into_them_nor_passes_for_input(tmp_path, is_imported):
    source = """
        import copy
        class Child:
            n = 1
            def __getstate__(self): return {"n": self.n}
        class Parent:
            def __init__(self, child): self.child, child.parent = child, self
            def __setstate__(self, state): self.__init__(state["child"])
        class Built(Parent):
            def __reduce__(self): return Built, (self.child,)
        SET, BUILT, LISTED = Parent(Child()), Built(Child()), [Parent(Child())]
        TABLE, UNTOUCHED = {"rows": []}, {"rows": []}
        def load():
            SET.child.n = BUILT.child.n = LISTED[0].child.n = 7
            TABLE["rows"].append(7)
    """
    (tmp_path / "state.py").write_text(textwrap.dedent(source))
    script = f"""
        {"from state import *" if is_imported else source}
        def read(given=None):
            parents = [(each.child.n, each.child.parent is each) for each in (SET, BUILT, *LISTED)]
            return parents, TABLE, given is UNTOUCHED or given
        workers = [(7, True)] * 3, {{"rows": [7]}}
        with Worker(initializer=load) as warmed:
            assert warmed.call(read) == (*workers, None)
            for given in (TABLE, [SET], BUILT, LISTED):
                assert "pass a copy.deepcopy" in warmed.run(read, given=given).error.message
            refused = jido.run(read, {{}}, {{"table": TABLE}}, supervisor=warmed.supervisor)
            assert "pass a copy.deepcopy" in refused.error.message
            assert warmed.call(read, given=copy.deepcopy(TABLE)) == (*workers, {{"rows": []}})
            assert warmed.call(read, given=TABLE["rows"]) == (*workers, [])
            assert warmed.call(read, given=UNTOUCHED) == (*workers, True)
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize("folder", ["own", "site-packages"])
def test_an_object_that_was_not_watched_is_refused_if_the_workers_differs(tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "state.py").write_text(STATE)
    script = f"""
        import sys
        sys.path.append({str(tmp_path / folder)!r})
        import state
        with Worker(initializer=lambda: state.load()) as warmed:
            warmed.call(lambda: None)
            from state import CONSTANT, LARGE
            assert warmed.call(lambda: len(CONSTANT)) == 20_000
            assert "holds the host's state.LARGE" in warmed.run(lambda: LARGE[0]).error.message
            assert warmed.call(lambda: state.LARGE[0]) == 7
        with Worker(initializer=lambda: state.load()) as warmed:
            assert warmed.call(lambda: LARGE[0]) == 7, "what the script has imported by now is watched"
    """
    run_script(tmp_path, script)


def test_a_closures_variable_that_it_assigns_or_changes_is_the_workers():
    model, table, rate, hooks = None, {}, 1, []

    def init():
        nonlocal model
        model = "loaded"
        table["key"] = "set"
        hooks.append(lambda: rate)

    with Worker(initializer=init) as worker:
        for rate in (1, 2):
            assert worker.call(lambda: (model, table, hooks[0]())) == ("loaded", {"key": "set"}, rate)


def call_hook():
    return json.hook()


def test_a_function_that_it_stores_reads_the_present_globals_and_stays_the_same_function():
    scope = notebook(
        """
        import json
        RATE = SHIFT = 1
        def rate(): return RATE
        def init():
            global HOOKS
            HOOKS = {rate: lambda: SHIFT}
            json.hook = rate
        def unnamed(): return [(key(), value()) for key, value in HOOKS.items()]
        def named(): return HOOKS[rate]()
        """
    )
    with Worker(initializer=scope["init"]) as worker:
        for n in (1, 2):
            scope.update(RATE=n, SHIFT=10 * n)
            assert worker.call(call_hook) == worker.call(f"{__name__}:call_hook") == n
            assert worker.call(scope["unnamed"]) == [(n, 10 * n)]
            assert worker.call(scope["named"]) == 10 * n


def test_calls_do_not_bring_what_only_its_own_body_reads():
    scope = notebook("DATA = [1]\ndef init():\n    global TOTAL\n    TOTAL = sum([n for n in DATA])")
    with Worker(initializer=scope["init"]) as worker:
        notebook("def total(): return TOTAL\ndef unnamed(): return eval('DATA')", scope)
        assert worker.call(scope["total"]) == 1
        assert "'DATA' was not sent" in worker.run(scope["unnamed"]).error.message


def test_its_thread_and_the_calls_share_one_namespace():
    scope = notebook(
        """
        import threading
        token = "old"
        def init():
            global asked, done, token
            asked, done, token = threading.Event(), threading.Event(), "first"
            threading.Thread(target=refresh).start()
        def refresh():
            global token
            asked.wait()
            token = "refreshed"
            done.set()
        def f():
            asked.set()
            done.wait()
            return token
        """
    )
    with Worker(initializer=scope["init"]) as worker:
        assert worker.call(scope["f"]) == "refreshed"


@pytest.mark.parametrize("options", ["", "sandbox=jido.Sandbox()"])
def test_in_a_script(tmp_path, options):
    if options:
        try:
            jido.Supervisor(sandbox=jido.Sandbox())
        except jido.errors.ConfigurationError as refusal:
            pytest.skip(refusal.message)
    script = f"""
        RATE = 1
        async def init():
            global RATE
            RATE = 2
        with Worker(initializer=init, {options}) as warmed:
            assert [each.call(lambda: RATE) for each in (warmed, warmed, worker)] == [2, 2, 1]
    """
    run_script(tmp_path, script)


HOLDERS = """
import collections, threading
class Child:
    n, parent = 1, None
    def __getstate__(self): return {"n": self.n}
def adopt(parent, child):
    child.parent, child.n = parent, 0
    return child
class Appending(list):
    def append(self, child): super().append(adopt(self, child))
    def extend(self, children): [self.append(each) for each in children]
    child = property(lambda self: self[0])
class Keyed(dict):
    def __setitem__(self, key, child): super().__setitem__(key, adopt(self, child))
    child = property(lambda self: self["child"])
class Restored:
    def __init__(self, child): self.child = child
    def __setstate__(self, state): self.child = adopt(self, state["child"])
class Built:
    def __init__(self, child): self.child = adopt(self, child)
    def __reduce__(self): return Built, (self.child,)
class Late:
    def __init__(self, child): self.child = child
    def __reduce__(self): return Late, (self.child,), True
    def __setstate__(self, _): adopt(self, self.child)
class Slotted:
    __slots__ = ("child",)
    def __init__(self, child): self.child = child
    def __setattr__(self, name, child): object.__setattr__(self, name, adopt(self, child))
class Deep:
    def __init__(self, child): self.rows = [({"queue": collections.deque([child])},)]
    def __setstate__(self, state): adopt(self, (vars(self).update(state), self.child)[1])
    child = property(lambda self: self.rows[0][0]["queue"][0])
class Named(collections.namedtuple("Named", "child")):
    def __new__(cls, child): return super().__new__(cls, adopt(cls, child))
def holders(child):
    kinds = Restored, Built, Late, Slotted, Deep, Named
    return [Appending([child]), Keyed(child=child), *(each(child) for each in kinds)]
CHILD = Child()
def load(): CHILD.n, CHILD.parent = 7, "the worker's"
"""
# Where the holders are made, and whether the initializer comes across them.
HOMES = {
    "script": (HOLDERS + "HELD = holders(CHILD)", "load"),
    "script, with the initializer": (HOLDERS + "HELD = holders(CHILD)", "lambda: (HELD, load())"),
    "script, around a module's": ("from state import *\nHELD = holders(CHILD)", "load"),
    "module": ("from state import *\nfrom held import HELD", "load"),
    "module that the worker has": ("from state import *\nfrom held import HELD, start", "start"),
}


@pytest.mark.parametrize(("source", "initializer"), HOMES.values(), ids=HOMES)
def test_no_hook_of_a_holder_writes_into_what_it_changed(tmp_path, source, initializer):
    (tmp_path / "state.py").write_text(HOLDERS)
    (tmp_path / "held.py").write_text("from state import *\nHELD = holders(CHILD)\ndef start(): load()")
    script = f"""
        def look(holder): return lambda: (CHILD.n, repr(CHILD.parent), holder.child is CHILD)
        for holder in HELD:
            with Worker(initializer={initializer}) as warmed:
                found = [warmed.call(each) for each in (look(holder), look(holder), lambda: CHILD.n)]
                assert found == [(7, repr("the worker's"), True)] * 2 + [7], (type(holder), found)
    """
    run_script(tmp_path, source + textwrap.dedent(script))


def test_no_hook_of_an_input_writes_into_what_it_changed(tmp_path):
    script = """
        class Around:
            def __init__(self, box): self.box = box
            def __setstate__(self, state): adopt(self, state["box"][0]), vars(self).update(state)
        BOX = [CHILD]
        def look(given=None): return BOX[0].n
        with Worker(initializer=load) as warmed:
            for given in (Around(BOX), [Around(BOX), lambda: 1]):
                assert "pass a copy.deepcopy" in warmed.run(look, given=given).error.message
                assert warmed.call(look) == 7
            assert [warmed.call(look, given=each) for each in (Around([CHILD]), holders(CHILD))] == [7, 7]
    """
    run_script(tmp_path, HOLDERS + textwrap.dedent(script))


def test_a_holder_with_no_hook_may_hold_the_workers_part_in_any_way():
    source = """
        import collections, dataclasses, typing, pydantic
        @dataclasses.dataclass(frozen=True)
        class Frozen: get: object
        class Named(typing.NamedTuple): get: object
        class Model(pydantic.BaseModel): get: object
        class Table(collections.UserDict):
            def __setitem__(self, key, value): self.data[key] = value
        HELD = [each(get=TABLE.get) for each in (Frozen, Named, Model)], Table(get=TABLE.get)
        def f(): return [each.get("n") for each in HELD[0]], HELD[1]["get"]("n")
    """
    scope = notebook(source, notebook(SERVICE))
    with Worker(initializer=scope["load"]) as worker:
        assert worker.call(scope["f"]) == ([7, 7, 7], 7)


SERVICE = """
    import threading
    TABLE = {}
    SHELF = [TABLE]
    class Service:
        def __init__(self, tables): self.tables, self.rate, self.lock = tables, 1, threading.Lock()
        def __getstate__(self): return self.tables, self.rate
        def __setstate__(self, state): (self.tables, self.rate), self.lock = state, threading.Lock()
    class Copying(Service):
        def __setstate__(self, state): self.tables = [dict(each) for each in state[0]]
    def load(): TABLE["n"] = 7
"""


def test_a_holder_with_a_hook_follows_the_host_and_holds_the_workers_part():
    scope = notebook(SERVICE)
    notebook("service = Service(SHELF)", scope)
    notebook("def f(): return service.rate, service.tables is SHELF, SHELF[0] is TABLE, TABLE", scope)
    with Worker(initializer=scope["load"]) as worker:
        for scope["service"].rate in (1, 2):
            assert worker.call(scope["f"]) == (scope["service"].rate, True, True, {"n": 7})


def test_a_holder_with_a_hook_may_hold_a_model_whose_list_it_changed():
    source = """
        import pydantic
        class Settings(pydantic.BaseModel): paths: list
        SETTINGS = Settings(paths=[])
        service = Service(SETTINGS)
        def load(): SETTINGS.paths.append(7)
        def f(): return service.tables is SETTINGS, SETTINGS.paths
    """
    scope = notebook(source, notebook(SERVICE))
    with Worker(initializer=scope["load"]) as worker:
        assert [worker.call(scope["f"]) for _ in range(2)] == [(True, [7])] * 2


def test_a_frame_that_it_changed_is_the_workers():
    pytest.importorskip("pandas")
    source = """
        import pandas
        FRAME = pandas.DataFrame({"a": [1, 2], "b": ["x", "y"]})
        def load(): FRAME.loc[0, "a"] = 7
        def f(): return FRAME.a.tolist()
    """
    scope = notebook(source)
    with Worker(initializer=scope["load"]) as worker:
        assert [worker.call(scope["f"]) for _ in range(2)] == [[7, 2]] * 2


@pytest.mark.parametrize("holder", ["Copying(SHELF)", "Service([TABLE.get])"])
def test_a_holder_with_a_hook_is_refused_if_the_workers_part_cannot_be_put_in_it(holder):
    source = f"""
        service = {holder}
        class App: services = [service]
        def around(service): return lambda: service
        def tool(): pass
        tool.service = service
        WAYS = [lambda: service, lambda: App, around(service), lambda given=(service,): 1, tool]
        WAYS += [service.__init__, __import__("jido_actors").action(service.__init__)]
    """
    scope = notebook(source, notebook(SERVICE))
    with Worker(initializer=scope["load"]) as worker:
        for way in scope["WAYS"]:
            error = worker.run(way).error
            assert (
                error.type == "configuration_error" and f"made by {holder.partition('(')[0]}" in error.message
            )
        assert worker.call(notebook("def g(): return SHELF", scope)["g"]) == [{"n": 7}]


@pytest.mark.parametrize("is_imported", [True, False], ids=["module", "script"])
def test_a_container_that_is_passed_before_the_code_that_names_it_is_refused_too(tmp_path, is_imported):
    source = """
        import copy, types
        ROWS, OTHER = [], []
        def load(): ROWS.append(7), len(OTHER)
        def call(given, f): return f(), given
        def call_with_context(f, context: __import__("jido_actors").Context): return f()
    """
    (tmp_path / "state.py").write_text(textwrap.dedent(source))
    script = f"""
        {"from state import *" if is_imported else source}
        with Worker(initializer=load) as warmed, warmed.supervisor.as_default():
            for box in ([ROWS], (ROWS,), {{"deep": [ROWS]}}, types.SimpleNamespace(rows=ROWS)):
                read = lambda: "7" in repr(box)
                class Reader:
                    def __call__(self): return read()
                for f in (read, Reader()):
                    results = [
                        warmed.run(call, given=box, f=f),
                        warmed.run(call, f=f, given=box),
                        jido.run(call_with_context, {{"f": f}}, {{"box": box}}),
                        jido.run(call, {{"given": 1, "f": int}}, {{"box": box, "f": f}}),
                    ]
                    assert all("pass a copy.deepcopy" in repr(each) for each in results), results
            box, plain = [ROWS], [OTHER]
            assert warmed.call(call, given=copy.deepcopy(box), f=lambda: box) == ([[7]], [[]])
            assert warmed.call(call, given=ROWS, f=lambda: box) == ([[7]], [])
            assert warmed.call(call, given=box, f=lambda: ROWS) == ([7], [[]])
            assert warmed.call(call, given=plain, f=lambda: plain) == ([[]], [[]])
    """
    run_script(tmp_path, script)


def test_a_call_that_the_initializer_makes_claims_no_global_that_it_only_read(tmp_path):
    source = """
        import collections
        LIMITS = collections.defaultdict(complex, a=1)

        def check(n: complex): return n
        def init(): jido.run(check, {"n": LIMITS["a"]}).unwrap()

        with jido.Supervisor(1, initializer=init) as supervisor:
            LIMITS["a"] = jido.run(lambda: LIMITS["a"] + 1, supervisor=supervisor).unwrap()
            assert jido.run(lambda: LIMITS["a"], supervisor=supervisor) == jido.Ok(2)
    """
    run_script(tmp_path, source)
