"""Flow JSON, and the data form in which a worker sends a Flow."""

import copy
import datetime
import decimal
import json
import pickle
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jido_actors as jido
from jido_actors._action.results import Ok
from jido_actors._action.targets import Instruction, Sealed
from jido_actors.errors import ConfigurationError, InvalidDefinitionError
from jido_actors.flow import Flow, Step, Subflow, ref
from jido_actors.flow._compiled import CompiledFlow
from jido_actors.flow._data import describe_flow, flow_from_data, flow_to_data
from tests import seams
from tests.flow.actions import echo, nested
from tests.flow.driver import drive
from tests.flow.sample import EVERYTHING, REGISTRY, TEXT, VALUE, Items, places


def document(components=(), output=None, **more):
    return json.dumps({"version": 1, "name": "f", "components": list(components), "output": output, **more})


def faults(text):
    with pytest.raises(InvalidDefinitionError) as caught:
        Flow.from_json(text, REGISTRY)
    return [(fault["path"], fault["message"]) for fault in caught.value.details["faults"]]


def test_json_round_trips():
    flow = Flow.from_json(TEXT, REGISTRY)
    assert flow == EVERYTHING
    assert flow.to_json(REGISTRY) == TEXT
    assert drive(flow, {"items": [1, 2]}) == drive(EVERYTHING, {"items": [1, 2]}) == Ok(VALUE)
    assert '      "over": {"$ref": ["input", "items"]},\n' in TEXT


