"""Nothing that a failed Action started may act once its error has returned."""

import _thread
import asyncio
import contextlib
import functools
import os
import socket
import subprocess
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import jido_actors as jido
from jido_actors import Ok
from jido_actors.flow import Flow, Map
from tests import seams
from tests.process.misdeeds import pid
from tests.support import PATIENCE, is_alive

LONG = 10 * PATIENCE
kept = []


@functools.cache
def warm_pool():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    return pool


@functools.cache
def warm_processes():
    pool = ProcessPoolExecutor(1)
    pool.submit(int).result()
    return pool


@functools.cache
def background_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@functools.cache
def own_loop():
    return asyncio.new_event_loop()


def watch_a_socket(loop):
    kept.extend(socket.socketpair())
    loop.add_reader(kept[-1], print)


def keep_calling(loop):
    loop.call_soon(keep_calling, loop)


def finish_a_future(_):
    future = ThreadPoolExecutor(1).submit((go := threading.Event()).wait)
    future.add_done_callback(lambda _: time.sleep(LONG))
    go.set()
    future.result()


UNFINISHED = {
    "task": lambda loop: kept.append(loop.create_task(asyncio.Event().wait())),
    "timer": lambda loop: loop.call_later(LONG, print),
    "callback": keep_calling,
    "reader": watch_a_socket,
    "thread": lambda _: threading.Thread(target=time.sleep, args=[LONG]).start(),
    "bare thread": lambda _: _thread.start_new_thread(time.sleep, (LONG,)),
    "future's callback": finish_a_future,
    "executor": lambda loop: loop.run_in_executor(None, time.sleep, LONG),
    "warm pool": lambda _: warm_pool().submit(time.sleep, LONG),
    "child": lambda _: kept.append(subprocess.Popen(["sleep", str(LONG)])),
    "orphan": lambda _: os.system(f"sleep {LONG} &"),
}


async def leave(kind, fails):
    UNFINISHED[kind](asyncio.get_running_loop())
    if fails:
        raise ValueError("declined")


async def fail_tidily():
    await asyncio.to_thread(int)
    await asyncio.wait_for(asyncio.gather(asyncio.sleep(0), asyncio.sleep(0.001)), LONG)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.sleep(LONG), 0.001)
    subprocess.run(["true"], check=True)
    thread = threading.Thread(target=int)
    thread.start()
    thread.join()
    raise ValueError("declined")


@pytest.mark.parametrize("kind", UNFINISHED)
def test_a_failure_that_leaves_work_running_returns_once_its_worker_is_dead(single, kind):
    worker = jido.run(lambda: warm_pool() and os.getpid()).unwrap()
    error = jido.run(leave, {"kind": kind, "fails": True}).error
    assert not is_alive(worker)
    assert error.raised(ValueError)
    assert jido.run(pid)
    assert single.stats().crashed == 0


@pytest.mark.parametrize("kind", UNFINISHED)
def test_what_a_success_left_is_not_held_against_a_later_failure(single, kind):
    worker = jido.run(pid)
    assert jido.run(leave, {"kind": kind, "fails": False}) == Ok(None)
    assert jido.run(fail_tidily).error.raised(ValueError)
    assert jido.run(pid) == worker


def leave_on_own_loop(kind, fails):
    own_loop().run_until_complete(leave(kind, fails))


@pytest.mark.parametrize("kind", ["task", "timer", "reader"])
def test_a_loop_that_an_action_keeps_counts_too(single, kind):
    worker = jido.run(pid).unwrap()
    assert jido.run(leave_on_own_loop, {"kind": kind, "fails": False})
    assert jido.run(lambda: own_loop().run_until_complete(fail_tidily())).error.raised(ValueError)
    assert is_alive(worker)
    assert jido.run(leave_on_own_loop, {"kind": kind, "fails": True}).error.raised(ValueError)
    assert not is_alive(worker)


@pytest.mark.parametrize(
    "hand_over",
    [
        lambda: warm_processes().submit(time.sleep, LONG),
        lambda: asyncio.run_coroutine_threadsafe(asyncio.sleep(LONG), background_loop()),
    ],
)
def test_work_that_was_handed_to_an_older_process_or_loop_counts_too(single, hand_over):
    worker = jido.run(lambda: warm_processes() and background_loop() and os.getpid()).unwrap()
    assert jido.run(lambda: hand_over() and 1 / 0).error.raised(ZeroDivisionError)
    assert not is_alive(worker)


def test_a_thread_that_is_about_to_exit_costs_no_worker(single):
    def fail_as_it_exits():
        thread = threading.Thread(target=(done := threading.Event()).wait)
        thread.start()
        thread.join = lambda timeout: done.set() or threading.Thread.join(thread)
        raise ValueError("declined")

    worker = jido.run(pid)
    assert jido.run(fail_as_it_exits).error.raised(ValueError)
    assert jido.run(pid) == worker


def test_a_thread_that_an_earlier_call_has_only_just_started_costs_no_worker(single):
    def start_one():
        seams.start_a_thread_that_stays_starting()
        return os.getpid()

    worker = jido.run(start_one).unwrap()
    assert jido.run(lambda: 1 / 0).error.raised(ZeroDivisionError)
    assert is_alive(worker)


def test_a_result_that_cannot_cross_is_such_a_failure(single):
    worker = jido.run(pid).unwrap()
    assert not jido.run(lambda: UNFINISHED["thread"](None) or threading.Lock())
    assert not is_alive(worker)


def test_a_failure_marks_its_group_as_stopped_in_every_worker():
    def fail():
        return jido.Err(jido.errors.ActionExecutionError("declined", {"group": seams.running_group()}))

    with jido.Supervisor(max_calls_per_worker=1) as supervisor, supervisor.as_default():
        group = jido.run(Flow("each", [Map("items", fail, over=[1])], output={})).error.details["group"]
        stopped = [jido.run(seams.is_group_stopped, {"group": each}) for each in (group, group + 1)]
        assert stopped == [Ok(True), Ok(False)]


def test_a_group_is_stopped_before_the_error_is_written_out(single):
    class Declined(Exception):
        def __str__(self):
            return f"stopped: {seams.is_any_group_stopped()}"

    def fail():
        raise Declined

    error = jido.run(Flow("each", [Map("items", fail, over=[1])], output={})).error
    assert "stopped: False" in error.message and "stopped: True" in "".join(traceback.format_exception(error))
