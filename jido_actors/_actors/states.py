"""The lives of an actor.

DOWN        It has no life: it has not yet been started, or waits to be started again.
MAKING      `__init__` has not returned.
OPENING     `on_start` has not returned.
RUNNING     It takes letters.
DYING       It has been killed. Answers that are on their way still count.
ENDING      It is dead. What it had started is being stopped, and its tree has not yet heard.
GONE        It has ended for good.
"""

from __future__ import annotations

import enum

from jido_actors._loop.table import Label, Table


class State(Label):
    DOWN = enum.auto()
    MAKING = enum.auto()
    OPENING = enum.auto()
    RUNNING = enum.auto()
    DYING = enum.auto()
    ENDING = enum.auto()
    GONE = enum.auto()


class ActorInput(Label):
    START = enum.auto()
    BORN = enum.auto()
    OPEN = enum.auto()
    KILL = enum.auto()
    EXIT = enum.auto()
    ENDED = enum.auto()
    DISPOSE = enum.auto()


DOWN, MAKING, OPENING, RUNNING, DYING, ENDING, GONE = State
START, BORN, OPEN, KILL, EXIT, ENDED, DISPOSE = ActorInput

TRANSITIONS = Table(
    "an actor",
    {
        DOWN: {START: MAKING, KILL: DOWN, DISPOSE: GONE},
        MAKING: {BORN: OPENING, KILL: DYING, EXIT: ENDING},
        OPENING: {OPEN: RUNNING, KILL: DYING, EXIT: ENDING},
        RUNNING: {KILL: DYING, EXIT: ENDING},
        DYING: {BORN: DYING, OPEN: DYING, KILL: DYING, EXIT: ENDING},
        ENDING: {KILL: ENDING, ENDED: DOWN},
        GONE: {KILL: GONE},
    },
)
