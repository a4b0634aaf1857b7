"""A checked graph, made ready to run: its nodes, and its answers to "where next?"."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from jido_actors._action.targets import AnySupervisor, innermost, supervisor_of
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors.errors import ConfigurationError, InvalidInputError, JidoError, RoutingError
from jido_actors.errors._foreign import explained
from jido_actors.flow._schemas import core_schema_of
from jido_actors.workflow._control import Directive, Emit, Interrupt, Send, Stop
from jido_actors.workflow._engine.channels import Channels
from jido_actors.workflow._engine.host_code import finished
from jido_actors.workflow._engine.inputs import Lookups, declared_keys, has_fields, lookups_in
from jido_actors.workflow._engine.limits import BASE_SECONDS, Limits
from jido_actors.workflow._engine.nodes import ActionNode, FunctionNode
from jido_actors.workflow._engine.replies import HANDED_BACK, PAUSE, as_updates, channels_handed_back
from jido_actors.workflow._engine.view import StateView, plain
from jido_actors.workflow._graph.shape import Shape
from jido_actors.workflow._graph.spec import (
    CompileOptions,
    Edge,
    GraphSpec,
    Nestable,
    NodeSpec,
    Topology,
    context_parameter,
)
from jido_actors.workflow._runs.questions import NO_CALL
from jido_actors.workflow._runs.state import Facts, State, copy_of

_ATTEMPTS_WITH_RETRY = 3  # Under the policy "retry", and for an undo under any.


class CompiledNode:
    """One node: what to send to a worker, and how often to try."""

    def __init__(self, spec: NodeSpec, options: CompileOptions, channels: tuple[str, ...]) -> None:
        self.name = name = spec.name
        self.timeout = None if spec.timeout == math.inf else spec.timeout
        attempts = spec.max_attempts or options.max_attempts
        self.max_attempts = attempts or (_ATTEMPTS_WITH_RETRY if options.failure_policy == "retry" else 1)
        self.undo_attempts = attempts or _ATTEMPTS_WITH_RETRY
        self.whole = spec.runs_whole  # It may be a Flow, so it is run as `jido.run` would run it.
        self.target: Any = spec.node
        self.supervisor = supervisor_of(spec.node) or spec.supervisor  # The undo's too.
        self.output = spec.output
        self.child: CompiledGraph | None = None
        self.child_supervisor: AnySupervisor | None = None  # The one that the child was compiled with.
        if isinstance(spec.node, Nestable):
            self.child = CompiledGraph(spec.node._graph, spec.node._options)
            self.child_supervisor = spec.node._options.supervisor
        elif spec.is_action and not self.whole:
            self.target = ActionNode(name, spec.function, spec.output, channels, spec.input)
        elif not self.whole:
            self.target = FunctionNode.of(
                spec.function, name, spec.output, channels, context_parameter(spec.function)
            )
        self.undo: FunctionNode | None = None
        if spec.undo is not None:
            self.undo = FunctionNode.of(
                spec.undo, name, None, channels, context_parameter(spec.undo, any_name=True)
            )
        self.can_undo: bool = self.undo is not None or (self.child is not None and self.child.has_undo)
        self._spec = spec
        self._channels = channels

    def whole_input(self, state: State) -> tuple[Any, StateView]:
        """The input of a Flow or a child, which starts in the host, and the view that it was read through."""
        view = StateView(state, copy_of, self._channels)
        try:
            if self._spec.input is not None:
                return plain(finished(self._spec.input(view))), view
            lookups = None if self.child else self._lookups_of_flow
        except Exception as fault:
            reraise_interruption(fault)
            raise explained(InvalidInputError, f"the input of node {self.name} failed", fault) from fault
        return {key: view[key] for key in (declared_keys(lookups, view) if lookups else view)}, view

    @functools.cached_property
    def _lookups_of_flow(self) -> Lookups | None:
        schema = innermost(self.target).input_schema
        return lookups_in(core_schema_of(schema)) if has_fields(schema) else None

    def whole_reply(self, value: Any, view: StateView) -> Any:
        """A Flow's value as a reply. It is copied, since it may hold parts of the input as they were read."""
        if isinstance(value, Interrupt):
            return PAUSE, {"value": copy_of(value.value), "match": NO_CALL}
        channels = channels_handed_back(view, value, self._spec.output)
        return HANDED_BACK, copy_of(as_updates(self.name, value, self._spec.output)), channels

    def retries(self, error: JidoError, attempt: int, is_undo: bool) -> bool:
        """Whether to try again after `attempt` ended in `error`. It raises what `retry_on` raises."""
        retry_on = self._spec.retry_on
        if attempt >= (self.undo_attempts if is_undo else self.max_attempts):
            return False
        if retry_on is None:
            is_schema = error.details.get("phase") in ("flow_input", "flow_output")
            return not (
                isinstance(error, InvalidInputError) or is_schema or error.details.get("retry") is False
            )
        if isinstance(retry_on, type):
            return error.raised(retry_on)
        return bool(finished(retry_on(error))) if callable(retry_on) else error.raised(*retry_on)


