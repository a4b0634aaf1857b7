"""Actions: functions whose signature is their schema."""

from __future__ import annotations

import copyreg
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar, overload

from jido_actors._action.context import Context
from jido_actors._action.hints import local_names
from jido_actors.errors import ConfigurationError

if TYPE_CHECKING:
    from jido_actors._action.schema import Schema

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")


class Runnable:
    """What a worker runs. Both methods are called in the worker, under the call's deadline."""

    name: str
    # Set if `cls(function, *arguments)` makes it again: that function, then the module and name of `cls` and
    # those arguments, as `marshal` can send them. If a worker can import the function, nothing is pickled.
    _wraps: tuple[Any, tuple[str, str, tuple[Any, ...]]] | None = None

    def perform(self, input: Any, context: Context) -> Any:
        """Check the input and do the work. It may raise, and may return a coroutine."""
        raise NotImplementedError

    def check_output(self, value: Any) -> Any:
        """The value of a success, as it is to be returned."""
        return value

    def _sandbox_terms(self) -> type[Any] | None:
        """Asked in the host: a kind of `Terms`, if this needs its own in order to run in a sandbox."""
        return None


class Action(Runnable, Generic[P, R_co]):
    """What `action` makes. Calling it calls the function, here and unchecked; `run` runs it in a worker.

    Attributes:
        function: The function itself.
        name: What errors, events and `describe` call it.
        input: The model that takes the whole input, or `None`.
    """

    def __init__(
        self, function: Callable[P, R_co], name: str | None = None, input: type[Any] | None = None
    ) -> None:
        if not callable(function):
            raise ConfigurationError(
                f"an Action needs a function, not {type(function).__name__}; name one with @action(name=...)"
            )
        if name is not None and not (isinstance(name, str) and name):
            raise ConfigurationError("an Action's name must be a string that is not empty")
        functools.update_wrapper(self, function, ("__module__", "__name__", "__qualname__", "__doc__"), ())
        self.function = function
        self.name = name or function_name(function)
        self.input = input
        self._local_names = local_names(function)

    @property
    def description(self) -> str:
        """The function's docstring."""
        return inspect.getdoc(getattr(self.function, "func", self.function)) or ""

    @functools.cached_property
    def schema(self) -> Schema:
        """The validators, for the runtime. `describe` gives the schemas as JSON Schema."""
        # Imported here, so that a host that only sends calls never pays for importing pydantic.
        from jido_actors._action.signature import schema_of

        return schema_of(self.function, self.name, self.input, self._local_names)

    def perform(self, input: Any, context: Context) -> Any:
        """For the runtime: check `input`, and call the function with it and `context`."""
        return self.schema.call(self.function, input, context)

    def check_output(self, value: Any) -> Any:
        """For the runtime: `value` as the function's return type. A misfit raises `InvalidInputError`."""
        return self.schema.check_output(value)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Action[..., R_co]:
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Action(self.function.__get__(instance, owner), self.name, self.input)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        # As state, not arguments, since the function's globals may lead back to this Action.
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "schema"}

    def __repr__(self) -> str:
        return f"<Action {self.name}>"


@overload
def action(function: Callable[P, R], /) -> Action[P, R]: ...
@overload
def action(
    *, name: str | None = None, input: type[Any] | None = None
) -> Callable[[Callable[P, R]], Action[P, R]]: ...
def action(function: Any = None, /, *, name: str | None = None, input: type[Any] | None = None) -> Any:
    """Make a function an Action, as `@action` or `@action(name=...)`. Its signature is its schema.

    Args:
        function: Any function, which may be `async def`.
        name: What errors, events and `describe` call it. By default, the function's name.
        input: A pydantic model. The function's first parameter gets the whole input as that model.

    Returns:
        The `Action`, or with no `function`, a decorator that makes one.

    Raises:
        ConfigurationError: `function` cannot be called, or `name` is empty or no string.
    """
    if function is None:
        return functools.partial(Action, name=name, input=input)
    return Action(function, name, input)


class PlainFunction(Runnable):
    """A function as an Action with defaults. Quick to make, since schemas last as long as their functions."""

    __slots__ = ("_function", "_schema", "name")
    _schemas: ClassVar[weakref.WeakKeyDictionary[Any, Schema]] = weakref.WeakKeyDictionary()

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._schema = self._schemas.get(function)
        self.name = function.__name__

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            self._schema = self._schemas[self._function] = Action(self._function).schema
        return self._schema

    def perform(self, input: Any, context: Context) -> Any:
        return (self._schema or self.schema).call(self._function, input, context)

    def check_output(self, value: Any) -> Any:
        return (self._schema or self.schema).check_output(value)


def as_action(function: Callable[..., Any]) -> Runnable:
    return PlainFunction(function) if type(function) is FunctionType else Action(function)


def function_name(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))
