import os
import subprocess
import sys

import pytest

import jido_actors as jido
from jido_actors import Ok, errors
from jido_actors.flow import Flow, Map, ref
from tests import seams
from tests.plugins import add
from tests.process.misdeeds import pid
from tests.support import eventually, pause


@pytest.mark.parametrize(
    "options",
    [
        {"max_workers": 0},
        {"max_workers": "2"},
        {"preload": [1]},
        {"preload": ["not a module"]},
        {"initializer": "name"},
        {"max_calls_per_worker": 0},
        {"max_queued": -1},
        {"call_timeout": -1},
        {"max_message_size": 0},
        {"stdout": subprocess.PIPE},
        {"stderr": "file.txt"},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(errors.ConfigurationError, match=next(iter(options))):
        jido.Supervisor(**options)


def test_workers_start_on_demand_up_to_at_least_32(gate):
    with jido.Supervisor() as supervisor:
        handles = [
            jido.run_async(pause, {"path": gate.path, "label": n}, supervisor=supervisor) for n in range(32)
        ]
        assert len({visitor.pid for visitor in gate.arrivals(32).values()}) == 32
        assert supervisor.stats().workers == 32
        for handle in handles:
            jido.cancel(handle)


def test_the_wait_for_a_worker_counts_toward_the_timeout(single, gate):
    first = jido.run_async(pause, {"path": gate.path})
    visitor = gate.arrival()
    assert jido.run(pause, {"path": gate.path}, timeout=0.02).error.details["started"] is False
    visitor.release()
    assert jido.wait(first, None)
    assert jido.run(pid) == Ok(visitor.pid)
    assert not gate.is_anyone_waiting()


def test_call_timeout_counts_running_time_only(gate):
    with jido.Supervisor(1, call_timeout=0.5) as supervisor, supervisor.as_default():
        stuck = [jido.run_async(pause, {"path": gate.path}) for _ in range(2)]
        patient = jido.run_async(add, {"a": 1})  # It waits for twice the limit.
        assert [jido.wait(handle, None).error.details for handle in stuck] == [
            {"timeout": 0.5, "started": True}
        ] * 2
        assert jido.wait(patient, None) == Ok(2)
        assert supervisor.stats().timed_out == 2


@pytest.mark.parametrize("max_queued", [0, 2])
def test_past_max_queued_a_call_fails_at_once_and_may_be_retried(gate, max_queued):
    with jido.Supervisor(1, max_queued=max_queued) as supervisor, supervisor.as_default():
        running = jido.run_async(pause, {"path": gate.path})
        visitor = gate.arrival()
        waiting = [jido.run_async(add, {"a": 1}) for _ in range(max_queued)]
        error = jido.run(add, {"a": 1}).error
        assert (error.details["reason"], error.retryable) == ("overloaded", True)
        assert supervisor.stats().queued == max_queued
        visitor.release()
        assert all(jido.wait(handle, None) for handle in [running, *waiting])


@pytest.mark.parametrize("limit", [1, 3])
def test_a_worker_serves_no_more_than_its_limit(limit):
    spread = Flow("spread", [Map("pids", pid, over=range(60))], output=ref.result["pids"])
    with jido.Supervisor(2, max_calls_per_worker=limit) as supervisor, supervisor.as_default():
        pids = [jido.wait(handle, None).unwrap() for handle in [jido.run_async(pid) for _ in range(12)]]
        pids += jido.run(spread).unwrap()
    assert max(map(pids.count, pids)) == limit


def test_preload_and_the_initializer_run_before_any_call(tmp_path):
    def mark():
        sys.marked = os.getpid()

    with jido.Supervisor(preload=["colorsys"], initializer=mark) as supervisor:
        seen = jido.run(lambda: ["colorsys" in sys.modules, sys.marked == os.getpid()], supervisor=supervisor)
    assert seen == Ok([True, True])


@pytest.mark.parametrize("failure", ["raise ValueError('no database')", "os._exit(3)"])
@pytest.mark.parametrize("stage", ["preload", "initializer"])
def test_a_worker_that_cannot_start_gives_one_clear_error_and_no_loop(tmp_path, monkeypatch, stage, failure):
    tries, fixed = tmp_path / "tries", tmp_path / "fixed"
    source = f"import os\nos.write(os.open({str(tries)!r}, os.O_CREAT | os.O_APPEND | os.O_WRONLY), b'x')\n"
    source += f"if not os.path.exists({str(fixed)!r}): {failure}\n"
    (tmp_path / "fragile.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    options = {"preload": ["fragile"]} if stage == "preload" else {"initializer": lambda: exec(source, {})}
    with jido.Supervisor(**options) as supervisor, supervisor.as_default():
        error = jido.run(pid).error
        assert type(error) is errors.ConfigurationError
        assert stage in error.message
        assert "no database" in error.message or "exit" in failure
        eventually(lambda: not seams.workers_of(supervisor))
        assert tries.read_text() == "x"
        assert not any(jido.wait(handle, None) for handle in [jido.run_async(pid) for _ in range(50)])
        fixed.touch()
        eventually(lambda: not seams.workers_of(supervisor))
        assert jido.run(pid)


def test_an_interpreter_that_cannot_be_run_is_not_worth_retrying(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with jido.Supervisor() as supervisor:
        error = jido.run(pid, supervisor=supervisor).error
    assert (type(error), sys.executable in error.message) == (errors.ConfigurationError, True)


def test_a_template_that_is_stuck_in_preload_can_be_timed_out_and_stopped(tmp_path, monkeypatch, gate):
    (tmp_path / "slow.py").write_text(f"from tests.support import pause\npause({gate.path!r})")
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(preload=["slow"]) as supervisor:
        assert jido.run(pid, timeout=0.01, supervisor=supervisor).error.details["started"] is False
        template = gate.arrival().pid
    assert not os.path.exists(f"/proc/{template}")


def test_a_result_over_the_size_limit_fails_alone():
    with jido.Supervisor(1, max_message_size=100_000) as supervisor, supervisor.as_default():
        worker = jido.run(pid)
        for large in (lambda: "x" * 100_001, lambda: [b"x" * 70_000, b"y" * 70_000]):
            assert "max_message_size" in jido.run(large).error.message
        assert jido.run(lambda: b"x" * 90_000)
        assert jido.run(pid) == worker


def test_output_can_go_to_a_file(tmp_path):
    with open(tmp_path / "out", "w") as out:
        supervisor = jido.Supervisor(stdout=out, stderr=subprocess.STDOUT)
    with supervisor:
        jido.run(lambda: print("a") or print("b", end="", file=sys.stderr), supervisor=supervisor)
        assert (tmp_path / "out").read_text() == "a\nb"
