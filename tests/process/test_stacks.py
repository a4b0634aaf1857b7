import asyncio
import ctypes
import faulthandler
import multiprocessing
import os
import re
import signal
import threading

import pytest

import jido_actors as jido
from jido_actors._platform.processes import SPARE_SIGNAL
from jido_actors._process import process
from jido_actors._process.stacks import stack_text
from tests.seams import expire
from tests.support import PATIENCE, eventually, functions_in, is_alive, pause


def timed_out(target, gate, supervisor, until=lambda visitor: True):
    handle = jido.run_async(target, {"path": gate.path}, supervisor=supervisor)
    visitor = gate.arrival()
    eventually(lambda: until(visitor))
    expire(handle)
    error = jido.wait(handle, PATIENCE).error
    assert (error.type, is_alive(visitor.pid)) == ("timeout", False)
    return error


def read_null():
    ctypes.string_at(0)


def segfault():
    read_null()


def segfault_in_a_thread():
    (thread := threading.Thread(target=read_null)).start()
    thread.join()


@pytest.mark.parametrize(
    ("target", "number", "functions"),
    [
        (segfault, signal.SIGSEGV, ["segfault", "read_null", "string_at"]),
        (segfault_in_a_thread, signal.SIGSEGV, ["read_null", "string_at"]),
        (lambda: os.abort(), signal.SIGABRT, ["<lambda>"]),
    ],
)
def test_a_crash_shows_its_stack_and_keeps_its_signal(processes, target, number, functions):
    error = jido.run(target, supervisor=processes).error
    assert (error.details["signal"], functions_in(error)) == (number, functions)


def größe():
    read_null()


@pytest.mark.parametrize("earlier", [lambda: faulthandler.enable(), lambda: faulthandler.disable()])
def test_an_earlier_calls_use_of_faulthandler_costs_no_stack(earlier):
    with jido.Supervisor(1) as supervisor:
        assert jido.run(earlier, supervisor=supervisor)
        assert functions_in(jido.run(größe, supervisor=supervisor).error)[0] == "größe"


def test_the_crash_of_an_actions_own_fork_is_not_the_workers(processes):
    def fork_then_exit():
        (child := multiprocessing.get_context("fork").Process(target=read_null)).start()
        child.join()
        os._exit(-child.exitcode)

    error = jido.run(fork_then_exit, supervisor=processes).error
    assert (error.details["exit_code"], error.__cause__) == (signal.SIGSEGV, None)


async def fetch(path):
    await wait_for_server(path)


async def wait_for_server(path):
    # The thread tells the gate only once this coroutine is waiting.
    asyncio.get_running_loop().call_soon(threading.Thread(target=pause, args=[path]).start)
    await asyncio.Event().wait()


@pytest.mark.parametrize("grace", [0, PATIENCE])
def test_a_waiting_coroutine_shows_what_it_awaits(gate, grace):
    with jido.Supervisor(grace=grace) as supervisor:
        assert functions_in(timed_out(fetch, gate, supervisor)) == ["fetch", "wait_for_server", "wait"]


def stuck_in_c(path):
    pause(path)
    sum(range(10**15))


def test_code_that_is_stuck_in_c_shows_its_stack_and_is_killed(processes, gate, monkeypatch):
    def is_in_c(visitor):
        visitor.release()
        with open(f"/proc/{visitor.pid}/stat") as stat:
            ticks.append(int(stat.read().rpartition(")")[2].split()[11]))
        return ticks[-1] > ticks[0] + 2

    ticks = []
    monkeypatch.setattr(process, "STACK_SECONDS", 0.5)  # Only the kill can end this one.
    assert functions_in(timed_out(stuck_in_c, gate, processes, is_in_c)) == ["stuck_in_c"]


def test_a_worker_that_will_not_write_is_killed_all_the_same(processes, gate, monkeypatch):
    def deaf(path):
        signal.pthread_sigmask(signal.SIG_BLOCK, [SPARE_SIGNAL])
        pause(path)

    monkeypatch.undo()  # The wait as it is shipped.
    assert timed_out(deaf, gate, processes).__cause__ is None


def test_only_printable_frames_are_read():
    written = b'Stack:\n  File "a.py", line 1 in f\n  File "\x1b[2J", line 2 in g\njunk\n'
    assert re.findall("File.*", stack_text(written)) == ['File "a.py", line 1, in f']
    assert stack_text(b'Stack:\n  File "a.py", line 1 in \\x1b\\u202e\\xe9').endswith("in \\x1b\\u202eé\n")
    assert stack_text(b"\xff" * 1000) == stack_text(b"") == ""
