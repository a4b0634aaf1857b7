"""The clean, single-threaded process that workers are forked from. It reaps them and reports their ends."""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import select
import signal
import socket
import sys
from multiprocessing.process import BaseProcess

from jido_actors._action.action import Action
from jido_actors._action.context import Context
from jido_actors._worker import control, linux, signals, stdio
from jido_actors._worker.sweep import kill_group, sweep
from jido_actors._worker.worker import Worker, start_failure
from jido_actors.errors import JidoError


class Template:
    def __init__(self, connection: socket.socket, host: int | None, keeper_alive: int) -> None:
        self._control = connection
        self._host = host
        self._keeper_alive = keeper_alive
        self._workers: dict[int, BaseProcess] = {}
        self._context = multiprocessing.get_context("fork")
        linux.adopt_orphans()
        stdio.write_lines_at_once()
        _warm_up()
        self._settings = control.Settings(**control.receive(connection)[0][1])
        ours = linux.open_descriptors()
        self._failure = _preload(self._settings.preload)
        # What the preloaded modules opened or started is theirs to keep.
        self._inherited = {0, 1, 2} | (linux.open_descriptors() - ours)
        self._spared = set(linux.children(os.getpid()))
        signals.leave_to_host()
        stdio.release()
        gc.freeze()  # Or each worker's collector would write to, and so copy, every page.

    def serve(self) -> None:
        """Returns when the host has gone."""
        child_ended, ringer = os.pipe()
        os.set_blocking(ringer, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
        watch = select.poll()
        for descriptor in (self._control, child_ended, self._keeper_alive, self._host):
            if descriptor is not None:
                watch.register(descriptor, select.POLLIN)
        while self._host not in (ready := dict(watch.poll())):
            if child_ended in ready:  # First: a caller is waiting for this report.
                os.read(child_ended, 4096)
                self._reap()
            elif self._keeper_alive in ready:
                watch.unregister(self._keeper_alive)
                control.send(self._control, [control.ORPHANED])
            else:
                (_, worker_id), descriptors = control.receive(self._control)
                self._spawn(worker_id, descriptors)

    def _spawn(self, worker_id: int, descriptors: list[int]) -> None:
        with contextlib.ExitStack() as cleanup:
            for descriptor in descriptors:
                cleanup.callback(os.close, descriptor)
            try:
                if len(descriptors) < 4:
                    raise OSError("too many open files")
                process = self._context.Process(
                    target=self._become_worker, args=descriptors, name="jido-worker"
                )
                process.start()
            except OSError as failure:
                control.send(self._control, [control.REFUSED, worker_id, str(failure)])
                return
        self._workers[worker_id] = process
        assert process.pid is not None
        pidfd = linux.open_process(process.pid)
        control.send(self._control, [control.SPAWNED, worker_id, process.pid], [pidfd] if pidfd else None)
        if pidfd is not None:
            os.close(pidfd)

    def _become_worker(self, connection: int, tickets: int, stdout: int, stderr: int) -> None:
        linux.die_with_parent()
        linux.adopt_orphans()
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        stdio.connect(stdout, stderr)
        _close_all_but(self._inherited | {connection, tickets, sys.stdin.fileno()})
        Worker(connection, tickets, self._settings, self._failure).serve()

    def _reap(self) -> None:
        ended = {key: process for key, process in self._workers.items() if process.exitcode is not None}
        for worker_id, process in ended.items():
            del self._workers[worker_id]
            kill_group(process.pid or 0)
        sweep(self._spared | {process.pid for process in self._workers.values()})
        for worker_id, process in ended.items():
            control.send(self._control, [control.EXITED, worker_id, process.exitcode, None])
            process.close()


def _warm_up() -> None:
    """Do once what each worker would otherwise do in its first call."""

    def sample(number: int, text: str = "") -> list[int]:
        return [number]

    action = Action(sample)
    action.check_output(action.perform({"number": 1}, Context()))
    importlib.import_module("multiprocessing.popen_fork")


def _preload(names: list[str]) -> JidoError | None:
    for name in names:
        try:
            importlib.import_module(name)
        except BaseException as failure:
            return start_failure(f"preload of {name!r}", failure)
    return None


def _close_all_but(kept: set[int]) -> None:
    start = 0
    for descriptor in sorted(kept):
        if start < descriptor:
            os.closerange(start, descriptor)
        start = descriptor + 1
    os.closerange(start, os.sysconf("SC_OPEN_MAX"))
