"""The state: copies that a node hands back, many keys, and values that grow for long."""

import asyncio
import collections
import contextlib
import dataclasses
import datetime
import json
import operator
import pickle
import queue
import random
import reprlib
import signal
from collections.abc import Mapping
from copy import copy, deepcopy
from decimal import Decimal
from http import HTTPStatus
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
from typing_extensions import TypedDict

import jido_actors as jido
from jido_actors._wire.code.stored import CallPickler
from jido_actors.errors import InvalidGraphError, InvalidInputError, WorkflowError
from jido_actors.flow import Flow, Step, ref
from jido_actors.workflow import END, START, Emit, Graph, Interrupt, MemorySaver, interrupt
from jido_actors.workflow._engine.channels import Channels
from jido_actors.workflow._graph.spec import Channel
from jido_actors.workflow._runs.state import changed, value_of, values_of
from tests import seams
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


OWN = [1, 10**9, 0.5, 1j, "a", "ab", "long" * 100, b"a", b"ab", (1,), [1], Decimal(1)]
COPIES = [dict, copy, deepcopy, lambda s: s, lambda s: {**s}, lambda s: {} | s, lambda s: deepcopy(s.copy())]


@pytest.mark.parametrize("value", OWN, ids=reprlib.repr)
def test_a_channel_tells_its_own_object_from_an_equal_one(supervisor, value):
    def run(node):
        return line(("a", node), channels={"key": operator.add}).compile().invoke({"key": value})

    assert run(lambda s: dict(s) and {"key": value}).state == {"key": value + value}
    assert f"'key' its own {type(value).__name__}" in run(lambda s: {**s, "step": 1}).error.message


@pytest.mark.parametrize("node", COPIES)
def test_no_kind_of_copy_of_the_state_doubles_a_number(node):
    error = invoke({"n": 1}, (node, {})).error
    assert isinstance(error, InvalidInputError) and "'n' its own int" in error.message


@pytest.mark.parametrize("value", [0, 0.0, "", b"", (), []], ids=repr)
def test_handing_back_what_would_not_double_changes_nothing_even_beside_a_sibling(value):
    assert repr(invoke({"n": value}, lambda s: {**s}).state) == repr({"n": value})
    last = {"key": lambda old, new: new}
    for sibling, expected in ((lambda s: {**s}, "new"), (lambda s: {**s, "key": value}, value)):
        graph = fan({"a": lambda s: {"key": "new"}, "b": sibling}, channels=last)
        assert Driver(graph.compile()).invoke({"key": value}).state == {"key": expected}


@pytest.mark.parametrize(("reducer", "value"), [(operator.add, []), (lambda old, new: new, ["x"])])
def test_a_value_that_was_changed_in_place_and_handed_back_is_not_lost_in_silence(reducer, value):
    result = invoke({"log": value}, lambda s: s["log"].append("y") or {**s}, channels={"log": reducer})
    assert "only what is new" in result.error.message


@pytest.mark.parametrize("value", [None, True, False, HTTPStatus.OK])
def test_a_value_that_has_no_copy_is_an_update_unless_that_could_double_it(value):
    graph = fan({"a": lambda s: {"key": "new"}, "b": dict}, channels={"key": lambda old, new: new})
    assert Driver(graph.compile()).invoke({"key": value}).state["key"] is value
    pair = {"key": lambda old, new: [old, new]}
    assert invoke({"key": value}, lambda s: {"key": value}, channels=pair).state == {"key": [value, value]}
    assert "nothing can tell" in invoke({"key": value}, lambda s: {**s}, channels=pair).error.message


@dataclasses.dataclass
class Box:
    content: object


def kinds(value):
    """The types of all the parts of a value."""
    parts = vars(value).values() if type(value) is Box else ()
    if type(value) in (list, tuple, set, dict):
        parts = [*value, *value.values()] if type(value) is dict else value
    return {type(value)}.union(*map(kinds, parts))


@pytest.mark.parametrize("value", [1, "a", b"a", ()], ids=repr)
def test_what_a_channel_hands_out_leaves_the_node_as_its_plain_type(supervisor, value):
    def spread(state, context):
        own = state["key"]
        everywhere = [own, {own}, {own: own}, Box(own), (own,), [own] * 100, state]
        context.emit(everywhere)
        interrupt(everywhere)
        return jido.Ok({"kept": everywhere, "alone": own}, [Emit(everywhere)])

    def refuse(state):
        raise WorkflowError(state["key"], {"own": [state["key"]], "keyed": {state["key"]: 1}})

    mail, channels = queue.Queue(), {"key": operator.add}
    workflow = line(spread, refuse, channels=channels).compile(saver=MemorySaver())
    paused = workflow.invoke({"key": value})
    result = workflow.resume(paused.run_id, None, reply_to=mail)
    stored = workflow.saver.get(paused.run_id).state
    seen = [paused.value, result.state, stored, mail.get().value, mail.get(), result.error.details["own"]]
    assert kinds(seen) == {list, tuple, set, dict, str, Box, type(value)}
    assert type(result.error.message) is str and kinds(result.error.details["keyed"]) == {
        dict,
        int,
        type(value),
    }
    assert result.state["alone"] == value == result.error.details["own"][0]


