"""Hands workers' log records to the host's logging set-up, in order, on a borrowed thread."""

from __future__ import annotations

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from jido_actors._loop.threads import borrow
from jido_actors._wire.codec import CodecError, decode
from jido_actors._wire.frames import OVERHEAD

logger = logging.getLogger("jido_actors")

# Each worker is paused long before this. It is reached only if a handler is stuck while calls come and go.
_MOST_BYTES = 64 << 20
_RESERVED = frozenset(dir(logging.makeLogRecord({}))) | {"message", "asctime"}

LogSink = Callable[[bytes, Callable[[], object]], object]  # As `LogRelay.put`.


class LogRelay:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._queue: deque[tuple[bytes, Callable[[], object]]] = deque()
        self._turn = threading.Lock()
        self._bytes = 0
        self._dropped = 0

    def put(self, payload: bytes, done: Callable[[], object]) -> None:
        """`done` is called once this record, and so every earlier one, has been handled."""
        if self._bytes > _MOST_BYTES:
            self._dropped += bool(payload)
            done()
            return
        self._bytes += len(payload) + OVERHEAD
        self._queue.append((payload, done))
        if not self._turn.locked():
            borrow(self._relay)

    def _relay(self) -> None:
        while self._queue and self._turn.acquire(blocking=False):
            try:
                while self._queue:
                    self._relay_one(*self._queue.popleft())
                if self._dropped:
                    dropped, self._dropped = self._dropped, 0
                    logger.warning("dropped %d log records of workers while a log handler was stuck", dropped)
            finally:
                self._turn.release()

    def _relay_one(self, payload: bytes, done: Callable[[], object]) -> None:
        try:
            if payload:
                _handle(decode(payload, unknown="refuse"))
        except CodecError:
            pass  # Junk from a broken worker.
        except BaseException:
            logger.exception("a log handler or filter failed on a worker's record")
        finally:
            self._bytes -= len(payload) + OVERHEAD
            done()


def _handle(data: Any) -> None:
    match data:
        case [
            [str(name), int(level), str(path), int(line), str() | None as function],
            [float(created), int() | None as pid, str() | None as thread],
            [str(message), str() | None as traceback, str() | None as stack],
            dict(extras),
            str() | None as handled_up_to,
        ]:
            extras = {
                key: value for key, value in extras.items() if type(key) is str and key not in _RESERVED
            }
            record = logging.root.makeRecord(
                name, level, path, line, message, (), None, function, sinfo=stack
            )
            vars(record).update(extras, process=pid, processName="jido-worker", threadName=thread)
            vars(record).update(created=created, msecs=created % 1 * 1000, exc_text=traceback)
            _route(record, handled_up_to)


def _route(record: logging.LogRecord, handled_up_to: str | None) -> None:
    nearest = _nearest_logger(record.name)
    if not nearest.isEnabledFor(record.levelno):
        return
    if handled_up_to is None:
        nearest.handle(record)
        return
    above = _nearest_logger(handled_up_to.rpartition(".")[0])
    if _nearest_logger(handled_up_to).propagate and above.hasHandlers():
        above.callHandlers(record)


def _nearest_logger(name: str) -> logging.Logger:
    """`getLogger` would let a worker fill the host with loggers, which are never freed."""
    name = name[:1024]
    while name:
        if isinstance(found := logging.root.manager.loggerDict.get(name), logging.Logger):
            return found
        name = name.rpartition(".")[0]
    return logging.root


log_relay = LogRelay()
