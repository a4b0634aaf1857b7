"""Shutting down, being dropped, the interpreter's exit, a fork and Ctrl-C."""

import os
import signal
import sys
from concurrent.futures import wait
from concurrent.futures.process import BrokenProcessPool

import pytest

import jido_actors as jido
from tests import seams
from tests.support import (
    PATIENCE,
    eventually,
    is_alive,
    output_of,
    pause,
    run_script,
    start_script,
    wait_for_exit,
)


def test_shutdown_waits_for_the_calls_and_refuses_more():
    with jido.Executor(2) as executor:
        futures = [executor.submit(os.getpid) for _ in range(200)]
    assert all(future.done() for future in futures)
    assert not any(is_alive(future.result()) for future in futures)
    for refused in (executor.submit, executor.schedule, lambda fn: executor.map(fn, [1])):
        with pytest.raises(RuntimeError, match="after shutdown"):
            refused(int)
    executor.shutdown()


@pytest.mark.parametrize("cancel_futures", [False, True])
def test_shutdown_without_waiting(single, gate, cancel_futures):
    running = single.schedule(pause, [gate.path])
    waiting = [single.submit(abs, n) for n in range(20)]
    visitor = gate.arrival()
    single.shutdown(wait=False, cancel_futures=cancel_futures)
    with pytest.raises(RuntimeError):
        single.submit(int)
    if cancel_futures:
        assert all(future.cancelled() for future in wait(waiting).done)
    visitor.release()
    assert running.result() is None
    wait_for_exit(visitor.pid)
    assert cancel_futures or [future.result() for future in waiting] == list(range(20))


def test_an_exception_in_the_block_still_waits():
    with pytest.raises(KeyError), jido.Executor(1) as executor:
        future = executor.submit(abs, -1)
        raise KeyError
    assert future.result(0) == 1


def tidy(path, marker):
    try:
        pause(path)
    finally:
        marker.touch()


@pytest.mark.parametrize(("method", "has_grace"), [("terminate_workers", True), ("kill_workers", False)])
def test_ending_the_workers_at_once(gate, tmp_path, method, has_grace):
    executor = jido.Executor(1, grace=30)
    running, waiting = executor.submit(tidy, gate.path, tmp_path / "tidied"), executor.submit(int)
    pid = gate.arrival().pid
    getattr(executor, method)()
    assert not is_alive(pid)
    assert type(running.exception(0)) is BrokenProcessPool
    assert waiting.cancelled()
    assert (tmp_path / "tidied").exists() == has_grace
    with pytest.raises(RuntimeError):
        executor.submit(int)


def test_a_dropped_executor_finishes_its_calls_and_then_leaves_nothing(gate):
    executor = jido.Executor(1)
    _, last = executor.submit(pause, gate.path), executor.submit(os.getpid)
    has_threads = seams.watch_threads_of(executor)
    del executor
    gate.arrival().release()
    wait_for_exit(last.result())
    eventually(lambda: not has_threads())


@pytest.mark.parametrize("then", ["", "del executor", "executor.shutdown(wait=False)"])
def test_the_interpreters_exit_waits_for_calls_and_callbacks(tmp_path, then):
    source = f"""
        import atexit, time
        import jido_actors as jido
        executor = jido.Executor(1)
        atexit.register(print, "atexit")
        executor.submit(time.sleep, 0.05)
        executor.submit(abs, -1).add_done_callback(lambda future: print(future.result()))
        {then}
    """
    assert run_script(tmp_path, source) == "1\natexit\n"


def test_a_fork_has_workers_of_its_own_and_leaves_the_parents_calls_alone(tmp_path, gate):
    source = """
        import os, sys, warnings
        import jido_actors as jido
        from tests.support import pause
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
        executor = jido.Executor(1)
        worker = executor.submit(os.getpid).result()
        held = executor.submit(pause, sys.argv[1])
        held.add_done_callback(lambda _: print("callback"))
        if not os.fork():
            own = executor.submit(os.getpid).result()
            print(type(held.exception()).__name__, held.cancel(), own != worker)
            sys.exit()
        os.wait()
        print("forked", flush=True)
        held.result()
    """
    host = start_script(tmp_path, source, gate.path)
    visitor = gate.arrival()
    assert [host.stdout.readline() for _ in range(2)] == ["BrokenProcessPool False True\n", "forked\n"]
    visitor.release()
    assert output_of(host) == "callback\n"


