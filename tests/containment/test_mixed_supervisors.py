"""One call that uses a sandbox for some steps, and other supervisors for the rest."""

import os
import sys
import threading
from typing import Annotated

import pydantic
import pytest

import jido_actors as jido
from jido_actors._call.outcomes import encode_outcome
from jido_actors.errors import ConfigurationError
from jido_actors.flow import Dispatch, Flow, Map, Step, ref
from jido_actors.workflow import END, START, Graph
from tests import seams
from tests.containment.probes import answer
from tests.seams import expire
from tests.support import PATIENCE, eventually, is_alive, pause


def where(n=0):
    return os.environ.get("PLACE")


def onward(n=0):
    return jido.Continue(where)


@pytest.fixture(scope="module")
def box():
    with jido.Supervisor(sandbox=jido.Sandbox(), env={"PLACE": "box"}, name="box") as supervisor:
        yield supervisor


@pytest.fixture(scope="module")
def warm():
    with jido.Supervisor(env={"PLACE": "warm"}, name="warm") as supervisor:
        yield supervisor


def on(supervisor, target=where):
    return jido.Instruction(target, supervisor=supervisor)


def flow_of(**steps):
    return Flow("f", [Step(*step) for step in steps.items()], output=[ref.result[name] for name in steps])


def test_each_step_runs_where_it_says_and_its_events_say_so(supervisor, box, warm, events):
    assert jido.run(flow_of(a=on(box), b=on(warm), c=where)) == jido.Ok(["box", "warm", None])
    told = {e.metadata["node"]: e.metadata["supervisor"] for e in events if "queue_wait" in e.measurements}
    assert told == {"a": "box", "b": "warm", "c": supervisor.name}


def test_every_item_of_a_map_runs_there_in_batches_too(processes, warm):
    flow = Flow(
        "f", [Map("m", on(warm), over=list(range(3000)), params={"n": ref.item})], output=ref.result["m"]
    )
    assert jido.run(flow, supervisor=processes) == jido.Ok(["warm"] * 3000)


def test_no_wrapper_takes_a_target_out_of_its_sandbox(box, warm):
    assert jido.run(on(warm, on(box)), supervisor=warm) == jido.Ok("box")
    assert jido.run(on(warm, flow_of(a=on(box), b=where))) == jido.Ok(["box", "warm"])
    assert jido.start(on(warm, flow_of(a=on(box), b=where))).continue_().result() == jido.Ok(["box", "warm"])


def test_what_a_sandboxed_action_or_expander_continues_to_stays_in_the_sandbox(box, warm):
    assert jido.run(on(box, onward), supervisor=warm) == jido.Ok("box")
    flow = Flow("f", [Dispatch("d", lambda: {"n": 1}, expander=on(box, onward))], output=ref.result["d"])
    assert jido.run(flow, supervisor=warm) == jido.Ok("box")


@pytest.mark.parametrize("target", [where, jido.Action(where), f"{__name__}:where", flow_of(a=where)])
def test_a_workflows_node_runs_where_its_instruction_says(supervisor, box, target):
    graph = Graph("g").add_node("a", on(box, target), input=lambda _: {}, output="place")
    state = graph.add_edge(START, "a").add_edge("a", END).compile().invoke({}).state
    assert state["place"] in ("box", ["box"])


@pytest.mark.parametrize("is_forged", [False, True])
def test_a_sandbox_cannot_have_a_trusted_step_continue_for_it(box, warm, is_forged):
    def decide():
        decision = {"reply": jido.Continue(f"{__name__}:where")}
        return answer(*encode_outcome(jido.Ok(decision), None)) if is_forged else decision

    flow = Flow("f", [Dispatch("d", on(box, decide), expander=lambda reply: reply)], output=ref.result["d"])
    assert "cannot leave a sandbox" in jido.run(flow, supervisor=warm).error.message


