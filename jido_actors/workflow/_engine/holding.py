"""A call's hold on a stored run: its slot, its writes, the news of a cancel, and letting go."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable

from jido_actors.errors import (
    AsyncTimeoutError,
    ExecutionCancelledError,
    JidoError,
    RunConflictError,
    RunTimeoutError,
)
from jido_actors.workflow._engine.limits import StoreWaits
from jido_actors.workflow._engine.opening import uninterrupted
from jido_actors.workflow._engine.recent import RecentRuns
from jido_actors.workflow._engine.walker import Walker
from jido_actors.workflow._runs.journal import Journal
from jido_actors.workflow._runs.stored import Cancel, LeftFor, Write
from jido_actors.workflow.savers._cancelling import cancelled_error
from jido_actors.workflow.savers._coordinator import Coordinator, Glance, RunWatch
from jido_actors.workflow.savers.base import Claim, Saver
from jido_actors.workflow.savers.sql import SqlClaim

logger = logging.getLogger("jido_actors")

RUNNER_STOPPED = "runner_stopped"
_QUEUE_FULL = "queue_full"


class Holding:
    """A run in a store, which this call has claimed."""

    def __init__(
        self, saver: Saver, claim: Claim, journal: Journal, waits: StoreWaits, recent: RecentRuns
    ) -> None:
        self.saver = saver
        self.claim = claim
        self.journal = journal
        self.waits = waits
        self.watch: RunWatch | None = None  # For a cancel.
        self._recent = recent
        self._run_id = journal.run.run_id
        self._is_paused = False  # Whether that is what was last stored.
        self._is_held = True  # Until a write ends the claim, or the call does.
        self._is_in_step = True  # The store has all that the journal has given. Not after a failed write.
        self._cancel: Cancel | None = None  # The saver's thread sets it.
        self._send: Callable[[object], None] | None = None
        if Coordinator.supports(saver):
            with contextlib.suppress(RuntimeError):  # As the interpreter exits, no thread can be started.
                self.watch = Coordinator(saver, "cancel").watch_run(self._run_id, self._on_glance)

    @property
    def is_limited(self) -> bool:
        """Whether this is no Runner's claim, and still counts against its queue."""
        return isinstance(self.claim, SqlClaim) and self.claim.hold.is_limited

    @property
    def is_in_line(self) -> bool:
        """Whether it waits for a slot, so that no node may start."""
        return isinstance(self.claim, SqlClaim) and self.claim.hold.is_in_line

    def ask_for_slot(self) -> None:
        """Raises if the call is to wait no longer, and leave the run to a Runner."""
        assert isinstance(self.claim, SqlClaim)
        if self._cancel is not None and not self.journal.run.aborted:
            raise cancelled_error(self._run_id)
        self.waits.ask(self.claim.ask_for_slot)
        if self.is_in_line and self.waits.has_run_out():
            raise RunTimeoutError(
                f"the queue of run {self._run_id} was full for the whole run_timeout; what the call gave is"
                " stored, and a Runner goes on with it, so wait for it with result(run_id)",
                {"run_id": self._run_id, "reason": _QUEUE_FULL},
            )

    def connect(self, send: Callable[[object], None]) -> None:
        """`send` is to be given a cancel."""
        self._send = send
        if self._cancel is not None:
            send(self._cancel)

    def store(self, write: Write) -> Cancel | None:
        """Returns the cancel that kept the run from completing, if one did."""
        if write.summary is not None and self.watch is not None:  # This is the call's last write.
            self.watch.close()
            write.leave_for = "recover" if write.status == "running" else None
        self._is_in_step = False
        try:
            self.waits.ask(self.claim.write, write)
        except RunConflictError as refusal:
            if refusal.details.get("reason") != "cancelled" or write.status != "completed":
                raise
            self.store(dataclasses.replace(write, summary=None))
            return self.waits.ask(Coordinator(self.saver, "cancel").inbox, self._run_id).cancel
        self._is_in_step, self._is_held = True, not write.ends_claim
        self._is_paused = write.status == "paused"
        return None

    def close(self, walker: Walker) -> None:
        """It may be repeated."""
        uninterrupted(functools.partial(self._let_go, walker))
        is_paused, self._is_paused = self._is_paused, False
        if is_paused:
            self._recent.keep(self.journal, walker.agenda.slots)

    def _on_glance(self, glance: Glance | None) -> None:
        # This and `connect` each write before they read, so one of them sees what both have set.
        if glance is not None and glance.cancel is not None:
            self._cancel = glance.cancel
            if self._send is not None:
                self._send(glance.cancel)

    def _let_go(self, walker: Walker) -> None:
        try:
            was_held, self._is_held, self._send = self._is_held, False, None
            if self.watch is not None:
                self.watch.close()
                if was_held and (error := self.waits.ending) and (heir := _who_goes_on(error)):
                    self._leave(error, heir, walker)
        finally:
            self.claim.release()

    def _leave(self, error: JidoError, heir: LeftFor, walker: Walker) -> None:
        """Tell the store that the holder has not died."""
        write = Write([])
        is_known = heir == "recover" or error.details.get("reason") == _QUEUE_FULL  # Which nodes had begun.
        if is_known and self._is_in_step:  # Ctrl-C may have left the journal half changed.
            walker.suspend(error)
            write = self.journal.take("running")
        write.leave_for = heir
        try:
            self.waits.ask_briefly(self.claim.write, write)
        except JidoError as fault:
            logger.debug("run %s is left as after a crash: %s", self._run_id, fault.message)


def _who_goes_on(error: JidoError) -> LeftFor | None:
    """`None` if the call's end is to count as a crash."""
    reason = error.details.get("reason")
    is_shutting_down = reason in (RUNNER_STOPPED, "supervisor_stopped", "interrupted")
    if is_shutting_down or reason == _QUEUE_FULL:
        return "runner"
    is_meant = isinstance(error, ExecutionCancelledError | AsyncTimeoutError | RunTimeoutError)
    return "recover" if is_meant else None
