"""What a call inherits from its host: directory, environment, import path, log levels and types."""

from __future__ import annotations

import ctypes
import functools
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from jido_actors._wire.code import Packed, PackError, pack
from jido_actors._wire.codec import registrations

# `dict(os.environ)` decodes every entry, which takes longer than a whole call. These are the raw bytes.
raw_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
# `logging` empties this cache whenever any level changes, so an entry of ours shows that none has.
_level_cache: dict[int, bool] = logging.root._cache  # type: ignore[attr-defined]
_OUR_ENTRY = -7919
# `os.getcwd` lets go of the interpreter's lock, so in a burst every call would be a switch of threads.
_getcwd = ctypes.PyDLL(None).getcwd
_getcwd.restype = ctypes.c_char_p
_PATH_BUFFER = ctypes.create_string_buffer(4096), ctypes.c_size_t(4096)
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


@dataclass(frozen=True, slots=True)
class Ambient:
    directory: str
    environment: dict[bytes, bytes]
    path: list[str]
    log_levels: dict[str, int]
    log_floor: int  # What `logging.disable` was given.
    types: tuple[Any, ...] = ()


def current_directory() -> str:
    path: bytes | None = _getcwd(*_PATH_BUFFER)
    if path is None:  # It was deleted, or its name is too long to be used.
        return f"/proc/{os.getpid()}/cwd"
    return path.decode(*_ENCODING)


def capture() -> Ambient:
    _level_cache[_OUR_ENTRY] = False
    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: logger.level for name, logger in loggers if isinstance(logger, logging.Logger)}
    return Ambient(
        current_directory(),
        raw_environment.copy(),
        list(sys.path),
        {"root": logging.root.level} | {name: level for name, level in levels.items() if level},
        logging.root.manager.disable,
        registrations(),
    )


def is_current(ambient: Ambient) -> bool:
    return (
        _OUR_ENTRY in _level_cache
        and ambient.environment == raw_environment
        and ambient.path == sys.path
        and ambient.directory == current_directory()
    )


def mark_levels_current() -> None:
    _level_cache[_OUR_ENTRY] = False


def _packed_type(cls: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> Packed | None:
    """A function that cannot be sent fails the calls that need it, and no others."""
    try:
        return pack((cls, _sendable(encode, "encode"), _sendable(decode, "decode")))
    except PackError:  # No worker can have the class, so none will return one.
        return None


def _sendable(function: Callable[[Any], Any], role: str) -> Callable[[Any], Any]:
    try:
        pack(function, root=role)
    except PackError as failure:
        return functools.partial(_refuse, str(failure))
    return function


def _refuse(reason: str, _: Any) -> NoReturn:
    raise TypeError(reason)


class _Snapshots:
    def __init__(self) -> None:
        self._latest: tuple[Ambient, tuple[Packed, ...]] | None = None

    def packed(self) -> tuple[Packed, ...]:
        """The host's present state, and its types. It is the same object for as long as nothing changes."""
        latest = self._latest
        if latest is None or not is_current(latest[0]) or latest[0].types is not registrations():
            self._latest = None
            now = capture()
            # Apart, since the worker needs the import path before it can load the types.
            state = (now.directory, now.environment, now.path, now.log_levels, now.log_floor)
            types = filter(None, [_packed_type(*entry) for entry in now.types])
            latest = self._latest = now, (pack(state), *types)
        return latest[1]


packed_ambient = _Snapshots().packed
