"""Flows run to completion, with real workers."""

import collections
import copy
import datetime
import decimal
import os
import queue
import sys
import time
import traceback

import pydantic
import pytest

import jido_actors as jido
from jido_actors import errors
from jido_actors.flow import Case, Choice, Dispatch, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests import seams
from tests.flow.actions import add, echo, fail, nested, note, notes, only
from tests.flow.sample import EVERYTHING, VALUE
from tests.support import PATIENCE, ROOT, eventually, is_alive, pause, run_script, start_python


def test_every_kind_of_component_runs(supervisor):
    assert jido.run(EVERYTHING, {"items": [1, 2]}) == jido.Ok(VALUE)
    assert jido.wait(jido.run_async(jido.Instruction(EVERYTHING, {"items": [1, 2]})), PATIENCE) == jido.Ok(
        VALUE
    )


def test_with_concurrency_1_the_first_failure_admits_nothing_more(supervisor, tmp_path):
    others = [Step(name, note, {"path": tmp_path / "ran", "label": name}) for name in "bcde"]
    error = jido.run(Flow("f", [Step("a", fail), *others], output=None), max_concurrency=1).error
    assert (type(error), error.details["node"]) == (errors.ActionExecutionError, "a")
    assert error.raised(ValueError)
    assert "in fail" in "".join(traceback.format_exception(error))
    assert notes(tmp_path / "ran") == []


def test_independent_steps_run_at_once(supervisor, gate):
    steps = [Step(name, pause, {"path": gate.path, "label": name}) for name in "abc"]
    handle = jido.run_async(Flow("f", steps, output="done"))
    for visitor in gate.arrivals(3).values():
        visitor.release()
    assert jido.wait(handle, PATIENCE) == jido.Ok("done")


@pytest.mark.parametrize("count", [5, 2000], ids=["singly", "in_batches"])
def test_a_crash_or_a_missing_path_fails_its_own_item_and_others_run_once(processes, tmp_path, count):
    crashing, missing = count * 3 // 5, count * 4 // 5
    items = [{"crash": index == crashing} for index in range(count)]
    items[missing] = {}
    params = {"path": str(tmp_path / "ran"), "label": ref.index, "crash": ref.item["crash"]}
    flow = only(Map("m", note, params, over=ref.input["items"], on_error="collect_errors"))
    value = jido.run(flow, {"items": items}, supervisor=processes, max_concurrency=2).unwrap()
    assert value[crashing]["error"]["details"]["reason"] == "worker_exit"
    assert value[missing]["error"]["details"]["reason"] == "missing_path"
    fine = [index for index in range(count) if index not in (crashing, missing)]
    assert [value[index] for index in fine] == [{"status": "ok", "value": index} for index in fine]
    assert sorted(map(int, notes(tmp_path / "ran"))) == sorted([*fine, crashing])


def test_no_item_starts_after_a_failure_in_a_batch(supervisor, tmp_path):
    def visit(path, n):
        return note(path, n) / (n - 1000)

    flow = only(Map("m", visit, {"path": str(tmp_path / "ran"), "n": ref.item}, over=range(3000)))
    assert jido.run(flow, max_concurrency=1).error.details["item_index"] == 1000
    assert notes(tmp_path / "ran") == [str(n) for n in range(1001)]


def test_no_item_waits_behind_a_slow_one_in_its_batch(supervisor, gate):
    def visit(path, n):
        return pause(path, n) if n in (1500, 1501) else n

    flow = only(Map("m", visit, {"path": gate.path, "n": ref.item}, over=range(5000)))
    handle = jido.run_async(flow, supervisor=supervisor)
    for visitor in gate.arrivals(2).values():
        visitor.release()
    assert jido.wait(handle, PATIENCE) == jido.Ok([None if n in (1500, 1501) else n for n in range(5000)])


def test_loops_may_have_nothing_to_do(supervisor):
    loops = [
        Map("map", fail, over=[]),
        Reduce("reduce", fail, over=[], initial={"n": 0}),
        Iterate("iterate", fail, initial=5, until=ref.state == 5, max_iterations=1),
    ]
    assert jido.run(Flow("f", loops, output=[ref.result[each.name] for each in loops])) == jido.Ok(
        [[], {"n": 0}, {"iterations": 0, "state": 5, "output": None}]
    )


def dispatching_to(target, input, first=echo, params=None):
    def expand(**_):
        return jido.Continue(target, input)

    steps = [
        Step("first", first, params),
        Dispatch("d", echo, {"value": {}}, expander=expand, after=["first"]),
    ]
    return Flow("dispatching", steps, output=ref.result["d"], output_schema=str)


def entering(flow):
    return lambda: jido.Continue(flow)


def test_a_chain_through_a_dispatch_counts_each_hop(supervisor):
    root = entering(dispatching_to(lambda n: jido.Ok(n, ["extra"]), {"n": 1}))
    assert jido.run(root, max_continuations=2) == jido.Ok(1, ["extra"])
    assert jido.run(root, max_continuations=1).error.details["reason"] == "continuation_limit"


