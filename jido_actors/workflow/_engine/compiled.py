"""A checked graph, made ready to run: its nodes, and its answers to "where next?"."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jido_actors._action.targets import innermost
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors.errors import ConfigurationError, InvalidInputError, JidoError, RoutingError
from jido_actors.errors._foreign import explained
from jido_actors.workflow._control import Directive, Emit, Send, Stop
from jido_actors.workflow._engine.channels import Channels
from jido_actors.workflow._engine.nodes import ActionNode, FunctionNode, declared_keys
from jido_actors.workflow._engine.replies import (
    as_updates,
    refuse_own_containers,
)
from jido_actors.workflow._graph.spec import CompileOptions, Edge, GraphSpec, NodeSpec, Topology
from jido_actors.workflow._runs.state import Facts, State, StateView, copy_of, value_of


class CompiledNode:
    """One node: what to send to a worker, and how often to try."""

    def __init__(self, spec: NodeSpec, attempts: int, channels: frozenset[str]) -> None:
        self.name = spec.name
        self.timeout = None if spec.timeout == math.inf else spec.timeout
        self.max_attempts = spec.max_attempts or attempts
        self.whole = spec.runs_whole  # It may be a Flow, so it is run as `jido.run` would run it.
        self.target: Any = spec.node
        if spec.is_action and not self.whole:
            self.target = ActionNode(spec.name, spec.function, spec.output, channels, spec.input)
        elif not self.whole:
            self.target = FunctionNode(spec.name, spec.function, spec.output, channels)
        self.undo = None if spec.undo is None else FunctionNode(spec.name, spec.undo, None, channels, True)
        self._spec = spec
        self._channels = channels

    def whole_input(self, state: State) -> Any:
        """The input of a Flow, which starts in the host."""
        if self._spec.input is None:
            keys = declared_keys(innermost(self.target).input_schema)
            return {key: value_of(state[key]) for key in keys or state if key in state}
        try:
            input = self._spec.input(view := StateView(state, copy_of))
        except Exception as fault:
            reraise_interruption(fault)
            raise explained(InvalidInputError, f"the input of node {self.name} failed", fault) from fault
        return dict(view) if input is view else input

    def whole_updates(self, value: Any, input: Any) -> dict[str, Any]:
        if isinstance(input, dict):
            refuse_own_containers(self.name, value, self._spec.output, input, self._channels)
        return as_updates(self.name, value, self._spec.output)

    def retries(self, error: JidoError, attempt: int) -> bool:
        """Whether to try again after `attempt` ended in `error`. It raises what `retry_on` raises."""
        retry_on = self._spec.retry_on
        if attempt >= self.max_attempts:
            return False
        if retry_on is None:
            is_schema = error.details.get("phase") in ("flow_input", "flow_output")
            return not (
                isinstance(error, InvalidInputError) or is_schema or error.details.get("retry") is False
            )
        if isinstance(retry_on, type):
            return error.raised(retry_on)
        return bool(retry_on(error)) if callable(retry_on) else error.raised(*retry_on)


class CompiledGraph:
    """All that the walker needs to know about a graph. Nothing in it changes."""

    def __init__(self, graph: GraphSpec, options: CompileOptions) -> None:
        self.name, self.version = graph.name, graph.version
        self.shape = _shape(graph)
        self.channels = Channels(dict(graph.channels), is_stored=options.saver is not None)
        attempts = options.max_attempts or (3 if options.failure_policy == "retry" else 1)
        self.nodes = {spec.name: CompiledNode(spec, attempts, self.channels.keys) for spec in graph.nodes}
        has_undo = any(node.undo for node in self.nodes.values())
        self.policy = options.failure_policy or ("compensate" if has_undo else "halt")
        self.migrate = options.migrate
        self._backoff = options.retry_backoff
        self._handlers: dict[type, Any] = {Emit: Emit, Stop: Stop, **(options.directives or {})}
        self._topology = Topology(graph.edges, graph.joins)
        self._edges: dict[str, list[Edge]] = {}  # By source.
        for edge in graph.edges:
            self._edges.setdefault(edge.source, []).append(edge)
        # The next node of each source that has no choice to make.
        self.fixed_next = {
            source: edge.targets[0]
            for source, [edge, *_] in self._edges.items()
            if edge.guard is None and edge.chooser is None and not edge.fans_out
        }

    def backoff(self, attempt: int) -> float:
        return self._backoff * 2.0 ** min(attempt - 1, 64)

    def route(self, source: str, state: State) -> str | Facts:
        """The node after `source`, or the facts of a fork. Raises a `JidoError` if there is neither."""
        for edge in self._edges[source]:
            view = StateView(state, copy_of)
            try:
                if edge.chooser is not None:
                    choice = edge.chooser(view)
                elif edge.guard is None or edge.guard(view):
                    choice = edge.targets if edge.fans_out else edge.targets[0]
                else:
                    continue
            except Exception as fault:
                reraise_interruption(fault)
                what = f"the {'guard' if edge.chooser is None else 'chooser'} after {source} failed"
                raise explained(RoutingError, what, fault, node=source) from fault
            if isinstance(choice, str) and choice in edge.targets:
                return choice if type(choice) is str else edge.targets[edge.targets.index(choice)]
            return self._fork(edge, choice if isinstance(choice, list | tuple) else [choice], state, view)
        raise RoutingError(
            f"no edge from {source} matches; end its edges with one that has no guard", {"node": source}
        )

    def handler_of(self, directive: object) -> Any:
        """A function, or the class `Emit` or `Stop`, or `None`."""
        return next((self._handlers[cls] for cls in type(directive).__mro__ if cls in self._handlers), None)

    def directives_in(self, extras: Any) -> list[Any]:
        """Raises if one of them has no handler."""
        listed = extras if isinstance(extras, list | tuple) else [extras]
        found = [each for each in listed if isinstance(each, Directive) or self.handler_of(each)]
        for each in found:
            if self.handler_of(each) is None:
                raise no_handler(each)
        return found

    def _fork(self, edge: Edge, choices: Iterable[object], state: State, view: StateView) -> Facts:
        branches, candidates = [], {name: name for name in edge.targets}
        for choice in choices:
            name, updates = (choice.name, choice.updates) if isinstance(choice, Send) else (choice, {})
            if not (isinstance(name, str) and name in candidates):
                shown = repr(name) if name is None or isinstance(name, str) else f"a {type(name).__name__}"
                raise _misrouted(edge, f"{shown} is not one of its candidates {list(edge.targets)}")
            if not (isinstance(updates, Mapping) and all(isinstance(key, str) for key in updates)):
                raise _misrouted(edge, "the updates of a Send must be a mapping with string keys")
            own = self.channels.changes(state, _own_updates(updates, view)) if updates else {}
            branches.append((candidates[name], own))
        join = self._topology.join_for([name for name, _ in branches], edge.targets)
        if isinstance(join, str):
            raise _misrouted(edge, f"cannot fan out: {join}")
        return {"join": join.target, "limit": join.max_concurrency, "branches": branches}


def no_handler(directive: object) -> JidoError:
    name = type(directive).__name__
    return ConfigurationError(
        f"the directive {name} has no handler; add one with compile(directives={{{name}: handler}})",
        {"directive": name, "retry": False},
    )


def _own_updates(updates: Mapping[str, Any], view: StateView) -> Mapping[str, Any]:
    """A `Send`'s updates, less what it only passes on from the state, which a channel would double."""
    if view.listed and all(key in updates for key in view):
        return {key: value for key, value in updates.items() if key not in view or value is not view[key]}
    return {key: value for key, value in updates.items() if view.fetched.get(key, view) is not value}


def _misrouted(edge: Edge, text: str) -> RoutingError:
    return RoutingError(f"the chooser after {edge.source}: {text}", {"node": edge.source})


def _shape(graph: GraphSpec) -> str:
    """A digest of what a stored position depends on. The order of adding counts only where it has meaning."""
    edges = sorted(graph.edges, key=lambda edge: edge.source)
    parts = (
        sorted(node.name for node in graph.nodes),
        [
            (e.source, sorted(e.targets) if e.chooser else e.targets, e.fans_out, e.guard is None)
            for e in edges
        ],
        sorted((join.target, sorted(join.branches)) for join in graph.joins),
        sorted(key for key, _ in graph.channels),
    )
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
