"""Behind PgBouncer in transaction mode."""

import functools
import queue

import pytest

from jido_actors.workflow import Completed
from jido_actors.workflow.savers._coordinator import Coordinator
from tests import seams
from tests.postgres.pooler import pooler
from tests.postgres.runs import three_steps
from tests.postgres.server import sql
from tests.support import eventually
from tests.workflow import test_saver_contract, test_saver_queues, test_saver_signals
from tests.workflow.test_saver_contract import Writer
from tests.workflow.test_saver_signals import hear_of
from tests.workflow.version_1_saga import POSTGRES_STORE

LEFT_IN_A_SESSION = """SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT statement FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'"""


@pytest.fixture(scope="module")
def folder(postgres_server):
    with pooler(postgres_server) as folder:
        yield folder


@pytest.fixture
def store(folder, postgres_server, postgres_database, postgres_dsn, open_saver):
    for setting in ("synchronous_commit = off", "default_transaction_isolation = serializable"):
        sql(postgres_dsn, f"ALTER DATABASE {postgres_database} SET {setting}")
    dsn = postgres_server.dsn(postgres_database, folder)
    yield functools.partial(open_saver, dsn)
    assert [sql(dsn, LEFT_IN_A_SESSION) for _ in range(4)] == [[]] * 4


@pytest.mark.parametrize(
    "test",
    [
        test_saver_contract.test_of_many_threads_one_claims,
        test_saver_queues.test_busy_takers_never_pass_the_limit_or_take_a_run_twice,
        test_saver_signals.test_a_signal_that_races_a_pause_still_wakes_the_run,
    ],
    ids=lambda test: test.__name__,
)
def test_the_contract_holds(store, test):
    with store() as saver:
        test(saver, store)


def test_an_old_store_is_upgraded_and_a_workflow_runs(store, postgres_dsn, processes, tmp_path):
    sql(postgres_dsn, POSTGRES_STORE.read_text() + "UPDATE jido_runs SET expires_at = 0")
    with store() as saver:
        assert saver.get("paused").status == "paused"
        assert isinstance(
            three_steps(saver, tmp_path / "effects", supervisor=processes).invoke({}), Completed
        )
        assert seams.transact(saver, "write", lambda tx: tx.rows("SHOW synchronous_commit")) == [("on",)]


def test_leases_are_renewed_and_watchers_poll(store, postgres_dsn):
    heard = queue.SimpleQueue()
    with store(2) as saver, store() as other:
        writer = Writer(saver, "run")
        watch = Coordinator(other, "test").watch_run("run", heard.put)
        first = sql(postgres_dsn, "SELECT expires_at FROM jido_runs")
        eventually(lambda: sql(postgres_dsn, "SELECT expires_at FROM jido_runs") > first)
        writer.end("completed")
        hear_of(heard, lambda glance: glance.status == "completed")
        watch.close()