@pytest.mark.parametrize(
    "waiting",
    ["with executor: ready(); future.result()", "ready(); executor.shutdown()", "ready(); future.result()"],
)
def test_ctrl_c_that_ends_the_block_or_the_program_kills_the_calls(tmp_path, gate, waiting):
    source = f"""
        import sys
        import jido_actors as jido
        from tests.support import pause
        ready = lambda: print(flush=True)
        executor = jido.Executor(1)
        future, _ = [executor.submit(pause, sys.argv[1]) for _ in range(2)]
        {waiting}
    """
    with start_script(tmp_path, source, gate.path) as host:
        pid = gate.arrival().pid
        host.stdout.readline()
        host.send_signal(signal.SIGINT)
        assert host.communicate()[1].endswith("KeyboardInterrupt\n")
    assert not is_alive(pid)
    assert not gate.is_anyone_waiting()


def test_ctrl_c_at_any_point_of_a_call_leaves_the_executor_sound(single):
    def interrupt(frame, event, _):
        nonlocal countdown
        if event in ("call", "c_return"):
            countdown -= 1
            if countdown == 0:
                raise KeyboardInterrupt

    for point in range(1, 10_000):
        for n in range(3):
            assert single.submit(abs, -n).result() == n
        countdown = point
        try:
            sys.setprofile(interrupt)
            single.submit(abs, -1).result()
            sys.setprofile(None)
        except KeyboardInterrupt:
            continue
        break
    assert point > 30
    single.shutdown()


class Signalling:
    def __reduce__(self):
        signal.raise_signal(signal.SIGUSR1)
        return int, ()


def test_a_signal_handler_may_shut_down_in_the_middle_of_submit(single):
    earlier = single.submit(abs, -1)
    before = signal.signal(signal.SIGUSR1, lambda *_: single.shutdown())
    try:
        future = single.submit(abs, Signalling())
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert earlier.result(0) == 1
    assert type(future.exception()) is BrokenProcessPool


def test_it_works_under_gevent(tmp_path):
    pytest.importorskip("gevent")
    source = """
        from gevent import monkey
        monkey.patch_all()
        import signal
        import jido_actors as jido
        with jido.Executor(1) as executor:
            running, waiting = executor.schedule(signal.pause), executor.submit(int)
            print(waiting.cancel(), running.cancel(), sum(executor.map(abs, range(500))))
    """
    assert run_script(tmp_path, source) == "True True 124750\n"


def test_one_ctrl_c_ends_the_exits_wait_for_every_executor(tmp_path):
    source = """
        import os, signal, threading, time
        import jido_actors as jido
        executors = [jido.Executor(1), jido.Executor(1)]
        futures = [executor.submit(signal.pause) for executor in executors]

        def interrupt():
            while "stopped" not in repr(executors[0]):
                time.sleep(0.001)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        threading.Thread(target=interrupt, daemon=True).start()
    """
    with start_script(tmp_path, source) as host:
        try:
            assert "KeyboardInterrupt" in host.communicate(timeout=PATIENCE)[1]
        finally:
            host.kill()


def test_an_exit_function_may_make_the_first_executor(tmp_path):
    source = """
        import atexit, os
        from concurrent.futures import BrokenExecutor
        import jido_actors as jido
        jido.Executor, jido.run(lambda: 0)

        @atexit.register
        def last():
            with jido.Executor(1) as executor:
                crash = executor.submit(os._exit, 1).exception()
                print(executor.submit(abs, -1).result(), isinstance(crash, BrokenExecutor))
    """
    assert run_script(tmp_path, source) == "1 True\n"
