"""Passes on what a sandboxed worker prints. Given the host's own files, it could read or truncate them."""

from __future__ import annotations

import contextlib
import os
import select

from jido_actors._child.loop import PollLoop, is_ready

_PIECES_A_TURN = 16  # A pipe's usual capacity.


class Relay:
    """While the sink is not ready, the pipe fills and the worker waits, as it would on the sink itself."""

    def __init__(self, sink: int, loop: PollLoop, undo: contextlib.ExitStack) -> None:
        self._loop = loop
        self._is_closed = False
        self._sink = os.dup(sink)
        try:
            self._source, self.inlet = os.pipe()
        except OSError:
            os.close(self._sink)
            raise
        undo.callback(os.close, self.inlet)
        os.set_blocking(self._source, False)
        loop.watch(self._source, self.pump)

    def pump(self) -> None:
        """It closes itself once the last writer has gone and all is passed on."""
        if self._is_closed:
            return
        try:
            is_waiting_for_sink = self._copy()
        except (EOFError, OSError):
            self._close()
            return
        self._loop.unwatch(self._source if is_waiting_for_sink else self._sink)
        if is_waiting_for_sink:
            self._loop.watch(self._sink, self.pump, select.POLLOUT)
        else:
            self._loop.watch(self._source, self.pump)

    def _copy(self) -> bool:
        for _ in range(_PIECES_A_TURN):
            arrivals = is_ready(self._source, select.POLLIN)
            if not arrivals:
                break
            if not arrivals & select.POLLIN:
                raise EOFError
            if not is_ready(self._sink, select.POLLOUT):
                return True
            os.write(self._sink, os.read(self._source, select.PIPE_BUF))  # No more is sure to fit.
        return False

    def _close(self) -> None:
        self._is_closed = True
        for descriptor in (self._source, self._sink):
            self._loop.unwatch(descriptor)
            os.close(descriptor)
