"""The `os.register_at_fork` hooks of preloaded modules. They see one fork, from the template to a worker.

There are really two, with the reaper in between. A library such as OpenTelemetry starts a thread from its
hook, which belongs in the worker alone, and in a sandboxed worker only once that is confined.
"""

from __future__ import annotations

import functools
import os
import threading
import traceback
from collections.abc import Callable

Hook = Callable[[], object]


class _ForkHooks:
    def __init__(self) -> None:
        self._register = os.register_at_fork
        self._forker: int | None = None  # The thread whose forks are reapers.
        self._is_paused = False
        self._held: list[Hook] = []

    def intercept(self) -> None:
        """In the template, before it preloads anything."""
        os.register_at_fork = self._register_at_fork

    def hold(self) -> None:
        """In the template, after that. A fork that a module makes for its own ends has its hooks at once."""
        self._forker = threading.get_ident()

    def pause(self) -> None:
        """In a reaper. Its forks run no hook."""
        self._is_paused = True

    def release(self) -> None:
        """In a worker: run the hooks that were held back."""
        os.register_at_fork, self._forker, self._is_paused = self._register, None, False
        while self._held:
            try:
                self._held.pop(0)()
            except Exception:  # As after any fork, it is shown and the other hooks still run.
                traceback.print_exc()

    def _register_at_fork(self, **hooks: Hook | None) -> None:
        for moment, hook in hooks.items():
            if callable(hook):
                hooks[moment] = functools.partial(self._on_fork, hook, moment == "after_in_child")
        self._register(**hooks)

    def _on_fork(self, hook: Hook, is_for_child: bool) -> None:
        if self._is_paused:
            return
        if is_for_child and threading.get_ident() == self._forker:
            self._held.append(hook)
        else:
            hook()


fork_hooks = _ForkHooks()
