"""The application's classes: how they are found, rebuilt, outlived and made plain."""

import dataclasses
import enum
import functools
import subprocess
import sys
import types
from datetime import date
from typing import Generic, TypeVar

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, Field

from jido_actors._wire.codec import CodecError, decode, encode
from tests.wire.codec_samples import (
    Access,
    Box,
    Colour,
    Key,
    Money,
    Names,
    Open,
    Page,
    Point,
    Size,
    User,
    exactly,
    there_and_back,
)

T = TypeVar("T")
PRELUDE = "from dataclasses import *; from enum import *; from typing import *; from pydantic import *\n"


@pytest.fixture
def deploy(monkeypatch):
    """Replaces the module `app`, as a new release would."""

    def deploy(source):
        module = types.ModuleType("app")
        monkeypatch.setitem(sys.modules, "app", module)
        exec(PRELUDE + source, vars(module))
        return module

    return deploy


def test_rebuilding_runs_no_validator_or_hook():
    calls = []

    class Model(pydantic.BaseModel, validate_assignment=True):
        number: int
        _token: object = pydantic.PrivateAttr(default_factory=lambda: calls.append("factory"))

        @pydantic.field_validator("number")
        @classmethod
        def double(cls, number):
            return number * 2

        def model_post_init(self, context):
            calls.append("post_init")

        def __setstate__(self, state):
            calls.append("setstate")

    @dataclasses.dataclass
    class Record:
        number: int

        def __new__(cls, *arguments):
            calls.append("new")
            return super().__new__(cls)

        def __post_init__(self):
            self.number *= 2
            self.derived = self.number + 1

    value = Model(number=1), Record(1)
    calls.clear()
    model, record = there_and_back(value)
    assert (model.number, record.number, record.derived, calls) == (2, 2, 3, [])


def test_models_keep_fields_set_extras_and_private_attributes_apart():
    models = [Open(name="a"), Open(more=1), Open(), Open()] * 5
    models[1]._secret = 8
    arrived = there_and_back(models)
    assert exactly(arrived) == exactly(models)
    arrived[2].name, arrived[2].other, arrived[2]._secret = "b", 1, 9
    assert exactly(arrived[3]) == exactly(Open())


def test_a_root_model_keeps_its_private_attributes():
    names = Names(["a"])
    names._hits = 3
    assert there_and_back(names)._hits == 3


def test_a_cached_property_stays_behind():
    class Model(pydantic.BaseModel):
        @functools.cached_property
        def client(self):
            return object()

    model = Model()
    assert model.client is not there_and_back(model).client


def test_unusual_dataclasses_cross():
    class Doubled:
        def __get__(self, instance, owner):
            return 0 if instance is None else instance.stored

        def __set__(self, instance, value):
            instance.stored = value * 2

    @dataclasses.dataclass
    class Odd(Generic[T]):
        number: int = Doubled()
        later: int = dataclasses.field(init=False)

    class Slotted(Key):
        __slots__ = ("more",)

    unset, ready, slotted = Odd[int](1), Odd(2), Slotted(1)
    ready.later = 5
    object.__setattr__(slotted, "more", 2)
    unset, ready, slotted, bare = there_and_back([unset, ready, slotted, Slotted(3)])
    assert (unset.number, hasattr(unset, "later"), ready.number, ready.later) == (2, False, 4, 5)
    assert (slotted.part, slotted.more, bare.part, hasattr(bare, "more")) == (1, 2, 3, False)


def test_what_would_arrive_half_built_is_refused_when_it_is_written():
    @dataclasses.dataclass
    class Listing(list):
        name: str

    box = Box(1)
    del box.item
    for value, reason in [(User.model_construct(), "not set"), (box, "not set"), (Listing("a"), "builtin")]:
        with pytest.raises(CodecError, match=reason):
            encode(value)


def test_local_classes_with_one_name_stay_apart():
    def make():
        @dataclasses.dataclass
        class Local:
            pass

        return Local

    first, second = make(), make()
    assert list(map(type, there_and_back([first(), second()]))) == [first, second]


def test_a_model_of_a_script_opens_in_a_later_process(tmp_path):
    source = PRELUDE + (
        "from jido_actors._wire.codec import *; from jido_actors._wire.classes import *; import sys\n"
        "class Order(BaseModel):\n  total: int\n"
        "assign_token(Order)\n"
    )
    write = source + "sys.stdout.buffer.write(encode(Order(total=3)))"
    data = subprocess.run([sys.executable, "-c", write], check=True, capture_output=True).stdout
    read = source + "assert decode(sys.stdin.buffer.read()) == Order(total=3)"
    subprocess.run([sys.executable, "-c", read], input=data, check=True)


def test_a_parametrised_model_is_found_or_its_origin_stands_in(deploy):
    source = "T = TypeVar('T')\nclass Page(BaseModel, Generic[T]):\n  item: T\n"
    old = deploy(source + "pages = [Page[int](item=1), Page[str](item='a')]")
    data = encode(old.pages)
    new = deploy(source)
    loaded = new.Page[int]
    assert [type(page) for page in decode(data)] == [loaded, new.Page]


HEADS = [
    "class C(BaseModel):",
    "@dataclass\nclass C:",
    "@dataclass(slots=True)\nclass C:",
    "class C(NamedTuple):",
]


@pytest.mark.parametrize("head", HEADS)
def test_data_outlives_a_change_to_its_class(deploy, head):
    data = encode(deploy(f"{head}\n  a: int\n  b: int").C(a=1, b=2))
    for body, fields in [("b: int; a: int; c: int = 3", {"a": 1, "b": 2, "c": 3}), ("b: int", {"b": 2})]:
        cls = deploy(f"{head}\n  {body}").C
        assert repr(decode(data)) == repr(cls(**fields))
    deploy(f"{head}\n  a: int; b: int; c: int")
    with pytest.raises(CodecError, match=r"app\.C: the data lacks its field 'c'"):
        decode(data)


