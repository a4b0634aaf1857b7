"""`Child` and `Tree`: what to start, and what to do when it ends."""

from __future__ import annotations

import functools
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar

import pykka

from jido_actors._actors import names, remote, travel
from jido_actors._actors.address import Address
from jido_actors._actors.branch import TreeBranch
from jido_actors._actors.cell import Cell, Policy
from jido_actors._actors.housed import Housed, is_async
from jido_actors._actors.member import ChildInfo, Member
from jido_actors._actors.place import Blueprint
from jido_actors._actors.ref import ActorRef
from jido_actors._actors.starting import launch, start_root
from jido_actors._actors.supervision import Restart, Strategy
from jido_actors._actors.tenure import current_tenure
from jido_actors._call.outcomes import cannot_cross
from jido_actors._pool import options
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.supervisors import chosen
from jido_actors._wire.code import PackError, seal
from jido_actors._wire.code.reducers import REDUCERS
from jido_actors._wire.codec._names import reference
from jido_actors._wire.control import for_templates
from jido_actors.errors import ConfigurationError

A = TypeVar("A", bound=pykka.Actor)
_ON_A_LOOP = "jido_actors._actors.async_resident"  # Once templates have it, no life waits for `asyncio`.


class Child(Generic[A]):
    """An actor to be started, and what to do when it ends.

    Args:
        cls: A subclass of `ProcessActor`.
        args: For its `__init__`. They are copied when it first starts, and each life gets that copy.
        kwargs: Likewise.
        name: By which `whereis` and its tree find it. No two living actors have the same.
        supervisor: Gives its place and its limits. By default, the default supervisor.
        restart: `"permanent"` after any end but `ref.stop()`, `"transient"` after a crash only, or
            `"temporary"` for never.
        on_restart: What becomes of waiting messages: `"keep"` them for the next life, or `"fail"` them.
        call_timeout: Seconds for the running time of one message, after which the actor is killed.
        concurrency: How many `async def` handlers may overlap.
        max_queued: With so many messages waiting, the next is refused.

    Raises:
        ConfigurationError: An option is bad.
    """

    def __init__(
        self,
        cls: type[A],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        supervisor: BaseSupervisor | None = None,
        restart: Restart = "permanent",
        on_restart: Literal["keep", "fail"] = "keep",
        call_timeout: float | None = None,
        concurrency: int = 1,
        max_queued: int = 100_000,
    ) -> None:
        if not (isinstance(cls, type) and issubclass(cls, Housed)):
            shown = cls.__name__ if isinstance(cls, type) else f"an instance of {type(cls).__name__}"
            raise ConfigurationError(
                f"cls must be a subclass of jido.ProcessActor, not {shown}", {"option": "cls"}
            )
        if not isinstance(args, list | tuple):
            raise options.refusal("args", args, "a list or a tuple of the arguments for __init__")
        if not isinstance(kwargs, Mapping | None):
            raise options.refusal("kwargs", kwargs, "a dict")
        self._cls: type = cls
        self._supervisor = supervisor and chosen(supervisor)
        self._policy = _policy(name, restart, on_restart, call_timeout, concurrency, max_queued)
        self._blueprint = Blueprint(
            "", cls, tuple(args), dict(kwargs or {}), None, concurrency, is_async(cls)
        )
        if concurrency > 1 and not self._blueprint.is_async:
            raise options.refusal(
                "concurrency", concurrency, f"1, since {cls.__name__} has no async def method"
            )

    def start(self) -> ActorRef[A]:
        """Start it under a tree of its own, with the default limits, and return when `__init__` has run.

        Raises:
            ConfigurationError: Its name is taken, or its class cannot be sent to another process.
            InvalidInputError: An argument cannot be sent.
            ActorError: Its process died, or took longer than the supervisor's `start_timeout`.
            Exception: What `__init__` raised, as its own class.
        """
        return _start(self)  # type: ignore[no-any-return]

    def _build(self) -> Member:
        if self._blueprint.is_async and _ON_A_LOOP not in for_templates:
            for_templates.append(_ON_A_LOOP)
        tenure = current_tenure.get()
        supervisor = self._supervisor or (chosen(None) if tenure is None else tenure.supervisor)
        return Cell(self._cls, self._blueprint, self._policy, supervisor)

    def _as_data(self) -> list[Any]:
        _, cls, args, kwargs, _, _, has_loop = self._blueprint
        if self._supervisor is not None:
            raise options.refusal("supervisor", self._supervisor, "None, in a tree that the host runs")
        try:
            code = cls if isinstance(cls, bytes) else seal((cls, args, kwargs), "actor")
        except PackError as failure:
            raise cannot_cross(failure, ConfigurationError) from None
        return ["child", reference(self._cls), code, has_loop, list(self._policy)]

    def _has_own_supervisor(self) -> bool:
        return self._supervisor is not None

    def __repr__(self) -> str:
        return f"<Child {self._policy.name or self._cls.__name__}>"


