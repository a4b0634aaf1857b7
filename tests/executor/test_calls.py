"""What goes into a call, and what comes out of its future."""

import asyncio
import concurrent.futures
import dataclasses
import errno
import functools
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from concurrent.futures.process import BrokenProcessPool

import numpy
import pytest

import jido_actors as jido
from jido_actors.errors import ActionExecutionError, ConfigurationError, InvalidInputError
from tests import seams
from tests.support import eventually, is_alive, pause


def capture(*args, **kwargs):
    return args, kwargs


def throw(make, *args):
    raise make(*args)


def test_it_is_an_executor_with_real_futures(executor):
    future = executor.submit(pow, 2, 8)
    assert isinstance(executor, concurrent.futures.Executor)
    assert isinstance(future, concurrent.futures.Future)
    assert (future.result(), future.exception(), future.done(), future.running()) == (256, None, True, False)
    assert "state=finished returned int" in repr(future)
    assert repr(executor).startswith("<Executor: ")


def test_its_future_has_every_field_of_the_standard_one(executor):
    assert vars(concurrent.futures.Future()).keys() <= vars(executor.submit(int)).keys()


def test_any_name_may_be_a_keyword(executor):
    keywords = {"fn": 1, "self": 2, "0": 3, "a=": 4, "": 5}
    assert executor.submit(capture, *range(30), **keywords).result() == (tuple(range(30)), keywords)
    assert executor.schedule(capture, [1], keywords).result() == ((1,), keywords)


def test_annotations_are_not_checked_and_no_result_is_special(executor):
    def double(n: int) -> int:
        return n * 2

    assert executor.submit(double, "3").result() == "33"
    assert executor.submit(jido.action(double), "3").result() == "33"
    assert executor.submit(jido.Err, "no").result() == jido.Err("no")
    assert executor.submit(jido.Continue, "os:getpid").result() == jido.Continue("os:getpid")
    assert type(executor.submit(KeyError, "returned").result()) is KeyError


def test_a_coroutine_is_run(executor):
    assert executor.submit(asyncio.sleep, 0, "rested").result() == "rested"


@pytest.mark.parametrize("target", [3, "os:getpid"])
def test_what_cannot_be_called_fails_its_future(executor, target):
    with pytest.raises(TypeError, match="not callable"):
        executor.submit(target).result()


def test_arguments_are_copied_at_submit(single, gate):
    single.submit(pause, gate.path)
    items, array = [1], numpy.zeros(100_000)
    future = single.submit(lambda items, array: (len(items), array.sum()), items, array)
    items.append(2)
    array += 1
    gate.arrival().release()
    assert future.result() == (1, 0)


def test_large_buffers_come_back_whole_and_writable(executor):
    array, data = numpy.arange(300_000.0).reshape(500, 600), os.urandom(200_000)
    sent = array, data, array.T, bytearray(data), data.hex()
    back, _ = executor.submit(capture, *sent).result()
    assert list(map(type, back)) == list(map(type, sent))
    assert all(numpy.array_equal(a, b) for a, b in zip(back, sent, strict=True))
    assert back[0].flags.writeable


def test_an_exception_is_itself_with_the_workers_traceback_as_its_cause(executor):
    def read():
        open("/no/such/file").close()  # The line.

    with pytest.raises(FileNotFoundError) as caught:
        executor.submit(read).result()
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, "/no/such/file")
    assert "# The line." in str(caught.value.__cause__)


@pytest.mark.parametrize("cls", [SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration])
def test_any_exception_comes_back_and_costs_no_worker(single, cls):
    pid = single.submit(os.getpid).result()
    error = single.submit(throw, cls, 3).exception()
    assert (type(error), error.args) == (cls, (3,))
    assert single.submit(os.getpid).result() == pid


class Refused(Exception):
    __slots__ = ("code",)

    def __init__(self, code, who):
        super().__init__(f"{who} got {code}")
        self.code, self.who = code, who


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(errno.ENOENT, "gone", path)


@dataclasses.dataclass
class Late(Exception):
    days: int


def test_an_exception_whose_constructor_takes_other_arguments_arrives_whole(executor):
    error = executor.submit(throw, Refused, 403, "ada").exception()
    assert (type(error), str(error), error.code, error.who) == (Refused, "ada got 403", 403, "ada")
    error = executor.submit(throw, Missing, "/x").exception()
    assert (type(error), str(error), error.args) == (Missing, str(Missing("/x")), Missing("/x").args)
    assert executor.submit(throw, Late, 3).exception() == Late(3)
    group = executor.submit(throw, ExceptionGroup, "both", [KeyError(1), Late(2)]).exception()
    assert list(map(type, group.exceptions)) == [KeyError, Late]


class Unloadable(Exception):
    def __reduce__(self):
        return int, ("x",)


def test_what_cannot_cross_fails_only_its_own_future(executor):
    error = executor.submit(capture, 1, lock=[threading.Lock()]).exception()
    assert type(error) is TypeError
    assert error.__notes__[-1] == "cannot send input['lock='][0], of type _thread.lock"

    error = executor.submit(threading.Lock).exception()
    assert type(error) is TypeError
    assert "its result cannot be pickled" in error.__notes__[-1]

    error = executor.submit(lambda: throw(KeyError, threading.Lock())).exception()
    assert type(error) is pickle.PicklingError
    assert "KeyError" in str(error)
    assert "in throw" in str(error.__cause__)

    assert type(executor.submit(capture, Unloadable()).exception()) is InvalidInputError
    assert type(executor.submit(Unloadable).exception()) is ValueError
    error = executor.submit(throw, Unloadable).exception()
    assert type(error) is ValueError
    assert "Unloadable" in str(error.__cause__)
    assert executor.submit(abs, -1).result() == 1


