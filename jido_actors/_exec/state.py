"""What a handle and its execution share, and what is left of the execution once its actor has stopped."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from jido_actors._exec.mailbox import Mailbox, Notice
from jido_actors._exec.owner import Owner
from jido_actors._pool.base import Ward
from jido_actors.errors import InvalidHandleError


class HandleState:
    __slots__ = ("_execution", "_mailbox", "_owner", "_result", "_watchers", "is_consumed", "is_done", "ref")

    def __init__(self, ref: int, owner: Owner, execution: Ward, mailbox: Mailbox | None) -> None:
        self.ref = ref
        self.is_done = False
        self.is_consumed = False  # Only the owner sets it.
        self._owner = owner
        self._execution: Ward | None = execution
        self._mailbox = mailbox
        self._result: Any = None
        self._watchers: tuple[Callable[[], object], ...] = ()
        owner.running.add(execution)

    def check_owner(self, sender: Owner) -> None:
        if sender is not self._owner:
            owner = self._owner
            whose = f"thread {owner.thread.name}" if owner.pid == os.getpid() else f"process {owner.pid}"
            raise InvalidHandleError(
                f"this handle belongs to {whose}; only the thread that started a call may consume it",
                {"reason": "not_owner"},
            )

    def watch(self, wake: Callable[[], object]) -> None:
        """`wake` may be called twice."""
        self._watchers += (wake,)
        if self.is_done:
            wake()

    def settle(self, result: Any) -> None:
        execution = self._execution
        if execution is None:
            return
        # In one step, so that neither Ctrl-C nor another thread finds it taken but not done.
        self._execution, self._result, self.is_done = None, result, True
        self._owner.running.discard(execution)
        for wake in self._watchers:
            wake()
        self._watchers = ()
        if self._mailbox is not None:
            self._mailbox.put(Notice(self.ref, self.ref + 1))

    def take(self) -> Any:
        """The result, which is given once."""
        result, self._result, self.is_consumed = self._result, None, True
        self._owner.is_in_step = True
        return result

    def __repr__(self) -> str:
        return "consumed" if self.is_consumed else "done" if self.is_done else "running"
