"""Gives each call the host's settings, whatever ran before it."""

from __future__ import annotations

import builtins
import contextlib
import decimal
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from jido_actors._child.setters import touched, variables
from jido_actors._platform import prctl
from jido_actors._platform.credentials import Credentials, assume, current_credentials
from jido_actors._wire.ambient import (
    Ambient,
    LevelWatch,
    TextPattern,
    WarningFilter,
    active_filters,
    decimal_settings,
    raw_environment,
)
from jido_actors._wire.directory import current_directory
from jido_actors._wire.registered import inherit

_ENVIRON, _ENVIRONB = os.environ, os.environb
# Python's own, from before `preload`.
_DEFAULT_FILTERS = active_filters().copy()
_DEFAULT_DECIMAL_SETTINGS = decimal_settings(decimal.Context())


class InheritedSettings:
    """The initializer may choose a user, a umask, a decimal context and warning filters. Those prevail.

    The decimal context and the filters of preloaded modules give way to the host's, but not to the defaults.
    """

    def __init__(self, preloaded_filters: list[Any]) -> None:
        self._host: Ambient | None = None
        self._is_new = False  # Whether `_host` has yet to be applied.
        self._levels = LevelWatch()
        self._levels_mark = object()
        self._filters: list[Any] = []
        self._preloaded_filters = preloaded_filters
        self._preloaded_decimal_context = decimal.getcontext().copy()
        self.decimal_context = decimal.Context()  # Each call gets a copy.
        # What the initializer chose.
        self._own_credentials: tuple[Credentials | None, Credentials] | None = None  # Before it, and after.
        self._own_umask: int | None = None
        self._own_filters: list[Any] = []
        self._owns_decimal_context = False

    def follow(self, host: Ambient) -> None:
        if self._host is not None:
            for name in self._host.log_levels.keys() - host.log_levels.keys():
                logging.getLogger(name).setLevel(logging.NOTSET)
        self._host, self._is_new = host, True
        inherit(host.types)

    def apply(self) -> None:
        """Before a call. If this raises, the call must not run."""
        host = self._host
        assert host is not None
        if self._is_new:
            self._convert(host)
            with contextlib.suppress(OSError):  # The new user may have no right to enter it.
                os.chdir(host.directory)
            variables.update(name for name, _ in raw_environment.items() ^ host.environment.items())
            touched.update(("credentials", "umask", "environment"))
            self._levels_mark, self._is_new = object(), False
        if touched:
            self.restore_touched()
        if current_directory() != host.directory:
            os.chdir(host.directory)
        if sys.path != host.path:
            sys.path[:] = host.path
        if os.environ is not _ENVIRON:
            os.environ = _ENVIRON  # noqa: B003
        if active_filters() != self._filters:
            warnings.resetwarnings()
            active_filters().extend(self._filters)
        if not self._levels.is_unchanged_since(self._levels_mark):
            for name, level in host.log_levels.items():
                logging.getLogger(name).level = level
            logging.disable(host.log_floor)  # This also empties every logger's cache of levels.
            self._levels_mark = self._levels.mark()

    def restore_touched(self) -> None:
        """Raises `OSError` if this process can no longer be the host's user."""
        host = self._host
        assert host is not None
        if "credentials" in touched:
            self._set_credentials(host.credentials)
        if (
            "umask" in touched
            and (umask := host.umask if self._own_umask is None else self._own_umask) is not None
        ):
            os.umask(umask)
        if "environment" in touched:
            for name in variables.copy():
                _ENVIRONB[name] = host.environment.get(name, b"")  # `putenv` may have bypassed the mapping.
                if name not in host.environment:
                    del _ENVIRONB[name]
            variables.clear()
        touched.difference_update(("credentials", "umask", "environment"))

    @contextlib.contextmanager
    def keeping_choices(self) -> Iterator[None]:
        """Put it around the initializer, after `apply`."""
        host = self._host
        assert host is not None
        credentials = current_credentials()
        decimal.setcontext(self.decimal_context.copy())
        yield
        if current_credentials() != credentials:
            self._own_credentials = host.credentials, current_credentials()
            prctl.die_with_parent()
        if "umask" in touched:
            os.umask(umask := os.umask(0o077))
            self._own_umask = None if umask == host.umask else umask
        if decimal_settings(decimal.getcontext()) != decimal_settings(self.decimal_context):
            self.decimal_context, self._owns_decimal_context = decimal.getcontext().copy(), True
        # By identity, since a filter that the host has too may have been moved to the front.
        inherited = set(map(id, self._filters))
        self._own_filters = [each for each in active_filters() if id(each) not in inherited]
        self._convert(host)

    def _convert(self, host: Ambient) -> None:
        chosen = list(map(_filter, host.warning_filters))
        defaults: list[Any] = []
        while chosen and chosen[-1] in _DEFAULT_FILTERS:
            defaults.insert(0, chosen.pop())
        self._filters = [*self._own_filters, *chosen, *self._preloaded_filters, *defaults]
        if self._owns_decimal_context:
            return
        if host.decimal_settings == _DEFAULT_DECIMAL_SETTINGS:
            self.decimal_context = self._preloaded_decimal_context
        else:
            numbers, traps = host.decimal_settings
            self.decimal_context = decimal.Context(*numbers, [], [getattr(decimal, name) for name in traps])

    def _set_credentials(self, wanted: Credentials | None) -> None:
        if self._own_credentials is not None:
            before, chosen = self._own_credentials
            if wanted != before:
                raise PermissionError("the host has changed its user since the initializer chose one")
            wanted = chosen
        if wanted is not None and wanted != current_credentials():
            assume(wanted)
            prctl.die_with_parent()  # The kernel forgets that at each change of user.


def _filter(plain: WarningFilter) -> tuple[Any, ...]:
    action, message, (home, name), module, line = plain
    category = getattr(builtins, name, None) if home == "builtins" else None
    category = category or _CategoryByName(name, (Warning,), {"__module__": home, "__qualname__": name})
    return action, _pattern(message), category, _pattern(module), line


def _pattern(plain: TextPattern) -> re.Pattern[str] | str | None:
    return re.compile(*plain) if isinstance(plain, tuple) else plain


class _CategoryByName(type):
    """Stands in a filter for the host's class of that name, so that a worker need not import its module."""

    def __subclasscheck__(cls, category: type) -> bool:
        name = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == name for base in category.__mro__)
