"""Calls that were measured as quick are sent to a worker in a bunch. None may suffer for it."""

import os
import queue
import signal
import threading
import time

import pytest

import jido_actors as jido
from jido_actors import Ok
from jido_actors._loop.reactor import reactor
from jido_actors._pool import lending, pool, speeds, worker
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause, wait_for_exit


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
    monkeypatch.setattr(worker, "STALL", 1000.0)
    monkeypatch.setattr(speeds, "TINY", 1e9)

    def start(*inputs):
        assert jido.run(step, {"log": None, "n": 0})
        blocker = jido.run_async(pause, {"path": gate.path})
        visitor = gate.arrival()
        handles = [
            jido.run_async(step, {"log": tmp_path / "log", "n": n, **more}) for n, more in enumerate(inputs)
        ]
        eventually(lambda: not seams.queue_of(single).inbox)
        visitor.release()
        assert jido.wait(blocker, None)
        first = gate.arrival()
        assert len(seams.queue_of(single)) == 0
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
    (job,) = seams.execution_of(handles[0]).jobs()
    arrivals = queue.SimpleQueue()

    def kill_late():
        """While this holds the reactor, the host cannot read the first reply."""
        first.release()
        arrivals.put(gate.arrival())
        seams.queue_of(single).kill_now(job, jido.errors.ExecutionCancelledError())
        arrivals.put(None)

    reactor.call_soon(kill_late)
    second, _ = arrivals.get(), arrivals.get()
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


@pytest.fixture
def lent(single, monkeypatch):
    """The one worker is on loan and stays so, and a caller who borrows it waits for whatever comes first."""
    monkeypatch.setattr(lending, "TERM", 1000.0)
    seams.make_borrowers_wait(monkeypatch, PATIENCE)
    pid = jido.run(os.getpid).unwrap()
    eventually(lambda: seams.has_lent_a_worker(single))
    return pid


def test_a_blocked_caller_reads_its_own_answer(lent):
    release = threading.Event()
    reactor.call_soon(release.wait)
    try:
        assert jido.run(os.getpid) == Ok(lent)
    finally:
        release.set()


def test_what_a_borrower_has_read_is_not_overtaken_by_what_the_reactor_reads(lent, single, monkeypatch):
    def count(to, context: jido.Context):
        for n in range(to):
            context.emit(n)

    monkeypatch.setattr(speeds, "QUICK", 1e9)  # So that even `run_async` borrows.
    assert jido.wait(jido.run_async(count, {"to": 0}), None)
    assert jido.wait(jido.run_async(count, {"to": 0}), None)
    eventually(lambda: seams.has_lent_a_worker(single))
    mailbox = queue.Queue()
    handle = jido.run_async(count, {"to": 100}, reply_to=mailbox)
    assert jido.wait(handle, None)
    assert [mailbox.get() for _ in range(100)] == [jido.Progress(handle.ref, n) for n in range(100)]


def test_a_call_that_is_queued_while_the_only_worker_is_borrowed_gets_it_next(lent, single, gate):
    def outlast_the_loan(path, context: jido.Context):
        pause(path)
        context.emit("this is no answer, so the borrower hands the worker back")

    borrower = threading.Thread(target=jido.run, args=[outlast_the_loan, {"path": gate.path}])
    borrower.start()
    visitor = gate.arrival()
    handle = jido.run_async(os.getpid)
    eventually(lambda: seams.queue_of(single).waiting)
    visitor.release()
    borrower.join()
    assert jido.wait(handle, 10) == Ok(lent)


def test_so_does_one_that_is_queued_just_after_the_borrower_found_the_queue_empty(lent, single, monkeypatch):
    results = queue.SimpleQueue()

    def queue_another():
        threading.Thread(target=lambda: results.put(jido.run(os.getpid, timeout=10))).start()
        eventually(lambda: seams.queue_of(single).waiting)

    seams.before_the_next_borrower_sends(monkeypatch, single, queue_another)
    assert (jido.run(os.getpid), results.get()) == (Ok(lent), Ok(lent))


def test_a_call_that_was_overtaken_gets_a_new_worker_though_the_queue_is_moving(gate, monkeypatch):
    monkeypatch.setattr(pool, "usable_cores", lambda: 1)
    monkeypatch.setattr(speeds, "TINY", 0)
    with jido.Supervisor(2) as supervisor, supervisor.as_default():
        handles = [jido.run_async(pause, {"path": gate.path, "label": n}) for n in range(2)]
        for visitor in gate.arrivals(2).values():
            visitor.release()
        assert all(jido.wait(handle, None) for handle in handles)
        seams.take_the_queue_to_be_moving(monkeypatch)
        monkeypatch.setattr(speeds, "QUICK", 1e9)
        seams.lend_no_worker(monkeypatch)
        idle = seams.idle_workers_of(supervisor)
        eventually(lambda: len(idle) == 2)
        frozen = idle[-1].process.control.pid
        os.kill(frozen, signal.SIGSTOP)
        overtaken = jido.run_async(os.getpid)
        assert jido.run(os.getpid).unwrap() != frozen
        os.kill(frozen, signal.SIGKILL)
        assert jido.wait(overtaken, 10)


