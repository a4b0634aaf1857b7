"""Making a call in a fresh process quick. Most of its time goes on copying the pages that it writes to."""

from __future__ import annotations

import contextvars
import importlib
import importlib.util
import os
from collections.abc import Iterator
from importlib.machinery import PathFinder
from io import BytesIO
from typing import Any

from jido_actors._action.action import Action
from jido_actors._action.context import Context
from jido_actors._call.outcomes import encode_outcome
from jido_actors._call.perform import perform
from jido_actors._child.grace import GracefulWorker

_LULL = 0.003  # A worker that gets no call for this long has time to spare.


def warm_up() -> None:
    """In the template: the imports and caches that each worker would otherwise need in its first call."""

    def sample(number: int | str, text: tuple[str, ...] = ()) -> set[int | str]:
        return {number}

    action = Action(sample)
    action.check_output(action.perform({"number": 1}, Context()))
    importlib.import_module("multiprocessing.popen_fork")
    _import_and_call()


class SpareWorker(GracefulWorker):
    """Serves one call. While it waits for that, it makes one up, so that the pages are copied already."""

    def _set_up(self, initializer: Any, blobs: Iterator[BytesIO]) -> None:
        super()._set_up(initializer, blobs)
        if self._failure is None and self._uplink.stays_quiet(_LULL):
            self._rehearse()

    def _rehearse(self) -> None:
        _import_and_call()


def _import_and_call() -> None:
    spec: Any = PathFinder.find_spec("_understudy", [os.path.dirname(__file__)])
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    action = Action(module.sample, f"sample {os.getpid()}")  # Under a new name, its schema is made anew.
    outcome = contextvars.copy_context().run(perform, action, {"number": 1}, Context(), False, print)
    encode_outcome(outcome, [])
