"""The messages between the host and the template. Each is one packet, and may carry descriptors.

host to template    SETTINGS fields          first, and once
                    SPAWN id                 with the worker's socket, tickets, stdout and stderr
template to host    SPAWNED id pid           with a pidfd
                    REFUSED id text          the fork failed
                    EXITED id code reason    sent once the worker's descendants are dead too
                    ORPHANED                 the keeper is dead
"""

from __future__ import annotations

import socket
from dataclasses import dataclass
from typing import Any, Final

import msgpack

SETTINGS: Final = "settings"
SPAWN: Final = "spawn"
SPAWNED: Final = "spawned"
REFUSED: Final = "refused"
EXITED: Final = "exited"
ORPHANED: Final = "orphaned"

_LARGEST = 64 * 1024
_MOST_DESCRIPTORS = 4


@dataclass(frozen=True)
class Settings:
    """What the template and its workers need to know of their supervisor's options."""

    preload: list[str]
    max_message_size: int


def send(connection: socket.socket, message: list[Any], descriptors: list[int] | None = None) -> None:
    packet = msgpack.packb(message)
    if descriptors:
        socket.send_fds(connection, [packet], descriptors)
    else:
        connection.send(packet)


def receive(connection: socket.socket) -> tuple[list[Any], list[int]]:
    """The descriptors are missing if this process had no room for them."""
    packet, descriptors, _, _ = socket.recv_fds(connection, _LARGEST, _MOST_DESCRIPTORS)
    if not packet:
        raise EOFError
    return msgpack.unpackb(packet), descriptors
