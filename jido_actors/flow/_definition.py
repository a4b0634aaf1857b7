"""What a Flow holds once it has been checked."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NoReturn

from jido_actors.flow._components import Component, Dispatch, Subflow

MAX_DEPTH = 100
# Values that hold nothing and cannot change.
ATOMS = frozenset({type(None), bool, int, float, str, bytes})


class Definition:
    name: str
    components: tuple[Component, ...]
    output: Any
    input_schema: Any
    output_schema: Any
    description: str | None
    # For each component, the positions of those that it waits for.
    _needs: tuple[tuple[int, ...], ...]
    # The number of components, with each Subflow's own counted every time that it is used.
    _size: int

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Flow cannot be changed; build a new one")

    __delattr__ = __setattr__

    @cached_property
    def _has_dispatch(self) -> bool:
        return any(isinstance(component, Dispatch) for component in self.components)

    def _subflows(self) -> Iterator[Definition]:
        return (component.flow for component in self.components if isinstance(component, Subflow))


def innermost_first(flow: Definition) -> list[Definition]:
    """A Flow and all those inside it, once each, every one after its Subflows. Depth is no obstacle."""
    done: dict[int, Definition] = {}
    stack = [(flow, flow._subflows())]
    while stack:
        child = next((each for each in stack[-1][1] if id(each) not in done), None)
        if child is None:
            finished, _ = stack.pop()
            done[id(finished)] = finished
        else:
            stack.append((child, child._subflows()))
    return list(done.values())
