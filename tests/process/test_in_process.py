"""What an `InProcessSupervisor` must do by itself, since no process boundary does it."""

import threading

import pytest

import jido_actors as jido
from jido_actors.workflow import END, START, Graph


@pytest.fixture
def in_process():
    with jido.InProcessSupervisor() as supervisor:
        yield supervisor


@pytest.mark.parametrize("kept", [{"n": 1, "text": "a"}, {1: None}, {"rows": [1]}, {(1, 2): 3}], ids=repr)
def test_a_result_is_a_copy_of_what_the_action_keeps(in_process, kept):
    result = jido.run(lambda: kept, supervisor=in_process).unwrap()
    assert result == kept
    assert result is not kept
    assert not any(result[key] is value for key, value in kept.items() if isinstance(value, list))


@pytest.mark.parametrize("value", [{"lock": threading.Lock()}, {threading.Lock(): 1}], ids=["value", "key"])
def test_a_small_dict_that_could_not_leave_a_worker_fails(in_process, value):
    assert "lock" in jido.run(lambda: value, supervisor=in_process).error.details["type"]


def test_the_next_node_does_not_start_after_a_stop_between_nodes(in_process):
    ran = []

    def stop_it(state):
        in_process.stop()
        return True

    graph = Graph("two").add_node("first", lambda state: ran.append(1))
    graph.add_node("second", lambda state: ran.append(2)).add_edge(START, "first").add_edge("second", END)
    graph.add_edge("first", "second", when=stop_it).add_edge("first", END)
    result = graph.compile(supervisor=in_process).invoke({})
    assert (result.error.details["reason"], ran) == ("supervisor_stopped", [1])
