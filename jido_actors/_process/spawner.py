"""The host's side of a keeper and its template: it asks for processes, and hears of their ends."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import itertools
import math
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from selectors import EVENT_READ
from typing import Any, Literal

from jido_actors._loop.interrupts import Latch
from jido_actors._loop.reactor import Alarm, Loop
from jido_actors._platform import processes
from jido_actors._platform.descriptors import keep_room_above
from jido_actors._process import boot, deaths
from jido_actors._process.connection import Connection
from jido_actors._process.process import Process, ProcessLimits
from jido_actors._wire import control

_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")
START_SECONDS = 60.0  # A `sys.executable` that has not reached the keeper's first line by then never will.
_PROD_SECONDS = 0.1
_BETWEEN_PRODS = 0.04
_MOST_REPORTS = 256  # In one turn of the reactor.
_BUSY_SECONDS = 1.0
_CROWD = 128

Role = Literal["worker"]


class ChildProcess:
    """One process of a spawner's, as a `process.Control`."""

    def __init__(self, spawner: Spawner, id: int) -> None:
        self.spawner = spawner
        self.id = id
        self.pid: int | None = None
        self.pidfd: int | None = None
        self._is_closed = False  # After that, its id may be another's.

    def kill(self) -> bool:
        try:
            self._signal(signal.SIGKILL)
        except PermissionError:  # It, or the host, has changed its user.
            self.spawner.tell([control.KILL, self.id])
            return False
        return True

    def unwind(self) -> None:
        with contextlib.suppress(PermissionError):
            self._signal(processes.SPARE_SIGNAL)

    def has_ended(self) -> bool:
        return self._is_closed or (self.pid is not None and processes.has_ended(self.pid, self.pidfd))

    def is_template_busy(self) -> bool:
        return self.spawner.is_busy()

    def prod(self) -> None:
        self.spawner.prod()

    def abandon(self) -> None:
        self.spawner.abandon(self.id)

    def close(self) -> None:
        pidfd, self.pidfd, self._is_closed = self.pidfd, None, True
        if pidfd is not None:
            os.close(pidfd)

    def _signal(self, number: int) -> None:
        if self.pid is not None and not self._is_closed:
            processes.send_signal(self.pid, self.pidfd, number)


