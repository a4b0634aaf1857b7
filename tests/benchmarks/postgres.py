"""Workflows on a throwaway PostgreSQL server. Every contender waits for the disk at each commit."""

import contextlib
import functools
import sys

import jido_actors as jido
from tests.benchmarks.harness import comparison, growth
from tests.benchmarks.workflows import STEPS, count, langgraph_loop, loop
from tests.postgres.server import Server, what_is_missing
from tests.workflow.processes import hear, process, tell

NODES_IN_A_RUN = 5
RUNS = 48  # In one sample, shared out among the processes.


@contextlib.contextmanager
def jido_runner(dsn, steps):
    from jido_actors.workflow import PostgresSaver

    with jido.Supervisor() as supervisor, PostgresSaver(dsn) as saver:
        yield loop(count, steps, supervisor=supervisor, saver=saver)


@contextlib.contextmanager
def langgraph_runner(dsn, steps):
    from langgraph.checkpoint.postgres import PostgresSaver

    with PostgresSaver.from_conn_string(dsn) as checkpointer:
        checkpointer.setup()
        yield langgraph_loop(count, steps, checkpointer)


def node():
    import psycopg

    with (
        Server() as server,
        jido_runner(server.dsn(), STEPS) as ours,
        langgraph_runner(server.dsn(), STEPS) as theirs,
        psycopg.connect(server.dsn(), autocommit=True) as bare,
    ):
        bare.execute("CREATE TABLE steps (n INT)")

        def commits():
            for n in range(STEPS):
                bare.execute("INSERT INTO steps VALUES (%s)", (n,))

        yield {"jido": ours, "LangGraph": theirs, "floor: a bare commit": commits}


def serve(runner, dsn, runs):
    with runner(dsn, NODES_IN_A_RUN) as run:
        print("ready")
        while sys.stdin.buffer.readline():
            for _ in range(runs):
                run()
            print("done")


def run_everywhere(hosts):
    for host in hosts:
        tell(host)
    assert [hear(host) for host in hosts] == ["done"] * len(hosts)


def runs_from(processes):
    """The figure is the time between one run's end and the next, so its inverse is runs a second."""
    with Server() as server, contextlib.ExitStack() as stack:

        def start(runner):
            # Ours share one store. LangGraph's each get their own, since they number their threads alike.
            dsn = server.dsn() if runner is jido_runner else server.dsn(server.new_database())
            host = stack.enter_context(process(serve, runner, dsn, RUNS // processes))
            assert hear(host) == "ready"
            return host

        yield {
            name: functools.partial(run_everywhere, [start(runner) for _ in range(processes)])
            for name, runner in (("jido", jido_runner), ("LangGraph", langgraph_runner))
        }


def long_run(size):
    with Server() as server, jido_runner(server.dsn(), size) as run:
        yield run


if reason := what_is_missing():
    print(f"PostgreSQL is left out, since {reason}", file=sys.stderr)
else:
    comparison("A workflow node, PostgreSQL synced at each step", goal=2, samples=10, per=STEPS)(node)
    for hosts in (1, 2, 4):
        title = f"A run of {NODES_IN_A_RUN} nodes on PostgreSQL, from {hosts} process{'es' * (hosts > 1)}"
        comparison(title, per=RUNS)(functools.partial(runs_from, hosts))
    growth("A long workflow on PostgreSQL", size=300)(long_run)
