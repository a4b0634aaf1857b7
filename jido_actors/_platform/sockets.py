"""Unix sockets. All of ours are streams, since macOS has no `SOCK_SEQPACKET` for them."""

from __future__ import annotations

import contextlib
import socket
import sys

# For `send`: a peer that has gone must not kill an application that has restored SIGPIPE's default.
NO_SIGPIPE: int = getattr(socket, "MSG_NOSIGNAL", 0)
_SO_NOSIGPIPE = 0x1022  # macOS's way to say the same, which Python has no name for.


def pair(buffer_bytes: int) -> tuple[socket.socket, socket.socket]:
    """Two connected ends, with as much of that buffer as the system allows."""
    ends = socket.socketpair()
    for end in ends:
        # Linux goes by the sender's buffer and caps its size. The BSDs go by the receiver's, and refuse.
        for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, buffer, buffer_bytes)
        if sys.platform == "darwin":
            end.setsockopt(socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)
    return ends
