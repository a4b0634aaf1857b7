"""By-value code as it is at this moment, and a quick check that it still is."""

from __future__ import annotations

import enum
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from jido_actors._wire.code.identity import Notes, key_of
from jido_actors._wire.code.importable import home_of, is_importable, search_path
from jido_actors._wire.code.kinds import (
    ABSENT,
    DEFAULTS,
    Binding,
    FunctionKind,
    Kind,
    is_constant,
    is_small_data,
    kind_of,
)
from jido_actors._wire.code.parcels import Definition, Packed
from jido_actors._wire.code.pickler import CodePickler
from jido_actors._wire.code.reducers import reduce_member

_LONGEST_INLINE = 2048

Part = bytes | int  # A pickle, or the id of the Definition that holds it.


class Stamp:
    """The identities of some objects. It keeps none alive but small data, and knows when one has gone."""

    __slots__ = ("_pins", "gone", "ids", "is_sure")

    def __init__(self, objects: list[Any], also: Iterable[Any] = ()) -> None:
        self.ids = list(map(id, objects))
        self.gone: list[Any] = []
        self.is_sure = True  # False if one of them could go, and another take its address, unnoticed.
        self._pins: list[Any] = []
        for obj in (*objects, *also):
            if type(obj).__weakrefoffset__:
                self._pins.append(weakref.ref(obj, self.gone.append))
            elif is_small_data(obj):
                self._pins.append(obj)
            else:
                self.is_sure = False

    def matches(self, objects: list[Any]) -> bool:
        return self.ids == list(map(id, objects)) and not self.gone


class _BodyPickler(CodePickler):
    owner: Any = None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is self.owner and isinstance(obj, enum.Enum):
            return reduce_member(obj)
        return super().reducer_override(obj)


class _Body:
    """The Definition of one object's body, and the by-value code that it refers to."""

    def __init__(self, obj: Any, kind: Kind, earlier: _Body | None) -> None:
        signature = kind.signature(obj)
        before, attributes = kind.body(obj)
        pickler = _BodyPickler()
        pickler.owner = obj
        if isinstance(kind, FunctionKind):
            pickler.needs[kind.code.definition] = None
        named = (
            (f"{_name(obj)}.{name}", value) for name, value in [*attributes.items(), ("<types>", before)]
        )
        # With the key, two objects never share a body, which keeps its object alive in the worker.
        pickler.write((before, attributes, isinstance(kind, FunctionKind) or key_of(obj)), named)
        data = pickler.take_bytes()
        is_same = earlier is not None and earlier.definition.holds(data)
        self.definition: Definition = (
            earlier.definition if earlier and is_same else Definition([data], pickler.needs)
        )
        self.stamp = Stamp(signature, pickler.code.values())
        self.search = search_path()
        self.code = [weakref.ref(reached) for reached in pickler.code.values()]
        self.fits_twins = self.stamp.is_sure and not attributes.get("local_names")


_bodies: Notes[_Body] = Notes()


def _body_of(obj: Any, kind: Kind) -> _Body:
    body = own = _bodies.get(obj)
    if own is None and isinstance(kind, FunctionKind):
        body = kind.code.body  # That of another function with the same code.
    is_usable = body is not None and (own or body.fits_twins) and body.search.is_current()
    if body is None or not (is_usable and body.stamp.matches(kind.signature(obj))):
        body = _Body(obj, kind, body)
    if isinstance(kind, FunctionKind) and body.definition.size <= _LONGEST_INLINE:
        kind.code.body = body
    return body if body is own else _bodies.put(obj, body)


