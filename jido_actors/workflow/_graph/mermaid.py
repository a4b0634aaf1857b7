"""A graph as a Mermaid flowchart."""

from __future__ import annotations

from jido_actors.flow._mermaid import mermaid_text
from jido_actors.workflow._control import END, START
from jido_actors.workflow._graph.spec import GraphSpec, NodeSpec


def to_mermaid(graph: GraphSpec) -> str:
    # Ids are made up, since a name may be one of Mermaid's own words, such as `end`.
    ids = {START: "first", END: "last"} | {node.name: f"n{at}" for at, node in enumerate(graph.nodes)}
    joins = {join.target for join in graph.joins}
    lines = ["flowchart TD", 'first(["START"])']
    lines += [ids[node.name] + _box(node, node.name in joins) for node in graph.nodes]
    lines.append('last(["END"])')
    for edge in graph.edges:
        arrow = "-.->" if edge.guard or edge.chooser else "==>" if edge.fans_out else "-->"
        lines += [f"{ids[edge.source]} {arrow} {ids[target]}" for target in edge.targets]
    return "\n    ".join(lines) + "\n"


def _box(node: NodeSpec, is_join: bool) -> str:
    label = mermaid_text(node.name) + ("<br>with undo" if node.undo else "")
    return f'{{{{"{label}"}}}}' if is_join else f'["{label}"]'
