import mmap
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import jido_actors as jido
from jido_actors._child import memory
from jido_actors._platform import procfs
from jido_actors.errors import ConfigurationError
from tests.process.misdeeds import parent_of
from tests.support import PATIENCE, eventually, is_alive, wait_for_exit

MB = 1 << 20
LIMIT = 150 * MB


@pytest.fixture(scope="module", params=[None, jido.Sandbox()], ids=["plain", "sandboxed"])
def limited(request):
    with jido.Supervisor(memory_limit=LIMIT, sandbox=request.param, call_timeout=PATIENCE) as supervisor:
        yield supervisor


def growths():
    def fast():
        return len(b"x" * (4 * LIMIT))

    def slow():
        held = []
        for _ in range(2 * LIMIT // MB):
            held.append(b"x" * MB)
            time.sleep(0.001)

    def shared():
        with mmap.mmap(-1, 4 * LIMIT) as pages:
            for start in range(0, len(pages), 4096):
                pages[start] = 1

    def children_together():
        code = f"import time; held = b'x' * {LIMIT // 2}; time.sleep(60)"
        for child in [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]:
            child.wait()

    def orphan_in_its_own_session():
        if os.fork() == 0:
            os.setsid()
            held = os.fork() == 0 and b"x" * (2 * LIMIT)
            time.sleep(60 if held else 0)
            os._exit(0)
        time.sleep(60)

    return [fast, slow, shared, children_together, orphan_in_its_own_session]


@pytest.mark.parametrize("grow", growths(), ids=lambda grow: grow.__name__)
def test_growth_past_the_limit_costs_that_call(limited, grow):
    error = jido.run(grow, supervisor=limited).error
    assert (error.details["reason"], error.details["signal"]) == ("memory_limit", 9)
    assert "memory_limit" in error.message
    assert not is_alive(error.details["pid"])
    assert jido.run(lambda: len(b"x" * (LIMIT // 2)), supervisor=limited) == jido.Ok(LIMIT // 2)


def test_reserved_address_space_does_not_count(limited):
    def reserve():
        import numpy

        vast = numpy.zeros(20 * LIMIT, dtype="u1")
        time.sleep(0.15)  # Longer than the longest time between two looks.
        return float((numpy.ones((99, 99)) @ numpy.ones(99)).sum() + vast[0])

    assert jido.run(reserve, supervisor=limited) == jido.Ok(99.0 * 99)


def test_pages_that_forks_and_subprocesses_share_count_once(limited):
    def share():
        held = b"x" * (LIMIT * 6 // 10)
        for _ in range(20):
            subprocess.run(["true"], check=True)
        if (child := os.fork()) == 0:
            time.sleep(0.15)
            os._exit(0)
        return os.waitpid(child, 0)[1], len(held) > 0

    assert jido.run(share, supervisor=limited) == jido.Ok((0, True))


@pytest.mark.parametrize(
    ("child", "is_new", "total"),
    [(900, True, 900), (905, True, 900), (300, True, 1200), (900, False, 1800), (None, True, 900)],
    ids=["borrowed", "borrowed from a growing parent", "its own", "an old twin", "ended meanwhile"],
)
def test_only_a_new_child_may_pass_for_borrowing_its_parents_memory(monkeypatch, child, is_new, total):
    reports = {
        "1/status": [b"RssAnon: 900"],
        "1/smaps_rollup": [b"Rss: 900\nPss_Anon: 900"],
        "2/status": [b"RssAnon: 900", b""],
        "2/smaps_rollup": [b"Rss: 900\nPss_Anon: %d" % child if child else b""],
    }
    monkeypatch.setattr(procfs, "read_proc", lambda path: reports[path].pop(0))
    assert memory.usage({1: [1], 2: [2]}, {2} if is_new else set(), 1000 * 1024) == total * 1024


def wait_until_asleep(pid):
    """Until the process goes for longer than any polling period without waking."""

    def wake_ups():
        return psutil.Process(pid).num_ctx_switches()

    def sleeps_on():
        before = wake_ups()
        time.sleep(0.25)
        return wake_ups() == before

    eventually(sleeps_on)


def test_an_idle_worker_is_not_polled_and_is_watched_again_in_its_next_call(supervise):
    supervise(memory_limit=LIMIT)
    wait_until_asleep(parent_of(jido.run(lambda: os.getppid()).unwrap()))

    def grow_in_a_child():  # The worker itself uses next to no processor time.
        os.system(f"{sys.executable} -c 'import time; held = bytes(1) * {2 * LIMIT}; time.sleep(60)'")

    assert jido.run(grow_in_a_child).error.details["reason"] == "memory_limit"


def test_a_thread_that_grows_in_an_idle_worker_is_caught(supervise, tmp_path):
    supervise(memory_limit=LIMIT)
    os.mkfifo(cue := tmp_path / "cue")

    def leave_a_thread():
        threading.Thread(target=lambda: [cue.read_text(), b"x" * (3 * LIMIT), time.sleep(90)]).start()
        return os.getpid(), os.getppid()

    worker, reaper = jido.run(leave_a_thread).unwrap()
    wait_until_asleep(parent_of(reaper))
    cue.write_text("")
    wait_for_exit(worker)
    assert jido.run(lambda: 1) == jido.Ok(1)


def test_an_initializer_is_held_to_the_limit(supervise):
    supervise(memory_limit=LIMIT, initializer=lambda: b"x" * (4 * LIMIT))
    error = jido.run(lambda: 1).error
    assert (type(error), error.details["reason"]) == (ConfigurationError, "memory_limit")


def test_the_kernel_picks_a_worker_before_its_host_or_template(processes):
    worker, reaper = jido.run(lambda: (os.getpid(), os.getppid()), supervisor=processes).unwrap()
    scores = [
        int(Path(f"/proc/{pid}/oom_score_adj").read_text())
        for pid in (worker, reaper, parent_of(reaper), "self")
    ]
    assert scores == [1000, *[scores[-1]] * 3]


@pytest.mark.parametrize("limit", [0, -1, 512, 1.5e9, True, "1G"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ConfigurationError, match="memory_limit must be"):
        jido.Supervisor(memory_limit=limit)
