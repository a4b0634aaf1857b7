"""A lifecycle as a table. It has no I/O: whoever owns the state looks its next one up, and then acts."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Generic, TypeVar

from jido_actors.errors import ActionInternalError


class Label(enum.Enum):
    """A state or an input. It hashes by identity, which is several times quicker than by name."""

    __hash__ = object.__hash__


State = TypeVar("State", bound=Label)
Input = TypeVar("Input", bound=Label)


class Table(dict[tuple[State, Input], State], Generic[State, Input]):
    """`table[state, input]` is the next state. A missing entry is a fault in this library."""

    def __init__(self, subject: str, rows: Mapping[State, Mapping[Input, State]]) -> None:
        super().__init__(
            {(state, input): after for state, row in rows.items() for input, after in row.items()}
        )
        self._subject = subject

    def __missing__(self, key: tuple[State, Input]) -> State:
        state, input = key
        raise ActionInternalError(
            f"internal error: {self._subject} in the state {state.name} got {input.name}"
        )
