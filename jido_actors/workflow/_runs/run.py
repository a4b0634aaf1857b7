"""Where a run stands, and the transitions that move it.

A run changes only through `Run.apply`. The walker calls it as things happen and a journal calls it again with
the same facts, so a restored run is the run that was stored. Nothing here knows the graph or runs user code.

    kind       what happened                                           makes a checkpoint
    start      the run began                                           yes
    node       a visit finished                                        yes
    join       branches were merged                                    yes
    undo       a visit was undone, or its undo failed for good         yes
    migrate    the state was converted to a new version                yes
    route      a branch chose its next node
    fork       a branch fanned out
    retry      an attempt failed, and another will follow
    pause      a node asked a question
    answer     the question was answered
    directive  a directive was dispatched
    failure    a branch failed for good
    timeout    the call reached its `run_timeout`
    recover    the run was taken up after a crash, a cancel or a failure
    abort      the run was told to undo and end
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jido_actors.errors import JidoError
from jido_actors.workflow._control import END, JOIN, START
from jido_actors.workflow._results import Pending
from jido_actors.workflow._runs.state import Facts, State, changed

UNDOER = "undo"  # The path of the branch that runs undos.


@dataclass(slots=True, eq=False)
class Branch:
    """One line of execution: the run's own, or one of a fan-out."""

    path: str  # "" for the run's own; "1.0" for the first branch within its second.
    state: State
    step: int = 0  # Of its latest checkpoint.
    parent: Branch | None = None
    goal: str = END  # It has arrived when this is `next`.
    node: str = START  # Of its latest checkpoint.
    next: str | None = None  # None until it is routed.
    parent_step: int | None = None
    first_state: State = field(default_factory=dict)  # As at the fork. A migration compares with it.
    # The keys that it changed: for a channel each update in order, and for any other key None.
    written: dict[str, list[Any] | None] = field(default_factory=dict)
    children: list[Branch] | None = None  # While it is fanned out, `next` is the join.
    limit: int = 0  # How many children run at once.
    directives: list[Any] = field(default_factory=list)  # Not yet dispatched, last first.
    # The rest belongs to the visit at `next`.
    visit: int = 0  # The step that the visit began at. A migration moves `step` and leaves this.
    attempts: int = 0  # How many have failed.
    answers: tuple[Any, ...] = ()
    question: Pending | None = None
    in_doubt: bool = False  # An attempt was killed or crashed.
    refused: dict[str, Any] | None = None  # What it returned, if it ran to its end and still failed.
    finishing: bool = False  # It had begun when the run was halted, so it goes on.
    failed: bool = False


@dataclass(slots=True, frozen=True)
class Visit:
    """What an undo needs to know about the visit that it undoes."""

    key: str
    node: str
    branch: str
    state: State  # As the visit left it.
    wrote: frozenset[str]
    version: int | str
    had_undo: bool
    outcome: str = "completed"


