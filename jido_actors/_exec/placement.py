"""An execution's calls that are under way, and where they run: on its supervisor, or one that they name."""

from __future__ import annotations

from typing import Any, cast

from jido_actors._action.targets import AnySupervisor
from jido_actors._machine import Call
from jido_actors._pool.backend import Backend, Ended, OwnJob
from jido_actors._pool.base import Abortable, BaseSupervisor
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import JidoError
from jido_actors.errors._foreign import with_hint, with_stack


class Placement:
    """The execution counts as under way on each supervisor that it has used, until `release`."""

    def __init__(self, supervisor: BaseSupervisor) -> None:
        self.supervisor = supervisor
        self._others: tuple[BaseSupervisor, ...] = ()  # Those that calls have named.
        self._is_released = False
        # By `Call.supervisor`. No backend stands in for a missing one, which may be a sandbox.
        self.backends: dict[AnySupervisor | None, Backend[Any]] = {}
        # Changed under the execution's lock. A job leaves only when nothing of it runs.
        self.jobs: dict[object, Call] = {}

    def admit(self, execution: Abortable, named: AnySupervisor | None) -> None:
        """Get the backend for the calls that name this supervisor. Raises `JidoError` if it has stopped."""
        if named is None:
            self.backends[None] = self.supervisor._admit(execution)
        elif named is self.supervisor:  # It has admitted the execution already, and may be draining by now.
            self.backends[named] = self.backends[None]
        else:
            named = chosen(named)
            if named not in self._others:
                self._others += (named,)  # First, so that `release` sees it or we see `release`.
            try:
                self.backends[named] = named._admit(execution)
            finally:
                if self._is_released or named not in self.backends:
                    named._release(execution)

    def supervisor_of(self, call: Call) -> BaseSupervisor:
        return self.supervisor if call.supervisor is None else chosen(call.supervisor)

    def kill(self, job: object, verdict: JidoError) -> None:
        call = self.jobs.get(job)
        if call is None or job is call:  # It has ended, or it never became a job.
            return
        if call.whole:
            cast("Abortable", job).abort(verdict)
        elif isinstance(job, OwnJob):
            job.kill(verdict)
        else:
            self.backends[call.supervisor].kill(job, verdict)

    def note_timeout(self, call: Call, ended: Ended, error: JidoError) -> Ended:
        """Count it, and add to its error all that is known. A nested execution does both by itself."""
        if call.whole and ended.job is not call:
            return ended
        self.supervisor_of(call)._count_timeout()
        error = error if ended.has_started else error.with_details(started=False)
        return ended._replace(failure=with_stack(with_hint(error, ended.hint), ended.stack))

    def disown(self, job: object) -> None:
        """After a kill: Ctrl-C has stopped the thread that was to submit the job, at any point."""
        if isinstance(job, OwnJob):
            job.disown()
        elif (call := self.jobs.get(job)) is not None and not call.whole:
            self.backends[call.supervisor].disown(job)

    def release(self, execution: Abortable) -> None:
        self._is_released = True
        for supervisor in self._others:
            supervisor._release(execution)
        self.supervisor._release(execution)
