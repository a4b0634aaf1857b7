"""A compiled workflow, and the calls that run it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from jido_actors._exec.audience import Feed
from jido_actors._exec.mailbox import Mailbox
from jido_actors._exec.owner import current_owner
from jido_actors._exec.run import complete, launch
from jido_actors._pool.supervisors import chosen
from jido_actors.errors import JidoError, NoCheckpointError, NoSaverError, RunConflictError
from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.machine import KnownResult, RunMachine
from jido_actors.workflow._engine.opener import RunOpener
from jido_actors.workflow._graph.mermaid import to_mermaid
from jido_actors.workflow._graph.spec import CompileOptions, GraphSpec
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._runs.history import Checkpoint, latest_checkpoint
from jido_actors.workflow._stream import RunHandle, Stream
from jido_actors.workflow.savers.base import Saver, checked_run_id

Values = Mapping[str, Any] | None


def generate_run_id() -> str:
    """A new run id: 16 hexadecimal characters, which nobody can guess."""
    return os.urandom(8).hex()


class Workflow:
    """What `Graph.compile` gives. It never changes, and any number of threads may run it at once.

    In each call, `run_timeout` limits that call, `context` goes to the nodes and is never stored, and
    `reply_to` gets progress and `Emit` messages. `RunConflictError` is raised, and nothing runs, if the run
    is held by someone else or does not fit the call.
    """

    def __init__(self, graph: GraphSpec, options: CompileOptions) -> None:
        self._graph = graph
        self._options = options
        self._compiled = CompiledGraph(graph, options)

    @property
    def name(self) -> str:
        """The graph's name."""
        return self._graph.name

    @property
    def version(self) -> int | str:
        """The graph's version."""
        return self._graph.version

    @property
    def saver(self) -> Saver | None:
        """Where its runs are stored, if anywhere."""
        return self._options.saver

    def invoke(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunResult:
        """Start a run, and go on until it completes, pauses or fails."""
        return _Launcher(
            self, run_timeout, context, reply_to, RunOpener.invoke, _new(run_id), state
        ).complete()

    def resume(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunResult:
        """Answer a paused run. With `interrupt_id`, the answer can only go to that question."""
        return _Launcher(
            self, run_timeout, context, reply_to, RunOpener.resume, run_id, value, interrupt_id
        ).complete()

    def recover(
        self, run_id: str, *, run_timeout: float | None = 60.0, context: Values = None, reply_to: Any = None
    ) -> RunResult:
        """Go on after a crash, a cancel, or a failure that undid nothing. Other runs give their result."""
        return _Launcher(self, run_timeout, context, reply_to, RunOpener.recover, run_id).complete()

    def abort(
        self, run_id: str, *, run_timeout: float | None = 60.0, context: Values = None, reply_to: Any = None
    ) -> RunResult:
        """Undo and end a run that nobody is running, whatever the failure policy. It gives `Failed`."""
        return _Launcher(self, run_timeout, context, reply_to, RunOpener.abort, run_id).complete()

    def invoke_async(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunHandle:
        """Start what `invoke` would, and return a `Handle` with the `run_id`."""
        return _Launcher(self, run_timeout, context, reply_to, RunOpener.invoke, _new(run_id), state).launch()

    def resume_async(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunHandle:
        """Start what `resume` would, and return a `Handle`. Raises if there is no saver or no such run."""
        return _Launcher(
            self, run_timeout, context, reply_to, RunOpener.resume, run_id, value, interrupt_id
        ).launch()

    def stream_events(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> Stream:
        """Start what `invoke` would, and give its events as they happen; then `.result`."""
        return Stream(
            _Launcher(self, run_timeout, context, reply_to, RunOpener.invoke, _new(run_id), state).launch
        )

    def resume_events(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: float | None = 60.0,
        context: Values = None,
        reply_to: Any = None,
    ) -> Stream:
        """Start what `resume` would, and give its events. Raises if there is no saver or no such run."""
        return Stream(
            _Launcher(
                self, run_timeout, context, reply_to, RunOpener.resume, run_id, value, interrupt_id
            ).launch
        )

    def preflight_resume(self, run_id: str) -> Checkpoint:
        """The run's latest checkpoint. It changes nothing, and raises if there is no saver or no such run."""
        _, run = RunOpener(self._compiled, self.saver).read(run_id)
        return latest_checkpoint(run)

    def to_mermaid(self) -> str:
        """The nodes and edges, as a Mermaid flowchart."""
        return to_mermaid(self._graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workflow, (self._graph, self._options)

    def __repr__(self) -> str:
        return f"<Workflow {self.name} version {self.version!r} with {len(self._graph.nodes)} nodes>"


class _Launcher:
    """One call. `begin` is the method of `RunOpener` that it starts with."""

    def __init__(
        self,
        workflow: Workflow,
        run_timeout: float | None,
        context: Values,
        reply_to: Any,
        begin: Callable[..., RunMachine | KnownResult],
        run_id: str,
        *arguments: Any,
    ) -> None:
        self._opener = RunOpener(workflow._compiled, workflow.saver, context, run_timeout)
        self._supervisor = workflow._options.supervisor
        self._reply_to = reply_to
        self._run_id = checked_run_id(run_id)
        self._begin = functools.partial(begin, self._opener, run_id, *arguments)

    def complete(self) -> RunResult:
        machine = self._machine(raised=(RunConflictError,))
        if isinstance(machine, KnownResult):
            return machine.result
        result: RunResult = self._drive(complete, machine, timed=self._opener.run_timeout is not None)
        return result

    def launch(self, feed: Feed | None = None) -> RunHandle:
        self._check_reply_to()  # A handle's error would have no way to arrive.
        machine = self._machine(raised=(RunConflictError, NoSaverError, NoCheckpointError))
        handle: RunHandle = self._drive(launch, machine, feed=feed, handle_class=RunHandle)
        handle.run_id = self._run_id
        return handle

    def _machine(self, raised: tuple[type[JidoError], ...]) -> RunMachine | KnownResult:
        try:
            self._check_reply_to()
            self._supervisor = chosen(self._supervisor)
            return self._begin()
        except raised:
            raise
        except JidoError as error:
            self._supervisor, self._opener.context = None, {}
            return KnownResult(Failed(error, None, self._run_id))

    def _check_reply_to(self) -> None:
        if self._reply_to is not None:
            Mailbox(self._reply_to, current_owner().waker)

    def _drive(self, driver: Callable[..., Any], machine: RunMachine | KnownResult, **options: Any) -> Any:
        try:
            context, reply_to = self._opener.context, self._reply_to
            return driver(machine, context=context, supervisor=self._supervisor, reply_to=reply_to, **options)
        except BaseException:
            machine.close()  # An interruption may have come before the execution took charge of the claim.
            raise


def _new(run_id: str | None) -> str:
    return generate_run_id() if run_id is None else run_id
