"""The host's side of a keeper and its template. It lives on the reactor."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable
from selectors import EVENT_READ
from typing import Any, Protocol

from jido_actors._actors.reactor import reactor
from jido_actors._supervisor import boot
from jido_actors._supervisor.options import Options
from jido_actors._wire.ambient import current_directory
from jido_actors._worker import control

_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")


class Child(Protocol):
    def on_spawned(self, pid: int, pidfd: int | None) -> None: ...
    def on_refused(self, reason: str) -> None: ...
    def on_exit(self, code: int | None, reason: str | None) -> None:
        """The worker and its descendants are dead. The code is `None` if the template died too."""


class Nursery:
    """`on_spent` is told when it should get no more workers."""

    def __init__(self, options: Options, output: list[int], on_spent: Callable[[Nursery], object]) -> None:
        self._on_spent = on_spent
        self._children: dict[int, Child] = {}
        self._ids_of: weakref.WeakKeyDictionary[Child, int] = weakref.WeakKeyDictionary()
        self._ids = itertools.count()
        self._is_retired = False
        self.gone = threading.Event()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as undo:
            undo.callback(self._control.close)
            control.send(self._control, [control.SETTINGS, dataclasses.asdict(_settings(options))])
            is_sandboxed = options.sandbox is not None
            scratch = self._scratch = _new_scratch(undo) if is_sandboxed else ""
            self._keeper = subprocess.Popen(
                boot.command(options, theirs.fileno(), scratch),
                cwd=scratch or None,
                env=_clean_environment(options),
                stdin=subprocess.DEVNULL,
                stdout=output[0],
                stderr=output[1],
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # A terminal's Ctrl-C is for the host alone.
            )
            undo.pop_all()
        self._control.setblocking(False)
        reactor.watch(self._control, 0, EVENT_READ, self._on_readable)

    def spawn(self, child: Child, descriptors: list[int]) -> None:
        worker_id = next(self._ids)
        with contextlib.suppress(ConnectionError):  # The template is dead, and `_on_gone` will say so.
            control.send(self._control, [control.SPAWN, worker_id, control.for_templates], descriptors)
        self._children[worker_id], self._ids_of[child] = child, worker_id

    def set_busy(self, child: Child, is_busy: bool) -> None:
        """Whether its memory is to be watched closely. Any thread may call this."""
        worker_id = self._ids_of.get(child)
        try:
            control.send(self._control, [control.BUSY, worker_id, is_busy])
        except OSError:  # The template is dead, or far behind. Then the worker's processor time wakes it.
            return

    def retire(self) -> None:
        """End once the last worker has."""
        self._is_retired = True
        if not self._children:
            self.destroy()

    def destroy(self) -> None:
        """Kill everything now. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def after_fork(self) -> None:
        self._control.close()
        self._keeper.returncode = 0  # It is not this process's child, to wait for or to warn about.

    def _on_readable(self, _: int) -> None:
        try:
            message, descriptors = control.receive(self._control)
        except BlockingIOError:
            return
        except (EOFError, OSError):
            self._on_gone()
            return
        self._on_message(message, descriptors)
        if self._is_retired:
            self.retire()

    def _on_message(self, message: list[Any], descriptors: list[int]) -> None:
        match message:
            case [control.SPAWNED, worker_id, pid]:
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                self._children[worker_id].on_spawned(pid, descriptors[0] if descriptors else None)
            case [control.REFUSED, worker_id, reason]:
                self._children.pop(worker_id).on_refused(reason)
            case [control.EXITED, worker_id, code, reason]:
                self._children.pop(worker_id).on_exit(code, reason)
            case [control.ORPHANED]:
                self._on_spent(self)

    def _on_gone(self) -> None:
        """The keeper closes the socket as it exits, after everything below it is dead."""
        reactor.watch(self._control, EVENT_READ, 0, self._on_readable)
        self._control.close()
        self._keeper.wait()
        with contextlib.suppress(OSError):  # It is still there only if the keeper could not start.
            os.rmdir(self._scratch)
        self._on_spent(self)
        while self._children:
            self._children.popitem()[1].on_exit(None, None)
        self.gone.set()


def _settings(options: Options) -> control.Settings:
    walls: control.SandboxSettings | None = None
    if (sandbox := options.sandbox) is not None:
        read, write = list(sandbox.read), list(sandbox.write)
        walls = {"read": read, "write": write, "network": sandbox.network, "private": current_directory()}
    limits = options.max_message_size, options.memory_limit, options.grace
    return control.Settings(options.preload, *limits, options.max_calls_per_worker == 1, walls)


def _new_scratch(undo: contextlib.ExitStack) -> str:
    """It holds a sandbox's temporary directories. The keeper removes it, since the host may be killed."""
    import tempfile

    scratch = os.path.realpath(tempfile.mkdtemp(prefix="jido-sandbox-"))
    undo.callback(os.rmdir, scratch)
    return scratch


def _clean_environment(options: Options) -> dict[str, str] | None:
    """Clearing it later would not do: a process keeps its first environment in its memory."""
    if options.sandbox is None:
        return None
    return {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ} | {
        **options.sandbox.env
    }
