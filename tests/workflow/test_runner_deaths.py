"""Runners in processes that die."""

import contextlib
import os
import signal
import subprocess

import pytest

import jido_actors as jido
from jido_actors._machine import Call
from jido_actors.workflow import Runner, receive
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause, start_script
from tests.workflow import chaos
from tests.workflow.driver import Driver, line, logs
from tests.workflow.processes import await_word, process
from tests.workflow.test_runner import LOG, gated
from tests.workflow.test_saver_queues import take


def serve(make, store, options):
    with store() as saver, Runner([make(saver)], **options):
        await_word()


def test_a_dead_holder_frees_its_slot(durable_store, gate):
    options = {"queues": {"default": 1}}
    with durable_store() as saver:
        workflow = gated(saver)
        for label in "ab":
            workflow.enqueue({"gate": gate.path, "label": label}, run_id=label)
        with process(serve, gated, durable_store, options) as host:
            assert gate.arrival().label == "a"
            with Runner([workflow], **options):
                host.kill()
                for label in "ab":
                    visitor = gate.arrival()
                    visitor.release()
                    assert visitor.label == label
    assert [workflow.result(each, 0).state["log"] for each in "ab"] == [["first"]] * 2
    saver.close()


def strikes(state, context):
    pause(state["gate"], state["label"])
    if state["label"] == "poison" and context["host"]:
        os.kill(context["host"], signal.SIGKILL)


def deadly(saver):
    return line(("first", logs("first"), {"compensate": logs("undone")}), strikes, channels=LOG).compile(
        saver=saver
    )


def serve_deadly(store):
    serve(deadly, store, {"max_recoveries": 2, "context": {"host": os.getpid()}})


def test_a_run_that_kills_its_host_is_set_aside_and_the_others_go_on(durable_store, gate):
    with durable_store() as saver:
        workflow = deadly(saver)
        for label in ("poison", "neighbour"):
            workflow.enqueue({"gate": gate.path, "label": label}, run_id=label)
        for _ in range(2):
            with process(serve_deadly, durable_store) as host:
                gate.arrivals(2)["poison"].release()
                assert host.wait(PATIENCE) == -signal.SIGKILL
        workflow.enqueue({"gate": gate.path, "label": "later"}, run_id="later")
        with process(serve_deadly, durable_store) as host:
            label = None
            while label != "poison":  # Each of the two has its last try alone.
                visitor = gate.arrival()
                label = visitor.label
                assert [run.run_id for run in saver.runs() if run.holder] == [label]
                visitor.release()
            assert host.wait(PATIENCE) == -signal.SIGKILL
        with Runner([workflow], max_recoveries=2, context={"host": None}):
            for _ in [each for each in ("neighbour", "later") if saver.get(each).status != "completed"]:
                gate.arrival().release()
            assert workflow.result("neighbour", PATIENCE) and workflow.result("later", PATIENCE)
            aside = workflow.result("poison", PATIENCE)
        assert (aside.error.details["reason"], aside.in_doubt) == ("max_recoveries", ["strikes"])
        assert aside.state["log"] == ["first"] and saver.get("poison").status == "failed"
        handle = workflow.recover_async("poison", context={"host": None})
        gate.arrival().release()
        assert jido.wait(handle, PATIENCE).state["log"] == ["first"]


SCRIPT = """
    import signal, sys
    from jido_actors.workflow import Runner, SqliteSaver
    from tests.workflow.test_runner import gated

    runner = Runner([gated(SqliteSaver("runs.db"))])
    signal.signal(signal.SIGTERM, lambda *_: (runner.stop(), sys.exit(0)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.argv[1] == "exit":
        runner.start()
        input()
    else:
        with runner:
            input()
"""


@pytest.mark.parametrize("ending", ["exit", "SIGINT", "SIGTERM"])
def test_a_process_that_ends_in_good_order_leaves_its_runs_uncounted(tmp_path, sqlite_store, gate, ending):
    with sqlite_store() as saver:
        workflow = gated(saver)
        run_id = workflow.enqueue({"gate": gate.path})
        with start_script(tmp_path, SCRIPT, ending, stdin=subprocess.PIPE) as host:
            visitor = gate.arrival()
            if ending != "exit":
                host.send_signal(getattr(signal, ending))
                eventually(lambda: not is_alive(visitor.pid))
            _, errors = host.communicate("\n", PATIENCE)
        assert errors.splitlines()[-1:] == ["KeyboardInterrupt"] * (ending == "SIGINT")
        with Runner([workflow], max_recoveries=0):
            gate.arrival().release()
        assert workflow.result(run_id, 0)


def test_runners_that_are_killed_at_random_lose_and_repeat_nothing(durable_store, tmp_path):
    report = chaos.trial(durable_store, tmp_path / "ledger", runs=60, kills=3, seed=1)
    assert report.kills == 3


def test_so_do_runners_that_are_stopped_at_random(memory_store, tmp_path):
    assert (
        chaos.trial(memory_store, tmp_path / "ledger", runs=60, kills=3, seed=1, host=chaos.in_thread).kills
        == 3
    )


def test_a_node_that_had_its_signal_when_its_host_died_is_in_doubt_and_gets_it_again(saver):
    heard, undone = [], []

    def hear(state):
        heard.append(receive("go"))

    def undo(state, context):
        undone.append(context.outcome)

    workflow = line(("hear", hear, {"compensate": undo})).compile(saver=saver)
    drivers = [Driver(workflow, run_id=run_id) for run_id in ("goes on", "is aborted")]
    for driver in drivers:
        driver.invoke({})
        saver.signal(driver.run_id, "go", driver.run_id)
    for driver, taken in zip(drivers, take(saver).taken, strict=True):
        with contextlib.closing(seams.launcher_of(workflow).opener(driver.run_id).taken(taken)) as machine:
            assert any(isinstance(each, Call) for each in machine.start(False))
    assert drivers[0].recover() and heard == ["goes on"]
    assert drivers[1].abort().in_doubt == ["hear"] and undone == ["unknown"]
