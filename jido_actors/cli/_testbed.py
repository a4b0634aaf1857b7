"""What one of the doctor's checks works with: a temporary folder, and a socket that shows who is alive.

A process under test connects and waits. Its death closes the connection. If it has survived, it exits when
the doctor closes that, so nothing is left behind and nothing is killed by an id that may be stale.
"""

from __future__ import annotations

import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jido_actors as jido

LONGEST_WAIT = 30.0  # For what should happen. Only a broken machine takes this long.
_DYING_SECONDS = 3.0
_HOST = (
    "import sys; _, name, port, folder, *sys.path[:] = sys.argv; "
    "from jido_actors.cli import _trials; getattr(_trials, name)(int(port), folder)"
)


class Testbed(contextlib.ExitStack):
    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="jido-doctor-")))
            self._listener = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.enter_context(undo.pop_all())
        self._listener.settimeout(LONGEST_WAIT)
        self.port: int = self._listener.getsockname()[1]
        return self

    def supervise(self, **options: Any) -> None:
        """Make a supervisor with those options the default. Raises `JidoError` if no worker starts."""
        supervisor = self.enter_context(jido.Supervisor(call_timeout=LONGEST_WAIT, **options))
        self.enter_context(supervisor.as_default())
        jido.run("jido_actors.cli._trials:process_id", timeout=LONGEST_WAIT).unwrap()

    def start_host(self, main: Callable[[int, str], object]) -> subprocess.Popen[bytes]:
        """Another application, which runs a function of `_trials` with the port and the folder."""
        command = [sys.executable, "-c", _HOST, main.__name__, str(self.port), str(self.folder), *sys.path]
        quiet = subprocess.DEVNULL
        host = self.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
        self.callback(host.kill)
        return host

    def arrival(self) -> socket.socket:
        """The connection of the next process that calls `_trials.wait`."""
        return self.enter_context(self._listener.accept()[0])


def dies(process: socket.socket) -> bool:
    process.settimeout(_DYING_SECONDS)
    try:
        return not process.recv(1)
    except OSError as fault:
        return isinstance(fault, ConnectionError)
