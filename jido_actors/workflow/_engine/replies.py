"""What a node may return, and the form in which that reaches the host.

A reply is a dict of updates, `(WHOLE_STATE, updates)` if they may be a copy of the whole state, or
`(PAUSE, question)`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jido_actors._action.mappings import as_mapping, is_model
from jido_actors.errors import InvalidInputError

PAUSE = "pause"
WHOLE_STATE = "whole state"


def as_updates(node: str, value: Any, output: str | None) -> dict[str, Any]:
    if output is not None:
        return {output: value}
    if type(value) is not dict:
        if not (value is None or isinstance(value, Mapping) or is_model(value)):
            raise _bad_output(
                node,
                f"returned a value of type {type(value).__name__}; return a mapping of the keys that change,"
                " or None, or name the value's key with add_node(..., output=key)",
            )
        value = dict(as_mapping(value))
    for key in value:
        if type(key) is not str and not isinstance(key, str):
            raise _bad_output(node, f"returned a key of type {type(key).__name__}; state keys are strings")
    return value  # type: ignore[no-any-return]


def refuse_own_containers(
    node: str, returned: Any, output: str | None, read: Mapping[str, Any], channels: frozenset[str]
) -> None:
    """Raise if a channel's update is the very container that the node `read` from that channel."""
    if channels.isdisjoint(read) or not (output or isinstance(returned, Mapping) or is_model(returned)):
        return
    updates = as_updates(node, returned, output)
    for key in channels.intersection(updates, read):
        value = updates[key]
        is_container = hasattr(value, "__len__") and not isinstance(value, str | bytes)
        if value is read[key] and is_container and not (isinstance(value, tuple) and not value):
            raise handed_back(node, key, value)


def handed_back(node: str, key: str, value: Any) -> InvalidInputError:
    return _bad_output(
        node,
        f"handed the channel {key!r} its own {type(value).__name__} back, which would double it;"
        " return only what is new, and not a copy of the state",
    )


def _bad_output(node: str, text: str) -> InvalidInputError:
    return InvalidInputError(f"node {node} {text}", {"node": node, "phase": "output"})
