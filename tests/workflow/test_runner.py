"""A Runner in this process, on every saver."""

import contextlib
import math
import operator
import sys
import threading

import pytest

import jido_actors as jido
from jido_actors.errors import (
    AsyncTimeoutError,
    ConfigurationError,
    InvalidInputError,
    NoCheckpointError,
    NoSaverError,
    RunConflictError,
)
from jido_actors.flow import Flow, Step, ref
from jido_actors.workflow import Completed, Interrupted, MemorySaver, Runner, interrupt, receive, sleep
from jido_actors.workflow._runner import dispatcher
from jido_actors.workflow.savers._watching import Watcher
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause
from tests.workflow.driver import fails, line, logs

LOG = {"log": operator.add}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(dispatcher, "PATIENCE", 0.0)


def waits(state):
    pause(state["gate"], state.get("label", ""))


def gated(saver, **options):
    first = ("first", logs("first"), {"compensate": logs("undone")})
    return line(first, waits, channels=LOG).compile(saver=saver, **options)


def test_queued_runs_start_in_order_and_give_what_invoke_would(saver):
    started = []
    workflow = line(("a", logs("a")), ("b", logs("b")), channels=LOG).compile(saver=saver)
    run_ids = [workflow.enqueue({"n": n}, labels={"n": str(n)}) for n in range(5)]
    assert [(run.status, run.node) for run in saver.runs()] == [("queued", "a")] * 5
    with Runner([workflow], queues={"default": 1}, context=lambda run: started.append(run.labels["n"])):
        results = [workflow.result(run_id, PATIENCE) for run_id in run_ids]
    assert results == [Completed({"n": n, "log": ["a", "b"]}, run_ids[n], 2) for n in range(5)]
    assert started == list("01234")


def test_result_waits_through_timers_and_signals_but_not_for_an_answer(saver):
    steps = [("nap", lambda state: sleep(0.01)), ("hear", lambda state: {"heard": receive("go")})]
    workflow = line(*steps, ("ask", lambda state: {"ok": interrupt("Ok?")})).compile(saver=saver)
    with Runner([workflow]):
        run_id = workflow.enqueue({}, delay=0.01)
        eventually(lambda: [each.kind for each in saver.get(run_id).pending] == ["signal"])
        late = workflow.result(run_id, timeout=0.01)
        assert isinstance(late.error, AsyncTimeoutError) and "it is paused" in late.error.message
        saver.signal(run_id, "go", 7)
        asked = workflow.result(run_id, PATIENCE)
        assert isinstance(asked, Interrupted) and (asked.value, asked.state) == ("Ok?", {"heard": 7})
        assert workflow.resume(run_id, True) == workflow.result(run_id, 0)


def test_result_of_a_failed_an_unknown_and_a_foreign_run(saver, caplog):
    workflow = line(fails).compile(saver=saver)
    with Runner([workflow]):
        assert workflow.result(workflow.enqueue({}, run_id="r"), PATIENCE).error.raised(ValueError)
    assert "run r of line failed" in caplog.text
    assert isinstance(workflow.result("nobody").error, NoCheckpointError)
    with pytest.raises(RunConflictError, match="belongs to the graph 'line'"):
        line(fails, name="other").compile(saver=saver).result("r")


def test_a_delayed_run_lets_later_ones_by(saver):
    workflow = line(("a", lambda state: None)).compile(saver=saver)
    delayed = workflow.enqueue({}, delay=3600)
    with Runner([workflow]):
        assert workflow.result(workflow.enqueue({}), PATIENCE)
    assert (
        saver.get(delayed).status == "queued" and saver.get(delayed).wake_at > saver.get(delayed).updated_at
    )


