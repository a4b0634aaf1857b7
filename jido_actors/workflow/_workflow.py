"""A compiled workflow, and the calls that run it."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping
from typing import Any

from jido_actors._pool.options import refusal
from jido_actors.workflow._awaiting import await_result
from jido_actors.workflow._control import UNSET, Unset
from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.lineage import Lineage
from jido_actors.workflow._engine.opener import RunOpener
from jido_actors.workflow._engine.repairs import Repair
from jido_actors.workflow._follow import Follower
from jido_actors.workflow._graph.mermaid import to_mermaid
from jido_actors.workflow._graph.spec import CompileOptions, GraphSpec, Nestable
from jido_actors.workflow._launcher import Launcher, WorkflowCall
from jido_actors.workflow._results import RunResult
from jido_actors.workflow._runs.history import Checkpoint, latest_checkpoint
from jido_actors.workflow._runs.stored import DEFAULT_QUEUE, RunPlacement
from jido_actors.workflow._stream import RunHandle, Stream
from jido_actors.workflow.savers._coordinator import Coordinator
from jido_actors.workflow.savers.base import Saver, checked_labels, checked_queue, checked_run_id, is_seconds

Seconds = float | Unset | None
Values = Mapping[str, Any] | None
Labels = Mapping[str, str] | None


def generate_run_id() -> str:
    """A new run id: 16 hexadecimal characters, which nobody can guess."""
    return os.urandom(8).hex()


class Workflow(Nestable):
    """What `Graph.compile` gives. It never changes, and any number of threads may run it at once.

    In each call, `run_timeout` limits that call, `context` goes to the nodes and is never stored, and
    `reply_to` gets progress and `Emit` messages. `RunConflictError` is raised, and nothing runs, if the run
    is held by someone else or does not fit the call.

    `run_timeout` defaults to 60 seconds, plus each node's `timeout` times its attempts. With a saver,
    reaching it undoes nothing, and `recover` goes on. Reaching a limit that was given fails the run.
    """

    def __init__(self, graph: GraphSpec, options: CompileOptions) -> None:
        self._graph = graph
        self._options = options
        self._launcher = Launcher(CompiledGraph(graph, options), options.saver, Lineage(options.supervisor))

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
        labels: Labels = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunResult:
        """Start a run, and go on until it completes, pauses or fails.

        Args:
            state: The first state, a mapping with string keys.
            run_id: 1 to 512 printable characters. By default, `generate_run_id()` makes one.
            labels: A mapping of strings to strings, by which `Saver.runs` finds the run.
            run_timeout: Seconds for this call, or `None` for no limit. Reaching a limit that was given fails
                the run. The default is 60 plus each node's `timeout` times its attempts; with a saver,
                reaching that undoes nothing, and `recover` goes on.
            context: A mapping for the nodes. Its values are never stored, so give it to every call.
            reply_to: A mailbox, as for `run_async`, which gets progress and `Emit` messages.

        Returns:
            `Completed`, `Interrupted` or `Failed`.

        Raises:
            RunConflictError: The `run_id` is taken.
        """
        call = WorkflowCall(_new(run_id), run_timeout, context, reply_to, RunOpener.invoke, (state, labels))
        return self._launcher.complete(call)

    def resume(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunResult:
        """Answer a paused run, and go on until it completes, pauses again or fails.

        Args:
            run_id: The run's id.
            value: The answer. If the question's `schema` refuses it, the run stays paused.
            interrupt_id: The question's id. With none, the answer is for whichever question is open now. That
                is refused if several are, or if an earlier one was given up.
            run_timeout: As for `invoke`.
            context: As for `invoke`.
            reply_to: As for `invoke`.

        Returns:
            What `invoke` would. With no saver, no such run or a refused answer, `Failed`.

        Raises:
            RunConflictError: The run is held by someone else, is not waiting for this answer, or was stored
                by a graph that does not fit this one. Nothing has run.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.resume, (value, interrupt_id))
        return self._launcher.complete(call)

    def recover(
        self, run_id: str, *, run_timeout: Seconds = UNSET, context: Values = None, reply_to: Any = None
    ) -> RunResult:
        """Go on after a crash, a cancel, or a failure that undid nothing, and try failed undos again.

        Args:
            run_id: The run's id. One with nothing to do gives its stored result.
            run_timeout: As for `invoke`.
            context: As for `invoke`.
            reply_to: As for `invoke`.

        Returns:
            What `invoke` would. With no saver or no such run, `Failed`.

        Raises:
            RunConflictError: The run is held by someone else, or was stored by a graph that does not fit this
                one. Nothing has run.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.recover)
        return self._launcher.complete(call)

    def abort(
        self, run_id: str, *, run_timeout: Seconds = UNSET, context: Values = None, reply_to: Any = None
    ) -> RunResult:
        """Undo and end a run that nobody is running, whatever the failure policy.

        Args:
            run_id: The run's id.
            run_timeout: As for `invoke`.
            context: For the undos.
            reply_to: As for `invoke`.

        Returns:
            `Failed`, whose `compensation_errors` is empty if every undo succeeded.

        Raises:
            RunConflictError: The run is held by someone else, has completed, or was stored by a graph that
                does not fit this one.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.abort)
        return self._launcher.complete(call)

    def invoke_async(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunHandle:
        """Start what `invoke` would, and return a `RunHandle`. Cancelling that undoes nothing.

        `state`, `run_id`, `labels`, `run_timeout`, `context`, `reply_to` and the errors are as for `invoke`.
        """
        call = WorkflowCall(_new(run_id), run_timeout, context, reply_to, RunOpener.invoke, (state, labels))
        return self._launcher.launch(call)

    def resume_async(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> RunHandle:
        """Start what `resume` would, and return a `RunHandle`.

        `run_id`, `value`, `interrupt_id`, `run_timeout`, `context`, `reply_to` and the errors are as for
        `resume`, except that it raises `NoSaverError` or `NoCheckpointError` if there is no saver or no such
        run.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.resume, (value, interrupt_id))
        return self._launcher.launch(call)

    def recover_async(
        self, run_id: str, *, run_timeout: Seconds = UNSET, context: Values = None, reply_to: Any = None
    ) -> RunHandle:
        """Start what `recover` would, and return a `RunHandle`.

        `run_id`, `run_timeout`, `context`, `reply_to` and the errors are as for `recover`, except that it
        raises `NoSaverError` or `NoCheckpointError` if there is no saver or no such run.
        """
        return self._launcher.launch(WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.recover))

    def stream_events(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> Stream:
        """Start what `invoke` would, and return a `Stream` of its events. Closing that undoes nothing.

        `state`, `run_id`, `labels`, `run_timeout`, `context`, `reply_to` and the errors are as for `invoke`.
        """
        call = WorkflowCall(_new(run_id), run_timeout, context, reply_to, RunOpener.invoke, (state, labels))
        return Stream(functools.partial(self._launcher.launch, call))

    def resume_events(
        self,
        run_id: str,
        value: Any,
        *,
        interrupt_id: str | None = None,
        run_timeout: Seconds = UNSET,
        context: Values = None,
        reply_to: Any = None,
    ) -> Stream:
        """Start what `resume` would, and return a `Stream` of its events.

        `run_id`, `value`, `interrupt_id`, `run_timeout`, `context`, `reply_to` and the errors are as for
        `resume`, except that it raises `NoSaverError` or `NoCheckpointError` if there is no saver or no such
        run.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.resume, (value, interrupt_id))
        return Stream(functools.partial(self._launcher.launch, call))

    def recover_events(
        self, run_id: str, *, run_timeout: Seconds = UNSET, context: Values = None, reply_to: Any = None
    ) -> Stream:
        """Start what `recover` would, and return a `Stream` of its events.

        `run_id`, `run_timeout`, `context`, `reply_to` and the errors are as for `recover`, except that it
        raises `NoSaverError` or `NoCheckpointError` if there is no saver or no such run.
        """
        call = WorkflowCall(run_id, run_timeout, context, reply_to, RunOpener.recover)
        return Stream(functools.partial(self._launcher.launch, call))

    def enqueue(
        self,
        state: Any,
        *,
        run_id: str | None = None,
        queue: str = DEFAULT_QUEUE,
        labels: Labels = None,
        delay: float = 0.0,
    ) -> str:
        """Store a new run for a `Runner` to start.

        Args:
            state: As for `invoke`.
            run_id: As for `invoke`.
            queue: Only a Runner that serves this queue takes it.
            labels: As for `invoke`.
            delay: Seconds before it may start.

        Returns:
            The run's id.

        Raises:
            RunConflictError: The `run_id` is taken.
            InvalidInputError: The state cannot be stored.
            ConfigurationError: Another argument is bad.
            NoSaverError: The workflow has no saver.
            SaverError: The store cannot be written.
        """
        store, run_id = Coordinator(self.saver, "enqueue"), _new(run_id)
        if not (is_seconds(delay) and delay < math.inf):
            raise refusal("delay", delay, "a number of seconds, 0 or more")
        placement = RunPlacement(checked_queue(queue), checked_labels(labels))
        write = self._launcher.opener(run_id).queued(state, placement, store.now() + delay if delay else None)
        store.enqueue(run_id, write)
        return run_id

    def result(self, run_id: str, timeout: float | None = None) -> RunResult:
        """Wait until a run ends or asks a question, whoever runs it.

        Args:
            run_id: The run's id.
            timeout: Seconds to wait, or `None` for no limit. The run goes on either way.

        Returns:
            What `invoke` would. If the wait ran out, `Failed` with an `AsyncTimeoutError`.

        Raises:
            RunConflictError: The run is of another graph.
        """
        return await_result(self.saver, self.name, checked_run_id(run_id), timeout)

    def follow(self, run_id: str, after: str | None = None) -> Follower:
        """Read a run's steps and `Emit` messages, past and future, until it ends. Leaving changes nothing.

        Args:
            run_id: The run's id.
            after: The `cursor` of the last event that was read. By default, it begins at the run's start.

        Returns:
            `RunEvent`s, for `for` or `async for`, with the messages of its children. While this process runs
            the run, they include `context.emit` values. Reading raises `NoCheckpointError` if there is no
            such run, and `SaverError` if the store fails.
        """
        return Follower(self.saver, self.name, checked_run_id(run_id), after)

    def update(
        self, run_id: str, updates: Values = None, *, goto: str | None = None, expect_step: int | None = None
    ) -> Checkpoint:
        """Repair a run that nobody is running. No node runs, and a failed run stays failed until `recover`.

        Args:
            run_id: The run's id.
            updates: They replace values in the state, with no reducer.
            goto: The node to go on at, or `END`. It drops what the run waited for, and queues it.
            expect_step: The `step` of the newest checkpoint that you have seen.

        Returns:
            The `Checkpoint` that this adds.

        Raises:
            RunConflictError: The run is held, has completed or was undone, or has moved on from
                `expect_step`.
        """
        return Repair(self._launcher.graph, self.saver, run_id, "update").update(updates, goto, expect_step)

    def fork(self, run_id: str, step: int, updates: Values = None, *, new_run_id: str | None = None) -> str:
        """Queue a copy of a run as it once was. It has new idempotency keys, and undoes only its own visits.

        Args:
            run_id: The run to copy.
            step: The `step` of the checkpoint to copy it at.
            updates: They replace values in the copy's state.
            new_run_id: By default, `generate_run_id()` makes one.

        Returns:
            The copy's id.

        Raises:
            ConfigurationError: There is no such step.
            RunConflictError: `new_run_id` is taken.
        """
        new_run_id = _new(new_run_id)
        Repair(self._launcher.graph, self.saver, run_id, "fork").fork(step, updates, new_run_id)
        return new_run_id

    def preflight_resume(self, run_id: str) -> Checkpoint:
        """Return the latest `Checkpoint` of the run `run_id`, and change nothing.

        Raises:
            NoSaverError: The workflow has no saver.
            NoCheckpointError: There is no such run.
        """
        return latest_checkpoint(self._launcher.opener(run_id).look())

    def to_mermaid(self) -> str:
        """The nodes and edges, as a Mermaid flowchart."""
        return to_mermaid(self._graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workflow, (self._graph, self._options)

    def __repr__(self) -> str:
        return f"<Workflow {self.name} version {self.version!r} with {len(self._graph.nodes)} nodes>"


def _new(run_id: str | None) -> str:
    return generate_run_id() if run_id is None else run_id