def test_a_lent_worker_that_dies_costs_no_call(lent):
    os.kill(lent, signal.SIGKILL)
    wait_for_exit(lent)
    assert jido.run(os.getpid).unwrap() != lent


def test_a_lent_worker_is_recalled_for_a_queued_call_and_for_a_stop(lent, single):
    assert [jido.wait(each, None) for each in [jido.run_async(os.getpid) for _ in range(3)]] == [Ok(lent)] * 3
    assert jido.run(os.getpid) == Ok(lent)
    eventually(lambda: seams.has_lent_a_worker(single))
    single.stop()
    assert not is_alive(lent)


@pytest.mark.parametrize("workers", [1, 3])
def test_on_each_worker_calls_start_in_the_order_made(workers):
    def stamp(seconds):
        now = time.monotonic_ns()
        if seconds:
            time.sleep(seconds)  # Longer than a stall, so what was sent behind it is taken back.
        return os.getpid(), now

    with jido.Supervisor(workers) as supervisor, supervisor.as_default():
        for _ in range(20):
            jido.run(stamp, {"seconds": 0})
        handles = [jido.run_async(stamp, {"seconds": 0.01 * (n % 97 == 5)}) for n in range(1500)]
        stamps = [jido.wait(handle, None).unwrap() for handle in handles]
    assert sorted(stamps, key=lambda stamp: stamp[0]) == sorted(stamps)


def test_a_call_that_finds_the_lent_worker_out_of_date_runs_once_with_the_new_umask(lent, tmp_path):
    def note(log):
        step(log, 1)
        return os.getpid(), os.umask(0)

    usual = os.umask(0o057)
    try:
        assert jido.run(note, {"log": tmp_path / "log"}) == Ok((lent, 0o057))
    finally:
        os.umask(usual)
    assert (tmp_path / "log").read_text() == "1 "


def behind_a_bunch(single, log, count, crashing=None):
    """Starts calls, from number 2 on, and waits until the worker has been topped up with some of them."""
    inputs = [{"log": log, "n": n, "crash": n == crashing} for n in range(2, count)]
    handles = [jido.run_async(step, input) for input in inputs]
    eventually(lambda: len(seams.queue_of(single)) < seams.least_top_up())
    return handles


def test_calls_that_top_up_a_bunch_start_in_order_and_fail_alone(bunch, single, gate, tmp_path):
    handles, first = bunch({"gate": gate.path}, {})
    handles += behind_a_bunch(single, tmp_path / "log", 200, crashing=30)
    jido.cancel(handles.pop(10))
    first.release()
    results = [jido.wait(handle, None) for handle in handles]
    started = [n for n in range(200) if n != 10]
    assert [result.value for result in results if result] == [n for n in started if n != 30]
    assert list(map(int, (tmp_path / "log").read_text().split())) == started


def test_a_bunch_is_not_topped_up_once_the_host_has_redirected_its_output(bunch, single, gate, tmp_path):
    handles, first = bunch({"gate": gate.path}, {})
    stdout = os.dup(1)
    try:
        with open(tmp_path / "out", "wb") as file:
            os.dup2(file.fileno(), 1)
        handles += [jido.run_async(step, {"log": "/dev/stdout", "n": n}) for n in range(2, 200)]
        eventually(lambda: not seams.queue_of(single).inbox)
        first.release()
        assert all(jido.wait(handle, None) for handle in handles)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    assert list(map(int, (tmp_path / "out").read_text().split())) == list(range(2, 200))


def test_topping_up_never_blocks_on_the_smallest_pipe(bunch, single, gate):
    """A user who is over the quota of pipes gets such ones."""
    (done, *handles), first = bunch({"gate": gate.path}, {"gate": gate.path}, {})
    first.release()
    second = gate.arrival()
    assert jido.wait(done, None)
    [busy] = seams.workers_of(single)
    seams.shrink_ticket_pipe(busy)
    handles += [jido.run_async(step, {"log": None, "n": n}) for n in range(600)]
    eventually(lambda: not seams.queue_of(single).inbox)
    turned = threading.Event()
    reactor.call_soon(turned.set)
    assert turned.wait(PATIENCE)
    second.release()
    assert all(jido.wait(handle, None) for handle in handles)
