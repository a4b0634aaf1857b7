"""Actions and Flows that the tests share. Workers import this module, so it stays light."""

import os
import signal

from jido_actors.flow import Flow, Step, Subflow, ref


def echo(value=None):
    return value


def add(a, b=1):
    return a + b


def fail(message="failed"):
    raise ValueError(message)


def reciprocal(n):
    return 1 / n


def nested(depth):
    """Adds 1 to `a`, inside `depth` Subflows."""
    flow = Flow("leaf", [Step("add", add, ref.input)], output=ref.result["add"])
    for level in range(depth):
        flow = Flow(f"level{level}", [Subflow("inner", flow, ref.input)], output=ref.result["inner"])
    return flow


def note(path, label, crash=False):
    """Leave a line in a file, to show that this ran."""
    with open(path, "a") as file:
        file.write(f"{label}\n")
    if crash:
        os.kill(os.getpid(), signal.SIGKILL)
    return label


def notes(path):
    return path.read_text().split() if path.exists() else []


def only(component, **options):
    return Flow("f", [component], output=ref.result[component.name], **options)
