"""The current directory, even if it has been deleted."""

import os


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return f"/proc/{os.getpid()}/cwd"