class Tree:
    """Starts its children in order, restarts them as they end, and stops them in reverse.

    A `with` block starts it, and stops it at the end: after an exception, with `drain=0`.

    Args:
        children: `Child`ren and `Tree`s.
        strategy: Who is restarted with a child: nobody (`"one_for_one"`), all the others (`"one_for_all"`),
            or those after it (`"rest_for_one"`).
        max_restarts: If it needs more restarts than this `within` so many seconds, it gives up: it stops its
            children, and fails to its parent.
        within: Seconds.
        name: By which its parent finds it.

    Raises:
        ConfigurationError: An option is bad.
    """

    def __init__(
        self,
        children: Iterable[Child[Any] | Tree],
        *,
        strategy: Strategy = "one_for_one",
        max_restarts: int = 5,
        within: float = 60.0,
        name: str | None = None,
    ) -> None:
        if not isinstance(children, Iterable):
            raise options.refusal("children", children, "a list of jido.Child and jido.Tree")
        self._children = [_require_child("each of children", child) for child in children]
        self._strategy: Strategy = _one_of("strategy", strategy, typing.get_args(Strategy))
        self._max_restarts = options.count("max_restarts", max_restarts, least=0)
        if within is None or within == 0:
            raise options.refusal("within", within, "a number of seconds above 0")
        self._within = options.seconds("within", within) or float("inf")
        self._name = _checked_name(name)
        self._running: Address | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        REDUCERS[cls] = REDUCERS[Tree]

    def start(self) -> Self:
        """Start the children, each once the last one's `__init__` has run. Returns the tree.

        If one cannot start, the others are stopped, and this raises what `Child.start` would.
        """
        self._require_unstarted()
        self._running = _start(self)._running
        return self

    def stop(self, drain: float | None = None) -> None:
        """Stop the children, last first, and return when all are gone. A signal handler may call it.

        Each first handles what it has been sent. After `drain` seconds in all, the rest are cut short.
        """
        if self._running is not None:
            self._running.request("stop", options.seconds("drain", drain)).get()

    def wait(self, timeout: float | None = None) -> None:
        """Return when it has stopped.

        Raises:
            ActorError: It gave up.
            pykka.Timeout: `timeout` seconds have passed.
        """
        if (error := self._address().request("wait").get(timeout=timeout)) is not None:
            raise error.with_details()

    @typing.overload
    def add(self, child: Child[A]) -> ActorRef[A]: ...
    @typing.overload
    def add(self, child: Tree) -> Tree: ...
    def add(self, child: Child[Any] | Tree) -> Any:
        """Start one more child, last in the order.

        Args:
            child: A `Child` or a `Tree`.

        Returns:
            The actor's ref, or the tree.

        Raises:
            Exception: What `Child.start` would. The other children go on.
        """
        address, child = self._address(), _require_child("child", child)
        if isinstance(address, TreeBranch):
            return launch(child._build(), address.add)
        return address.request("add", child._as_data()).get()

    def children(self) -> list[ChildInfo]:
        """Each child's `name`, `status`, `pid`, `restarts`, `queued`, `memory` and `ref`, in order."""
        return self._address().request("children").get()  # type: ignore[no-any-return]

    def monitor(self, mailbox: Any) -> None:
        """Put a `Down` in `mailbox` at each end of the tree, or at once if it has ended for good."""
        self._address().request("monitor", mailbox).get()

    def __getitem__(self, name: str) -> Any:
        """The ref of the actor, or the `Tree`, of that name, at any depth. Raises `KeyError`."""
        if (found := self._address().request("find", name).get()) is None:
            raise KeyError(name)
        return found

    def __enter__(self) -> Self:
        return self if self._running is not None and self._running.is_alive() else self.start()

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        self.stop(None if exception is None else 0.0)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tree cannot be stored")

    def __repr__(self) -> str:
        return "<Tree>" if self._name is None else f"<Tree {self._name}>"

    def _address(self) -> Address:
        if self._running is None:
            raise ConfigurationError(
                "this tree has not been started. Call start(), or use it in a with block"
            )
        return self._running

    def _require_unstarted(self) -> None:
        if self._running is not None and self._running.is_alive():
            raise ConfigurationError("this tree has been started already")

    def _build(self) -> Member:
        self._require_unstarted()
        members = [child._build() for child in self._children]
        named = [member.name for member in members if member.name is not None]
        if twice := next((name for index, name in enumerate(named) if name in named[:index]), None):
            raise names.taken(twice)
        branch = TreeBranch(Tree, self._name, self._strategy, self._max_restarts, self._within, members)
        branch.handle, branch.on_enrolled = self, functools.partial(setattr, self, "_running", branch)
        return branch

    def _as_data(self) -> list[Any]:
        children = [child._as_data() for child in self._children]
        return ["tree", children, self._strategy, self._max_restarts, self._within, self._name]

    def _has_own_supervisor(self) -> bool:
        return any(child._has_own_supervisor() for child in self._children)


