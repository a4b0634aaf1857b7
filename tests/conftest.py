import os
import signal

import pytest

import jido_actors as jido
from jido_actors._exec import audience
from jido_actors._process import process
from jido_actors._wire.codec import _registry
from jido_actors.telemetry import attach
from tests import seams
from tests.support import Gate

# A shell ignores SIGINT in its background jobs, and the programs that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def processes():
    """One process supervisor for the tests that need no options of their own."""
    with jido.Supervisor() as supervisor:
        yield supervisor


# The cluster tests set this variable, and supply a fixture of that name.
@pytest.fixture(params=os.environ.get("JIDO_TEST_SUPERVISORS", "processes in_process").split())
def supervisor(request):
    """Each kind of supervisor in turn, as the default."""
    if request.param == "in_process":
        with jido.InProcessSupervisor() as supervisor, supervisor.as_default():
            yield supervisor
    else:
        with request.getfixturevalue(request.param).as_default() as supervisor:
            yield supervisor


@pytest.fixture
def gate():
    with Gate() as gate:
        yield gate


@pytest.fixture
def events():
    """Every telemetry event of the executions that start during the test."""
    seen = []
    with attach(seen.append):
        yield seen


@pytest.fixture(autouse=True)
def _patient_window(monkeypatch):
    """On a loaded machine, a quick handler can miss the real window, and a worker the wait for its stack."""
    monkeypatch.setattr(audience, "WINDOW", 30.0)
    monkeypatch.setattr(process, "STACK_SECONDS", 1.0)


@pytest.fixture(autouse=True)
def _own_registrations():
    """Registered types are sent to every worker, so one test's must not weigh on the rest."""
    before = _registry.registrations()
    yield
    seams.restore_registrations(before)
