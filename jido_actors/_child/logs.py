"""Sends a worker's log records to the host."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from jido_actors._wire.codec import CodecError, encode
from jido_actors.errors._bounded import label

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_LONGEST_TEXT = 1 << 20


class Forwarder(logging.Handler):
    """Each record is written to the socket at once, so that a kill cannot lose it."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def handle(self, record: logging.LogRecord) -> bool:
        """Without the usual lock, which a thread would hold while it waits for credit."""
        if is_wanted := bool(self.filter(record)):
            self.emit(record)
        return is_wanted

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if record.exc_info and not record.exc_text:
                record.exc_text = logging.Formatter().formatException(record.exc_info)
            origin = [record.name, record.levelno, record.pathname, record.lineno, record.funcName]
            when = [record.created, record.process, record.threadName]
            texts = [record.getMessage(), record.exc_text, record.stack_info]
            extras = {key: _crossable(value) for key, value in vars(record).items() if key not in _STANDARD}
            shortened = [text and str(text)[:_LONGEST_TEXT] for text in texts]
            payload = encode([origin, when, shortened, extras, _handled_up_to(record.name)], plain=True)
        except Exception:
            self.handleError(record)
            return
        # Whatever else is raised here comes from the Action's own signal handler, and is for the Action.
        with contextlib.suppress(ConnectionError):
            self._send(payload)


def _crossable(value: Any) -> Any:
    try:
        encode(value, plain=True)
    except CodecError:
        return label(value)
    return value


def _handled_up_to(name: str) -> str | None:
    """The outermost logger with a handler here. A module that adds one on import has the same in the host."""
    found = None
    logger = logging.getLogger(name)
    while logger.parent is not None:
        if any(not isinstance(handler, logging.NullHandler) for handler in logger.handlers):
            found = logger.name
        logger = logger.parent
    return found
