"""Values that come up from a trusted worker by pickle: for an `Executor`, and for `results="pickle"`.

`code` cannot serve here, since loading its pickles replaces modules and the attributes of classes. Nor can
cloudpickle as it is, which writes over a class that it has seen before. So what comes up is:

    a class or a function that came down by value    a reference to the host's own
    one that can be imported                         its name
    one that the worker made                         a copy; for a class, only the first copy counts
"""

from __future__ import annotations

import copyreg
import io
import operator
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import cloudpickle
import pykka
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID as _copied_classes

from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._wire.classes import class_with_token, hosts_token_of
from jido_actors._wire.code.inheritance import may_be_inherited, reduce_inherited
from jido_actors._wire.code.parcels import Received
from jido_actors._wire.code.scope import KEY
from jido_actors._wire.code.session import Reduction
from jido_actors._wire.code.stream import PickleStream
from jido_actors._wire.codec import CodecError, reduce_exception
from jido_actors._wire.codec._faults import described
from jido_actors._wire.codec._refs import reduce_ref
from jido_actors._wire.frames import Buffer
from jido_actors._wire.unsent import Unsent

_SCALARS = frozenset({int, float, bool, str, type(None)})
_CLOUDPICKLES = cloudpickle.Pickler.dispatch_table.maps[0]


def dump(value: Any, blobs: list[Buffer] | None) -> bytes:
    """Large buffers are added to `blobs`, if given, and not copied. Raises whatever pickling raises."""
    if type(value) in _SCALARS:  # Making a `Pickler` would be most of the work.
        return pickle.dumps(value, 5)
    if blobs is None:
        _Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()
    stream = PickleStream(borrow=True)
    _Pickler(stream, stream.keep_in_band).dump(value)
    data, buffers, layout = stream.take(b"")
    if buffers:
        blobs += [layout.encode(), *buffers]
    return data


def load(payload: bytes, blobs: Sequence[io.BytesIO] = ()) -> Any:
    """It runs user code, and raises whatever that raises."""
    if not blobs:
        return pickle.loads(payload)
    received = Received(payload, blobs[1:], blobs[0].getvalue().decode())
    return pickle.loads(payload, buffers=received.opened(copy=False))


def encode(
    value: Any, blobs: list[Buffer] | None = None, *, root: str, plain: bool = False, refs: bool = True
) -> bytes:
    """`dump`, in place of the codec's `encode`. Raises `CodecError`."""
    try:
        return dump(value, blobs)
    except BaseException as failure:
        raise CodecError(f"cannot pickle the {root}: {described(failure)}", root) from failure


def decode(payload: bytes, blobs: Sequence[io.BytesIO] = (), *, unknown: object = None) -> Any:
    """`load`, in place of the codec's `decode`. Raises `CodecError`."""
    try:
        return load(payload, blobs)
    except BaseException as failure:
        reraise_interruption(failure)
        raise CodecError(f"cannot unpickle what the worker sent: {described(failure)}") from failure


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dump = pickle.Pickler.dump  # cloudpickle's would hide a `RecursionError`.
    dispatch_table: dict[type, Any] = {}  # noqa: RUF012 - cloudpickle's `ChainMap` is slow.

    def __init__(self, file: object, buffer_callback: object = None) -> None:
        self.dispatch_table = {**copyreg.dispatch_table, **_CLOUDPICKLES, MethodType: _reduce_method}
        super().__init__(file, 5, buffer_callback)

    def reducer_override(self, obj: Any) -> Reduction:
        cls = type(obj)
        if cls is FunctionType:
            return NotImplemented if _is_named_in_host(obj) else super().reducer_override(obj)
        if issubclass(cls, type):
            return self._reduce_class(obj)
        if issubclass(cls, pykka.ActorRef | pykka.ActorProxy):
            return reduce_ref(obj)
        if issubclass(cls, BaseException):
            return reduce_exception(obj)
        return reduce_inherited(obj) if may_be_inherited(cls) else NotImplemented

    def _reduce_class(self, cls: type) -> Reduction:
        if (token := hosts_token_of(cls)) is not None:
            return _hosts_class, (token, cls.__qualname__)
        generic = vars(cls).get("__pydantic_generic_metadata__")
        if generic and generic["origin"]:  # `Page[int]` has no name.
            return operator.getitem, (generic["origin"], generic["args"])
        reduction = super().reducer_override(cls)
        if reduction is NotImplemented or len(reduction) == 2:
            return reduction
        make, arguments, state, _, _, fill = reduction
        return _copy_of_class, (make, *arguments), (fill, state), None, None, _fill_if_new


def _is_named_in_host(function: FunctionType) -> bool:
    """Whether it has a name in a module that came by value, such as the host's script."""
    found: Any = sys.modules.get(function.__module__)
    if getattr(found, "__dict__", {}).get(KEY) != function.__module__:
        return False
    for name in function.__qualname__.split("."):
        found = None if type(found) is Unsent else getattr(found, name, None)
    return found is function


def _reduce_method(method: MethodType) -> Reduction:
    """cloudpickle would send the function, which is a copy if its class came by value."""
    name = getattr(method, "__name__", "")
    if getattr(method.__self__, name, None) == method:
        return getattr, (method.__self__, name)
    return MethodType, (method.__func__, method.__self__)


# The rest runs in the host.

_unfilled: weakref.WeakSet[type] = weakref.WeakSet()


def _hosts_class(token: str, name: str) -> type:
    cls = class_with_token(token)
    if cls is None:
        raise pickle.UnpicklingError(f"the class {name} no longer exists in this process")
    return cls


def _copy_of_class(make: Callable[..., type], *arguments: Any) -> type:
    *parts, tracking_id, extra = arguments
    if tracking_id not in _copied_classes:
        _unfilled.add(empty := make(*parts, None, extra))  # Before another thread can find it.
        return cloudpickle.cloudpickle._lookup_class_or_track(tracking_id, empty)  # type: ignore[no-any-return]
    return _copied_classes[tracking_id]  # type: ignore[no-any-return]


def _fill_if_new(cls: type, filling: tuple[Callable[[type, object], object], object]) -> None:
    if cls in _unfilled:
        fill, state = filling
        fill(cls, state)
        _unfilled.discard(cls)
