"""The server restarts or hangs, and connections break."""

import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from jido_actors import wait
from jido_actors.errors import RunConflictError, SaverError
from jido_actors.workflow import Completed, Failed
from jido_actors.workflow.savers import _waiting, _watching
from jido_actors.workflow.savers._coordinator import Coordinator
from tests.postgres.runs import NODES, once_free, stored_nodes, three_steps, visited
from tests.postgres.server import sql
from tests.support import PATIENCE, eventually
from tests.workflow.test_saver_contract import Writer, enqueue, ids
from tests.workflow.test_saver_queues import names, take
from tests.workflow.test_saver_signals import hear_of, waiting

DONE = Completed({"log": [f"after {name}" for name in NODES]}, "run", 3)


@pytest.mark.parametrize("end", ["stop", "crash"])
def test_a_run_goes_on_after_a_restart(postgres_server, saver, gate, processes, tmp_path, caplog, end):
    handle = three_steps(saver, tmp_path / "effects", gate.path, processes).invoke_async({}, run_id="run")
    node = gate.arrival()
    getattr(postgres_server, end)()
    caplog.clear()
    node.release()
    eventually(lambda: "connection failed" in caplog.text)  # The checkpoint has found the server down.
    postgres_server.start()
    assert wait(handle, 60) == DONE
    assert visited(tmp_path / "effects") == stored_nodes(saver) == NODES


def test_a_crash_loses_no_acknowledged_checkpoint(postgres_server, postgres_database, postgres_dsn, saver):
    sql(postgres_dsn, f"ALTER DATABASE {postgres_database} SET synchronous_commit = off")
    writer = Writer(saver, "run", {"log": []})
    for n in range(30):
        writer.step(grow={"log": [n]})
    postgres_server.crash()
    postgres_server.start()
    assert saver.get("run").state == {"log": list(range(30))}
    writer.end("completed")


def test_busy_writers_ride_out_a_crash(postgres_server, saver):
    counts, is_over = dict.fromkeys("abcd", 0), []

    def write(name):
        writer = Writer(saver, name, {"log": []})
        while not is_over:
            writer.step(grow={"log": [counts[name]]})
            counts[name] += 1
        writer.end("completed")

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(write, name) for name in counts]
        try:
            eventually(lambda: min(counts.values()) > 5)
            postgres_server.crash()
            postgres_server.start()
        finally:
            is_over.append(True)
    assert [future.exception() for future in futures] == [None] * 4
    assert {run.run_id: run.state["log"] for run in saver.runs()} == {
        name: list(range(count)) for name, count in counts.items()
    }


@pytest.mark.parametrize("outage", ["down", "silent"])
def test_a_long_outage_fails_the_call_and_leaves_the_run_recoverable(
    postgres_server, postgres_store, gate, processes, tmp_path, outage
):
    with postgres_store(2) as saver:
        handle = three_steps(saver, tmp_path / "effects", gate.path, processes).invoke_async({}, run_id="run")
        node = gate.arrival()
        if outage == "down":
            postgres_server.crash()
            node.release()
            result = wait(handle, 60)
            postgres_server.start()
        else:
            with postgres_server.frozen():
                node.release()
                result = wait(handle, 60)
        assert isinstance(result, Failed) and isinstance(result.error, SaverError)
        assert visited(tmp_path / "effects") == NODES[:2]
        workflow = three_steps(saver, tmp_path / "effects", supervisor=processes)
        assert once_free(lambda: workflow.recover("run")) == DONE
        assert stored_nodes(saver) == NODES


def test_a_connection_that_hangs_is_replaced_within_the_lease(open_saver, relay, processes, tmp_path):
    trap = relay.trap(b"after second", "wait")
    with open_saver(relay.dsn, 4) as saver:
        assert three_steps(saver, tmp_path / "effects", None, processes).invoke({}, run_id="run") == DONE
        assert trap.sprung.is_set() and visited(tmp_path / "effects") == stored_nodes(saver) == NODES


@pytest.mark.parametrize(
    "markers",
    [[b"COMMIT"] * 3, [b"after first"] * 2, [b"after third"], [b"BEGIN"] * 2],
    ids=["the tables' and the claim's", "a step's", "in the last transaction", "a beginning's"],
)
def test_a_lost_answer_is_not_applied_twice(open_saver, relay, processes, tmp_path, markers):
    traps = [relay.trap(marker, "cut") for marker in markers]
    with open_saver(relay.dsn) as saver:
        assert three_steps(saver, tmp_path / "effects", None, processes).invoke({}, run_id="run") == DONE
        assert all(trap.sprung.is_set() for trap in traps)
        assert visited(tmp_path / "effects") == stored_nodes(saver) == NODES


