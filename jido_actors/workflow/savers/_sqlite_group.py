"""Group commit: the writes of threads that come at once share a transaction, and so one wait for the disk.

One thread leads. When its turn on the connection comes, it does the work of all that have come by then, and
each returns only after the commit. If anything fails, nothing is stored, and each tries again by itself.
"""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._sql.transaction import Execute

Verdict = enum.Enum("Verdict", "STORED TRY_ALONE LEAD")


@dataclass(slots=True, eq=False)
class GroupMember:
    work: Callable[[Execute], Any]
    result: Any = None
    verdicts: SimpleQueue[Verdict] = field(default_factory=SimpleQueue)


class Group:
    """It is not for the main thread, where Ctrl-C could leave the others without their leader."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[GroupMember] = []
        self._is_led = False

    def join(self, member: GroupMember) -> Verdict:
        """Wait for the verdict. After `LEAD`, the caller must `hand_over`."""
        with self._lock:
            if not self._is_led:
                self._is_led = True
                return Verdict.LEAD
            self._waiting.append(member)
        while True:
            with contextlib.suppress(Empty):
                return member.verdicts.get(timeout=_waiting.SLICE)
            with self._lock:
                if member in self._waiting:  # Once its work has begun, it has to see the end.
                    self._waiting.remove(member)
                    _waiting.check()
                    self._waiting.append(member)

    def commit(self, leader: GroupMember, transact: Callable[[Callable[[Execute], None]], None]) -> Verdict:
        """For the leader, in its turn. With nobody else waiting, it is to try alone."""
        others: list[GroupMember] = []

        def work(execute: Execute) -> None:
            with self._lock:  # Only now, so that they stay together while another process has the file.
                others[:], self._waiting = self._waiting, []
            for member in (leader, *others):
                member.result = member.work(execute)

        verdict = Verdict.TRY_ALONE
        try:
            if self._waiting:
                with contextlib.suppress(Exception):  # Whose fault it was shows when each tries alone.
                    transact(work)
                    verdict = Verdict.STORED
            return verdict
        finally:
            for member in others:
                member.verdicts.put(verdict)

    def hand_over(self) -> None:
        with self._lock:
            self._is_led = bool(self._waiting)
            if self._waiting:
                self._waiting.pop(0).verdicts.put(Verdict.LEAD)
