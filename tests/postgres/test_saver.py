"""Arguments, the password, forks and clean endings."""

import copy
import functools
import os
import pickle
import threading
import traceback

import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError, SaverError
from tests import seams
from tests.postgres.server import PASSWORD, USER, sql
from tests.support import ROOT, eventually, run_script
from tests.test_docs import check_page
from tests.workflow.driver import line
from tests.workflow.test_saver_contract import Writer, ids


def all_that_shows(error):
    assert error.__cause__ is None and error.__context__ is None
    return "".join([repr(error), error.to_json(), *traceback.format_exception(error)])


def url(server, password=PASSWORD, database="postgres"):
    return f"postgresql://{USER}:{password}@{str(server.folder).replace('/', '%2F')}:5432/{database}"


def test_a_repr_names_the_database_and_no_secret(open_saver, postgres_server):
    shown = f"PostgresSaver('host={postgres_server.folder} port=5432 dbname=postgres user=jido', lease=30.0)"
    for dsn in (postgres_server.dsn() + " sslpassword=sesame", url(postgres_server)):
        with open_saver(dsn) as saver:
            assert saver.runs() == []
            assert repr(saver) == shown and "sesame" not in repr(vars(saver))


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://ada:open%sesame@/runs",
        "postgresql://ada:open@sesame@/runs",
        "postgresql://ada:sesame/open@/runs",
        "postgresql://ada:12/sesame@/runs",
        "postgresql://ada:sesame",
        "postgresql+psycopg://ada:sesame@/runs",
        "password=open sesame",
        "user= password=sesame",
        "password=sesame\0",
        "password=sesame\ud800",
        b"password=sesame",
        None,
    ],
    ids=ascii,
)
def test_a_malformed_dsn_is_refused_unquoted(open_saver, dsn):
    with pytest.raises(ConfigurationError, match="connection string") as caught:
        open_saver(dsn)
    assert "sesame" not in all_that_shows(caught.value)


@pytest.mark.parametrize("lease", [0, -1, float("nan"), float("inf"), True, None, "sesame"])
def test_a_bad_lease_is_refused(postgres_store, lease):
    with pytest.raises(ConfigurationError, match="lease must be") as caught:
        postgres_store(lease)
    assert "sesame" not in all_that_shows(caught.value)


def test_a_failure_to_connect_names_its_cause_with_no_retry(open_saver, postgres_server, tmp_path, caplog):
    for dsn, cause in [
        (url(postgres_server, "wrong-sesame"), "password authentication failed"),
        (url(postgres_server, database="nowhere"), 'database "nowhere" does not exist'),
        (postgres_server.dsn(folder=postgres_server.folder / "data"), "No such file or directory"),
    ]:
        saver = open_saver(dsn)
        caplog.clear()
        with pytest.raises(SaverError, match=cause) as caught:
            saver.runs()
        assert "sesame" not in all_that_shows(caught.value) + caplog.text
        assert caplog.text.count("connection attempt") == 1


def test_a_saver_can_be_sent_to_another_process(postgres_store):
    with postgres_store(5) as saver, pickle.loads(pickle.dumps(saver)) as sent, copy.copy(saver) as copied:
        Writer(saver, "run").end("completed")
        assert (ids(sent.runs()), sent.lease) == (["run"], 5)
        assert (
            ids(copied.runs()) == jido.run(lambda: [run.run_id for run in saver.runs()]).unwrap() == ["run"]
        )


