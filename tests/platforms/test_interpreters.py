"""Pythons, and programs that only look like one."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import jido_actors as jido
from jido_actors._process import spawner
from jido_actors.errors import ConfigurationError
from tests.support import ROOT, run_script, wait_for_exit


def refusal():
    with jido.Supervisor() as supervisor:
        error = jido.run(lambda: 1, supervisor=supervisor).error
    assert (type(error), error.retryable) == (ConfigurationError, False)
    assert error.details["executable"] == sys.executable
    return error.message


@pytest.fixture
def executable(tmp_path, monkeypatch):
    def become(text, mode=0o755):
        program = tmp_path / "program"
        program.write_text(text)
        program.chmod(mode)
        monkeypatch.setattr(sys, "executable", str(program))

    return become


def test_a_frozen_application_is_not_started_again(executable, tmp_path, monkeypatch):
    executable(f"#!/bin/sh\ntouch {tmp_path}/started")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert "frozen" in refusal()
    assert not (tmp_path / "started").exists()
    assert jido.run(lambda: 1, supervisor=jido.InProcessSupervisor()) == jido.Ok(1)


def test_an_application_that_does_not_say_it_is_frozen_starts_itself_only_once(executable, tmp_path):
    executable(f"""#!{sys.executable}
import os, sys
sys.path.insert(0, {str(ROOT)!r})
import jido_actors as jido
sys.executable = __file__
with open({str(tmp_path / "starts")!r}, "a") as starts:
    starts.write("x")
if os.path.getsize(starts.name) < 4:
    sys.exit(7 if "frozen" in jido.run(lambda: 1).error.message else 8)
""")
    assert "exited with code 7 as it started" in refusal()
    assert (tmp_path / "starts").read_text() == "x"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "is not set"),
        ("", "is not set"),
        ("/no/such/python", "does not exist"),
        ("/", "is not a program"),
    ],
)
def test_a_missing_interpreter_is_named(monkeypatch, value, words):
    monkeypatch.setattr(sys, "executable", value)
    assert f"sys.executable ({value!r}) {words}" in refusal()


@pytest.mark.parametrize(
    ("text", "mode", "words"),
    [
        ("#!/bin/sh\nexit 2", 0o755, "exited with code 2 as it started"),
        ("#!/bin/sh\nexit 0", 0o755, "exited with code 0 as it started"),
        ("#!/bin/sh\nexit 0", 0o644, "is not a program"),
        ("words", 0o755, "is not a program"),
    ],
)
def test_an_executable_that_is_no_python_is_named(executable, text, mode, words):
    executable(text, mode)
    assert words in refusal()


def test_an_executable_that_never_answers_is_given_up(executable, monkeypatch):
    executable("#!/bin/sh\nsleep 1000")
    monkeypatch.setattr(spawner, "START_SECONDS", 0.05)
    assert "did not answer" in refusal()


def test_stop_kills_an_executable_that_has_not_answered(executable, gate):
    pause = f"from tests.support import pause; pause({gate.path!r})"
    executable(f'#!/bin/sh\ncd "{ROOT}"; "{sys.executable}" -c "{pause}"; true')
    with jido.Supervisor() as supervisor:
        jido.run_async(lambda: 1, supervisor=supervisor)
        stranger = gate.arrival()
        supervisor.stop()
    wait_for_exit(stranger.pid)


def test_a_wrapper_that_starts_python_will_do(executable):
    executable(f'#!/bin/sh\n"{sys.executable}" "$@"; true')
    with jido.Supervisor() as supervisor:
        assert jido.run(lambda: 1, supervisor=supervisor) == jido.Ok(1)


def test_an_action_in_a_script_can_use_multiprocessing_as_it_comes(tmp_path):
    script = """
        import math, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import jido_actors as jido

        def leave(code):
            raise SystemExit(code)

        def use_both():
            process = multiprocessing.Process(target=leave, args=[3])
            process.start()
            process.join()
            with ProcessPoolExecutor(1) as pool:
                return process.exitcode, list(pool.map(math.sqrt, [4]))

        print(jido.run(use_both))
    """
    assert run_script(tmp_path, script) == "Ok((3, [2.0]))\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_an_action_may_choose_another_start_method(method):
    def choose():
        multiprocessing.set_start_method(method)
        with ProcessPoolExecutor(1) as pool:
            return multiprocessing.get_start_method(), pool.submit(abs, -1).result()

    with jido.Supervisor() as supervisor:
        assert jido.run(choose, supervisor=supervisor) == jido.Ok((method, 1))


def test_our_threads_do_not_inherit_the_first_callers_context_variables(tmp_path):
    script = """
        import contextvars, logging, queue
        import jido_actors as jido

        request, seen = contextvars.ContextVar("request", default=None), queue.SimpleQueue()

        def first_request():
            request.set("first")
            jido.run(lambda: 1).unwrap()

        contextvars.Context().run(first_request)
        logging.getLogger("app").addFilter(lambda record: seen.put(request.get()))
        jido.run(lambda: logging.getLogger("app").error("from another request")).unwrap()
        print(seen.get())
    """
    # That is the default on a free-threaded Python.
    assert run_script(tmp_path, script, env={"PYTHON_THREAD_INHERIT_CONTEXT": "1"}) == "None\n"
