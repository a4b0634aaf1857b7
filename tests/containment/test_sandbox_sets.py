"""A member of a set leaves a sandbox on the same terms as an item of a list."""

import dataclasses
import enum
import os
import threading
from datetime import date
from typing import Annotated, Any

import pydantic
import pytest

import jido_actors as jido


def cases():
    """The declared class, what makes the members, and what the error says if there is one."""

    class Tag(pydantic.BaseModel, frozen=True):
        name: str = "red"
        level: float = 0
        _seen: int = 0

    class Label(Tag):
        pass

    class Sized(Tag):
        size: int = 1

    class Lenient(pydantic.BaseModel, frozen=True, extra="ignore"):
        name: str

    class Stored(Lenient):
        password: str = "x"

    class Locked(pydantic.BaseModel, frozen=True):
        name: str
        serial: bytes = pydantic.Field(default_factory=lambda: os.urandom(8))
        _lock = pydantic.PrivateAttr(default_factory=threading.Lock)
        _seen: int = 0

    @dataclasses.dataclass(eq=False)
    class Visit:
        day: date
        notes: list[str] = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.text = str(self.day)
            self.token = os.urandom(8) if self.notes else None

    @dataclasses.dataclass(frozen=True)
    class Basket:
        tags: frozenset[Tag] = frozenset()
        best: Tag | None = dataclasses.field(default=None, compare=False)

    class Price(pydantic.BaseModel, frozen=True):
        cents: Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]

    class Offer(Price):
        pass

    class Prices(pydantic.BaseModel, frozen=True):
        cents: frozenset[Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]]

    class Renamed(pydantic.BaseModel, frozen=True):
        name: str = pydantic.Field(alias="Name")

        @pydantic.model_validator(mode="before")
        @classmethod
        def in_place(cls, data):
            return {"Name": data.pop("Name")} if type(data) is dict else data

    class Heir(Renamed):
        pass

    class Approved(pydantic.BaseModel, frozen=True):
        why: str

    class Rejected(pydantic.BaseModel, frozen=True):
        why: str

    Suit, Tool = (enum.Enum(name, {"SPADE": "spade"}) for name in ("Suit", "Tool"))

    def having(member, **attributes):
        for name, value in attributes.items():
            setattr(member, name, value)
        return member

    first, second, nan = "2020-01-01", "2020-01-02", float("nan")
    return {
        "subclass": (Tag, lambda: [Label(), Tag(name="ripe")], None),
        "subclass, private": (Tag, lambda: [having(Label(), _seen=1)], "._seen would be lost"),
        "subclass, field": (Tag, lambda: [Tag(name="ripe"), Sized()], ".size would be lost"),
        "subclass, ignored": (Lenient, lambda: [Stored(name="ada"), Stored(name="bob")], None),
        "subclass, converted": (Price, lambda: [Offer(cents=1), Offer(cents=2)], "would then change"),
        "subclass, data changed": (Renamed, lambda: [Heir(Name="ada"), Heir(Name="bob")], None),
        "numbers, converted": (Prices, lambda: [Prices(cents={1, 2})], "would then change"),
        "in a tuple": (tuple[int, Tag], lambda: [(1, Label()), (2, Tag())], None),
        "in a tuple, private": (tuple[int, Tag], lambda: [(1, having(Label(), _seen=1))], "._seen would"),
        "in a member": (Basket, lambda: [Basket(frozenset({Label()}))], None),
        "in a member, field": (Basket, lambda: [Basket(frozenset({Sized()}))], ".size would be lost"),
        "not compared": (Basket, lambda: [Basket(best=having(Tag(), _seen=1))], "._seen would be lost"),
        "NaN": (Tag, lambda: [Tag(level=nan), Tag()], None),
        "NaN, private": (Tag, lambda: [having(Tag(level=nan), _seen=1)], "._seen would be lost"),
        "lock": (Locked, lambda: [Locked(name="a"), Locked(name="b")], None),
        "lock, from data": (Locked, lambda: [{"name": "a"}, {"name": "b"}], None),
        "lock, private": (Locked, lambda: [having(Locked(name="a"), _seen=1)], "._seen would be lost"),
        "identity": (Visit, lambda: [Visit(first), Visit(first), Visit(second, ["late"])], None),
        "identity, added": (Visit, lambda: [Visit(first), having(Visit(first), paid=1)], ".paid would"),
        "identity, another's": (
            Visit,
            lambda: [Visit(first), having(Visit(second), text=first)],
            ".text would be lost",
        ),
        "identity, new in another": (
            Visit,
            lambda: [Visit(first, ["late"]), having(Visit(second), token=b"")],
            ".token would be lost",
        ),
        "union": (Approved | Rejected, lambda: [Rejected(why="late")], "would then be taken for Approved"),
        "enums": (Suit | Tool, lambda: [Tool.SPADE], "would then be taken for Suit"),
        "omitted": (pydantic.OnErrorOmit[Tag], lambda: [Label(), Tag(name="ripe")], None),
        "any": (Any, lambda: [1, nan, Suit.SPADE], None),
    }


@pytest.mark.parametrize("collection", [list, set, frozenset])
@pytest.mark.parametrize("name", cases())
def test_a_member_arrives_whole_or_is_refused(sandboxed, name, collection):
    declared, make, fault = cases()[name]

    def members() -> dict[str, collection[declared]]:
        made = make()
        return {"all": made if type(made[0]) is dict else collection(made)}

    result = jido.run(members)
    if fault is None:
        assert len(result.unwrap()["all"]) == len(make())
    else:
        assert fault in result.error.message


def test_a_member_knows_which_of_its_fields_were_set(sandboxed):
    class Tag(pydantic.BaseModel, frozen=True):
        name: str
        size: int = 0

    class Label(Tag):
        pass

    def tags() -> tuple[set[Tag], Tag]:
        unset = {Label(name=f"unset {n}") for n in range(20)}
        return unset | {Tag(name=f"set {n}", size=0) for n in range(20)}, Tag(name="unset")

    members, last = jido.run(tags).unwrap()
    for tag in (*members, last):
        assert ("size" in tag.model_fields_set) == tag.name.startswith("set")


def test_a_member_whose_copy_cannot_be_told_is_refused(sandboxed):
    @dataclasses.dataclass(eq=False)
    class Ticket:
        code: bytes

    def tickets() -> Annotated[set[Ticket], pydantic.AfterValidator(lambda _: {Ticket(os.urandom(8))})]:
        return set()

    assert "a member of result would not come back" in jido.run(tickets).error.message
