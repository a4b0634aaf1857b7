"""What still holds, and what is said, when the facilities that only Linux has are taken away."""

import json
import os
import signal
import subprocess

import pytest

from tests.process.misdeeds import parent_of
from tests.support import ROOT, run_script, start_python, start_script, wait_for_exit, without

EVERYTHING = ["pidfd", "prctl", "close_range", "timers", "proc", "names"]
SYSTEMS = {
    "nothing but POSIX": EVERYTHING,
    "like gVisor": ["pidfd", "prctl", "proc-children", "RssAnon", "smaps_rollup"],
    "an old kernel": ["pidfd", "close_range", "proc-children"],
    "no /proc": ["proc"],
}
each_system = pytest.mark.parametrize("lacking", SYSTEMS.values(), ids=SYSTEMS)

PRELUDE = """
        import ctypes, logging, os, signal, subprocess, sys
        import jido_actors as jido
        from tests.support import pause

        logging.basicConfig(filename="log", format="%(levelname)s %(name)s %(message)s")

        def with_a_child(path):
            if os.fork() == 0:
                pause(path, "child")
                os._exit(0)
            pause(path, f"worker {os.getppid()} {os.getpgid(os.getppid())}")
"""


def family(gate):
    """The pids of the Action's child, the worker, its reaper, the template and the keeper."""
    child, worker = sorted([gate.arrival(), gate.arrival()], key=lambda visitor: visitor.label)
    reaper, keeper = map(int, worker.label.split()[1:])
    return [child.pid, worker.pid, reaper, parent_of(reaper), keeper]


@pytest.mark.timeout(600)
def test_the_contract_holds_with_nothing_but_posix():
    suites = ["tests/contract", "tests/process/test_sending_ahead.py", "tests/flow/test_running.py"]
    others = "not the_example and not sandbox"  # One wants a clean stderr, and a sandbox is refused.
    pytest_again = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", others, *suites]
    env = without(*EVERYTHING) | {"JIDO_TEST_SUPERVISORS": "processes"}
    with start_python("-W", "default", *pytest_again, cwd=ROOT, env=env, stderr=subprocess.STDOUT) as run:
        output = run.communicate()[0]
    assert run.returncode == 0, output


@pytest.mark.parametrize(
    ("lacking", "losses"),
    [
        ([], []),
        (["close_range", "timers", "names", "proc-children"], []),
        (["pidfd"], ["by its id"]),
        (["pidfd-signals"], ["by its id"]),
        (["prctl"], ["process group", "both processes"]),
        (["proc"], ["process group", "memory runs out"]),
        (EVERYTHING, ["process group", "both processes", "by its id", "memory runs out"]),
    ],
)
def test_a_weaker_kill_is_logged_once(tmp_path, lacking, losses):
    script = """
        for _ in range(2):
            with jido.Supervisor() as supervisor, supervisor.as_default():
                assert jido.run(lambda: 1) == jido.Ok(1)
                assert jido.run(lambda: signal.pause(), timeout=0.05).error.type == "timeout"
    """
    assert run_script(tmp_path, PRELUDE + script, env=without(*lacking)) == ""
    logged = (tmp_path / "log").read_text().splitlines()
    assert [line.split()[:2] for line in logged] == [["WARNING", "jido_actors"]] * bool(losses)
    for line in logged:
        assert [loss in part for loss, part in zip(losses, line.split("; "), strict=True)] == [True] * len(
            losses
        )


@each_system
def test_a_failure_in_its_first_call_does_not_cost_the_worker(tmp_path, lacking):
    script = """
        def fail():
            raise ValueError(os.getpid())

        with jido.Supervisor(1) as supervisor, supervisor.as_default():
            error = jido.run(fail).error
            print(str(jido.run(os.getpid).unwrap()) in error.message)
    """
    assert run_script(tmp_path, PRELUDE + script, env=without(*lacking)) == "True\n"


@each_system
def test_a_timeout_kills_the_workers_process_group(tmp_path, gate, lacking):
    script = """
        handle = jido.run_async(with_a_child, dict(path=sys.argv[1]))
        sys.stdin.readline()
        from tests.seams import expire
        expire(handle)
        print(jido.wait(handle, None).error.type, jido.run(lambda: 1), flush=True)
        sys.stdin.read()
    """
    options = {"env": without(*lacking), "stdin": subprocess.PIPE}
    with start_script(tmp_path, PRELUDE + script, gate.path, **options) as host:
        child, worker, *_ = family(gate)
        print(file=host.stdin, flush=True)
        assert host.stdout.readline() == "timeout Ok(1)\n"
        wait_for_exit(child)
        wait_for_exit(worker)


