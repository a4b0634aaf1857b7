"""The walker: it takes events, moves a `Run` through its graph, and returns commands. It does no I/O.

It decides where each branch goes next. `Agenda` says what each is doing, `Attempts` makes their calls, and
`Undoer` takes the run back. When no branch is ready or busy, the run settles: it starts the next undo, or it
finishes.

A call that cannot go on, through no fault of its run, is suspended: nothing more starts or is undone, and
once nothing is busy it finishes with the run still `running`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jido_actors._action.results import Err
from jido_actors._machine import Answer, Call, Command, Kill, Open, SetTimer
from jido_actors._wire.codec import CodecError
from jido_actors.errors import JidoError, RunTimeoutError
from jido_actors.workflow._control import END
from jido_actors.workflow._engine.agenda import Agenda
from jido_actors.workflow._engine.attempts import Attempts
from jido_actors.workflow._engine.commands import ReadInbox, Store, WalkerCommand
from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.limits import Limits, run_timed_out
from jido_actors.workflow._engine.outcomes import missed_join, result_of
from jido_actors.workflow._engine.spans import Spans
from jido_actors.workflow._engine.undoer import Undoer
from jido_actors.workflow._engine.waits import Waits, pause_facts
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._runs.branches import Branch
from jido_actors.workflow._runs.journal import Journal
from jido_actors.workflow._runs.run import Run
from jido_actors.workflow.savers._coordinator import Inbox


class Walker:
    """Walks one run for one call. With `answered`, every branch but that one is known to be at rest."""

    def __init__(
        self,
        graph: CompiledGraph,
        run: Run,
        journal: Journal | None,
        context: Mapping[str, Any],
        limits: Limits,
        answered: Branch | None = None,
    ) -> None:
        self.run = run
        self.agenda = Agenda(run, journal, context)
        self.first_inbox: Inbox | None = None  # If it came with the claim.
        self._compiled = graph
        self._limits = limits
        self._first = answered or run.root
        self._waits = Waits(run)
        self._undoer = Undoer(self.agenda, graph, limits)
        self._attempts = Attempts(self.agenda, graph, self._undoer)
        self._cancellation: JidoError | None = None
        self._status: str | None = None  # Set at the finish.

    def start(self, tracing: bool, resumed: bool, spent: float) -> list[WalkerCommand]:
        """`spent` is how many seconds of its limit the call has used in waiting for the store."""
        agenda = self.agenda
        if tracing:
            agenda.spans = Spans(self.run, resumed)
            agenda.out.append(Open(agenda.spans.run))
        self._admit_first()
        seconds = self._limits.nodes
        if seconds is not None and seconds <= spent:
            return self.on_deadline()
        agenda.set_deadline(seconds and seconds - spent)
        if self.first_inbox is not None:
            self._hear(self.first_inbox, None)
        elif agenda.is_listening():
            agenda.out.append(self._waits.look_at_once())
        return self._commands(is_first=True)

    def on_result(self, answer: Answer) -> list[WalkerCommand]:
        call, outcome = answer.call, answer.outcome
        if isinstance(outcome, Err) and outcome.error.details.get("reason") == "supervisor_stopped":
            return [*self.agenda.close(call, outcome.error), *self.abandon(outcome.error, [call])]
        self._attempts.on_result(answer)
        return self._commands()

    def on_timer(self, timer: SetTimer) -> list[WalkerCommand]:
        agenda = self.agenda
        branch, was_posting = timer.key
        if timer is self._waits.alarm:
            self._waits.alarm = None
            if agenda.is_listening():
                agenda.read_inbox(self.run.undoer)
            return self._commands()
        if agenda.busy.get(branch) is not timer:  # The deadline has already ended this wait.
            return []
        if was_posting:
            return self.on_dispatched(branch, None)
        agenda.wake(branch)
        # Another host may have taken the run over during the wait. A write finds that out before a retry.
        return self._commands(must_store=True)

    def on_dispatched(self, branch: Branch, error: JidoError | None) -> list[WalkerCommand]:
        self._attempts.on_dispatched(branch, error)
        return self._commands()

    def on_inbox(self, reading: ReadInbox, inbox: Inbox) -> list[WalkerCommand]:
        branch, pause = reading.branch, reading.pause
        self.agenda.wake(branch)
        if pause is not None:
            self.agenda.apply("pause", branch, pause_facts(pause, inbox.now))
        self._hear(inbox, pause and branch)
        return self._commands()

    def on_visits_read(self, earlier: Run) -> list[WalkerCommand]:
        self._undoer.on_visits_read(earlier)
        return self._commands()

    def on_deadline(self) -> list[WalkerCommand]:
        agenda = self.agenda
        agenda.expired, self._undoer.is_timed = True, False
        agenda.end_waits()
        run, limits = self.run, self._limits
        if agenda.is_inner:  # Its parent decides what the timeout leads to.
            details = {"run_id": run.run_id}
            agenda.suspension = agenda.suspension or RunTimeoutError("its parent ran out of time", details)
        elif limits.is_default and agenda.journal is not None and run.error is None:
            more = (
                ", the default; nothing was undone, so go on with recover, and perhaps give it a run_timeout"
            )
            agenda.suspension = agenda.suspension or run_timed_out(run.run_id, limits.nodes, more)
        elif not self._undoer.has_begun:
            error = run_timed_out(run.run_id, limits.nodes)
            agenda.apply("timeout", run.root, {"error": error, "finishing": agenda.in_visits()})
        return self._commands()

    def on_cancel(self, error: JidoError, keeps: bool) -> list[WalkerCommand]:
        """Kill the nodes, and end as an abort does. A run that is undoing goes on, unless it `keeps`."""
        agenda = self.agenda
        is_undoing = self._undoer.has_begun or self.run.is_undoing
        if self._status or self._cancellation or self.run.keeps_effects or (is_undoing and not keeps):
            return []
        self._cancellation, agenda.expired = error, True
        agenda.end_waits()
        facts = {"error": error, "in_doubt": agenda.killed, "finishing": agenda.in_visits(), "keeps": keeps}
        agenda.apply("abort", self.run.root, facts)
        agenda.suspension = None
        agenda.out.append(Kill(error))
        return self._commands()

    def reopen(self) -> None:
        """The store has refused the run's end, since a cancel came first."""
        self._status = None

    def suspend(self, error: JidoError) -> None:
        """Record that the call was ended from outside. Its nodes are dead by now."""
        agenda, undoer = self.agenda, self.run.undoer
        killed = [
            each.path for each, work in agenda.busy.items() if type(work) is Call and each is not undoer
        ]
        agenda.apply("suspend", self.run.root, {"error": error, "in_doubt": agenda.killed + killed})

    def wanted_by(self, reading: ReadInbox) -> tuple[list[tuple[str, float | None]], set[int]]:
        """The waits that `on_inbox` will judge if it comes next, and the signals that it will pass over."""
        return self._waits.wanted(reading.pause), self._waits.received

    def abandon(self, error: JidoError, unsent: Iterable[Call] = ()) -> list[Command]:
        """End the call, and leave the run as it was last stored."""
        for call in unsent:
            self.agenda.busy.pop(call.key[0], None)
        return self.agenda.closing(self.abandoned(error))

    def abandoned(self, error: JidoError) -> RunResult:
        """The result of a call that is ended from outside. Any thread may ask, so this only reads."""
        calls = [work for branch, work in list(self.agenda.busy.items()) if branch is not self.run.undoer]
        return result_of(self.run, error, running=[each.key[0] for each in calls if isinstance(each, Call)])

    def _admit_first(self) -> None:
        self.agenda.slots.admit_only(self._first)

    def _commands(self, must_store: bool = False, is_first: bool = False) -> list[WalkerCommand]:
        """Move every branch as far as it can go, and return the commands, with any `Store` first."""
        agenda = self.agenda
        while agenda.ready or not (agenda.busy or self._status):
            if agenda.ready:
                self._advance(agenda.ready.popleft())
            else:
                self._settle()
        commands, agenda.out = agenda.out, []
        if (journal := agenda.journal) is not None:
            has_news = journal.unwritten and not (is_first and journal.has_only_a_receipt)
            if has_news or self._status or must_store:
                commands.insert(0, Store(journal.take(self._status)))
        return commands

    def _advance(self, branch: Branch) -> None:
        """Do the next thing for a branch that is ready."""
        run = self.run
        try:
            if branch.children is not None:
                return self._admit(branch)
            if branch.failed or branch.question or self.agenda.expired or self.agenda.suspension:
                return self._free_slot(branch)
            if branch.directives:
                return self._attempts.dispatch(branch)
            if (run.error or run.stopped) and not branch.finishing:
                return self._free_slot(branch)
            if branch.next is None:
                self._route(branch)
                if branch.children is not None:
                    return self._admit(branch)
            if branch.next == branch.goal:
                return self._free_slot(branch)
            return self._visit(branch)
        except (JidoError, CodecError) as fault:
            return self._attempts.fail(branch, branch.next or branch.node, fault)

    def _route(self, branch: Branch) -> None:
        agenda = self.agenda
        target = self._compiled.fixed_next.get(branch.node) or self._compiled.route(branch.node, branch.state)
        if not isinstance(target, str):
            return agenda.apply("fork", branch, target)
        if target == END != branch.goal:
            raise missed_join(branch)
        branch.next = target
        return None if agenda.journal is None else agenda.journal.route(branch)

    def _hear(self, inbox: Inbox, only: Branch | None) -> None:
        """End the waits that are over: that of one branch, or of all."""
        agenda = self.agenda
        if not agenda.is_listening():
            return
        try:
            for verdict in self._waits.verdicts(inbox, only):
                agenda.apply(verdict.kind, verdict.branch, verdict.facts)
                agenda.slots.readmit(verdict.branch)
                if agenda.journal is not None:
                    agenda.journal.received += verdict.received
        except JidoError as error:
            agenda.suspension = error
            agenda.end_waits()
        agenda.out += self._waits.next_look(inbox.now, only)

    def _visit(self, branch: Branch) -> None:
        self._attempts.begin(branch)

    def _admit(self, parent: Branch) -> None:
        if not self.agenda.slots.admit(parent):
            self._join(parent)

    def _free_slot(self, branch: Branch) -> None:
        """The branch has arrived, paused or halted, so another may have its place."""
        if (parent := self.agenda.slots.free(branch)) is not None:
            self._join(parent)

    def _join(self, parent: Branch) -> None:
        """Every branch of a fan-out is at rest. After `Stop`, those that fell short are merged too."""
        agenda = self.agenda
        children = parent.children or ()
        arrived = not parent.paused_below and all(
            each.next == each.goal and each.children is None for each in children
        )
        if self.run.error is None and not agenda.suspension and (arrived or self.run.stopped):
            try:
                if agenda.spans is not None:
                    agenda.spans.joined(parent)
                agenda.apply("join", parent, self._compiled.channels.merge(parent))
                return agenda.wake(parent)
            except (JidoError, CodecError) as fault:
                return self._attempts.fail(parent, parent.next or "", fault)
        return self._free_slot(parent)

    def _settle(self) -> None:
        """No branch can move: finish the run, or take the next step in undoing it."""
        agenda, run = self.agenda, self.run
        if agenda.suspension is not None:
            agenda.apply("suspend", run.root, {"error": agenda.suspension, "in_doubt": agenda.killed})
            return self._finish("running", agenda.suspension)
        if run.error is None:
            if run.stopped and run.root.children is not None:
                # The `Stop` came after these branches had paused, so they are still to be merged.
                return agenda.wake(run.root)
            if agenda.is_listening() and self._waits.looked_at_step != run.step:
                return agenda.read_inbox(run.undoer)
            is_paused = run.questions and not run.stopped
            return self._finish("paused", agenda.refusal) if is_paused else self._finish("completed")
        if run.keeps_effects or not (self._compiled.policy == "compensate" or run.aborted or run.is_undoing):
            return self._finish("failed")
        if not self._undoer.get_ready():
            return None
        if not (self._undoer.left or run.undoer.directives):
            return self._finish("failed")
        if agenda.expired:
            return self._finish("running")  # So that it is not pruned, and `recover` undoes the rest.
        return self._attempts.dispatch(run.undoer) if run.undoer.directives else self._undo()

    def _undo(self) -> None:
        self._undoer.call_next()

    def _finish(self, status: str, error: JidoError | None = None) -> None:
        self._status = status
        result = result_of(self.run, error)
        if status == "running" and error is None:  # The undos ran out of time.
            assert isinstance(result, Failed)
            left = [visit.node for visit in reversed(self._undoer.left)]
            late = run_timed_out(self.run.run_id, self._limits.undos)
            result.compensation_errors.append(late.with_details(not_undone=left))
        self.agenda.out += self.agenda.closing(result)
