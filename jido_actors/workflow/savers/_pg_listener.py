"""Hearing by LISTEN what other hosts do to a PostgreSQL store, and polling while that cannot be done."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable

import psycopg

from jido_actors.workflow.savers._pg_database import Database
from jido_actors.workflow.savers._watching import PATROL, Lookout

logger = logging.getLogger("jido_actors")

CHANNEL = "jido_actors"  # A notification's payload is the id of a run that has changed, or `WORK`.
_POLL = 0.05  # Seconds. Single steps are never announced, since that would make all commits take turns.


class NotifyListener(Lookout):
    def __init__(self, database: Database, ring: Callable[[list[str]], None]) -> None:
        self._database = database
        self._ring = ring
        self._is_listening = False
        self._has_caught_up = False  # With what happened before the listening began.
        self._for_steps = False
        self._stop = threading.Event()
        threading.Thread(target=self._keep_listening, name="jido-listen", daemon=True).start()

    def interval(self, for_steps: bool) -> float:
        self._for_steps = for_steps
        return PATROL if self._is_listening and self._has_caught_up and not for_steps else _POLL

    def may_have_changed(self) -> bool:
        had_caught_up, self._has_caught_up = self._has_caught_up, self._is_listening
        return self._for_steps or not (had_caught_up and self._has_caught_up)

    def close(self) -> None:
        self._stop.set()

    def _keep_listening(self) -> None:
        while not self._stop.is_set():
            try:
                with contextlib.closing(self._database.connect()) as connection:
                    if (
                        connection.is_pooled
                    ):  # The session, and so its notifications, would be somebody else's.
                        return
                    connection.execute(f"LISTEN {CHANNEL}")
                    self._is_listening = True
                    while not self._stop.is_set():
                        for notification in connection.notifies(timeout=PATROL):
                            if not self._database.has_session(notification.pid):  # Its own have rung.
                                self._ring([notification.payload])
            except psycopg.Error as fault:
                logger.debug("polling the store, since listening failed with %s", type(fault).__name__)
            self._is_listening = self._has_caught_up = False
            self._stop.wait(PATROL)