def test_one_deadline_and_one_execution_id_cover_the_chain(supervisor):
    def report(context: jido.Context):
        context.emit((context.execution_id, time.time() + context.remaining(), context["who"]))

    def root(context: jido.Context):
        report(context)
        return jido.Continue(dispatching_to(report, {}, first=report))

    mailbox = queue.Queue()
    handle = jido.run_async(root, {}, {"who": "me"}, timeout=PATIENCE, reply_to=mailbox)
    latest = time.time() + PATIENCE
    assert jido.wait(handle, PATIENCE)
    reports = [mailbox.get_nowait().value for _ in range(3)]
    assert {(execution_id, who) for execution_id, _, who in reports} == {(handle.execution_id, "me")}
    assert all(deadline == pytest.approx(latest, abs=1) for _, deadline, _ in reports)


def expire(handle):
    """End the call as its deadline would, at a moment that the test chooses."""
    seams.expire(handle)
    return jido.wait(handle, PATIENCE).error


@pytest.mark.parametrize(
    ("build", "cls"),
    [
        (lambda params: dispatching_to(echo, {}, pause, params), errors.FlowTimeoutError),
        (lambda params: dispatching_to(pause, params), errors.ActionTimeoutError),
    ],
)
def test_a_timeouts_class_follows_what_was_running(supervisor, gate, build, cls):
    handle = jido.run_async(entering(build({"path": gate.path})))
    gate.arrival()
    assert type(expire(handle)) is cls


def test_a_real_deadline_ends_a_flow(supervisor, gate):
    flow = only(Step("s", pause, {"path": gate.path}))
    assert type(jido.run(flow, timeout=0.05).error) is errors.FlowTimeoutError
    assert jido.run(flow, timeout=0).error.details == {"flow": "f", "timeout": 0, "started": False}


def test_a_deadline_ends_work_that_makes_no_call(supervisor):
    vast = Flow("empty", [], output=None)
    for _ in range(50):
        vast = Flow("vast", [Subflow("a", vast), Subflow("b", vast)], output=None)
    assert type(jido.run(vast, timeout=0.05).error) is errors.FlowTimeoutError


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_an_end_from_outside_kills_what_runs_and_closes_each_span_once(processes, gate, events, ending):
    steps = [Step(name, pause, {"path": gate.path, "label": name}) for name in "abcde"]
    handle = jido.run_async(Flow("f", steps, output=None), supervisor=processes, max_concurrency=2)
    visitors = gate.arrivals(2)
    returned = expire(handle) if ending == "timeout" else jido.cancel(handle)
    assert sorted(visitors) == ["a", "b"]
    assert not any(is_alive(visitor.pid) for visitor in visitors.values())
    assert not gate.is_anyone_waiting()
    eventually(lambda: len(events) == 10)
    opened, closed = events[:5], events[5:]
    assert [event.metadata["span_id"] for event in closed] == [e.metadata["span_id"] for e in opened[::-1]]
    [error] = {event.metadata["error"] for event in closed}
    assert error is returned if returned else type(error) is errors.ExecutionCancelledError


class Holder(pydantic.BaseModel):
    items: list[list[int]]


def spoil(value, context: jido.Context):
    value.append(0)
    context["seen"].append(0)
    return value


SPOILING = Flow(
    "spoiling",
    [
        Step("step", spoil, {"value": ref.input["items"]}),
        Map("map", spoil, {"value": ref.item}, over=ref.input["items"]),
        Reduce("reduce", spoil, {"value": ref.accumulator}, over=[1], initial=ref.input["items"]),
        Step("again", spoil, {"value": ref.result["step"]}),
        Step("literal", spoil, {"value": collections.deque()}),
    ],
    output=[ref.input["items"], ref.result["step"], ref.result["literal"]],
)


@pytest.mark.parametrize("input", [{"items": [[1]]}, Holder(items=[[1]])], ids=["dict", "model"])
@pytest.mark.parametrize(
    "run",
    [
        jido.run,
        lambda *arguments: jido.wait(jido.run_async(*arguments), PATIENCE),
        lambda *arguments: jido.start(*arguments).continue_().result(),
    ],
    ids=["run", "run_async", "stepwise"],
)
def test_a_flow_never_changes_its_callers_input(supervisor, run, input):
    before, context = copy.deepcopy(input), {"seen": []}
    assert run(SPOILING, input, context) == jido.Ok([[[1]], [[1], 0], collections.deque([0])])
    assert (input, context) == (before, {"seen": []})


def test_schemas_are_checked_in_a_worker(processes):
    class Where(pydantic.BaseModel):
        pid: int = pydantic.Field(default_factory=os.getpid)

    flow = Flow("f", [], output={"pid": ref.input["pid"]}, input_schema=Where, output_schema=Where)
    value = jido.run(flow, supervisor=processes).unwrap()
    assert type(value) is Where
    assert value.pid != os.getpid()


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_schema_failure_is_an_invalid_execution(supervisor, side):
    error = jido.run(Flow("f", [], output=ref.input, **{f"{side}_schema": Holder}), {"items": "secret"}).error
    assert (type(error), error.details["phase"]) == (errors.InvalidExecutionError, f"flow_{side}")
    assert "secret" not in "".join(traceback.format_exception(error))


