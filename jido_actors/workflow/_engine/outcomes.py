"""What a node's reply means for its run, and what a run's position means for its caller."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jido_actors._call.outcomes import cannot_cross
from jido_actors._machine import Answer, Call
from jido_actors._wire.codec import CodecError
from jido_actors.errors import ActionExecutionError, JidoError, RoutingError
from jido_actors.workflow._control import Interrupt
from jido_actors.workflow._engine.channels import Channels, identical
from jido_actors.workflow._engine.compiled import CompiledGraph, CompiledNode
from jido_actors.workflow._engine.replies import (
    PAUSE,
    WHOLE_STATE,
    handed_back,
)
from jido_actors.workflow._results import Completed, Failed, Interrupted, RunResult
from jido_actors.workflow._runs.run import Branch, Run
from jido_actors.workflow._runs.state import SCALARS, Facts, State, value_of, values_of


def read_reply(call: Call, node: CompiledNode, reply: Any, channels: Channels) -> dict[str, Any] | Interrupt:
    if call.whole:
        return reply if isinstance(reply, Interrupt) else node.whole_updates(reply, call.input)
    if type(reply) is dict:
        return reply
    match reply:
        case (tag, value) if tag == PAUSE:
            return Interrupt(value)
        case (tag, dict(updates)) if tag == WHOLE_STATE:
            return _without_copies(node.name, updates, call.input, channels)
    raise ActionExecutionError(
        f"the worker of node {node.name} sent a malformed reply", {"reason": "protocol"}
    )


def changes_of(graph: CompiledGraph, branch: Branch, updates: dict[str, Any], extras: Any) -> Facts:
    facts = graph.channels.changes(branch.state, updates, branch.parent is not None)
    if extras is not None and (directives := graph.directives_in(extras)):
        facts["directives"] = directives
    return facts


def may_have_acted(answer: Answer, error: JidoError) -> bool:
    """Whether an attempt was killed, crashed, or ran to its end and lost its result."""
    could_not_cross = isinstance(error, ActionExecutionError) and error.details.keys() >= {"path", "type"}
    return answer.in_doubt or could_not_cross or error.details.get("phase") in ("output", "flow_output")


def naming_node(error: JidoError, node: str) -> JidoError:
    """The error, saying where it arose. A Flow's error already names one of the Flow's own nodes."""
    if error.details.get("node", node) != node:
        return error.with_details(workflow_node=node)
    return error.with_details(node=node)


def result_of(run: Run, error: JidoError | None = None, running: Iterable[Branch] = ()) -> RunResult:
    """The run's result. `error` ends the call from outside, and kills the `running` branches' nodes."""
    state = values_of(run.root.state)
    if error := error or run.error:
        in_doubt = run.in_doubt() + [each.next for each in running if each.next and not each.in_doubt]
        return Failed(error, state, run.run_id, in_doubt, list(run.undo_errors))
    if pending := run.pending():
        return Interrupted(run.run_id, state, pending[0].value, pending[0].interrupt_id, pending)
    return Completed(state, run.run_id, run.executed)


def as_jido_error(fault: JidoError | CodecError) -> JidoError:
    return fault if isinstance(fault, JidoError) else cannot_cross(fault)


def missed_join(branch: Branch) -> RoutingError:
    return RoutingError(
        f"branch {branch.path} went from {branch.node} to END, past its join {branch.goal!r};"
        " lead it to the join, or end the whole run with the Stop() directive"
    )


def _without_copies(node: str, updates: dict[str, Any], state: State, channels: Channels) -> dict[str, Any]:
    """The updates without the keys that a node merely copied from `state`, as `{**state, "n": 1}` does."""
    copied = {key for key, new in updates.items() if key in state and identical(value_of(state[key]), new)}
    if all(key in channels.keys and type(updates[key]) in SCALARS for key in copied):
        # These are real updates: a node may well add 1 to a channel that holds 1.
        return updates
    for key in sorted(copied):
        if channels.would_double(key, updates[key]):
            raise handed_back(node, key, updates[key])
    return {key: new for key, new in updates.items() if key not in copied}
