"""Code as plain bytes that hold all that it needs. Whoever passes them on need not open them."""

from __future__ import annotations

import io
import marshal
from types import FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from jido_actors._wire.code.diagnosis import first_fault
from jido_actors._wire.code.parcels import Received
from jido_actors._wire.code.pickler import Pickler
from jido_actors._wire.code.scope import scope


def seal(code: Any, root: str = "target") -> bytes:
    """Raises `PackError`."""
    return seal_noting_values(code, root)[0]


def seal_noting_values(code: Any, root: str) -> tuple[bytes, bool]:
    """Also whether the bytes hold anything but names, and so could be different next time."""
    pickler = Pickler()
    pickler.session.within_code = True
    try:
        packed = pickler.pack(code)
    except Exception as error:
        raise first_fault(root, code, error) from error
    has_state = not isinstance(code, type | FunctionType | MethodDescriptorType) and not _is_modules(code)
    return marshal.dumps(
        (packed.data, list(map(bytes, packed.buffers)), packed.layout), 2
    ), has_state or bool(pickler.session.code)


def _is_modules(code: Any) -> bool:
    """Whether it is a builtin function, or a method of a class and not of an instance."""
    return isinstance(getattr(code, "__self__", None), type | ModuleType)


def unseal(sealed: bytes, stream: int = 0) -> Any:
    """In a worker. The same bytes may serve many calls, and `stream` gives each its own random numbers."""
    data, buffers, layout = marshal.loads(sealed)
    scope.stream += (stream,)
    return Received(data, list(map(io.BytesIO, buffers)), layout).load_copy()
