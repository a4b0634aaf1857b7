"""What was added to a graph, as it was given. Until `check` has passed it, any field may hold anything."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jido_actors._action.action import Runnable
from jido_actors._action.context import Context
from jido_actors._action.hints import signature_of
from jido_actors._action.targets import AnySupervisor, Instruction, innermost
from jido_actors.flow import Flow
from jido_actors.workflow._control import END, UNSET
from jido_actors.workflow.savers.base import Saver

StateFunction = Callable[[Mapping[str, Any]], Any]
Reducer = Callable[[Any, Any], Any]


class Nestable:
    """A compiled workflow, as another graph sees it."""

    _graph: GraphSpec
    _options: CompileOptions


@dataclass(frozen=True)
class NodeSpec:
    name: str
    node: Any
    compensate: Callable[..., Any] | None
    timeout: float | None
    max_attempts: int | None
    retry_on: Any
    input: StateFunction | None
    output: str | None
    supervisor: AnySupervisor | None = None

    @property
    def runs_whole(self) -> bool:
        """Whether it is, or may turn out to be, a Flow."""
        return isinstance(innermost(self.node), Flow | str)

    @property
    def is_action(self) -> bool:
        return isinstance(self.node, Runnable | Instruction) or self.input is not None

    @property
    def function(self) -> Any:
        """What to call, unless it `runs_whole`."""
        return self.node.run if callable(getattr(self.node, "run", None)) else self.node

    @property
    def undo(self) -> Any:
        return getattr(self.node, "compensate", None) if self.compensate is None else self.compensate


@dataclass(frozen=True)
class Edge:
    source: str
    targets: tuple[str, ...]  # With a chooser, its candidates.
    fans_out: bool = False
    guard: StateFunction | None = None
    chooser: Any = None


@dataclass(frozen=True, eq=False)
class Join:
    target: str
    branches: tuple[str, ...]
    max_concurrency: int = 8


@dataclass(frozen=True)
class Channel:
    key: str
    reducer: Reducer
    initial: Any = UNSET


@dataclass
class GraphSpec:
    name: str
    version: int | str
    nodes: list[NodeSpec] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)


@dataclass(frozen=True)
class CompileOptions:
    failure_policy: str | None
    max_attempts: int | None
    retry_backoff: float
    saver: Saver | None
    supervisor: AnySupervisor | None
    directives: Mapping[type, Callable[..., Any]] | None
    migrate: Callable[[Any, dict[str, Any]], Mapping[str, Any]] | None
    older_versions: Collection[int | str]


class Topology:
    """Which nodes lead to which, and where a fan-out meets again."""

    def __init__(self, edges: Iterable[Edge], joins: Iterable[Join]) -> None:
        self.successors: dict[str, set[str]] = {}
        self.predecessors: dict[str, set[str]] = {}
        for edge in edges:
            self.successors.setdefault(edge.source, set()).update(edge.targets)
            for target in edge.targets:
                self.predecessors.setdefault(target, set()).add(edge.source)
        self._joins: dict[str, list[Join]] = {}  # By the first node of each branch, narrowest first.
        for join in sorted(joins, key=lambda join: len(join.branches)):
            for first in join.branches:
                self._joins.setdefault(first, []).append(join)

    def join_for(self, firsts: list[str], candidates: tuple[str, ...]) -> Join | str:
        """The join of the branches that begin at `firsts`, or why they have none."""
        names, allowed = set(firsts), set(candidates)
        near = dict.fromkeys(join for name in sorted(names or allowed) for join in self._joins.get(name, ()))
        fitting = [join for join in near if names <= {*join.branches, join.target}]
        fitting = [join for join in fitting if allowed.issuperset(join.branches)] or fitting
        if not names and len({join.target for join in fitting}) > 1:
            return "it is empty, and its candidates have several joins"
        if fitting:
            return fitting[0]
        if near:
            return f"no one join lists all of its branches; write add_join(target, {sorted(names)})"
        if (shared := self._meeting_point(firsts)) is not None:
            return f"each branch would run {shared!r}; to run it once, add_join({shared!r}, {sorted(names)})"
        return Join(END, ())

    def _meeting_point(self, firsts: list[str]) -> str | None:
        seen: set[str] = set()
        for first in firsts:
            reached = [name for name in reach([first], self.successors) if name not in (first, END)]
            for name in reached:
                if name in seen or name in firsts:
                    return name
            seen.update(reached)
        return None


def reach(starts: Iterable[str], neighbours: dict[str, set[str]]) -> dict[str, None]:
    """The names that can be reached from `starts`, themselves included, nearest first."""
    found = dict.fromkeys(starts)
    queue = list(found)
    for name in queue:
        for neighbour in sorted(neighbours.get(name, ())):
            if neighbour not in found:
                found[neighbour] = None
                queue.append(neighbour)
    return found


def context_parameter(function: Callable[..., Any], any_name: bool = False) -> str | None:
    """The keyword that takes the `Context`, "" if the second position does, or `None`."""
    with contextlib.suppress(TypeError, ValueError):  # Some builtins have no signature.
        for position, each in enumerate(signature_of(function).parameters.values()):
            is_positional = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            is_second = position == 1 and is_positional
            is_annotated = each.annotation in (Context, "Context", "jido.Context")
            if position and (each.name == "context" or is_annotated):
                return "" if is_second else each.name
            if any_name and is_second and each.default is each.empty:
                return ""
    return None