def test_a_flow_cannot_double_a_channel_and_its_copy_is_plain(supervisor):
    def run(output):
        flow = Flow("f", [Step("one", lambda n: n, {"n": ref.input["n"]})], output=output)
        return line(("a", flow), channels=ADDS).compile().invoke({"n": 1})

    assert "its own int" in run({"n": ref.input["n"]}).error.message
    state = run({"n": ref.result["one"], "copy": [ref.input["n"]]}).state
    assert state == {"n": 2, "copy": [1]} and kinds(state) == {dict, str, int, list}


def test_initial_puts_every_value_through_the_reducer():
    def append(log, entry):
        log.append(entry)
        return log

    graph = line(("a", lambda s: {"log": "a", "saw": s["log"]})).add_channel("log", append, initial=[])
    run = Driver(graph.add_channel("unused", max, initial=None).compile())
    for _ in range(2):
        assert run.invoke().state == {"log": ["a"], "saw": [], "unused": None}
        assert run.invoke({"log": "given"}).state["log"] == ["given", "a"]
    with pytest.raises(InvalidGraphError, match="channel 'bad': initial"):
        graph.add_channel("bad", max, initial=print).compile()


def test_initial_also_serves_a_run_that_began_without_it():
    saver, nodes = MemorySaver(), [("a", lambda s: {"log": [interrupt()]})]
    Driver(line(*nodes, channels={"log": operator.add}).compile(saver=saver)).invoke()
    graph = line(*nodes).add_channel("log", operator.add, initial=["first"])
    assert Driver(graph.compile(saver=saver)).resume("a").state == {"log": ["first", "a"]}


async def later(*arguments):
    return True


def lazily(*arguments):
    yield


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("work", [later, lazily])
@pytest.mark.parametrize("role", ["guard", "chooser", "reducer", "handler", "retry_on", "input"])
def test_work_that_nothing_would_finish_is_no_success(role, work):
    def hidden(first, *rest):
        return work()

    flow = Flow("f", [Step("s", dict)], output={})
    nodes = {
        "retry_on": (fails, {"retry_on": hidden}),
        "input": (flow, {"input": hidden}),
        "handler": (lambda s: jido.Ok(None, [Box(1)]), {}),
    }
    node, options = nodes.get(role, (lambda s: {"key": 1}, {}))
    graph = Graph("g").add_node("a", node, **options).add_edge(START, "a")
    graph.add_channel("key", hidden if role == "reducer" else max)
    if role == "chooser":
        graph.add_conditional_edge("a", hidden, [END])
    else:
        graph.add_edge("a", END, when=hidden if role == "guard" else None)
    error = Driver(graph.compile(directives={Box: hidden}, max_attempts=2)).invoke({"key": 0}).error
    assert "which nothing would" in error.details.get("retry_on_error", error.message)


def test_a_handler_may_return_work_that_is_under_way():
    graph = line(("a", lambda s: jido.Ok(None, [Box(1)])))
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        assert Driver(graph.compile(directives={Box: lambda box: loop.create_future()})).invoke()


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda s: isinstance(s, dict) and isinstance(s, Mapping), True),
        (lambda s: Chat.model_validate(s).log, ["x"]),
        (lambda s: pydantic.TypeAdapter(dict[str, Any]).validate_python(s), {"log": ["x"], "n": 1}),
        (lambda s: json.dumps(dict(s)), '{"log": ["x"], "n": 1}'),
        (lambda s: "{n} {log}".format_map(s), "1 ['x']"),
        (lambda s: [str(s), list(reversed(s))], ["{'log': ['x'], 'n': 1}", ["n", "log"]]),
        (lambda s: kinds(pickle.loads(pickle.dumps(s))) == {dict, list, str, int}, True),
    ],
)
def test_the_state_passes_for_a_dict(use, expected):
    assert invoke({"log": ["x"], "n": 1}, (use, {"output": "got"})).state["got"] == expected


