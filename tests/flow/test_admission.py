"""What a Flow must not start: anything, if a target is bad, and anything new once work has failed."""

import contextlib
import os
import signal
import sys
import time
import weakref

import psutil
import pytest

import jido_actors as jido
from jido_actors import errors
from jido_actors._machine import Batch
from jido_actors.flow import Case, Choice, Dispatch, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.flow.actions import echo, fail, only
from tests.flow.driver import Driver
from tests.support import eventually

GOOD = "colorsys:rgb_to_hsv"
RED = {"r": 1, "g": 0, "b": 0}
AFTER = {"after": ["first"]}
USES = {
    "step": lambda text: Step("bad", text, **AFTER),
    "instruction": lambda text: Step("bad", jido.Instruction(text, {"a": 1}), **AFTER),
    "case never taken": lambda text: Choice("bad", [Case("a", text, when=False), Case("b", dict)], **AFTER),
    "empty map": lambda text: Map("bad", text, over=[], **AFTER),
    "collecting map": lambda text: Map("bad", text, over=[1], on_error="collect_errors", **AFTER),
    "reduce": lambda text: Reduce("bad", text, over=[1], initial=0, **AFTER),
    "iterate": lambda text: Iterate("bad", text, initial=0, until=False, max_iterations=1, **AFTER),
    "decision": lambda text: Dispatch("bad", text, expander=echo, **AFTER),
    "expander": lambda text: Dispatch("bad", dict, expander=text, **AFTER),
}


def after_an_effect(path, component):
    first = Step("first", lambda: path.touch())
    return Flow("f", [first, component], output=ref.result[component.name])


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("text", ["no_such_module:f", "colorsys:no_such_name", "colorsys:ONE_THIRD"])
def test_a_bad_import_string_is_found_before_the_first_step(supervisor, tmp_path, use, text):
    error = jido.run(after_an_effect(tmp_path / "ran", USES[use](text))).error
    assert type(error) is errors.ConfigurationError and "phase" not in error.details
    assert error.details.items() >= {"node": "bad", "target": text}.items()
    assert error.details["node_path"] == ["bad"] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("use", "advice"), [("step", "use a Subflow"), ("expander", "return Continue")])
def test_so_is_one_that_names_a_flow_and_the_host_imports_nothing(processes, tmp_path, use, advice):
    flow = after_an_effect(tmp_path / "ran", USES[use]("tests.flow.plugin:filled"))
    error = jido.run(flow, supervisor=processes).error
    assert type(error) is errors.ConfigurationError and advice in error.message
    assert not (tmp_path / "ran").exists() and "tests.flow.plugin" not in sys.modules


def test_a_subflows_import_string_stops_a_step_wise_start(supervisor, tmp_path):
    inner = Flow("inner", [Step("good", GOOD, RED), Step("bad", "no_such_module:f")], output=0)
    flow = after_an_effect(tmp_path / "ran", Subflow("sub", inner, **AFTER))
    with pytest.raises(errors.ConfigurationError) as caught:
        jido.start(flow)
    assert caught.value.details["node_path"] == jido.run(flow).error.details["node_path"] == ["sub", "bad"]
    assert not (tmp_path / "ran").exists()


def test_checks_are_no_work_make_no_events_and_keep_the_input(supervisor, events):
    def names_of(action):
        events.clear()
        flow = Flow("f", [Step("a", action, ref.input)], output=ref.result["a"], input_schema=dict[str, int])
        assert jido.run(flow, RED) == jido.Ok((0, 1, 1))
        names = [event.name for event in events]
        execution = jido.start(flow, RED)
        assert [work.path for work in execution.ready()] == [("a",)]
        assert execution.continue_().result() == jido.Ok((0, 1, 1))
        return names

    assert names_of(GOOD) == names_of(lambda r, g, b: (0, 1, 1)) != []


def test_each_string_is_checked_once_and_a_flow_with_none_makes_no_call_for_it():
    twice = only(Step("s", GOOD, RED))
    driver = Driver(Flow("f", [Subflow("a", twice), Subflow("b", twice), Step("c", GOOD, RED)], output=0))
    assert [call.target.name for call in driver.running] == [GOOD]
    driver.answer()
    assert [call.target for call in driver.running] == [GOOD] * 3
    assert [call.target for call in Driver(only(Step("s", echo, {"value": 1}))).calls] == [echo]


def mapping(**options):
    return Map("map", echo, {"value": ref.item}, over=range(2000), **options)


@pytest.mark.parametrize("on_error", ["fail_fast", "collect_errors"])
def test_the_calls_of_a_run_share_a_group_that_only_a_collected_error_leaves_going(on_error):
    flow = Flow("f", [mapping(on_error=on_error), Step("s", echo, {"value": 1})], output=0, input_schema=dict)
    first, second = Driver(flow, quick=True), Driver(flow)
    first.finish()
    [group] = {call.group for call in first.calls}
    assert 0 < group < 2**63 and group != second.calls[0].group
    assert {type(call) is Batch for call in first.calls} == {True, False}
    for call in first.calls:
        is_item = call.key[1] is not None
        assert call.stops_group == (on_error == "fail_fast" or not is_item)


