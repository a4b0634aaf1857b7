import pytest

import jido_actors as jido


@pytest.fixture(autouse=True)
def _in_processes(processes):
    with processes.as_default():
        yield


@pytest.fixture
def single():
    """The default supervisor, with one worker, so that a test knows where each call runs."""
    with jido.Supervisor(1) as supervisor, supervisor.as_default():
        yield supervisor
