"""Cancelling, callbacks, `map`, and the code that takes any executor."""

import asyncio
import copyreg
import gc
import itertools
import operator
import os
import queue
import random
import signal
import sys
import threading
import weakref
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, CancelledError, as_completed, wait
from unittest import mock

import pytest

import jido_actors as jido
from jido_actors._loop.reactor import reactor
from tests import seams
from tests.support import PATIENCE, eventually, is_alive, pause


def test_only_a_call_that_has_not_begun_is_cancelled(single, gate, tmp_path):
    first, second = single.submit(pause, gate.path), single.submit((tmp_path / "ran").touch)
    visitor, seen = gate.arrival(), []
    second.add_done_callback(lambda _: seen.append(threading.current_thread()))
    assert (first.cancel(), first.running(), second.running()) == (False, True, False)
    assert second.cancel() and second.cancel() and second.cancelled()
    assert seen == [threading.current_thread()]
    assert wait([second], 0).done == {second}
    with pytest.raises(CancelledError):
        second.result()
    visitor.release()
    single.shutdown()
    assert (first.result(), first.cancel(), len(seen)) == (None, False, 1)
    assert not (tmp_path / "ran").exists()


def test_a_call_that_a_worker_has_been_sent_is_cancelled_while_its_ticket_is_there(single, tmp_path):
    pid = single.submit(os.getpid).result()
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: open_state(pid) == "T")
    future = single.submit((tmp_path / "ran").touch)
    eventually(lambda: seams.is_with_a_worker(future))
    assert future.cancel()
    os.kill(pid, signal.SIGCONT)
    assert single.submit(os.getpid).result() == pid
    assert not (tmp_path / "ran").exists()


def open_state(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0]


ran = []


def note(n):
    sys.modules[__name__].ran.append(n)


def test_in_a_burst_exactly_the_calls_that_were_not_cancelled_run(single):
    single.submit(note, -1).result()
    futures, cancelled = [], set()
    for n in range(4000):
        futures.append(single.submit(note, n))
        if n % 40 == 39 and futures[victim := n - random.randrange(40)].cancel():
            cancelled.add(victim)
    wait(futures)
    assert cancelled == {n for n, future in enumerate(futures) if future.cancelled()} != set()
    done = single.submit(lambda: sys.modules[__name__].ran).result()
    assert done == [n for n in range(-1, 4000) if n not in cancelled]


def test_cancelling_a_scheduled_call_kills_it(single, gate):
    running, waiting = single.schedule(pause, [gate.path]), single.schedule(pause, [gate.path])
    pid, seen = gate.arrival().pid, queue.SimpleQueue()
    running.add_done_callback(seen.put)
    assert running.running() and waiting.cancel() and running.cancel()
    assert running.cancelled() and not is_alive(pid)
    assert seen.get(timeout=PATIENCE) is running
    finished = single.schedule(abs, [-1])
    assert (finished.result(), finished.cancel()) == (1, False)


def test_a_callback_may_block_submit_cancel_and_shut_down(single, gate):
    seen = queue.SimpleQueue()

    def callback(_):
        seen.put(single.submit(abs, -1).result())
        seen.put(single.schedule(signal.pause).cancel())
        single.shutdown()
        seen.put(reactor.is_current())

    single.submit(pause, gate.path).add_done_callback(callback)
    gate.arrival().release()
    assert [seen.get(timeout=PATIENCE) for _ in range(3)] == [1, True, False]


def test_callbacks_run_in_order_and_one_that_raises_stops_none(single, gate, caplog):
    futures, seen = [single.submit(pause, gate.path), *(single.submit(abs, n) for n in range(50))], []
    for future in futures:
        future.add_done_callback(lambda future: future is futures[0] and sys.exit())
        future.add_done_callback(seen.append)
    gate.arrival().release()
    single.shutdown()
    assert seen == futures
    assert "exception calling callback" in caplog.text


def where():
    return threading.current_thread().name


class Witness:
    def __reduce__(self):
        return where, ()


def test_nothing_is_unpickled_on_the_reactor(executor):
    places = {executor.submit(Witness).result() for _ in range(50)} | set(
        executor.map(operator.call, [Witness])
    )
    assert "jido-reactor" not in places


class Big:
    pass


def test_neither_arguments_nor_results_are_kept(executor):
    argument = Big()
    future = executor.submit(lambda big: big, argument)
    references = [weakref.ref(each) for each in (argument, future, future.result())]
    del argument, future
    # A free-threaded Python leaves an object for the thread that made it to free, or for the collector.
    collect = bool if getattr(sys, "_is_gil_enabled", lambda: True)() else gc.collect
    eventually(lambda: collect() is not None and not any(each() for each in references))


