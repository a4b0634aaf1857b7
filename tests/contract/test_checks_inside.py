"""A check loses nothing where pydantic hands the work on: to a model's `__init__`, or to its JSON parser."""

import dataclasses
import json
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from types import MappingProxyType
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pytest
from pydantic import BaseModel, Json, RootModel

import jido_actors as jido

ODD = 2**53 + 1


class Own(BaseModel):
    x: float = 0
    counts: dict[str, int] = {}
    more: list["Own"] = []

    def __init__(self, doubled=False, **data):
        super().__init__(**data)
        self.x *= 1 + doubled


class Heir(Own):
    pass


class Outer(BaseModel):
    inner: Own


class OwnRoot(RootModel[dict[str, float]]):
    def __init__(self, **data):
        super().__init__(data)


class Retrying(BaseModel):
    x: float

    def __init__(self, **data):
        try:
            super().__init__()
        except pydantic.ValidationError:
            super().__init__(**data)


class Shape(BaseModel):
    x: float

    def __new__(cls, **data):
        return super().__new__(Circle)

    def __init__(self, **data):
        super().__init__(**data)


class Circle(Shape):
    pass


class Hooked(BaseModel):
    x: float

    def model_post_init(self, context):
        assert self.x

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def around(cls, data, check):
        return check(data)

    @pydantic.field_validator("x", mode="wrap")
    @classmethod
    def around_x(cls, x, check):
        return check(x)


class HookedOwn(Hooked):
    def __init__(self, **data):
        super().__init__(**data)


class Rechecked(Own, revalidate_instances="subclass-instances"):
    def __init__(self, **data):
        super().__init__(doubled=True, **data)


@pydantic.dataclasses.dataclass
class Record:
    x: float

    def __post_init__(self):
        assert self.x


@dataclasses.dataclass(init=False)
class OwnRecord:
    x: float

    def __init__(self, x):
        self.x = x


class Strict(BaseModel, strict=True):
    x: float
    day: date = date.min


def check(annotation, value, read=repr):
    def action(value):
        return read(value)

    action.__annotations__ = {"value": annotation}
    return jido.run(action, {"value": value})


def flat(x):
    return {"x": x}


@pytest.mark.parametrize(
    ("annotation", "holding"),
    [
        *[(cls, flat) for cls in (Own, Heir, OwnRoot, Retrying, Shape, Hooked, HookedOwn, Record, OwnRecord)],
        (Own, lambda x: MappingProxyType({"x": x})),
        (Own, lambda x: {"more": [{"more": [{"x": x}]}]}),
        (Outer, lambda x: {"inner": {"x": x}}),
        (list[Own | None], lambda x: [None, {"x": x}]),
        (RootModel[float], lambda x: x),
        (Json[list[float]], lambda x: f"[{x}]"),
        (Json[list[float]], lambda x: f"[{x}.0]"),
        (Json[Decimal], lambda x: f"{x}.0"),
        (Json[Any], lambda x: b"%d.0" % x),
        (Json[Own], lambda x: f'{{"x": {x}}}'),
        (Json[Strict], lambda x: f'{{"x": {x}, "day": "2020-01-01"}}'),
    ],
)
def test_digits_are_kept_or_refused_and_the_rest_is_as_with_pydantic(annotation, holding):
    expected = pydantic.TypeAdapter(annotation).validate_python(holding(3))
    assert check(annotation, holding(3)) == jido.Ok(repr(expected))
    assert "more digits than a float can hold" in check(annotation, holding(ODD)).error.message


def test_an_init_runs_once_with_its_own_keywords_and_leaves_only_fields():
    given = {"x": 2, "doubled": True, "counts": Counter("a")}
    assert check(Own, given, lambda own: repr(vars(own))).value == repr(
        {"x": 4.0, "counts": Counter("a"), "more": []}
    )
    assert check(OwnRoot, {"x": 1}, lambda root: list(vars(root))).value == ["root"]
    assert "data: Unknown key" in check(Own, {"data": 1}).error.message


def test_an_instance_is_not_made_again():
    assert check(Own, Own(x=2, doubled=True), lambda own: own.x).value == 4
    assert check(Rechecked, Rechecked(x=2), lambda own: own.x).value == 4


def test_a_union_chooses_as_pydantic_does():
    assert check(Own | dict[str, int], {"x": 1}).value == "{'x': 1}"


class Dated(BaseModel):
    when: date | str


