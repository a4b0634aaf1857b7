import contextlib
import textwrap

import pytest

import jido_actors as jido


@pytest.fixture(scope="session")
def closed_sandbox():
    with jido.Supervisor(sandbox=jido.Sandbox(), call_timeout=60) as supervisor:
        yield supervisor


@pytest.fixture
def sandboxed(closed_sandbox):
    """A sandbox that lists nothing, as the default supervisor."""
    with closed_sandbox.as_default():
        yield closed_sandbox


@pytest.fixture
def supervise():
    """Makes a supervisor with the given options the default."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            stack.enter_context(jido.Supervisor(*args, **options)).as_default()
        )


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files in the host's directory, which is on `sys.path` and holds a secret."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")

    def write(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    write("secret.txt", "hunter2")
    return write
