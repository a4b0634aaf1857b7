"""A process is forked ahead for the next actor. Nothing but the speed of a start may show that."""

import os
import random
import signal

import psutil
import pytest

import jido_actors as jido
from tests import seams
from tests.actors.cast import Keeper
from tests.support import eventually, is_alive, wait_for_exit


def start(supervisor):
    return jido.Child(Keeper, supervisor=supervisor).start()


def template_of(ref):
    return psutil.Process(ref.pid).parent().parent()


def others_beside(*refs):
    template = template_of(refs[0])
    return {worker.pid for reaper in template.children() for worker in reaper.children()} - {
        ref.pid for ref in refs
    }


def kept_by(supervisor):
    refs = start(supervisor), start(supervisor)
    eventually(lambda: seams.has_a_process_on_standby(supervisor))
    (pid,) = others_beside(*refs)
    return pid


def test_the_third_actor_gets_it_with_the_settings_that_the_host_has_by_then(monkeypatch, tmp_path):
    with jido.Supervisor() as supervisor:
        pid = kept_by(supervisor)
        monkeypatch.setenv("LATER", "yes")
        monkeypatch.chdir(tmp_path)
        ref = start(supervisor)
        assert ref.ask(("call", lambda _: (os.getpid(), os.environ["LATER"], os.getcwd()))) == (
            pid,
            "yes",
            str(tmp_path),
        )
        assert supervisor.stats().workers == 0


def test_one_that_has_died_is_passed_over():
    with jido.Supervisor() as supervisor:
        os.kill(pid := kept_by(supervisor), signal.SIGKILL)
        wait_for_exit(pid)
        ref = start(supervisor)
        assert (ref.ask(1), ref.restarts) == (1, 0)


def test_one_that_prints_to_the_wrong_place_is_passed_over(tmp_path):
    with jido.Supervisor() as supervisor, open(tmp_path / "out", "w") as file:
        pid, before = kept_by(supervisor), os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            start(supervisor).ask(("call", lambda _: print("here")))
        finally:
            os.dup2(before, 1)
            os.close(before)
        wait_for_exit(pid)
    assert (tmp_path / "out").read_text() == "here\n"


def test_it_is_held_to_the_memory_limit():
    with jido.Supervisor(memory_limit=100 * 2**20) as supervisor:
        kept_by(supervisor)
        with pytest.raises(jido.errors.ActorError, match="memory_limit"):
            start(supervisor).ask(("call", lambda _: (b"x" * 2**28, signal.pause())))


def test_it_ends_with_its_supervisor_or_after_the_idle_timeout():
    with jido.Supervisor() as supervisor:
        jido.run(os.getpid, supervisor=supervisor).unwrap()
        refs = start(supervisor), start(supervisor)
        eventually(lambda: len(others_beside(*refs)) == 2)
        pids = others_beside(*refs)
    assert not any(map(is_alive, pids))
    with jido.Supervisor(idle_timeout=0.1) as supervisor:
        refs = start(supervisor), start(supervisor)
        jido.run(
            os.getpid, supervisor=supervisor
        ).unwrap()  # The template forks in order, so it has been made.
        eventually(lambda: len(template_of(refs[0]).children()) == len(refs))


def test_an_initializer_runs_for_no_process_but_the_actors(tmp_path):
    with jido.Supervisor(initializer=lambda: (tmp_path / str(os.getpid())).touch()) as supervisor:
        refs = [start(supervisor) for _ in range(3)]
        assert others_beside(*refs) == set()
        assert set(os.listdir(tmp_path)) == {str(ref.pid) for ref in refs}


def test_lives_that_share_a_reaper_draw_different_numbers():
    with jido.Supervisor(initializer=int) as supervisor:
        ref, draw = start(supervisor), ("call", lambda _: random.random())
        first = ref.ask(draw)
        ref.kill()
        assert ref.ask(draw) != first
