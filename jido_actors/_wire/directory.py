"""The current directory, even if it has been deleted."""

from __future__ import annotations

import ctypes
import os
import sys
from posix import getcwd  # A test or an Action may put a mock in the place of `os.getcwd`.

_getcwd = ctypes.PyDLL(None).getcwd
_getcwd.restype = ctypes.c_char_p
_LONGEST = ctypes.c_size_t(1024)
_Buffer = ctypes.c_char * _LONGEST.value
_ENCODING = sys.getfilesystemencoding()


def current_directory(keeps_gil: bool = False) -> str:
    """`keeps_gil` is slower. But in a burst, each call that let go of the GIL would switch threads."""
    path: bytes | None = _getcwd(_Buffer(), _LONGEST) if keeps_gil else None
    try:
        return getcwd() if path is None else path.decode(_ENCODING, "surrogateescape")
    except FileNotFoundError:
        return f"/proc/{os.getpid()}/cwd"
