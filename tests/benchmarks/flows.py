"""Flows. Every Action runs in a worker process."""

import itertools
from typing import TypedDict

import jido_actors as jido
from jido_actors.flow import Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.benchmarks.harness import comparison, growth
from tests.flow.actions import add, echo, nested, only


class Count(TypedDict):
    n: int


def chain(length):
    steps = [Step(f"s{n}", add, {"a": ref.result[f"s{n - 1}"] if n else 0}) for n in range(length)]
    return Flow("chain", steps, output=ref.result[f"s{length - 1}"])


def wide(width):
    steps = [Step(f"s{n}", echo, {"value": n}) for n in range(width)]
    return Flow("wide", steps, output=[ref.result[step.name] for step in steps])


def mapping():
    return only(Map("map", echo, {"value": ref.item}, over=ref.input["items"]))


def checked(work, expected):
    def sample():
        assert work() == expected

    return sample


def running(flow, input, expected, supervisor):
    return checked(lambda: jido.run(flow, input, supervisor=supervisor).unwrap(), expected)


def warmed(flow, input, expected):
    with jido.Supervisor() as supervisor:
        work = running(flow, input, expected, supervisor)
        jido.run(wide(32), supervisor=supervisor).unwrap()
        yield work


@comparison("A step in a Flow of 100", goal=2, samples=50, per=100)
def chain_of_100():
    from langgraph.graph import END, START, StateGraph

    graph, names = StateGraph(Count), [f"s{n}" for n in range(100)]
    for name in names:
        graph.add_node(name, lambda state: {"n": state["n"] + 1})
    for source, target in itertools.pairwise([START, *names, END]):
        graph.add_edge(source, target)
    compiled = graph.compile()
    with jido.Supervisor() as supervisor:
        yield {
            "jido": running(chain(100), {}, 100, supervisor),
            "LangGraph": checked(lambda: compiled.invoke({"n": 0}, {"recursion_limit": 200}), {"n": 100}),
        }


@comparison("An item in a Map of 10,000", goal=5, per=10_000)
def map_of_10_000():
    import pebble

    items = list(range(10_000))
    with jido.Supervisor() as supervisor, pebble.ProcessPool() as pool:
        yield {
            "jido": running(mapping(), {"items": items}, items, supervisor),
            "Pebble": checked(lambda: list(pool.map(echo, items).result()), items),
        }


@growth("Build a Flow", size=1000)
def building(size):
    yield lambda: chain(size)


@growth("Read Flow JSON", size=1000)
def reading(size):
    text = chain(size).to_json({"add": add})
    yield lambda: Flow.from_json(text, {"add": add})


@growth("A Flow's chain of Steps", size=300)
def long_chain(size):
    yield from warmed(chain(size), {}, size)


@growth("A wide Flow", size=300)
def wide_flow(size):
    yield from warmed(wide(size), {}, list(range(size)))


@growth("A Flow's Map", size=3000)
def long_map(size):
    items = list(range(size))
    yield from warmed(mapping(), {"items": items}, items)


@growth("A Flow's Reduce", size=300)
def long_reduce(size):
    fold = Reduce("sum", add, {"a": ref.accumulator, "b": ref.item}, over=range(size), initial=0)
    yield from warmed(only(fold), {}, sum(range(size)))


@growth("A Flow's Iterate", size=300)
def long_iterate(size):
    loop = Iterate("count", add, {"a": ref.state}, initial=0, until=ref.state == size, max_iterations=size)
    yield from warmed(only(loop), {}, {"iterations": size, "state": size, "output": size})


@growth("A Flow's nested Subflows", size=1000)
def deep_subflows(size):
    yield from warmed(nested(size), {"a": 0}, 1)


@growth("A Flow's sibling Subflows", size=300)
def many_subflows(size):
    child = nested(0)
    yield from warmed(Flow("f", [Subflow(f"s{n}", child, {"a": n}) for n in range(size)], output=1), {}, 1)


def stepping(flow, choose):
    def work():
        execution = jido.start(flow, supervisor=supervisor)
        while execution.status == "running":
            _, execution = execution.step(choose(execution))
        execution.result().unwrap()

    with jido.Supervisor() as supervisor:
        yield work


@growth("Step-wise Flow: ready and step, in a chain", size=300)
def ready_and_step(size):
    yield from stepping(chain(size), lambda execution: execution.ready()[0].token)


@growth("Step-wise Flow: step, with all of it ready", size=300)
def step_in_wide(size):
    yield from stepping(wide(size), lambda execution: None)


@growth("Step-wise Flow: ready, with all of it ready", size=300)
def ready_in_wide(size):
    flow = wide(size)
    yield lambda: jido.start(flow).ready()