def test_a_queue_has_one_limit_for_all_runners(store, gate):
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            workflow = gated(stack.enter_context(store()))
            stack.enter_context(Runner([workflow], queues={"default": 2, "other": 1}))
        for label in "abc":
            workflow.enqueue({"gate": gate.path, "label": label}, run_id=label)
        workflow.enqueue({"gate": gate.path, "label": "d"}, queue="other")
        visitors = gate.arrivals(3)
        assert sorted(visitors) == ["a", "b", "d"] and workflow.saver.get("c").status == "queued"
        visitors["a"].release()
        for visitor in [gate.arrival(), *visitors.values()]:
            visitor.release()
        assert workflow.result("c", PATIENCE)


def test_a_lost_notification_only_delays_a_run(saver, monkeypatch):
    monkeypatch.setattr(Watcher, "ring", lambda self, run_ids: None)
    seams.set_longest_wait_of_runners(monkeypatch, 10 * PATIENCE)
    monkeypatch.setattr(
        "jido_actors.workflow.savers._sqlite_lookout.SqliteLookout.may_have_changed", lambda self: False
    )
    workflow = line(("hear", lambda state: {"heard": receive("go")})).compile(saver=saver)
    with Runner([workflow]):
        run_id = workflow.enqueue({})
        eventually(lambda: saver.get(run_id).status == "paused")
        saver.signal(run_id, "go", 1)
        assert workflow.result(run_id, PATIENCE).state == {"heard": 1}


def test_stop_leaves_a_run_for_others_and_does_not_count(saver, gate):
    workflow = gated(saver)
    run_id = workflow.enqueue({"gate": gate.path})
    for _ in range(2):
        runner = Runner([workflow], max_recoveries=0).start()
        visitor = gate.arrival()
        runner.stop(0.01)
        assert not is_alive(visitor.pid)
        assert (saver.get(run_id).status, saver.get(run_id).holder) == ("running", None)
    with Runner([workflow], max_recoveries=0):
        gate.arrival().release()
    assert workflow.result(run_id, 0).state["log"] == ["first"]


def test_a_drain_lets_runs_finish_and_takes_no_more(saver, gate):
    workflow = gated(saver)
    first, second = (workflow.enqueue({"gate": gate.path}) for _ in range(2))
    runner = Runner([workflow], queues={"default": 1}).start()
    visitor, stopping = gate.arrival(), threading.Thread(target=runner.stop, args=(None,))
    stopping.start()
    eventually(lambda: seams.is_stopping(runner))
    visitor.release()
    stopping.join()
    assert [saver.get(each).status for each in (first, second)] == ["completed", "queued"]


def test_an_exception_in_the_block_kills_the_runs(gate):
    workflow = gated(MemorySaver())
    with pytest.raises(KeyboardInterrupt), Runner([workflow]) as runner:
        workflow.enqueue({"gate": gate.path})
        visitor = gate.arrival()
        raise KeyboardInterrupt
    assert not is_alive(visitor.pid) and repr(runner) == "<Runner of line on default (8): stopped>"
    with pytest.raises(ConfigurationError, match="only once"):
        runner.start()


def test_a_stopped_supervisor_leaves_the_runs_to_others(gate, impatient):
    saver, supervisor = MemorySaver(), jido.Supervisor()
    workflow = gated(saver, supervisor=supervisor)
    with Runner([workflow], max_recoveries=0):
        run_id = workflow.enqueue({"gate": gate.path})
        gate.arrival()
        supervisor.stop()
        eventually(lambda: "supervisor of its graph 'line' has stopped" in (saver.get(run_id).stuck or ""))
    with Runner([gated(saver)], max_recoveries=0):
        gate.arrival().release()
    assert workflow.result(run_id, 0)


def cancel_the_handle(workflow, gate):
    handle = workflow.invoke_async({"gate": gate.path}, run_id="r")
    gate.arrival()
    jido.cancel(handle)


def close_the_stream(workflow, gate):
    with workflow.stream_events({"gate": gate.path}, run_id="r"):
        gate.arrival()


def reach_the_default_timeout(workflow, gate):
    handle = workflow.invoke_async({"gate": gate.path}, run_id="r")
    gate.arrival()
    seams.pass_run_timeout(handle, 60.0)
    assert jido.wait(handle, PATIENCE).error.type == "run_timeout"


