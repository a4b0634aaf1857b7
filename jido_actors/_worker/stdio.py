"""A child's standard output and error."""

from __future__ import annotations

import os
import sys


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


def flush() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError):  # An Action closed or replaced one, or nobody reads it.
        pass
