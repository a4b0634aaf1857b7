"""The graph changes under a stored run."""

import asyncio
import collections
import dataclasses
import operator
import sys

import pydantic
import pytest

from jido_actors import Ok
from jido_actors.errors import RunConflictError
from jido_actors.workflow import END, START, Completed, Failed, Graph, MemorySaver, interrupt, receive
from tests import seams
from tests.workflow.driver import Driver, fails, fan, line


def hold(state):
    return {"dollars": 4}


def ask(state):
    return {"answer": interrupt()}


def to_cents(version, state):
    assert version == 1
    return {"cents" if key == "dollars" else key: value for key, value in state.items()} | (
        {"cents": state["dollars"] * 100} if "dollars" in state else {}
    )


@pytest.fixture
def deploy():
    """A run of `hold` and `ask` is paused. This gives a driver for it on another graph."""
    saver = MemorySaver()
    Driver(line(("hold", hold, {"compensate": fails}), ask).compile(saver=saver)).invoke()
    return lambda graph, **options: Driver(graph.compile(saver=saver, **options))


@pytest.mark.parametrize(
    ("graph", "migrate", "reason"),
    [
        (line(hold, ask, name="other"), None, "graph"),
        (line(hold, ask, name="other", version=2), to_cents, "graph"),
        (line(ask), None, "graph_changed"),
        (line(hold, ask, channels={"dollars": max}), None, "graph_changed"),
        (line(ask, hold), to_cents, "graph_changed"),
        (line(hold, ask, version=2), None, "version"),
        (line(hold, ("renamed", ask), version=2), to_cents, "next_node"),
        (line(hold, ask, version=2), lambda version, state: None, "migrate"),
        (line(hold, ask, version=2), lambda version, state: asyncio.sleep(0), "migrate"),
        (line(hold, ask, version=2), lambda version, state: state["missing"], "migrate"),
    ],
)
def test_nothing_runs_until_version_and_migrate_say_how(deploy, graph, migrate, reason):
    run = deploy(graph, migrate=migrate)
    before = run.workflow.saver.read("run")
    for call in (lambda: run.resume("yes"), run.recover):
        with pytest.raises(RunConflictError) as refusal:
            call()
        assert refusal.value.details["reason"] == reason
    assert run.workflow.saver.read("run") == before and run.most_at_once == 0
    assert deploy(line(hold, ask)).resume("yes")


def test_migrate_runs_once_and_is_stored(deploy):
    run = deploy(line(hold, ask, ("again", ask), version=2), migrate=to_cents)
    assert run.resume(1).state == {"cents": 400, "answer": 1}
    assert run.workflow.saver.get("run").version == 2
    assert run.resume(2) == Completed({"cents": 400, "answer": 2}, "run", 3)
    assert [c.kind for c in run.workflow.saver.history("run")] == ["start", "node", "migrate", "node", "node"]


def test_an_old_visit_is_undone_with_migrated_state(deploy):
    undo = {"compensate": lambda state: {"saw": dict(state)}}
    result = deploy(line(("hold", hold, undo), ask, fails, version=2), migrate=to_cents).resume(1)
    assert result.state["saw"] == {"cents": 400, "answer": 1}


def renamed(old, new):
    def migrate(version, state):
        state[new] = state.pop(old)
        return state

    return migrate


@pytest.mark.parametrize("flights_undo", [None, fails])
def test_an_undo_leaves_a_later_write_to_a_key_that_migrate_has_renamed(flights_undo):
    def deployed(version, key, **options):
        hotel = "hotel", lambda s: {key: ["hotel"], "paid": 1}, {"compensate": lambda s: {key: [], "paid": 0}}
        flight = "flight", lambda s: {key: [*s[key], "flight"]}, {"compensate": flights_undo}
        return Driver(line(hotel, flight, ask, version=version).compile(saver=saver, **options))

    saver = MemorySaver()
    deployed(1, "held").invoke()
    result = deployed(2, "kept", migrate=renamed("held", "kept")).abort()
    assert result.state == {"kept": ["hotel", "flight"], "paid": 0}
    assert result.skipped_updates == [("hotel", "kept")]


def test_an_undo_sees_its_own_write_to_a_key_that_migrate_has_renamed():
    def deployed(version, key, **options):
        undo = {"compensate": lambda state: {key: None, "released": [*state["released"], state[key]]}}
        holds = ("a", lambda state: {key: "a"}, undo), ("b", lambda state: {key: "b"}, undo)
        return Driver(line(*holds, ask, version=version).compile(saver=saver, **options))

    saver = MemorySaver()
    deployed(1, "id").invoke({"released": []})
    assert deployed(2, "hold", migrate=renamed("id", "hold")).abort().state["released"] == ["b", "a"]


