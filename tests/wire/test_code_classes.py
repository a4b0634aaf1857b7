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

from jido_actors._wire.classes import token_of
from jido_actors._wire.code import pack, pack_target
from jido_actors._wire.code.snapshots import snapshot_of
from tests.wire import test_code_link
from tests.wire.test_code_link import WorkerError, run_script

link = test_code_link.link
T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


TextPage = Page[bytes]


def test_a_class_is_pickled_once_and_has_one_token(link):
    class Point(pydantic.BaseModel):
        x: int

    def use(point):
        return token_of(type(point)), id(type(point))

    first = link.call(use, point=Point(x=1))
    link.sent.clear()
    assert link.call(use, point=Point(x=2)) == first
    assert first[0] == token_of(Point) is not None
    assert link.sent == []


def test_a_local_model_leaves_the_enclosing_variables_behind(link):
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
        assert link.call(use, order={"n": 9}) == ({"n": 5, "tags": ["new"], "fee": 1, "twice": 10}, "private")
    assert pack_target(use) is pack_target(use)
    limit = 7
    assert link.call(use, order={"n": 9})[0]["n"] == 7
    with pytest.raises(WorkerError, match="greater than 0"):
        link.call(use, order={"n": -1})


def test_models_that_refer_to_each_other(link):
    class Team(pydantic.BaseModel):
        people: list["Person"] = []

    class Person(pydantic.BaseModel):
        team: Team | None = None

    def use(person: Person):
        return person.model_dump()

    value = {"team": {"people": [{"team": None}]}}
    assert link.call(use, person=value) == value


def test_what_pydantic_and_dataclasses_close_over_is_not_pickled_for_each_call(link):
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
    assert link.call(use, item=item) == ("RED", "a", "Note(text='a')", [1])
    assert not snapshot_of(Item).has_mutable


def test_generic_models(link):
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
    assert link.call(use, box=box, page={"items": [box]}, text=TextPage(items=[])) == (True, True, True, "a")


def test_class_attributes_are_as_at_the_call(link):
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

    assert [link.call(use) for _ in range(3)] == [(1, 0, False, "own")] * 3
    Settings.level = 7
    Settings.seen.append(0)
    Settings.method = lambda self: "new"
    assert link.call(use) == (7, 1, False, "new")
    Settings.added = 1
    assert link.call(use)[2] is True
    del Settings.added
    assert link.call(use)[2] is False


def test_an_input_brings_the_current_variables_of_its_methods(link):
    rate = 1

    class Price:
        def total(self):
            return rate

    assert link.call(lambda price: price.total(), price=Price()) == 1
    rate = 2
    assert link.call(lambda price: price.total(), price=Price()) == 2


def test_enums(link):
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

    result = link.call(use, planet=Planet.EARTH, mode=Mode(3), color="red")
    assert result == (True, "<Mode.R|W: 3>", True, True, 2020)


def test_records(link):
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

    result = link.call(use, row={"n": "1"}, pair=["1"], shape={"sides": "3"}, keys={Key("a")}, other=old(1))
    row = {"key": {"name": "default"}, "tags": [], "n": 1}
    assert result == (row, (0, 2), {"sides": 3}, {"x": 1}, "Key(name='a')")


def test_metaclasses_hooks_and_abstract_classes(link):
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
    assert link.call(lambda: issubclass(int, Base))

    class Child(Base, name="child"):
        def run(self):
            return super().run() or "ran"

    class FailureError(ValueError):
        pass

    def use(error):
        assert isinstance(Child(), Runs) and type(error) is FailureError
        return Base.plugins["child"]().run(), sorted(Base.__abstractmethods__)

    assert link.call(use, error=FailureError("x")) == ("ran", ["run"])


def test_classes_whose_instances_are_globals_of_their_own_methods(link):
    class Config:
        def is_default(self):
            return self is default

    default = Config()
    assert link.call(lambda: default.is_default())
    assert len(pack({"x": default}).needs) > 0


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
        result = link.call(use, tree=["1", ["2"]], pair=["1", 2], box={"item": "3"}, other=0)
        assert result == ([1, [2]], (1, 2), 3)
    """
    run_script(tmp_path, script)
