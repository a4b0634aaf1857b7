"""The state: copies that a node hands back, many keys, and values that grow for long."""

import collections
import dataclasses
import datetime
import operator
import random
import signal
from copy import deepcopy
from decimal import Decimal

import pydantic
import pytest

import jido_actors as jido
from jido_actors._wire.code.stored import CallPickler
from jido_actors.errors import InvalidInputError
from jido_actors.workflow import END, START, Graph, Interrupt, MemorySaver, interrupt
from jido_actors.workflow._engine.channels import Channels
from jido_actors.workflow._runs.state import changed, value_of, values_of
from tests.workflow.driver import Driver, fails, fan, line

ADDS = {"n": operator.add, "log": operator.add}
NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)


class Chat(pydantic.BaseModel):
    log: list[str]


def invoke(state, *nodes, channels=ADDS):
    named = [(f"n{index}", *(node if type(node) is tuple else [node])) for index, node in enumerate(nodes)]
    return Driver(line(*named, channels=channels).compile()).invoke(state)


@pytest.mark.parametrize(
    ("state", "node", "expected"),
    [
        ({"n": 0}, lambda s: dict.fromkeys(s, 1), {"n": 3}),
        ({"n": 0, "z": 0}, lambda s: repr(s) and {"n": 1, "z": 0}, {"n": 3, "z": 0}),
        ({"n": 0}, lambda s: dict(s) and {"n": 1}, {"n": 3}),
        ({"log": []}, lambda s: repr(s) and {"log": ["x"]}, {"log": ["x"] * 3}),
    ],
)
def test_an_update_that_equals_its_channel_still_counts(state, node, expected):
    assert invoke(state, node, node, node).state == expected


@pytest.mark.parametrize("node", [lambda s: {**s, "n": 1}, lambda s: s | {"more": 2}])
def test_a_copy_of_the_state_cannot_double_a_channel_or_lose_its_update(node):
    error = invoke({"n": 1, "z": 0}, node).error
    assert isinstance(error, InvalidInputError) and "'n' its own int" in error.message


@pytest.mark.parametrize("node", [deepcopy, lambda s: Chat(**s)])
def test_a_deep_copy_of_the_state_cannot_double_a_channel(node):
    assert "'log' its own list" in invoke({"log": ["x"]}, (node, {})).error.message


def test_a_refused_copy_is_undone_as_a_lost_result():
    undo = {"compensate": lambda s, context: {"outcome": context.outcome}}
    result = invoke({"n": 1, "z": 0}, (lambda s: {**s, "hold": 7}, undo))
    assert result.in_doubt == ["n0"] and result.state == {"n": 1, "z": 0, "outcome": "unknown"}


def test_a_copy_of_the_state_that_doubles_nothing_is_taken():
    assert invoke({"n": 5, "z": 0}, lambda s: s).state == {"n": 5, "z": 0}
    result = invoke({"n": 5, "z": 0}, lambda s: {**s, "more": 1}, channels={"n": max})
    assert result.state == {"n": 5, "z": 0, "more": 1}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([1], [True]),
        (Decimal(1), Decimal("1.00")),
        ({"b": 1, "a": 1}, {"a": 1, "b": 1}),
        (NOON, NOON.astimezone(datetime.timezone(datetime.timedelta(hours=2)))),
    ],
)
def test_a_change_to_an_equal_value_is_a_change(old, new):
    assert repr(invoke({"key": old}, lambda s: {**s, "key": new}).state["key"]) == repr(new)


def test_a_copied_set_in_another_order_is_no_change():
    first, second = set([0, 8]), set([8, 0])  # noqa: C405
    assert list(first) != list(second)
    for copy in (first, second):
        branches = {"a": lambda s: {"key": 1}, "b": lambda s, copy=copy: {**s, "key": [{"tags": copy}]}}
        assert Driver(fan(branches).compile()).invoke({"key": [{"tags": first}]}).state == {"key": 1}


def test_an_undo_that_copies_its_state_puts_no_old_value_back():
    first = lambda s: {"key": "old"}, {"compensate": lambda s: {**s, "undone": True}}
    assert invoke({}, first, lambda s: {"key": "new"}, fails).state == {"key": "new", "undone": True}


@jido.action
def by_name(log: list[str]) -> dict[str, list[str]]:
    return {"log": log}


@jido.action
async def by_position(log: list[str], /) -> list[str]:
    return log


@jido.action(input=Chat)
def by_model(chat: Chat) -> Chat:
    return chat


@jido.action
def with_news(log: list[str]) -> dict[str, list[str]]:
    return {"log": ["x"]}


@pytest.mark.parametrize("node", [by_name, (by_position, {"output": "log"}), by_model])
def test_an_action_cannot_hand_a_channel_its_checked_container(node):
    assert "its own list" in invoke({"log": ["x"]}, node).error.message
    assert invoke({"log": ["x"]}, with_news).state == {"log": ["x", "x"]}


def test_the_state_may_be_asked_about_stored_and_copied():
    state = {"items": [1]}
    assert invoke(state, interrupt).value == state
    assert invoke(state, lambda s: Interrupt({"of": [s]})).value == {"of": [state]}
    assert invoke(state, lambda s: {"a": s, "b": s.copy()}).state == {**state, "a": state, "b": state}


@dataclasses.dataclass
class Tally:
    """Its operators change it, so no look at a function that uses them shows that the function writes."""

    count: int = 0

    def __bool__(self):
        self.count += 1
        return True

    def __add__(self, other):
        self.count += other.count
        return self


