"""In a worker: putting what the initializer changed in place of the host's copies that a call's code brings.

Those copies are loaded all the same, and they and other holders get the worker's objects as their parts. Such
a mixture must neither write into those parts nor pass for input. `alias_pickler` is the host's end.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from jido_actors._wire.code.classes import blank
from jido_actors._wire.code.functions import ATTRIBUTES, closure_of
from jido_actors._wire.code.graphs import Exchange, found_in, levels
from jido_actors._wire.code.importable import is_runtime
from jido_actors._wire.code.module_claims import module_claims
from jido_actors._wire.code.pickler import CODE_TYPES
from jido_actors._wire.code.places import Place
from jido_actors._wire.code.scope import scope
from jido_actors.errors import ConfigurationError

Alias = tuple[int | None, list[Place]]  # Its index among the initializer's objects, and its places.
Fill = Callable[[Any, Any], object] | None

_PLAIN = (dict, list, tuple, set)

owned: set[int] = set()  # The ids of all claimed objects. `scope` and `module_claims` keep them alive.
# By id, for the present call: the worker's objects that it was given, each with the host's copy of it. A copy
# that was left unmade or unfilled is here too, with itself.
not_the_hosts: dict[int, object] = {}
unfit: dict[int, str] = {}  # Those of the last kind that the worker has nothing for, with what makes each.


class _Unmade:
    """In place of a copy that nothing uses. It takes what `pickle` goes on to give it."""

    def _ignore(self, *_: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = _ignore


def has_own(cls: type, *names: str) -> bool:
    """Whether one of these methods is not Python's or pydantic's, which leave the parts alone."""
    methods = (getattr(cls, name, None) for name in names)
    modules = (str(each.__module__) for each in methods if type(each) is types.FunctionType)
    return not all(is_runtime(each) or each.startswith("namedtuple_") for each in modules)


def own_or(copy: object, alias: Alias) -> object:
    index, places = alias
    return scope.owned_objects[index] if index in scope.owned_objects else module_claims.own_or(copy, places)


def make_copy(
    alias: Alias, make: Callable[..., object], arguments: tuple[Any, ...], has_state: bool, is_hook: bool
) -> object:
    """`make(*arguments)`. If that gives a claimed object, as a singleton's class does, then a blank one."""
    if _is_dropped_mixture(alias, arguments):
        return _left_out(_Unmade())
    made, is_fit = _with_hosts_parts(make, arguments) if is_hook else (make(*arguments), True)
    if not is_fit:
        return _left_out(_Unmade(), make)
    return blank(type(made)) if has_state and id(made) in owned else made


def fill_copy(alias: Alias, fill: Fill, is_hook: bool, copy: Any, contents: tuple[Any, ...]) -> None:
    if type(copy) is _Unmade or (is_hook and _is_dropped_mixture(alias, (copy, contents))):
        _left_out(copy)
    elif is_hook:
        filled, is_fit = _with_hosts_parts(functools.partial(_fill, fill), (copy, *contents))
        if not is_fit or filled is not copy:  # A tuple is exchanged as a whole.
            _left_out(copy, type(copy))
    else:
        _fill(fill, copy, *contents)


def _fill(fill: Fill, copy: Any, items: list[Any], pairs: list[tuple[Any, Any]], state: Any) -> object:
    """As `pickle` would."""
    if items and hasattr(copy, "extend"):
        copy.extend(items)
    else:
        for item in items:
            copy.append(item)
    for key, item in pairs:
        copy[key] = item
    if state is None:
        return copy
    if fill is not None:
        fill(copy, state)
    elif hasattr(copy, "__setstate__"):
        copy.__setstate__(state)
    else:
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(copy).update(attributes)
        for name, item in (slots or {}).items():
            setattr(copy, name, item)
    return copy


def _left_out(copy: object, maker: object = None) -> object:
    if maker is not None:
        unfit[id(copy)] = getattr(maker, "__qualname__", type(maker).__name__)
    return not_the_hosts.setdefault(id(copy), copy)


def _is_dropped_mixture(alias: Alias, parts: object) -> bool:
    """Whether a copy that is to be dropped would get its hands on the worker's objects."""
    return bool(not_the_hosts) and own_or(None, alias) is not None and bool(found_in(parts, not_the_hosts))


def _with_hosts_parts(hook: Callable[..., object], parts: tuple[Any, ...]) -> tuple[object, bool]:
    """`hook(*parts)`, which gives a holder, and whether that has the worker's objects that `parts` had.

    A hook may write into what it is given, as to set a pointer to the parent. So it gets the host's copies,
    which are exchanged afterwards. If it would get the worker's even so, it is not called.
    """
    given = found_in(parts, not_the_hosts) if not_the_hosts else None
    if not given:
        return hook(*parts), True
    exchange, holder = Exchange(not_the_hosts), None
    try:
        hosts = exchange.put_in(parts)
        if not found_in(hosts, not_the_hosts):
            holder = hook(*hosts)
    finally:
        holder = exchange.put_back(holder)
    found = found_in(holder, not_the_hosts.keys() | exchange.originals.keys())
    return holder, given <= found and found.isdisjoint(exchange.originals)


def check_holders(value: object, memo: Any) -> None:
    """Raises `ConfigurationError` if an `unfit` one is in use, and not only in a copy that is dropped."""
    brought = {id(each): each for each in memo.copy().values()}
    roots = [value]
    for code in brought.values():
        if type(code) is types.FunctionType:
            roots += [*closure_of(code).values(), *(getattr(code, name) for name in ATTRIBUTES)]
            roots.append(code.__annotations__ if code in scope.functions else None)
        elif issubclass(type(code), CODE_TYPES):
            roots += vars(code).copy().values()

    def is_open(each: object) -> bool:
        return id(each) not in not_the_hosts and (type(each) in _PLAIN or id(each) in brought)

    for new in levels([each for each in roots if id(each) in brought], is_open):
        for key in unfit.keys() & new:
            raise ConfigurationError(
                f"this call's code reaches an object made by {unfit[key]}, which holds something that the "
                "initializer has changed. Its own code for unpickling could write into that, and the "
                "worker's cannot be put in afterwards. Keep it as it is in an attribute, a list or a dict, "
                "or make the holder in the initializer."
            )


def check_input(value: object, memo: Any) -> None:
    """Raises `ConfigurationError`. `memo` is the unpickler's, and has what the call has brought."""
    brought = functools.cache(lambda: set(map(id, memo.copy().values())))  # Plain data never needs it.
    for new in levels(value, lambda each: type(each) in _PLAIN or id(each) in brought()):
        if not not_the_hosts.keys().isdisjoint(new):
            raise _half_and_half()


def check_named(named: list[object], copies: list[tuple[Alias, object]]) -> None:
    """For what came as input, wholly the host's, before code named it. Raises `ConfigurationError`."""
    dropped = {id(copy) for alias, copy in copies if own_or(copy, alias) is not copy}
    if dropped and found_in([each for each in named if id(each) not in dropped], dropped):
        raise _half_and_half()


def _half_and_half() -> ConfigurationError:
    return ConfigurationError(
        "this call's code names an object that is also passed to it, and the initializer has changed a "
        "part of that, so it would be half the host's and half the worker's. For the host's, pass a "
        "copy.deepcopy of it. For the worker's, do not pass it."
    )
