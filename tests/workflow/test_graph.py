"""Building and checking graphs."""

import pytest

from jido_actors import action
from jido_actors.errors import InvalidGraphError
from jido_actors.workflow import END, START, Graph
from tests.workflow.driver import fan, line


def nothing(state):
    return None


async def later(state):
    return True


def faults_of(graph, **options):
    with pytest.raises(InvalidGraphError) as refusal:
        graph.compile(**options)
    assert all(fault in refusal.value.message for fault in refusal.value.details["faults"])
    return refusal.value.details["faults"]


def test_every_fault_is_listed():
    graph = Graph("g").add_node("a", nothing).add_node("a", nothing).add_node("island", nothing)
    graph.add_node("trap", nothing).add_edge(START, "a").add_edge("a", "typo", when=bool).add_edge("a", END)
    faults = faults_of(graph.add_edge("a", "trap").add_edge("trap", "trap").add_edge("island", END))
    expected = [
        "duplicate node 'a'",
        "unknown node 'typo'",
        "never be taken",
        "'island' is unreachable",
        "'trap' has no way",
    ]
    assert [text in fault for text, fault in zip(expected, faults, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("graph", "text"),
    [
        (Graph("g"), "no edge leaves START"),
        (line(nothing, name=""), "name"),
        (line(nothing, version=1.5), "version"),
        (line(nothing).add_node(END, nothing), "not START or END"),
        (line(nothing).add_node(["a"], nothing), "printable"),
        (line(nothing).add_edge(END, "nothing"), "leave END"),
        (line(nothing).add_edge("nothing", START), "lead to START"),
        (line(nothing).add_edge(["x"], [["y"]]), "unknown node ['y']"),
        (line(nothing).add_edge("nothing", []), "at least one"),
        (line(nothing).add_edge("nothing", END, when=later), "async"),
        (line(nothing).add_conditional_edge("nothing", None, [END]), "chooser must be a function"),
        (line(("a", 3)), "not int"),
        (line(("a", lambda: None)), "must take (state)"),
        (line(("a", lambda amount, user: None)), "jido.action"),
        (line(("a", "module:name")), "input="),
        (line(("a", "name")), "import string"),
        (line(("a", nothing, {"compensate": lambda: None})), "compensate"),
        (line(("a", nothing, {"compensate": action(lambda amount: None)})), "cannot be an Action"),
        (line(("a", nothing, {"timeout": float("nan")})), "timeout"),
        (line(("a", nothing, {"max_attempts": 0})), "max_attempts"),
        (line(("a", nothing, {"retry_on": int})), "retry_on"),
        (line(("a", nothing, {"output": 1})), "output"),
        (line(nothing, channels={"log": None}), "reducer"),
        (line(nothing, channels={"log": max}).add_channel("log", max), "duplicate channel"),
        (line(nothing).add_join("nothing", ["x"]), "unknown node 'x'"),
        (line(nothing).add_edge("nothign", END), "unknown node 'nothign'; did you mean 'nothing'?"),
        (line(nothing).add_join(END, ["nothing"]), "no fan-out"),
        (fan({"a": nothing}, max_concurrency=0), "max_concurrency"),
        (fan({"a": nothing}).add_join(END, ["a"]), "already have a join"),
    ],
)
def test_a_fault_is_named(graph, text):
    assert any(text in fault for fault in faults_of(graph))


def test_a_fan_out_that_meets_needs_a_join_for_all_its_branches():
    graph = Graph("g").add_edge(START, ["a", "b"]).add_edge("a", "c").add_edge("b", "c").add_edge("c", END)
    for name in "abc":
        graph.add_node(name, nothing)
    assert "add_join('c', ['a', 'b'])" in faults_of(graph)[0]
    assert "lists all" in faults_of(graph.add_join("c", ["a"]))[0]


@pytest.mark.parametrize(
    "option",
    [
        {"failure_policy": "undo"},
        {"max_attempts": True},
        {"retry_backoff": -1},
        {"saver": "runs.db"},
        {"migrate": 1},
        {"directives": [print]},
    ],
)
def test_a_bad_option_is_named(option):
    [fault], [name] = faults_of(line(nothing), **option), option
    assert name in fault


def test_a_workflow_ignores_later_changes_to_its_graph():
    graph = line(nothing)
    workflow = graph.compile()
    graph.add_node("later", nothing)
    assert "later" not in workflow.to_mermaid()
    assert (repr(workflow), repr(graph)) == (
        "<Workflow line version 1 with 1 nodes>",
        "<Graph line version 1 with 2 nodes>",
    )


def test_mermaid_keeps_names_as_text():
    graph = fan({"end": nothing, 'a"] --> <b>': (nothing, {"compensate": nothing})})
    assert graph.compile().to_mermaid().split("\n    ") == [
        *["flowchart TD", 'first(["START"])', 'n0{{"join"}}', 'n1["end"]'],
        'n2["a#34;#93; --#62; #60;b#62;<br>with undo"]',
        *['last(["END"])', "first ==> n1", "first ==> n2", "n0 --> last", "n1 --> n0", "n2 --> n0\n"],
    ]
