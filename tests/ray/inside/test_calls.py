import contextlib
import gc
import logging
import os
import queue
import sys
import threading

import numpy
import pytest

import jido_actors as jido
from jido_actors import errors
from jido_actors.flow import Flow, Map, ref
from tests import seams
from tests.ray.inside.actions import on_each_node, pause_here, result_of
from tests.support import PATIENCE, eventually, is_alive, pause

pytestmark = pytest.mark.usefixtures("supervisor")


def test_a_cancel_returns_once_the_worker_is_dead_on_either_node(gate):
    handles, visitors = on_each_node(gate, pause_here)
    for handle in handles:
        jido.cancel(handle)
    assert not any(is_alive(visitor.pid) for visitor in visitors.values())


def test_a_crash_fails_one_call_and_is_counted(supervisor):
    before = supervisor.stats().crashed
    error = jido.run(lambda: os._exit(7)).error
    assert (error.details["reason"], error.details["exit_code"]) == ("worker_exit", 7)
    assert supervisor.stats().crashed == before + 1


def test_no_pickle_of_an_action_is_opened_by_the_driver_or_the_actor(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    def fail():
        raise ValueError(Trap())

    assert "Trap" in jido.run(lambda: Trap()).error.message
    assert jido.run(fail).error.raised(ValueError)
    assert jido.run(lambda: "ray" in sys.modules) == jido.Ok(False)
    assert not list(tmp_path.iterdir())


def test_the_directory_and_environment_are_the_nodes_own(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVERS_SECRET", "hunter2")
    monkeypatch.chdir(tmp_path)
    directory, names = jido.run(lambda: (os.getcwd(), set(os.environ))).unwrap()
    assert directory != str(tmp_path)
    assert "NODE_NAME" in names and "DRIVERS_SECRET" not in names


def test_the_drivers_import_path_comes_after_the_nodes(tmp_path, monkeypatch):
    (tmp_path / "on_a_shared_disk.py").write_text("import sys\ndef path(): return sys.path")
    monkeypatch.syspath_prepend(tmp_path)
    assert jido.run("on_a_shared_disk:path").unwrap()[-1] == str(tmp_path)


def test_large_arrays_go_there_and_back():
    array = numpy.arange(3_000_000)
    doubled = jido.run(lambda array: array * 2, {"array": array}).unwrap()
    assert (doubled == array * 2).all() and doubled.flags.writeable


def test_a_node_forgets_the_code_that_the_driver_has_dropped(supervisor):
    def known():
        return seams.definitions_known_to_nodes(supervisor)

    def run_one(number):
        text = str(number) * 100_000
        assert jido.run(lambda: len(text)) == jido.Ok(len(text))

    before = known()
    for number in range(50):
        run_one(number)
        gc.collect(0)
    assert known() < before + 25


def test_what_is_printed_reaches_the_drivers_streams(capfd):
    def speak():
        print("out" * 100_000)
        print("err", file=sys.stderr)

    assert jido.run(speak)
    heard = ["", ""]

    def has_heard_all():
        heard[:] = [old + new for old, new in zip(heard, capfd.readouterr(), strict=True)]
        return heard == ["out" * 100_000 + "\n", "err\n"]

    eventually(has_heard_all)


def test_a_stuck_log_handler_holds_the_worker_back_and_loses_nothing(gate, tmp_path):
    records, may_go_on = [], threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: (records.append(record.getMessage()), may_go_on.wait(PATIENCE))

    def chatter(path):
        for number in range(500):
            logging.getLogger("chatter").warning("%d %s", number, "x" * 10_000)
        pause(path)

    with contextlib.ExitStack() as undo:
        logging.getLogger("chatter").addHandler(handler)
        undo.callback(logging.getLogger("chatter").removeHandler, handler)
        undo.callback(may_go_on.set)
        handle = jido.run_async(chatter, {"path": gate.path})
        eventually(lambda: records)
        assert all(
            jido.run(lambda: 1) for _ in range(200)
        )  # Other calls go on, for far longer than it needs.
        assert not gate.is_anyone_waiting()
        may_go_on.set()
        gate.arrival().release()
        assert result_of(handle)
    assert [int(record.split()[0]) for record in records] == list(range(500))


def test_more_progress_than_may_be_under_way_arrives_in_order():
    def count(context: jido.Context):
        for number in range(5000):
            context.emit(number)

    mailbox = queue.Queue()
    assert result_of(jido.run_async(count, reply_to=mailbox))
    assert [mailbox.get_nowait().value for _ in range(5000)] == list(range(5000))


def test_a_map_is_shared_between_the_nodes():
    def where(x):
        return x, os.environ["NODE_NAME"]

    flow = Flow("where", [Map("all", where, {"x": ref.item}, over=ref.input["xs"])], output=ref.result["all"])
    numbers, nodes = zip(*jido.run(flow, {"xs": list(range(10_000))}).unwrap(), strict=True)
    assert (numbers, set(nodes)) == (tuple(range(10_000)), {"head", "second"})


def test_a_module_that_no_node_has_is_named():
    error = jido.run("not_installed_anywhere:work").error
    assert isinstance(error, errors.ConfigurationError) and "not_installed_anywhere" in error.message