def test_wait_and_as_completed(executor, gate):
    slow, failing = executor.submit(pause, gate.path), executor.submit(int, "x")
    quick = executor.submit(abs, -1)
    assert wait([slow, failing], return_when=FIRST_EXCEPTION) == ({failing}, {slow})
    assert wait([slow, quick], return_when=FIRST_COMPLETED) == ({quick}, {slow})
    with pytest.raises(TimeoutError):
        slow.result(0.01)
    finishing = as_completed([slow, quick])
    assert next(finishing) is quick
    gate.arrival().release()
    assert list(finishing) == [slow]


def test_run_in_executor(single, gate):
    async def main():
        loop = asyncio.get_running_loop()
        squares = await asyncio.gather(*(loop.run_in_executor(single, pow, n, 2) for n in range(99)))
        assert squares == [n * n for n in range(99)]
        with pytest.raises(ZeroDivisionError):
            await loop.run_in_executor(single, divmod, 1, 0)
        task = asyncio.wrap_future(future := single.schedule(pause, [gate.path]))
        pid = gate.arrival().pid
        task.cancel()
        await asyncio.sleep(0)
        assert future.cancelled() and not is_alive(pid)

    asyncio.run(main())


@mock.patch.dict(copyreg.dispatch_table)  # If tblib is installed, dask has it pickle every exception.
def test_dask(executor):
    dask = pytest.importorskip("dask")
    parts = [dask.delayed(lambda n: (n * n, os.getpid()))(n) for n in range(20)]
    squares, pids = zip(*dask.compute(*parts, scheduler=executor), strict=True)
    assert squares == tuple(n * n for n in range(20))
    assert os.getpid() not in pids
    with dask.config.set(scheduler=executor), pytest.raises(ZeroDivisionError):
        dask.delayed(divmod)(1, 0).compute()


@pytest.mark.parametrize("buffersize", [None, 2])
@pytest.mark.parametrize("chunksize", [1, 3, 100])
def test_map(executor, chunksize, buffersize):
    options, offset = {"chunksize": chunksize, "buffersize": buffersize}, 5
    assert list(executor.map(pow, range(10), itertools.repeat(2), **options)) == [n * n for n in range(10)]
    assert list(executor.map(lambda n: n + offset, range(10), **options)) == list(range(5, 15))
    assert list(executor.map(abs, [], **options)) == list(executor.map(abs, **options)) == []
    with pytest.raises(ZeroDivisionError):
        list(executor.map(divmod, [1, 1], [1, 0], **options))


def test_each_item_of_a_map_has_its_own_random_numbers(executor):
    generator = random.Random(1)
    assert len(set(executor.map(lambda _: generator.random(), range(20)))) == 20


def test_map_reads_only_as_far_ahead_as_its_buffer(executor):
    numbers = itertools.count()
    results = executor.map(str, numbers, buffersize=3)
    assert (next(results), next(results), next(numbers)) == ("0", "1", 5)


@pytest.mark.parametrize("options", [{"chunksize": 0}, {"buffersize": 0}])
def test_map_refuses_a_size_below_one(executor, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        executor.map(abs, [1], **options)


@pytest.mark.parametrize("chunksize", [1, 2])
def test_a_map_that_times_out_cancels_what_has_not_begun(single, gate, chunksize):
    results = single.map(pause, [gate.path] * 6, timeout=0.01, chunksize=chunksize)
    visitor = gate.arrival()
    with pytest.raises(TimeoutError):
        next(results)
    eventually(lambda: ", 0 calls queued" in repr(single))
    visitor.release()
    if chunksize == 2:
        gate.arrival().release()
    single.shutdown()
    assert not gate.is_anyone_waiting()


def test_a_map_that_nobody_reads_still_runs(tmp_path):
    with jido.Executor(1) as executor:
        executor.map(os.mkdir, [tmp_path / name for name in "abc"])
        gc.collect()
    assert sorted(os.listdir(tmp_path)) == list("abc")


@pytest.mark.parametrize("chunksize", [1, 2])
def test_map_runs_coroutines(executor, chunksize):
    assert list(executor.map(asyncio.sleep, [0] * 3, "abc", chunksize=chunksize)) == list("abc")


finalizers = queue.SimpleQueue()


def finalize():
    finalizers.get()()


class Finalizing:
    def __reduce__(self):
        return finalize, ()


@pytest.mark.parametrize("thread", ["reactor", "results"])
def test_a_finalizer_may_cancel_and_shut_down_on_a_thread_that_the_calls_need(gate, thread):
    executor = jido.Executor(2)
    running = executor.schedule(pause, [gate.path])
    pid = gate.arrival().pid
    finalizers.put(lambda: (running.cancel(), executor.shutdown()))
    reactor.call_soon(finalize) if thread == "reactor" else executor.submit(Finalizing)
    assert wait([running], PATIENCE).done and running.cancelled() and not is_alive(pid)
    executor.shutdown()
