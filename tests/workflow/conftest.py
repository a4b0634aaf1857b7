"""Every saver, for the tests that they must all pass.

To add one, write a fixture `<kind>_store` that gives a function which opens a saver on one empty store, and
add its kind to `KINDS`. Unless it is in `ONE_PROCESS`, the function is pickled for other processes.
"""

import functools

import pytest

from jido_actors.workflow import MemorySaver, SqliteSaver
from tests import seams
from tests.postgres.fixtures import (  # noqa: F401
    postgres_database,
    postgres_dsn,
    postgres_server,
    postgres_store,
)
from tests.support import PATIENCE

KINDS = ["memory", "sqlite", "postgres"]
ONE_PROCESS = {"memory"}


@pytest.fixture(autouse=True)
def _slow_disks_are_waited_for(monkeypatch):
    """A call that is over waits only briefly for the store, and a busy machine's commit can take longer."""
    seams.set_least_wait_for_the_store(monkeypatch, PATIENCE)
    seams.set_least_wait_for_a_result(monkeypatch, PATIENCE)


@pytest.fixture
def memory_store():
    saver = MemorySaver()
    return lambda: saver


@pytest.fixture
def sqlite_store(tmp_path):
    return functools.partial(SqliteSaver, tmp_path / "runs.db")


@pytest.fixture(params=KINDS)
def store(request):
    """A function that opens a saver. All the savers that it opens share their runs."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture(params=[kind for kind in KINDS if kind not in ONE_PROCESS])
def durable_store(request):
    """As `store`, for the savers that outlive their process."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def saver(store):
    with store() as saver:
        yield saver