class Spawner:
    """Making one starts a keeper, and may raise `OSError` or `JidoError`.

    `on_spent` is told when this spawner should get no more requests.
    """

    def __init__(
        self,
        loop: Loop,
        settings: control.Settings,
        environment: Mapping[bytes, bytes],
        output: list[int],
        on_spent: Callable[[Spawner], object],
    ) -> None:
        self.gone = Latch()  # Set when the keeper and all below it are dead.
        self.lost_threads: list[str] = []  # Those that `preload` left in the template. No fork has them.
        self._loop = loop
        self._max_message_size = settings.max_message_size
        self._on_spent = on_spent
        self._children: dict[int, tuple[ChildProcess, Process]] = {}
        self._ids = itertools.count()
        self._is_retired = False
        self._last_exit = self._last_prod = -math.inf
        self._has_killed_keeper = False
        self._prod_alarm: Alarm | None = None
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
            control.send(self._control, [control.SETTINGS, dataclasses.asdict(settings)])
            self._scratch = "" if settings.sandbox is None else _new_scratch(undo)
            command = boot.command(settings, their_control.fileno(), their_lifeline.fileno(), self._scratch)
            ends = their_control.fileno(), their_lifeline.fileno()
            self._keeper = _start_keeper(command, ends, self._scratch, environment, output)
            undo.pop_all()
        self._start_alarm = loop.call_at(loop.now() + START_SECONDS, self._kill_if_silent)
        loop.watch(self._control.fileno(), EVENT_READ, self._on_readable)

    def spawn(self, role: Role, output: list[int], limits: ProcessLimits) -> tuple[ChildProcess, Process]:
        """A process that is starting. Give it a listener at once. Raises `OSError`."""
        connection, child = Connection(self._max_message_size), ChildProcess(self, next(self._ids))
        keep_room_above(connection.fileno)
        try:
            message = [control.SPAWN, child.id, role, control.for_templates]
            with contextlib.suppress(ConnectionError):  # The template is dead, and `_on_gone` will say so.
                control.send(self._control, message, [*connection.childs_ends(), *output])
        except OSError:
            connection.close()
            raise
        self._children[child.id] = child, Process(self._loop, connection, child, limits)
        self._prod_later()
        return self._children[child.id]

    def tell(self, message: list[Any]) -> None:
        """For a message that may be lost, if the template is dead or far behind."""
        with contextlib.suppress(OSError):
            control.send(self._control, message)

    def is_busy(self) -> bool:
        """When a thousand actors end at once, even the first report may come seconds late."""
        return len(self._children) > _CROWD or self._loop.now() < self._last_exit + _BUSY_SECONDS

    def prod(self) -> None:
        """Somebody may have stopped the keeper or the template, and every kill and start waits for those."""
        # The group has a reaper for each child. If each of a thousand that are dying had it signalled for
        # itself, the reactor would do little else.
        if self._loop.now() >= self._last_prod + _BETWEEN_PRODS:
            self._wake_group()
            self._last_prod = self._loop.now()

    def _wake_group(self) -> None:
        if self._control.fileno() >= 0:  # Afterwards, the group's id may be another's.
            with contextlib.suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGCONT)

    def abandon(self, id: int) -> None:
        """The template has not reported that child's end, so it gets no more requests."""
        self._children.pop(id)[0].close()
        self._on_spent(self)

    def retire(self) -> None:
        """End once the last child has."""
        self._is_retired = True
        if not self._children:
            self.destroy()

    def destroy(self) -> None:
        """Kill everything now. Any thread may call this."""
        self._kill_if_silent()
        for connection in (self._control, self._lifeline):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        self._wake_group()

    def after_fork(self) -> None:
        """In a fork of the host: close its copies of the descriptors."""
        self._control.close()
        self._lifeline.close()
        for child, process in self._children.values():
            child.close()
            process.connection.close()
        self._keeper.returncode = 0  # It is not this process's child, to wait for or to warn about.

    def _prod_later(self) -> None:
        def look() -> None:
            self._prod_alarm = None
            if any(child.pid is None for child, _ in self._children.values()):
                self.prod()
                self._prod_later()

        self._prod_alarm = self._prod_alarm or self._loop.call_at(self._loop.now() + _PROD_SECONDS, look)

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
            processes.kill_group(self._keeper.pid)

    def _on_readable(self, _: int) -> None:
        """In a crowd, a turn of the reactor is slow, since each dying child has its alarm."""
        for _ in range(_MOST_REPORTS if len(self._children) > _CROWD else 1):
            if not self._read_report():
                return

    def _read_report(self) -> bool:
        try:
            message, descriptors = control.receive(self._control)
        except BlockingIOError:
            return False
        except (EOFError, OSError):
            self._on_gone()
            return False
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if message == [control.ORPHANED]:
            self._on_spent(self)
        elif message[1] in self._children:
            self._on_report(message, descriptors)
        else:  # It is about a child that has been abandoned.
            self.tell([control.KILL, message[1]])
            for descriptor in descriptors:
                os.close(descriptor)
        if self._is_retired:
            self.retire()
        return True

    def _on_report(self, message: list[Any], descriptors: list[int]) -> None:
        child, process = self._children[message[1]]
        match message:
            case [control.SPAWNED, _, pid, threads]:
                child.pid, child.pidfd, self.lost_threads = pid, next(iter(descriptors), None), threads
                process.on_spawned()
            case [control.REFUSED, id, reason]:
                del self._children[id]
                process.on_refused(deaths.no_resources(reason))
            case [control.EXITED, id, code, reason]:
                del self._children[id]
                self._last_exit = self._loop.now()
                child.close()
                process.on_exit(code, reason)

    def _on_gone(self) -> None:
        """The keeper closes the socket as it exits, after everything below it is dead."""
        self._loop.watch(self._control.fileno(), 0, self._on_readable)
        self._start_alarm.cancel()
        has_run = self._has_keeper_run()
        self._control.close()
        self._lifeline.close()
        if not has_run:
            self._keeper.kill()  # A program that has closed the socket may go on running.
        code = self._keeper.wait()
        with contextlib.suppress(OSError):  # It is still there only if the keeper could not start.
            os.rmdir(self._scratch)
        self._on_spent(self)
        while self._children:
            _, (child, process) = self._children.popitem()
            child.close()
            if has_run:
                process.on_exit(None, None)
            else:
                process.on_refused(deaths.keeper_never_ran(code, self._has_killed_keeper))
        self.gone.set()


def _start_keeper(
    command: list[str],
    ends: tuple[int, int],
    scratch: str,
    environment: Mapping[bytes, bytes],
    output: list[int],
) -> subprocess.Popen[bytes]:
    # Clearing it later would not do: a process keeps its first environment in its memory.
    needed = {name: text for name in map(os.fsencode, _NEEDED_TO_START) if (text := os.getenvb(name))}
    environment = {**needed, **environment}
    try:
        return subprocess.Popen(
            command,
            cwd=scratch or None,
            env=environment,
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


def _new_scratch(undo: contextlib.ExitStack) -> str:
    """It holds a sandbox's temporary directories. The keeper removes it, since the host may be killed."""
    import tempfile

    scratch = os.path.realpath(tempfile.mkdtemp(prefix="jido-sandbox-"))
    undo.callback(os.rmdir, scratch)
    return scratch
