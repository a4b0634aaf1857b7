import collections
import copy
import dataclasses
import pickle
import subprocess
import sys

import pydantic
import pytest

from jido_actors._action.results import Ok
from jido_actors._action.targets import Instruction
from jido_actors.errors import InvalidDefinitionError
from jido_actors.flow import Case, Choice, Dispatch, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.flow.actions import add, echo, nested
from tests.flow.driver import drive


@dataclasses.dataclass
class Box:
    content: object


def faults(components, output=None, name="f", **options):
    with pytest.raises(InvalidDefinitionError) as caught:
        Flow(name, components, output=output, **options)
    found = [(fault["path"], fault["message"]) for fault in caught.value.details["faults"]]
    assert all(f"{path}: {message}" in caught.value.message for path, message in found[:100])
    return found


def test_one_error_lists_every_fault():
    found = faults(
        [
            Step("price", echo, {"x": ref.item}),
            Step("price", echo),
            Step("a", echo, {"x": [ref.result["b"]]}),
            Step("b", echo, after=["a", "prise"]),
            Step("c", echo, after=["c"]),
        ],
        output={"due": ref.result["pirce"]},
    )
    assert found == [
        ("$.components[1].name", "duplicate name 'price'"),
        (
            "$.components[0].params.x",
            "ref.item is misplaced: it exists only in the params of a Map or a Reduce",
        ),
        ("$.components[3].after[1]", "unknown component 'prise'; did you mean 'price'?"),
        ("$.output.due", "unknown component 'pirce'; did you mean 'price'?"),
        ("$.components[2]", "cycle: 'a' -> 'b' -> 'a'"),
        ("$.components[4]", "cycle: 'c' -> 'c'"),
    ]


EMPTY = Flow("empty", [], output=None)
DISPATCHING = Flow("d", [Dispatch("d", echo, expander=echo)], output=ref.result["d"])
LOOP = []
LOOP += [LOOP, LOOP]


@pytest.mark.parametrize(
    ("component", "path", "words"),
    [
        (echo, "", "expected a Step"),
        (Case("a", echo), "", "expected a Step"),
        (Step("", echo), ".name", "not empty"),
        (Step(["a"], echo), ".name", "not empty"),
        (Step("a", 5), ".action", "expected an Action"),
        (Step("a", "no colon"), ".action", "'module:name'"),
        (Step("a", EMPTY), ".action", "run it with a Subflow"),
        (Step("a", Instruction(EMPTY)), ".action", "run it with a Subflow"),
        (Step("a", Instruction(echo, {"x": ref.input})), ".action", "cannot hold references"),
        (Step("a", Instruction(echo, [1])), ".action", "are mappings"),
        (Step("a", echo, [1]), ".params", "expected a mapping"),
        (Step("a", echo, {"x": ref.result}), ".params.x", "needs a component's name"),
        (Step("a", echo, {"x": Box([ref.input])}), ".params.x", "not in a Box"),
        (Step("a", echo, {"x": ref.input["s"][: ref.input["n"]]}), ".params.x.$get[1]", "not in a slice"),
        (Step("a", echo, {"x": LOOP}), ".params", "contains itself"),
        (Step("a", echo, after=[Step("b", echo)]), ".after[0]", "a component's name"),
        (Step("a", echo, after=ref.result["a"]), ".after", "a list of names"),
        (Subflow("a", echo), ".flow", "expected a Flow"),
        (Subflow("a", DISPATCHING), ".flow", "has a Dispatch"),
        (Choice("a", []), ".cases", "at least one"),
        (Choice("a", [echo]), ".cases[0]", "expected a Case"),
        (Choice("a", [Case("x", echo, when=True)]), ".cases[0].when", "takes no `when`"),
        (Choice("a", [Case("x", echo), Case("y", echo)]), ".cases[0].when", "needs a `when`"),
        (Choice("a", [Case("x", echo, when=echo), Case("y", echo)]), ".cases[0].when", "a condition"),
        (Choice("a", [Case("x", echo, when=True), Case("x", echo)]), ".cases[1].name", "duplicate"),
        (Map("a", echo, over="abc"), ".over", "expected a list"),
        (Map("a", echo, over=ref.item), ".over", "misplaced"),
        (Map("a", echo, {"x": ref.accumulator}, over=[]), ".params.x", "misplaced"),
        (Map("a", echo, over=[], on_error="skip"), ".on_error", "'fail_fast' or 'collect_errors'"),
        (Reduce("a", echo, over=[], initial=ref.accumulator), ".initial", "misplaced"),
        (Iterate("a", echo, initial=ref.state, until=True, max_iterations=1), ".initial", "misplaced"),
        (Iterate("a", echo, initial=0, until=None, max_iterations=1), ".until", "a condition"),
        (Iterate("a", echo, initial=0, until=True, max_iterations=0), ".max_iterations", "1 or more"),
        (Iterate("a", echo, initial=0, until=True, max_iterations=True), ".max_iterations", "1 or more"),
    ],
)
def test_a_bad_component_is_named_by_its_path(component, path, words):
    [(found_path, message)] = faults([component])
    assert found_path == "$.components[0]" + path
    assert words in message