@pytest.mark.parametrize("end", [cancel_the_handle, close_the_stream, reach_the_default_timeout])
def test_a_run_that_its_caller_ended_waits_for_recover(saver, gate, end):
    workflow, marker = gated(saver), line(("a", lambda state: None), name="marker").compile(saver=saver)
    end(workflow, gate)
    assert saver.history("r", detailed=True)[-1].kind == "suspend"
    with Runner([workflow, marker]):
        assert marker.result(marker.enqueue({}), PATIENCE)  # A run to recover would have been taken first.
        assert "waits for recover" in saver.get("r").stuck
        recovery = workflow.recover_events("r") if end is close_the_stream else workflow.recover_async("r")
        gate.arrival().release()
        assert workflow.result("r", PATIENCE).state["log"] == ["first"]
        if end is close_the_stream:
            assert [event.name for event in recovery][::3] == [
                f"jido.workflow.run.{each}" for each in ("resumed", "completed")
            ]
        else:
            assert jido.wait(recovery, PATIENCE).state["log"] == ["first"]


def test_undos_that_ran_out_of_time_wait_for_recover(gate):
    workflow = line(("a", lambda state: None, {"compensate": waits}), fails).compile(saver=MemorySaver())
    handle = workflow.invoke_async({"gate": gate.path}, run_id="r", run_timeout=PATIENCE)
    gate.arrival()
    seams.pass_run_timeout(handle, PATIENCE)
    assert jido.wait(handle, PATIENCE).compensation_errors
    assert "waits for recover" in workflow.saver.get("r").stuck


def test_the_context_is_a_mapping_or_a_function_that_may_fail_for_a_while(saver, caplog, monkeypatch):
    seams.retry_runs_at_once(monkeypatch)
    workflow = line(("a", lambda state, context: {"key": context["key"]})).compile(saver=saver)
    with Runner([workflow], context={"key": "k"}):
        assert workflow.result(workflow.enqueue({}), PATIENCE).state == {"key": "k"}
    reasons = []

    def vault(run):
        reasons.append(run.stuck)
        return {"key": run.labels["tenant"]} if len(reasons) > 2 else 1 / 0

    with Runner([workflow], context=vault):
        assert workflow.result(workflow.enqueue({}, labels={"tenant": "t"}), PATIENCE).state == {"key": "t"}
    assert reasons[0] is None and "context function failed" in reasons[1]
    assert caplog.text.count("is stuck") == 1


def version(number, saver, node="a", **options):
    steps = ("hear", lambda state: receive("go")), (node, lambda state: {"by": number})
    return line(*steps, version=number).compile(saver=saver, **options)


def test_old_and_new_versions_share_a_store(saver):
    old, new = version(1, saver), version(2, saver)
    migrating = version(3, saver, migrate=lambda version, state: state | {"from": version})
    with Runner([new]):
        with Runner([old]):
            run_ids = [each.enqueue({}) for each in (old, new, old, migrating)]
            for run_id in run_ids[:2]:
                saver.signal(run_id, "go")
            assert [new.result(each, PATIENCE).state for each in run_ids[:2]] == [{"by": 1}, {"by": 2}]
        for run_id in run_ids[2:]:
            saver.signal(run_id, "go")
        assert saver.get(run_ids[3]).status == "queued"
        with Runner([migrating]):
            assert [new.result(each, PATIENCE).state for each in run_ids[2:]] == [
                {"by": 3, "from": 1},
                {"by": 3},
            ]


