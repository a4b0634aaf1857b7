"""What one call leaves behind in a worker must not harm the next."""

import asyncio
import contextlib
import decimal
import gc
import io
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import warnings

import numpy
import pytest

import jido_actors as jido
from jido_actors import Ok
from tests.support import eventually

SPOILERS = {
    "replace": lambda name: setattr(sys, name, io.StringIO()),
    "remove": lambda name: setattr(sys, name, None),
    "close": lambda name: getattr(sys, name).close(),
    "detach": lambda name: setattr(sys, name, io.TextIOWrapper(getattr(sys, name).detach())),
    "wrap": lambda name: setattr(sys, name, io.TextIOWrapper(getattr(sys, name).buffer)),
}


def use_streams():
    print("out")
    print("err", file=sys.stderr)
    return sys.stdin.read()


@pytest.mark.parametrize("how", SPOILERS)
def test_each_call_gets_working_standard_streams(tmp_path, how):
    with (
        open(tmp_path / "out", "w") as out,
        jido.Supervisor(1, stdout=out, stderr=out) as supervisor,
        supervisor.as_default(),
    ):
        for name in ["stdin", "stdout", "stderr"]:
            assert jido.run(SPOILERS[how], {"name": name})
            assert jido.run(use_streams) == Ok("")
    assert (tmp_path / "out").read_text() == "out\nerr\n" * 3


def test_an_initializer_may_redirect_the_streams():
    def redirect():
        sys.stdout = io.StringIO()

    with jido.Supervisor(1, initializer=redirect) as supervisor, supervisor.as_default():
        assert jido.run(lambda: print("kept"))
        assert jido.run(lambda: sys.stdout.getvalue()) == Ok("kept\n")


def test_an_alarm_ends_with_the_call_that_set_it(single):
    assert jido.run(lambda: signal.alarm(100))
    assert jido.run(lambda: signal.alarm(0)) == Ok(0)


@pytest.mark.parametrize("ending", [sys.exit, lambda: asyncio.get_running_loop().stop()])
def test_a_leftover_task_cannot_end_a_later_call(single, ending):
    async def leave_a_task():
        loop = asyncio.get_running_loop()
        loop.go = asyncio.Event()

        async def end_the_loop():
            await loop.go.wait()
            ending()

        loop.leftover = asyncio.create_task(end_the_loop())

    async def wake_it():
        loop = asyncio.get_running_loop()
        loop.go.set()
        await asyncio.wait([loop.leftover])
        with contextlib.suppress(SystemExit):
            loop.leftover.result()
        return "finished"

    assert jido.run(leave_a_task)
    assert jido.run(wake_it) == Ok("finished")


@pytest.mark.parametrize("uses_refs", [False, True])
@pytest.mark.parametrize("how", ["task", "timer", "thread"])
def test_what_a_call_leaves_on_the_loop_goes_on_with_no_further_call(single, tmp_path, how, uses_refs):
    class Echo(jido.ProcessActor):
        def on_receive(self, message):
            return message

    async def leave(ref):
        loop = asyncio.get_running_loop()

        def wait_to_be_told():
            while not (tmp_path / "go").exists():
                time.sleep(0.005)

        async def finish():
            if how == "thread":
                await asyncio.to_thread(wait_to_be_told)
            while not (tmp_path / "go").exists():
                await asyncio.sleep(0.005)
            (tmp_path / "done").touch()
            sys.exit()

        def look():
            if (tmp_path / "go").exists():
                (tmp_path / "done").touch()
            else:
                loop.call_later(0.005, look)

        loop.leftover = look() if how == "timer" else asyncio.create_task(finish())
        return ref.ask(os.getpid()) if ref else os.getpid()

    ref = jido.Child(Echo).start() if uses_refs else None
    worker = jido.run(leave, {"ref": ref})
    assert [jido.run(os.getpid) for _ in range(20)] == [worker] * 20
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)
    assert jido.run(os.getpid) == worker
    if ref:
        ref.stop()


def test_workers_do_not_share_a_preloaded_random_state():
    with jido.Supervisor(preload=["numpy.random"], max_calls_per_worker=1) as supervisor:
        draws = [
            jido.run(lambda: (os.getpid(), numpy.random.rand()), supervisor=supervisor).unwrap()
            for _ in range(2)
        ]
    assert all(first != second for first, second in zip(*draws, strict=True))


def set_time_zone():
    os.environ["TZ"] = "JST-9"
    time.tzset()


