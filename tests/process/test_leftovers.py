"""What one call leaves behind in a worker must not harm the next."""

import asyncio
import contextlib
import io
import os
import signal
import sys

import numpy
import pytest

import jido_actors as jido
from jido_actors import Ok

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


def test_workers_do_not_share_a_preloaded_random_state():
    with jido.Supervisor(preload=["numpy.random"], max_calls_per_worker=1) as supervisor:
        draws = [
            jido.run(lambda: (os.getpid(), numpy.random.rand()), supervisor=supervisor).unwrap()
            for _ in range(2)
        ]
    assert all(first != second for first, second in zip(*draws, strict=True))
