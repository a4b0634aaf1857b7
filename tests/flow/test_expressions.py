import collections
import dataclasses

import numpy
import pydantic
import pytest

from jido_actors._action.results import Ok
from jido_actors.errors import FlowExecutionError
from jido_actors.flow import Flow, Map, Step, ref
from tests.flow.actions import echo
from tests.flow.driver import drive

a, b = ref.input["a"], ref.input["b"]


def evaluate(expression, **input):
    return drive(Flow("f", [], output=expression), input)


class Model(pydantic.BaseModel, extra="allow"):
    x: list[int]


@dataclasses.dataclass
class Record:
    x: list[int]


Pair = collections.namedtuple("Pair", "x y")


class Hostile:
    def _raise(self, *_):
        raise RuntimeError("hostile")

    __getitem__ = __eq__ = __iter__ = __contains__ = __len__ = __add__ = __repr__ = _raise


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: [a + b, a - b, a * b, a / b, a // b, a % b, -a],
        lambda a, b: [9 + b, 9 - b, 9 * b, 9 / b, 9 // b, 9 % b],
        lambda a, b: [a == b, a != b, a < b, a <= b, a > b, a >= b, a <= 7, a >= 7, a > 7, a < 7],
        lambda a, b: [a - b - 1, a - (b - 1), a / b / 2, (a + b) * (a - b)],
        lambda a, b: {"k": ({"deep": [a, 1]}, True & (a > b), False | (a < b))},
    ],
)
def test_operators_give_what_python_gives(formula):
    assert evaluate(formula(a, b), a=7, b=2) == Ok(formula(7, 2))


def test_membership_negation_and_computed_keys():
    output = [a.is_in(["x", b]), ~a.is_in(ref.input["table"]), ref.input["table"][a][-1], (a + b)[1]]
    assert evaluate(output, a="k", b="k", table={"k": [1, 2]}) == Ok([True, False, 2, "k"])


def test_and_and_or_short_circuit():
    missing = ref.input["missing"]
    assert evaluate([(a > 1) & missing, (a < 1) | missing], a=0) == Ok([False, True])


@pytest.mark.parametrize("expression", [a & True, True & a, False | a, ~a])
@pytest.mark.parametrize("value", [1, "false", None, []])
def test_logic_takes_only_booleans(expression, value):
    assert evaluate(expression, a=value).error.details["reason"] == "not_boolean"


def test_numpy_comparisons_are_booleans():
    assert evaluate((a[1] > 1) & (numpy.int64(1) < a[1]), a=numpy.arange(1, 3)) == Ok(True)


@pytest.mark.parametrize("holder", [{"x": [1, 2]}, Model(x=[1, 2]), Record([1, 2]), Pair([1, 2], 0)])
def test_a_path_goes_into_mappings_sequences_and_fields_only(holder):
    assert evaluate(a["x"][1], a=holder) == Ok(2)
    for key in ("__class__", "copy", "count", "model_dump"):
        assert evaluate(a[key], a=holder).error.details["reason"] == "missing_path"


def test_a_present_none_is_a_value():
    assert evaluate([a, b["more"]], a=None, b=Model(x=[], more=None)) == Ok([None, None])


@pytest.mark.parametrize(
    ("value", "ending"),
    [
        ({"skus": 1}, "the dict has no 'sku'; did you mean 'skus'?"),
        (None, "None has no 'sku'"),
        ([1], "the list has no 'sku'"),
        ("text", "the str has no 'sku'"),
        ({"sku": []}, "the list has no 0"),
    ],
)
def test_a_missing_path_is_named(value, ending):
    error = evaluate(a["sku"][0], a=value).error
    assert type(error) is FlowExecutionError
    assert error.message == f"ref.input['a']['sku'][0] is missing: {ending}"
    assert error.details == {
        "reason": "missing_path",
        "path": ["input", "a", "sku", 0],
        "phase": "flow_output",
    }


def test_a_computed_key_stays_out_of_the_error():
    assert "secret" not in evaluate(a[b], a={}, b="secret").error.to_json()


def test_a_defaultdict_is_not_changed_by_a_reference():
    counts = collections.defaultdict(int)
    assert not evaluate(a["x"], a=counts)
    assert counts == {}


def test_resolved_data_is_not_evaluated_again():
    data = [ref.context["key"], {"$ref": ["context", "key"]}]
    flow = Flow("f", [Step("s", echo, {"value": a})], output=ref.result["s"])
    value = drive(flow, {"a": data}, {"key": "secret"}).value
    assert value[0] is data[0]
    assert value[1] == {"$ref": ["context", "key"]}


@pytest.mark.parametrize(
    "component",
    [
        *(Step("s", echo, {"value": value}) for value in (a["x"], a == 1, b.is_in(a), a + 1)),
        Map("s", echo, over=a),
    ],
)
def test_an_object_that_raises_fails_its_node(component):
    error = drive(Flow("f", [component], output=None), {"a": Hostile(), "b": 1}).error
    assert type(error) is FlowExecutionError
    assert error.raised(RuntimeError)
    assert error.details["node"] == "s"


@pytest.mark.parametrize(
    ("expression", "value", "words"),
    [
        (1 / a, 0, "ZeroDivisionError"),
        (a + 1, "x", "TypeError"),
        (a * 10**10, "x", "* is for numbers"),
        (10**10 * a, [0], "* is for numbers"),
        (a + a, "x" * (2**23 + 1), "at most 16,777,216 items"),
        (a * a, 1 << 600_000, "at most 1,048,576 bits"),
        (a % 1, "%9999999999d", "% is for numbers"),
    ],
    ids=range(7),
)
def test_an_operation_that_cannot_or_must_not_be_done_is_an_error(expression, value, words):
    error = evaluate(expression, a=value).error
    assert error.details["reason"] == "invalid_operands"
    assert words in error.message


def test_a_sum_of_thousands_of_terms_does_not_recurse():
    assert evaluate(sum(a[n] for n in range(5000)), a=range(5000)) == Ok(sum(range(5000)))
