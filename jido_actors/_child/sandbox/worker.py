"""A sandboxed worker. It shuts itself in when its one call arrives, before it loads anything of that call."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NoReturn

from jido_actors._action.results import Err, Outcome
from jido_actors._child.rehearsal import SpareWorker
from jido_actors._child.sandbox import threads
from jido_actors._child.sandbox.warden import Cell
from jido_actors._child.worker import start_failure
from jido_actors._sandbox import files
from jido_actors._sandbox.packages import Packages
from jido_actors._sandbox.unconverted import Unconverted
from jido_actors._wire import control
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code.parcels import from_field
from jido_actors.errors import ConfigurationError, JidoError
from jido_actors.errors._foreign import explained


class SandboxedWorker(SpareWorker):
    _plain = True

    def __init__(
        self, cell: Cell, connection: int, tickets: int, credits: int, settings: control.Settings
    ) -> None:
        super().__init__(connection, tickets, credits, settings, None)
        self._is_checked_by_host = False
        self._cell = cell
        self._private = ""
        self._initializer: Any = None
        warden = cell.warden
        try:
            cell.enter()
            self._ruleset = files.new_ruleset(warden.abi, [*warden.rules, files.writable(cell.folder)])
        except OSError as failure:
            self._failure = cannot_enforce(failure)
        tempfile.tempdir = cell.folder
        os.putenv("TMPDIR", cell.folder)  # For the programs that it starts.

    def _take_on(self, ambient: Ambient) -> None:
        self._private = ambient.directory
        super()._take_on(ambient._replace(directory=self._cell.folder))

    def _set_up(self, initializer: Any, blobs: Iterator[BytesIO]) -> None:
        # It waits for the sandbox, which would not hold a thread or a process that it had started before.
        self._initializer = initializer and from_field(initializer, blobs)
        self._surroundings.restore()
        super()._set_up(None, blobs)

    def _rehearse(self) -> None:
        super()._rehearse()
        with files.new_ruleset(self._cell.warden.abi, []) as ruleset:
            files.allow_code(ruleset, Packages(["wsgiref"], self._private).paths, [])

    def _call(self, first: int, body: Any, blobs: Iterator[BytesIO]) -> None:
        *_, modules, self._is_checked_by_host = body[0]
        if not self._uplink.claim(first):
            return
        self._uplink.give_up_tickets()
        if failure := self._shut_in(modules) or self._initialize():
            self._answer(first, Err(failure), 0.0)
        super()._call(first, body, blobs)

    def _runnable(self, target: Any) -> Any:
        runnable: Any = super()._runnable(target)
        return Unconverted(runnable) if self._is_checked_by_host else runnable

    def _shut_in(self, modules: list[str]) -> JidoError | None:
        warden = self._cell.warden
        try:
            self._surroundings.restore()
            packages = Packages(set(modules) - warden.loaded, self._private)
            with self._ruleset as ruleset:
                code = [*warden.preloaded_code, *files.beyond(warden.writable, packages.paths)]
                files.allow_code(ruleset, code, warden.open_already)
                files.allow_listed(ruleset, warden.readable, files.readable)
                files.allow_listed(ruleset, warden.writable, files.writable)
                ruleset.restrict()
            threads.require_alone()
        except OSError as failure:
            return cannot_enforce(failure)
        packages.shelve([*warden.readable, *warden.writable])
        for callback in control.once_sandboxed:
            callback()
        threads.fork_hooks.release()
        return None

    def _initialize(self) -> JidoError | None:
        try:
            if self._initializer:
                self._run_initializer(self._initializer)
        except BaseException as failure:
            return start_failure("the initializer", failure)
        return None

    def _answer(self, number: int, outcome: Outcome, began: float) -> NoReturn:
        super()._answer(number, outcome, began)
        os._exit(0)


def cannot_enforce(failure: BaseException) -> JidoError:
    return explained(ConfigurationError, "the sandbox cannot be enforced", failure, option="sandbox")
