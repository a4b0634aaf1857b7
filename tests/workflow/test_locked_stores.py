"""A store that somebody else has locked, and Ctrl-C: neither may hang a caller or leak a claim."""

import asyncio
import contextlib
import signal
import sqlite3
import threading
import time
from types import SimpleNamespace

import pytest

import jido_actors as jido
from jido_actors.errors import RunConflictError, RunTimeoutError
from jido_actors.workflow import Interrupted, SqliteSaver, interrupt
from jido_actors.workflow._engine import limits
from jido_actors.workflow.savers._waiting import gave_up
from tests import seams
from tests.support import PATIENCE, pause, run_script
from tests.workflow.driver import fails, line


def ask(state):
    return {"answer": interrupt()}


def waits(state):
    pause(state["gate"])


@pytest.fixture
def saver(tmp_path, monkeypatch):
    seams.set_least_wait_for_the_store(monkeypatch, 0.05)
    with SqliteSaver(tmp_path / "runs.db") as saver, jido.InProcessSupervisor() as own, own.as_default():
        assert isinstance(line(ask).compile(saver=saver).invoke({}, run_id="old"), Interrupted)
        yield saver


@pytest.fixture
def is_waiting(monkeypatch):
    """An event that is set once a saver waits."""
    event = threading.Event()
    seams.whenever_a_run_waits_for_the_store(monkeypatch, event.set)
    return event


@contextlib.contextmanager
def locked(saver):
    with contextlib.closing(sqlite3.connect(saver.path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


async def read(stream):
    async for _ in stream:
        pass
    return stream.result


CALLS = {
    "invoke_async": lambda workflow, state: workflow.invoke_async(state, run_id="new"),
    "resume_async": lambda workflow, value: workflow.resume_async("old", value),
    "stream_events": lambda workflow, state: read(workflow.stream_events(state, run_id="new")),
    "resume_events": lambda workflow, value: read(workflow.resume_events("old", value)),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_event_loop_goes_on_and_the_call_keeps_the_values_it_was_given(saver, name):
    async def main():
        with locked(saver):  # Only this loop can let go of it.
            given = {"items": [1]}
            call = CALLS[name](line(ask).compile(saver=saver), given)
            given["items"].clear()
        return await call

    state = asyncio.run(main()).state
    assert state.get("answer", state) == {"items": [1]}


@pytest.mark.parametrize("name", CALLS)
def test_a_refusal_that_comes_late_is_raised_where_the_result_is_taken(saver, name):
    async def main():
        workflow = line(ask).compile(saver=saver)
        with locked(saver):
            calls = [CALLS[name](workflow, {}) for _ in range(2)]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert sum(isinstance(each, RunConflictError) for each in asyncio.run(main())) == 1


def test_a_call_that_waits_for_the_store_can_be_cancelled(saver):
    async def main():
        workflow = line(ask).compile(saver=saver)
        with locked(saver):
            await workflow.resume_events("old", 1).aclose()
            jido.cancel(workflow.invoke_async({}))

    asyncio.run(main())
    assert [(run.run_id, run.status) for run in saver.runs()] == [("old", "paused")]


def test_run_timeout_ends_the_wait_to_begin(saver):
    workflow = line(ask).compile(saver=saver)
    with locked(saver):
        results = [workflow.invoke({}, run_timeout=0.01), workflow.resume("old", 1, run_timeout=0.01)]
        results.append(jido.wait(workflow.invoke_async({}, run_timeout=0.01)))
    assert {type(result.error) for result in results} == {RunTimeoutError}
    assert workflow.resume("old", 2).state == {"answer": 2} and len(saver.runs()) == 1


@pytest.mark.parametrize("end", ["run_timeout", "cancel"])
def test_a_write_that_waits_is_ended_too_and_nothing_is_undone(saver, gate, is_waiting, monkeypatch, end):
    graph = line(("a", waits, {"compensate": fails}))
    limit = 10 * PATIENCE if end == "run_timeout" else None
    handle = graph.compile(saver=saver).invoke_async({"gate": gate.path}, run_timeout=limit)
    visitor = gate.arrival()
    with locked(saver):
        is_waiting.clear()
        visitor.release()
        assert is_waiting.wait(PATIENCE)
        if end == "cancel":
            jido.cancel(handle)
        else:
            monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + limit))
            assert isinstance(jido.wait(handle, PATIENCE).error, RunTimeoutError)
    assert line(("a", dict)).compile(saver=saver).recover(handle.run_id)


def test_ctrl_c_ends_the_wait(saver, is_waiting, monkeypatch):
    ends = []
    monkeypatch.setattr(limits, "gave_up", lambda error: ends.append(gave_up(error)))

    def press():
        assert is_waiting.wait(PATIENCE)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    workflow, presser = line(ask).compile(saver=saver), threading.Thread(target=press)
    with locked(saver), pytest.raises(KeyboardInterrupt):
        is_waiting.clear()
        presser.start()
        workflow.resume("old", 1, run_timeout=None)
    presser.join()
    assert ends == [True]  # The saver was told to give up, and did not merely reach its own limit.
    assert workflow.resume("old", 2).state == {"answer": 2}


@pytest.mark.parametrize("saver_source", ["MemorySaver()", "SqliteSaver('runs.db')"])
@pytest.mark.parametrize("call", ["workflow.invoke({}, run_id=run_id)", "read(run_id)"])
def test_ctrl_c_at_any_point_leaks_no_claim_and_hangs_no_stream(tmp_path, saver_source, call):
    script = f"""
        import itertools, sys
        import jido_actors as jido
        from jido_actors.workflow import *
        from tests import seams
        from tests.process.misdeeds import interrupt_at
        from tests.support import eventually
        from tests.workflow.driver import line

        def read(run_id):
            with workflow.stream_events({{}}, run_id=run_id) as stream:
                kept.append(stream)
                list(stream)

        saver, kept = {saver_source}, []
        with jido.InProcessSupervisor() as supervisor:
            workflow = line(("a", lambda state: None)).compile(saver=saver, supervisor=supervisor)
            assert workflow.invoke({{}})
            for point in itertools.count():
                run_id = str(point)
                try:
                    sys.setprofile(interrupt_at(point))
                    {call}
                    sys.setprofile(None)
                    break
                except KeyboardInterrupt as interruption:
                    kept.append(interruption)  # As a prompt does, so the collector releases nothing.
                if "read" in {call!r}:  # It may have come just before `with` took charge of the stream.
                    eventually(lambda: not seams.has_executions(supervisor))
                assert saver.get(run_id) is None or workflow.recover(run_id), point
            eventually(lambda: not seams.has_executions(supervisor))
        print(point > 100)
    """
    assert run_script(tmp_path, script) == "True\n"


def test_a_run_can_be_stored_as_the_interpreter_exits(tmp_path):
    script = """
        import atexit
        from jido_actors.workflow import *
        from tests.workflow.driver import line

        plain = line(("a", lambda state: dict(n=1)))
        assert plain.compile().invoke({})
        atexit.register(lambda: print(plain.compile(saver=MemorySaver()).invoke({}).state))
    """
    assert run_script(tmp_path, script) == "{'n': 1}\n"
