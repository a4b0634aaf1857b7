import os

import jido_actors as jido
from tests.support import PATIENCE, pause


def pause_here(path):
    """Arrives at the gate with its node's name, and returns that."""
    pause(path, os.environ["NODE_NAME"])
    return os.environ["NODE_NAME"]


def on_each_node(gate, action, **options):
    """Run `action(path)` on both nodes at once. Returns the handles, and the visitors by node."""
    handles = [jido.run_async(action, {"path": gate.path}, **options) for _ in range(2)]
    visitors = gate.arrivals(2)
    assert visitors.keys() == {"head", "second"}
    return handles, visitors


def result_of(handle):
    return jido.wait(handle, PATIENCE)
