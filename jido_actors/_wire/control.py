"""The messages between the host and the template. Each follows its length, and may carry descriptors.

host to template    SETTINGS fields          first, and once
                    SPAWN id role modules    with the worker's socket, tickets, credits, stdout and stderr
                    KILL id                  for a worker that the host may not signal itself
                    BUSY id flag             with a memory limit: whether the worker has work
template to host    SPAWNED id pid threads   with a pidfd, if the system has them; the threads are those of
                                             `preload` that a fork lacks, by name
                    REFUSED id text          the fork failed
                    EXITED id code reason    sent once the worker's descendants are dead too
                    ORPHANED                 the keeper is dead
"""

from __future__ import annotations

import array
import errno
import os
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypedDict

import msgpack

from jido_actors._platform import sockets

SETTINGS: Final = "settings"
SPAWN: Final = "spawn"
KILL: Final = "kill"
BUSY: Final = "busy"
SPAWNED: Final = "spawned"
REFUSED: Final = "refused"
EXITED: Final = "exited"
ORPHANED: Final = "orphaned"

WORKER: Final = "worker"  # A role.
# Reasons for an exit.
MEMORY_LIMIT: Final = "memory_limit"
DISK_LIMIT: Final = "disk_limit"

_LENGTH = struct.Struct("I")
_BUFFER_BYTES = 256 * 1024  # The settings wait in it until the template has started.
_MOST_DESCRIPTORS = 5


# What the floors above want done in a worker that has just shut itself in.
once_sandboxed: list[Callable[[], object]] = []
# Modules of theirs that the host has loaded. A template imports them, so that no worker has to.
for_templates: list[str] = []


class SandboxSettings(TypedDict):
    read: list[str]
    write: list[str]
    network: bool
    private: str  # The host's directory.
    disk_limit: int  # Bytes in a worker's own directory.


@dataclass(frozen=True)
class Settings:
    """What the template and its workers need to know of their supervisor's options."""

    name: str
    preload: list[str]
    max_message_size: int
    memory_limit: int | None = None
    grace: float = 0.0
    is_single_use: bool = False
    sandbox: SandboxSettings | None = None
    pickles_results: bool = False
    max_workers: int = 1


def pair() -> tuple[socket.socket, socket.socket]:
    return sockets.pair(_BUFFER_BYTES)


def send(connection: socket.socket, message: list[Any], descriptors: list[int] | None = None) -> None:
    """One write, so that threads need no lock. A full socket that does not block raises `OSError`."""
    body = msgpack.packb(message, unicode_errors="surrogateescape")
    packet = _LENGTH.pack(len(body)) + body
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    if connection.sendmsg([packet], rights, sockets.NO_SIGPIPE) < len(packet):
        connection.shutdown(socket.SHUT_WR)  # Whatever followed half a message would be misread.
        raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))


def receive(connection: socket.socket) -> tuple[list[Any], list[int]]:
    """The descriptors are missing if this process had no room for them."""
    header, descriptors, _, _ = socket.recv_fds(connection, _LENGTH.size, _MOST_DESCRIPTORS)
    if len(header) < _LENGTH.size:
        raise EOFError
    (length,) = _LENGTH.unpack(header)
    body = connection.recv(length, socket.MSG_WAITALL)  # It came in the same write.
    if len(body) < length:
        raise EOFError
    return msgpack.unpackb(body, unicode_errors="surrogateescape"), descriptors