def test_it_says_once_why_it_cannot_run_a_run(saver, impatient, caplog):
    ours = version(2, saver)
    reasons = {
        version(1, saver).enqueue({}): "it has version 2 of the graph 'line', and no migrate from version 1",
        version(3, saver).enqueue({}): "no migrate from version 3",
        line(fails, name="other").compile(saver=saver).enqueue({}): "it has no graph 'other'",
        ours.enqueue({}, queue="typo"): "it does not serve the queue 'typo'",
        version(2, saver, node="b").enqueue({}): "a graph with other nodes or edges",
    }
    for _ in range(2):
        with Runner([ours]):
            eventually(lambda: len(saver.runs("queued", stuck=True)) == len(reasons))
            saver.signal(run_id := ours.enqueue({}), "go")
            assert ours.result(run_id, PATIENCE)
    for run_id, reason in reasons.items():
        assert reason in saver.get(run_id).stuck and caplog.text.count(f"run {run_id} is stuck") == 1


def test_runs_that_wait_behind_another_runner_are_not_stuck(saver, gate, impatient):
    theirs, ours = gated(saver), line(("a", lambda state: None), name="ours").compile(saver=saver)
    for _ in range(2):
        theirs.enqueue({"gate": gate.path}, queue="theirs")
    with Runner([theirs], queues={"theirs": 1}):
        visitor = gate.arrival()
        with Runner([ours]):
            assert ours.result(ours.enqueue({}), PATIENCE)
        assert saver.runs(stuck=True) == []
        visitor.release()
        gate.arrival().release()


def test_it_rides_out_an_outage_that_outlasts_the_savers_patience(
    postgres_store, postgres_server, caplog, monkeypatch
):
    with postgres_store() as saver:
        workflow = version(1, saver)
        run_id = workflow.enqueue({})
        with Runner([workflow]):
            eventually(lambda: saver.get(run_id).status == "paused")
            with monkeypatch.context() as patch:
                seams.set_patience_for_an_outage(patch, saver, 0.1)
                postgres_server.stop()
                eventually(lambda: "will keep trying" in caplog.text)
            postgres_server.start()
            saver.signal(run_id, "go")
            assert workflow.result(run_id, PATIENCE)
            eventually(lambda: "can take runs again" in caplog.text)
    assert caplog.text.count("will keep trying") == 1


def test_invoke_takes_labels(saver):
    workflow = line(("a", lambda state: None)).compile(saver=saver)
    workflow.invoke({}, run_id="a", labels={"k": "v"})
    jido.wait(workflow.invoke_async({}, run_id="b", labels={"k": "v"}), PATIENCE)
    list(workflow.stream_events({}, run_id="c", labels={"k": "v"}))
    assert isinstance(workflow.invoke({}, labels={"k": 1}).error, ConfigurationError)
    assert [run.run_id for run in saver.runs(labels={"k": "v"})] == ["a", "b", "c"] and len(saver.runs()) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": {"n": 1}}, "the label 'n'"),
        ({"labels": ["a"]}, "labels must be a mapping"),
        ({"queue": ""}, "a queue's name"),
        ({"run_id": "a\n"}, "a run id"),
        *[({"delay": each}, "delay must be") for each in (-1, "1", None, float("nan"), float("inf"))],
        ({"state": {"x": object()}}, "state"),
        ({"state": 3}, "state"),
    ],
)
def test_a_bad_enqueue_stores_nothing(options, cause):
    saver = MemorySaver()
    with pytest.raises((ConfigurationError, InvalidInputError), match=cause):
        line(fails).compile(saver=saver).enqueue(**{"state": {}, **options})
    assert saver.runs() == []


def test_bad_signals_and_a_taken_id_change_nothing(saver):
    workflow = version(1, saver)
    workflow.enqueue({"n": 1}, run_id="r")
    with pytest.raises(RunConflictError, match="already exists"):
        workflow.enqueue({"n": 2}, run_id="r")
    for name, value in [("", None), (3, None), ("go", object())]:
        with pytest.raises((ConfigurationError, InvalidInputError)):
            saver.signal("r", name, value)
    saver.signal("r", "go", {"heard": True})
    with Runner([workflow]):
        assert workflow.result("r", PATIENCE).state == {"n": 1, "heard": True, "by": 1}


