"""The host's settings that a call inherits, and how to see quickly that none has changed.

The host looks before every call, so two private attributes of the standard library are read here. The public
ways, `dict(os.environ)` and a walk over all loggers, take longer the more variables and loggers there are.
"""

from __future__ import annotations

import decimal
import functools
import logging
import operator
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from jido_actors._platform.credentials import Credentials
from jido_actors._wire.directory import current_directory
from jido_actors._wire.registered import SealedType, sealed_types

raw_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
_level_cache: dict[object, object] = logging.root._cache  # type: ignore[attr-defined]

# From Python 3.14, `catch_warnings` may keep its filters in a context variable.
_global_filters = functools.partial(getattr, warnings, "filters")
active_filters: Callable[[], list[Any]] = getattr(warnings, "_get_filters", _global_filters)

TextPattern = tuple[str, int] | str | None  # A regular expression with its flags, an exact text, or anything.
# Action, message, the category's module and name, module, line.
WarningFilter = tuple[str, TextPattern, tuple[str, str], TextPattern, int]
# The arguments of `decimal.Context`, from `prec` to `clamp`; and the names of the traps.
DecimalSettings = tuple[tuple[int, str, int, int, int, int], tuple[str, ...]]
_numbers = operator.attrgetter("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


class Ambient(NamedTuple):
    """Plain enough for `marshal`."""

    directory: str
    environment: dict[bytes, bytes]
    path: list[str]
    log_levels: dict[str, int]
    log_floor: int  # What `logging.disable` was given.
    types: tuple[SealedType, ...]
    warning_filters: list[WarningFilter]
    decimal_settings: DecimalSettings
    # These are filled in as a call is sent, so one that has waited keeps no rights that the host gave up.
    credentials: Credentials | None = None
    umask: int | None = None  # `None` leaves a worker's as it is.

    def for_another_machine(self) -> Ambient:
        """Without what means nothing there, or may hold a secret."""
        return self._replace(directory="", environment={})

    def on_this_machine(self, here: Ambient) -> Ambient:
        """Complete what came from another machine."""
        return self._replace(
            directory=here.directory,
            environment=here.environment,
            # The sender's path comes last: it finds code on a shared disk, and hides nothing installed here.
            path=[*here.path, *(entry for entry in self.path if entry not in here.path)],
        )


class LevelWatch:
    """Sees a change to any log level, since `logging` then empties a cache in which this leaves a mark."""

    def mark(self) -> object:
        mark = _level_cache[self] = object()
        return mark

    def is_unchanged_since(self, mark: object) -> bool:
        return _level_cache.get(self) is mark


def capture(types: tuple[SealedType, ...] = ()) -> Ambient:
    return _capture(types, active_filters().copy(), decimal.getcontext())


def _capture(types: tuple[SealedType, ...], filters: list[Any], context: decimal.Context) -> Ambient:
    loggers = logging.root.manager.loggerDict.copy().items()
    levels = {name: each.level for name, each in loggers if isinstance(each, logging.Logger) and each.level}
    return Ambient(
        current_directory(),
        raw_environment.copy(),
        _import_path(),
        {name: int(level) for name, level in {"root": logging.root.level, **levels}.items()},
        int(logging.root.manager.disable),
        types,
        [_plain_filter(*each) for each in filters],
        decimal_settings(context),
    )


def _import_path() -> list[str]:
    """An import passes over an entry that is no string, such as a `Path`."""
    return [str.__str__(entry) for entry in sys.path if isinstance(entry, str)]


def _plain_filter(action: str, message: Any, category: type, module: Any, line: int) -> WarningFilter:
    name = category.__module__, category.__qualname__
    return str(action), _plain_pattern(message), name, _plain_pattern(module), int(line)


def _plain_pattern(pattern: re.Pattern[str] | str | None) -> TextPattern:
    if pattern is None or isinstance(pattern, str):
        return pattern
    return str.__str__(pattern.pattern), pattern.flags


def decimal_settings(context: decimal.Context) -> DecimalSettings:
    return _numbers(context), tuple(trap.__name__ for trap, is_set in context.traps.items() if is_set)


class _Snapshot:
    """An `Ambient`, with the originals to compare. It never changes, so threads share it without a lock."""

    def __init__(self, types: tuple[SealedType, ...]) -> None:
        self._mark = _levels.mark()  # Before the levels are read, so that no change falls in between.
        filters, context = active_filters().copy(), decimal.getcontext().copy()
        self.ambient = ambient = _capture(types, filters, context)
        self._path = ambient.path
        self._settings = (
            types,
            ambient.environment,
            ambient.directory,
            filters,
            _numbers(context),
            context.traps,
        )
        self._context = context  # Its `traps` are only a view of it.

    def is_current(self, types: tuple[SealedType, ...], directory: str) -> bool:
        context = decimal.getcontext()
        now = types, raw_environment, directory, active_filters(), _numbers(context), context.traps
        return (
            self._settings == now
            and _levels.is_unchanged_since(self._mark)
            and (self._path == sys.path or self._path == _import_path())
        )


_levels = LevelWatch()
_latest: _Snapshot | None = None


def current_ambient(in_a_burst: bool = False) -> Ambient:
    """The settings of the calling thread. It is the same object for as long as nothing changes."""
    global _latest
    snapshot, types = _latest, sealed_types()
    if snapshot is None or not snapshot.is_current(types, current_directory(in_a_burst)):
        snapshot = _latest = _Snapshot(types)
    return snapshot.ambient