def test_a_result_over_the_limit_says_so():
    with jido.Executor(1, max_message_size=10_000) as executor:
        error = executor.submit(bytes, 20_000).exception()
    assert type(error) is ActionExecutionError
    assert "max_message_size" in error.message


def crash_at(n, bad):
    if n == bad:
        os.kill(os.getpid(), signal.SIGKILL)
    return n


def test_a_crash_in_a_burst_fails_one_future(executor):
    futures = [executor.submit(crash_at, n, 1500) for n in range(3000)]
    error = futures.pop(1500).exception()
    assert type(error) is BrokenProcessPool
    assert error.__cause__.details["reason"] == "worker_exit"
    assert [future.result() for future in futures] == [n for n in range(3000) if n != 1500]


def test_a_timeout_kills_and_counts_only_running_time(single, gate):
    single.submit(is_alive, os.getpid()).result()  # Or the import of its module would count.
    hung = single.schedule(pause, [gate.path], timeout=0.5)
    behind = single.schedule(abs, [-1], timeout=0.4)
    pid = gate.arrival().pid
    assert type(hung.exception()) is TimeoutError
    assert not is_alive(pid)
    assert behind.result() == 1
    assert type(single.schedule(abs, [-1], timeout=0).exception()) is TimeoutError
    with pytest.raises(ConfigurationError, match="timeout"):
        single.schedule(abs, [-1], timeout=-1)


def test_call_timeout_holds_for_submit():
    with jido.Executor(1, call_timeout=0.05) as executor:
        assert type(executor.submit(signal.pause).exception()) is TimeoutError


def remember(*values):
    sys.modules[__name__].remembered = values


def test_it_takes_the_standard_arguments():
    context = multiprocessing.get_context("spawn")
    with jido.Executor(1, context, remember, [1, 2], max_tasks_per_child=2) as executor:
        ask = functools.partial(executor.submit, lambda: (os.getpid(), sys.modules[__name__].remembered))
        pids, values = zip(*[future.result() for future in [ask() for _ in range(4)]], strict=True)
    assert set(values) == {(1, 2)}
    assert pids[0] == pids[1] != pids[2] == pids[3]


def test_an_initializer_that_fails_breaks_each_call():
    executor = jido.Executor(1, initializer=throw, initargs=(KeyError, "no key"))
    with executor, pytest.raises(BrokenProcessPool, match="no key"):
        executor.submit(int).result()
    executor = jido.Executor(1, initializer=print, initargs=[threading.Lock()])
    with executor, pytest.raises(ConfigurationError, match="lock"):
        executor.submit(int)


@pytest.mark.parametrize(
    ("options", "cls"),
    [
        ({"max_workers": 0}, ValueError),
        ({"max_tasks_per_child": 0}, ValueError),
        ({"max_tasks_per_child": 1.5}, TypeError),
        ({"max_tasks_per_child": 1, "max_calls_per_worker": 2}, TypeError),
        ({"initializer": 1}, TypeError),
        ({"no_such": 1}, TypeError),
        ({"results": "data"}, ConfigurationError),
        ({"sandbox": jido.Sandbox()}, ConfigurationError),
    ],
)
def test_a_bad_argument_is_named(options, cls):
    with pytest.raises(cls, match=next(iter(options))):
        jido.Executor(**options)


def test_the_queue_has_a_limit_only_if_asked(single, gate):
    assert seams.max_queued_of(single) == sys.maxsize
    with jido.Executor(1, max_queued=0) as executor:
        executor.submit(pause, gate.path)
        visitor = gate.arrival()
        assert executor.submit(int).exception().details["reason"] == "overloaded"
        visitor.release()


def test_a_calls_log_records_come_before_its_result(executor, caplog):
    executor.submit(lambda: logging.getLogger("app").warning("from afar")).result()
    assert caplog.messages == ["from afar"]


def test_futures_outlive_the_thread_that_made_them(executor, gate):
    futures = []
    thread = threading.Thread(target=lambda: futures.append(executor.submit(pause, gate.path)))
    thread.start()
    thread.join()
    eventually(futures[0].running)
    gate.arrival().release()
    assert futures[0].result() is None


def test_many_threads_may_submit_and_wait(executor):
    def work(base):
        burst = [executor.submit(abs, base + n) for n in range(100)]
        return [executor.submit(abs, base + n).result() for n in range(100)], [f.result() for f in burst]

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        for base, (singly, together) in enumerate(threads.map(work, range(6))):
            assert singly == together == list(range(base, base + 100))


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


def throw_frozen():
    raise Frozen(1)


class FailsToPickle:
    __reduce__ = staticmethod(throw_frozen)


class FailsToUnpickle:
    def __reduce__(self):
        return throw_frozen, ()


@pytest.mark.parametrize(
    "call", [(throw_frozen,), (id, FailsToPickle()), (FailsToPickle,), (FailsToUnpickle,)], ids=range(4)
)
def test_an_exception_that_refuses_assignment_ends_its_future(executor, call):
    error = executor.submit(*call).exception()
    if call[0] is id and sys.version_info >= (3, 14):  # `pickle` itself tries to add a note to it.
        assert type(error) is dataclasses.FrozenInstanceError
        error = error.__context__
    assert error == Frozen(1)
