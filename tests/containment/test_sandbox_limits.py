"""What holds for a sandbox when no limit is given. The limits are made small here."""

import math
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import jido_actors as jido
from jido_actors._child.sandbox import disk
from jido_actors._sandbox import policy
from jido_actors.errors import ActionTimeoutError, ActorError
from tests import seams
from tests.support import PATIENCE


def sandbox(write=(), **options):
    return jido.Supervisor(sandbox=jido.Sandbox(write=write), **options)


def test_a_call_with_no_time_limit_gets_one_and_any_other_limit_replaces_it(monkeypatch):
    def outlast():
        time.sleep(0.2)

    monkeypatch.setattr(policy, "TIME_LIMIT", 0.1)
    with sandbox() as limited, sandbox(call_timeout=math.inf) as unlimited, jido.Supervisor() as trusted:
        error = jido.run(lambda: time.sleep(PATIENCE), supervisor=limited).error
        assert isinstance(error, ActionTimeoutError) and error.details["timeout"] == 0.1
        assert jido.run(outlast, supervisor=limited, timeout=PATIENCE)
        assert jido.run(outlast, supervisor=unlimited) and jido.run(outlast, supervisor=trusted)


def test_memory_is_limited(monkeypatch):
    def hold(seconds: float):
        held = b"x" * (128 << 20)
        time.sleep(seconds)
        return len(held)

    monkeypatch.setattr(policy, "MEMORY_LIMIT", 96 << 20)
    with sandbox() as limited, sandbox(memory_limit=1 << 30) as roomy:
        result = jido.run(hold, {"seconds": PATIENCE}, supervisor=limited)
        assert result.error.details["reason"] == "memory_limit"
        assert jido.run(hold, {"seconds": 0.2}, supervisor=roomy)


@pytest.fixture
def fill(monkeypatch):
    def fill(how: str, count: int = 500):
        """Others may free space meanwhile, so it goes on for much longer than should be needed."""
        os.makedirs("inner/most", exist_ok=True)
        folder, kept = os.open("inner/most", os.O_RDONLY), []
        if how == "hidden":
            os.chmod("inner", 0)
        for number in range(count):
            if how == "nameless":
                kept.append(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                kept[-1].write(os.urandom(1 << 20))
            else:
                file = os.open(str(number), os.O_CREAT | os.O_WRONLY, dir_fd=folder)
                os.write(file, os.urandom(1 << 20))
                os.close(file)
            time.sleep(0.02)

    monkeypatch.setattr(policy, "DISK_LIMIT", 4 << 20)
    return fill


@pytest.mark.parametrize("how", ["named", "nameless", "hidden"])
def test_the_private_directory_is_limited(fill, how):
    with sandbox() as supervisor:
        error = jido.run(fill, {"how": how}, supervisor=supervisor).error
    assert error.details["reason"] == "disk_limit" and "write path" in error.message


def test_space_that_is_freed_elsewhere_does_not_raise_the_limit(tmp_path, monkeypatch):
    (tmp_path / "large").write_bytes(os.urandom(2 << 20))
    free, due = [0, 100 << 20, 98 << 20], []
    seams.report_free_space(monkeypatch, free)
    loop = SimpleNamespace(call_later=lambda _, callback: due.append(callback))
    meter = disk.DiskMeter(str(tmp_path), os.getpid(), 1 << 20, loop, kill=due.clear)
    while due:
        due.pop()()
    assert meter.has_killed and not free


def test_an_actors_directory_is_limited_too(fill):
    class Filler(jido.ProcessActor):
        def on_receive(self, message):
            fill("named")

    with sandbox() as supervisor, pytest.raises(ActorError) as caught:
        jido.Child(Filler, supervisor=supervisor, restart="temporary").start().ask(None)
    assert caught.value.details["reason"] == "disk_limit"


def test_what_lies_in_a_write_path_or_behind_a_link_does_not_count(fill, tmp_path):
    def write_elsewhere():
        os.symlink(tmp_path, "link")
        Path("small").write_bytes(bytes(1 << 20))
        for number in range(5):
            os.link("small", f"same {number}")
        for number in range(16):
            Path(f"link/{number}").write_bytes(os.urandom(1 << 20))
        time.sleep(0.3)

    with sandbox([tmp_path]) as supervisor:
        assert jido.run(write_elsewhere, supervisor=supervisor) == jido.Ok(None)
