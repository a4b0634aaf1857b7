"""A Flow as a Mermaid flowchart."""

from __future__ import annotations

import re

from jido_actors.flow._components import Choice, Component, FlowSpec, Subflow

_SHAPES = {
    "step": '["{}"]',
    "subflow": '[["{}"]]',
    "choice": '{{"{}"}}',
    "dispatch": '{{{{"{}"}}}}',
    **dict.fromkeys(["map", "reduce", "iterate"], '(["{}"])'),
}


def to_mermaid(flow: FlowSpec) -> str:
    # Ids are made up, since a name may be one of Mermaid's own words, such as `end`.
    nodes = [f"n{at}{_SHAPES[each.kind].format(_label(each))}" for at, each in enumerate(flow.components)]
    edges = [f"n{need} --> n{at}" for at, needs in enumerate(flow._needs) for need in needs]
    return "\n    ".join(["flowchart TD", *nodes, *edges]) + "\n"


def mermaid_text(text: str) -> str:
    """`text` for a quoted label, with all that Mermaid, Markdown or HTML might act on as entity codes."""
    return re.sub(r"[^\w ,.-]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", text)


def _label(component: Component) -> str:
    name = mermaid_text(component.name)
    match component:
        case Choice(cases=cases):
            return f"{name}<br>choice of {mermaid_text(', '.join(case.name for case in cases))}"
        case Subflow(flow=flow):
            return f"{name}<br>subflow {mermaid_text(flow.name)}"
    return name if component.kind == "step" else f"{name}<br>{component.kind}"
