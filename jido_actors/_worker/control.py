"""The messages between the host and the template. Each is one packet, and may carry descriptors.

host to template    SETTINGS fields          first, and once
                    SPAWN id modules         with the worker's socket, tickets, stdout and stderr
                    BUSY id flag             with a memory limit: whether the worker has work
template to host    SPAWNED id pid           with a pidfd
                    REFUSED id text          the fork failed
                    EXITED id code reason    sent once the worker's descendants are dead too
                    ORPHANED                 the keeper is dead
"""

from __future__ import annotations

import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypedDict

import msgpack

SETTINGS: Final = "settings"
SPAWN: Final = "spawn"
BUSY: Final = "busy"
SPAWNED: Final = "spawned"
REFUSED: Final = "refused"
EXITED: Final = "exited"
ORPHANED: Final = "orphaned"

MEMORY_LIMIT: Final = "memory_limit"  # A reason for an exit.

_LARGEST = 64 * 1024
_MOST_DESCRIPTORS = 4


# What the floors above want done in a worker that has just shut itself in.
once_sandboxed: list[Callable[[], object]] = []
# Modules of theirs that the host has loaded. A template imports them, so that no worker has to.
for_templates: list[str] = []


class SandboxSettings(TypedDict):
    read: list[str]
    write: list[str]
    network: bool
    private: str  # The host's directory.


@dataclass(frozen=True)
class Settings:
    """What the template and its workers need to know of their supervisor's options."""

    preload: list[str]
    max_message_size: int
    memory_limit: int | None = None
    grace: float = 0.0
    is_single_use: bool = False
    sandbox: SandboxSettings | None = None


def send(connection: socket.socket, message: list[Any], descriptors: list[int] | None = None) -> None:
    packet = msgpack.packb(message, unicode_errors="surrogateescape")
    if descriptors:
        socket.send_fds(connection, [packet], descriptors)
    else:
        connection.send(packet)


def receive(connection: socket.socket) -> tuple[list[Any], list[int]]:
    """The descriptors are missing if this process had no room for them."""
    packet, descriptors, _, _ = socket.recv_fds(connection, _LARGEST, _MOST_DESCRIPTORS)
    if not packet:
        raise EOFError
    return msgpack.unpackb(packet, unicode_errors="surrogateescape"), descriptors