def test_a_gained_default_is_made_afresh_for_each_value(deploy):
    old = deploy("class M(BaseModel): pass\n@dataclass\nclass D: pass")
    data = encode([old.M(), old.M(), old.D(), old.D()])
    deploy(
        "class M(BaseModel):\n  a: list = []\n  _p: int = 4\n"
        "@dataclass\nclass D:\n  a: list = field(default_factory=list)"
    )
    arrived = decode(data)
    assert len({id(value.a) for value in arrived}) == 4
    assert (arrived[0]._p, arrived[0].model_fields_set) == (4, set())


def test_a_gained_field_that_only_post_init_could_fill_is_an_error(deploy):
    data = encode(deploy("@dataclass\nclass C: pass").C())
    deploy("@dataclass\nclass C:\n  total: int = field(init=False)")
    with pytest.raises(CodecError, match="lacks its field 'total'"):
        decode(data)


def test_a_lost_field_follows_the_models_rule_for_extras(deploy):
    data = encode(deploy("class C(BaseModel):\n  a: int").C(a=1))
    deploy("class C(BaseModel, extra='allow'): pass")
    assert decode(data).model_extra == {"a": 1}
    deploy("class C(BaseModel, extra='forbid'): pass")
    with pytest.raises(CodecError, match="forbids extras"):
        decode(data)


@pytest.mark.parametrize("base", ["Enum", "Flag"])
def test_a_member_may_be_renamed_but_not_removed(deploy, base):
    data = encode(deploy(f"class C({base}):\n  A = 1; B = 2").C.B)
    assert deploy(f"class C({base}):\n  A = 1; C = 2").C.C is decode(data)
    deploy(f"class C({base}):\n  A = 1")
    with pytest.raises(CodecError, match="Put the member back"):
        decode(data)


def test_a_flags_own_missing_hook_does_not_run(deploy):
    source = "class C(Flag):\n  A = 1; B = 2\n"
    data = encode(deploy(source).C(3))
    deploy(source + "  @classmethod\n  def _missing_(cls, value): raise SystemExit")
    assert decode(data).value == 3


def test_a_class_that_is_not_loaded_is_an_error_or_plain_data(deploy):
    app = deploy(
        "class M(BaseModel, extra='allow'):\n  a: Any\nclass R(RootModel[list]): pass\n"
        "@dataclass(frozen=True)\nclass D:\n  a: int\nclass N(NamedTuple):\n  a: int\n"
        "class E(Enum):\n  A = 'a'\nclass F(Flag):\n  A = 1"
    )
    data = encode(
        [app.M(a=User(name="x"), b=2), app.R([1]), app.N(1), app.E.A, app.F.A, {app.D(1)}, {app.D(2): 3}]
    )
    del sys.modules["app"]
    with pytest.raises(CodecError, match="has not loaded") as caught:
        decode(data)
    assert caught.value.type_name == "app.M"
    plain = [{"a": User(name="x"), "b": 2}, [1], (1,), "a", 1, [{"a": 1}], [({"a": 2}, 3)]]
    assert exactly(decode(data, unknown="plain")) == exactly(plain)


@pytest.mark.parametrize("value", [User(name=1), Box(1), Point(1), Colour.RED, Access.READ], ids=repr)
def test_refuse_takes_no_class_even_if_it_is_loaded(value):
    with pytest.raises(CodecError, match="only plain data"):
        decode(encode([value]), unknown="refuse")


def test_plain_keeps_value_types_and_registered_types():
    value = [Money(1), date.min, {1}, Point(Size.SMALL), Box(Access.WRITE), Names(["a"])]
    plain = [Money(1), date.min, {1}, ("small", 0), {"item": 2, "notes": []}, ["a"]]
    assert exactly(decode(encode(value, plain=True), unknown="refuse")) == exactly(plain)


class Aliased(pydantic.BaseModel, extra="forbid"):
    first: int = Field(alias="First")
    second: int = Field(validation_alias=AliasChoices("two", "zwei"), serialization_alias="out")
    third: int = Field(validation_alias=AliasPath("deep", 0, "three"))
    fourth: int = Field(validation_alias=AliasPath("deep", 1))


class ByName(pydantic.BaseModel, validate_by_alias=False, validate_by_name=True):
    first: int = Field(alias="First")


@pydantic.dataclasses.dataclass
class AliasedRecord:
    first: int = Field(alias="First")


@dataclasses.dataclass
class Derived:
    number: int
    double: int = dataclasses.field(init=False, default=0)


class Shape(enum.Enum):
    SQUARE = (1, 1)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Aliased, Aliased(First=1, zwei=2, deep=[{"three": 3}, 4])),
        (ByName, ByName(first=1)),
        (AliasedRecord, AliasedRecord(First=1)),
        (Derived, Derived(1)),
        (Open, Open(more=1)),
        (Page[Names], Page[Names](items=[["a"]])),
        (set[Key], {Key(1), Key(2)}),
        (dict[Shape, Point], {Shape.SQUARE: Point(1)}),
        (Access, Access.READ | Access.WRITE),
    ],
)
def test_pydantic_validates_plain_data_back_to_the_class(annotation, value):
    plain = decode(encode(value, plain=True), unknown="refuse")
    assert pydantic.TypeAdapter(annotation).validate_python(plain) == value


def test_a_key_with_no_plain_form_is_refused():
    with pytest.raises(CodecError, match=r"value\[0\].*no plain form"):
        encode([{Key(1): 2}], plain=True)
