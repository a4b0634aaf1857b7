"""Making a worker's first call quick. Most of its time goes on imports, and on copying pages of memory."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.context import Context
from jido_actors._call.outcomes import encode_outcome
from jido_actors._call.perform import as_runnable, perform
from jido_actors._platform.libc import syscall
from jido_actors._wire.code import PackedCall
from jido_actors._wire.code.loader import Loader

LULL = 0.003  # A new worker that gets no call for this long has time to spare.
_LARGEST_BLOCK = 4 << 20
_NO_DESCRIPTOR = 2**31 - 1


def sample(number: int, text: str = "") -> int:
    return number


def warm_template() -> None:
    """Do the imports and fill the caches that each worker would otherwise need for its first call."""

    def unusual(number: int | str, text: tuple[str, ...] = ()) -> set[int | str]:
        return {number}

    action = Action(unusual)
    action.check_output(action.perform({"number": 1}, Context()))
    make_dummy_call()
    with contextlib.suppress(OSError):  # `ctypes` makes a function at its first use.
        syscall("close_range", _NO_DESCRIPTOR, _NO_DESCRIPTOR, 0)
    # glibc gives freed memory back at once if there is twice as much as the largest block that it has freed.
    # A worker would then fault in each copy of a large value afresh, which takes longer than the copying.
    bytes(_LARGEST_BLOCK)


def share_pages() -> None:
    """In the template, after imports: keep forks from writing to, and so copying, pages for nothing."""
    gc.freeze()  # The collector would write to every object.
    # A lookup that pushes an old name out of Python's cache of attributes changes that name's count.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def dummy_loader() -> Loader:
    packed = PackedCall((__name__, "sample"), None, None, [{"number": 1}], 0, False)
    return Loader(packed, iter(()), as_runnable)


def make_dummy_call() -> None:
    """Import a module and call it. A fork then has its own copy of the pages that a real call writes to."""
    spec: Any = PathFinder.find_spec("warmup", [os.path.dirname(__file__)])
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    action = Action(module.sample, f"sample {os.getpid()}")  # Under a new name, its schema is made anew.
    outcome = contextvars.copy_context().run(perform, action, {"number": 1}, Context(), False, print)
    encode_outcome(outcome, [])
