import abc
import collections
import dataclasses
import datetime
import enum
import functools
import pathlib
import sys
import threading
import typing
from typing import Annotated, ClassVar, Generic, TypeVar

import pydantic
import pytest
import typing_extensions

import jido_actors as jido
from tests.wire.worker import run_script

T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


TextPage = Page[bytes]


def test_a_local_model_leaves_the_enclosing_variables_behind(worker):
    lock = threading.Lock()
    limit = 5

    class Order(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(extra="forbid")
        n: Annotated[int, pydantic.AfterValidator(lambda n: n + 1)] = pydantic.Field(gt=0)
        tags: list[str] = pydantic.Field(default_factory=lambda: ["new"])
        _note: str = "private"

        @pydantic.field_validator("n")
        @classmethod
        def capped(cls, n):
            return min(n, limit)

        @pydantic.computed_field
        @functools.cached_property
        def twice(self) -> int:
            return 2 * self.n

    class Rush(Order):
        fee: int = 1

    def use(order: Rush):
        return order.model_dump(), order._note

    with lock:
        assert worker.call(use, order={"n": 9}) == (
            {"n": 5, "tags": ["new"], "fee": 1, "twice": 10},
            "private",
        )
    limit = 7
    assert worker.call(use, order={"n": 9})[0]["n"] == 7
    with pytest.raises(jido.errors.JidoError, match="greater than 0"):
        worker.call(use, order={"n": -1})


def test_models_that_refer_to_each_other(worker):
    class Team(pydantic.BaseModel):
        people: list["Person"] = []

    class Person(pydantic.BaseModel):
        team: Team | None = None

    def use(person: Person):
        return person.model_dump()

    value = {"team": {"people": [{"team": None}]}}
    assert worker.call(use, person=value) == value


def test_what_pydantic_and_dataclasses_close_over(worker):
    class Color(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Note:
        text: str

    class Item(pydantic.BaseModel):
        color: Color
        note: Note
        where: pathlib.Path
        tags: collections.deque[Annotated[str, pydantic.StringConstraints(strip_whitespace=True)]]
        secret: pydantic.SecretStr

    @pydantic.validate_call
    def checked(color: Color):
        return color.name

    def use(item: Item):
        schema = Item.model_json_schema()
        return (
            checked(item.color.value),
            item.tags[0],
            repr(item.note)[-14:],
            schema["$defs"]["Color"]["enum"],
        )

    item = {"color": 1, "note": {"text": "a"}, "where": "/", "tags": [" a "], "secret": "s"}
    assert worker.call(use, item=item) == ("RED", "a", "Note(text='a')", [1])


def test_generic_models(worker):
    local = TypeVar("local")

    class Box(pydantic.BaseModel, Generic[local]):
        item: local

    def use(box: Box[int], page: Page[Box[int]], text):
        return (
            type(box) is Box[int],
            type(page) is Page[Box[int]],
            type(text) is Page[bytes],
            Box[str](item="a").item,
        )

    box = Box[int](item=1)
    assert worker.call(use, box=box, page={"items": [box]}, text=TextPage(items=[])) == (
        True,
        True,
        True,
        "a",
    )


def test_class_attributes_are_as_at_the_call(worker):
    class Settings:
        level = 1
        seen: ClassVar = []

        def method(self):
            return "own"

    def use():
        found = Settings.level, len(Settings.seen), hasattr(Settings, "added"), Settings().method()
        Settings.level += 1
        Settings.seen.append(1)
        Settings.added = True
        Settings.method = lambda self: "patched"
        return found

    assert [worker.call(use) for _ in range(3)] == [(1, 0, False, "own")] * 3
    Settings.level = 7
    Settings.seen.append(0)
    Settings.method = lambda self: "new"
    assert worker.call(use) == (7, 1, False, "new")
    Settings.added = 1
    assert worker.call(use)[2] is True
    del Settings.added
    assert worker.call(use)[2] is False


def test_an_input_brings_the_current_variables_of_its_methods(worker):
    rate = 1

    class Price:
        def total(self):
            return rate

    assert worker.call(lambda price: price.total(), price=Price()) == 1
    rate = 2
    assert worker.call(lambda price: price.total(), price=Price()) == 2


def test_enums(worker):
    class Planet(enum.Enum):
        EARTH = (5, 6)
        HOME = EARTH

        def __init__(self, mass, radius):
            self.mass = mass

        @property
        def heavy(self):
            return self.mass > 1

    class Mode(enum.IntFlag):
        R = 1
        W = 2

    class Color(enum.StrEnum):
        RED = enum.auto()

    class Day(datetime.date, enum.Enum):
        FIRST = 2020, 1, 1

    def use(planet, mode, color: Color, default=Color.RED):
        assert planet is Planet.HOME is Planet((5, 6))
        assert color is default is Color("red")
        return planet.heavy, repr(mode), mode is Mode.R | Mode.W, list(Color) == ["red"], Day.FIRST.year

    result = worker.call(use, planet=Planet.EARTH, mode=Mode(3), color="red")
    assert result == (True, "<Mode.R|W: 3>", True, True, 2020)


def test_records(worker):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Key:
        name: str

    @dataclasses.dataclass
    class Row:
        key: Key = Key("default")
        tags: list[str] = dataclasses.field(default_factory=list)
        _: dataclasses.KW_ONLY
        n: int = 0

    class Pair(typing.NamedTuple):
        a: int
        b: int = 2

    class Shape(typing_extensions.TypedDict):
        sides: int

    @pydantic.dataclasses.dataclass
    class Checked:
        n: int

    old = collections.namedtuple("old", "x")

    def use(row: Row, pair: Pair, shape: Shape, keys, other):
        assert dataclasses.fields(Key)[0].default is dataclasses.MISSING
        assert Key("a") in keys and Row().tags == [] and Checked(n="1").n == 1
        return (
            dataclasses.asdict(row),
            tuple(pair._replace(a=0)),
            shape,
            other._asdict(),
            repr(Key("a"))[-13:],
        )

    result = worker.call(use, row={"n": "1"}, pair=["1"], shape={"sides": "3"}, keys={Key("a")}, other=old(1))
    row = {"key": {"name": "default"}, "tags": [], "n": 1}
    assert result == (row, (0, 2), {"sides": 3}, {"x": 1}, "Key(name='a')")


def test_metaclasses_hooks_and_abstract_classes(worker):
    made = []

    class Meta(abc.ABCMeta):
        def __new__(cls, *arguments, **options):
            made.append(1)
            return super().__new__(cls, *arguments, **options)

    class Base(metaclass=Meta):
        plugins: ClassVar = {}

        def __init_subclass__(cls, *, name):
            cls.plugins[name] = cls

        @abc.abstractmethod
        def run(self): ...

    @typing.runtime_checkable
    class Runs(typing.Protocol):
        def run(self): ...

    Base.register(int)
    assert worker.call(lambda: issubclass(int, Base))

    class Child(Base, name="child"):
        def run(self):
            return super().run() or "ran"

    class FailureError(ValueError):
        pass

    def use(error):
        assert isinstance(Child(), Runs) and type(error) is FailureError
        return Base.plugins["child"]().run(), sorted(Base.__abstractmethods__)

    assert worker.call(use, error=FailureError("x")) == ("ran", ["run"])


def test_a_builtin_class_travels_if_it_has_a_name_and_is_refused_if_not(worker):
    named = [type(None), type(...), type(lambda: None), type(sys), type(vars(int)), dict]
    assert worker.call(lambda: [each.__name__ for each in named]) == [each.__name__ for each in named]
    nameless = type({}.keys())
    error = jido.run(lambda: nameless.__name__).error
    assert isinstance(error, jido.errors.ConfigurationError)
    assert "cannot send" in error.message and "nameless" in error.message


def test_a_class_with_no_module_is_refused():
    homeless = eval("type('Homeless', (), {})", {})
    for value in (homeless, homeless()):
        error = jido.run(lambda value: None, {"value": value}).error
        assert isinstance(error, jido.errors.InvalidInputError) and "cannot send" in error.message
    error = jido.run(lambda: eval("type('Homeless', (), {})()", {})).error
    assert "Homeless" in error.message and error.details["path"] == "result"


def test_classes_whose_instances_are_globals_of_their_own_methods(worker):
    class Config:
        def is_default(self):
            return self is default

    default = Config()
    assert worker.call(lambda: default.is_default())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_parameters_and_aliases(tmp_path):
    script = """
        import pydantic
        type Tree = int | list[Tree]
        type Pair[T] = tuple[T, T]
        class Box[T](pydantic.BaseModel):
            item: T
        def use[T](tree: Tree, pair: Pair[int], box: Box[int], other: T):
            return tree, pair, box.item
        result = worker.call(use, tree=["1", ["2"]], pair=["1", 2], box={"item": "3"}, other=0)
        assert result == ([1, [2]], (1, 2), 3)
    """
    run_script(tmp_path, script)