def test_an_import_string_is_imported_only_where_it_runs(box, warm, tmp_path, monkeypatch):
    (tmp_path / "picky").mkdir()
    (tmp_path / "picky/__init__.py").write_text(
        "import os\nassert os.environ['PLACE'] == 'box'\ndef f(): return 1"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert jido.run(flow_of(a=on(box, "picky:f")), supervisor=warm) == jido.Ok([1])
    assert jido.describe(on(box, "picky:f"), supervisor=warm).name == "f"


PLACED = on(jido.Supervisor())
PLACED_FLOW = flow_of(a=PLACED)


@pytest.mark.parametrize(
    "target",
    [f"{__name__}:PLACED", f"{__name__}:PLACED_FLOW", lambda: jido.Continue(on(jido.Supervisor()))],
)
def test_a_worker_cannot_name_a_supervisor(processes, target):
    error = jido.run(target, supervisor=processes).error
    assert (type(error), error.details["option"]) == (ConfigurationError, "supervisor")


def test_it_cannot_be_dropped_by_a_trip_as_a_value(processes):
    assert "cannot cross" in jido.run(lambda: [on(jido.Supervisor())], supervisor=processes).error.message


@pytest.mark.parametrize("given", [jido.Supervisor, "gpu", jido.Sandbox()])
def test_what_is_no_supervisor_is_refused_at_once(given):
    with pytest.raises(ConfigurationError, match="must be a supervisor"):
        on(given)


def test_a_timeout_kills_the_work_on_each(processes, warm, gate):
    wait = jido.Instruction(pause, {"path": gate.path})
    handle = jido.run_async(flow_of(a=wait, b=on(warm, wait)), supervisor=processes)
    pids = [gate.arrival().pid for _ in range(2)]
    expire(handle)
    assert (jido.wait(handle, PATIENCE).error.type, any(map(is_alive, pids))) == ("flow_timeout", False)


def test_a_drain_waits_for_the_call_and_a_stopped_supervisor_fails_it(processes, gate):
    other = jido.Supervisor()
    steps = [Step("a", on(other, pause), {"path": gate.path}), Step("b", on(other), after=["a"])]
    flow = Flow("f", steps, output=ref.result["b"])
    handle = jido.run_async(flow, supervisor=processes)
    visitor = gate.arrival()
    (draining := threading.Thread(target=other.stop, args=[None])).start()
    visitor.release()
    draining.join()
    assert jido.wait(handle, 0) == jido.Ok(None)
    assert jido.run(flow, supervisor=processes).error.details["reason"] == "supervisor_stopped"
    assert not seams.has_executions(other)


def test_a_drain_lets_a_later_step_name_the_calls_own_supervisor(gate):
    own = jido.Supervisor()
    steps = [Step("a", pause, {"path": gate.path}), Step("b", on(own), after=["a"])]
    handle = jido.run_async(Flow("f", steps, output=ref.result["b"]), supervisor=own)
    visitor = gate.arrival()
    (draining := threading.Thread(target=own.stop, args=[None])).start()
    eventually(lambda: "stopped" in repr(own))
    visitor.release()
    draining.join()
    assert jido.wait(handle, 0) == jido.Ok(None)


@pytest.mark.parametrize("padding", [0, 300])
def test_a_sandbox_is_not_handed_context_or_state_that_its_target_does_not_take(closed_sandbox, padding):
    def found():
        """The call's context and state, as code that is run by the target can reach them."""
        frame, seen = sys._getframe(), set()
        while frame := frame.f_back:
            for name in "context", "view":
                if hasattr(held := frame.f_locals.get(name), "keys"):
                    seen.update(held.keys())
        return sorted(seen & {"token", "card", "code"})

    def evaluate(code: str = ""):
        return found()

    def wants(context: jido.Context):
        return found()

    def aliased(number: Annotated[str, pydantic.Field(alias="card")] = ""):
        return [number, *found()]

    context = {"token": "s3cret"}
    steps = [
        Step(each.__name__, jido.Instruction(each, supervisor=closed_sandbox)) for each in (evaluate, wants)
    ]
    flow = Flow("f", steps, output=[ref.result["evaluate"], ref.result["wants"]])
    assert jido.run(flow, context=context).unwrap() == [[], ["token"]]

    state = {"card": "4111", "code": "1 + 1"} | {f"key {n}": n for n in range(padding)}
    for node, expected in [
        (jido.action(evaluate), ["code"]),
        (jido.action(wants), ["token"]),
        (jido.action(aliased), ["4111", "card"]),
        (lambda state: found(), ["card", "code"]),
        (lambda state, context: found(), ["card", "code", "token"]),
    ]:
        graph = Graph("g").add_node("a", node, output="seen", supervisor=closed_sandbox)
        workflow = graph.add_edge(START, "a").add_edge("a", END).compile()
        assert workflow.invoke(state, context=context).unwrap()["seen"] == expected
