"""A child's standard output and error."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any


def connect(stdout: int, stderr: int) -> None:
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)


def release() -> None:
    """Let go of the host's output, which it may close or redirect later."""
    flush()
    with open(os.devnull, "wb") as null:
        connect(null.fileno(), null.fileno())


def write_lines_at_once() -> None:
    """What was printed before a kill must not die in a buffer."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]


class Streams:
    """Mends the standard streams after an Action has replaced or closed one, as `exit()` closes stdin."""

    def __init__(self) -> None:
        self._streams: tuple[Any, ...] = sys.stdin, sys.stdout, sys.stderr

    def restore(self) -> None:
        stdin, stdout, stderr = self._streams
        try:
            is_same = sys.stdin is stdin and sys.stdout is stdout and sys.stderr is stderr
            if is_same and not (stdin.closed or stdout.closed or stderr.closed):
                return
        except (ValueError, AttributeError):
            pass
        # First, since a replacement that wrapped one of ours closes it when it is dropped.
        sys.stdin, sys.stdout, sys.stderr = self._streams
        sys.stdin, sys.stdout, sys.stderr = self._streams = tuple(map(_mended, self._streams, range(3)))


def _mended(stream: Any, descriptor: int) -> Any:
    with contextlib.suppress(ValueError):  # It was detached.
        if not getattr(stream, "closed", False):
            return stream
    mode = "w" if descriptor else "r"
    return open(descriptor, mode, 1, stream.encoding, stream.errors, closefd=False)


def flush() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):  # An Action closed or replaced one, or nobody reads it.
        pass
