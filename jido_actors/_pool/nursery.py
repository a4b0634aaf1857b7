"""The host's side of a keeper and its template. It lives on the reactor."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import itertools
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable
from selectors import EVENT_READ
from time import monotonic
from typing import Any, Protocol

from jido_actors._loop.reactor import reactor
from jido_actors._platform.processes import kill_group
from jido_actors._pool import boot, deaths
from jido_actors._pool.options import Options
from jido_actors._wire import control
from jido_actors._wire.directory import current_directory
from jido_actors.errors import JidoError

_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")
START_SECONDS = 60.0  # A `sys.executable` that has not reached the keeper's first line by then never will.


class Child(Protocol):
    def on_spawned(self, pid: int, pidfd: int | None) -> None: ...
    def on_refused(self, error: JidoError) -> None: ...
    def on_exit(self, code: int | None, reason: str | None) -> None:
        """The worker and its descendants are dead. The code is `None` if the template died too."""


class Nursery:
    """`on_spent` is told when it should get no more workers. Making one raises `OSError` or `JidoError`."""

    def __init__(self, options: Options, output: list[int], on_spent: Callable[[Nursery], object]) -> None:
        self._on_spent = on_spent
        self._children: dict[int, Child] = {}
        self._ids_of: weakref.WeakKeyDictionary[Child, int] = weakref.WeakKeyDictionary()
        # Workers' sockets, until the template has them: macOS can destroy one that is open only in transit.
        self._in_transit: dict[int, socket.socket] = {}
        self._ids = itertools.count()
        self._is_retired = False
        self.gone = threading.Event()
        with contextlib.ExitStack() as keepers, contextlib.ExitStack() as undo:
            self._control, their_control = control.pair()
            undo.enter_context(self._control)
            keepers.enter_context(their_control)
            # The template reads the first socket. This one reaches the keeper even if the template is stuck.
            self._lifeline, their_lifeline = socket.socketpair()
            undo.enter_context(self._lifeline)
            keepers.enter_context(their_lifeline)
            self._control.setblocking(False)
            self._lifeline.setblocking(False)
            control.send(self._control, [control.SETTINGS, dataclasses.asdict(_settings(options))])
            self._scratch = "" if options.sandbox is None else _new_scratch(undo)
            ends = their_control.fileno(), their_lifeline.fileno()
            self._keeper = _start_keeper(options, ends, self._scratch, output)
            undo.pop_all()
        self._has_killed_keeper = False
        self._start_alarm = reactor.call_at(monotonic() + START_SECONDS, self._kill_if_silent)
        reactor.watch(self._control, 0, EVENT_READ, self._on_readable)

    def spawn(self, child: Child, connection: socket.socket, descriptors: list[int]) -> None:
        """Unless this raises, the nursery closes `connection`, which is the worker's end of its socket."""
        worker_id = next(self._ids)
        message = [control.SPAWN, worker_id, control.WORKER, control.for_templates]
        with contextlib.suppress(ConnectionError):  # The template is dead, and `_on_gone` will say so.
            control.send(self._control, message, [connection.fileno(), *descriptors])
        self._children[worker_id], self._ids_of[child] = child, worker_id
        self._in_transit[worker_id] = connection

    def set_busy(self, child: Child, is_busy: bool) -> None:
        """Whether its memory is to be watched closely. Any thread may call this."""
        worker_id = self._ids_of.get(child)
        try:
            control.send(self._control, [control.BUSY, worker_id, is_busy])
        except OSError:  # The template is dead, or far behind. Then the worker's processor time wakes it.
            return

    def kill(self, child: Child) -> None:
        with contextlib.suppress(OSError):
            control.send(self._control, [control.KILL, self._ids_of.get(child)])

    def retire(self) -> None:
        """End once the last worker has."""
        self._is_retired = True
        if not self._children:
            self.destroy()

    def destroy(self) -> None:
        """Kill everything now. Any thread may call this."""
        self._kill_if_silent()
        for connection in (self._control, self._lifeline):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)

    def after_fork(self) -> None:
        self._close_sockets()
        self._keeper.returncode = 0  # It is not this process's child, to wait for or to warn about.

    def _has_keeper_run(self) -> bool:
        """It writes one byte before it starts anything. That is never read off, so any thread can look."""
        try:
            return bool(self._lifeline.recv(1, socket.MSG_PEEK))
        except OSError:
            return False

    def _kill_if_silent(self) -> None:
        """A program that is no keeper pays no heed to the lifeline."""
        if not self._has_keeper_run() and self._keeper.poll() is None:
            self._has_killed_keeper = True
            kill_group(self._keeper.pid)

    def _close_sockets(self) -> None:
        for connection in (self._control, self._lifeline, *self._in_transit.values()):
            connection.close()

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
            case [control.SPAWNED, worker_id, pid, _]:
                self._in_transit.pop(worker_id).close()
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                self._children[worker_id].on_spawned(pid, descriptors[0] if descriptors else None)
            case [control.REFUSED, worker_id, reason]:
                self._in_transit.pop(worker_id).close()
                self._children.pop(worker_id).on_refused(deaths.no_resources(reason))
            case [control.EXITED, worker_id, code, reason]:
                self._children.pop(worker_id).on_exit(code, reason)
            case [control.ORPHANED]:
                self._on_spent(self)

    def _on_gone(self) -> None:
        """The keeper closes the socket as it exits, after everything below it is dead."""
        reactor.watch(self._control, EVENT_READ, 0, self._on_readable)
        reactor.cancel(self._start_alarm)
        has_run = self._has_keeper_run()
        self._close_sockets()
        if not has_run:
            self._keeper.kill()  # A program that has closed the socket may go on running.
        code = self._keeper.wait()
        with contextlib.suppress(OSError):  # It is still there only if the keeper could not start.
            os.rmdir(self._scratch)
        self._on_spent(self)
        while self._children:
            _, child = self._children.popitem()
            if has_run:
                child.on_exit(None, None)
            else:
                child.on_refused(deaths.keeper_never_ran(code, self._has_killed_keeper))
        self.gone.set()


def _start_keeper(
    options: Options, ends: tuple[int, int], scratch: str, output: list[int]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            boot.command(options, *ends, scratch),
            cwd=scratch or None,
            env=_clean_environment(options),
            stdin=subprocess.DEVNULL,
            stdout=output[0],
            stderr=output[1],
            pass_fds=ends,
            start_new_session=True,  # A terminal's Ctrl-C is for the host alone.
        )
    except OSError as failure:
        if failure.errno == errno.ENOEXEC:
            raise deaths.no_interpreter("is not a program") from failure
        raise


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
