"""The clean, single-threaded process that workers are forked from. It reaps them and reports their ends."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import warnings
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

from jido_actors._child import groups, rehearsal, signals, stdio
from jido_actors._child.grace import GracefulWorker
from jido_actors._child.loop import Loop, leave
from jido_actors._child.memory import Meter
from jido_actors._child.sweep import kill_worker, sweep
from jido_actors._child.worker import Worker, start_failure
from jido_actors._platform import interpreter, prctl, processes, procfs
from jido_actors._platform.descriptors import close_all_but, open_descriptors
from jido_actors._wire import control
from jido_actors.errors import JidoError

if TYPE_CHECKING:
    from jido_actors._child.sandbox.warden import Cell, Warden


@dataclass(slots=True)
class _Child:
    process: BaseProcess
    pid: int
    meter: Meter | None
    cell: Cell | None


class Template:
    def __init__(self, connection: socket.socket, keeper: socket.socket, host_pid: int, scratch: str) -> None:
        self._control = connection
        self._keeper = keeper
        self._host_pid = host_pid
        self._pid = os.getpid()
        self._workers: dict[int, _Child] = {}
        self._context = multiprocessing.get_context("fork")
        self._loop = Loop()
        self._warden: Warden | None = None
        self._can_sweep = prctl.adopt_orphans()  # If not, process groups are all that there is to go by.
        interpreter.fork_by_default()
        stdio.write_lines_at_once()
        self._settings = control.Settings(**control.receive(connection)[0][1])
        rehearsal.warm_up()
        if self._settings.sandbox is not None:
            from jido_actors._child.sandbox.threads import fork_hooks

            fork_hooks.intercept()
        ours = open_descriptors()
        self._failure = _preload(self._settings.preload)
        # What the preloaded modules opened or started is theirs to keep.
        self._preloads = open_descriptors() - ours
        if self._settings.sandbox is not None and self._failure is None:
            self._build_sandbox(self._settings.sandbox, scratch)
        self._spared = set(procfs.children(self._pid) if self._can_sweep else ())
        signals.leave_to_host()
        stdio.release()
        # A preloaded module may have started a thread. From Python 3.15, `-W error` would then fail a fork.
        warnings.filterwarnings("ignore", rf"This process \(pid={os.getpid()}\) is multi-threaded")
        gc.freeze()  # Or each worker's collector would write to, and so copy, every page.

    def _build_sandbox(self, settings: control.SandboxSettings, scratch: str) -> None:
        try:
            from jido_actors._child.sandbox.warden import Warden

            importlib.import_module("jido_actors._child.sandbox.worker")
            self._warden = Warden(settings, scratch, self._loop, self._preloads)
        except Exception as failure:  # Then each worker reports that, and runs nothing.
            self._failure = start_failure("setting up the sandbox", failure)

    def serve(self) -> None:
        """Raises `EOFError` when the host has gone."""
        self._signalled, ringer = os.pipe()
        os.set_blocking(ringer, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
        self._loop.watch_exit(self._host_pid, leave)
        self._loop.watch(self._signalled, self._on_signal)  # Before new workers: a caller is waiting.
        self._loop.watch(self._keeper.fileno(), self._on_orphaned)
        self._loop.watch(self._control.fileno(), self._on_message)
        try:
            while True:
                self._loop.turn()
        finally:
            for child in self._workers.values():
                kill_worker(child.pid)

    def _on_signal(self) -> None:
        os.read(self._signalled, 4096)
        self._reap()
        for child in self._workers.values():
            if child.meter is not None:
                child.meter.on_signal()

    def _on_orphaned(self) -> None:
        self._loop.unwatch(self._keeper.fileno())
        control.send(self._control, [control.ORPHANED])

    def _on_message(self) -> None:
        match control.receive(self._control):
            case [control.SPAWN, worker_id, control.WORKER, modules], descriptors:
                _catch_up(modules)
                self._spawn(worker_id, descriptors)
            case [control.KILL, worker_id], _:
                if child := self._workers.get(worker_id):
                    kill_worker(child.pid)
            case [control.BUSY, worker_id, is_busy], _:
                if (child := self._workers.get(worker_id)) and child.meter is not None:
                    child.meter.set_busy(is_busy)

    def _spawn(self, worker_id: int, descriptors: list[int]) -> None:
        with contextlib.ExitStack() as cleanup:
            for descriptor in descriptors:
                cleanup.callback(os.close, descriptor)
            try:
                child = self._workers[worker_id] = self._fork(descriptors, cleanup)
            except OSError as failure:
                control.send(self._control, [control.REFUSED, worker_id, str(failure)])
                return
        pidfd = processes.open_process(child.pid)
        control.send(self._control, [control.SPAWNED, worker_id, child.pid, []], [pidfd] if pidfd else None)
        if pidfd is not None:
            os.close(pidfd)

    def _fork(self, descriptors: list[int], cleanup: contextlib.ExitStack) -> _Child:
        if len(descriptors) < 5:
            raise OSError("too many open files")
        cell = self._warden.new_cell(descriptors[3], descriptors[4], cleanup) if self._warden else None
        process = self._context.Process(
            target=self._become_worker, args=(*descriptors, cell), name="jido-worker"
        )
        try:
            process.start()
        except OSError:
            if cell is not None:
                cell.close(lambda: None)
            raise
        assert process.pid is not None
        if cell is not None:
            cell.pid = process.pid
        limit = self._settings.memory_limit
        return _Child(process, process.pid, Meter(process.pid, limit, self._loop) if limit else None, cell)

    def _become_worker(
        self, connection: int, tickets: int, credits: int, out: int, err: int, cell: Cell | None
    ) -> None:
        prctl.die_with_parent()
        if self._can_sweep:
            prctl.adopt_orphans()
        else:
            groups.enrol(self._keeper, self._pid)
        prctl.die_first()
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        stdio.connect(*(cell.output if cell else (out, err)))
        kept = {0, 1, 2, connection, tickets, credits, sys.stdin.fileno(), *self._preloads}
        if cell is None:
            close_all_but(kept)
            _worker_class(self._settings)(connection, tickets, credits, self._settings, self._failure).serve()
        from jido_actors._child.sandbox.worker import SandboxedWorker

        close_all_but({*kept, cell.warden.counter.fileno()})
        SandboxedWorker(cell, connection, tickets, credits, self._settings).serve()

    def _reap(self) -> None:
        ended = {key: child for key, child in self._workers.items() if child.process.exitcode is not None}
        for worker_id, child in ended.items():
            del self._workers[worker_id]
            processes.kill_group(child.pid)
            if not self._can_sweep:
                groups.strike_off(self._keeper, child.pid)
        if self._can_sweep:
            sweep(self._spared | {child.pid for child in self._workers.values()})
        for worker_id, child in ended.items():
            self._report_exit(worker_id, child)

    def _report_exit(self, worker_id: int, child: _Child) -> None:
        reason = control.MEMORY_LIMIT if child.meter is not None and child.meter.has_killed else None
        report = functools.partial(
            control.send, self._control, [control.EXITED, worker_id, child.process.exitcode, reason]
        )
        if child.cell is None:
            report()
        else:
            child.cell.close(report)
        if child.meter is not None:
            child.meter.close()
        child.process.close()


def _worker_class(settings: control.Settings) -> type[Worker]:
    if settings.is_single_use:
        return rehearsal.SpareWorker
    return GracefulWorker if settings.grace else Worker


def _preload(names: list[str]) -> JidoError | None:
    for name in names:
        try:
            importlib.import_module(name)
        except BaseException as failure:
            return start_failure(f"preload of {name!r}", failure)
    return None


def _catch_up(modules: list[str]) -> None:
    if missing := [name for name in modules if name not in sys.modules]:
        _preload(missing)  # If that fails, the call that needs one will say why.
        gc.freeze()
