"""Which visits a failed run undoes, and what each undo sees."""

from __future__ import annotations

from jido_actors.workflow._engine.compiled import CompiledGraph
from jido_actors.workflow._engine.migrate import converted
from jido_actors.workflow._runs.run import Run, Visit
from jido_actors.workflow._runs.state import State, changed


def undos_left(run: Run, graph: CompiledGraph) -> list[Visit]:
    """Oldest first. A visit that failed counts as the newest, if it may have had its effect."""
    visits = list(run.visits)
    for branch in run.walk():
        if branch.in_doubt or branch.refused is not None:
            facts = {"set": branch.refused or {}}
            outcome = "unknown" if branch.refused is None else "completed"
            visits.append(run.visit_at(branch, changed(branch.state, facts), facts, outcome))
    return [
        visit
        for visit in visits
        if visit.key not in run.undone
        and (visit.had_undo or (visit.node in graph.nodes and graph.nodes[visit.node].undo))
    ]


def state_for_undo(run: Run, graph: CompiledGraph, visit: Visit) -> State:
    """What an undo sees: the state as its visit left it.

    Keys that were added later are there too. So are earlier undos' changes, except to keys that it wrote.
    """
    then, now = visit.state, run.root.state
    if visit.version != graph.version:
        then = changed({}, {"set": converted(run.run_id, graph, visit.version, then)})
    return now.copy() | then.copy() | {key: now[key] for key in run.undo_wrote - visit.wrote if key in now}
