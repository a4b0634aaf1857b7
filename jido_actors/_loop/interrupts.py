"""Tells what the application's signal handler raised from a failure of the code that it interrupted."""

from __future__ import annotations

import inspect
import itertools
import threading
import traceback
from types import FrameType


def reraise_interruption(failure: BaseException) -> None:
    """Call this before making a failure into a result, or a `sys.exit` on SIGTERM could be lost in one."""
    if threading.current_thread() is not threading.main_thread():
        return
    if isinstance(failure, KeyboardInterrupt):
        raise failure
    for exception in (failure, failure.__context__):  # It may have been wrapped on the way.
        if exception is not None:
            frames = [frame for frame, _ in traceback.walk_tb(exception.__traceback__)]
            if any(itertools.starmap(_is_handler_call, itertools.pairwise(frames))):
                raise exception


def _is_handler_call(caller: FrameType, callee: FrameType) -> bool:
    """A signal handler is given a number, and then the very frame that it is called from."""
    names, rest, _, values = inspect.getargvalues(callee)
    arguments = [values.get(name) for name in names]
    if rest is not None and type(values.get(rest)) is tuple:
        arguments += values[rest]
    return any(type(number) is int and frame is caller for number, frame in itertools.pairwise(arguments))
