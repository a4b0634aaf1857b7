"""`name`, `min_workers`, `idle_timeout`, `env`, and the events of workers."""

import os
import queue
import signal
import subprocess

import psutil
import pytest

import jido_actors as jido
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ConfigurationError
from tests.seams import expire
from tests.support import PATIENCE, eventually, is_alive, pause, run_script, wait_for_exit


@pytest.fixture
def lives():
    """Gives the next event of the supervisor that is named "mine"."""
    seen = queue.SimpleQueue()
    with jido.telemetry.attach(lambda e: e.metadata["supervisor"] == "mine" and seen.put(e), "jido.worker"):
        yield lambda: seen.get(timeout=PATIENCE)


def told(event):
    return event.name.removeprefix("jido.worker."), event.metadata.get("reason")


@pytest.mark.parametrize(
    "options",
    [
        {"name": ""},
        {"name": "a\nb"},
        {"name": "x" * 65},
        {"min_workers": -1},
        {"min_workers": 3, "max_workers": 2},
        {"idle_timeout": 0},
        {"idle_timeout": "1"},
        {"env": {"OMP_NUM_THREADS": 1}},
        {"env": {"A=B": ""}},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ConfigurationError) as refusal:
        jido.Supervisor(**options)
    assert refusal.value.details["option"] == next(iter(options))


def test_env_is_there_before_any_import_and_in_every_call_but_not_in_the_host(tmp_path, monkeypatch):
    def look():
        import early

        seen = early.SEEN, os.environ["THREADS"], os.environ.get("LATER")
        os.environ["THREADS"] = "spoiled"
        return *seen, psutil.Process().environ()["THREADS"]

    (tmp_path / "early.py").write_text("import os; SEEN = os.environ['THREADS']")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("THREADS", "8")
    with jido.Supervisor(1, preload=["early"], env={"THREADS": "1"}) as supervisor:
        assert jido.run(look, supervisor=supervisor).unwrap() == ("1", "1", None, "1")
        monkeypatch.setenv("LATER", "yes")
        assert jido.run(look, supervisor=supervisor).unwrap() == ("1", "1", "yes", "1")
    assert os.environ["THREADS"] == "8"


def test_the_hosts_environment_may_change_while_workers_start(monkeypatch):
    def look_up(environment, name):
        if reactor.is_current() and name == "FLEETING":
            del os.environ["FLEETING"]  # As another thread would, between the listing and the look-up.
        return usual(environment, name)

    usual = type(os.environ).__getitem__
    monkeypatch.setattr(type(os.environ), "__getitem__", look_up)
    monkeypatch.setenv("FLEETING", "1")
    with jido.Supervisor() as supervisor:
        assert jido.run(lambda: os.environ["FLEETING"], supervisor=supervisor) == jido.Ok("1")


def test_ps_tells_the_processes_apart():
    with jido.Supervisor(name="thumbnails é") as supervisor:
        worker = psutil.Process(jido.run(os.getpid, supervisor=supervisor).unwrap())
        family = [worker, *worker.parents()[:3]]
        roles = ["worker", "reaper", "template", "keeper"]
        assert [" ".join(each.cmdline()).strip() for each in family] == [
            f"jido {r}: thumbnails é" for r in roles
        ]
        assert [each.name() for each in family] == [f"jido-{role}" for role in roles]


def test_min_workers_start_with_the_block_outlast_idleness_and_are_replaced(lives, gate):
    with jido.Supervisor(4, name="mine", min_workers=2, idle_timeout=0.01) as supervisor:
        assert [told(lives()) for _ in range(2)] == [("start", None)] * 2
        handles = [
            jido.run_async(pause, {"path": gate.path, "label": n}, supervisor=supervisor) for n in range(4)
        ]
        visitors = gate.arrivals(4).values()
        for visitor in visitors:
            visitor.release()
        assert all(map(jido.wait, handles))
        assert [told(lives()) for _ in range(4)] == [("start", None)] * 2 + [("stop", "idle")] * 2
        first, second = (visitor.pid for visitor in visitors if is_alive(visitor.pid))
        os.kill(first, signal.SIGKILL)
        assert [told(lives()) for _ in range(2)] == [("error", "worker_exit"), ("start", None)]
        assert (supervisor.stats().workers, is_alive(second)) == (2, True)
    assert [told(lives()) for _ in range(2)] == [("stop", "stopped")] * 2


def crash(supervisor, times):
    for _ in range(times):
        assert not jido.run(lambda: os._exit(1), supervisor=supervisor)


@pytest.mark.parametrize(
    ("crashes", "options", "left"),
    [(1, {}, 1), (2, {}, 2), (2, {"initializer": int}, 1), (2, {"max_workers": 1}, 1)],
)
def test_from_the_second_lost_worker_on_one_is_kept_in_reserve(crashes, options, left):
    starts = []
    with (
        jido.telemetry.attach(starts.append, "jido.worker.start"),
        jido.Supervisor(name="mine", **options) as supervisor,
    ):
        crash(supervisor, crashes)
        eventually(lambda: supervisor.stats().workers == left)
        assert jido.run(lambda: 1, supervisor=supervisor)
    assert sum(event.metadata["supervisor"] == "mine" for event in starts) == crashes + left


def test_a_reserve_retires_like_any_idle_worker(lives):
    with jido.Supervisor(name="mine", idle_timeout=0.2) as supervisor:
        crash(supervisor, 2)
        for _ in range(2):
            while told(lives()) != ("stop", "idle"):
                pass
        eventually(lambda: (supervisor.stats().workers, supervisor.stats().starting) == (0, 0))


def test_a_reserve_that_cannot_start_fails_no_call(tmp_path, monkeypatch, gate):
    (tmp_path / "fourth.py").write_text(
        "import os\n"
        "from tests.support import pause\n"
        "def count():\n"
        f"    with open({str(tmp_path / 'count')!r}, 'ab', 0) as file:\n"
        "        file.write(b'.')\n"
        "        if file.tell() == 4:\n"
        f"            pause({gate.path!r})\n"
        "            os._exit(1)\n"
        "os.register_at_fork(after_in_child=count)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(preload=["fourth"]) as supervisor:
        crash(supervisor, 2)
        reserve = gate.arrival()
        crash(supervisor, 1)
        waiting = jido.run_async(lambda: 1, supervisor=supervisor)
        eventually(lambda: supervisor.stats().queued == 1)
        reserve.release()
        assert jido.wait(waiting, PATIENCE) == jido.Ok(1)
        assert supervisor.stats().failed_starts == 1


def test_a_worker_that_imports_such_a_supervisor_starts_none_of_its_own(tmp_path):
    (tmp_path / "service.py").write_text(
        "import jido_actors as jido, psutil\n"
        "pool = jido.Supervisor(min_workers=2)\n"
        "def children(): return len(psutil.Process().children())\n"
    )
    script = """
        import jido_actors as jido, service
        from tests.support import eventually
        print(jido.run(service.children, supervisor=service.pool))
        eventually(lambda: service.pool.stats().workers == 2)
    """
    assert run_script(tmp_path, script) == "Ok(0)\n"


def test_a_tiny_idle_timeout_starves_no_call():
    with jido.Supervisor(1, idle_timeout=1e-9) as supervisor:
        assert all(jido.run(os.getpid, supervisor=supervisor, timeout=PATIENCE) for _ in range(5))


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        (None, {"action.start", "action.stop"}),
        ("jido", {"action.start", "action.stop", "worker.start", "worker.stop"}),
        ("jido.worker.stop", {"worker.stop"}),
    ],
)
def test_workers_events_need_a_prefix_that_covers_them(lives, prefix, names):
    seen = []
    with jido.telemetry.attach(seen.append, prefix), jido.telemetry.attach(seen.append, "jido.work"):
        with jido.Supervisor(name="mine") as supervisor:
            jido.run(os.getpid, supervisor=supervisor)
        assert [told(lives())[0] for _ in range(2)] == ["start", "stop"]
        eventually(lambda: len(ours(seen)) >= len(names))
    assert ours(seen) == names


