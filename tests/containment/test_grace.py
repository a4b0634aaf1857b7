import asyncio
import contextlib
import contextvars
import ctypes
import logging
import os
import queue
import signal
import time

import pytest

import jido_actors as jido
from jido_actors._platform.processes import SPARE_SIGNAL
from jido_actors.errors import ActionTimeoutError, ConfigurationError
from tests.support import PATIENCE, is_alive

LONG = 10 * PATIENCE  # A test that waited out this much grace would time out.


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture
def note(notes):
    return notes / os.urandom(4).hex()


@pytest.fixture(scope="module", params=["plain", "sandboxed"])
def graceful(request, notes):
    sandbox = jido.Sandbox(write=[notes]) if request.param == "sandboxed" else None
    with jido.Supervisor(grace=LONG, sandbox=sandbox) as supervisor:
        yield supervisor


def started(target, supervisor, **input):
    """The handle, and the worker's pid, which the Action emits from within its `try` block."""
    mailbox = queue.Queue()
    handle = jido.run_async(target, input, reply_to=mailbox, supervisor=supervisor)
    return handle, mailbox.get(timeout=PATIENCE).value


def actions():
    def sleeping(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            time.sleep(LONG)
        except Exception:
            note.write_text("caught")
        finally:
            note.write_text("tidied")

    def chattering(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            while True:
                context.emit(bytes(300_000))
        finally:
            context.emit("last")
            time.sleep(0.02)  # Time for the host to kill it, if that followed half a frame.
            note.write_text("tidied")

    async def awaiting(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            await asyncio.sleep(LONG)
        finally:
            await asyncio.sleep(0.05)
            note.write_text("tidied")

    async def blocking_its_loop(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            time.sleep(LONG)
        finally:
            await asyncio.sleep(0.001)
            note.write_text("tidied")

    async def blocked_by_a_subtask(note, context: jido.Context):
        async def spin():
            context.emit(os.getpid())
            while True:
                pass

        try:
            await asyncio.gather(spin(), asyncio.sleep(LONG))
        finally:
            await asyncio.sleep(0.001)
            note.write_text("tidied")

    return [sleeping, chattering, awaiting, blocking_its_loop, blocked_by_a_subtask]


@pytest.mark.parametrize("action", actions(), ids=lambda action: action.__name__)
def test_finally_runs_before_a_cancel_returns(graceful, note, action):
    handle, pid = started(action, graceful, note=note)
    jido.cancel(handle)
    assert (note.read_text(), is_alive(pid)) == ("tidied", False)


def test_a_call_that_misses_the_first_signal_still_unwinds(graceful, note):
    def miss_one(note, context: jido.Context):
        signal.pthread_sigmask(signal.SIG_BLOCK, [SPARE_SIGNAL])
        try:
            context.emit(os.getpid())
            signal.sigwait([SPARE_SIGNAL])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [SPARE_SIGNAL])
            while True:
                time.sleep(0.01)
        finally:
            note.write_text("tidied")

    jido.cancel(started(miss_one, graceful, note=note)[0])
    assert note.read_text() == "tidied"


@pytest.mark.parametrize("shape", ["function", "waiting coroutine", "blocking coroutine"])
def test_the_repeated_signal_interrupts_no_system_call_of_the_clean_up(supervise, note, shape):
    def tidy(note):
        note.write_text(str(ctypes.CDLL(None).usleep(400_000)))  # Python's own `sleep` would go on by itself.

    def function(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            while True:
                time.sleep(0.01)
        finally:
            tidy(note)

    async def coroutine(note, context: jido.Context):
        if shape == "blocking coroutine":
            function(note, context)
        try:
            context.emit(os.getpid())
            await asyncio.Event().wait()
        finally:
            tidy(note)

    target = function if shape == "function" else coroutine
    jido.cancel(started(target, supervise(1, grace=LONG), note=note)[0])
    assert note.read_text() == "0"


def test_a_further_signal_does_not_cut_the_clean_up_short(supervise, note):
    async def blocking(note, context: jido.Context):
        try:
            context.emit(os.getpid())
            while True:
                time.sleep(0.01)
        finally:
            signal.raise_signal(SPARE_SIGNAL)
            note.write_text("tidied")

    jido.cancel(started(blocking, supervise(1, grace=LONG), note=note)[0])
    assert note.read_text() == "tidied"


@pytest.mark.parametrize("way", ["await", "task", "gather", "group", "shared context", "shield"])
def test_a_task_that_blocks_the_loop_may_await_in_its_clean_up(supervise, note, way):
    async def block(note, context):
        try:
            context.emit(os.getpid())
            while True:
                time.sleep(0.01)
        finally:
            await asyncio.sleep(0.01)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.01):
                    await asyncio.Event().wait()
            note.write_text("child")

    async def in_group(child, variables):
        async with asyncio.TaskGroup() as group:
            group.create_task(child, context=variables)

    async def parent(note, way, context: jido.Context):
        child = block(note, context)
        try:
            if way == "group":
                await in_group(child, None)
            elif way == "shared context":
                shared = contextvars.copy_context()
                await asyncio.create_task(in_group(child, shared), context=shared)
            elif way == "await":
                await child
            elif way == "shield":
                await asyncio.shield(child := asyncio.create_task(child))
            else:
                await (asyncio.gather if way == "gather" else asyncio.create_task)(child)
        finally:
            await (asyncio.wait([child]) if way == "shield" else asyncio.sleep(0.01))
            note.write_text(f"{note.read_text()}, parent")

    jido.cancel(started(parent, supervise(1, grace=LONG), note=note, way=way)[0])
    assert note.read_text() == "child, parent"


def test_a_call_that_ends_nicely_in_its_grace_still_timed_out(supervise, caplog):
    def recover():
        try:
            time.sleep(LONG)
        except BaseException:
            logging.warning("tidied by %d", os.getpid())
        return "fine"

    supervise(1, grace=LONG, call_timeout=0.5)
    jido.run(lambda: 1).unwrap()
    assert type(jido.run(recover).error) is ActionTimeoutError
    assert not is_alive(int(caplog.messages[0].removeprefix("tidied by ")))


def test_an_action_that_will_not_unwind_is_killed_when_grace_ends(supervise):
    def stubborn(context: jido.Context):
        while True:
            try:
                context.emit(os.getpid())
                time.sleep(LONG)
            except BaseException:
                continue

    handle, pid = started(stubborn, supervise(grace=0.05))
    assert not jido.wait(handle, timeout=0)
    assert not is_alive(pid)


def test_stopping_the_supervisor_gives_grace(supervise, note):
    supervisor = supervise(grace=LONG)
    handle, pid = started(actions()[0], supervisor, note=note)
    supervisor.stop()
    assert (note.read_text(), is_alive(pid)) == ("tidied", False)
    assert jido.wait(handle).error.details["reason"] == "supervisor_stopped"


def test_without_grace_nothing_more_runs(processes, note):
    jido.cancel(started(actions()[0], processes, note=note)[0])
    assert not note.exists()


@pytest.mark.parametrize("grace", [-1, None, float("inf"), float("nan"), True, "1"])
def test_a_bad_grace_is_refused(grace):
    with pytest.raises(ConfigurationError, match="grace must be"):
        jido.Supervisor(grace=grace)