def lower(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def start_method():
    return multiprocessing.get_start_method(allow_none=True)


# What an Action does, and how the next one would see it.
PUT_BACK = {
    "umask": (lambda: os.umask(0o777), lambda: os.umask(0)),
    "limit": (lambda: lower(resource.RLIMIT_NOFILE, 5), lambda: resource.getrlimit(resource.RLIMIT_NOFILE)),
    "handler": (
        lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        lambda: subprocess.call("exit 3", shell=True),
    ),
    "mask": (
        lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]),
        lambda: len(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    ),
    "timer": (lambda: signal.setitimer(signal.ITIMER_PROF, 99), lambda: signal.getitimer(signal.ITIMER_PROF)),
    "locale": (lambda: locale.setlocale(locale.LC_ALL, "C.UTF-8"), lambda: locale.setlocale(locale.LC_ALL)),
    "decimal": (lambda: setattr(decimal.getcontext(), "prec", 3), lambda: decimal.Decimal(1) / 7),
    "time zone": (set_time_zone, lambda: time.localtime(0).tm_hour),
    "tempdir": (lambda: setattr(tempfile, "tempdir", "/gone"), lambda: tempfile.gettempdir()),
    "seed": (lambda: random.seed(1), lambda: random.random() == random.Random(1).random()),
    "imported seed": (lambda seed=random.seed: seed(1), lambda: random.random() == random.Random(1).random()),
    "recursion": (lambda: sys.setrecursionlimit(80), lambda: sys.getrecursionlimit()),
    "digits": (lambda: sys.set_int_max_str_digits(640), lambda: sys.get_int_max_str_digits()),
    "switching": (lambda: sys.setswitchinterval(10), lambda: sys.getswitchinterval()),
    "profiler": (lambda: sys.setprofile(lambda *_: None), lambda: sys.getprofile() is None),
    "warnings": (lambda: warnings.simplefilter("ignore"), lambda: warnings.filters[0][0]),
    "affinity": (
        lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        lambda: os.sched_getaffinity(0),
    ),
    "collector": (lambda: gc.disable(), lambda: gc.isenabled()),
    "log handlers": (lambda: logging.basicConfig(force=True), lambda: repr(logging.root.handlers)),
    "socket timeout": (lambda: socket.setdefaulttimeout(0.01), lambda: socket.getdefaulttimeout()),
    "putenv": (lambda: os.putenv("LEAK", "1"), lambda: subprocess.getoutput("echo $LEAK")),
    "environ": (lambda: setattr(os, "environ", {"LEAK": "1"}), lambda: os.environ.get("LEAK")),
    "stack size": (lambda: threading.stack_size(65536), lambda: threading.stack_size()),
    "start method": (lambda: multiprocessing.set_start_method("spawn"), start_method),
    "implied start method": (lambda: multiprocessing.Pool(1).terminate(), start_method),
    "argv": (lambda: sys.argv.append("x"), lambda: sys.argv),
}
FOR_GOOD = {
    "stdout": (lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1), lambda: os.fstat(1).st_ino),
    "closed stderr": (lambda: os.close(2), lambda: os.fstat(2).st_ino),
    "pending signal": (
        lambda: (
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]),
            signal.raise_signal(signal.SIGUSR1),
        ),
        lambda: len(signal.sigpending()),
    ),
}


@pytest.mark.parametrize("setting", PUT_BACK | FOR_GOOD)
def test_a_changed_process_is_put_back_or_replaced(single, setting):
    change, look = (PUT_BACK | FOR_GOOD)[setting]
    worker, before = jido.run(os.getpid), jido.run(look).unwrap()
    assert jido.run(lambda: len([change()])) == Ok(1)
    assert jido.run(look) == Ok(before)
    assert (jido.run(os.getpid) == worker) is (setting in PUT_BACK)


def test_what_the_initializer_set_is_what_is_put_back():
    def prepare():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        sys.setrecursionlimit(5000)
        os.umask(0o027)
        decimal.getcontext().prec = 5
        warnings.simplefilter("ignore")

    def look_and_change():
        warnings.warn("ignored", stacklevel=1)
        seen = int(signal.signal(signal.SIGUSR1, signal.SIG_DFL)), sys.getrecursionlimit(), os.umask(0)
        digits, decimal.getcontext().prec = decimal.getcontext().prec, 9
        sys.setrecursionlimit(900)
        warnings.simplefilter("error")
        return *seen, digits

    with jido.Supervisor(1, initializer=prepare) as supervisor, supervisor.as_default():
        assert [jido.run(look_and_change) for _ in range(2)] == [Ok((signal.SIG_IGN, 5000, 0o027, 5))] * 2


