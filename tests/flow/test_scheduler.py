"""The scheduler, with each answer given by hand, so that every order of events can be forced."""

import gc
import tracemalloc
import weakref

import pydantic
import pytest

from jido_actors._action.context import Context
from jido_actors._action.results import Continue, Err, Ok
from jido_actors._action.targets import Instruction
from jido_actors._machine import Answer, Batch, Call, Close, Open
from jido_actors.errors import ActionExecutionError, FlowExecutionError, InvalidExecutionError
from jido_actors.flow import Case, Choice, Dispatch, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.flow.actions import add, echo, fail, nested, only, reciprocal
from tests.flow.driver import Driver, drive


def inputs(calls):
    return [call.input["value"] for call in calls]


def test_a_component_starts_as_soon_as_its_own_dependencies_are_done():
    steps = [
        Step("last", echo, {"value": "last"}, after=["slow", "next"]),
        Step("next", echo, {"value": ref.result["quick"] + "er"}),
        Step("slow", echo, {"value": "slow"}),
        Step("quick", echo, {"value": "quick"}),
    ]
    driver = Driver(Flow("f", steps, output=ref.result["next"]))
    driver.answer(1)
    assert inputs(driver.running) == ["slow", "quicker"]
    assert driver.finish() == Ok("quicker")
    assert inputs(driver.calls)[-1] == "last"


def test_subflows_and_maps_share_one_limit():
    child = only(Map("m", echo, over=range(5)))
    driver = Driver(Flow("f", [Subflow(name, child) for name in "abc"], output=None), max_concurrency=3)
    widths = []
    while not driver.results:
        widths.append(len(driver.running))
        driver.answer(-1)
    assert widths == [3] * 13 + [2, 1]


def test_one_failure_keeps_its_error_and_gains_its_place():
    child = only(Map("m", reciprocal, {"n": ref.item}, over=[1, 0, 2]))
    error = drive(only(Subflow("sub", child))).error
    assert type(error) is ActionExecutionError
    assert error.raised(ZeroDivisionError)
    assert error.details == {
        "exception": "ZeroDivisionError",
        "node": "m",
        "node_path": ["sub", "m"],
        "item_index": 1,
    }


def test_several_failures_are_listed_by_name():
    steps = [Step("z", fail), Map("m", fail, over=[0, 1]), Step("a", fail)]
    driver = Driver(Flow("f", steps, output=None))
    for position in (0, 2, 0, 0):
        driver.answer(position)
    error = driver.finish().error
    assert type(error) is FlowExecutionError
    assert [(f["node"], f["error"].details.get("item_index")) for f in error.details["failures"]] == [
        ("a", None),
        ("m", 0),
        ("m", 1),
        ("z", None),
    ]
    assert error.to_dict()["details"]["failures"][0]["error"]["type"] == "execution_error"


def test_nothing_follows_work_that_finishes_after_a_failure():
    steps = [Step("a", echo), Step("bad", fail), Step("after_a", echo, after=["a"])]
    driver = Driver(Flow("f", steps, output=None))
    driver.answer(1)
    assert not driver.results
    assert driver.finish().error.details["node"] == "bad"
    assert len(driver.calls) == 2


def test_extras_are_discarded():
    assert drive(only(Step("s", lambda: Ok(1, ["extra"])))) == Ok(1)
    assert drive(only(Step("s", lambda: Err("no", ["extra"])))).extras is None
    assert drive(only(Dispatch("d", lambda: {"a": 1}, expander=lambda a: Ok(a, ["extra"])))) == Ok(1)


@pytest.mark.parametrize(("n", "value"), [(20, "big"), (5, "medium"), (0, "small")])
def test_a_choice_runs_only_the_first_true_case(n, value):
    cases = [
        Case("big", echo, {"value": "big"}, when=ref.input["n"] > 10),
        Case("medium", echo, {"value": "medium"}, when=ref.input["n"] > 1),
        Case("never", echo, {"value": ref.input["missing"]}, when=False),
        Case("small", echo, {"value": "small"}),
    ]
    driver = Driver(only(Choice("c", cases)), {"n": n})
    assert driver.finish() == Ok(value)
    assert len(driver.calls) == 1


