"""What the benchmarks run, in a module that every peer's workers can import."""

import os
import signal

import pydantic


class Item(pydantic.BaseModel):
    sku: str
    count: int
    price: float


def noop(n: int) -> int:
    return n


def echo(value):
    return value


def hang():
    signal.pause()


def crash():
    os._exit(1)


def spin(rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += number * number
    return total


def meet(path):
    from tests.support import pause

    Item(sku="a", count=1, price=1.0)
    pause(path)
