"""A fork that leaves its Action ends as a script would. The call goes on in the worker."""

import os
import sys

import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Map, ref

ENDINGS = {
    "return": (lambda: None, 0),
    "exit": (sys.exit, 0),
    "status": (lambda: sys.exit(7), 7),
    "text": (lambda: sys.exit("no"), 1),
    "exception": (lambda: 1 / 0, 1),
}


def status_of_fork(ending):
    if (child := os.fork()) == 0:
        return ENDINGS[ending][0]()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def forks_once(item, ending):
    return status_of_fork(ending) if item == 3 else item


def test_it_has_the_exit_status_that_a_script_would(processes):
    with jido.Executor(1) as executor:
        for ending, (_, status) in ENDINGS.items():
            assert jido.run(status_of_fork, {"ending": ending}, supervisor=processes) == jido.Ok(status)
            assert executor.submit(status_of_fork, ending).result() == status


class Forker(jido.ProcessActor):
    def on_receive(self, ending):
        return status_of_fork(ending)


def test_so_has_the_fork_of_an_actor():
    actor = Forker.start()
    try:
        for ending, (_, status) in ENDINGS.items():
            assert actor.ask(ending) == status
    finally:
        actor.stop()


@pytest.mark.parametrize("ending", ["exit", "exception"])
def test_it_does_not_stop_a_map(processes, ending):
    items = Map("map", forks_once, {"item": ref.item, "ending": ending}, over=range(3000))
    result = jido.run(Flow("f", [items], output=ref.result["map"]), supervisor=processes)
    assert result == jido.Ok([0, 1, 2, ENDINGS[ending][1], *range(4, 3000)])
