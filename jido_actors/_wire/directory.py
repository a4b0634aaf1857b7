"""The current directory, even if it has been deleted."""

from __future__ import annotations

import ctypes
import os
import sys

# `os.getcwd` lets go of the interpreter's lock. In a burst, each call would then be a switch of threads.
_getcwd = ctypes.PyDLL(None).getcwd
_getcwd.restype = ctypes.c_char_p
_LONGEST = ctypes.c_size_t(1024)
_Buffer = ctypes.c_char * _LONGEST.value
_ENCODING = sys.getfilesystemencoding()


def current_directory() -> str:
    buffer = _Buffer()
    path: bytes | None = _getcwd(buffer, _LONGEST)
    try:
        return os.getcwd() if path is None else path.decode(_ENCODING, "surrogateescape")
    except FileNotFoundError:
        return f"/proc/{os.getpid()}/cwd"
