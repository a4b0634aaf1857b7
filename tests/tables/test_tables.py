import pytest

from jido_actors._exec import states as execution
from jido_actors._pool import job
from jido_actors._process import states as process
from jido_actors.errors import ActionInternalError

each_table = pytest.mark.parametrize(
    ("table", "first", "last"),
    [
        (process.TRANSITIONS, process.STARTING, process.DEAD),
        (job.TRANSITIONS, job.QUEUED, job.ENDED),
        (execution.TRANSITIONS, execution.RUNNING, execution.DONE),
    ],
    ids=["process", "job", "execution"],
)


def reachable(table, start):
    found = {start}
    while more := {after for (state, _), after in table.items() if state in found} - found:
        found |= more
    return found


@each_table
def test_every_state_can_be_reached_and_leads_to_the_last(table, first, last):
    assert reachable(table, first) == set(type(first))
    assert all(last in reachable(table, state) for state in type(first))
    assert reachable(table, last) == {last}


def test_a_missing_entry_is_an_internal_error():
    with pytest.raises(ActionInternalError, match="a process in the state LENT got SEND"):
        process.TRANSITIONS[process.LENT, process.SEND]