@each_system
@pytest.mark.parametrize("victims", ["host", "forked host", "template", "keeper and forked host"])
def test_no_worker_outlives_those_above_it(tmp_path, gate, lacking, victims):
    script = f"""
        jido.run(lambda: 1).unwrap()
        # A fork from C runs no hooks, so it keeps every socket open.
        if {"forked" in victims} and ctypes.PyDLL(None).fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(jido.run(with_a_child, dict(path=sys.argv[1])).error.details["reason"], jido.run(lambda: 1))
    """
    options = {"env": without(*lacking), "stdin": subprocess.PIPE}
    with start_script(tmp_path, PRELUDE + script, gate.path, **options) as host:
        *_, template, keeper = processes = family(gate)
        if "keeper" in victims:
            os.kill(keeper, signal.SIGKILL)
            wait_for_exit(keeper)
        if victims == "template":
            os.kill(template, signal.SIGKILL)
            assert host.stdout.readline() == "worker_exit Ok(1)\n"
        host.kill()
        host.wait()
        for process in processes:
            wait_for_exit(process)


@each_system
def test_stop_ends_a_template_that_is_stuck_and_what_it_started(tmp_path, gate, lacking):
    stuck = f"import os, tests.support\nos.fork()\ntests.support.pause({gate.path!r})\nos._exit(0)"
    (tmp_path / "stuck.py").write_text(stuck)
    script = """
        with jido.Supervisor(preload=["stuck"]) as supervisor:
            jido.run_async(lambda: 1, supervisor=supervisor)
            sys.stdin.readline()
            supervisor.stop()
        sys.stdin.read()
    """
    with start_script(tmp_path, PRELUDE + script, env=without(*lacking), stdin=subprocess.PIPE) as host:
        visitors = [gate.arrival(), gate.arrival()]
        print(file=host.stdin, flush=True)
        for visitor in visitors:
            wait_for_exit(visitor.pid)


@pytest.mark.parametrize("lacking", [[], ["close_range"], ["close_range", "proc"]])
def test_a_worker_holds_only_its_own_descriptors_however_high_the_limit(tmp_path, lacking):
    (tmp_path / "opens.py").write_text("import os\nkept = os.open(os.devnull, os.O_RDONLY)")
    script = """
        import resource

        def held():
            import opens
            os.fstat(opens.kept)
            return len(list(os.scandir("/dev/fd"))) - 1

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        with jido.Supervisor(preload=["opens"]) as supervisor, supervisor.as_default():
            busy = [jido.run_async(lambda: signal.pause()) for _ in range(3)]
            print(jido.run(held))
            supervisor.stop()
    """
    # Three streams, `sys.stdin`'s own, the socket, the ticket, credit and tracker pipes, and the module's.
    assert run_script(tmp_path, PRELUDE + script, env=without(*lacking)) == "Ok(9)\n"


@pytest.mark.parametrize(
    ("lacking", "named"),
    [("proc", "/proc"), ("RssAnon", "RssAnon"), ("proc-children", "children"), ("prctl", "prctl")],
)
def test_a_memory_limit_that_cannot_be_enforced_is_refused(tmp_path, lacking, named):
    script = """
        try:
            jido.Supervisor(memory_limit=1 << 30)
        except jido.errors.ConfigurationError as error:
            print(error.details["option"], error.message)
    """
    said = run_script(tmp_path, PRELUDE + script, env=without(lacking))
    assert said.startswith("memory_limit memory_limit cannot be enforced") and named in said


def test_with_no_timers_a_thread_that_grows_in_an_idle_worker_is_still_caught(tmp_path, gate):
    script = """
        import threading

        def grow(path):
            pause(path)
            held = b"x" * (400 << 20)
            signal.pause()

        with jido.Supervisor(memory_limit=150 << 20) as supervisor, supervisor.as_default():
            path = sys.argv[1]
            jido.run(lambda: threading.Thread(target=grow, args=[path]).start()).unwrap()
            from tests import seams
            from tests.support import eventually
            eventually(lambda: not seams.is_metering_memory(supervisor))
            print("idle", flush=True)
            sys.stdin.read()
    """
    options = {"env": without("timers", "smaps_rollup", "pidfd"), "stdin": subprocess.PIPE}
    with start_script(tmp_path, PRELUDE + script, gate.path, **options) as host:
        worker = gate.arrival()
        assert host.stdout.readline() == "idle\n"
        worker.release()
        wait_for_exit(worker.pid)


@pytest.mark.parametrize("lacking", [[], ["pidfd"]])
def test_a_process_is_known_to_have_died_before_its_parent_has_waited_for_it(tmp_path, lacking):
    script = """
        import json
        from jido_actors.workflow.savers._holders import has_died, this_process

        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
            name = f"{this_process().rpartition(' ')[0]} {child.pid}"
            seen = [has_died(name)]
            child.kill()
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            seen.append(has_died(name))
        print(json.dumps([*seen, has_died(name)]))
    """
    assert json.loads(run_script(tmp_path, PRELUDE + script, env=without(*lacking))) == [False, True, True]


def test_a_host_may_have_its_own_ideas_about_sigpipe_and_sigchld(tmp_path):
    script = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(5):
            with jido.Supervisor() as supervisor, supervisor.as_default():
                assert jido.run(lambda: os._exit(3)).error.details["exit_code"] == 3
                assert not jido.run(lambda: (os.kill(os.getppid(), signal.SIGKILL), signal.pause()))
                assert jido.run(lambda: 1) == jido.Ok(1)
    """
    assert run_script(tmp_path, PRELUDE + script) == ""
