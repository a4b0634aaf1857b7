"""Calls that were measured as quick are sent to a worker in a bunch. None may suffer for it."""

import os
import queue
import threading

import pytest

import jido_actors as jido
from jido_actors import Ok
from jido_actors._exec.driver import Driver
from jido_actors._pool import link
from jido_actors._pool.channel import Channel
from tests.support import eventually, pause


def step(log, n, gate=None, crash=False):
    if log:
        os.write(descriptor := os.open(log, os.O_APPEND | os.O_WRONLY | os.O_CREAT), b"%d " % n)
        os.close(descriptor)
    if gate:
        pause(gate, n)
    if crash:
        os._exit(1)
    return n


@pytest.fixture
def bunch(single, gate, tmp_path, monkeypatch):
    """Starts calls so that they all go to the one worker together, and the first waits at the gate."""
    monkeypatch.setattr(link, "_STALL", 1000.0)
    monkeypatch.setattr(link, "QUICK_MICROSECONDS", 1e9)

    def start(*inputs):
        assert jido.run(step, {"log": None, "n": 0})
        single._backend._cores = 1
        blocker = jido.run_async(pause, {"path": gate.path})
        visitor = gate.arrival()
        handles = [
            jido.run_async(step, {"log": tmp_path / "log", "n": n, **more}) for n, more in enumerate(inputs)
        ]
        visitor.release()
        assert jido.wait(blocker, None)
        first = gate.arrival()
        assert [len(each.shipment.jobs) for each in single._backend._links] == [len(inputs)]
        return handles, first

    return start


@pytest.fixture
def ran(tmp_path):
    return lambda: sorted(map(int, (tmp_path / "log").read_text().split()))


def test_a_call_sent_ahead_does_not_die_with_its_neighbour(bunch, gate, ran):
    handles, first = bunch({"gate": gate.path}, {"crash": True}, {}, {})
    first.release()
    results = [jido.wait(handle, None) for handle in handles]
    assert [result.value if result else None for result in results] == [0, None, 2, 3]
    assert ran() == [0, 1, 2, 3]


def test_cancelling_a_call_that_was_sent_ahead_kills_nothing_and_it_never_starts(bunch, gate, ran):
    handles, first = bunch({"gate": gate.path}, {}, {})
    jido.cancel(handles[1])
    first.release()
    assert [jido.wait(handle, None) for handle in handles[::2]] == [Ok(0), Ok(2)]
    assert ran() == [0, 2]


def test_cancelling_the_running_call_spares_those_behind_it(bunch, gate, ran):
    handles, _ = bunch({"gate": gate.path}, {}, {})
    jido.cancel(handles[0])
    assert [jido.wait(handle, None) for handle in handles[1:]] == [Ok(1), Ok(2)]
    assert ran() == [0, 1, 2]


def test_a_kill_for_a_call_that_has_finished_does_not_land_on_the_next(bunch, single, gate):
    handles, first = bunch({"gate": gate.path}, {"gate": gate.path})
    (worker,) = single._backend._links
    (job,) = handles[0]._execution._jobs
    with worker._lock:  # The host cannot read the first reply until the kill has been decided.
        first.release()
        second = gate.arrival()
        job.verdict = jido.errors.ExecutionCancelledError()
        worker._kill(job)
    second.release()
    assert jido.wait(handles[1], None) == Ok(1)


def test_no_call_waits_behind_one_that_proves_slow(gate):
    with jido.Supervisor(2) as supervisor, supervisor.as_default():
        inputs = [{"log": None, "n": n, "gate": gate.path if n == 1500 else None} for n in range(3000)]
        handles = [jido.run_async(step, input) for input in inputs]
        slow = handles.pop(1500)
        assert all(jido.wait(handle, None) for handle in handles)
        eventually(lambda: supervisor.stats().busy == 1)
        gate.arrival().release()
        assert jido.wait(slow, None) == Ok(1500)


def test_progress_that_the_caller_reads_is_not_overtaken_by_the_reactor(single, gate, monkeypatch):
    def count(path, context: jido.Context):
        if path:
            context.emit(0)
            pause(path)
            context.emit(1)

    monkeypatch.setattr(link, "QUICK_MICROSECONDS", 1e9)
    assert jido.wait(jido.run_async(count, {"path": None}), None)
    job_progress, is_overtaken, readers = Driver.job_progress, threading.Event(), []

    def dawdle(*arguments):
        readers.append(threading.current_thread())
        if len(readers) == 1:
            gate.arrival().release()
            is_overtaken.wait(0.2)
        job_progress(*arguments)
        is_overtaken.set()

    monkeypatch.setattr(Driver, "job_progress", dawdle)
    monkeypatch.setattr(Channel, "wait", lambda self, **_: self._arrivals.poll(60_000))
    mailbox = queue.Queue()
    handle = jido.run_async(count, {"path": gate.path}, reply_to=mailbox)
    assert jido.wait(handle, None)
    assert readers[0] is threading.current_thread()
    assert [mailbox.get() for _ in range(2)] == [jido.Progress(handle.ref, n) for n in range(2)]
