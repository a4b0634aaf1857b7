"""Too high a count would kill an Action whose progress fits in memory."""

import dataclasses
import tracemalloc

import pydantic
import pytest

from jido_actors.telemetry._footprint import footprint


@dataclasses.dataclass
class Point:
    x: int


class Row(pydantic.BaseModel):
    x: int


@pytest.mark.parametrize("make", [Point, lambda n: Row(x=n), lambda n: {"x": n}, lambda n: n % 10, float])
def test_a_footprint_is_about_the_memory_that_a_value_takes(make):
    tracemalloc.start()
    try:
        value = [make(n) for n in range(20_000)]
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken / 3 < footprint(value) < taken * 2