@pytest.mark.parametrize(
    "use",
    [
        json.dumps,
        lambda s: json.dumps(s, default=str),
        lambda s: json.dumps({"state": s}, default=lambda other: repr(other)),
        lambda s: pydantic.TypeAdapter(Any).dump_json(s),
        lambda s: s.update(n=2),
        lambda s: s.pop("n"),
    ],
)
def test_what_needs_a_real_dict_fails_and_never_sees_an_empty_one(use):
    assert invoke({"n": 1}, (lambda s: use(s), {"output": "got"})).error.raised(TypeError, ValueError)


def test_the_undo_of_a_refused_copy_sees_what_it_returned():
    undo = {"compensate": lambda s, context: {"released": (s["hold"], context.outcome)}}
    result = invoke({"n": 1}, (lambda s: {**s, "hold": 7}, undo))
    assert result.in_doubt == [] and result.state == {"n": 1, "released": (7, "completed")}


def test_a_copy_of_the_state_that_doubles_nothing_is_taken():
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


class Counted(pydantic.BaseModel):
    count: int = pydantic.Field(alias="n")


def by_alias(count: Annotated[int, pydantic.Field(alias="n")] = 0):
    return count


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (jido.action(lambda n: n), {}),
        (jido.action(lambda n, /: n), {}),
        (jido.action(lambda counted: counted.count, input=Counted), {}),
        (jido.action(by_alias), {}),
        (lambda renamed: renamed, {"input": lambda s: {"renamed": s["n"]}}),
    ],
)
def test_an_action_cannot_hand_a_channel_its_checked_number(function, options):
    assert "its own int" in invoke({"n": 1}, (function, {"output": "n", **options})).error.message


def seeing_count(field, **config):
    """A node for each way to declare `count`, which is optional."""
    hint, configured = Annotated[int, field], pydantic.with_config(**config)
    model = pydantic.create_model("Order", count=(hint, 0), __config__=config)
    tree = pydantic.create_model("Tree", __base__=model, below=("Tree | None", None))
    data = configured(dataclasses.make_dataclass("Order", [("count", hint, 0)]))
    typed = configured(TypedDict("Order", {"count": hint}, total=False))

    def by_parameter(count: hint = 0):
        return {"seen": count}

    def whole(order):
        return {"seen": order.get("count", 0) if isinstance(order, dict) else order.count}

    nodes = [jido.action(whole, input=each) for each in (model, tree, data, typed)]
    flow = Flow("f", [Step("s", whole, {"order": ref.input})], output=ref.result["s"], input_schema=typed)
    return [*nodes, flow, *([] if config else [jido.action(by_parameter)])]


@pytest.mark.parametrize(
    ("options", "config", "expected"),
    [
        ({"alias": "Count"}, {}, 4),
        ({"validation_alias": pydantic.AliasChoices("other", "Count")}, {}, 4),
        ({"validation_alias": pydantic.AliasPath("order", "count")}, {}, 5),
        ({}, {"alias_generator": str.title}, 4),
        ({"alias": "other"}, {"validate_by_name": True}, 6),
        ({"alias": "Count"}, {"validate_by_name": True, "validate_by_alias": False}, 6),
    ],
)
def test_a_node_gets_the_keys_that_its_aliases_name(options, config, expected):
    state = {"Count": 4, "order": {"count": 5}, "count": 6, "unrelated": 7}
    for node in seeing_count(pydantic.Field(**options), **config):
        workflow = line(("n", node)).compile(supervisor=jido.InProcessSupervisor())
        assert workflow.invoke(state).unwrap()["seen"] == expected


def test_a_key_that_is_named_as_a_parameter_and_not_as_its_alias_is_refused():
    node = seeing_count(pydantic.Field(alias="Count"))[-1]
    assert "count: Unknown key" in invoke({"count": 6}, node).error.message


def test_a_named_tuple_gets_only_its_keys():
    node = jido.action(lambda order: {"seen": order.n}, input=NamedTuple("Order", [("n", int)]))
    assert invoke({"n": 4, "unrelated": 7}, node).unwrap()["seen"] == 4


def test_an_action_may_take_a_channels_value_at_any_depth_and_add_an_equal_one():
    def one(n: int, more: list[float], flag: Literal[1]) -> int:
        return 1

    options = {"output": "n", "input": lambda s: {"n": s["n"], "more": [s["n"]], "flag": s["n"]}}
    assert invoke({"n": 1}, (one, options)).state == {"n": 2}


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
    channels = Channels([Channel("log", lambda old, new: old + new)], is_stored=False)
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
    assert len({id(each["log"]) for each in states[1:] if seams.caches_its_value(each["log"])}) <= 1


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
