"""The host dies at every point of a run, and another recovers it."""

import collections
import contextlib
import functools
import os
import signal
import time

import pytest

from jido_actors import InProcessSupervisor, Supervisor
from jido_actors.errors import RunConflictError
from jido_actors.workflow import Completed, Failed
from tests import seams
from tests.workflow.driver import Crash, Driver, Fuse, WatchedSaver
from tests.workflow.processes import process
from tests.workflow.saga import EMITTED, FORWARD, MAILED, UNDONE, saga, to_the_end


def recorded(saver):
    """The visits and undos that the store knows are done."""
    history = saver.history("run")
    done = {entry.state["log"][-1] for entry in history if entry.kind == "node"}
    return done | history[-1].state.get("undone", set())


def check_end(result, fails, effects):
    """`effects` maps each effect to the idempotency keys that it came with."""
    if fails:
        assert isinstance(result, Failed) and result.error.raised(ValueError), result
        # If the host died during `ship`, nobody knows whether it had its effect.
        assert result.in_doubt in ([], ["ship"]) and result.compensation_errors == []
        undone = UNDONE | {f"undo {node}" for node in result.in_doubt}
        assert result.state == {"fails": True, "log": FORWARD, "undone": undone}
        assert all(effects[f"undo {what}"] == effects[what] for what in FORWARD[:-1])
    else:
        assert result == Completed({"fails": False, "log": [*FORWARD, "ship"]}, "run", 9)
    assert effects.keys() >= MAILED
    keys = [keys for what, keys in effects.items() if not what.startswith(("try", "undo"))]
    assert all(len(each) == 1 for each in keys) and len(set.union(*keys)) == len(keys)


def run_with_crashes(fails, seed, *points):
    fuse, effects, counts, done = Fuse(*points), collections.defaultdict(set), collections.Counter(), set()

    def act(what, key):
        assert what not in done, f"{what} was recorded, and ran again"
        if what.startswith("mail"):
            fuse.point()
        effects[what].add(key)
        counts[what] += 1
        return counts[what]

    saver = WatchedSaver(before=lambda write: fuse.point(), after=lambda write: fuse.point())
    driver = Driver(saga(act, saver=saver), seed, fuse)
    begin = functools.partial(driver.invoke, {"fails": fails})
    while True:
        try:
            result = to_the_end(begin(), driver.resume)
            break
        except Crash:
            begin, done = driver.recover, recorded(saver)
    check_end(result, fails, effects)
    assert set(driver.posted) == EMITTED and driver.most_at_once == 2
    assert saver.get("run").state == result.state
    return fuse.points


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_crash_at_every_point(fails, seed):
    points = run_with_crashes(fails, seed)
    assert points > 60
    for point in range(1, points + 1):
        run_with_crashes(fails, seed, point)


def test_a_second_crash_during_recovery():
    for point in range(1, run_with_crashes(True, 3), 2):
        for later in (1, 2, 4, 7):
            run_with_crashes(True, 3, point, point + later)


def test_a_crash_at_every_point_with_snapshots(monkeypatch):
    seams.snapshot_often(monkeypatch)
    for point in range(run_with_crashes(True, 4) + 1):
        run_with_crashes(True, 4, point)


def test_abort_after_a_crash_at_every_point_undoes_every_effect():
    for point in range(1, run_with_crashes(True, 5)):
        counts, fuse = collections.Counter(), Fuse(point)

        def act(what, key, counts=counts):
            counts[what] += 1
            return counts[what]

        saver = WatchedSaver(before=lambda write, fuse=fuse: fuse.point())
        driver = Driver(saga(act, saver=saver), 5, fuse)
        with contextlib.suppress(Crash):
            to_the_end(driver.invoke({"fails": True}), driver.resume)
        fuse.blow_at = ()
        before = {what for what in counts if what in FORWARD}
        assert isinstance(driver.abort(), Failed) and saver.get("run").status == "failed"
        assert {what for what in counts if what in FORWARD} == before
        assert {f"undo {what}".removesuffix(" yes") for what in before} <= counts.keys()


def act_on_disk(path, host, die_at, what, key):
    with open(path, "a+") as file:
        file.write(f"{what}|{key}\n")
        file.seek(0)
        lines = file.read().splitlines()
    if die_at is not None and len(lines) >= die_at:
        os.kill(host, signal.SIGKILL)
    return sum(line.startswith(f"{what}|") for line in lines)


def host_that_dies(store, path, die_at):
    workflow = saga(
        functools.partial(act_on_disk, path, os.getpid(), die_at), saver=store(), supervisor=Supervisor()
    )
    workflow.invoke({"fails": True}, run_id="run")
    workflow.resume("run", "yes")


def recover_once_free(workflow):
    give_up = time.monotonic() + 30  # A claim that is a lease outlasts its process for a while.
    while time.monotonic() < give_up:
        with contextlib.suppress(RunConflictError):
            return workflow.recover("run")
        time.sleep(0.05)
    raise AssertionError("the run is still held")


@pytest.mark.parametrize("die_at", [1, 2, 6, 9, 14, 16, 22])
def test_a_real_host_is_killed(durable_store, tmp_path, die_at):
    path = tmp_path / "effects"
    with process(host_that_dies, durable_store, path, die_at) as host:
        assert host.wait() == -signal.SIGKILL
    with durable_store() as saver, InProcessSupervisor() as supervisor:
        done, earlier = recorded(saver), len(path.read_text().splitlines())
        workflow = saga(functools.partial(act_on_disk, path, None, None), saver=saver, supervisor=supervisor)
        result = to_the_end(recover_once_free(workflow), lambda value, _: workflow.resume("run", value))
    lines = [line.split("|") for line in path.read_text().splitlines()]
    assert not done & {what for what, _ in lines[earlier:]}
    check_end(result, True, {what: {key for each, key in lines if each == what} for what, _ in lines})
