import logging

import pytest

from tests.postgres.fixtures import (  # noqa: F401
    postgres_database,
    postgres_dsn,
    postgres_server,
    postgres_store,
)
from tests.postgres.relay import Relay
from tests.postgres.server import PASSWORD


@pytest.fixture
def saver(request):
    with request.getfixturevalue("postgres_store")() as saver:
        yield saver


@pytest.fixture
def relay(request):
    with Relay(*map(request.getfixturevalue, ("postgres_server", "postgres_database"))) as relay:
        yield relay


@pytest.fixture
def open_saver(request):
    """The class, once it is known that it can be imported."""
    return request.getfixturevalue("postgres_store").func


@pytest.fixture(autouse=True)
def _no_password_in_logs(caplog):
    for name in ("psycopg", "psycopg.pool", "jido_actors"):
        caplog.set_level(logging.DEBUG, name)
    yield
    assert not [record for record in caplog.get_records("call") if PASSWORD in repr(vars(record))]