@pytest.mark.parametrize(
    ("value", "guard"),
    [
        (Tally(), lambda s: bool(s["key"])),
        (collections.defaultdict(int), lambda s: s["key"]["missing"] == 0),
        ([1], lambda s: s["key"].pop()),
        ({1}, lambda s: s["key"].pop()),
        ([{"n": 1}] * 20, lambda s: s["key"][0].pop("n")),
        ([{"n": [1]}] * 20, lambda s: s["key"][0]["n"].pop()),
        ([{"n": 1}, [1]], lambda s: s["key"][1].pop()),
    ],
)
def test_a_guard_cannot_change_the_state(value, guard):
    graph = Graph("guarded").add_node("a", lambda s: None).add_edge(START, "a", when=guard).add_edge("a", END)
    assert Driver(graph.compile()).invoke({"key": value}).state == {"key": value}


@pytest.mark.parametrize("reducer", [operator.add, lambda old, new: old + new])
def test_a_reducer_cannot_change_the_state_that_an_undo_sees(reducer):
    first = lambda s: {"key": Tally(1)}, {"compensate": lambda s: {"saw": s["key"].count}}
    state = invoke({}, first, lambda s: {"key": Tally(2)}, fails, channels={"key": reducer}).state
    assert state == {"key": Tally(3), "saw": 1}


def test_what_any_reducer_adds_is_kept_as_an_addition_with_no_saver_too():
    log = [{"n": [n]} for n in range(20)]
    channels = Channels({"log": lambda old, new: old + new}, is_stored=False)
    facts = channels.changes(changed({}, {"set": {"log": log}}), {"log": [{"n": [20]}]})
    assert facts == {"set": {}, "grow": {"log": [{"n": [20]}]}}


def test_changing_a_checkpoints_state_changes_no_other():
    saver = MemorySaver()
    Driver(line(("a", lambda state: None)).compile(saver=saver)).invoke({"items": [1]})
    first, second = saver.history("run")
    first.state["items"].append(2)
    assert first.state == second.state == {"items": [1]}


def test_states_of_any_width_match_dicts_and_never_change():
    chance, state, expected, kept = random.Random(0), {}, {}, []
    for step in range(400):
        updates = {f"k{chance.randrange(2000)}\ud800": [step] for _ in range(chance.randrange(6))}
        grow = {key: [-step] for key in list(expected)[:2] if key not in updates}
        state = changed(state, {"set": updates, "grow": grow})
        expected = expected | updates | {key: expected[key] + tail for key, tail in grow.items()}
        kept.append((state, expected))
    for state, expected in kept[::20]:
        assert list(values_of(state).items()) == list(expected.items()) and len(state) == len(expected)
        assert all(value_of(state[key]) == value for key, value in expected.items())
        assert "other" not in state and 1 not in state


def sent_for(state, known):
    pickler = CallPickler()
    size, needs = pickler.pack(state).size, list(pickler.session.needs)
    for need in needs:
        if need not in known:
            known.add(need)
            size += need.packed.size
            needs += need.needs
    return size


def test_a_worker_is_sent_little_for_a_step_however_many_keys_there_are():
    state, known = changed({}, {"set": {f"key{n}": n for n in range(20_000)}}), set()
    assert sent_for(state, known) > 200_000
    assert sent_for(changed(state, {"set": {"new": 1}}), known) < 3000


def test_a_wide_state_reaches_nodes_branches_undos_and_the_saver(supervisor):
    def step(state):
        state["items"].append("not kept")
        return {"i": state["i"] + 1, f"k{state['i']}": [state.get(f"k{state['i'] - 1}", [0])[0] + 1]}

    graph = Graph("wide").add_node("step", step).add_edge(START, "step")
    graph.add_node("a", lambda s: {"keys": list(s)}, compensate=lambda s: {"undo saw": s["k299"]})
    graph.add_node("b", lambda s: {**s, "k0": interrupt()}).add_node("join", fails)
    graph.add_edge("step", "step", when=lambda state: state["i"] < 300).add_edge("step", ["a", "b"])
    graph.add_edge("a", "join").add_edge("b", "join").add_join("join", ["a", "b"]).add_edge("join", END)
    workflow = graph.compile(saver=MemorySaver(), supervisor=supervisor)
    result = workflow.resume(workflow.invoke({"i": 0, "items": []}).run_id, "yes")
    before = {"i": 300, "items": []} | {f"k{n}": [n + 1] for n in range(300)}
    assert result.state == before | {"keys": list(before), "k0": "yes", "undo saw": [300]}
    assert workflow.saver.get(result.run_id).state == result.state


@pytest.mark.parametrize("entry", [lambda n: [n], lambda n: "x" * (n % 50), lambda n: {n % 700: n}])
def test_a_value_that_grew_for_long_has_few_links_and_one_whole_copy(entry):
    expected = entry(0)
    states = [changed({}, {"set": {"log": entry(0)}})]
    for n in range(1, 3000):
        states.append(changed(states[-1], {"grow": {"log": entry(n)}}))
        expected = expected | entry(n) if type(expected) is dict else expected + entry(n)
        assert value_of(states[-1]["log"]) == expected
    links = [states[-1]["log"]]
    while links[-1].base is not None:
        links.append(links[-1].base)
    assert len(links) < 50
    assert len({id(each["log"]) for each in states[1:] if each["log"]._whole is not None}) <= 1


def test_what_a_signal_handler_raises_in_a_guard_reaches_the_caller(processes):
    def ring(number, frame):
        raise TimeoutError

    graph = Graph("signalled").add_node("only", lambda state: None).add_edge("only", END)
    graph.add_edge(START, "only", when=lambda state: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, ring)
    try:
        with pytest.raises(TimeoutError):
            graph.compile(supervisor=processes).invoke({})
    finally:
        signal.signal(signal.SIGUSR1, before)
