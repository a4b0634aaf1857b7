"""A Flow as plain data. Components only hold their arguments: the Flow checks them, to list every fault."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NoReturn, Self

from jido_actors.flow._expressions import ref

ON_ERROR = ("fail_fast", "collect_errors")


@dataclass(frozen=True, eq=False)
class Component:
    kind: ClassVar[str]
    # For each field that may hold references, the sources that it has beside input, context and result.
    values: ClassVar[dict[str, tuple[str, ...]]] = {"params": ()}
    actions: ClassVar[tuple[str, ...]] = ("action",)

    name: str
    after: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True, eq=False)
class Step(Component):
    """Run one Action, which may be a plain function or a lambda. Its result is the Action's value."""

    kind = "step"

    action: Any
    params: Any = None


@dataclass(frozen=True, eq=False)
class Subflow(Component):
    """Run another Flow with `params` as its input. Its result is that Flow's output."""

    kind = "subflow"
    actions = ()

    flow: FlowSpec
    params: Any = None


@dataclass(frozen=True, eq=False)
class Case:
    """One option of a Choice. The last one, and only it, has no `when`."""

    values: ClassVar[dict[str, tuple[str, ...]]] = {"params": (), "when": ()}
    actions: ClassVar[tuple[str, ...]] = ("action",)

    name: str
    action: Any
    params: Any = None
    _: KW_ONLY
    when: Any = None


@dataclass(frozen=True, eq=False)
class Choice(Component):
    """Run the first Case whose `when` is true. Its result is that Action's value."""

    kind = "choice"
    values: ClassVar[dict[str, tuple[str, ...]]] = {}
    actions = ()

    cases: Sequence[Case]


@dataclass(frozen=True, eq=False)
class Map(Component):
    """Run an Action for each item of `over`, concurrently. Its result is a list in source order.

    With `on_error="collect_errors"`, each entry is `{"status": "ok", "value": ...}` or
    `{"status": "error", "error": ...}`.
    """

    kind = "map"
    values: ClassVar[dict[str, tuple[str, ...]]] = {"params": ("item", "index"), "over": ()}

    action: Any
    params: Any = None
    _: KW_ONLY
    over: Any
    on_error: Literal["fail_fast", "collect_errors"] = "fail_fast"


@dataclass(frozen=True, eq=False)
class Reduce(Component):
    """Fold `over` from the left, one item at a time. Each value is the next `ref.accumulator`."""

    kind = "reduce"
    values: ClassVar[dict[str, tuple[str, ...]]] = {
        "params": ("item", "index", "accumulator"),
        "over": (),
        "initial": (),
    }

    action: Any
    params: Any = None
    _: KW_ONLY
    over: Any
    initial: Any


@dataclass(frozen=True, eq=False)
class Iterate(Component):
    """Run an Action until `until` holds. Its result is `{"iterations", "state", "output"}`.

    `ref.state` starts as `initial` and becomes `update` after each pass. `until` is tested before each pass
    and after the last. `ref.body` is the Action's latest value, and `None` before the first pass.
    """

    kind = "iterate"
    values: ClassVar[dict[str, tuple[str, ...]]] = {"initial": ()} | dict.fromkeys(
        ("params", "update", "until"), ("state", "index", "body")
    )

    action: Any
    params: Any = None
    _: KW_ONLY
    initial: Any
    update: Any = field(default_factory=lambda: ref.body)
    until: Any
    max_iterations: int


@dataclass(frozen=True, eq=False)
class Dispatch(Component):
    """End a Flow by deciding what comes next.

    The value of `decision` is the input of `expander`, which returns a value or `Continue`.
    """

    kind = "dispatch"
    actions = ("decision", "expander")

    decision: Any
    params: Any = None
    _: KW_ONLY
    expander: Any


KINDS: dict[str, type[Component]] = {
    cls.kind: cls for cls in (Step, Subflow, Choice, Map, Reduce, Iterate, Dispatch)
}


class FlowSpec:
    """What a Flow holds once it has been checked. `Flow` adds what can be done with it."""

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

    @classmethod
    def _from_checked(cls, attributes: Mapping[str, Any]) -> Self:
        """A Flow of what a `Checker` gave."""
        flow = cls.__new__(cls)
        vars(flow).update(attributes)
        return flow

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Flow cannot be changed; build a new one")

    __delattr__ = __setattr__

    @cached_property
    def _has_dispatch(self) -> bool:
        return any(isinstance(component, Dispatch) for component in self.components)

    def _subflows(self) -> Iterator[FlowSpec]:
        return (component.flow for component in self.components if isinstance(component, Subflow))


def innermost_first(flow: FlowSpec) -> list[FlowSpec]:
    """A Flow and all those inside it, once each, every one after its Subflows. Depth is no obstacle."""
    done: dict[int, FlowSpec] = {}
    stack = [(flow, flow._subflows())]
    while stack:
        child = next((each for each in stack[-1][1] if id(each) not in done), None)
        if child is None:
            finished, _ = stack.pop()
            done[id(finished)] = finished
        else:
            stack.append((child, child._subflows()))
    return list(done.values())