def test_a_reduce_folds_from_the_left_one_item_at_a_time():
    fold = Reduce("r", echo, {"value": [ref.accumulator, ref.index, ref.item]}, over=("a", "b"), initial=0)
    driver = Driver(only(fold))
    assert len(driver.running) == 1
    assert driver.finish() == Ok([[0, 0, "a"], 1, "b"])


def test_a_reduce_names_the_item_that_failed():
    fold = Reduce("r", reciprocal, {"n": ref.item["n"]}, over=ref.input["items"], initial=0)
    for second in ({"n": 0}, {}):
        assert drive(only(fold), {"items": [{"n": 1}, second]}).error.details["item_index"] == 1


def test_loops_that_take_turns_keep_their_own_items():
    folds = [
        Reduce(name, add, {"a": ref.accumulator, "b": ref.item}, over=[name] * 3, initial="") for name in "xy"
    ]
    assert drive(Flow("f", folds, output=ref.result["x"] + ref.result["y"])) == Ok("xxxyyy")


@pytest.mark.parametrize("over", ["abc", {"a": 1}, {1, 2}, None, 3, iter([1])])
def test_over_must_be_an_ordered_collection(over):
    error = drive(only(Map("m", echo, over=ref.input["x"], on_error="collect_errors")), {"x": over}).error
    assert (error.details["reason"], error.details["node"]) == ("not_a_list", "m")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_is_not_taken_for_a_list_of_its_columns(library):
    frame = pytest.importorskip(library).DataFrame({"price": [1, 2]})
    flow = only(Map("m", echo, {"value": ref.item}, over=ref.input["x"]))
    assert drive(flow, {"x": frame}).error.details["reason"] == "not_a_list"
    assert drive(flow, {"x": frame["price"]}) == Ok([1, 2])


def counting(limit):
    loop = Iterate(
        "i",
        add,
        {"a": ref.state["n"]},
        initial={"n": ref.input["start"], "seen": []},
        update={"n": ref.body, "seen": ref.state["seen"] + [ref.index]},
        until=ref.state["n"] >= 3,
        max_iterations=limit,
    )
    return only(loop)


def test_an_iterate_tests_before_each_pass_and_after_the_last():
    assert drive(counting(3), {"start": 0}) == Ok(
        {"iterations": 3, "state": {"n": 3, "seen": [0, 1, 2]}, "output": 3}
    )
    driver = Driver(counting(2), {"start": 0})
    assert driver.finish().error.details["reason"] == "max_iterations"
    assert len(driver.calls) == 2


def test_only_the_expander_may_continue():
    onward = Continue(add, {"a": 1})
    driver = Driver(only(Dispatch("d", lambda: {"x": 1}, expander=lambda x: onward), output_schema=str))
    assert driver.finish() is onward
    assert [(call.input, call.may_continue) for call in driver.calls] == [({}, False), ({"x": 1}, True)]
    for component in (Step("s", lambda: onward), Dispatch("d", lambda: onward, expander=echo)):
        assert "may return Continue" in drive(only(component)).error.message


def test_an_instruction_gives_way_to_params_and_context():
    def show(a, b, context: Context):
        return a, b, dict(context)

    inner = Instruction(show, {"a": 0, "b": 1}, {"x": 0, "y": 1})
    flow = only(Step("s", Instruction(inner, {"a": 2}), {"b": ref.context["x"]}))
    assert drive(flow, {}, {"x": 3}) == Ok((2, 3, {"x": 3, "y": 1}))


class Numbers(pydantic.BaseModel):
    a: int
    b: int = 10


