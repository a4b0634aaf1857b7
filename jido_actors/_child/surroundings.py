"""Gives each call the host's directory, environment, import path and log levels, whatever ran before it."""

from __future__ import annotations

import logging
import os
import sys

from jido_actors._wire import ambient
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.directory import current_directory


class Surroundings:
    def __init__(self, forwarder: logging.Handler) -> None:
        self._forwarder = forwarder
        self._wanted: Ambient | None = None
        self._is_applied = False

    def adopt(self, wanted: Ambient) -> None:
        if self._wanted is not None:
            for name in self._wanted.log_levels.keys() - wanted.log_levels.keys():
                logging.getLogger(name).setLevel(logging.NOTSET)
        self._wanted, self._is_applied = wanted, False

    def restore(self) -> None:
        wanted = self._wanted
        if wanted is not None and not (self._is_applied and ambient.is_current(wanted)):
            _apply(wanted)
            self._is_applied = True
        if self._forwarder not in logging.root.handlers:
            logging.root.addHandler(self._forwarder)


def _apply(wanted: Ambient) -> None:
    if current_directory() != wanted.directory:
        os.chdir(wanted.directory)
    if ambient.raw_environment != wanted.environment:
        for key in ambient.raw_environment.keys() - wanted.environment.keys():
            del os.environb[key]
        os.environb.update(wanted.environment.items() - ambient.raw_environment.items())
    sys.path[:] = wanted.path
    for name, level in wanted.log_levels.items():
        logging.getLogger(name).level = level
    logging.disable(wanted.log_floor)  # This also empties every logger's cache of levels.
    ambient.mark_levels_current()
