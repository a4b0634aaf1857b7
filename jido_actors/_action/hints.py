"""Reading annotations, which from Python 3.14 are evaluated when they are read, and may fail then."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    from jido_actors._loop.interrupts import reraise_interruption

    def annotations_of(obj: Any) -> dict[str, Any]:
        """Those of a function, or a class's own. A name that does not exist is left as a `ForwardRef`."""
        try:
            return get_annotations(obj)
        except Exception as failure:  # The other format would swallow what a signal handler raises.
            reraise_interruption(failure)
        return get_annotations(obj, format=Format.FORWARDREF)

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

else:

    def annotations_of(obj: Any) -> dict[str, Any]:
        """Those of a function, or a class's own."""
        found = vars(obj).get("__annotations__") if isinstance(obj, type) else obj.__annotations__
        return found if isinstance(found, dict) else {}

    signature_of = inspect.signature


def local_names(function: Any) -> dict[str, Any]:
    """The enclosing function's variables that quoted annotations name. They are gone once it returns."""
    outer, is_local, _ = getattr(function, "__qualname__", "").rpartition(".<locals>.")
    if not (
        is_local and hasattr(function, "__annotate__" if sys.version_info >= (3, 14) else "__annotations__")
    ):
        return {}
    quoted = [text for text in annotations_of(function).values() if isinstance(text, str)]
    if not quoted:
        return {}
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    variables = {} if frame is None else frame.f_locals
    return {name: variables[name] for name in re.findall(r"\w+", " ".join(quoted)) if name in variables}
