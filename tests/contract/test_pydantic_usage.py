"""What pydantic lets a program write must hold beside the library's own types and checks."""

import enum
from typing import Annotated

import pydantic
import pytest
from pydantic_core import PydanticOmit

import jido_actors as jido


class Color(enum.Enum):
    RED = "red"


def only_red(value):
    if value != "red":
        raise PydanticOmit
    return value


@pytest.mark.parametrize(
    "member", [pydantic.OnErrorOmit[Color], Annotated[Color, pydantic.BeforeValidator(only_red)]]
)
def test_a_member_of_a_returned_set_can_be_left_out(supervisor, member):
    @jido.action
    def colors() -> set[member]:
        return {"red", "loud"}

    assert jido.run(colors) == jido.Ok({Color.RED})


def test_a_model_can_hold_an_instruction():
    class Plan(pydantic.BaseModel):
        first: jido.Instruction

    assert Plan(first={"target": "math:sqrt"}).first == jido.Instruction("math:sqrt")
