"""A server for the whole test run, and an empty database for each test."""

import functools
import os

import pytest

from tests.postgres.server import Server, sql, what_is_missing


@pytest.fixture(scope="session")
def postgres_server():
    if reason := what_is_missing():
        (pytest.fail if os.environ.get("JIDO_REQUIRE_ALL") == "1" else pytest.skip)(reason)
    with Server() as server:
        yield server


@pytest.fixture
def postgres_database(postgres_server):
    name = postgres_server.new_database()
    yield name
    postgres_server.start()  # A test may have stopped it.
    sql(postgres_server.dsn(), f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_dsn(postgres_server, postgres_database):
    return postgres_server.dsn(postgres_database)


@pytest.fixture
def postgres_store(postgres_dsn):
    from jido_actors.workflow import PostgresSaver

    return functools.partial(PostgresSaver, postgres_dsn)