class Diary(BaseModel):
    first: Dated
    last: Dated | None = None
    more: list["Diary"] = []
    packed: Json[list["Diary"]] = []


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (list[date | str], '["2020-01-02", "soon"]'),
        (list[str | date], '["2020-01-02"]'),
        (date | str, '"2020-01-02"'),
        (Dated, '{"when": "2020-01-02"}'),
        (Diary, '{"first": {"when": "x"}, "more": [{"first": {"when": "2020-01-02"}}], "packed": "[]"}'),
        (dict[str, UUID | str], f'{{"id": "{UUID(int=1)}"}}'),
        (list[Decimal | str], '["1.10"]'),
        (list[tuple[int, ...] | list[int]], "[[1]]"),
        (frozenset[date | str], '["2020-01-02"]'),
        (set[int] | list[int], "[1, 1]"),
        (set[int] | list[int], "[1]"),
        (set[int] | str, "[1]"),
        (list[int | float | str], '[1, 1.0, "1"]'),
    ],
)
def test_a_union_in_json_chooses_as_pydantic_does(annotation, text):
    expected = pydantic.TypeAdapter(Json[annotation]).validate_python(text)
    assert check(Json[annotation], text) == jido.Ok(repr(expected))


def test_a_union_in_json_leaves_the_same_model_alone_elsewhere():
    annotation = tuple[Json[Dated], Dated, Json[Dated]]
    given = '{"when": "2020-01-02"}', {"when": "2020-01-02"}, '{"when": "2020-01-03"}'
    assert check(annotation, given).value == repr(pydantic.TypeAdapter(annotation).validate_python(given))
    assert "y: Unknown key" in check(annotation, ('{"when": "", "y": 1}', *given[1:])).error.message


def test_a_union_in_json_loses_nothing():
    assert "equal items" in check(Json[set[date | str]], '["a", "a"]').error.message
    assert "microsecond" in check(Json[list[datetime | str]], '["2020-01-02T03:04:05.1234567"]').error.message
    assert "more digits" in check(Json[list[date | float]], f"[{ODD}]").error.message


class Ledger(BaseModel, strict=True):
    days: dict[int, date]


class Curve(BaseModel, strict=True):
    days: dict[float, date]


class Plan(BaseModel):
    days: dict[int, date | str] = {}
    more: list["Plan"] = []


Lower = Annotated[str, pydantic.StringConstraints(to_lower=True)]
DAY = "2020-01-02"


@pytest.mark.parametrize(
    ("annotation", "around"),
    [
        (dict[int, date], "%s"),
        (dict[int, date | str], "%s"),
        (Annotated[dict[int, date], pydantic.Strict()], "%s"),
        (Annotated[dict[int, date | str], pydantic.Field(max_length=2)], "%s"),
        (dict[float, date | str], "%s"),
        (Mapping[int, date | str], "%s"),
        (OrderedDict[int, date | str], "%s"),
        (defaultdict[int, Annotated[date | str, pydantic.Field(default_factory=str)]], "%s"),
        (list[dict[int, str] | date], "[%s]"),
        (Ledger, '{"days": %s}'),
        (Curve, '{"days": %s}'),
        (Plan, '{"more": [{"days": %s}]}'),
    ],
)
def test_keys_in_json_that_are_equal_once_converted_are_refused(annotation, around):
    apart, alike = (around % json.dumps({"1": DAY, key: DAY}) for key in ("2", "01"))
    expected = pydantic.TypeAdapter(Json[annotation]).validate_python(apart)
    assert check(Json[annotation], apart) == jido.Ok(repr(expected))
    assert "equal once converted" in check(Json[annotation], alike).error.message


def test_keys_in_json_are_counted_whatever_converts_them():
    for annotation, text in [
        (dict[Lower, date | str], '{"a": "", "A": ""}'),
        (tuple[Counter[int], date | str], '[{"1": 1, "01": 1}, ""]'),
    ]:
        assert "equal once converted" in check(Json[annotation], text).error.message
    assert check(Json[tuple[Counter[int], date | str]], '[{"1": 2}, ""]').value == "(Counter({1: 2}), '')"
    assert check(Json[dict[pydantic.OnErrorOmit[int], date | str]], '{"1": "", "x": ""}').value == "{1: ''}"


@pytest.mark.parametrize("annotation", [Any, dict[str, str], dict[str, date | str], Dated])
def test_a_key_that_json_repeats_is_refused(annotation):
    assert "repeats a key" in check(Json[annotation], '{"when": "a", "wh\\u0065n": "b"}').error.message


@pytest.mark.parametrize("model", [Own, Strict, Dated])
def test_an_unknown_key_in_json_is_refused(model):
    assert "y: Unknown key" in check(Json[model], '{"x": 1, "y": 1}').error.message


class Counting(type(BaseModel)):
    def __call__(cls, **data):
        return super().__call__(**data)


class Counted(Own, metaclass=Counting):
    pass


def test_a_model_whose_metaclass_makes_it_must_be_given_as_an_instance():
    assert "should be an instance of Counted" in check(Counted, {"x": ODD}).error.message
    assert check(Counted, Counted(x=1), lambda counted: counted.x).value == 1


def test_a_scripts_model_runs_its_present_init():
    shift = 0

    class Local(BaseModel):
        x: float

        def __init__(self, x):
            super().__init__(x=x + shift)

    for shift in (1, 2):
        assert check(Local, {"x": 0}, lambda local: local.x).value == shift
        assert "more digits" in check(Local, {"x": ODD - shift}).error.message