class _ShellPickler(CodePickler):
    """Writes each by-value object as the call that makes its shell, and queues it."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.queue: list[tuple[Any, Kind]] = []
        self._root = root

    def reducer_override(self, obj: Any) -> Any:
        # A stored value may refer to the root by key, though a worker could import it by now.
        return self.reduce_code(obj) if obj is self._root else CodePickler.reducer_override(self, obj)

    def reduce_code(self, obj: Any) -> Any:
        kind = kind_of(obj)
        self.queue.append((obj, kind))
        return kind.shell(obj)


class Snapshot:
    """All that one object reaches, but for the values of its mutable bindings. It keeps none of it alive."""

    def __init__(self, root: Any) -> None:
        pickler = _ShellPickler(root)
        pickler.write(root, [(_name(root), root)])
        self._others: list[tuple[Any, weakref.ref[Any]]] = []
        self._mutable: list[tuple[weakref.ref[Any] | None, Kind, set[tuple[str, str]]]] = []
        self.fits_twins = True  # Whether another function with the same stamp would give the same.
        queue = pickler.queue
        self._watch_root = queue[0][1].watched
        self._listed: list[tuple[str, str, int]] = []
        watched: list[Any] = []
        for obj, kind in queue:  # It grows as the pickler meets more.
            watched += kind.watched(obj)
            self._add(pickler, obj, kind, obj is root)
        self.covers = [id(obj) for obj, _ in queue[1:]]
        self.needs = pickler.needs
        self.part = _snapshot_part(pickler.take_bytes(), self.needs)
        self._stamp = Stamp(watched, pickler.code.values())
        self._modules = _imported(watched)
        self.has_mutable = bool(self._mutable)
        self.is_reached = any(obj is root for obj in watched)
        self.target: Packed | None = None  # The root packed as a target, if nothing is mutable.
        self._search = search_path()
        if not self.is_current(root):  # Another thread changed something meanwhile.
            self._stamp.gone.append(None)

    def _add(self, pickler: _ShellPickler, obj: Any, kind: Kind, is_root: bool) -> None:
        body = _body_of(obj, kind)
        pickler.needs[body.definition] = None
        constant, absent, mutable = [], [], []
        for where, name, value in kind.bindings(obj):
            if value is ABSENT:
                absent.append((where, name))
            elif is_constant(value):
                constant.append((where, name, value))
            else:
                mutable.append((where, name))
        reference = None if is_root else weakref.ref(obj)
        if reference is None:
            self.fits_twins = body.fits_twins
        else:
            self._others.append((kind.watched, reference))
        if mutable:
            self._mutable.append((reference, kind, set(mutable)))
        is_listed = _is_listed(obj)
        if is_listed:
            self._listed.append((obj.__module__, obj.__qualname__, id(obj)))
        reached = [code() for code in body.code]  # Written only so that each gets its shell.
        record = (obj, body.definition.id, kind.home(obj), is_listed, constant, absent, mutable, reached)
        pickler.write(record, _named(obj, constant))

    def is_current(self, root: Any) -> bool:
        stamp = self._stamp
        if stamp.gone or not self._search.is_current():
            return False
        watched = self._watch_root(root)
        try:
            for watch, reference in self._others:
                watched += watch(reference())
        except AttributeError:  # It went a moment ago.
            return False
        for module, spec in self._modules:
            if module.__spec__ is not spec:  # It was reloaded.
                return False
        for module_name, name, address in self._listed:
            if id(getattr(sys.modules.get(module_name), name, None)) != address:  # It was redefined.
                return False
        return stamp.ids == [*map(id, watched)]

    def mutable_bindings(self, root: Any) -> Iterator[tuple[Any, list[Binding]]]:
        for reference, kind, places in self._mutable:
            obj = root if reference is None else reference()
            yield obj, [binding for binding in kind.bindings(obj) if binding[:2] in places]


snapshots: Notes[Snapshot] = Notes()
_large_values: Notes[Definition | None] = Notes()  # The latest, by the first root that reached them.


def snapshot_of(obj: Any) -> Snapshot:
    snapshot = snapshots.get(obj)
    if snapshot is None or not snapshot.is_current(obj):
        snapshot = snapshots.put(obj, Snapshot(obj))
    return snapshot


def prelude(
    roots: Iterable[Any], needs: dict[Definition, None], first: Snapshot | None = None
) -> tuple[tuple[Part, ...], Part]:
    """What a worker applies to have `roots` as they are now: snapshots, then the mutable values of each."""
    queue, covered = list(roots), set()
    parts: list[Part] = []
    pickler = None
    for root in queue:
        if id(root) in covered:
            continue
        snapshot = snapshot_of(root) if parts or first is None else first
        if snapshot is snapshots.get(root):  # A twin's snapshot makes another function.
            covered.add(id(root))
        covered.update(snapshot.covers)
        parts.append(snapshot.part)
        needs.update(snapshot.needs)
        if snapshot.has_mutable:
            pickler = pickler or CodePickler()  # One memo for all, so that two names for a list stay so.
            owners = list(snapshot.mutable_bindings(root))
            values = [binding[2] for _, bindings in owners for binding in bindings]
            pickler.write(values, (part for owner in owners for part in _named(*owner)))
            queue += pickler.code.values()
            pickler.code.clear()
    if pickler is None:
        return tuple(parts), b""
    needs.update(pickler.needs)
    return tuple(parts), _values_part(queue[0], pickler.take_bytes(), needs)


def _values_part(root: Any, data: bytes, needs: dict[Definition, None]) -> Part:
    definition = _large_values.get(root)
    if len(data) <= _LONGEST_INLINE:
        if definition is not None:
            _large_values.put(root, None)
        return data
    if definition is None or not definition.holds(data):
        definition = Definition([data])
        _large_values.put(root, definition)
    needs[definition] = None
    return definition.id


def _snapshot_part(data: bytes, needs: dict[Definition, None]) -> Part:
    if len(data) <= _LONGEST_INLINE:
        return data
    definition = Definition([data], needs)
    needs.clear()
    needs[definition] = None
    return definition.id


def _imported(watched: list[Any]) -> list[tuple[types.ModuleType, Any]]:
    """The user's modules that travel by name, each with the spec that a reload would replace."""
    modules = {id(obj): obj for obj in watched if type(obj) is types.ModuleType}.values()
    return [
        (module, module.__spec__)
        for module in modules
        if module.__name__ not in sys.stdlib_module_names and is_importable(module)
    ]


def _is_listed(obj: Any) -> bool:
    """Whether plain pickle finds `obj` by name in a module that travels by value."""
    module = None if "." in getattr(obj, "__qualname__", ".") else home_of(obj)
    return module is not None and not is_importable(module)


def _name(obj: Any) -> str:
    return str(getattr(obj, "__qualname__", None) or getattr(obj, "__name__", obj))


def _named(obj: Any, bindings: list[Binding]) -> Iterator[tuple[str, Any]]:
    for where, name, value in bindings:
        yield f"{_name(obj)}.{name}" if where == DEFAULTS else f"{_name(obj)}'s {where} {name}", value
