"""A Flow with one of everything, and its JSON."""

import pydantic

from jido_actors._action.targets import Instruction
from jido_actors.flow import Case, Choice, Dispatch, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.flow.actions import add, echo, nested


class Items(pydantic.BaseModel):
    items: list[int]


SHARED = nested(0)
REGISTRY = {"add": add, "echo": echo, "Items": Items, "shared": SHARED, "twice": Instruction(add, {"b": 2})}
EVERYTHING = Flow(
    "everything",
    [
        Map(
            "map", REGISTRY["twice"], {"a": ref.item * 2}, over=ref.input["items"], on_error="collect_errors"
        ),
        Reduce("sum", add, {"a": ref.accumulator, "b": ref.item["value"]}, over=ref.result["map"], initial=0),
        Subflow("named", SHARED, {"a": ref.result["sum"]}),
        Subflow("inline", nested(1), {"a": ref.result["named"]}, after=["map"]),
        Iterate("loop", add, {"a": ref.state}, initial=0, until=ref.index >= 2, max_iterations=5),
        Choice(
            "pick",
            [
                Case("no", echo, when=~ref.result["sum"].is_in((10, 11)) & True),
                Case("yes", echo, {"value": {"$ref": ["context"], 1: (ref.result["inline"], "é")}}),
            ],
        ),
        Step("both", echo, {"value": {"value": [ref.result["pick"], ref.result["loop"]["state"]]}}),
        Dispatch("end", echo, {"value": ref.result["both"]}, expander=echo),
    ],
    output=ref.result["end"],
    input_schema=Items,
    description="Uses each kind of component.",
)
TEXT = EVERYTHING.to_json(REGISTRY)
VALUE = [{"$ref": ["context"], 1: (12, "é")}, 2]


def places(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from places(value[key])