class Run:
    """Everything about a run that outlives its process."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.graph = ""
        self.version: int | str = 0  # This and the other names of the graph come with the "start" record.
        self.shape = ""  # A digest of the graph's nodes and edges.
        self.nonce = ""  # Keeps keys and ids apart from those of a deleted run with the same id.
        self.root = self.latest = Branch("", {})
        self.undoer = Branch(UNDOER, {})
        self.branches = {"": self.root, UNDOER: self.undoer}
        self.step = 0  # The number of the newest checkpoint, in any branch.
        self.latest_kind, self.stepped_at = "start", 0.0  # Of the latest checkpoint. A journal sets them.
        self.executed = 0
        self.error: JidoError | None = None
        self.stopped = False  # By the `Stop` directive.
        self.aborted = False
        self.visits: list[Visit] = []
        # Set during a replay, since a node that had no undo when it ran may have one now.
        self.keeps_every_visit = False
        self.undone: set[str] = set()  # The keys of visits whose undo has ended.
        self.undo_wrote: set[str] = set()  # The state keys that undos have changed.
        self.undo_errors: list[JidoError] = []

    def apply(self, kind: str, branch: Branch, facts: Facts) -> None:
        _TRANSITIONS[kind](self, branch, facts)

    def key(self, branch: Branch) -> str:
        """The idempotency key of the visit that `branch` is at."""
        if branch.path:
            return f"{self.nonce}-{branch.visit}-{branch.path}"
        return f"{self.nonce}-{branch.visit}"

    def walk(self, top: Branch | None = None) -> Iterator[Branch]:
        """Every branch, in branch order, each before its children."""
        top = top or self.root
        yield top
        for child in top.children or ():
            yield from self.walk(child)

    def pending(self) -> list[Pending]:
        if self.error or self.stopped:
            return []
        return [branch.question for branch in self.walk() if branch.question]

    def in_doubt(self) -> list[str]:
        return [branch.next for branch in self.walk() if branch.in_doubt and branch.next]

    def active_branches(self, top: Branch | None = None) -> list[Branch]:
        """The branches that a walker would be busy with. After a crash, their nodes may have begun."""
        top = top or self.root
        if top.children is not None:
            active = filter(None, map(self.active_branches, top.children))
            return [branch for branches in itertools.islice(active, top.limit) for branch in branches]
        is_halted = (self.error is not None or self.stopped) and not top.finishing
        is_resting = is_halted or top.question is not None or top.next == top.goal
        return [] if top.failed or (is_resting and not top.directives) else [top]

    def visit_at(self, branch: Branch, state: State, facts: Facts, outcome: str = "completed") -> Visit:
        wrote = frozenset([*facts.get("set", ()), *facts.get("grow", ())])
        node = branch.next or branch.node
        return Visit(
            self.key(branch), node, branch.path, state, wrote, self.version, "undo" in facts, outcome
        )

    def _start(self, root: Branch, facts: Facts) -> None:
        self.graph, self.version, self.shape, self.nonce = facts["identity"]
        root.state = changed({}, facts)

    def _node(self, branch: Branch, facts: Facts) -> None:
        state = changed(branch.state, facts)
        if "undo" in facts or self.keeps_every_visit:
            self.visits.append(self.visit_at(branch, state, facts))
        self.executed += 1
        self._move_on(branch, branch.next or "", state, facts)
        branch.next = branch.refused = None
        branch.attempts, branch.answers = 0, ()
        branch.in_doubt = branch.finishing = False

    def _fork(self, branch: Branch, facts: Facts) -> None:
        branch.next, branch.limit, branch.children = facts["join"], facts["limit"], []
        for index, (node, own) in enumerate(facts["branches"]):
            path = f"{branch.path}.{index}" if branch.path else str(index)
            state = changed(branch.state, own) if own else branch.state
            child = Branch(path, state, branch.step, branch, facts["join"], branch.node, node)
            child.first_state, child.visit = state, branch.step
            branch.children.append(child)
            self.branches[path] = child

    def _join(self, branch: Branch, facts: Facts) -> None:
        for child in branch.children or ():
            del self.branches[child.path]
        branch.children = None
        self._move_on(branch, JOIN, changed(branch.state, facts), facts)

    def _route(self, branch: Branch, facts: Facts) -> None:
        """A record of any kind may carry its branch's next node. This one carries nothing else."""

    def _retry(self, branch: Branch, facts: Facts) -> None:
        branch.attempts += 1
        branch.in_doubt |= facts.get("in_doubt", False)

    def _pause(self, branch: Branch, facts: Facts) -> None:
        interrupt_id = f"{self.key(branch)}-q{len(branch.answers) + 1}"
        branch.question = Pending(interrupt_id, branch.next or "", facts["value"])
        branch.finishing = False

    def _answer(self, branch: Branch, facts: Facts) -> None:
        branch.answers += (facts["value"],)
        branch.question = None

    def _directive(self, branch: Branch, facts: Facts) -> None:
        branch.directives.pop()
        branch.attempts = 0
        if "error" in facts:  # Only an undo's directive is given up on.
            self.undo_errors.append(facts["error"])
        if "finishing" in facts:
            self.stopped = True
            self._halt(facts)

    def _failure(self, branch: Branch, facts: Facts) -> None:
        self.error = self.error or facts["error"]
        self._halt(facts)
        branch.failed, branch.finishing = True, False
        branch.in_doubt |= facts.get("in_doubt", False)
        branch.refused = facts.get("refused", branch.refused)

    def _timeout(self, root: Branch, facts: Facts) -> None:
        self.error = self.error or facts["error"]
        for branch in self.walk():
            branch.finishing = False
        self._halt(facts)

    def _recover(self, root: Branch, facts: Facts) -> None:
        for path in facts["in_doubt"]:
            self.branches[path].in_doubt = True
        if facts["afresh"]:
            self.error = None
            for branch in self.walk():
                branch.attempts, branch.failed, branch.finishing = 0, False, False

    def _abort(self, root: Branch, facts: Facts) -> None:
        self._recover(root, {**facts, "afresh": False})
        self._timeout(root, facts)
        self.aborted = True

    def _undo(self, undoer: Branch, facts: Facts) -> None:
        self.undone.add(facts["visit"])
        self.undo_wrote.update(facts.get("set", ()), facts.get("grow", ()))
        if "error" in facts:
            self.undo_errors.append(facts["error"])
        self.root.step = self.step  # Undos follow the newest checkpoint, in whatever branch it was.
        self._checkpoint(self.root, facts["node"], changed(self.root.state, facts))
        undoer.attempts, undoer.node = 0, facts["node"]
        undoer.directives = facts.get("directives", [])[::-1]

    def _migrate(self, root: Branch, facts: Facts) -> None:
        self.version, self.shape = facts["identity"]
        for path, (state, first_state, written) in facts["branches"].items():
            branch = self.branches[path]
            branch.state, branch.first_state = changed({}, {"set": state}), changed({}, {"set": first_state})
            branch.written = written
        self._checkpoint(root, root.node, changed({}, facts))

    def _halt(self, facts: Facts) -> None:
        for path in facts.get("finishing", ()):
            self.branches[path].finishing = True

    def _move_on(self, branch: Branch, node: str, state: State, facts: Facts) -> None:
        self._checkpoint(branch, node, state)
        branch.visit = branch.step
        if "directives" in facts:
            branch.directives = facts["directives"][::-1]
        if branch.parent is not None:
            _note_written(branch.written, facts)

    def _checkpoint(self, branch: Branch, node: str, state: State) -> None:
        branch.parent_step = branch.step
        branch.step = self.step = self.step + 1
        branch.node, branch.state = node, state
        self.latest = branch


def _note_written(written: dict[str, list[Any] | None], facts: Facts) -> None:
    for key in (*facts.get("set", ()), *facts.get("grow", ())):
        written.setdefault(key, None)
    for key, updates in facts.get("updates", {}).items():
        earlier = written[key] = written.get(key) or []
        earlier.extend(updates)


CHECKPOINT_KINDS = frozenset({"start", "node", "join", "undo", "migrate"})
_NOTE_KINDS = {
    "route",
    "fork",
    "retry",
    "pause",
    "answer",
    "directive",
    "failure",
    "timeout",
    "recover",
    "abort",
}
_TRANSITIONS = {kind: getattr(Run, f"_{kind}") for kind in CHECKPOINT_KINDS | _NOTE_KINDS}
