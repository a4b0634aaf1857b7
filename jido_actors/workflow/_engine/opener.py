"""How each kind of call begins: read the run, check that the call fits it, and claim it.

The reading comes first, and the claim succeeds only if the run has not moved since. So a call that is refused
never holds the run, and cannot get in the way of the call that is right.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jido_actors._action.context import new_id
from jido_actors._action.isolation import isolate
from jido_actors._action.mappings import as_mapping
from jido_actors._machine import Machine
from jido_actors.errors import ExecutionCancelledError, RunConflictError
from jido_actors.workflow._control import START, UNSET, Unset
from jido_actors.workflow._engine.answers import once_at_rest, open_question, questions_of
from jido_actors.workflow._engine.children import Children
from jido_actors.workflow._engine.compiled import CompiledGraph, CompiledNode
from jido_actors.workflow._engine.facts import cancelling, maybe_running, own_copy, record
from jido_actors.workflow._engine.holding import Holding
from jido_actors.workflow._engine.limits import StoreWaits, given_limits
from jido_actors.workflow._engine.lineage import ROOT, Lineage
from jido_actors.workflow._engine.machine import KnownResult, RunMachine
from jido_actors.workflow._engine.migrate import migration
from jido_actors.workflow._engine.outcomes import interrupted, result_of
from jido_actors.workflow._engine.parent_machine import ParentMachine
from jido_actors.workflow._engine.parent_walker import ParentWalker
from jido_actors.workflow._engine.reader import RunReader
from jido_actors.workflow._engine.recent import RecentRuns
from jido_actors.workflow._engine.walker import Walker
from jido_actors.workflow._results import Pending
from jido_actors.workflow._runs.branches import Branch
from jido_actors.workflow._runs.journal import Journal
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow._runs.state import Facts, copies_of, copy_of
from jido_actors.workflow._runs.stored import Cancel, RunPlacement, StoredRun, Write
from jido_actors.workflow._runs.transitions import apply
from jido_actors.workflow.savers._coordinator import Coordinator, Taken
from jido_actors.workflow.savers.base import Claim, Saver, checked_labels, conflict
from jido_actors.workflow.savers.memory import MemorySaver

Begin = Callable[[], Machine]


class RunOpener:
    """One call. Its methods copy the caller's values at once, and give the rest of the work as a function.

    That function may wait for the store. It gives the machine that carries the call out, or raises.
    """

    def __init__(
        self,
        graph: CompiledGraph,
        saver: Saver | None,
        recent: RecentRuns,
        run_id: str,
        context: Any = None,
        run_timeout: float | Unset | None = UNSET,
        lineage: Lineage = ROOT,
    ) -> None:
        self.context = isolate(dict(as_mapping(context, "context")))
        self.limits = graph.default_limits if run_timeout is UNSET else given_limits(run_timeout)
        self.waits = StoreWaits(run_id, self.limits.nodes)
        self._graph = graph
        self._saver = saver
        self._recent = recent
        self._run_id = run_id
        self._lineage = lineage
        self._made_reader: RunReader | None = None
        self._birth: Facts = {}  # What the first record says of a child. Only a parent's call has it.
        self._is_limited = False  # Whether the call, or the parent's, counts against a queue.
        self._needs_slot = False  # Whether this child may start only in a free slot.

    def invoke(self, state: Any, labels: object = None) -> Begin:
        placement = None
        if labels is not None and (checked := checked_labels(labels)):
            Coordinator(self._saver, "labels")
            placement = RunPlacement(labels=checked)
        if self._saver is None and self._graph.has_children:
            # Parent and child meet in a store. This one goes with the call, so nothing can be recovered.
            self._saver, self.limits = MemorySaver(), self.limits._replace(is_default=False)
        if self._saver is None:
            run = Run(self._run_id)
            apply(run, "start", run.root, self._first_facts(state))
            return functools.partial(
                RunMachine, Walker(self._graph, run, None, self.context, self.limits), None
            )
        return self.start(state, placement)

    def start(self, state: Any, placement: RunPlacement | None) -> Begin:
        return functools.partial(self._claim, self._started(state), is_new=True, placement=placement)

    def queued(self, state: Any, placement: RunPlacement, wake_at: float | None) -> Write:
        """The first write of a run that is to wait for a Runner."""
        write = self._started(state).take("queued")
        assert write.summary is not None
        write.summary, write.placement = dataclasses.replace(write.summary, wake_at=wake_at), placement
        return write

    def resume(self, value: Any, interrupt_id: str | None) -> Begin:
        resume = self._resume_parent if self._graph.has_children and not self._birth else self._resume
        return functools.partial(resume, copy_of(value), interrupt_id)

    def recover(self) -> Begin:
        return self._recover

    def abort(self) -> Begin:
        return self._abort

    def taken(self, taken: Taken) -> Machine:
        """Go on with a run that a Runner has claimed. It writes nothing, and raises if that does not fit."""
        stored = taken.stored
        journal = self._reader.journal_of(stored)
        run, status = journal.run, stored.summary.status
        self._lineage.require_fit(run)
        journal.tells_parent = bool(run.origin)
        if taken.inbox.cancel is not None:
            self._begin(journal, "abort", run.root, cancelling(stored, run, taken.inbox.cancel))
        elif status == "running":
            self._begin(
                journal, "recover", run.root, {"afresh": False, "in_doubt": maybe_running(status, run)}
            )
        elif self._news(run) or run.version != self._graph.version:
            self._begin(journal, "wake", run.root, {})
        else:
            migration(run, self._graph, run.shape)
        # A queued run may be a failed child's retry, and a failed run is told nothing.
        walker = self._walker(journal, stirs_all=status != "paused")
        # Within a family, a wait gets its signal only by asking for it, since others may want the same.
        walker.first_inbox = None if run.origin or (run.children and run.questions.clocked) else taken.inbox
        return self._machine(
            walker, journal, taken.claim, status != "queued" or stored.length != 1, is_taken=True
        )

    def requeue(self) -> None:
        """Have a Runner try a failed child again."""
        journal = self._reader.read()[1]
        self._begin(journal, "recover", journal.run.root, {"afresh": True, "in_doubt": []})
        self.waits.ask(self._reader.saver.claim, self._run_id, journal.take("queued")).release()

    def look(self) -> Run:
        """The run, for a caller to see."""
        return self._reader.shown(self._reader.read()[1].run)

    @property
    def _reader(self) -> RunReader:
        """Raises `NoSaverError` if there is nothing to read."""
        if self._made_reader is None:
            self._made_reader = RunReader(self._graph, self._saver, self._recent, self._run_id, self.waits)
        return self._made_reader

    def _first_facts(self, state: Any) -> Facts:
        graph = self._graph
        identity = graph.name, graph.version, graph.shape.text, new_id(8)
        return {"identity": identity, "set": graph.channels.first_values(own_copy(state)), **self._birth}

    def _started(self, state: Any) -> Journal:
        journal = Journal(run := Run(self._run_id))
        record(journal, "start", run.root, self._first_facts(state) | self._news(run))
        if START in self._graph.fixed_next:  # Naming the first node in the first record saves a write.
            run.root.next = self._graph.fixed_next[START]
            journal.route(run.root)
        return journal

    def _resume_parent(self, value: Any, interrupt_id: str | None) -> Machine:
        if interrupt_id is None:
            try:
                return self._resume(value, None)
            except RunConflictError:
                # It may wait only for the question that is open now, and not for a later one.
                run = self._reader.read()[1].run
                if len(questions_of(run)) != 1:
                    raise
                interrupt_id = open_question(run, None)[1].interrupt_id
        return once_at_rest(functools.partial(self._resume, value, interrupt_id), self.waits)

    def _resume(self, value: Any, interrupt_id: str | None) -> Machine:
        stored, journal = self._read_own()
        status = stored.summary.status
        if status != "paused":
            hint = "; if its process has died, use recover" if status == "running" else ""
            refusal = conflict(self._run_id, "not_paused", f"is not paused: its status is {status}{hint}")
            raise refusal.with_details(status=status)
        if stored.standing.cancel is not None:
            return self._cancel(stored, journal, stored.standing.cancel)
        branch, question = open_question(journal.run, interrupt_id)
        if question.wake_at is not None and self._reader.now() >= question.wake_at:
            text = f"takes no answer to {question.interrupt_id!r}, since its timeout has passed"
            raise conflict(self._run_id, "stale_interrupt_id", text)
        if branch.question is None or branch.question.child is None:
            return self._take(journal, "answer", branch, {"node": branch.next, "value": value})
        machine = self._take(journal, "wake", journal.run.root, {})
        assert isinstance(machine, ParentMachine)
        machine.answer_child(branch, self._graph.nodes[branch.next or ""], value, question.interrupt_id)
        return machine

    def _recover(self) -> Machine:
        stored, journal = self._read_own()
        status, run = stored.summary.status, journal.run
        if stored.standing.cancel is not None:
            return self._cancel(stored, journal, stored.standing.cancel)
        if status in ("queued", "paused") and self._reader.is_due(stored, run):
            return self._take(journal, "wake", run.root, {})
        if status == "queued":
            delay = Pending(
                f"{run.nonce}-delay", run.root.next or START, None, "timer", stored.summary.wake_at
            )
            return KnownResult(
                interrupted(run.run_id, copies_of(self._reader.shown(run).root.state), [delay])
            )
        afresh = status == "failed" and not (run.is_undoing or run.aborted)
        if status != "running" and not afresh and not run.failed_undos:
            if status == "paused":
                migration(run, self._graph, run.shape)
            return KnownResult(result_of(self._reader.shown(run)))
        facts = {"afresh": afresh, "in_doubt": maybe_running(status, run)}
        return self._take(
            journal, "recover", run.root, facts | ({"retries_undos": True} if run.failed_undos else {})
        )

    def _abort(self) -> Machine:
        stored, journal = self._read_own()
        status, run, run_id = stored.summary.status, journal.run, self._run_id
        if status == "completed" and not self._birth:  # A parent undoes a child that has completed.
            raise conflict(run_id, "completed", "has completed, so there is nothing to abort")
        if status == "failed" and (run.is_undoing or run.aborted):
            return KnownResult(result_of(self._reader.shown(run)))
        error = ExecutionCancelledError(f"run {run_id} was aborted", {"run_id": run_id, "reason": "aborted"})
        return self._take(
            journal, "abort", run.root, {"error": error, "in_doubt": maybe_running(status, run)}
        )

    def _cancel(self, stored: StoredRun, journal: Journal, how: Cancel) -> Machine:
        return self._take(journal, "abort", journal.run.root, cancelling(stored, journal.run, how))

    def _read_own(self) -> tuple[StoredRun, Journal]:
        """For a call that runs nodes. Only its parent knows where a child's are to run."""
        stored, journal = self._reader.read()
        if (parent := stored.standing.placement.parent) is not None and not self._birth:
            raise conflict(self._run_id, "child", f"is a child of run {parent}; call that run's workflow")
        return stored, journal

    def _take(self, journal: Journal, kind: str, branch: Branch, facts: Facts) -> Machine:
        self._begin(journal, kind, branch, facts)
        return self._claim(
            journal, answered=branch if kind == "answer" else None, stirs_all=kind == "recover"
        )

    def _begin(self, journal: Journal, kind: str, branch: Branch, facts: Facts) -> None:
        """Record what the call begins with, and bring the run to this version. Raises if it does not fit."""
        run, graph = journal.run, self._graph
        old_shape = run.shape
        record(journal, kind, branch, facts | self._news(run))
        if (conversion := migration(run, graph, old_shape)) is not None:
            record(journal, "migrate", run.root, conversion)

    def _news(self, run: Run) -> Facts:
        """What this call tells the run about itself."""
        facts: Facts = {}
        if keys := {str.__str__(key) for key in self.context if isinstance(key, str)} - run.context_keys:
            facts["context_keys"] = sorted(keys)
        if run.shape and run.version == self._graph.version and run.shape != self._graph.shape.text:
            facts["shape"] = self._graph.shape.text  # So that the smaller graph now refuses the run.
        return facts

    def _claim(
        self,
        journal: Journal,
        is_new: bool = False,
        answered: Branch | None = None,
        placement: RunPlacement | None = None,
        stirs_all: bool = False,
    ) -> Machine:
        saver = self._reader.saver
        if self.waits.is_called_off:
            raise ExecutionCancelledError("the call was cancelled before it began")
        walker = self._walker(journal, answered, stirs_all)
        write = journal.take("running")
        write.placement, write.needs_slot = placement, self._needs_slot
        claim: Claim = self.waits.ask(saver.create if is_new else saver.claim, self._run_id, write)
        return self._machine(walker, journal, claim, not is_new)

    def _walker(self, journal: Journal, answered: Branch | None = None, stirs_all: bool = False) -> Walker:
        """With `stirs_all`, news of the run's children may have been lost, so each is looked at."""
        run, kind = journal.run, ParentWalker if self._graph.has_children else Walker
        walker = kind(self._graph, run, journal, self.context, self.limits, answered)
        if self._birth:
            walker.agenda.is_inner, walker.agenda.supervisor = True, self._lineage.supervisor
        if stirs_all and isinstance(walker, ParentWalker):
            walker.stir(*run.questions.by_child.values())
        elif isinstance(walker, ParentWalker) and self._reader.slots is not None and not run.aborted:
            walker.go_on_with(self._reader.slots)
        return walker

    def _machine(
        self, walker: Walker, journal: Journal, claim: Claim, is_resumed: bool, is_taken: bool = False
    ) -> Machine:
        holding = Holding(self._reader.saver, claim, journal, self.waits, self._recent)
        if not isinstance(walker, ParentWalker):
            return RunMachine(walker, holding, is_resumed)
        self._is_limited |= holding.is_limited
        opener = functools.partial(self._for_child, walker.run)
        children = Children(walker.run, holding.saver, self.waits, opener, are_queued=is_taken)
        return ParentMachine(walker, holding, is_resumed, children)

    def _for_child(
        self, parent: Run, node: CompiledNode, child_id: str, is_beside_another: bool
    ) -> RunOpener:
        assert node.child is not None
        lineage = self._lineage.below(self._graph, node)
        opener = RunOpener(node.child, self._saver, self._recent, child_id, None, None, lineage)
        opener.context, opener.waits = self.context, self.waits
        opener._is_limited, opener._needs_slot = self._is_limited, self._is_limited and is_beside_another
        reported = None if node.output else self._graph.channels.keys.union(parent.root.reported or ())
        opener._birth = {"lineage": ((*parent.origin, lineage.origin[-1]), lineage.bound_by, reported)}
        opener._birth["ancestors"] = (*parent.ancestors, (parent.run_id, parent.nonce))
        return opener
