"""Each test here is a whole program, as a user would run it."""

import json
import os
import signal
import subprocess

import pytest

from tests.support import is_alive, output_of, run_script, start_script, wait_for_exit


def test_a_script_needs_no_main_guard_and_runs_as_last_defined(tmp_path):
    script = """
        import multiprocessing, pydantic
        import jido_actors as jido

        print("top")
        RATE = 2

        class Quote(pydantic.BaseModel):
            cents: int

        @jido.action
        def price(quote: Quote) -> Quote:
            return Quote(cents=quote.cents * RATE)

        assert jido.run(price, {"quote": Quote(cents=1)}).unwrap() == Quote(cents=2)
        RATE = 3
        assert jido.run(price, {"quote": {"cents": 1}}).unwrap() == Quote(cents=3)

        @jido.action
        def price(quote):
            return -quote

        def spread():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.map(price, [1])

        print(jido.run(price, {"quote": 1}), jido.run(spread))
    """
    assert run_script(tmp_path, script) == "top\nOk(-1) Ok([-1])\n"


def test_a_global_that_is_looked_up_by_name_is_never_stale(tmp_path):
    script = """
        import jido_actors as jido

        rate, unit = 2, "kg"

        class Load:
            def show(self):
                return unit

        assert jido.run(lambda: rate) == jido.Ok(2)
        rate = 3
        assert "'rate' was not sent" in jido.run(lambda: eval("rate")).error.message
        assert jido.run(lambda load: eval("load.show()"), {"load": Load()}) == jido.Ok("kg")
        assert jido.run(lambda: rate) == jido.Ok(3)
    """
    assert run_script(tmp_path, script) == ""


def test_the_hosts_signals_start_method_and_stdin_are_left_alone(tmp_path):
    script = """
        import multiprocessing, signal, sys
        before = [signal.getsignal(number) for number in range(1, 32)]
        import jido_actors as jido

        print(jido.run(lambda: sys.stdin.read()), sys.stdin.read())
        assert before == [signal.getsignal(number) for number in range(1, 32)]
        assert multiprocessing.get_start_method(allow_none=True) is None
        assert "pydantic" not in sys.modules
    """
    (tmp_path / "typed").write_text("mine")
    with open(tmp_path / "typed") as typed:
        assert run_script(tmp_path, script, stdin=typed) == "Ok('') mine\n"


@pytest.mark.parametrize("call", ["jido.run(pause, input)", "jido.wait(jido.run_async(pause, input), None)"])
def test_ctrl_c_stops_the_call_and_leaves_the_runtime_usable(tmp_path, gate, call):
    script = f"""
        import os, signal, sys
        import jido_actors as jido
        from tests.support import pause

        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = jido.run(lambda: os.getpid()).unwrap()
        input = dict(path=sys.argv[1])
        try:
            {call}
        except KeyboardInterrupt:
            print(os.path.exists(f"/proc/{{worker}}"), jido.run(lambda: 1))
    """
    host = start_script(tmp_path, script, gate.path, start_new_session=True)
    gate.arrival()
    os.killpg(host.pid, signal.SIGINT)
    assert output_of(host) == "False Ok(1)\n"


@pytest.mark.parametrize(
    "call", ["jido.run(echo, input, timeout=60)", "jido.wait(jido.run_async(echo, input), 60)"]
)
@pytest.mark.parametrize("kind", ["Supervisor(1)", "InProcessSupervisor()"])
def test_ctrl_c_at_any_point_of_a_call_leaves_the_runtime_usable(tmp_path, call, kind):
    script = f"""
        import sys
        import jido_actors as jido
        from tests import seams
        from tests.process.misdeeds import interrupt_at
        from tests.support import eventually

        def echo(n):
            return n

        with jido.{kind} as supervisor, supervisor.as_default():
            for point in range(400):
                input = dict(n=point)
                assert jido.run(echo, input, timeout=10) == jido.Ok(point), point
                try:
                    sys.setprofile(interrupt_at(point))
                    result = {call}
                    sys.setprofile(None)
                    assert result == jido.Ok(point), (point, result)
                except KeyboardInterrupt:
                    pass
            eventually(lambda: not seams.has_executions(supervisor))
    """
    assert run_script(tmp_path, script) == ""