def test_a_document_of_version_1_still_runs():
    flow = Flow.from_json(Path(__file__).with_name("document_version_1.json").read_bytes(), REGISTRY)
    assert flow == EVERYTHING
    assert drive(flow, {"items": [1, 2]}) == Ok(VALUE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert Flow.from_json(TEXT.replace("\n", "\r\n").encode(encoding), REGISTRY) == EVERYTHING
    assert Flow.from_json("\ufeff" + TEXT, REGISTRY) == EVERYTHING


def test_a_whole_number_may_have_a_point():
    changed = TEXT.replace('"max_iterations": 5', '"max_iterations": 5.0')
    assert changed != TEXT
    assert Flow.from_json(changed, REGISTRY).to_json(REGISTRY) == TEXT


def test_the_schema_takes_what_is_written_and_refuses_bad_shapes():
    jsonschema.Draft202012Validator.check_schema(Flow.json_schema())
    validator = jsonschema.Draft202012Validator(Flow.json_schema())
    validator.validate(json.loads(TEXT))
    for text in (
        document(version=2),
        document([{"kind": "map", "name": "m", "action": "add"}]),
        document(output={"$ref": ["inputs"]}),
        document(output={"$not": [True, True]}),
        document(output={"$ref": ["input"], "x": 1}),
    ):
        assert not validator.is_valid(json.loads(text))
        assert faults(text)


def test_every_fault_is_reported_once_with_its_path():
    components = [
        {"kind": "STEP", "name": "a"},
        {"kind": "step", "name": "b", "action": "ad", "parms": {}},
        {"kind": "map", "name": "b", "action": "os:system", "params": {"a b": {"$ref": ["state"]}}},
        {"kind": "subflow", "name": "c", "flow": {"name": "x", "components": [7], "output": {"$addd": []}}},
        {"kind": "step", "name": "d", "action": "shared", "after": ["a", "d"]},
    ]
    output = {"$add": [{"$add": [1, {"$ref": ["result", "e"]}]}, {"$ref": "input.x"}]}
    found = faults(document(components, output, version="1"))
    assert len(found) == 14
    expected = {
        "$.version": "expected 1, not '1'",
        "$.components[0].kind": "unknown kind 'STEP'; did you mean 'step'?",
        "$.components[1].parms": "unknown key 'parms'; did you mean 'params'?",
        "$.components[1].action": "unknown name 'ad'; did you mean 'add'?",
        "$.components[2].name": "duplicate name 'b'",
        "$.components[2].over": "this key is required",
        "$.components[2].action": "unknown name 'os:system'; the choices are 'add', 'echo'",
        '$.components[2].params["a b"]': "ref.state is misplaced",
        "$.components[3].flow.components[0]": "expected an object, not 7",
        "$.components[3].flow.output.$addd": "unknown expression '$addd'; did you mean '$add'?",
        "$.components[4].action": "'leaf' is a Flow, not an Action",
        "$.components[4]": "cycle: 'd' -> 'd'",
        "$.output.$add[0].$add[1]": "unknown component 'e'",
        "$.output.$add[1].$ref": "expected a list of names",
    }
    assert {path: message[: len(expected[path])] for path, message in found} == expected


@pytest.mark.parametrize(
    ("text", "path", "words"),
    [
        ("```json\n{}\n```", "$", "line 1 column 1 (char 0), at '```json"),
        ('{"version": 1,\n}', "$", "line"),
        (b"\xff\x00\xff", "$", "not valid JSON"),
        ("1" * 5000, "$", "not valid JSON"),
        ({"version": 1}, "$", "str or bytes, not dict"),
        ("[]", "$", "expected an object"),
        ('{"name": "f", "components": [], "output": 1}', "$.version", "required"),
        (document(output=[float("nan")]), "$.output[0]", "finite"),
        (document(output="X").replace('"X"', "1e999"), "$.output", "finite"),
        (document(output="X").replace('"X"', '{"a": 1, "a": 2}'), "$.output.a", "duplicate key"),
        (document(output={"$ref": ["input"], "x": 1}), "$.output", "$literal"),
        (document(output={"$dict": [[{"$ref": ["input"]}, 1]]}), "$.output.$dict[0][0]", "can be a key"),
        (document(output={"$eq": [1]}), "$.output.$eq", "must be 2, not 1"),
        (document(input_schema="add"), "$.input_schema", "expected a type"),
        ("[" * 5_000_000, "$", "more than 100 deep"),
        (document(output=[0] * 100_000), "$", "more than 100,000 nodes"),
        (" " * (2**24 + 1), "$", "longer than"),
    ],
    ids=range(17),
)
def test_a_bad_document_gets_a_clear_error(text, path, words):
    [(found_path, message)] = faults(text)
    assert found_path == path
    assert words in message


def test_the_limits_are_exact():
    deep = "[" * 99 + '"[[[,"' + "]" * 99
    assert drive(Flow.from_json(document(output="X").replace('"X"', deep), {})) == Ok(json.loads(deep))
    assert faults(document(output="X").replace('"X"', f"[{deep}]"))
    assert Flow.from_json(document(output=[0] * 99_995), {})
    assert faults(document(output=[0] * 99_996))


KEYS = st.sampled_from(["$ref", "$literal", "$dict", "$tuple", "$add", "$", "a", "input", "\ud800"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | KEYS
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(derandomize=True, deadline=None, database=None)
@given(DATA)
def test_data_cannot_pass_for_an_expression(data):
    text = Flow("f", [], output=data).to_json({}).encode()
    assert drive(Flow.from_json(text, {})) == Ok(data)
    assert drive(Flow.from_json(document(output={"$literal": data}), {})) == Ok(data)


def test_to_json_lists_all_that_it_cannot_write():
    step = Step("s", lambda: 1, {"day": datetime.date(2020, 1, 1), "x": float("inf")})
    with pytest.raises(InvalidDefinitionError) as caught:
        Flow("f", [step], output=None, output_schema=int).to_json({})
    assert [fault["path"] for fault in caught.value.details["faults"]] == [
        "$.output_schema",
        "$.components[0].action",
        "$.components[0].params.day",
        "$.components[0].params.x",
    ]
    with pytest.raises(InvalidDefinitionError, match="to the registry"):
        nested(2000).to_json(REGISTRY)


def seal(code):
    return Sealed("code", pickle.dumps(code))


def test_the_data_form_seals_code_and_keeps_literals():
    literal = [(1, decimal.Decimal(2)), {datetime.date(2020, 1, 1): {3}}, {"$ref": b""}]
    steps = [Step("a", Instruction(echo, {"value": 1}, {"k": 2})), Step("b", "os:getcwd"), Step("c", echo)]
    flow = flow_from_data(flow_to_data(Flow("f", steps, output=literal, input_schema=Items), seal))
    assert flow.output == literal
    assert [step.action for step in flow.components] == [
        Instruction(seal(echo), {"value": 1}, {"k": 2}),
        "os:getcwd",
        seal(echo),
    ]
    assert pickle.loads(flow.input_schema.code).perform({"value": {"items": ["1"]}}, None) == Items(items=[1])
    assert flow_from_data(flow_to_data(flow, seal)) == flow


def test_the_data_form_is_flat_and_bounded():
    assert seams.components_in(flow_from_data(flow_to_data(nested(1500), seal))) == 1501
    doubling = nested(0)
    for _ in range(60):
        doubling = Flow("f", [Subflow("a", doubling), Subflow("b", doubling)], output=None)
    with pytest.raises(InvalidDefinitionError, match="100,000 components"):
        flow_from_data(flow_to_data(doubling, seal))
    loop = []
    loop += [loop, loop]
    with pytest.raises(InvalidDefinitionError, match="values"):
        flow_from_data(loop)


def test_describe_gives_both_schemas():
    given, made = describe_flow(EVERYTHING)
    assert (given["required"], made) == (["items"], {})


@pytest.mark.parametrize(
    ("original", "read"),
    [
        (json.loads(TEXT), lambda changed: Flow.from_json(json.dumps(changed), REGISTRY)),
        (flow_to_data(EVERYTHING, seal), flow_from_data),
    ],
    ids=["json", "data"],
)
@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, 1000), DATA, st.booleans())
def test_a_damaged_document_is_a_flow_or_a_definition_error(original, read, position, junk, is_removed):
    changed = copy.deepcopy(original)
    every = list(places(changed))
    holder, key = every[position % len(every)]
    holder[key] = junk
    if is_removed:
        del holder[key]
    try:
        flow = read(changed)
    except InvalidDefinitionError as error:
        assert error.details["faults"]
    else:
        assert CompiledFlow(flow).name == flow.name


@pytest.mark.parametrize("allowed", [False, [], ["tenant"]])
@pytest.mark.parametrize(
    "value",
    [
        {"$ref": ["context", "token"]},
        {"$ref": ["context"]},
        {"$get": [{"$ref": ["context"]}, "token"]},
        {"$dict": [["stolen", {"$gt": [{"$ref": ["context", "token", 0]}, "m"]}]]},
    ],
)
def test_a_document_cannot_read_context_that_it_was_not_given(value, allowed):
    inline = {"kind": "subflow", "name": "inner", "flow": {"name": "g", "components": [], "output": value}}
    step = {"kind": "step", "name": "a", "action": "echo", "params": {"value": value}}
    for text in document(output=value), document([inline]), document([step]):
        with pytest.raises(InvalidDefinitionError, match=r"may not read .* context; .* reads_context="):
            Flow.from_json(text, {"echo": echo}, reads_context=allowed)
        assert Flow.from_json(text, {"echo": echo}, reads_context=True)


def test_a_document_reads_the_keys_that_it_was_given_and_the_registrys_flows_read_all():
    text = document(
        [{"kind": "subflow", "name": "ours", "flow": "ours"}],
        [{"$ref": ["context", "tenant", "id"]}, {"$ref": ["result", "ours"]}],
    )
    registry = {"ours": Flow("ours", [], output=ref.context["token"] == "s3cret")}
    with pytest.raises(InvalidDefinitionError, match=r"reads_context=\['tenant'\]"):
        Flow.from_json(text, registry)
    flow = Flow.from_json(text, registry, reads_context=["tenant"])
    assert jido.run(flow, context={"tenant": {"id": 7}, "token": "s3cret"}) == Ok([7, True])


@pytest.mark.parametrize("given", ["tenant", None, [1]])
def test_reads_context_must_be_a_list_of_keys(given):
    with pytest.raises(ConfigurationError, match="list of keys"):
        Flow.from_json(document(), {}, reads_context=given)
