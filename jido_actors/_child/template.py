"""The clean process that workers are forked from. It carries out the host's control messages."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from jido_actors._child import setters, signals, stdio, warmup
from jido_actors._child.admission import StoppedGroups
from jido_actors._child.connection import Connection
from jido_actors._child.failures import start_failure
from jido_actors._child.fork_hooks import fork_hooks
from jido_actors._child.leftovers import watch_thread_pools
from jido_actors._child.loop import Loop, leave
from jido_actors._child.memory import Meter
from jido_actors._child.preload import Preloaded
from jido_actors._child.reaper import Reaper
from jido_actors._child.shared_memory import Segments
from jido_actors._child.sweep import reap, sweep
from jido_actors._child.worker import Worker
from jido_actors._platform import interpreter, prctl, processes, procfs
from jido_actors._platform.descriptors import close_all_but
from jido_actors._wire import control

if TYPE_CHECKING:
    from jido_actors._child.sandbox.factory import SandboxFactory, WorkerSandbox

_SWEEP_SECONDS = 0.25  # How long other work may wait while the processes of a killed reaper die.


class _Descriptors(NamedTuple):
    """Those that come with SPAWN."""

    connection: int
    tickets: int
    credits: int
    stdout: int
    stderr: int


@dataclass(slots=True)
class _Child:
    """A worker with its reaper, from SPAWN until EXITED or REFUSED."""

    id: int
    reaper: int
    reports: socket.socket  # From the reaper, which kills its worker if this is closed.
    sandbox: WorkerSandbox | None
    pid: int | None = None  # The worker's, once the reaper has reported it.
    pidfd: int | None = None
    meter: Meter | None = None


class Template:
    def __init__(self, host: socket.socket, reapers_alive: int, scratch_folder: str) -> None:
        self._host = host
        self._reapers_alive = reapers_alive  # Each reaper holds it open, so that the keeper can wait for all.
        self._children: dict[int, _Child] = {}
        self._reapers: dict[int, int] = {}  # The worker's id by pid, for each that has not been reaped.
        self._loop = Loop()
        self._can_sweep = prctl.adopt_orphans()
        self._settings = settings = control.Settings(**control.receive(host)[0][1])
        # Untrusted code must not be able to stop the Flows of others.
        self._stopped_groups = StoppedGroups() if settings.sandbox is None else None
        self._sandboxes: SandboxFactory | None = None
        self._prepare_interpreter()
        self._preloaded = Preloaded(settings.preload)
        self._failure = self._preloaded.failure  # If there is one, each worker reports it, and runs nothing.
        if settings.sandbox is not None and self._failure is None:
            self._prepare_sandboxes(settings.sandbox, scratch_folder)
        self._spared = set(procfs.children(os.getpid()) if self._can_sweep else ())  # `preload` started them.
        fork_hooks.hold()
        signals.leave_to_host()
        stdio.release()
        # A preloaded module may have started a thread. From Python 3.15, `-W error` would then fail a fork.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded")
        gc.freeze()  # Or each worker's collector would write to, and so copy, every page.

    def _prepare_interpreter(self) -> None:
        """Before `preload`, whose modules may keep references to the functions that are wrapped here."""
        interpreter.fork_by_default()
        stdio.write_lines_at_once()
        warmup.warm_template()
        signals.make_handlers_deferrable()
        setters.watch()
        watch_thread_pools()
        fork_hooks.intercept()

    def _prepare_sandboxes(self, settings: control.SandboxSettings, scratch_folder: str) -> None:
        try:
            from jido_actors._child.sandbox.factory import SandboxFactory

            importlib.import_module("jido_actors._child.sandbox.confinement")
            self._sandboxes = SandboxFactory(settings, scratch_folder, self._loop)
        except Exception as failure:
            self._failure = start_failure("setting up the sandbox", failure)

    def serve(self, host_pid: int, keeper_gone: int) -> NoReturn:
        """Raises `EOFError` when the host has gone."""
        self._loop.watch_exit(host_pid, leave)
        self._loop.watch_children(self._on_child_signal)
        self._loop.watch(keeper_gone, functools.partial(self._on_orphaned, keeper_gone))
        self._loop.watch(self._host.fileno(), self._on_message)
        try:
            self._loop.run()
        finally:
            for child in self._children.values():
                child.reports.close()

    def _on_orphaned(self, keeper_gone: int) -> None:
        self._loop.unwatch(keeper_gone)
        control.send(self._host, [control.ORPHANED])

    def _on_message(self) -> None:
        match control.receive(self._host):
            case [control.SPAWN, worker_id, control.WORKER, modules], descriptors:
                self._preloaded.add(modules)
                self._spawn(worker_id, descriptors)
            case [control.KILL, worker_id], _:
                if child := self._children.get(worker_id):
                    self._kill(child)
            case [control.BUSY, worker_id, is_busy], _:
                if (child := self._children.get(worker_id)) and child.meter is not None:
                    child.meter.set_busy(is_busy)

    # Starting a worker.

    def _spawn(self, worker_id: int, descriptors: list[int]) -> None:
        with contextlib.ExitStack() as after_fork:
            for descriptor in descriptors:
                after_fork.callback(os.close, descriptor)
            try:
                if len(descriptors) < len(_Descriptors._fields):
                    raise OSError("too many open files")
                child = self._fork(worker_id, _Descriptors(*descriptors), after_fork)
            except OSError as failure:
                control.send(self._host, [control.REFUSED, worker_id, str(failure)])
                return
        self._children[worker_id], self._reapers[child.reaper] = child, worker_id
        self._loop.watch(child.reports.fileno(), functools.partial(self._on_report, child))

    def _fork(self, worker_id: int, given: _Descriptors, after_fork: contextlib.ExitStack) -> _Child:
        with contextlib.ExitStack() as undo:
            ours, theirs = socket.socketpair()
            undo.enter_context(ours)
            after_fork.enter_context(theirs)
            sandbox = None
            if self._sandboxes is not None:
                sandbox = self._sandboxes.create(given.stdout, given.stderr, after_fork)
                undo.callback(sandbox.close, lambda: None)
            reaper = os.fork()
            if reaper == 0:
                try:
                    work = functools.partial(self._run_worker, given, sandbox)
                    Reaper(theirs, {self._reapers_alive, *self._preloaded.descriptors}).run(work)
                finally:
                    os._exit(0)
            undo.pop_all()
        if sandbox is not None:
            sandbox.reaper = reaper
        return _Child(worker_id, reaper, ours, sandbox)

    def _run_worker(self, given: _Descriptors, sandbox: WorkerSandbox | None, tracker: int) -> NoReturn:
        """In the new worker."""
        ends = given.connection, given.tickets, given.credits
        kept = {0, 1, 2, sys.stdin.fileno(), *ends, *self._preloaded.descriptors}
        segments = confinement = None
        if sandbox is None:
            stdio.connect(given.stdout, given.stderr)
            close_all_but({*kept, tracker})
            segments = Segments(tracker)
            fork_hooks.release()
        else:
            from jido_actors._child.sandbox.confinement import Confinement

            stdio.connect(*sandbox.output)
            close_all_but({*kept, sandbox.factory.listener_sender.fileno()})
            confinement = Confinement(sandbox, self._preloaded.descriptors)
        self._preloaded.reseed()
        Worker(
            Connection(*ends),
            self._settings,
            self._failure,
            self._preloaded.warning_filters,
            stopped_groups=self._stopped_groups,
            segments=segments,
            confinement=confinement,
        ).serve()

    def _on_report(self, child: _Child) -> None:
        try:
            report = control.receive(child.reports)
        except (EOFError, ConnectionError):
            self._on_reaper_lost(child)
            return
        match report:
            case [control.SPAWNED, pid], descriptors:
                child.pid, child.pidfd = pid, next(iter(descriptors), None)
                threads = _other_threads() if self._settings.preload else []
                control.send(self._host, [control.SPAWNED, child.id, pid, threads], descriptors)
                if limit := self._settings.memory_limit:
                    kill = functools.partial(self._kill, child)
                    child.meter = Meter(pid, child.reaper, limit, self._loop, kill)
            case [control.REFUSED, text], _:
                self._forget(child, [control.REFUSED, child.id, text])
            case [control.EXITED, code], _:
                self._report_exit(child, code)

    # Ending one.

    def _kill(self, child: _Child) -> None:
        if child.pid is not None:
            with contextlib.suppress(PermissionError):
                processes.send_signal(child.pid, child.pidfd, signal.SIGKILL)
                return
        # It has become a program such as `sudo`. Its reaper kills what it may, and reports without waiting.
        with contextlib.suppress(OSError):
            child.reports.shutdown(socket.SHUT_WR)

    def _on_child_signal(self) -> None:
        for reaper in [pid for pid in self._reapers if reap(pid)]:
            worker_id = self._reapers.pop(reaper)
            while child := self._children.get(worker_id):  # Its last reports may be unread.
                child.reports.setblocking(False)
                try:
                    self._on_report(child)
                except BlockingIOError:  # Some fork of its holds the socket open.
                    self._on_reaper_lost(child)
        self._sweep(patience=0.0)  # What is killed now is reaped at the next signal.
        for child in self._children.values():
            if child.meter is not None:
                child.meter.on_signal()

    def _on_reaper_lost(self, child: _Child) -> None:
        """It was killed. All that was below it passes to this process."""
        if self._reapers.pop(child.reaper, None) is not None:
            os.kill(child.reaper, signal.SIGKILL)
            os.waitpid(child.reaper, 0)
        if child.pid is not None:
            self._kill(child)
            processes.kill_group(child.pid)
        self._sweep(_SWEEP_SECONDS)
        if child.pid is None:
            self._forget(child, [control.REFUSED, child.id, "its parent process was killed"])
        else:
            self._report_exit(child, None)

    def _sweep(self, patience: float) -> None:
        if self._can_sweep:
            sweep(self._spared | self._reapers.keys(), patience)

    def _report_exit(self, child: _Child, code: int | None) -> None:
        reason = control.MEMORY_LIMIT if child.meter is not None and child.meter.has_killed else None
        self._forget(child, [control.EXITED, child.id, -signal.SIGKILL if code is None else code, reason])

    def _forget(self, child: _Child, last_message: list[object]) -> None:
        tell_host = functools.partial(control.send, self._host, last_message)
        if child.sandbox is None:
            tell_host()
        else:
            child.sandbox.close(then=tell_host)
        del self._children[child.id]
        self._loop.unwatch(child.reports.fileno())
        child.reports.close()
        if child.pidfd is not None:
            os.close(child.pidfd)
        if child.meter is not None:
            child.meter.close()


def _other_threads() -> list[str]:
    """Those that a fork lacks. Asked just after one, this leaves out OpenBLAS's, which stop for a fork."""
    others = set(threading.enumerate()) - {threading.main_thread()}
    names = {thread.native_id: thread.name for thread in others}
    with contextlib.suppress(OSError):
        for thread in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid(), *names}:
            names[thread] = os.fsdecode(procfs.read_proc(f"self/task/{thread}/comm").strip())
    return sorted(filter(None, names.values()))