@pytest.mark.parametrize("has_forked", [False, True])
def test_nothing_outlives_a_host_that_is_killed(tmp_path, gate, has_forked):
    script = f"""
        import ctypes, os, sys
        import jido_actors as jido
        from tests.process.misdeeds import breed, family
        from tests.support import pause

        print(jido.run(family).unwrap(), flush=True)
        # A fork from C runs no hooks, so it keeps every socket open.
        if {has_forked} and ctypes.PyDLL(None).fork() == 0:
            pause(sys.argv[1], "fork")
            os._exit(0)
        jido.run(breed, dict(path=sys.argv[1]))
    """
    with start_script(tmp_path, script, gate.path) as host:
        family = json.loads(host.stdout.readline())
        visitors = gate.arrivals(3 + has_forked)
        host.kill()
    for process in [*family, visitors["child"].pid, visitors["orphan"].pid]:
        wait_for_exit(process)


def test_a_forked_host_gets_its_own_runtime_and_leaves_the_parents_alone(tmp_path, gate):
    script = """
        import os, sys, warnings
        import jido_actors as jido
        from tests.process.misdeeds import pid
        from tests.support import pause

        warnings.filterwarnings("ignore", ".*multi-threaded.*")
        own = jido.Supervisor(1)
        worker = jido.run(pid, supervisor=own).unwrap()
        handle = jido.run_async(pause, dict(path=sys.argv[1]))
        if (child := os.fork()) == 0:
            try:
                jido.wait(handle)
            except jido.errors.InvalidHandleError:
                print(jido.run(pid, supervisor=own).unwrap() != worker, bool(jido.run(pid)))
            sys.exit(0)
        os.waitpid(child, 0)
        print("child gone", flush=True)
        print(jido.wait(handle, None), jido.run(pid, supervisor=own).unwrap() == worker)
    """
    host = start_script(tmp_path, script, gate.path)
    assert [host.stdout.readline(), host.stdout.readline()] == ["True True\n", "child gone\n"]
    gate.arrival().release()
    assert output_of(host) == "Ok(None) True\n"


