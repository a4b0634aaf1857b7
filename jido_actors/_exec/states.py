"""The life of an execution.

    RUNNING     Its machine is given events, and its calls are submitted.
    STOPPING    How it ends is decided: by the machine, a timeout, a cancel or an abort. The first counts.
                Whatever still runs is being killed.
    FLUSHING    Its work is dead. The machine and the open spans are closed, and handlers get a moment.
    DONE        The result is there.

Threads race to make each step, and Ctrl-C can have one repeated. So an input that comes late changes nothing.
"""

from __future__ import annotations

import enum

from jido_actors._loop.table import Label, Table


class ExecutionState(Label):
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    FLUSHING = enum.auto()
    DONE = enum.auto()


class ExecutionInput(Label):
    STOP = enum.auto()
    QUIET = enum.auto()  # No job is left.
    FLUSHED = enum.auto()
    FINISH = enum.auto()  # Its only call has succeeded, and there is nothing to kill, close or flush.


RUNNING, STOPPING, FLUSHING, DONE = ExecutionState
STOP, QUIET, FLUSHED, FINISH = ExecutionInput

TRANSITIONS = Table(
    "an execution",
    {
        RUNNING: {STOP: STOPPING, FINISH: DONE},
        STOPPING: {STOP: STOPPING, QUIET: FLUSHING},
        FLUSHING: {STOP: FLUSHING, QUIET: FLUSHING, FLUSHED: DONE},
        DONE: {STOP: DONE, QUIET: DONE, FLUSHED: DONE},
    },
)
