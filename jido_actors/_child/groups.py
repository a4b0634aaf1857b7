"""How a keeper that cannot adopt orphans still finds the workers of a template that has died.

Each worker leads a process group. It sends the keeper its id before it does anything else, and the template
sends the negative of that once the group is dead.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct

from jido_actors._child.sweep import kill_worker

_ENTRY = struct.Struct("i")


def enrol(keeper: socket.socket, template_pid: int) -> None:
    """In a new worker. It exits if the template is dead, since the keeper may have read its last entry."""
    _send(keeper, os.getpid())
    if os.getppid() != template_pid:
        os._exit(1)


def strike_off(keeper: socket.socket, pid: int) -> None:
    _send(keeper, -pid)


def _send(keeper: socket.socket, entry: int) -> None:
    with contextlib.suppress(ConnectionError):  # The keeper is dead.
        keeper.sendall(_ENTRY.pack(entry))


class GroupBook:
    """The keeper's list of living workers."""

    def __init__(self, template: socket.socket) -> None:
        template.setblocking(False)
        self._template = template
        self._leaders: set[int] = set()

    def read(self) -> None:
        """Raises `EOFError` when the template has gone."""
        with contextlib.suppress(BlockingIOError):
            while entries := self._template.recv(1024 * _ENTRY.size):
                for (entry,) in _ENTRY.iter_unpack(entries):
                    if entry > 0:
                        self._leaders.add(entry)
                    else:
                        self._leaders.discard(-entry)
            raise EOFError

    def kill_all(self) -> None:
        """Once the template is dead."""
        with contextlib.suppress(EOFError):
            self.read()
        for leader in self._leaders:
            kill_worker(leader)