def test_a_fork_that_drops_a_supervisor_does_not_close_the_parents_pool(tmp_path):
    script = """
        import gc, os, signal, warnings
        import jido_actors as jido
        from tests import seams
        from tests.support import eventually

        warnings.filterwarnings("ignore", ".*multi-threaded.*")
        own = jido.Supervisor(initializer=signal.pause)
        handle = jido.run_async(os.getpid, supervisor=own)
        eventually(lambda: own.stats().starting)
        jido.cancel(handle)
        pool = seams.pool_of(own)
        if (child := os.fork()) == 0:
            del own, handle
            gc.collect()
            # The numbers of that pool's descriptors may now be those of the fork's own workers.
            print(jido.run(lambda: 1), pool.queue.is_closed, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert run_script(tmp_path, script) == "Ok(1) False\n"


@pytest.mark.parametrize("supervisor_class", ["Supervisor", "InProcessSupervisor"])
def test_the_interpreter_exits_with_its_own_code_while_work_runs(tmp_path, gate, supervisor_class):
    script = f"""
        import sys
        import jido_actors as jido
        from tests.support import pause

        jido.run_async(pause, dict(path=sys.argv[1]), supervisor=jido.{supervisor_class}())
        sys.stdin.read()
        sys.exit(5)
    """
    host = start_script(tmp_path, script, gate.path, stdin=subprocess.PIPE)
    worker = gate.arrival().pid
    assert output_of(host, code=5) == ""
    assert not is_alive(worker)


def test_a_signal_handler_may_stop_the_supervisor_under_a_call(tmp_path, gate):
    script = """
        import signal, sys
        import jido_actors as jido
        from tests.support import pause

        supervisor = jido.Supervisor()
        signal.signal(signal.SIGTERM, lambda *_: supervisor.stop())
        print(jido.run(pause, dict(path=sys.argv[1]), supervisor=supervisor).error.details["reason"])
    """
    host = start_script(tmp_path, script, gate.path)
    gate.arrival()
    host.terminate()
    assert output_of(host) == "supervisor_stopped\n"


def test_a_signal_handlers_drain_lets_the_call_under_it_finish(tmp_path, gate):
    script = """
        import signal, sys, threading
        import jido_actors as jido
        from jido_actors.flow import Flow, Step, ref
        from tests import seams
        from tests.support import eventually, pause

        def interrupt():
            sys.stdin.readline()
            eventually(lambda: not seams.is_driving_a_machine(supervisor))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

        def drain(*_):
            print("draining", flush=True)
            supervisor.stop(drain=10)

        supervisor = jido.Supervisor()
        signal.signal(signal.SIGTERM, drain)
        threading.Thread(target=interrupt).start()
        steps = [Step("a", pause, dict(path=sys.argv[1])), Step("b", lambda: 2, after=["a"])]
        print(jido.run(Flow("f", steps, output=ref.result["b"]), supervisor=supervisor))
    """
    host = start_script(tmp_path, script, gate.path, stdin=subprocess.PIPE)
    visitor = gate.arrival()
    print(file=host.stdin, flush=True)
    assert host.stdout.readline() == "draining\n"
    visitor.release()
    assert output_of(host) == "Ok(2)\n"


@pytest.mark.parametrize("call", ["jido.run(one)", "jido.wait(jido.run_async(one))"])
def test_a_signal_handlers_drain_hangs_at_no_point_of_a_call(tmp_path, call):
    script = f"""
        import faulthandler, itertools, signal, sys
        import jido_actors as jido
        from tests.process.misdeeds import at_point

        def one():
            return 1

        def act(frame):
            places.append(frame)
            signal.raise_signal(signal.SIGTERM)

        faulthandler.dump_traceback_later(50, exit=True)
        signal.signal(signal.SIGTERM, lambda *_: supervisor.stop(None))
        seen = set()
        for point in itertools.count():
            places = []
            with jido.InProcessSupervisor() as supervisor, supervisor.as_default():
                sys.setprofile(at_point(point, act))
                result = {call}
                sys.setprofile(None)
            seen.add(result.value if result else result.error.details["reason"])
            if not places:
                break
        print(seen == {{1, "supervisor_stopped"}})
    """
    assert run_script(tmp_path, script) == "True\n"


@pytest.mark.parametrize("block", ["supervisor", "contextlib.nullcontext()"])
def test_a_handler_that_drains_and_exits_in_the_middle_of_a_call_loses_no_other(tmp_path, gate, block):
    script = f"""
        import contextlib, signal, sys, threading
        import jido_actors as jido
        from tests.support import eventually, pause

        class Signals:
            def __reduce__(self):
                signal.raise_signal(signal.SIGTERM)

        def drain_and_exit(*_):
            supervisor.stop(None)
            print("exiting", flush=True)
            sys.exit()

        def other():
            print(jido.run(pause, dict(path=sys.argv[1]), supervisor=supervisor))

        supervisor = jido.Supervisor()
        signal.signal(signal.SIGTERM, drain_and_exit)
        with {block}:
            threading.Thread(target=other).start()
            eventually(lambda: supervisor.stats().busy)
            jido.run(lambda value: None, dict(value=Signals()), supervisor=supervisor)
    """
    host = start_script(tmp_path, script, gate.path)
    visitor = gate.arrival()
    assert host.stdout.readline() == "exiting\n"
    visitor.release()
    assert output_of(host) == "Ok(None)\n"


def test_running_out_of_descriptors_gives_a_clear_error_and_passes(tmp_path):
    script = """
        import logging, os, resource
        import jido_actors as jido
        from tests.plugins import add

        logging.disable()
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        errors = set()
        for spare in range(16):
            with jido.Supervisor() as supervisor:
                resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))
                hoard = []
                try:
                    while True:
                        hoard.append(os.dup(0))
                except OSError:
                    for _ in range(spare):
                        os.close(hoard.pop())
                result = jido.run(add, dict(a=1), supervisor=supervisor)
                errors.add("ok" if result else (result.error.retryable, "open files" in result.error.message))
                for descriptor in hoard:
                    os.close(descriptor)
                assert spare % 5 or jido.run(add, dict(a=1), supervisor=supervisor)
        assert errors == {"ok", (True, True)}, errors
    """
    assert run_script(tmp_path, script) == ""


def test_a_refused_fork_gives_a_clear_error_and_passes(tmp_path):
    (tmp_path / "no_forks.py").write_text(
        "import errno, os\nfork = os.fork\n"
        "def refusing():\n"
        "    if os.path.exists('full'):\n"
        "        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))\n"
        "    return fork()\n"
        "os.fork = refusing\n"
    )
    script = """
        import logging, pathlib
        import jido_actors as jido

        logging.disable()
        with jido.Supervisor(preload=["no_forks"]) as supervisor, supervisor.as_default():
            pathlib.Path("full").touch()
            error = jido.run(lambda: 1).error
            pathlib.Path("full").unlink()
            print(error.message, error.retryable, jido.run(lambda: 1))
    """
    assert run_script(tmp_path, script).endswith("temporarily unavailable True Ok(1)\n")


def test_descriptors_above_1023_and_closed_standard_streams_work(tmp_path):
    script = """
        import os, resource
        import jido_actors as jido

        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        hoard = [os.dup(0) for _ in range(1100)]
        assert jido.run(lambda: 1) == jido.Ok(1)
        os.close(0)
        os.close(1)
        assert jido.run(lambda: print("nowhere"), supervisor=jido.Supervisor()) == jido.Ok(None)
        os._exit(0)
    """
    assert run_script(tmp_path, script) == ""


@pytest.mark.parametrize("raised", ["SystemExit", "TimeoutError"])
@pytest.mark.parametrize("call", ["jido.run(echo, input)", "jido.wait(jido.run_async(echo, input), 10)"])
def test_what_a_signal_handler_raises_at_any_point_of_a_call_reaches_the_caller(tmp_path, call, raised):
    script = f"""
        import logging, signal, sys
        import jido_actors as jido
        from tests.process.misdeeds import at_point

        logging.disable(logging.WARNING)  # An interrupted call may drop its last event.

        def echo(n):
            return n

        def handler(*_):
            raise {raised}

        def signal_at(point):
            def act(frame):
                places.append(frame.f_code.co_qualname)
                signal.raise_signal(signal.SIGTERM)
            return at_point(point, act)

        signal.signal(signal.SIGTERM, handler)
        for point in range(600):
            if point == 300:
                jido.telemetry.attach(lambda event: None)
            input, places = dict(n=(point,)), []
            assert jido.run(echo, input, timeout=10) == jido.Ok((point,)), point
            try:
                sys.setprofile(signal_at(point % 300))
                result = {call}
                sys.setprofile(None)
            except {raised}:
                continue
            if places and "Selector" not in places[0]:  # `selectors` itself passes over any OSError.
                print("lost in", places, result)
    """
    assert run_script(tmp_path, script) == ""


def test_a_fork_while_a_dead_worker_is_being_cleared_away_gets_its_own_runtime(tmp_path):
    script = """
        import os, threading, warnings
        import jido_actors as jido
        from jido_actors._pool.fleet import Fleet

        warnings.simplefilter("ignore", DeprecationWarning)
        on_death, is_clearing, has_forked = Fleet.on_death, threading.Event(), threading.Event()

        def pause_first(*arguments):
            Fleet.on_death = on_death
            is_clearing.set()
            has_forked.wait()
            on_death(*arguments)

        Fleet.on_death = pause_first
        jido.run_async(lambda: os._exit(1))
        is_clearing.wait()
        reused = [os.open(os.devnull, os.O_RDONLY) for _ in range(4)]
        if os.fork() == 0:
            print(jido.run(lambda: 1), {os.read(descriptor, 1) for descriptor in reused}, flush=True)
            os._exit(0)
        has_forked.set()
        os.wait()
    """
    assert run_script(tmp_path, script) == "Ok(1) {b''}\n"


def test_a_supervisor_that_was_stopped_before_any_call_refuses_a_durable_run(tmp_path):
    script = """
        import jido_actors as jido
        from jido_actors.workflow import END, START, Graph, MemorySaver

        graph = Graph("idle")
        graph.add_node("only", lambda state: None)
        graph.add_edge(START, "only")
        graph.add_edge("only", END)
        with jido.Supervisor() as supervisor:
            workflow = graph.compile(saver=MemorySaver(), supervisor=supervisor)
        print(jido.wait(workflow.invoke_async({})).error.details["reason"])
    """
    assert run_script(tmp_path, script) == "supervisor_stopped\n"


@pytest.mark.parametrize("kind", ["Supervisor(1)", "InProcessSupervisor()"])
def test_a_cancel_that_ctrl_c_cuts_short_at_any_point_can_be_repeated(tmp_path, kind):
    script = f"""
        import sys, time
        import jido_actors as jido
        from tests import seams
        from tests.process.misdeeds import interrupt_at
        from tests.support import eventually

        with jido.{kind} as supervisor:
            for point in range(100):
                handle = jido.run_async(lambda: time.sleep(1000), supervisor=supervisor)
                try:
                    sys.setprofile(interrupt_at(point))
                    jido.cancel(handle)
                    sys.setprofile(None)
                except KeyboardInterrupt:
                    jido.cancel(handle)
                assert handle.done(), point
                eventually(lambda: not seams.has_executions(supervisor))
    """
    assert run_script(tmp_path, script) == ""
