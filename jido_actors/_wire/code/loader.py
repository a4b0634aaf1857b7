"""Loads what `packer` packed. It is for one thread of a worker, between calls."""

from __future__ import annotations

import gc
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from jido_actors._action.action import Action
from jido_actors._wire.code import aliases, models
from jido_actors._wire.code.entries import entries
from jido_actors._wire.code.importable import imported, is_being_imported
from jido_actors._wire.code.module_claims import module_claims
from jido_actors._wire.code.packer import PackedCall
from jido_actors._wire.code.parcels import Field, Received, from_field
from jido_actors._wire.code.places import Place
from jido_actors._wire.code.scope import scope
from jido_actors._wire.frames import LARGE

_MOST_GARBAGE = 8 << 20

# The target, the input, the context and the visit.
Loaded = tuple[Any, Any, Mapping[str, Any] | None, Mapping[str, Any] | None]


class LoadError(Exception):
    """The `role` ("target", "context" or "input") cannot be loaded. The cause says why."""

    def __init__(self, role: str) -> None:
        self.role = role


class Loader:
    """The inputs of one request. `wrap` is given each target that is loaded, and makes it ready to run."""

    __slots__ = ("_call", "_extras", "_found", "_inputs", "_ready", "_target", "_wrap")

    def __init__(self, call: PackedCall, blobs: Iterator[io.BytesIO], wrap: Callable[[Any], Any]) -> None:
        self._call = call
        self._wrap = wrap
        # Found while the ticket is on its way, and used for each input at which its name still gives it.
        self._found = _at_hand(*call.name) if type(call.name) is tuple and call.wrapper is None else None
        self._ready = self._found and wrap(self._found)
        self._target = None if call.target is None else _received(call.target, blobs)
        self._extras = None if call.extras is None else _received(call.extras, blobs)
        self._inputs = [each if isinstance(each, dict) else _received(each, blobs) for each in call.inputs]

    def load(self, index: int) -> Loaded:
        """Everything for one call, afresh. Raises `LoadError`."""
        call, input = self._call, self._inputs[index]
        if scope.classes:
            models.forget_parametrised()
        scope.begin(call.position + index, call.has_caches)
        if self._found is not None and type(input) is dict and type(name := call.name) is tuple:
            found = getattr(sys.modules.get(name[0]), name[1], None)
            if found is self._found:
                return self._ready, input, call.context, call.visit
        scope.begin_loading()
        role, context, visit, is_paused = "target", None, call.visit, False
        try:
            target = call.name and self._wrap(_named(call))
            if isinstance(input, dict):
                return target, input, call.context, visit
            # The collector would walk a large input over and over as it grows, which takes most of the time.
            if is_paused := len(input.data) >= LARGE and gc.isenabled():
                gc.disable()
            if self._target is None and self._extras is None and not scope.expects_aliases:
                role = "input"
                buffers = input.opened(copy=False) if input.buffers else None
                return target, pickle.loads(input.data, buffers=buffers), None, visit
            unpickler = self._unpickler(input)
            if self._target is not None:
                target = self._wrap(unpickler.load_checked()[0])
            role = "context"
            if self._extras is not None:
                context, visit = unpickler.load_data()
            role = "input"
            return target, unpickler.load_data(), context, visit
        except BaseException as failure:
            raise LoadError(role) from failure
        finally:
            if is_paused:
                gc.enable()
            scope.end_loading()

    def _unpickler(self, input: Received) -> _Unpickler:
        aliases.not_the_hosts.clear()
        aliases.unfit.clear()
        head = [part for part in (self._target, self._extras) if part is not None]
        buffers = [buffer for part in head for buffer in part.opened(copy=True)]
        data = b"".join([part.data for part in (*head, input)])
        if self._target is not None:
            garbage.size += len(self._target.data) + sum(map(len, buffers))
        return _Unpickler(io.BytesIO(data), buffers=buffers + input.opened(copy=False))


class _Unpickler(pickle.Unpickler):
    copies: dict[int, tuple[object, list[Place]]] | None = None  # Of modules' objects, by id.

    def persistent_load(self, pid: tuple[int | None, list[Place], object]) -> object:
        """See `alias_pickler.AliasPickler`."""
        index, places, copy = pid
        found = aliases.own_or(copy, (index, places))
        if found is not copy:
            aliases.not_the_hosts[id(found)] = copy
        elif places and index not in scope.owned_objects:
            self.copies = self.copies or {}
            self.copies[id(copy)] = copy, places
        return found

    def load_checked(self) -> Any:
        """The copies are checked last, since one that is in a cycle is not whole before."""
        value = self.load()
        while self.copies:
            module_claims.check(*self.copies.popitem()[1])
        if aliases.unfit:
            aliases.check_holders(value, self.memo)
        return value

    def load_data(self) -> Any:
        """What must be wholly the host's."""
        value = self.load_checked()
        if aliases.not_the_hosts:
            aliases.check_input(value, self.memo)
        return value


class _Garbage:
    """By-value functions and their globals form cycles. Python's collector counts objects, not their size."""

    size = 0

    def collect_if_large(self) -> None:
        if self.size > _MOST_GARBAGE:
            self.size = 0
            gc.collect()


garbage = _Garbage()


def _at_hand(module_name: str, name: str) -> object:
    """The function or Action of that name, if this worker has imported it. No user code runs."""
    module = sys.modules.get(module_name)
    if type(module) is not ModuleType or is_being_imported(module):
        return None
    found = vars(module).get(name)
    return found if type(found) is FunctionType or type(found) is Action else None


def _named(call: PackedCall) -> Any:
    target = imported(*call.name) if isinstance(call.name, tuple) else call.name
    if call.wrapper is None:
        return target
    module, name, arguments = call.wrapper
    return imported(module, name)(target, *arguments)


def _received(field: Field, blobs: Iterator[io.BytesIO]) -> Received:
    return entries[field].received if isinstance(field, int) else from_field(field, blobs)
