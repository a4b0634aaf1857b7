"""A Unix socket in front of the tests' own server, which can misbehave as a network does."""

import contextlib
import select
import shutil
import socket
import tempfile
import threading
from dataclasses import dataclass, field

from tests.postgres.server import SOCKET


@dataclass
class Trap:
    """Springs on the next request that holds `marker`. The server gets it, and the answer is held back."""

    marker: bytes
    then: str  # "cut" the connection, or "wait" until `freed` and pass the answer on.
    sprung: threading.Event = field(default_factory=threading.Event)
    freed: threading.Event = field(default_factory=threading.Event)


class Relay:
    def __init__(self, server, database):
        self._folder = tempfile.mkdtemp(prefix="relay", dir="/tmp")
        self.dsn = server.dsn(database, self._folder)
        self._target = str(server.folder / SOCKET)
        self._listener = socket.create_server(f"{self._folder}/{SOCKET}", family=socket.AF_UNIX)
        self._traps, self._armed, self._clients, self._threads = [], [], [], []

    def trap(self, marker, then):
        self._traps.append(trap := Trap(marker, then))
        self._armed.append(trap)
        return trap

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for trap in self._traps:
            trap.freed.set()
        for client, thread in zip(self._clients, self._threads, strict=True):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            thread.join()
        self._listener.close()
        shutil.rmtree(self._folder)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._clients.append(client := self._listener.accept()[0])
                self._threads.append(thread := threading.Thread(target=self._carry, args=(client,)))
                thread.start()

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(self._target)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                (server if source is client else client).sendall(data)
                if source is client and (trap := self._spring(data)):
                    select.select([server], [], [])
                    trap.sprung.set()
                    if trap.then == "cut":
                        return
                    trap.freed.wait()

    def _spring(self, request):
        return self._armed.pop(0) if self._armed and self._armed[0].marker in request else None
