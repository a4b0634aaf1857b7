"""The walker: it takes events, moves a `Run` through its graph, and returns commands. It does no I/O.

A branch is always in one of three places: `_ready` to move, `_busy` waiting for the answer to one command,
or at rest (it has reached its goal, paused or failed, or waits for a slot in its fan-out). When nothing is
ready or busy, the run settles: it starts the next undo, or it finishes.

A visit is one branch's stay at one node, with all its attempts. Undos are run by a branch of their own,
`run.undoer`, one at a time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jido_actors._action.results import Err, Ok
from jido_actors._loop.interrupts import reraise_interruption
from jido_actors._machine import Answer, Call, Close, Command, Deadline, Finish, Open, Post, Timer
from jido_actors._wire.codec import CodecError
from jido_actors.errors import ConfigurationError, JidoError, RunTimeoutError, WorkflowError
from jido_actors.workflow._control import END, Emit, Interrupt, Stop
from jido_actors.workflow._engine.commands import CallHandler, ReadVisits, Store, WalkerCommand
from jido_actors.workflow._engine.compiled import CompiledGraph, CompiledNode, no_handler
from jido_actors.workflow._engine.outcomes import (
    as_jido_error,
    changes_of,
    may_have_acted,
    missed_join,
    naming_node,
    read_reply,
    result_of,
)
from jido_actors.workflow._engine.spans import Spans
from jido_actors.workflow._engine.undo import state_for_undo, undos_left
from jido_actors.workflow._results import Failed, RunResult
from jido_actors.workflow._runs.journal import Journal
from jido_actors.workflow._runs.run import Branch, Run, Visit
from jido_actors.workflow._runs.state import Facts


@dataclass(slots=True)
class _FanOut:
    waiting: deque[Branch]  # Branches that have no slot yet.
    active: int  # How many slots are taken.


class Walker:
    """Walks one run for one call.

    `visits_missing` says that the run was restored from a snapshot, which leaves out the earlier visits.
    They are read only if they have to be undone.
    """

    def __init__(
        self,
        graph: CompiledGraph,
        run: Run,
        journal: Journal | None,
        context: Mapping[str, Any],
        run_timeout: float | None,
        visits_missing: bool = False,
    ) -> None:
        self.run = run
        self.context = context
        self.may_start: Callable[[], bool] | None = None  # Given to each `Call`.
        self._compiled = graph
        self._journal = journal
        self._run_timeout = run_timeout
        self._visits_missing = visits_missing
        self._apply = run.apply if journal is None else journal.apply
        self._spans: Spans | None = None
        self._out: list[WalkerCommand] = []  # What the current event will return.
        self._ready: deque[Branch] = deque()
        self._busy: dict[Branch, Call | Timer | CallHandler | ReadVisits] = {}
        self._fans: dict[Branch, _FanOut] = {}
        self._undos: list[Visit] | None = None  # Those left, once undoing has begun. The last is next.
        self._is_timed = run_timeout is not None  # Whether the deadline for the nodes is still set.
        self._expired = False  # The deadline has passed, so no call may start.
        self._status: str | None = None  # Set at the finish.

    def start(self, tracing: bool, resumed: bool) -> list[WalkerCommand]:
        if tracing:
            self._spans = Spans(self.run, resumed)
            self._out.append(Open(self._spans.run))
        self._ready.append(self.run.root)
        if self._run_timeout == 0:
            return self.on_deadline()
        self._out.append(Deadline(self._run_timeout))
        return self._commands()

    def on_result(self, answer: Answer) -> list[WalkerCommand]:
        call, outcome = answer.call, answer.outcome
        branch, node = call.key
        del self._busy[branch]
        if isinstance(outcome, Ok):
            self._returned(call, branch, node, outcome)
        else:
            error = outcome.error if isinstance(outcome, Err) else WorkflowError("a node cannot continue")
            if error.details.get("reason") == "supervisor_stopped":
                return [*self._close(call, error), *self.abandon(error)]
            self._out += self._close(call, error)
            never_began = self._expired and error.details.get("started") is False
            if not (never_began and branch is self.run.undoer):
                self._attempt_failed(branch, node, error, in_doubt=may_have_acted(answer, error))
        return self._commands()

    def on_timer(self, timer: Timer) -> list[WalkerCommand]:
        branch, was_posting = timer.key
        if self._busy.get(branch) is not timer:  # The deadline has already ended this wait.
            return []
        if was_posting:
            return self.on_dispatched(branch, None)
        self._wake(branch)
        # Another host may have taken the run over during the wait. A write finds that out before a retry.
        return self._commands(must_store=True)

    def on_dispatched(self, branch: Branch, error: JidoError | None) -> list[WalkerCommand]:
        if error is None:
            self._mark_dispatched(branch, {})
            self._wake(branch)
        else:
            del self._busy[branch]
            self._attempt_failed(branch, self._compiled.nodes.get(branch.node), error)
        return self._commands()

    def on_visits_read(self, visits: list[Visit]) -> list[WalkerCommand]:
        self.run.visits[:0] = visits
        self._visits_missing = False
        del self._busy[self.run.undoer]
        return self._commands()

    def on_deadline(self) -> list[WalkerCommand]:
        self._expired = True
        for branch in [branch for branch, work in self._busy.items() if isinstance(work, Timer)]:
            self._wake(branch)
        if self._undos is None:
            self._apply(
                "timeout", self.run.root, {"error": self._timeout_error(), "finishing": self._in_visits()}
            )
        return self._commands()

    def abandon(self, error: JidoError, unsent: Iterable[Call] = ()) -> list[Command]:
        """End the call, and leave the run as it was last stored."""
        for call in unsent:
            self._busy.pop(call.key[0], None)
        return self._closing(self.abandoned(error))

    def abandoned(self, error: JidoError) -> RunResult:
        """The result of a call that is ended from outside. Any thread may ask, so this only reads."""
        calls = [work for branch, work in list(self._busy.items()) if branch is not self.run.undoer]
        return result_of(self.run, error, running=[each.key[0] for each in calls if isinstance(each, Call)])

    def _commands(self, must_store: bool = False) -> list[WalkerCommand]:
        """Move every branch as far as it can go, and return the commands, with any `Store` first."""
        while self._ready or not (self._busy or self._status):
            if self._ready:
                self._advance(self._ready.popleft())
            else:
                self._settle()
        commands, self._out = self._out, []
        if self._journal is not None and (self._journal.unwritten or self._status or must_store):
            commands.insert(0, Store(self._journal.take(self._status)))
        return commands

    def _wake(self, branch: Branch) -> None:
        self._busy.pop(branch, None)
        if branch is not self.run.undoer:  # `_settle` moves the undoer.
            self._ready.append(branch)

    def _advance(self, branch: Branch) -> None:
        """Do the next thing for a branch that is ready."""
        run = self.run
        try:
            if branch.children is not None:
                return self._admit(branch)
            if branch.failed or branch.question or self._expired:
                return self._free_slot(branch)
            if branch.directives:
                return self._dispatch(branch)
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
            return self._fail(branch, branch.next or branch.node, fault)

    def _route(self, branch: Branch) -> None:
        target = self._compiled.fixed_next.get(branch.node) or self._compiled.route(branch.node, branch.state)
        if not isinstance(target, str):
            return self._apply("fork", branch, target)
        if target == END != branch.goal:
            raise missed_join(branch)
        branch.next = target
        return None if self._journal is None else self._journal.route(branch)

    def _visit(self, branch: Branch) -> None:
        if branch.next == END:
            raise missed_join(branch)
        node = self._compiled.nodes[branch.next or ""]
        input = node.whole_input(branch.state) if node.whole else branch.state
        call = Call(node.target, input, self.context, (branch, node), timeout=node.timeout, whole=node.whole)
        visit: Facts = {"idempotency_key": self.run.key(branch)}
        call.visit = {**visit, "answers": branch.answers} if branch.answers else visit
        self._begin(call, branch.path)

    def _begin(self, call: Call, path: str) -> None:
        branch, node = call.key
        if self._spans is not None:
            opening = self._spans.open(branch, node.name, path, branch is self.run.undoer)
            call.span = opening.span
            self._out.append(opening)
        call.may_start = self.may_start
        self._busy[branch] = call
        self._out.append(call)

    def _close(self, call: Call, error: JidoError | None = None, **metadata: Any) -> list[Close]:
        if call.span is None or self._spans is None:
            return []
        self._spans.closed(call.span)
        return [Close(call.span, error, metadata=metadata or None)]

    def _returned(self, call: Call, branch: Branch, node: CompiledNode, outcome: Ok[Any]) -> None:
        is_undo = branch is self.run.undoer
        updates: Any = None
        try:
            updates = read_reply(call, node, outcome.value, self._compiled.channels)
            if isinstance(updates, Interrupt):
                if is_undo:
                    raise ConfigurationError(f"the undo of {node.name} cannot interrupt")
                self._apply("pause", branch, {"node": node.name, "value": updates.value})
                self._out += self._close(call, interrupted=True)
                return self._wake(branch)
            facts = changes_of(self._compiled, self.run.root if is_undo else branch, updates, outcome.extras)
            if is_undo:
                self._mark_undone(facts)
            else:
                if node.undo is not None:
                    facts["undo"] = True
                self._apply("node", branch, facts)
                self._ready.append(branch)
        except (JidoError, CodecError) as fault:
            self._out += self._close(call, as_jido_error(fault))
            # It ran to its end, so it has had its effect, and another attempt would only repeat that.
            facts = {"refused": updates} if type(updates) is dict else {"in_doubt": updates is None}
            return self._fail(branch, node.name, fault, facts)
        if call.span is not None:
            self._out += self._close(call)
        return None

    def _attempt_failed(
        self, branch: Branch, node: CompiledNode | None, error: JidoError, in_doubt: bool = False
    ) -> None:
        name, attempt = branch.node if node is None else node.name, branch.attempts + 1
        try:
            retries = node is not None and node.retries(error, attempt)
        except Exception as fault:
            reraise_interruption(fault)
            retries, error = False, error.with_details(retry_on_error=f"{type(fault).__name__}: {fault}")
        if not retries or (self._expired and branch is not self.run.undoer):
            return self._fail(branch, name, error, {"in_doubt": in_doubt})
        self._apply("retry", branch, {"node": name, "error": error, "in_doubt": in_doubt})
        return None if self._expired else self._wait(branch, self._compiled.backoff(attempt))

    def _wait(self, branch: Branch, seconds: float, is_posting: bool = False) -> None:
        self._busy[branch] = timer = Timer(seconds, (branch, is_posting))
        self._out.append(timer)

    def _fail(
        self, branch: Branch, node: str, fault: JidoError | CodecError, facts: Facts | None = None
    ) -> None:
        error = naming_node(as_jido_error(fault), node)
        if branch is not self.run.undoer:
            facts = {**(facts or {}), "node": node, "error": error, "finishing": self._in_visits()}
            try:
                self._apply("failure", branch, facts)
            except CodecError:
                self._apply("failure", branch, {**facts, "refused": {}})
            self._free_slot(branch)
        elif branch.directives:
            self._mark_dispatched(branch, {"error": error})
        else:
            self._mark_undone({"error": error})

    def _in_visits(self) -> list[str]:
        """The branches in the middle of a visit. When the run halts, they may finish it."""
        return [branch.path for branch in self._busy if not branch.directives]

    def _dispatch(self, branch: Branch) -> None:
        directive = branch.directives[-1]
        handler = self._compiled.handler_of(directive)
        if handler is None:
            self._fail(branch, branch.node, no_handler(directive))
        elif handler is Stop:
            self._mark_dispatched(branch, {"finishing": self._in_visits()})
            self._wake(branch)
        elif handler is Emit:
            self._out.append(Post(directive.message))
            # It is recorded as sent on a later event. Recorded now, a crash could lose the message.
            self._wait(branch, 0.0, is_posting=True)
        else:
            key = f"{self.run.key(branch)}-d{len(branch.directives)}"
            self._busy[branch] = dispatch = CallHandler(handler, directive, key, branch)
            self._out.append(dispatch)

    def _mark_dispatched(self, branch: Branch, facts: Facts) -> None:
        name = type(branch.directives[-1]).__name__
        self._apply("directive", branch, {**facts, "node": branch.node, "value": name})

    def _admit(self, parent: Branch) -> None:
        """Start as many of a fan-out's branches as may run at once."""
        waiting = deque(parent.children or ())
        fan = self._fans[parent] = _FanOut(waiting, min(parent.limit, len(waiting)))
        self._ready += [waiting.popleft() for _ in range(fan.active)]
        if not fan.active:
            self._join(parent)

    def _free_slot(self, branch: Branch) -> None:
        """The branch has arrived, paused or halted, so another may have its place."""
        if branch.parent is None or (fan := self._fans.get(branch.parent)) is None:
            return
        if fan.waiting:
            self._ready.append(fan.waiting.popleft())
        else:
            fan.active -= 1
            if not fan.active:
                self._join(branch.parent)

    def _join(self, parent: Branch) -> None:
        """Every branch of a fan-out is at rest. After `Stop`, those that fell short are merged too."""
        del self._fans[parent]
        arrived = all(each.next == each.goal and each.children is None for each in parent.children or ())
        if self.run.error is None and (arrived or self.run.stopped):
            try:
                if self._spans is not None:
                    self._spans.joined(parent)
                self._apply("join", parent, self._compiled.channels.merge(parent))
                return self._wake(parent)
            except (JidoError, CodecError) as fault:
                return self._fail(parent, parent.next or "", fault)
        return self._free_slot(parent)

    def _settle(self) -> None:
        """No branch can move: finish the run, or take the next step in undoing it."""
        run = self.run
        if run.error is None:
            if run.stopped and run.root.children is not None:
                # The `Stop` came after these branches had paused, so they are still to be merged.
                return self._wake(run.root)
            return self._finish("paused" if run.pending() else "completed")
        if not (self._compiled.policy == "compensate" or run.aborted or run.undone):
            return self._finish("failed")
        if self._visits_missing:
            self._busy[run.undoer] = reading = ReadVisits()
            return self._out.append(reading)
        if self._undos is None:
            undos = undos_left(run, self._compiled)
            if undos and self._is_timed and not self._expired:
                # Undos get a deadline of their own. Clear the nodes' deadline and wait one event first, or
                # one that has just passed would arrive late, and be taken for the undos'.
                self._is_timed = False
                self._out.append(Deadline(None))
                return self._wait(run.undoer, 0.0)
            self._undos = undos
            if undos and self._run_timeout:
                self._expired = False
                self._out.append(Deadline(self._run_timeout))
        if not (self._undos or run.undoer.directives):
            return self._finish("failed")
        if self._expired:
            return self._finish("running")  # So that it is not pruned, and `recover` undoes the rest.
        return self._dispatch(run.undoer) if run.undoer.directives else self._undo(self._undos[-1])

    def _undo(self, visit: Visit) -> None:
        node = self._compiled.nodes.get(visit.node)
        try:
            if node is None or node.undo is None:
                raise WorkflowError(f"the graph no longer has an undo for the node {visit.node}")
            state = state_for_undo(self.run, self._compiled, visit)
        except JidoError as error:
            return self._fail(self.run.undoer, visit.node, error)
        call = Call(node.undo, state, self.context, (self.run.undoer, node), timeout=node.timeout)
        call.visit = {"idempotency_key": visit.key, "outcome": visit.outcome}
        return self._begin(call, visit.branch)

    def _mark_undone(self, facts: Facts) -> None:
        assert self._undos
        visit = self._undos[-1]
        self._apply("undo", self.run.undoer, {**facts, "visit": visit.key, "node": visit.node})
        self._undos.pop()

    def _finish(self, status: str) -> None:
        self._status = status
        result = result_of(self.run)
        if status == "running":  # The undos ran out of time.
            assert isinstance(result, Failed)
            left = [visit.node for visit in reversed(self._undos or [])]
            result.compensation_errors.append(self._timeout_error().with_details(not_undone=left))
        self._out += self._closing(result)

    def _closing(self, result: RunResult) -> list[Command]:
        return [Finish(result)] if self._spans is None else [self._spans.close_run(result), Finish(result)]

    def _timeout_error(self) -> JidoError:
        details = {"run_id": self.run.run_id, "timeout": self._run_timeout}
        return RunTimeoutError(f"the run reached its run_timeout of {self._run_timeout:g} s", details)
