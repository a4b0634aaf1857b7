"""Packs a call for a worker, as it is at that moment. `loader` is the other end.

A call is a head (the target, then the context and the visit) and a pickle for each input. An input may refer
to objects in the head, as to its own class, so a worker loads the head again before each input.
A call that is only a name and flat dicts needs no pickle: those go into its message as they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from jido_actors._action.action import Action, Runnable
from jido_actors._action.hints import local_names
from jido_actors._action.targets import Sealed
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._machine import Batch, Call
from jido_actors._wire.code.alias_pickler import AliasPickler, HookPickler
from jido_actors._wire.code.diagnosis import Fault, faults_in
from jido_actors._wire.code.faults import PackError, blame
from jido_actors._wire.code.functions import CacheDefinition
from jido_actors._wire.code.importable import has_import_name
from jido_actors._wire.code.initializer import Initializer
from jido_actors._wire.code.parcels import Definition, Field, Packed
from jido_actors._wire.code.sealing import unseal
from jido_actors._wire.code.session import Deferred, Global, Session
from jido_actors._wire.code.sharing import WORTH_SHARING, SharedValues
from jido_actors._wire.code.stored import CallPickler
from jido_actors._wire.frames import Buffer

_streams = itertools.count()
_SCALARS = frozenset({int, float, bool, type(None)})
_FEW, _SHORT = 16, 256

Name = tuple[str, str] | str | None  # A module and a name in it, or an import string.
Flat = dict[str, Any]  # See `_is_flat`. It may be the caller's own, so the message must be made at once.


class PackedCall(NamedTuple):
    name: Name  # Or else:
    target: Field | None
    extras: Field | None  # The context and the visit.
    inputs: Sequence[Field | Flat]
    position: int  # That of the first input in its Map.
    has_caches: bool  # Whether it may bring a `functools.cache` wrapper by value.
    visit: Mapping[str, Any] | None = None  # A flat one travels as it is, if there are no `extras`.
    wrapper: tuple[str, str, tuple[Any, ...]] | None = (
        None  # Around what `name` gives. See `Runnable._wraps`.
    )
    context: Mapping[str, Any] | None = None  # As `visit`.


class TargetError(PackError):
    """What cannot be sent is in the target, and not in its input or context."""


@dataclass(slots=True)
class _Head:
    name: Name
    target: Packed | Definition | None
    extras: Packed | None
    pickler: CallPickler  # Its memo knows what the head holds.


class _Unsendable(Exception):
    def __init__(self, root: str, value: Any) -> None:
        self.root, self.value = root, value


class Packer:
    """Packs one execution's calls, one at a time. With `borrow`, it copies no arrays: see `PickleStream`."""

    __slots__ = ("_borrow", "_initializer", "_shared", "_unsendable", "classes")

    def __init__(self, borrow: bool, initializer: Initializer | None) -> None:
        self._borrow = borrow
        self._initializer = initializer
        self._shared: SharedValues | None = None
        self._unsendable: dict[Global, PackError] = {}
        # Those that went by value. An answer names them by tokens, which last only as long as they do.
        self.classes: dict[int, type] | None = None

    def pack(self, call: Call, target: Any, blobs: list[Buffer], needs: list[Definition]) -> PackedCall:
        """Adds to `blobs` and `needs`. Raises `PackError`.

        A batch ends before an input that cannot be sent. That one begins a later call, and fails alone.
        """
        code, wrapper = (isinstance(target, Runnable) and target._wraps) or (target, None)
        name = None if self._initializer and self._initializer.code else _name_of(code)
        context, visit = call.context or None, call.visit
        if name and (context is None or _is_flat(context)) and (visit is None or _is_flat(visit)):
            flat = call.input if type(call) is Batch else [call.input]
            if all(map(_is_flat, flat)):
                return PackedCall(name, None, None, flat, call.position, False, visit, wrapper, context)
        wrapper = wrapper if name else None
        if self._shared is None and call.key is not None:  # A machine with one call has no need of keys.
            self._shared = SharedValues(self._borrow)
        while True:
            try:
                head = self._head(call, target, name, not name)
                is_single = call.series is None and type(call) is not Batch
                if is_single and self._initializer is None:
                    inputs = [self._input(head.pickler, call.input)]
                else:
                    inputs = self._inputs(head, call, needs, self._pickler_after(head))
                break
            except _Unsendable as failure:
                self._leave_out(failure)
        self._note(head.pickler.session, needs)
        if isinstance(head.target, Definition):
            needs.append(head.target)
            field: Field | None = head.target.id
        else:
            field = head.target and head.target.to_field(blobs)
        extras = head.extras and head.extras.to_field(blobs)
        fields = tuple(map(Packed.to_field, inputs, itertools.repeat(blobs)))
        has_caches = isinstance(target, Sealed) or (bool(needs) and CacheDefinition in map(type, needs))
        visit = visit if extras is None else None
        return PackedCall(head.name, field, extras, fields, call.position, has_caches, visit, wrapper)

    def _pickler(self, for_code: bool) -> CallPickler:
        """The one that points out aliases is too slow for mere data."""
        if self._initializer and for_code:
            return AliasPickler(self._borrow, self._unsendable, self._initializer)
        return CallPickler(self._borrow, self._unsendable)

    def _pickler_after(self, head: _Head) -> CallPickler:
        if self._initializer and isinstance(head.pickler, AliasPickler) and head.pickler.aliased:
            return HookPickler(self._borrow, self._unsendable, self._initializer)
        return self._pickler(False)

    def _met_code_unprepared(self, pickler: CallPickler) -> bool:
        return bool(self._initializer and pickler.session.code) and type(pickler) is not AliasPickler

    def _head(self, call: Call, target: Any, name: Name, for_code: bool) -> _Head:
        series = call.series
        if series is not None and isinstance(series.packed, _Head):
            return series.packed
        pickler = self._pickler(for_code)
        code: Packed | Definition | None = None if name else self._target(pickler, target)
        extras = None
        if call.context or not (call.visit is None or _is_flat(call.visit)):
            try:
                context = dict(call.context)
                extras = pickler.pack((self._shared.lean(context) if self._shared else context, call.visit))
            except Exception as error:
                raise _unsendable_extra(call) from error
            if self._met_code_unprepared(pickler):
                return self._head(call, target, name, True)
        if series is None:
            return _Head(name, code, extras, pickler)
        if isinstance(code, Packed) and code.size >= WORTH_SHARING:
            code = Definition(code)
        head = series.packed = _Head(name, code, extras, pickler)
        return head

    def _target(self, pickler: CallPickler, target: Any) -> Packed:
        if isinstance(target, Sealed):
            target = Deferred(unseal, target.code, next(_streams))
        elif type(target) is FunctionType and local_names(target):
            target = Action(target)  # It takes those along.
        value = target, () if self._initializer is None else self._initializer.code
        pickler.session.within_code = True
        try:
            return pickler.pack(value)
        except Exception as error:
            raise _Unsendable("target", value) from error
        finally:
            pickler.session.within_code = False

    def _inputs(self, head: _Head, call: Call, needs: list[Definition], pickler: CallPickler) -> list[Packed]:
        """With a pickler of their own. The head of a series or a batch is used again, as it is."""
        inputs: Sequence[Any] = call.input if type(call) is Batch else (call.input,)
        packed: list[Packed] = []
        for input in inputs:
            pickler.follow(head.pickler)
            try:
                packed.append(self._input(pickler, input))
            except _Unsendable:
                if not packed:
                    raise
                break
        if self._met_code_unprepared(pickler):
            return self._inputs(head, call, needs, self._pickler(True))
        self._note(pickler.session, needs)
        return packed

    def _note(self, session: Session, needs: list[Definition]) -> None:
        needs += session.needs
        for key, code in session.code.items():
            if isinstance(code, type):
                self.classes = self.classes or {}
                self.classes[key] = code

    def _input(self, pickler: CallPickler, input: Any) -> Packed:
        try:
            if self._shared is None or type(input) is not dict:
                return pickler.pack(input)
            lean = self._shared.lean(input)
            packed = pickler.pack(lean)
        except Exception as error:
            reraise_interruption(error)
            raise _Unsendable("input", input) from error
        if packed.buffers or len(packed.data) >= WORTH_SHARING:
            self._shared.suspect(lean)
        return packed

    def _leave_out(self, failure: _Unsendable) -> None:
        """Raises `PackError`, unless what cannot be sent is something that an initializer may have set."""
        cause = failure.__cause__
        assert isinstance(cause, Exception)
        reraise_interruption(cause)
        is_target = failure.root == "target"
        # The initializer's code went with the target.
        values = failure.value if is_target else [failure.value]
        faults = [fault for value in values for fault in faults_in(failure.root, value)]
        faults = faults or [Fault(blame(failure.root, values[0], values[0], cause), None)]
        new = {place: error for error, place in faults if place is not None and place not in self._unsendable}
        if self._initializer is None or not new:
            error = next((error for error, place in faults if place not in self._unsendable), faults[0].error)
            raise (TargetError(*error.args) if is_target else error) from cause
        self._unsendable |= new


def _is_flat(input: object) -> bool:
    """Whether it is a few numbers and short strings, which `marshal` sends exactly as they are."""
    if type(input) is not dict or len(input) > _FEW:
        return False
    for key, value in input.items():
        is_small = type(value) in _SCALARS or (type(value) is str and len(value) < _SHORT)
        if not is_small or type(key) is not str:
            return False
    return True


def _name_of(target: Any) -> Name:
    if isinstance(target, (FunctionType, Action)) and has_import_name(target):
        return target.__module__, target.__qualname__  # type: ignore[union-attr]
    return str.__str__(target) if isinstance(target, str) else None


def _unsendable_extra(call: Call) -> _Unsendable:
    context: Mapping[str, Any] = dict(call.context)
    try:
        CallPickler().pack(context)
    except Exception:
        return _Unsendable("context", context)
    return _Unsendable("resume value", call.visit)