@pytest.mark.parametrize("is_sandbox", [False, True])
def test_only_a_trusted_process_gets_the_password(open_saver, is_sandbox):
    saver = open_saver("host=/nowhere user=ada sslmode=require password=sesame sslpassword=sesame")
    workflow = line(("a", lambda state: None)).compile(saver=saver)

    options = seams.connection_options

    def from_context(context: jido.Context):
        return options(context["saver"])

    def keep(saver):
        os.kept = saver

    class Holder(jido.ProcessActor):
        def __init__(self, saver):
            super().__init__()
            self.saver = saver

        def on_receive(self, message):
            return options(self.saver), options(message["saver"]), options(message["lender"].ask(0))

    class Lender(jido.ProcessActor):
        def on_receive(self, message):
            return saver

    sandbox = jido.Sandbox() if is_sandbox else None
    with (
        jido.Supervisor(sandbox=sandbox, initializer=functools.partial(keep, saver)) as supervisor,
        jido.Supervisor(results="pickle") as pickling,
        jido.Supervisor() as trusted,
    ):
        run = functools.partial(jido.run, supervisor=supervisor)
        seen = [
            run(lambda: options(saver)).unwrap(),
            run(lambda: options(workflow.saver)).unwrap(),
            run(options, {"saver": saver}).unwrap(),
            run(from_context, context={"saver": saver}).unwrap(),
            run(lambda: options(os.kept)).unwrap(),
        ]
        # A value of the state is pickled once, for all nodes.
        nodes = (
            ("a", lambda state: None),
            ("b", lambda state: {"seen": options(state["saver"])}, {"supervisor": supervisor}),
        )
        seen.append(line(*nodes).compile(supervisor=trusted).invoke({"saver": saver}).unwrap()["seen"])
        lender = jido.Child(Lender, supervisor=pickling).start()
        holder = jido.Child(Holder, args=(saver,), supervisor=supervisor).start()
        seen += holder.ask({"saver": saver, "lender": lender})
        holder.stop(), lender.stop()
    secrets = {} if is_sandbox else {"password": "sesame", "sslpassword": "sesame"}
    assert seen == [{"host": "/nowhere", "user": "ada", "sslmode": "require", **secrets}] * 9


def test_a_large_checkpoint(saver):
    blob = bytes(range(256)) * 80_000
    Writer(saver, "run", {"blob": blob}).end("completed")
    assert saver.get("run").state == {"blob": blob}


@pytest.mark.parametrize("is_closed", [True, False])
def test_no_thread_or_connection_outlives_a_saver(postgres_store, postgres_dsn, is_closed):
    threads, saver = set(threading.enumerate()), postgres_store(2)
    Writer(saver, "run").end("completed")
    if is_closed:
        saver.close()
    else:
        del saver
    eventually(lambda: set(threading.enumerate()) <= threads)
    others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name <> ''"
    eventually(lambda: not sql(postgres_dsn, others))


def test_both_sides_of_a_fork_go_on(postgres_dsn, tmp_path):
    script = """
        import os, sys, warnings
        from jido_actors.errors import RunConflictError
        from jido_actors.workflow import PostgresSaver
        from tests.postgres.server import sql
        from tests.support import eventually
        from tests.workflow.test_saver_contract import Writer

        def work(writer):
            for n in range(50):
                writer.step(grow={"log": [n]})
            expiry = "SELECT expires_at FROM jido_runs WHERE run_id = %s", [writer.run.run_id]
            first = sql(dsn, *expiry)
            eventually(lambda: sql(dsn, *expiry) > first)

        def connections():
            return set(sql(dsn, "SELECT pid FROM pg_stat_activity WHERE application_name = 'jido_actors'"))

        warnings.filterwarnings("ignore", ".*multi-threaded")
        dsn = sys.argv[1]
        saver = PostgresSaver(dsn, lease=2)
        parent = Writer(saver, "parent", {"log": []})
        parent.step()
        before = connections()
        if os.fork() == 0:
            try:
                parent.step(grow={"log": ["child"]})
            except RunConflictError:
                parent.claim.release()
            child = Writer(saver, "child", {"log": []})
            work(child)
            child.end("completed")
            sys.exit()  # With the exit handlers, and with no `close`.
        work(parent)
        assert os.wait()[1] == 0 and before & connections()
        parent.end("completed")
        print([run.state["log"] == list(range(50)) for run in saver.runs("completed")])
    """
    assert run_script(tmp_path, script, postgres_dsn) == "[True, True]\n"


def test_without_the_extra_the_import_says_what_to_install(tmp_path):
    script = """
        import sys
        sys.modules["psycopg"] = None
        from jido_actors.workflow import *
        try:
            from jido_actors.workflow import PostgresSaver
        except ImportError as error:
            print(error)
    """
    assert "pip install 'jido-actors[postgres]'" in run_script(tmp_path, script)


def test_the_manual_page_runs(postgres_dsn, tmp_path):
    check_page(ROOT / "docs/postgres.md", tmp_path, DATABASE_URL=postgres_dsn)
