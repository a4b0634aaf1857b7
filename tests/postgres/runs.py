"""A workflow whose nodes leave a line in a file, and can be held up."""

import contextlib
import functools
import operator
from pathlib import Path

from jido_actors import InProcessSupervisor
from jido_actors.errors import RunConflictError
from jido_actors.workflow import END, START, Failed, Graph
from tests.postgres.server import sql
from tests.support import eventually, pause

NODES = ["first", "second", "third"]


def visit(name, effects, gate, state):
    with open(effects, "a") as file:
        print(name, file=file)
    if gate and name == "second":
        pause(gate)
    return {"log": [f"after {name}"]}


def three_steps(saver, effects, gate=None, supervisor=None):
    """With a `gate`, the second node stops there."""
    graph = Graph("three").add_channel("log", operator.add)
    for name in NODES:
        graph.add_node(name, functools.partial(visit, name, str(effects), gate))
    for source, target in zip([START, *NODES], [*NODES, END], strict=True):
        graph.add_edge(source, target)
    return graph.compile(saver=saver, supervisor=supervisor)


def host(store, effects, gate=None, method="invoke"):
    """In a process of its own: run, and print how it ended."""
    with store() as saver, InProcessSupervisor() as supervisor:
        workflow = three_steps(saver, effects, gate, supervisor)
        try:
            result = workflow.invoke({}, run_id="run") if method == "invoke" else workflow.recover("run")
        except RunConflictError:
            return print("refused")
    return print(type(result.error if isinstance(result, Failed) else result).__name__)


def visited(effects):
    return Path(effects).read_text().split()


def stored_nodes(saver):
    return [checkpoint.node for checkpoint in saver.history("run")[1:]]


def seconds_left(dsn):
    [(seconds,)] = sql(dsn, "SELECT expires_at - date_part('epoch', clock_timestamp()) FROM jido_runs")
    return seconds


def once_free(call):
    results = []

    def attempt():
        with contextlib.suppress(RunConflictError):
            results.append(call())
        return results

    eventually(attempt)
    return results[0]
