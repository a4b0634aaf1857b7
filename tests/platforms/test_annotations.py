"""From Python 3.14 an annotation is evaluated when it is read, so it may name what is never imported."""

import dataclasses
import sys
from typing import TYPE_CHECKING, NamedTuple

import pytest

import jido_actors as jido
from jido_actors._public import publish

if sys.version_info < (3, 14):
    pytest.skip("annotations are evaluated at once", allow_module_level=True)

if TYPE_CHECKING:
    from decimal import Decimal


@dataclasses.dataclass
class Priced:
    price: Decimal


@dataclasses.dataclass(slots=True)
class Slotted:
    price: Decimal


class Pair(NamedTuple):
    price: Decimal


class Unpaid(Exception):
    price: Decimal


def give(name):
    return globals()[name](1)


def refuse():
    error = Unpaid("no money")
    error.price = 1
    raise error


@pytest.mark.parametrize("cls", [Priced, Slotted, Pair])
def test_such_a_class_comes_back_from_a_worker(supervisor, cls):
    value = jido.run(give, {"name": cls.__name__}).unwrap()
    assert (type(value), value) == (cls, cls(1))


def test_such_an_exception_is_reported(supervisor):
    assert jido.run(refuse).error.raised(Unpaid)


def test_a_public_class_with_fields_keeps_the_module_that_resolves_them():
    class Fields:
        __module__ = "package._private"
        price: Decimal

    class Plain:
        __module__ = "package._private"

    publish({"__name__": "package", "__all__": ["Fields", "Plain"], "Fields": Fields, "Plain": Plain})
    assert (Fields.__module__, Plain.__module__) == ("package._private", "package")
