"""Targets that tests name by import string."""

import pydantic

import jido_actors as jido
from jido_actors.flow import Flow, Step, ref


@jido.action
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def double(x: int) -> int:
    return 2 * x


class Order(pydantic.BaseModel):
    sku: str
    count: int = 1


add_ten = jido.Instruction(add, {"b": 10})
doubling = Flow("doubling", [Step("twice", double, {"x": ref.input["x"]})], output=ref.result["twice"])
doubling_four = jido.Instruction(doubling, {"x": 4})
not_runnable = 42
