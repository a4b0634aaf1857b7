"""The graph changes under a stored run."""

import operator

import pytest

from jido_actors.errors import RunConflictError
from jido_actors.workflow import Completed, Failed, MemorySaver, interrupt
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
        (line(hold, ask, fails), None, "graph_changed"),
        (line(ask, hold), to_cents, "graph_changed"),
        (line(hold, ask, version=2), None, "version"),
        (line(hold, ("renamed", ask), version=2), to_cents, "next_node"),
        (line(hold, ask, version=2), lambda version, state: None, "migrate"),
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


def test_an_undo_that_a_deploy_removed_is_reported(deploy):
    result = deploy(line(("other", hold), version=2), migrate=to_cents).abort()
    assert isinstance(result, Failed) and "undo for the node hold" in result.compensation_errors[0].message


def test_unmerged_branches_are_migrated():
    def graph(version, channel):
        built = fan({"a": lambda s: {"dollars": 4, "log": ["a"]}, "b": ask}, channels={channel: operator.add})
        built._definition.version = version
        return built

    def migrate(version, state):
        state["trail"] = state.pop("log")
        return to_cents(version, state)

    saver = MemorySaver()
    Driver(graph(1, "log").compile(saver=saver)).invoke({"log": ["first"], "dollars": 0})
    result = Driver(graph(2, "trail").compile(saver=saver, migrate=migrate)).resume(1)
    assert result.state == saver.get("run").state == {"trail": ["first", "a"], "cents": 400, "answer": 1}
