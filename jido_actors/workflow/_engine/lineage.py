"""Where a workflow's nodes run, when it may be another workflow's child."""

from __future__ import annotations

import json
from typing import NamedTuple

from jido_actors._action.targets import AnySupervisor
from jido_actors.workflow._engine.compiled import CompiledGraph, CompiledNode
from jido_actors.workflow._engine.migrate import is_same_or_older
from jido_actors.workflow._runs.run import Origin, Run
from jido_actors.workflow.savers.base import conflict


class Lineage(NamedTuple):
    supervisor: AnySupervisor | None = None
    ancestors: tuple[tuple[CompiledGraph, str], ...] = ()  # Each with its node. The parent is last.
    bound_by: int = 0  # How many generations up its supervisor comes from, if it is not its own.

    @property
    def origin(self) -> Origin:
        return tuple((graph.name, graph.version, node) for graph, node in self.ancestors)

    def below(self, graph: CompiledGraph, node: CompiledNode) -> Lineage:
        ancestors, inherited = (*self.ancestors, (graph, node.name)), node.supervisor or self.supervisor
        if node.child_supervisor is not None or inherited is None:
            return Lineage(node.child_supervisor, ancestors)
        return Lineage(inherited, ancestors, self.bound_by + 1 if node.supervisor is None else 1)

    def serves(self, origin: Origin) -> bool:
        """Whether its ancestors are the nearest of those, or newer versions of them."""
        return len(self.ancestors) <= len(origin) and all(
            (graph.name, node) == (name, its_node) and is_same_or_older(json.dumps(version), graph)
            for (graph, node), (name, version, its_node) in zip(
                self.ancestors[::-1], origin[::-1], strict=False
            )
        )

    def require_fit(self, run: Run) -> None:
        """A Runner finds code by its graph's name alone, so it may be another's, or lack a sandbox."""
        if len(self.ancestors) >= run.bound_by and self.serves(run.origin):
            return
        if not run.origin:
            raise conflict(
                run.run_id, "child", f"is no child; give the Runner the workflow {run.graph!r} itself"
            )
        places = ", in ".join(
            f"{node!r} of {name} version {version!r}" for name, version, node in run.origin[::-1]
        )
        raise conflict(run.run_id, "child", f"is the child at {places}; give the Runner that workflow")


ROOT = Lineage()