def test_the_flows_own_arguments_are_checked():
    found = faults(Step("a", echo), name=None, description=1, input_schema={"type": "object"})
    assert [path for path, _ in found] == ["$.name", "$.description", "$.input_schema", "$.components"]


def test_a_dispatch_is_the_only_one_the_only_sink_and_the_whole_output():
    components = [
        Dispatch("d", echo, expander=echo),
        Dispatch("e", echo, expander=echo),
        Step("later", echo, after=["d"]),
        Step("loose", echo),
    ]
    assert faults(components, output=ref.result["d"]["x"]) == [
        ("$.components[1]", "a Flow may have only one Dispatch"),
        ("$.components[2]", "nothing can come after the Dispatch 'd'"),
        ("$.components[3]", "the Dispatch must be the only sink; add 'loose' to its `after`"),
        ("$.output", "the output must be the Dispatch's, ref.result['d']"),
    ]


def test_thousands_of_faults_are_all_listed():
    assert len(faults([Step(f"s{n}", echo, after=[f"t{n}"]) for n in range(500)])) == 500


def test_a_long_cycle_is_found_and_shown_briefly():
    [(_, message)] = faults([Step(f"s{n}", echo, after=[f"s{(n + 1) % 5000}"]) for n in range(5000)])
    assert message.endswith("'s19' -> ... -> 's0'")


@pytest.mark.parametrize(
    ("misuse", "hint"),
    [
        (lambda: ref.input["a"] and 1, "write &"),
        (lambda: 0 < ref.input["a"] < 2, "parentheses"),
        (lambda: 1 in ref.input["a"], "is_in"),
        (lambda: [*ref.input["a"]], "Map"),
        (lambda: f"hello {ref.input['a']}", "join strings"),
    ],
)
def test_an_expression_used_as_a_value_raises_with_a_hint(misuse, hint):
    with pytest.raises(TypeError, match=hint):
        misuse()


@pytest.mark.parametrize("name", ["sku", "source", "keys"])
def test_a_dot_in_place_of_brackets_raises_with_a_hint(name):
    with pytest.raises(AttributeError, match=rf"go into it with \['{name}'\]"):
        getattr(ref.item, name)


def test_an_expression_shows_as_it_was_written():
    expression = ~((ref.input["a"] + 1 + 2 > 3) & ref.item[0].is_in([1]))
    assert repr(expression) == "~(((ref.input['a'] + 1 + 2) > 3) & (ref.item[0].is_in([1])))"


def test_a_flow_does_not_change_with_its_arguments_or_its_results():
    params, initial, components = {"value": [1]}, {"seen": [], "tags": set()}, []
    components += [Step("a", echo, params), Reduce("b", echo, over=[], initial=initial)]
    flow = Flow("f", components, output=[ref.result["a"], ref.result["b"]])
    params["value"].append(2)
    initial["tags"].add(2)
    components.clear()
    first = drive(flow).value
    first[1]["seen"].append(3)
    first[1]["tags"].add(3)
    assert drive(flow) == Ok([[1], {"seen": [], "tags": set()}])
    with pytest.raises(AttributeError):
        flow.name = "other"
    assert not callable(flow)


def test_literals_keep_their_type_and_a_model_is_params():
    class Params(pydantic.BaseModel):
        a: int

    counter = collections.Counter("aab")
    output = (counter, ref.result["a"], collections.OrderedDict(x=ref.input["x"]))
    value = drive(Flow("f", iter([Step("a", add, Params(a=1))]), output=output), {"x": 5}).value
    assert value == (counter, 2, {"x": 5})
    assert type(value[0]) is collections.Counter


def test_flows_compare_by_value():
    def build(number):
        child = Flow("child", [Step("a", add, {"a": ref.input["x"] + number})], output=ref.result["a"])
        return Flow("f", [Subflow("s", child)], output=None)

    assert build(1) == build(1) != build(2)
    assert len({build(1), build(1)}) == 1


def test_a_deeply_nested_flow_pickles_after_it_has_run():
    flow = nested(2000)
    assert drive(flow, {"a": 0}) == Ok(1)
    assert drive(pickle.loads(pickle.dumps(flow)), {"a": 1}) == Ok(2)
    assert copy.deepcopy(flow) == flow


def test_building_a_flow_imports_nothing_heavy():
    code = (
        "import sys; from jido_actors.flow import Flow; Flow('f', [], output=1, input_schema=dict);"
        "assert not {'pydantic', 'numpy', 'asyncio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mermaid_shows_dependencies_and_keeps_names_as_text():
    components = [
        Step("end", echo),
        Map('x"] --> <b>`y`\n%%', echo, over=ref.result["end"]),
        Choice("pick_one", [Case("a", echo, when=True), Case("_b_", echo)], after=["end"]),
        Subflow("s", EMPTY),
    ]
    assert Flow("f", components, output=None).to_mermaid().splitlines() == [
        "flowchart TD",
        '    n0["end"]',
        '    n1(["x#34;#93; --#62; #60;b#62;#96;y#96;#10;#37;#37;<br>map"])',
        '    n2{"pick_one<br>choice of a, #95;b#95;"}',
        '    n3[["s<br>subflow empty"]]',
        "    n0 --> n1",
        "    n0 --> n2",
    ]