def test_schemas_convert_and_fill_in():
    flow = Flow(
        "f",
        [Step("s", add, ref.input)],
        output={"a": ref.result["s"]},
        input_schema=Numbers,
        output_schema=Numbers,
    )
    assert drive(flow, {"a": "1"}) == drive(flow, Numbers(a=1)) == Ok(Numbers(a=11))


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_schema_failure_names_its_phase_and_its_subflow(side):
    flow = Flow("child", [], output=ref.input, **{f"{side}_schema": Numbers})
    for error in (
        drive(flow, {"a": "secret"}).error,
        drive(only(Subflow("sub", flow, {"a": "secret"}))).error,
    ):
        assert type(error) is InvalidExecutionError
        assert error.details["phase"] == f"flow_{side}"
        assert "secret" not in error.to_json()
    assert error.details["node_path"] == ["sub"]


def test_a_subflow_has_its_own_input_and_results():
    child = Flow("child", [Step("s", add, ref.input)], output=[ref.result["s"], ref.context["who"]])
    parts = [Step("s", echo, {"value": 5}), Subflow("sub", child, {"a": ref.result["s"]})]
    flow = Flow("f", parts, output=[ref.result["s"], ref.result["sub"]])
    assert drive(flow, {"a": 100}, {"who": "me"}) == Ok([5, [6, "me"]])
    error = drive(only(Subflow("sub", child, ref.input["x"])), {"x": [1]}).error
    assert (type(error), error.details["phase"]) == (InvalidExecutionError, "flow_input")


def test_depth_is_no_obstacle():
    chain = [Step(f"s{n}", add, {"a": ref.result[f"s{n - 1}"] if n else 0}) for n in range(3000)]
    assert drive(Flow("f", chain[::-1], output=ref.result["s2999"])) == Ok(3000)
    assert len(drive(nested(3000), {"a": None}, tracing=True).error.details["node_path"]) == 3001


@pytest.mark.parametrize("answers", [0, 1], ids=["abandoned", "finished"])
def test_payloads_are_freed_without_the_garbage_collector(answers):
    payload = Numbers(a=1)
    watch = weakref.ref(payload)
    gc.disable()
    try:
        driver = Driver(nested(2), payload)
        for _ in range(answers):
            driver.answer()
        del driver, payload
        assert watch() is None
    finally:
        gc.enable()


def answer_twice(driver, call):
    driver.answer()
    return driver.scheduler.on_result(Answer(call, Ok(1)))


def answer_as_another(driver, call):
    call.key = driver.running[1].key
    return driver.scheduler.on_result(Answer(call, Ok(1)))


def answer_unasked(driver, call):
    return driver.scheduler.on_result(Answer(Call(echo, {}, {}, call.key), Ok(1)))


@pytest.mark.parametrize("conflict", [answer_twice, answer_as_another, answer_unasked])
def test_an_identity_conflict_ends_the_flow_before_anything_uses_the_result(conflict):
    steps = [Step("a", echo), Step("b", echo), Step("c", echo, after=["a", "b"])]
    driver = Driver(Flow("f", steps, output=None), tracing=True)
    late = driver.running[1]
    driver.take(conflict(driver, driver.running[0]))
    error = driver.finish().error
    assert type(error) is FlowExecutionError
    assert (error.details["phase"], error.details["retry"], error.retryable) == (
        "flow_identity",
        False,
        False,
    )
    assert error.__cause__.__traceback__ is not None
    assert len(driver.calls) == 2
    assert [each.error for each in driver.spans if type(each) is Close and not each.span.parent] == [error]
    assert driver.scheduler.on_result(Answer(late, Ok(1))) == []


def test_after_a_failure_each_span_closes_once_and_inside_its_parent():
    child = Flow(
        "child", [Map("m", reciprocal, {"n": ref.item}, over=[1, 0, 1, 1]), Step("s", echo)], output=1
    )
    driver = Driver(only(Subflow("sub", child)), max_concurrency=2, tracing=True)
    driver.finish()
    unclosed = set()
    for command in driver.spans:
        if type(command) is Open:
            unclosed.add(command.span)
        else:
            unclosed.remove(command.span)
            assert all(span.parent is not command.span for span in unclosed)
    assert not unclosed