def test_a_bad_runner_is_refused(sqlite_store):
    workflow = version(1, saver := MemorySaver())
    for workflows, options, cause in [
        (workflow, {}, r"a list, such as \[workflow\]"),
        ([], {}, "at least one"),
        ([line(fails)], {}, "graph.compile"),
        ([workflow, version(1, saver)], {}, "two workflows are called 'line'"),
        ([workflow, version(2, MemorySaver())], {}, "one store"),
        ([workflow], {"queues": ["a"]}, "names to limits"),
        ([workflow], {"queues": {"a": 0}}, "the limit of the queue 'a'"),
        ([workflow], {"context": 3}, "context must be"),
        ([workflow], {"max_recoveries": -1}, "max_recoveries"),
        ([workflow], {"schedules": ["* * * * *"]}, "must be Schedules"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            Runner(workflows, **options)
    assert "not started" in repr(Runner([version(1, sqlite_store()), version(2, sqlite_store())]))
    unsaved = version(1, None)
    for call in (
        lambda name: Runner([unsaved]),
        lambda name: unsaved.enqueue({}),
        unsaved.result,
        unsaved.follow,
    ):
        with pytest.raises(NoSaverError):
            call("r")
    assert isinstance(unsaved.invoke({}, labels={"a": "b"}).error, NoSaverError)


@pytest.mark.skipif(sys.platform != "linux", reason="it takes inotify")
def test_another_savers_commit_wakes_a_runner_on_sqlite_with_no_polling(sqlite_store, monkeypatch):
    monkeypatch.setattr(
        "jido_actors.workflow.savers._sqlite_lookout.SqliteLookout.may_have_changed", lambda self: False
    )
    monkeypatch.setattr("jido_actors.workflow.savers._watching.PATROL", math.inf)
    seams.set_longest_wait_of_runners(monkeypatch, 10 * PATIENCE)
    with sqlite_store() as ours, sqlite_store() as theirs, Runner([version(1, ours)]):
        eventually(lambda: "jido-listen" in [each.name for each in threading.enumerate()])
        run_id = version(1, theirs).enqueue({})
        eventually(lambda: theirs.get(run_id).status == "paused")
        theirs.signal(run_id, "go")
        eventually(lambda: theirs.get(run_id).status == "completed")


def test_a_stop_that_comes_while_a_run_is_opened_leaves_it_uncounted(gate):
    workflow = gated(saver := MemorySaver())
    workflow.enqueue({"gate": gate.path}, run_id="r")
    opening = threading.Event()

    def context(run):
        opening.set()
        eventually(lambda: seams.has_killed_its_runs(runner))

    runner = Runner([workflow], context=context)
    runner.start()
    assert opening.wait(PATIENCE)
    runner.stop()
    assert saver.read("r").standing.left_for == "runner" and len(saver.history("r")) == 1


def test_a_run_whose_node_has_a_stopped_supervisor_is_not_taken_again_and_again(impatient):
    saver, box = MemorySaver(), jido.InProcessSupervisor()
    workflow = line(("a", logs("a"), {"supervisor": box})).compile(saver=saver)
    box.stop()
    with Runner([workflow]):
        run_id = workflow.enqueue({})
        eventually(lambda: "has stopped" in (saver.get(run_id).stuck or ""))
    assert saver.require(run_id).length == 1


def test_a_run_that_meets_a_stopped_supervisor_inside_a_flow_lets_others_by():
    saver, box = MemorySaver(), jido.InProcessSupervisor()
    flow = Flow("f", [Step("s", jido.Instruction(lambda: 1, supervisor=box))], output=ref.result["s"])
    blocked = line(("a", flow), name="blocked").compile(saver=saver)
    other = line(("a", logs("a"))).compile(saver=saver)
    box.stop()
    first, second = blocked.enqueue({}), other.enqueue({})
    with Runner([blocked, other], queues={"default": 1}):
        assert other.result(second, PATIENCE)
    assert saver.get(first).status == "running"
