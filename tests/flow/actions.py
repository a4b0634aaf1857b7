"""Actions and Flows that the tests share. Workers import this module, so it stays light."""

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
