"""The template's part in a sandbox: what it prepares for each worker, does for it, and clears up after it."""

from __future__ import annotations

import contextlib
import itertools
import os
import resource
import socket
from collections.abc import Callable, Iterator
from time import monotonic

from jido_actors._child import scratch
from jido_actors._child.loop import PollLoop
from jido_actors._child.sandbox.broker import Broker
from jido_actors._child.sandbox.disk import DiskMeter
from jido_actors._child.sandbox.relay import Relay
from jido_actors._sandbox import files, kernel, syscalls
from jido_actors._sandbox.packages import Packages, loaded_packages
from jido_actors._wire.control import SandboxSettings

_SLICE = 0.002  # How long the template removes files before it looks at its other work.
_REMOVAL_PATIENCE = 0.25  # After this, a call ends although its files are still being removed.


class SandboxFactory:
    """What all the sandboxes of one template have in common."""

    def __init__(self, settings: SandboxSettings, root: str, loop: PollLoop) -> None:
        """Takes the template's own privileges away. Raises `OSError` if the kernel cannot enforce all."""
        self.abi = kernel.landlock_abi()
        self.loop = loop
        self._folders = (f"{root}/{number}" for number in itertools.count())
        self._sandboxes: dict[str, WorkerSandbox] = {}
        self.readable, self.writable = settings["read"], settings["write"]
        self.disk_limit = settings["disk_limit"]
        self.loaded = loaded_packages()
        standing = files.standing_paths(settings["network"], self.writable)
        self.rules = [*map(files.readable, standing), files.writable(os.devnull)]
        self.open_already = [*standing, *self.writable]
        # Each call looks through these anew, since a dot-file may have been added.
        code = map(os.path.realpath, Packages(self.loaded, settings["private"]).paths)
        self.preloaded_code = [path for path in code if not files.is_within(path, self.open_already)]
        self.filter = syscalls.WorkerFilter(settings["network"], self.abi)
        # Each worker sends its filter's listener by this, and closes it before it runs any code of others.
        self._listeners, self.listener_sender = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        loop.watch(self._listeners.fileno(), self._on_listener)
        lower_limit(resource.RLIMIT_CORE, 0)
        syscalls.restrict_template()

    def create(self, stdout: int, stderr: int, after_fork: contextlib.ExitStack) -> WorkerSandbox:
        folder = next(self._folders)
        sandbox = self._sandboxes[folder] = WorkerSandbox(self, folder, stdout, stderr, after_fork)
        return sandbox

    def forget(self, folder: str) -> None:
        del self._sandboxes[folder]

    def _on_listener(self) -> None:
        folder, descriptors, _, _ = socket.recv_fds(self._listeners, 4096, 1)
        sandbox = self._sandboxes.get(os.fsdecode(folder))
        for listener in descriptors:  # Without one, each call that is referred fails.
            if sandbox is None:
                os.close(listener)
            else:
                sandbox.broker = Broker(listener, sandbox.reaper, [sandbox.folder, *self.writable], self.loop)


class WorkerSandbox:
    """What the template holds for one worker: its directory, its output and its broker."""

    def __init__(
        self, factory: SandboxFactory, folder: str, stdout: int, stderr: int, after_fork: contextlib.ExitStack
    ) -> None:
        self.factory = factory
        self.folder = folder
        self.reaper = 0  # The pid of the worker's parent, once that has been chosen.
        self.broker: Broker | None = None
        self.disk: DiskMeter | None = None
        sinks = [stdout] if os.path.sameopenfile(stdout, stderr) else [stdout, stderr]
        self._relays = [Relay(sink, factory.loop, after_fork) for sink in sinks]
        self.output = self._relays[0].inlet, self._relays[-1].inlet
        os.mkdir(folder, 0o700)

    def watch_disk(self, kill: Callable[[], object]) -> None:
        self.disk = DiskMeter(self.folder, self.reaper, self.factory.disk_limit, self.factory.loop, kill)

    def close(self, then: Callable[[], object]) -> None:
        """Once the worker and its descendants are dead."""
        self.factory.forget(self.folder)
        if self.broker is not None:
            self.broker.close()
        if self.disk is not None:
            self.disk.close()
        for relay in self._relays:
            relay.pump()
        try:
            os.rmdir(self.folder)
        except OSError:
            self._remove(scratch.removal(self.folder), then, monotonic() + _REMOVAL_PATIENCE)
        else:
            then()

    def _remove(self, steps: Iterator[None], then: Callable[[], object] | None, latest: float) -> None:
        until = monotonic() + _SLICE
        is_done = all(monotonic() < until for _ in steps)
        if then is not None and (is_done or until > latest):
            then()
            then = None
        if not is_done:
            self.factory.loop.call_later(0.0, lambda: self._remove(steps, then, latest))


def lower_limit(kind: int, most: int) -> None:
    soft, _ = resource.getrlimit(kind)
    least = most if soft == resource.RLIM_INFINITY else min(soft, most)
    resource.setrlimit(kind, (least, least))
