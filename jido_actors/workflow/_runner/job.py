"""What a Runner does with one run that it has taken. Each has a thread, so that none holds another up."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

from jido_actors._exec.execution import ExecutionActor
from jido_actors._exec.run import execution_of
from jido_actors._machine import Machine
from jido_actors.errors import (
    ConfigurationError,
    ExecutionCancelledError,
    JidoError,
    RunConflictError,
    WorkflowError,
)
from jido_actors.errors._foreign import explained
from jido_actors.workflow._engine.facts import cancelling, maybe_running
from jido_actors.workflow._engine.holding import RUNNER_STOPPED
from jido_actors.workflow._engine.host_code import finished
from jido_actors.workflow._engine.opener import RunOpener
from jido_actors.workflow._launcher import Launcher
from jido_actors.workflow._results import Failed
from jido_actors.workflow._runs.history import RunInfo
from jido_actors.workflow._runs.journal import Journal, restore
from jido_actors.workflow.savers._coordinator import Coordinator, Taken

logger = logging.getLogger("jido_actors")

ContextSource = Mapping[str, Any] | Callable[[RunInfo], Mapping[str, Any] | None] | None


class RunJob:
    def __init__(
        self, taken: Taken, launchers: list[Launcher], store: Coordinator, context: ContextSource
    ) -> None:
        self.run_id = taken.stored.run_id
        self.was_refused = False  # This Runner could not run it, so it must not take it again at once.
        self._taken = taken
        self._launchers = launchers
        self._store = store
        self._context = context
        self._execution: ExecutionActor | None = None
        self._is_killed = False

    @property
    def has_moved(self) -> bool:
        """Whether the run has made a checkpoint. Any thread may ask."""
        return self._taken.claim.has_checkpointed

    def kill(self) -> None:
        """Leave the run for another Runner. Any thread may call it."""
        # This and `_run` each write before they read, so one of them sees what both have set.
        self._is_killed = True
        if (execution := self._execution) is not None:
            execution.abort(ExecutionCancelledError("its Runner stopped", {"reason": RUNNER_STOPPED}))

    def work(self, is_spent: bool) -> None:
        try:
            self._set_aside() if is_spent else self._run()
        except JidoError as error:
            self._put_back(error)
        finally:
            self._taken.claim.release()

    def _run(self) -> None:
        launcher, opener, machine = self._open()
        try:
            self._execution = execution_of(machine, opener.context, launcher.supervisor, timed=False)
            if self._is_killed:
                self.kill()
            result = self._execution.run()
        finally:
            machine.close()
        if not isinstance(result, Failed):
            return
        if result.error.details.get("reason") == "supervisor_stopped":  # A step of a Flow may name its own.
            self.was_refused = True
            logger.warning("run %s was left for another Runner: %s", self.run_id, result.error.message)
        elif not isinstance(result.error, ExecutionCancelledError):
            logger.warning("run %s of %s failed: %s", self.run_id, launcher.graph.name, result.error.message)

    def _open(self) -> tuple[Launcher, RunOpener, Machine]:
        context, refusals = self._given_context(), []
        for launcher in self._launchers:
            opener = launcher.opener(self.run_id, context, None)
            try:
                return launcher, opener, opener.taken(self._taken)
            except RunConflictError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _given_context(self) -> Any:
        if not callable(self._context):
            return self._context
        stored = self._taken.stored
        read = functools.partial(self._store.with_records, self._taken)
        try:
            return finished(self._context(RunInfo(self.run_id, stored.summary, read, stored.standing)))
        except Exception as fault:
            raise explained(ConfigurationError, "the Runner's context function failed", fault) from fault

    def _put_back(self, error: JidoError) -> None:
        self.was_refused, why = True, f"a Runner could not take it up: {error.message}"
        try:
            self._store.put_back(self._taken, why)
        except JidoError as fault:
            logger.warning("run %s was not put back: %s", self.run_id, fault.message)
        if why != self._taken.stored.standing.stuck:
            logger.warning("run %s is stuck, since %s", self.run_id, why)

    def _set_aside(self) -> None:
        """It runs none of the application's code, any of which may be what kills the host."""
        stored, recoveries = self._store.with_records(self._taken), self._taken.recoveries - 1
        run = restore(stored, "plain")
        journal, in_doubt = Journal(run, stored), maybe_running("running", run)
        error = WorkflowError(
            f"run {self.run_id} was set aside, since its holder died again after {recoveries} recoveries with"
            " no new checkpoint; nothing more was undone, and recover goes on with it",
            {"run_id": self.run_id, "reason": "max_recoveries", "recoveries": recoveries},
        )
        if (cancel := stored.standing.cancel) is not None:
            journal.apply("abort", run.root, cancelling(stored, run, cancel))
        if cancel == "keep":
            write = journal.take("failed")
        elif run.error is not None:
            # It has failed already. As `failed`, it would be taken for undone, and pruned.
            journal.apply("suspend", run.root, {"error": error, "in_doubt": in_doubt})
            write = journal.take("running")
        else:
            journal.apply("recover", run.root, {"afresh": False, "in_doubt": in_doubt})
            journal.apply("failure", run.root, {"error": error, "node": stored.summary.node})
            write = journal.take("failed")
        write.snapshot = None  # It would hold plain data in the place of the application's classes.
        self._taken.claim.write(write)
        if cancel != "keep":
            logger.error("%s", error.message)