def test_a_branchs_charge_counts_once_though_its_channel_is_renamed_between_two_undos():
    def deployed(version, key, undo, **options):
        def refund(state):
            return {key: -100}

        undos = {"a": refund, "b": undo or refund}
        branches = {name: (lambda state: {key: 100}, {"compensate": undos[name]}) for name in undos}
        graph = fan({**branches, "c": fails}, channels={key: operator.add}, version=version)
        return Driver(graph.compile(saver=saver, **options))

    saver = MemorySaver()
    assert deployed(1, "cost", fails).invoke({"cost": 5}).state == {"cost": 105}
    assert deployed(2, "cents", None, migrate=renamed("cost", "cents")).recover().state == {"cents": 5}


def test_a_channel_that_a_new_version_adds_starts_at_its_initial(deploy):
    graph = line(hold, ask, version=2).add_channel("cost", operator.add, initial=3)
    graph.add_channel("cents", operator.add, initial=7)
    assert deploy(graph, migrate=to_cents).resume(1).state == {"cents": 400, "cost": 3, "answer": 1}


def test_an_undo_that_a_deploy_removed_is_reported(deploy):
    result = deploy(line(("other", hold), version=2), migrate=to_cents).abort()
    assert isinstance(result, Failed) and "undo for the node hold" in result.compensation_errors[0].message


def test_unmerged_branches_are_migrated():
    def graph(version, channel):
        branches = {"a": lambda s: {"dollars": 4, "log": ["a"]}, "b": ask}
        return fan(branches, channels={channel: operator.add}, version=version)

    def migrate(version, state):
        state["trail"] = state.pop("log")
        return to_cents(version, state)

    saver = MemorySaver()
    Driver(graph(1, "log").compile(saver=saver)).invoke({"log": ["first"], "dollars": 0})
    result = Driver(graph(2, "trail").compile(saver=saver, migrate=migrate)).resume(1)
    assert result.state == saver.get("run").state == {"trail": ["first", "a"], "cents": 400, "answer": 1}


def refusal(call, *arguments):
    with pytest.raises(RunConflictError) as caught:
        call(*arguments)
    return caught.value.details["reason"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [(2, 3), (9, 10), ("v9", "v10"), ("1.9", "1.10"), (1, "1.1"), ("2025-01-31", "2025-02-01")],
)
def test_a_newer_run_is_always_refused_and_an_older_one_migrated(older, newer):
    def deployed(version, saver):
        return Driver(
            line(hold, ask, version=version).compile(saver=saver, migrate=lambda _, state: {"m": 1})
        )

    saver = MemorySaver()
    new, old = deployed(newer, saver), deployed(older, saver)
    new.invoke()
    assert {refusal(old.resume, 1), refusal(old.recover), refusal(old.abort)} == {"newer_version"}
    assert new.resume(1).state == {"dollars": 4, "answer": 1} and refusal(old.recover) == "newer_version"
    saver.delete("run")
    old.invoke()
    assert new.resume(1).state == {"m": 1, "answer": 1}


@pytest.mark.parametrize(("stored", "ours"), [("blue", "green"), ("a1b2", "a3b4"), ("v1", 2), (1, "1")])
def test_versions_with_no_order_must_be_listed_as_older(stored, ours):
    options = {"saver": MemorySaver(), "migrate": lambda version, state: {"from": version}}
    Driver(line(ask, version=stored).compile(**options)).invoke()
    graph = line(ask, version=ours)
    assert refusal(Driver(graph.compile(**options)).resume, 1) == "version"
    assert Driver(graph.compile(**options, older_versions=[stored])).resume(1).state["from"] == stored


def test_a_graph_that_only_adds_takes_up_the_run_and_then_the_smaller_one_does_not(deploy):
    assert deploy(line(hold, ask, ("again", ask))).resume(1).pending[0].node == "again"
    assert refusal(deploy(line(hold, ask)).resume, 2) == "graph_changed"
    graph = Graph("line").add_edge(START, "hold").add_edge("hold", "ask").add_edge("ask", "again")
    graph.add_node("hold", hold).add_node("ask", ask).add_node("again", ask)
    graph.add_node("extra", lambda state: {"extra": True}).add_edge("extra", END)
    graph.add_edge("again", "extra", when=lambda state: state["answer"] == 2).add_edge("again", END)
    assert deploy(graph).resume(2).state == {"dollars": 4, "answer": 2, "extra": True}