def test_an_import_string_flow_runs_with_no_import_in_the_host(processes):
    literals = (decimal.Decimal("1.5"), datetime.date(2020, 2, 29), {"$ref": ["context"]})
    with processes.as_default():
        result = jido.run("tests.flow.plugin:flow", {"numbers": ["1", 2]}, max_continuations=0)
        assert result == jido.Ok([[2, 4], 5, literals])
        assert jido.run("tests.flow.plugin:flow", {}).error.details["phase"] == "flow_input"
        assert jido.run("tests.flow.plugin:filled") == jido.Ok([[10], 11, literals])
        assert jido.start("tests.flow.plugin:filled").continue_().result() == jido.Ok([[10], 11, literals])
        assert jido.describe("tests.flow.plugin:flow").input_schema["required"] == ["numbers"]
        for component in (
            Step("s", "tests.flow.plugin:flow"),
            Dispatch("s", echo, {"value": {}}, expander="tests.flow.plugin:flow"),
        ):
            assert type(jido.run(only(component)).error) is errors.ConfigurationError
    assert "tests.flow.plugin" not in sys.modules


def test_a_flow_in_a_script_may_continue_to_itself(tmp_path):
    source = """
        import jido_actors as jido
        from jido_actors.flow import Dispatch, Flow, ref

        @jido.action
        def again(n):
            return jido.Continue(countdown, {"n": n}) if n else "lift-off"

        dispatch = Dispatch("d", lambda n: {"n": n - 1}, ref.input, expander=again)
        countdown = Flow("countdown", [dispatch], output=ref.result["d"])
        print(jido.run(countdown, {"n": 3}))
    """
    assert run_script(tmp_path, source) == "Ok('lift-off')\n"


def test_deep_subflows_run_and_cross_a_boundary(supervisor):
    flow = nested(1200)
    assert jido.run(lambda: jido.Continue(flow, {"a": 1})) == jido.Ok(2)


def test_spans_nest_and_carry_their_metadata(supervisor, events):
    parts = [
        Subflow("sub", nested(0), {"a": 1}),
        Choice("choice", [Case("only", echo)], after=["sub"]),
        Map("map", echo, over=[1], after=["choice"]),
        Reduce("reduce", echo, over=[1], initial=0, after=["map"]),
        Iterate("loop", add, {"a": None}, initial=0, until=False, max_iterations=1, after=["reduce"]),
    ]
    error = jido.run(Flow("f", parts, output=None)).error
    stack, tree = [None], []
    for event in events:
        prefix, _, verb = event.name.rpartition(".")
        labels = dict(event.metadata)
        if verb == "start":
            assert labels["parent_span_id"] == stack[-1]
            stack.append(labels["span_id"])
            shown = [f"{key}={value}" for key, value in labels.items() if not key.endswith("_id")]
            tree.append("  " * (len(stack) - 2) + " ".join([prefix, *shown]))
        else:
            assert stack.pop() == labels["span_id"]
    assert tree == [
        "jido.flow name=f flow=f",
        "  jido.flow.node flow=f node=sub kind=subflow",
        "    jido.flow name=leaf flow=leaf",
        "      jido.flow.node flow=leaf node=add kind=step",
        "        jido.flow.target flow=leaf node=add kind=step target=add",
        "  jido.flow.node flow=f node=choice kind=choice",
        "    jido.flow.target flow=f node=choice kind=choice target=echo option=only",
        "  jido.flow.node flow=f node=map kind=map",
        "    jido.flow.map.item flow=f node=map kind=map target=echo item_index=0 item_count=1",
        "  jido.flow.node flow=f node=reduce kind=reduce",
        "    jido.flow.reduce.item flow=f node=reduce kind=reduce target=echo item_index=0",
        "  jido.flow.node flow=f node=loop kind=iterate",
        "    jido.flow.iterate.iteration flow=f node=loop kind=iterate target=add iteration_index=0",
    ]
    assert [event.name for event in events if "error" in event.metadata] == [
        "jido.flow.iterate.iteration.error",
        "jido.flow.node.error",
        "jido.flow.error",
    ]
    assert events[-1].metadata["error"] is error
    assert len({event.metadata["execution_id"] for event in events}) == 1


def test_the_example_searches_a_folder(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "tea.md").write_text("Tea, tea and cake.")
    (tmp_path / "menu.txt").write_text("Coffee, juice, water or tea.")
    (tmp_path / "other.txt").write_text("Nothing to drink.")
    (tmp_path / "binary.txt").write_bytes(b"\xff tea")
    with start_python(ROOT / "examples" / "index_folder.py", tmp_path, "TEA") as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    assert out.splitlines() == ["0.4581  'deep/tea.md'", "0.1833  'menu.txt'"]
    assert err.startswith("skipped 'binary.txt': UnicodeDecodeError")
