"""What nodes and choosers say to a workflow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

START = "__start__"
END = "__end__"
JOIN = "__join__"  # The `node` of the checkpoint that merges branches.


@dataclass(frozen=True)
class Send:
    """From a chooser: start a branch at the node `name`, with `updates` that only that branch sees."""

    name: str
    updates: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Interrupt:
    """From a node: pause the run and ask `value`. The node runs again, and reads `context.resume_value`."""

    value: Any = None


class Directive:
    """Something for the host to do after a node's checkpoint. Subclass it as a dataclass or a model."""

    __slots__ = ()


@dataclass(frozen=True)
class Emit(Directive):
    """A directive: put `message` in the call's `reply_to` and in its stream."""

    message: Any


@dataclass(frozen=True)
class Stop(Directive):
    """A directive: complete the run once the nodes that are running have finished."""