def test_every_kind_of_commit_may_lose_its_answer(open_saver, relay):
    def unanswered(call, *args):
        trap = relay.trap(b"COMMIT", "cut")
        result = call(*args)
        assert trap.sprung.is_set()
        return result

    with open_saver(relay.dsn) as saver:
        Writer(saver, "old").end("completed")
        unanswered(unanswered(Writer, saver, "run").pause, "?")
        writer = unanswered(Writer.reading(saver, "run").take_over)
        with pytest.raises(RunConflictError):
            Writer.reading(saver, "run").take_over()
        unanswered(writer.end, "completed")
        kinds = [record.kind for record in saver.require("run").records]
        assert kinds == ["start", "route", "pause", "recover"]
        assert unanswered(saver.delete, "run") is True
        assert unanswered(saver.prune, 0) == 1
        assert saver.runs() == []

        unanswered(enqueue, saver, "queued")
        assert unanswered(saver.signal, "queued", "go") is True
        assert unanswered(lambda: saver.signal("queued", "go", key="k")) is True
        assert len(waiting(saver, "queued")) == 2
        batch = unanswered(take, saver)
        assert (names(batch), batch.taken[0].recoveries, names(take(saver))) == (["queued"], 0, [])
        writer = Writer.of(saver, batch.taken[0])
        unanswered(lambda: writer.end("running", leave_for="runner"))
        assert unanswered(saver.cancel, "queued") is True


def cut_connections(server):
    others = "FROM pg_stat_activity WHERE application_name = 'jido_actors'"
    sql(server.dsn(), f"SELECT pg_terminate_backend(pid, 10000) {others}")


def test_a_read_only_spell_is_waited_out(postgres_server, postgres_database, saver):
    def set_read_only(value):
        setting = f"default_transaction_read_only = {value}"
        sql(postgres_server.dsn(), f"ALTER DATABASE {postgres_database} SET {setting}")

    def promote_once_refused():
        if "read-only transaction" in (postgres_server.folder / "log").read_text()[logged:]:
            set_read_only("off")

    writer, logged = Writer(saver, "run"), len((postgres_server.folder / "log").read_text())
    set_read_only("on")
    cut_connections(postgres_server)
    _waiting.unless(promote_once_refused, writer.step, set={"n": 1})
    writer.end("completed")
    assert saver.get("run").state == {"n": 1}


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize("is_ctrl_c", [True, False])
def test_a_wait_for_a_silent_server_can_be_ended(postgres_server, postgres_store, is_connected, is_ctrl_c):
    with postgres_store(3600) as saver:
        enqueue(saver, "run")
        if not is_connected:
            saver.close()
        with postgres_server.frozen(), pytest.raises(KeyboardInterrupt if is_ctrl_c else SaverError):
            _waiting.unless(lambda: not is_ctrl_c or signal.raise_signal(signal.SIGINT), Writer, saver, "new")
        assert ids(saver.runs()) == ["run"]


def test_a_watcher_hears_by_listening_and_listens_again_after_a_cut(
    postgres_server, postgres_dsn, postgres_store, saver, monkeypatch
):
    from jido_actors.workflow.savers._pg_listener import NotifyListener

    monkeypatch.setattr(_watching, "PATROL", 2 * PATIENCE)
    monkeypatch.setattr(NotifyListener, "may_have_changed", lambda self: False)
    heard = queue.SimpleQueue()
    writers = [Writer(saver, run_id) for run_id in "ab"]
    with postgres_store() as other:
        watches = [Coordinator(other, "test").watch_run(run_id, heard.put) for run_id in "ab"]
        for writer, status in zip(writers, ("completed", "failed"), strict=True):
            eventually(
                lambda: sql(
                    postgres_dsn, "SELECT FROM pg_stat_activity WHERE query ^@ 'LISTEN' AND state = 'idle'"
                )
            )
            writer.end(status)
            hear_of(heard, lambda glance, status=status: glance.status == status)
            cut_connections(postgres_server)
        for watch in watches:
            watch.close()
