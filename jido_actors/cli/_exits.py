"""The ways in which the command ends."""

import enum


class Exit(enum.IntEnum):
    SUCCESS = 0
    FAILURE = 1
    MISUSE = 2
    PAUSED = 3
    INTERRUPTED = 130  # What a shell reports for SIGINT,
    PIPE_CLOSED = 141  # and for SIGPIPE.