SETS_AT_IMPORT = """
import locale, resource, signal, socket, sys

sys.setrecursionlimit(20_000)
socket.setdefaulttimeout(7)
locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")
locale.setlocale(locale.LC_NUMERIC)
resource.setrlimit(resource.RLIMIT_NOFILE, (500, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
signal.signal(signal.SIGUSR1, signal.signal(signal.SIGUSR1, print))
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGCHLD, lambda *_: None)

def look():
    numbers = signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD
    return [
        sys.getrecursionlimit(),
        socket.getdefaulttimeout(),
        locale.setlocale(locale.LC_NUMERIC),
        resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        [each.name for each in numbers if callable(signal.getsignal(each))],
        signal.getsignal(signal.SIGPIPE).name,
    ]
"""


def test_a_module_keeps_what_it_set_as_it_was_imported(single, tmp_path, monkeypatch):
    def import_it():
        signal.signal(signal.SIGUSR2, print)
        __import__("settled")
        sys.setrecursionlimit(900)
        return os.getpid()

    (tmp_path / "settled.py").write_text(SETS_AT_IMPORT)
    monkeypatch.syspath_prepend(tmp_path)
    worker = jido.run(import_it)
    for _ in range(2):
        assert jido.run("settled:look") == Ok([20_000, 7, "C.UTF-8", 500, ["SIGALRM"], "SIG_IGN"])
        assert jido.run(import_it) == worker


def test_so_it_keeps_the_start_method_and_the_stack_size(single, tmp_path, monkeypatch):
    (tmp_path / "spawning.py").write_text(
        "import multiprocessing, threading\n"
        "multiprocessing.set_start_method(method='spawn')\n"
        "threading.stack_size(1 << 24)\n"
        "def look():\n    return multiprocessing.get_start_method(), threading.stack_size()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert jido.run(lambda: bool(__import__("spawning")))
    assert [jido.run("spawning:look") for _ in range(2)] == [Ok(("spawn", 1 << 24))] * 2


def test_an_alarm_that_rings_after_its_action_does_not_end_the_worker():
    class Ringing(Exception):
        def __str__(self):  # The worker asks for it as it writes the answer.
            signal.raise_signal(signal.SIGALRM)
            return "rang"

    def ring_late():
        signal.alarm(100)
        raise Ringing

    def prepare():
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)

    with jido.Supervisor(1, initializer=prepare) as supervisor, supervisor.as_default():
        worker = jido.run(os.getpid)
        assert not jido.run(ring_late)
        assert jido.run(os.getpid) == worker


def test_a_slow_leak_of_descriptors_fails_no_call():
    def leak():
        with open(os.devnull):
            return os.open(os.devnull, os.O_RDONLY)

    with jido.Supervisor(1, initializer=lambda: lower(resource.RLIMIT_NOFILE, 64)) as supervisor:
        assert all(jido.run(leak, supervisor=supervisor) for _ in range(200))


def test_a_slow_leak_of_memory_fails_no_call():
    def leak():
        vars(sys).setdefault("leaked", []).append(b"x" * (4 << 20))
        return os.getpid()

    with jido.Supervisor(1, memory_limit=128 << 20) as supervisor:
        workers = {jido.run(leak, supervisor=supervisor).unwrap() for _ in range(80)}
    assert 1 < len(workers) < 20


def test_a_large_cache_that_a_later_call_fills_keeps_its_worker():
    def load():
        sys.model = b"x" * (150 << 20)

    with jido.Supervisor(1, memory_limit=256 << 20) as supervisor, supervisor.as_default():
        worker = jido.run(os.getpid)
        assert jido.run(load)
        assert [jido.run(lambda: time.sleep(0.02) or os.getpid()) for _ in range(3)] == [worker] * 3


def test_an_actions_own_alarm_never_cuts_a_frame_short(single):
    def emit_until_the_alarm(context: jido.Context):
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            while True:
                context.emit(bytes(3_000_000))
        except ZeroDivisionError:
            return "late"

    assert [jido.run(emit_until_the_alarm, timeout=10) for _ in range(20)] == [Ok("late")] * 20


