"""The clean process that workers are forked from. It carries out the host's control messages."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import socket
import sys
import threading
import warnings
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

from jido_actors._child import forks, open_files, setters, signals, stdio, warmup
from jido_actors._child.admission import StoppedGroups
from jido_actors._child.connection import HostConnection
from jido_actors._child.failures import start_failure
from jido_actors._child.fork_hooks import fork_hooks
from jido_actors._child.leftovers import watch_bare_threads, watch_futures
from jido_actors._child.loop import PollLoop, is_ready, leave
from jido_actors._child.memory import Meter
from jido_actors._child.preload import Preloaded
from jido_actors._child.reaper import Descriptors, Reaper
from jido_actors._child.shared_memory import Segments
from jido_actors._child.sweep import sweep
from jido_actors._child.worker import WorkerMain
from jido_actors._platform import interpreter, prctl, processes, procfs
from jido_actors._platform.descriptors import close_all_but, keep_room_above
from jido_actors._platform.title import set_title
from jido_actors._wire import control

if TYPE_CHECKING:
    from jido_actors._child.sandbox.factory import SandboxFactory, WorkerSandbox

_SWEEP_SECONDS = 0.25  # How long other work may wait while the processes of a killed reaper die.
_IDLE_REAPER_SECONDS = 0.25  # How long a reaper is kept for the worker that may replace its last.


@dataclass(slots=True)
class _Child:
    """A worker, from SPAWN until EXITED or REFUSED."""

    id: int
    sandbox: WorkerSandbox | None
    pid: int | None = None  # Once its reaper has reported it.
    pidfd: int | None = None
    meter: Meter | None = None


@dataclass(slots=True, eq=False)
class _ReaperHandle:
    """A reaper, from its fork until it has been reaped."""

    pid: int
    connection: socket.socket  # When this is hung up, the reaper kills its worker and exits.
    modules: int  # How many the template had at the fork.
    child: _Child | None = None
    idle_since: float = 0.0


class Template:
    def __init__(self, host: socket.socket, reapers_alive: int, scratch_folder: str) -> None:
        self._host = host
        self._reapers_alive = reapers_alive  # Each reaper holds it open, so that the keeper can wait for all.
        self._reapers: list[_ReaperHandle] = []
        self._busy: dict[int, _ReaperHandle] = {}  # Those that have a `child`, by its id.
        self._idle: list[_ReaperHandle] = []  # Those that can start another.
        self._loop = PollLoop()
        self._can_sweep = prctl.adopt_orphans()
        self._settings = settings = control.Settings(**control.receive(host)[0][1])
        set_title("template", settings.name)
        # Untrusted code must not be able to stop the Flows of others.
        self._stopped_groups = StoppedGroups(settings.max_workers) if settings.sandbox is None else None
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
        warmup.share_pages()

    def _prepare_interpreter(self) -> None:
        """Before `preload`, whose modules may keep references to the functions that are wrapped here."""
        interpreter.fork_by_default()
        stdio.write_lines_at_once()
        warmup.warm_template()
        signals.make_handlers_deferrable()
        setters.watch()
        watch_futures()
        watch_bare_threads()
        fork_hooks.begin_preload()
        gc.freeze()
        open_files.watch_freezes()
        gc.enable()  # It has been off since the keeper's first line.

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
            for reaper in self._reapers:
                reaper.connection.close()

    def _on_orphaned(self, keeper_gone: int) -> None:
        self._loop.unwatch(keeper_gone)
        control.send(self._host, [control.ORPHANED])

    def _on_message(self) -> None:
        match control.receive(self._host):
            case [control.SPAWN, worker_id, control.WORKER, modules], descriptors:
                self._preloaded.add(modules)
                self._spawn(worker_id, descriptors)
            case [control.KILL, worker_id], _:
                if reaper := self._busy.get(worker_id):
                    self._kill(reaper)
            case [control.BUSY, worker_id, is_busy], _:
                if (reaper := self._busy.get(worker_id)) and reaper.child and reaper.child.meter:
                    reaper.child.meter.set_busy(is_busy)

    # Starting a worker.

    def _spawn(self, worker_id: int, descriptors: list[int]) -> None:
        sandbox = reaper = None
        keep_room_above(max(descriptors, default=0))
        with contextlib.ExitStack() as once_sent:
            for descriptor in descriptors:
                once_sent.callback(os.close, descriptor)
            try:
                given = Descriptors.of(descriptors)
                reaper = self._free_reaper()
                if self._sandboxes is not None:
                    sandbox = self._sandboxes.create(given.stdout, given.stderr, once_sent)
                    sandbox.reaper = reaper.pid
                    sandbox.watch_disk(functools.partial(self._kill, reaper))
                    given = given._replace(stdout=sandbox.output[0], stderr=sandbox.output[1])
                control.send(reaper.connection, [control.SPAWN, sandbox.folder if sandbox else ""], [*given])
            except OSError as failure:
                if reaper is not None:
                    self._hang_up(reaper)
                self._tell_end(_Child(worker_id, sandbox), [control.REFUSED, worker_id, str(failure)])
                return
        reaper.child, self._busy[worker_id] = _Child(worker_id, sandbox), reaper

    def _free_reaper(self) -> _ReaperHandle:
        while self._idle:
            reaper = self._idle.pop()
            if reaper.modules == len(sys.modules) and not is_ready(reaper.connection.fileno(), select.POLLIN):
                return reaper
            self._hang_up(reaper)
        open_files.hand_down()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(ours)
            if (pid := forks.fork()) == 0:
                self._run_reaper(theirs)
            undo.pop_all()
        reaper = _ReaperHandle(pid, ours, len(sys.modules))
        self._reapers.append(reaper)
        self._loop.watch(ours.fileno(), functools.partial(self._on_report, reaper))
        return reaper

    def _inherited_descriptors(self) -> set[int]:
        """Those of the template that a worker starts with."""
        sender = [self._sandboxes.listener_sender.fileno()] if self._sandboxes else []
        return {0, 1, 2, sys.stdin.fileno(), *self._preloaded.descriptors, *sender}

    def _run_reaper(self, template: socket.socket) -> NoReturn:
        """In a new reaper."""
        try:
            signal.set_wakeup_fd(-1)
            set_title("reaper", self._settings.name)
            forks.close_inherited({template.fileno(), self._reapers_alive, *self._inherited_descriptors()})
            Reaper(template, self._run_worker).serve()
        finally:
            os._exit(0)

    def _run_worker(self, given: Descriptors, folder: str, tracker: int) -> NoReturn:
        """In a new worker."""
        set_title("worker", self._settings.name)
        setters.touched.discard("processes")  # That was the fork which made it.
        ends = given.connection, given.tickets, given.credits
        kept = {*ends, *self._inherited_descriptors()}
        stdio.connect(given.stdout, given.stderr)
        segments = confinement = None
        if self._sandboxes is None:
            forks.close_inherited({*kept, tracker})
            segments = Segments(tracker)
            fork_hooks.release()
        else:
            from jido_actors._child.sandbox.confinement import Confinement

            close_all_but(kept)
            confinement = Confinement(self._sandboxes, folder, self._preloaded.descriptors)
        self._preloaded.reseed()
        WorkerMain(
            HostConnection(*ends),
            self._settings,
            self._failure,
            self._preloaded.warning_filters,
            stopped_groups=self._stopped_groups,
            segments=segments,
            confinement=confinement,
        ).serve()

    def _on_report(self, reaper: _ReaperHandle) -> None:
        try:
            report = control.receive(reaper.connection)
        except (EOFError, ConnectionError):
            self._on_reaper_gone(reaper)
            return
        child = reaper.child
        assert child is not None
        match report:
            case [control.SPAWNED, pid], descriptors:
                child.pid, child.pidfd = pid, next(iter(descriptors), None)
                threads = _other_threads() if self._settings.preload else []
                control.send(self._host, [control.SPAWNED, child.id, pid, threads], descriptors)
                if limit := self._settings.memory_limit:
                    kill = functools.partial(self._kill, reaper)
                    child.meter = Meter(pid, reaper.pid, limit, self._loop, kill)
            case [control.REFUSED, text], _:
                self._release(reaper, is_reusable=False)
                self._tell_end(child, [control.REFUSED, child.id, text])
            case [control.EXITED, code, is_clean], _:
                self._release(reaper, is_reusable=is_clean)
                self._tell_exit(child, code)

    # Ending one.

    def _kill(self, reaper: _ReaperHandle) -> None:
        if reaper.child is not None and reaper.child.pid is not None:
            with contextlib.suppress(PermissionError):
                processes.send_signal(reaper.child.pid, reaper.child.pidfd, signal.SIGKILL)
                return
        self._hang_up(reaper)  # It may have become `sudo`. Its reaper kills what it can, and does not wait.

    def _hang_up(self, reaper: _ReaperHandle) -> None:
        if reaper in self._idle:
            self._idle.remove(reaper)
        with contextlib.suppress(OSError):
            reaper.connection.shutdown(socket.SHUT_WR)

    def _release(self, reaper: _ReaperHandle, is_reusable: bool) -> None:
        def expire() -> None:
            if reaper in self._idle and reaper.idle_since == now:
                self._hang_up(reaper)

        assert reaper.child is not None
        del self._busy[reaper.child.id]
        reaper.child, reaper.idle_since = None, (now := monotonic())
        if is_reusable:
            self._idle.append(reaper)
            self._loop.call_later(_IDLE_REAPER_SECONDS, expire)
        else:
            self._hang_up(reaper)

    def _on_child_signal(self) -> None:
        self._sweep(patience=0.0)  # What is killed now is reaped at the next signal.
        for reaper in self._busy.values():
            if reaper.child is not None and reaper.child.meter is not None:
                reaper.child.meter.on_signal()

    def _on_reaper_gone(self, reaper: _ReaperHandle) -> None:
        """If it was killed, all that was below it passes to this process."""
        self._hang_up(reaper)
        self._loop.unwatch(reaper.connection.fileno())
        reaper.connection.close()
        with contextlib.suppress(ChildProcessError):  # A preloaded module's thread may have reaped it.
            os.waitpid(reaper.pid, 0)  # Its socket closes only as it exits.
        self._reapers.remove(reaper)
        if (child := reaper.child) is None:
            return
        if child.pid is not None:
            self._kill(reaper)
            processes.kill_group(child.pid)
        self._sweep(_SWEEP_SECONDS)
        self._release(reaper, is_reusable=False)
        if child.pid is None:
            self._tell_end(child, [control.REFUSED, child.id, "its parent process was killed"])
        else:
            self._tell_exit(child, None)

    def _sweep(self, patience: float) -> None:
        if self._can_sweep:
            sweep(self._spared | {reaper.pid for reaper in self._reapers}, patience)

    def _tell_exit(self, child: _Child, code: int | None) -> None:
        reason = control.MEMORY_LIMIT if child.meter is not None and child.meter.has_killed else None
        if child.sandbox is not None and child.sandbox.disk is not None and child.sandbox.disk.has_killed:
            reason = control.DISK_LIMIT
        self._tell_end(child, [control.EXITED, child.id, -signal.SIGKILL if code is None else code, reason])

    def _tell_end(self, child: _Child, message: list[object]) -> None:
        tell_host = functools.partial(control.send, self._host, message)
        if child.sandbox is None:
            tell_host()
        else:
            child.sandbox.close(then=tell_host)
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