def _start(spec: Child[Any] | Tree) -> Any:
    """An actor has the host start its children, so that their refs and names are good everywhere."""
    if remote.is_in_actor() and not spec._has_own_supervisor():
        return remote.call("start", spec._as_data()).get()
    return start_root(spec._build)


def from_data(data: Any) -> Child[Any] | Tree:
    """What an actor asks the host to start. Its code stays sealed."""
    match data:
        case ["child", list(cls), bytes(code), bool(has_loop), [_, _, _, _, _, _] as policy]:
            child: Child[Any] = Child.__new__(Child)
            child._cls, child._supervisor, child._policy = travel.class_for(cls), None, _policy(*policy)
            child._blueprint = Blueprint("", code, (), {}, None, child._policy.concurrency, has_loop)
            return child
        case ["tree", list(children), strategy, most, within, name]:
            below = list(map(from_data, children))
            return Tree(below, strategy=strategy, max_restarts=most, within=within, name=name)
    raise ConfigurationError("the actor sent a malformed description of what to start")


def _from_ref(ref: ActorRef[Any], name: str | None) -> Tree:
    tree = Tree((), name=name)
    tree._running = ref._address
    return tree


REDUCERS[Tree] = lambda tree: (_from_ref, (tree._address().ref, tree._name))


def _policy(
    name: Any, restart: Any, on_restart: Any, timeout: Any, concurrency: Any, max_queued: Any
) -> Policy:
    if timeout == 0:
        raise options.refusal("call_timeout", timeout, "a number of seconds above 0, or None")
    return Policy(
        _checked_name(name),
        _one_of("restart", restart, typing.get_args(Restart)),
        _one_of("on_restart", on_restart, ("keep", "fail")),
        options.seconds("call_timeout", timeout),
        options.count("concurrency", concurrency),
        options.count("max_queued", max_queued),
    )


def _one_of(option: str, value: Any, choices: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise options.refusal(option, value, " or ".join(map(repr, choices)))
    return value


def _checked_name(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name):
        raise options.refusal("name", name, "a string that is not empty, or None")
    return name


def _require_child(option: str, value: Any) -> Child[Any] | Tree:
    if isinstance(value, type) and issubclass(value, pykka.Actor):
        message = f"{option} must be a jido.Child or a jido.Tree. Write jido.Child({value.__name__})"
        raise ConfigurationError(message, {"option": option})
    if not isinstance(value, Child | Tree):
        raise options.refusal(option, value, "a jido.Child or a jido.Tree")
    return value