def ours(events):
    return {e.name.removeprefix("jido.") for e in events if e.metadata.get("supervisor", "mine") == "mine"}


def test_a_workers_start_and_stop_share_their_ids(lives):
    with jido.Supervisor(name="mine", max_calls_per_worker=2) as supervisor:
        (pid,) = {jido.run(os.getpid, supervisor=supervisor).unwrap() for _ in range(2)}
        wait_for_exit(pid)
        start, stop = [event for event in iter_until_stop(lives) if event.metadata["pid"] == pid]
    assert (told(start), told(stop), stop.measurements["calls"]) == (("start", None), ("stop", "retired"), 2)
    assert stop.metadata == {**start.metadata, "reason": "retired"}
    assert stop.measurements["duration"] > start.measurements["startup"] > 0


def iter_until_stop(lives):
    while (event := lives()).name.endswith("start"):
        yield event
    yield event


@pytest.mark.parametrize(
    ("end", "reason", "error_type"),
    [
        (lambda handle, visitor: expire(handle), "timeout", "timeout"),
        (lambda handle, visitor: jido.cancel(handle), "cancelled", "cancelled"),
        (lambda handle, visitor: os.kill(visitor.pid, signal.SIGKILL), "worker_exit", "execution_error"),
    ],
)
def test_a_lost_worker_says_why(lives, gate, end, reason, error_type):
    with jido.Supervisor(name="mine") as supervisor:
        end(jido.run_async(pause, {"path": gate.path}, supervisor=supervisor), visitor := gate.arrival())
        *_, lost = iter_until_stop(lives)
    assert (told(lost), lost.metadata["pid"]) == (("error", reason), visitor.pid)
    assert error_type in lost.metadata["error_type"]


def test_a_failed_start_is_a_start_and_an_error_and_is_not_tried_again_unasked(lives):
    options = {"initializer": lambda: 1 / 0, "min_workers": 1, "stderr": subprocess.DEVNULL}
    with jido.Supervisor(name="mine", **options) as supervisor:
        start, error = lives(), lives()
        assert (told(start), told(error)) == (("start", None), ("error", "start_failed"))
        assert "ZeroDivisionError" in error.metadata["error"].message
        eventually(lambda: supervisor.stats().failed_starts == 1)
        assert jido.run(os.getpid, supervisor=supervisor).error.type == "configuration_error"
        assert supervisor.stats().failed_starts == 2
