"""The graph builder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Self

from jido_actors._action.targets import AnySupervisor
from jido_actors.workflow._control import UNSET
from jido_actors.workflow._graph.check import check
from jido_actors.workflow._graph.spec import (
    Channel,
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

    Raise `version` when nodes or edges are removed, or the meaning of the state changes, under stored runs.

    Args:
        name: Its runs are stored under this, and a graph of another name refuses them.
        version: A number or a string, which is stored with each run.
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
        supervisor: AnySupervisor | None = None,
    ) -> Self:
        """Add a step. Its code runs in a worker.

        Args:
            name: What edges, events and checkpoints call it.
            node: A function of the state, or an object with such a `run` method, which returns the keys that
                it changes. Or an Action, Instruction or Flow, which gets the state keys that it declares. Or
                a workflow, which starts from the whole state.
            compensate: Its undo, a function of the state, and perhaps of the context.
            timeout: Seconds for the running time of one attempt.
            max_attempts: How often it is tried before it fails for good. By default, as `compile` says.
            retry_on: Exception classes, or a function of the error. By default all errors are retried, except
                those of validation and those whose `details["retry"]` is `False`.
            input: A function of the state that makes the node's input.
            output: The key that gets the node's value. Without it, the value is taken as updates.
            supervisor: Where the node and its undo run, if not where the workflow's other nodes do.

        Returns:
            This graph. Any fault is reported by `compile`.
        """
        spec = NodeSpec(name, node, compensate, timeout, max_attempts, retry_on, input, output, supervisor)
        self._definition.nodes.append(spec)
        return self

    def add_edge(
        self, source: str, target_or_targets: str | Iterable[str], *, when: StateFunction | None = None
    ) -> Self:
        """Say where a run goes after a node. A node's edges are tried in order, and the first match wins.

        Args:
            source: A node's name, or `START`.
            target_or_targets: A node's name or `END`, or to fan out, a list of names.
            when: A guard. It is a function of the state, runs in the host, and says whether the edge matches.

        Returns:
            This graph. Any fault is reported by `compile`.
        """
        fans_out = not isinstance(target_or_targets, str)
        self._definition.edges.append(Edge(source, _names(target_or_targets), fans_out, guard=when))
        return self

    def add_conditional_edge(self, source: str, chooser: StateFunction, candidates: Iterable[str]) -> Self:
        """Let a function choose where a run goes after a node.

        Args:
            source: A node's name, or `START`.
            chooser: A function of the state, which runs in the host. It returns one name, or to fan out, a
                list of names or of `Send`s.
            candidates: Every name that it may return.

        Returns:
            This graph. Any fault is reported by `compile`.
        """
        # `False` stands for a missing chooser, which `compile` reports, since `None` would make a plain edge.
        edge = Edge(source, _names(candidates), chooser=False if chooser is None else chooser)
        self._definition.edges.append(edge)
        return self

    def add_join(self, target: str, branches: Iterable[str], *, max_concurrency: int = 8) -> Self:
        """Have the branches of a fan-out meet at a node, which runs once, when all have reached it.

        Args:
            target: That node's name.
            branches: The name of each branch's first node.
            max_concurrency: How many of the branches may run at once.

        Returns:
            This graph. Any fault is reported by `compile`.
        """
        self._definition.joins.append(Join(target, _names(branches), max_concurrency))
        return self

    def add_channel(self, key: str, reducer: Reducer, *, initial: Any = UNSET) -> Self:
        """Combine the updates of one key of the state, where each would otherwise replace the value.

        Args:
            key: The key.
            reducer: Gives the new value, as `reducer(current, update)`. It runs in the host.
            initial: Each run's key starts as a copy of this, and a value in the run's initial state is its
                first update. Without it, the first value is taken as it is.

        Returns:
            This graph. Any fault is reported by `compile`.
        """
        self._definition.channels.append(Channel(key, reducer, initial))
        return self

    def compile(
        self,
        *,
        failure_policy: Literal["halt", "retry", "compensate"] | None = None,
        max_attempts: int | None = None,
        retry_backoff: float = 0.1,
        saver: Saver | None = None,
        supervisor: AnySupervisor | None = None,
        directives: Mapping[type, Callable[..., Any]] | None = None,
        migrate: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None = None,
        older_versions: Collection[int | str] = (),
    ) -> Workflow:
        """Check the graph as it stands now, and make a workflow of it.

        Args:
            failure_policy: When a node fails for good, `"halt"` fails the run, and `"compensate"` undoes its
                visits first. `"retry"` is `"halt"` with three attempts. By default `"compensate"` if any node
                has an undo, and otherwise `"halt"`.
            max_attempts: For each node that has no number of its own.
            retry_backoff: Seconds between the first two attempts. It doubles for each further one.
            saver: Where runs are stored. With none, a run cannot be resumed or recovered.
            supervisor: Where nodes run.
            directives: The function that handles each class of `Directive`.
            migrate: Converts the state of an older version's run, as `migrate(old_version, state)`.
            older_versions: Versions such as `3` or `"v1.10"` are ordered by their numbers. Any other, such as
                a commit's hash, is older only if it is listed here.

        Returns:
            The `Workflow`.

        Raises:
            InvalidGraphError: It lists every fault.
        """
        given = self._definition
        graph = dataclasses.replace(
            given,
            nodes=[*given.nodes],
            edges=[*given.edges],
            joins=[*given.joins],
            channels=[*given.channels],
        )
        options = CompileOptions(
            failure_policy,
            max_attempts,
            retry_backoff,
            saver,
            supervisor,
            directives,
            migrate,
            older_versions,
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
