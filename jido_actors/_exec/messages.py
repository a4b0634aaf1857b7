"""What an execution's actor can be told. `Finish`, a machine's own command, is one of these too."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jido_actors._exec.owner import Owner
from jido_actors._machine import Finish
from jido_actors.errors import ActionTimeoutError, ExecutionCancelledError, JidoError


class Abort(NamedTuple):
    error: JidoError


class Expire(NamedTuple):
    seconds: float


class Cancel(NamedTuple):
    sender: Owner
    error: JidoError


class Watch(NamedTuple):
    """Call `wake` once there is a result. After Ctrl-C, it may be called twice."""

    sender: Owner | None
    wake: Callable[[], object]


Cause = Finish | Abort | Expire | Cancel  # Of an execution's end.


def verdict_for(cause: Cause) -> JidoError:
    """What the jobs that are still running end with."""
    if isinstance(cause, Abort | Cancel):
        return cause.error
    if isinstance(cause, Expire):
        return ActionTimeoutError("the call timed out")
    return ExecutionCancelledError("the execution is over")
