"""RaySupervisor beside plain Ray tasks, on two nodes of this machine.

Ray runs in a namespace, and so does the timing: run as a program, this file answers each name with seconds.
"""

import contextlib
import functools
import subprocess
import sys
import time

import jido_actors as jido
from jido_actors.flow import Flow, Map, ref
from tests.benchmarks.harness import comparison
from tests.ray.namespace import obstacle, python_inside

ITEMS = 5000


def increment(x: int) -> int:
    return x + 1


@contextlib.contextmanager
def contenders(work):
    with python_inside("-m", __name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def measure(name):
            print(work, name, file=server.stdin, flush=True)
            return float(server.stdout.readline())

        yield {name: functools.partial(measure, name) for name in ("jido", "Ray")}


def one_call():
    with contenders("call") as found:
        yield found


def burst():
    with contenders("burst") as found:
        yield found


def map_item():
    with contenders("map") as found:
        yield found


def serve():
    import ray

    from jido_actors.integrations.ray import RaySupervisor
    from tests.ray.nodes import two_nodes

    items = list(range(ITEMS))
    flow = Flow(
        "map", [Map("all", increment, {"x": ref.item}, over=ref.input["xs"])], output=ref.result["all"]
    )
    task = ray.remote(increment)
    work = {
        "call jido": lambda: [jido.run(increment, {"x": ITEMS - 1}).unwrap()],
        "call Ray": lambda: [ray.get(task.remote(ITEMS - 1))],
        "burst jido": lambda: [
            jido.wait(handle, None).unwrap()
            for handle in [jido.run_async(increment, {"x": x}) for x in items]
        ],
        "burst Ray": lambda: ray.get([task.remote(x) for x in items]),
        "map jido": lambda: jido.run(flow, {"xs": items}).unwrap(),
    }
    work["map Ray"] = work["burst Ray"]
    answers, sys.stdout = sys.stdout, sys.stderr  # Ray prints too.
    with two_nodes(), RaySupervisor() as supervisor, supervisor.as_default():
        for line in sys.stdin:
            start = time.perf_counter()
            results = work[line.strip()]()
            seconds = time.perf_counter() - start
            assert results[-1] == ITEMS
            print(seconds, file=answers, flush=True)


if __name__ == "__main__":
    serve()
elif reason := obstacle():
    print("Leaving out the cluster benchmarks:", reason, file=sys.stderr)
else:
    comparison("Ray cluster: one call", samples=500, unit="s")(one_call)
    comparison("Ray cluster: a call in a burst", per=ITEMS, unit="s")(burst)
    comparison("Ray cluster: a Map item", goal=2, per=ITEMS, unit="s")(map_item)