def test_workers_do_not_share_the_generators_of_a_preloaded_module(tmp_path, monkeypatch):
    (tmp_path / "dice.py").write_text(
        "import gc, random, numpy.random as np\n"
        "class Keyed(random.Random):\n    def seed(self, key):\n        super().seed(f'key {key}')\n"
        "held = [random.Random(1), Keyed(1), np.default_rng(1), np.RandomState(1)]\n"
        "seeds = np.SeedSequence(1)\n"
        "gc.freeze()\n"
        "def roll():\n"
        "    assert np.default_rng(seeds).random() == np.default_rng(1).random()\n"
        "    return [each.random() for each in [*held, np.default_rng(seeds.spawn(1)[0])]]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(preload=["dice"], max_calls_per_worker=1) as supervisor:
        rolls = [jido.run("dice:roll", supervisor=supervisor).unwrap() for _ in range(2)]
    assert all(first != second for first, second in zip(*rolls, strict=True))


def test_nor_those_of_pytorch(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "torch_dice.py").write_text(
        "import torch\n"
        "torch.manual_seed(1)\n"
        "held = {'deep': (torch.Generator().manual_seed(1),)}\n"
        "def roll():\n    return [torch.rand(2, generator=each).tolist() for each in (None, *held['deep'])]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with jido.Supervisor(preload=["torch_dice"], max_calls_per_worker=1) as supervisor:
        rolls = [jido.run("torch_dice:roll", supervisor=supervisor).unwrap() for _ in range(2)]
    assert all(first != second for first, second in zip(*rolls, strict=True))


def numpy_draw(seed=None):
    import numpy

    if seed is not None:
        numpy.random.seed(seed)
    return float(numpy.random.normal())


def test_one_calls_numpy_seed_does_not_fix_the_next_calls_numbers():
    with jido.Supervisor(1) as supervisor, supervisor.as_default():
        draws = [jido.run(numpy_draw, {"seed": seed}).unwrap() for seed in [7, None] * 3]
    assert (len(set(draws[::2])), len(set(draws[1::2]))) == (1, 3)


@pytest.mark.parametrize("initializer", [None, lambda: numpy_draw(7)], ids=["unseeded", "seeded"])
@pytest.mark.parametrize(
    "fix",
    [
        "random.seed(1)",
        "random.set_state(random.RandomState(1).get_state())",
        "random.set_bit_generator(random.PCG64(1))",
        "random.seed(1), random.normal()",  # It keeps a second number for the next draw.
    ],
)
def test_no_way_to_fix_numpys_numbers_reaches_the_next_call(fix, initializer):
    def fixing():
        import numpy

        eval(fix, {"random": numpy.random})

    with jido.Supervisor(1, initializer=initializer) as supervisor, supervisor.as_default():
        draws = [(jido.run(fixing).unwrap(), jido.run(numpy_draw).unwrap()) for _ in range(3)]
    assert len(set(draws)) == 3


def test_a_numpy_that_cannot_exchange_its_generator_is_seeded_anew_too():
    def as_before_numpy_1_24():
        import numpy.random

        del numpy.random.get_bit_generator, numpy.random.set_bit_generator

    with jido.Supervisor(1, initializer=as_before_numpy_1_24) as supervisor, supervisor.as_default():
        draws = [
            (jido.run(numpy_draw, {"seed": 1}).unwrap(), jido.run(numpy_draw).unwrap()) for _ in range(3)
        ]
    assert len(set(draws)) == 3


def test_one_calls_torch_seed_does_not_fix_the_next_calls_numbers_and_an_initializers_does():
    torch = pytest.importorskip("torch")

    def draw(seed=None):
        if seed is not None:
            torch.manual_seed(seed)
        return torch.rand(1, dtype=torch.float64).item()

    def draws(initializer):
        with jido.Supervisor(1, initializer=initializer) as supervisor, supervisor.as_default():
            return [jido.run(draw, {"seed": seed}).unwrap() for seed in (None, 1, None, 1, None)]

    unseeded, seeded = draws(None), draws(lambda: torch.manual_seed(7))
    assert len(set(unseeded)) == len(set(seeded)) == 4
    assert seeded == draws(lambda: torch.manual_seed(7)) and seeded[0] == draw(7)


def test_an_initializers_numpy_seed_stays():
    def draws():
        with jido.Supervisor(1, initializer=lambda: numpy_draw(7)) as supervisor:
            return [jido.run(numpy_draw, supervisor=supervisor).unwrap() for _ in range(3)]

    assert draws() == draws()
