"""Flows for import strings. The host must never import this module."""

import datetime
import decimal

import pydantic

import jido_actors as jido
from jido_actors.flow import Flow, Map, Subflow, ref
from tests.flow.actions import nested


class Numbers(pydantic.BaseModel):
    numbers: list[int]


LITERALS = (decimal.Decimal("1.5"), datetime.date(2020, 2, 29), {"$ref": ["context"]})

flow = Flow(
    "plugin",
    [
        Map("doubled", lambda n: 2 * n, {"n": ref.item}, over=ref.input["numbers"]),
        Subflow("next", nested(1), {"a": ref.result["doubled"][-1]}),
    ],
    output=[ref.result["doubled"], ref.result["next"], LITERALS],
    input_schema=Numbers,
    description="Doubles.",
)
filled = jido.Instruction(flow, {"numbers": [5]})