def batching(items, on_error="fail_fast", **options):
    flow = only(Map("m", reciprocal, {"n": ref.item["n"]}, over=ref.input["items"], on_error=on_error))
    return Driver(flow, {"items": items}, **{"quick": True, "max_concurrency": 2} | options)


def numbered(count):
    return [{"n": n} for n in range(1, count + 1)]


def test_a_map_batches_only_after_many_quick_items():
    driver = batching(numbered(3000))
    assert driver.finish() == Ok([1 / n for n in range(1, 3001)])
    sizes = [len(call.input) if type(call) is Batch else 1 for call in driver.calls]
    assert set(sizes[:32]) == {1}
    assert (max(sizes), sum(sizes)) == (256, 3000)


@pytest.mark.parametrize(("one_in", "batches"), [(10, True), (3, False)])
def test_an_odd_slow_item_does_not_keep_a_map_from_batching(one_in, batches):
    driver = batching(numbered(300))
    while not driver.results:
        driver.quick = len(driver.calls) % one_in != 0
        driver.answer()
    assert (Batch in map(type, driver.calls)) is batches


def test_slow_items_are_never_batched():
    driver = batching(numbered(200), quick=False)
    assert driver.finish()
    assert {type(call) for call in driver.calls} == {Call}


def test_items_that_a_batch_did_not_start_go_next_and_batching_stops():
    driver = batching(numbered(1000), max_concurrency=1)
    while len(driver.running[0].input) < 256:
        driver.answer()
    driver.quick = False
    while type(batch := driver.running[0]) is Batch:
        driver.answer(at_most=1)
        following = driver.running[0].input
        assert (following[0] if type(following) is list else following) == batch.input[1]
    assert driver.finish() == Ok([1 / n for n in range(1, 1001)])


def test_items_behind_a_slow_one_go_on_without_it_and_run_once():
    driver = batching(numbered(1000))
    while type(driver.running[0]) is not Batch:
        driver.answer()
    slow = driver.running[0]
    driver.take(driver.scheduler.on_cut(slow, 2))
    before = len(driver.calls)
    while len(driver.running) > 1:
        driver.answer(1)
    assert driver.calls[before].input == slow.input[2:]
    before = len(driver.calls)
    driver.answer(at_most=2)
    assert driver.results == [Ok([1 / n for n in range(1, 1001)])]
    assert len(driver.calls) == before
    assert driver.scheduler.on_cut(slow, 1) == []


def test_a_failure_withdraws_the_other_batches():
    items = numbered(2000)
    items[500]["n"] = 0
    driver = batching(items)
    while not driver.withdrawn:
        driver.answer()
    admitted = len(driver.calls)
    assert driver.withdrawn == driver.running
    assert driver.finish().error.details["item_index"] == 500
    assert len(driver.calls) == admitted


def test_collected_errors_in_batches_fail_only_their_own_items():
    items = numbered(2000)
    items[500], items[501], items[900] = {"n": 0}, {}, {}
    value = batching(items, "collect_errors").finish().value
    errors = {index: each["error"]["type"] for index, each in enumerate(value) if each["status"] == "error"}
    assert errors == {500: "execution_error", 501: "flow_execution_error", 900: "flow_execution_error"}
    assert all(
        each == {"status": "ok", "value": 1 / (n + 1)} for n, each in enumerate(value) if n not in errors
    )


def test_a_million_items_cost_a_few_bytes_each_up_front():
    flow = only(Map("m", echo, {"value": ref.item}, over=range(1_000_000)))
    tracemalloc.start()
    try:
        driver = Driver(flow)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert inputs(driver.running) == list(range(8))
    assert peak < 12_000_000
