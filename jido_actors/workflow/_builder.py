"""The graph builder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

from jido_actors.workflow._graph.check import check
from jido_actors.workflow._graph.spec import (
    CompileOptions,
    Edge,
    GraphSpec,
    Join,
    NodeSpec,
    Reducer,
    StateFunction,
)
from jido_actors.workflow._workflow import Workflow
from jido_actors.workflow.savers.base import Saver


class Graph:
    """A state graph under construction. `compile` checks it and gives the workflow.

    Raise `version` when the nodes, the edges or the meaning of the state change under stored runs.
    """

    def __init__(self, name: str, version: int | str = 1) -> None:
        self._definition = GraphSpec(name, version)

    @property
    def name(self) -> str:
        """The name that its runs are stored under."""
        return self._definition.name

    @property
    def version(self) -> int | str:
        """The version that its runs are stored under."""
        return self._definition.version

    def add_node(
        self,
        name: str,
        node: Any,
        *,
        compensate: Callable[..., Any] | None = None,
        timeout: float | None = None,
        max_attempts: int | None = None,
        retry_on: Any = None,
        input: StateFunction | None = None,
        output: str | None = None,
    ) -> Self:
        """Add a function of the state, an object with `run`, or an Action, Instruction or Flow.

        The last three get `input(state)`, or else the state keys that they declare. The node's value goes to
        the key `output`, or else is taken as updates. `compensate` is its undo, `timeout` limits one attempt,
        and `retry_on` is exception classes or a function of the error.
        """
        spec = NodeSpec(name, node, compensate, timeout, max_attempts, retry_on, input, output)
        self._definition.nodes.append(spec)
        return self

    def add_edge(
        self, source: str, target_or_targets: str | Iterable[str], *, when: StateFunction | None = None
    ) -> Self:
        """Go from `source` to one node, or fan out to a list. A node's first matching edge wins."""
        fans_out = not isinstance(target_or_targets, str)
        self._definition.edges.append(Edge(source, _names(target_or_targets), fans_out, guard=when))
        return self

    def add_conditional_edge(self, source: str, chooser: StateFunction, candidates: Iterable[str]) -> Self:
        """Go where `chooser(state)` says: to one of `candidates`, or to a list of them or of `Send`s."""
        # `False` stands for a missing chooser, which `compile` reports, since `None` would make a plain edge.
        edge = Edge(source, _names(candidates), chooser=False if chooser is None else chooser)
        self._definition.edges.append(edge)
        return self

    def add_join(self, target: str, branches: Iterable[str], *, max_concurrency: int = 8) -> Self:
        """Run `target` once, when all the branches that began at the nodes `branches` have reached it."""
        self._definition.joins.append(Join(target, _names(branches), max_concurrency))
        return self

    def add_channel(self, key: str, reducer: Reducer) -> Self:
        """Make each update of `key` give `reducer(current, update)`, where it would replace the value."""
        self._definition.channels.append((key, reducer))
        return self

    def compile(
        self,
        *,
        failure_policy: Literal["halt", "retry", "compensate"] | None = None,
        max_attempts: int | None = None,
        retry_backoff: float = 0.1,
        saver: Saver | None = None,
        supervisor: Any = None,
        directives: Mapping[type, Callable[..., Any]] | None = None,
        migrate: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None = None,
    ) -> Workflow:
        """The workflow, as the graph stands now. `InvalidGraphError` lists every fault."""
        given = self._definition
        graph = dataclasses.replace(
            given,
            nodes=[*given.nodes],
            edges=[*given.edges],
            joins=[*given.joins],
            channels=[*given.channels],
        )
        options = CompileOptions(
            failure_policy, max_attempts, retry_backoff, saver, supervisor, directives, migrate
        )
        check(graph, options)
        return Workflow(graph, options)

    def __repr__(self) -> str:
        return f"<Graph {self.name} version {self.version!r} with {len(self._definition.nodes)} nodes>"


def _names(given: Any) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (given,)
    # A set's order differs between processes, and branch order must not.
    return tuple(sorted(given, key=str) if isinstance(given, set | frozenset) else given)