class CompiledGraph:
    """All that the walker needs to know about a graph. Nothing in it changes."""

    def __init__(self, graph: GraphSpec, options: CompileOptions) -> None:
        self.name, self.version = graph.name, graph.version
        self.shape = Shape(graph)
        self.channels = Channels(graph.channels, is_stored=options.saver is not None)
        keys = tuple(channel.key for channel in graph.channels)
        self.nodes = {spec.name: CompiledNode(spec, options, keys) for spec in graph.nodes}
        undoable = [node for node in self.nodes.values() if node.undo]
        children = [(node.child, node.max_attempts) for node in self.nodes.values() if node.child]
        self.has_children = bool(children)
        named = [each for node in self.nodes.values() for each in (node.supervisor, node.child_supervisor)]
        # Those that its nodes and its descendants name.
        self.supervisors: list[Any] = [each for each in named if each is not None]
        self.supervisors += [each for child, _ in children for each in child.supervisors]
        self.has_undo: bool = any(node.can_undo for node in self.nodes.values())
        self.policy = options.failure_policy or ("compensate" if self.has_undo else "halt")
        self._node_seconds: float = sum(
            (node.timeout or 0) * node.max_attempts for node in self.nodes.values()
        )
        self._node_seconds += sum(child._node_seconds * attempts for child, attempts in children)
        self._undo_seconds: float = sum((node.timeout or 0) * node.undo_attempts for node in undoable)
        self._undo_seconds += sum(child._undo_seconds for child, _ in children)
        self.default_limits = Limits(
            BASE_SECONDS + self._node_seconds, BASE_SECONDS + self._undo_seconds, is_default=True
        )
        self.migrate = options.migrate
        self.older_versions = frozenset(options.older_versions)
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
                    if type(choice) is str and choice in edge.targets:
                        return choice
                    finished(choice)
                elif (
                    edge.guard is None
                    or (passes := edge.guard(view)) is True
                    or (passes and finished(passes))
                ):
                    choice = edge.targets if edge.fans_out else edge.targets[0]
                else:
                    continue
            except Exception as fault:
                reraise_interruption(fault)
                what = f"the {'guard' if edge.chooser is None else 'chooser'} after {source} failed"
                raise explained(RoutingError, what, fault, node=source) from fault
            if isinstance(choice, str) and choice in edge.targets:
                return choice if type(choice) is str else edge.targets[edge.targets.index(choice)]
            return self._fork(edge, choice if isinstance(choice, list | tuple) else [choice], state)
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

    def _fork(self, edge: Edge, choices: Iterable[object], state: State) -> Facts:
        branches, candidates = [], {name: name for name in edge.targets}
        # By key and id, since many `Send`s may pass on one large value. Holding the value keeps its id.
        known: dict[tuple[str, int], tuple[Any, Facts]] = {}
        for choice in choices:
            name, updates = (choice.name, choice.updates) if isinstance(choice, Send) else (choice, {})
            if not (isinstance(name, str) and name in candidates):
                shown = repr(name) if name is None or isinstance(name, str) else f"a {type(name).__name__}"
                raise _misrouted(edge, f"{shown} is not one of its candidates {list(edge.targets)}")
            if not (isinstance(updates, Mapping) and all(isinstance(key, str) for key in updates)):
                raise _misrouted(edge, "the updates of a Send must be a mapping with string keys")
            own: Facts = {}
            for key, value in updates.items():
                if (key, id(value)) not in known:
                    known[key, id(value)] = value, self.channels.replacement(state, key, copy_of(value))
                for how, change in known[key, id(value)][1].items():
                    own.setdefault(how, {}).update(change)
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


def _misrouted(edge: Edge, text: str) -> RoutingError:
    return RoutingError(f"the chooser after {edge.source}: {text}", {"node": edge.source})
