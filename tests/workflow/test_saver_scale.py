"""What a call costs does not grow with the runs that sleep in the store. The cost is counted, not timed."""

import pytest

from jido_actors.workflow import SqliteSaver
from tests import seams
from tests.postgres.server import sql
from tests.support import eventually
from tests.workflow.test_saver_contract import Writer, enqueue
from tests.workflow.test_saver_queues import take

SLEEPERS = 5000
COLUMNS = "graph, version, run_status, pending, owner, wake_at"
FILL = f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {SLEEPERS})
    INSERT INTO jido_runs (run_id, due_at, updated_at, {COLUMNS})
    SELECT 'copy ' || i, due_at + i, updated_at - i, {COLUMNS} FROM n, jido_runs"""


def fill(saver):
    Writer(saver, "asleep").end("paused", wake_at=1e12)
    seams.transact(saver, "write", lambda tx: tx.change(FILL))


def everyday_calls(saver):
    enqueue(saver, "new", labels={"a": "b"})
    [taken] = take(saver).taken
    enqueue(saver, "child", parent="new")
    saver.signal("new", "go")
    assert len(saver.runs(limit=3)) == len(saver.runs(graph="orders", limit=3)) == 3
    assert saver.runs(stuck=True) == saver.runs("paused", labels={"a": "b"}) == saver.runs(graph="x") == []
    saver.cancel("new")
    Writer.of(saver, taken).end("failed")
    assert saver.prune(0) == 2


def test_on_sqlite(tmp_path):
    hundreds_of_instructions = []
    with SqliteSaver(tmp_path / "runs.db") as saver:
        fill(saver)
        seams.file_of(saver).connection.set_progress_handler(lambda: hundreds_of_instructions.append(1), 100)
        everyday_calls(saver)
    assert 0 < 100 * len(hundreds_of_instructions) < 2 * SLEEPERS  # A scan takes several for each row.


@pytest.mark.parametrize("has_statistics", [True, False])
def test_on_postgres(postgres_store, postgres_dsn, has_statistics):
    def rows_read():
        saver.close()  # A connection reports its counts as it ends.
        others = "SELECT FROM pg_stat_activity WHERE application_name = 'jido_actors'"
        eventually(lambda: not sql(postgres_dsn, others))
        [(count,)] = sql(
            postgres_dsn,
            "SELECT seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)"
            " FROM pg_stat_user_tables t WHERE relname = 'jido_runs'",
        )
        return count

    with postgres_store() as saver:
        fill(saver)
        if has_statistics:
            sql(postgres_dsn, "ANALYZE")
        before = rows_read()
        everyday_calls(saver)
        assert 0 < rows_read() - before < SLEEPERS / 10