def with_batches_running(*others):
    driver = Driver(Flow("f", [*others, mapping()], output=ref.result["map"]), quick=True)
    while not all(type(call) is Batch for call in driver.running[len(others) :]) or len(driver.running) < 8:
        driver.answer(len(others))
    return driver


def test_a_batch_that_comes_back_empty_holds_admission_until_the_failure_arrives():
    driver = with_batches_running(Step("fails", fail))
    admitted = len(driver.calls)
    driver.answer(1, at_most=0)
    while len(driver.running) > 1:
        driver.answer(1, at_most=1)
    assert driver.finish().error.details["node"] == "fails" and len(driver.calls) == admitted


def test_if_no_failure_arrives_the_flow_goes_on():
    driver = with_batches_running()
    for _ in range(20):
        driver.answer(at_most=0)
    assert driver.finish() == jido.Ok(list(range(2000)))


def enter_in(ledger, line):
    descriptor = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def fails_once(ledger, item, failing):
    enter_in(ledger, item)
    if item != failing:
        return item
    error = errors.ActionExecutionError("this one")
    # A worker drops the error once it has answered. An entry made here and now would come too soon: the
    # system may suspend this worker before the item has returned, while the others rightly go on.
    weakref.finalize(error, enter_in, ledger, "failed")
    return jido.Err(error)


def test_after_an_item_of_a_quick_map_fails_only_those_already_running_go_on(tmp_path):
    params = {"ledger": ref.input["ledger"], "item": ref.item, "failing": ref.input["failing"]}
    flow = only(Map("map", fails_once, params, over=range(20_000)))
    with jido.Supervisor(4) as supervisor:
        for failing in range(5000, 15_000, 1000):
            ledger = tmp_path / str(failing)
            input = {"ledger": str(ledger), "failing": failing}
            result = jido.run(flow, input, supervisor=supervisor, max_concurrency=4)
            assert result.error.details["item_index"] == failing
            eventually(lambda ledger=ledger: "failed" in ledger.read_text())
            entries = ledger.read_text().split()
            # Each slot may hold an item, and may be given one more before the host reads the failure.
            assert len(entries[entries.index("failed") + 1 :]) <= 2 * 4


def crashes_once(folder, item, failing, pause, number):
    """Enters only the items that start after the crash."""
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        if psutil.Process(int(os.readlink(f"{folder}/pid"))).status() == psutil.STATUS_ZOMBIE:
            enter_in(f"{folder}/late", item)
    if pause:
        time.sleep(pause)
    if item == failing:
        os.symlink(str(os.getpid()), f"{folder}/pid")
        os.kill(os.getppid(), signal.SIGSTOP)  # So the report of the death is held up.
        signal.raise_signal(number) if number else os._exit(3)


@pytest.mark.parametrize("number", [0, signal.SIGKILL], ids=["exit", "signal"])
@pytest.mark.parametrize(("failing", "pause"), [(3000, 0), (50, 0.001)], ids=["batches", "single calls"])
def test_so_it_is_after_an_item_crashes_its_worker(tmp_path, failing, pause, number):
    params = {"folder": ref.input["folder"], "failing": failing, "pause": pause, "number": int(number)}
    flow = only(Map("map", crashes_once, params | {"item": ref.item}, over=range(20_000)))
    with jido.Supervisor(4) as supervisor:
        for run in range(5):  # More crashes than there are seats.
            (folder := tmp_path / str(run)).mkdir()
            (folder / "late").touch()
            error = jido.run(flow, {"folder": str(folder)}, supervisor=supervisor, max_concurrency=4).error
            assert (error.details["item_index"], error.details["reason"]) == (failing, "worker_exit")
            assert len((folder / "late").read_text().split()) <= 2 * 4


def exits_at(item, fatal):
    return os._exit(3) if item == fatal else item


def test_a_crash_stops_neither_a_collecting_map_nor_another_flow():
    def crashing(fatal, **options):
        return only(Map("map", exits_at, {"item": ref.item, "fatal": fatal}, over=range(5000), **options))

    with jido.Supervisor(4) as supervisor, supervisor.as_default():
        sound = jido.run_async(crashing(None))
        collected = jido.run_async(crashing(500, on_error="collect_errors"))
        assert jido.run(crashing(500)).error.details["item_index"] == 500
        assert jido.wait(sound, None) == jido.Ok(list(range(5000)))
        statuses = [each["status"] for each in jido.wait(collected, None).unwrap()]
        assert statuses == ["ok"] * 500 + ["error"] + ["ok"] * 4499


def test_nor_does_a_death_between_calls_stop_the_flow_that_the_worker_last_served():
    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(pid))

    with jido.Supervisor(2) as supervisor:
        elsewhere = jido.Instruction(kill, supervisor=jido.InProcessSupervisor())
        steps = [Step("pid", os.getpid), Step("kill", elsewhere, {"pid": ref.result["pid"]})]
        flow = Flow("f", [*steps, mapping(after=["kill"])], output=ref.result["map"])
        assert jido.run(flow, supervisor=supervisor) == jido.Ok(list(range(2000)))