def test_branches_under_way_are_not_given_a_new_join():
    def graph(meeting):
        built = Graph("g").add_node("a", ask).add_node("b", hold).add_edge(START, ["a", "b"])
        return built.add_edge("a", meeting).add_edge("b", meeting)

    saver = MemorySaver()
    Driver(graph(END).compile(saver=saver)).invoke()
    joined = graph("pay").add_node("pay", fails).add_join("pay", ["a", "b"]).add_edge("pay", END)
    assert refusal(Driver(joined.compile(saver=saver)).resume, 1) == "graph_changed"


def dataclass(field, **options):
    return dataclasses.make_dataclass("Order", ["total", (field, int, 0)], **options)


CLASSES = {
    "dataclass": dataclass,
    "slots": lambda field: dataclass(field, slots=True, frozen=True),
    "required": lambda field: dataclasses.make_dataclass("Order", ["total", field]),
    "tuple": lambda field: collections.namedtuple("Order", ["total", field], defaults=[0]),
    "model": lambda field: pydantic.create_model("Order", total=int, **{field: (int, 0)}),
    "model with extras": lambda field: pydantic.create_model(
        "Order", __config__={"extra": "allow"}, total=int, **{field: (int, 0)}
    ),
}


@pytest.fixture(params=CLASSES)
def define(request, monkeypatch):
    """Makes this module's class `Order`, with `total` and one more field."""

    def define(field):
        cls = CLASSES[request.param](field)
        cls.__module__ = __name__
        monkeypatch.setattr(sys.modules[__name__], "Order", cls, raising=False)
        return cls

    return define


def pay(state):
    [order] = state["orders"]
    return {"paid": order.total - order.rebate}


@pytest.mark.parametrize("snapshots", [False, True])
def test_a_renamed_field_is_refused_until_migrate_has_dealt_with_it(define, monkeypatch, snapshots):
    def deployed(version, migrate):
        graph = line(("hold", hold, {"compensate": pay}), ask, pay, ("again", ask), version=version)
        return Driver(graph.compile(saver=saver, migrate=migrate))

    def rename(version, state):
        return state | {"orders": [order(total=old["total"], rebate=old.discount) for old in state["orders"]]}

    if snapshots:
        seams.snapshot_often(monkeypatch)
    saver = MemorySaver()
    deployed(1, None).invoke({"orders": [define("discount")(total=100, discount=30)]})
    order, before = define("rebate"), saver.read("run")
    for run in (deployed(1, None), deployed(1, rename), deployed(2, lambda version, state: state)):
        assert {refusal(run.resume, 1), refusal(run.recover), refusal(run.abort)} == {"class_changed"}
    with pytest.raises(RunConflictError, match=r"state\['orders'\]\[0\].*Order"):
        deployed(1, None).resume(1)
    assert saver.read("run") == before
    assert saver.get("run").state["orders"] == [{"total": 100, "discount": 30}]
    assert deployed(2, rename).resume(1).state["paid"] == 70
    aborted = deployed(2, rename).abort()  # The undo sees the order of version 1, converted.
    assert aborted.compensation_errors == [] and aborted.state["orders"] == [order(total=100, rebate=30)]


def test_an_answer_whose_class_has_changed_is_asked_for_again(define):
    run = Driver(
        line(("a", lambda s: {"orders": [interrupt("order?")], "ok": interrupt()})).compile(
            saver=MemorySaver()
        )
    )
    run.invoke()
    run.resume(define("discount")(total=100, discount=30))
    order = define("rebate")(total=100, rebate=30)
    again = run.resume(True)
    assert again.value == "order?"
    assert run.resume(order, again.interrupt_id).state == {"orders": [order], "ok": True}


def test_a_signal_whose_class_has_changed_waits_until_its_fields_are_back(define):
    saver = MemorySaver()
    run = Driver(line(("wait", lambda state: {"off": receive("order").discount})).compile(saver=saver))
    run.invoke()
    saver.signal("run", "order", define("discount")(total=100, discount=30))
    define("rebate")
    assert "no longer fit the class Order" in run.recover().error.message
    define("discount")
    assert run.recover().state == {"off": 30}


def test_a_directive_whose_class_has_changed_is_not_dispatched(define):
    def deployed(cls, handler):
        graph = line(("a", lambda state: Ok(None, [cls(total=100, discount=30)])))
        return Driver(graph.compile(saver=saver, directives={cls: handler}))

    saver = MemorySaver()
    assert not deployed(define("discount"), fails).invoke()
    assert refusal(deployed(define("rebate"), print).recover) == "class_changed"
