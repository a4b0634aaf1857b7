"""What a call inherits from its host: directory, environment, import path, log levels and types."""

from __future__ import annotations

import logging
import os
import sys
from typing import NamedTuple

from jido_actors._wire.directory import current_directory
from jido_actors._wire.registered import SealedType, sealed_types

# `dict(os.environ)` decodes every entry, which takes longer than a whole call. These are the raw bytes.
raw_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
# `logging` empties this cache whenever any level changes, so an entry of ours shows that none has.
_level_cache: dict[int, bool] = logging.root._cache  # type: ignore[attr-defined]
_OUR_ENTRY = -7919


class Ambient(NamedTuple):
    """Plain enough for `marshal`."""

    directory: str
    environment: dict[bytes, bytes]
    path: list[str]
    log_levels: dict[str, int]
    log_floor: int  # What `logging.disable` was given.
    types: tuple[SealedType, ...]


def capture(types: tuple[SealedType, ...] = ()) -> Ambient:
    _level_cache[_OUR_ENTRY] = False
    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: logger.level for name, logger in loggers if isinstance(logger, logging.Logger)}
    return Ambient(
        current_directory(),
        raw_environment.copy(),
        _path(),
        {"root": int(logging.root.level)} | {name: int(level) for name, level in levels.items() if level},
        int(logging.root.manager.disable),
        types,
    )


def is_current(ambient: Ambient) -> bool:
    return (
        _OUR_ENTRY in _level_cache
        and ambient.environment == raw_environment
        and (ambient.path == sys.path or ambient.path == _path())
        and ambient.directory == current_directory()
    )


def mark_levels_current() -> None:
    _level_cache[_OUR_ENTRY] = False


def _path() -> list[str]:
    """An import passes over an entry that is no string, such as a `Path`."""
    return [str.__str__(entry) for entry in sys.path if isinstance(entry, str)]


class _Latest:
    def __init__(self) -> None:
        self._ambient: Ambient | None = None

    def get(self) -> Ambient:
        """The host's present state. It is the same object for as long as nothing changes."""
        ambient, types = self._ambient, sealed_types()
        if ambient is None or not is_current(ambient) or ambient.types != types:
            self._ambient = None  # If Ctrl-C comes now, the old levels must not pass for current.
            ambient = self._ambient = capture(types)
        return ambient


current_ambient = _Latest().get
