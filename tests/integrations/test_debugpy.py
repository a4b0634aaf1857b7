"""Breakpoints in Actions, under the real debugpy. A session is slow to start, so each test does much."""

import json
import subprocess
import textwrap

import pytest

import jido_actors as jido
from tests.integrations.dap import Editor
from tests.support import (
    PATIENCE,
    ROOT,
    eventually,
    output_of,
    run_script,
    start_python,
    start_script,
    wait_for_exit,
)

ACTIONS = """
    def {0}_sync(n):
        doubled = 2 * n  # break
        return doubled

    async def {0}_async(n):
        doubled = 2 * n  # break
        return doubled
"""


def write(folder, **modules):
    """Returns the lines that say `# break`, by file."""
    breakpoints = {}
    for name, source in modules.items():
        (path := folder / f"{name}.py").write_text(source := textwrap.dedent(source))
        breakpoints[path] = [n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# break")]
    return breakpoints


def launch(editor, folder):
    return editor.launch(folder / "script.py", env={"PYTHONPATH": str(ROOT)})


def last_output(editor, host):
    assert host.exit_code.result(PATIENCE) == 0, editor.printed("stderr")
    assert host.ended.wait(PATIENCE)
    assert editor.printed("stderr") == ""
    assert editor.stops.empty()
    return editor.printed("stdout").splitlines()


def test_f5_stops_in_every_kind_of_action(tmp_path):
    calls = """
    import gc, os
    from multiprocessing.shared_memory import SharedMemory
    import actions, jido_actors as jido

    def hard_coded(n):
        breakpoint()
        return 2 * n

    def failing():
        raise ValueError

    def keeps_its_files():
        # Were the parent's debugger collected, it would close a descriptor that is now one of these.
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(50)]
        gc.collect()
        for file in files:
            os.close(file)
        SharedMemory(create=True, size=1).unlink()  # This forks a tracker.
        return os.getpid()

    for action in actions.module_sync, actions.module_async, script_sync, script_async, hard_coded:
        print(jido.run(action, {"n": 1}))
    worker = jido.run(keeps_its_files).unwrap()
    assert jido.run(failing).error.raised(ValueError)
    assert jido.run(os.getpid).unwrap() == worker  # The debugger's threads were not taken for the Action's.
    print(jido.run(lambda: os._exit(3)).error.details["exit_code"])
    print(jido.run(script_sync, {"n": 1}))
    """
    breakpoints = write(tmp_path, actions=ACTIONS.format("module"), script=ACTIONS.format("script") + calls)
    with Editor(breakpoints) as editor:
        host = launch(editor, tmp_path)
        for name in "module_sync", "module_async", "script_sync", "script_async":
            stop = editor.next_stop()
            assert (stop.function, stop.evaluate("n")) == (name, "1")
            assert stop.session is not host
            stop.resume("next")
            step = editor.next_stop()
            assert (step.line, step.evaluate("doubled")) == (stop.line + 1, "2")
            step.resume()
        for name in "hard_coded", "script_sync":
            stop = editor.next_stop()
            assert stop.function == name
            stop.resume()
        assert last_output(editor, host) == ["Ok(2)"] * 5 + ["3", "Ok(2)"]


def test_a_timeout_kills_a_worker_at_a_breakpoint(tmp_path, gate):
    calls = f"""
    import jido_actors as jido
    from tests.seams import expire
    from tests.support import pause

    handle = jido.run_async(script_sync, dict(n=1))
    pause({gate.path!r})
    expire(handle)
    print(jido.wait(handle).error.type)
    print(jido.run(lambda: 1))
    """
    script = ACTIONS.format("script") + calls
    with Editor(write(tmp_path, script=script)) as editor:
        host = launch(editor, tmp_path)
        stop = editor.next_stop()
        worker = int(stop.evaluate("__import__('os').getpid()"))
        gate.arrival().release()
        wait_for_exit(worker)
        assert stop.session.ended.wait(PATIENCE)
        assert last_output(editor, host) == ["timeout", "Ok(1)"]


def test_a_sandbox_runs_without_the_debugger(tmp_path):
    script = """
        import sys, jido_actors as jido

        def look():
            return "pydevd" in sys.modules  # break

        with jido.Supervisor(sandbox=jido.Sandbox()) as sandbox:
            print(jido.run(look, supervisor=sandbox))
    """
    with Editor(write(tmp_path, script=script)) as editor:
        assert last_output(editor, launch(editor, tmp_path)) == ["Ok(False)"]


def test_attaching_to_a_program_whose_worker_is_running(tmp_path):
    calls = """
    import json, debugpy, jido_actors as jido

    address = debugpy.listen(("127.0.0.1", 0))
    assert jido.run(script_sync, {"n": 1}) == jido.Ok(2)  # Nothing waits for an editor.
    print(json.dumps(address), flush=True)
    input()
    print(jido.run(script_async, {"n": 2}))
    """
    script = ACTIONS.format("script") + calls
    editor = Editor(write(tmp_path, script=script))
    env = {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    with start_script(tmp_path, script, stdin=subprocess.PIPE, env=env) as program:
        try:
            with editor:  # debugpy's adapter holds the program's output open until the editor has gone.
                host, port = json.loads(program.stdout.readline())
                editor.attach({"connect": {"host": host, "port": port}})
                # The host, the keeper, the template, a reaper and the worker.
                eventually(lambda: sum(session.is_started for session in editor.sessions) == 5)
                print(file=program.stdin, flush=True)
                stop = editor.next_stop()
                assert (stop.function, stop.evaluate("n")) == ("script_async", "2")
                stop.resume()
                program.wait(PATIENCE)
            assert output_of(program) == "Ok(4)\n"
        finally:
            program.kill()


def test_attaching_to_a_program_that_waits_for_the_editor(tmp_path):
    script = "import actions, jido_actors as jido; print(jido.run(actions.module_sync, dict(n=1)))"
    editor = Editor(write(tmp_path, actions=ACTIONS.format("module"), script=script))
    endpoints = tmp_path / "endpoints.json"  # debugpy writes there which port it was given.
    command = "-m", "debugpy", "--listen", "127.0.0.1:0", "--wait-for-client", "script.py"
    env = {"PYDEVD_DISABLE_FILE_VALIDATION": "1", "DEBUGPY_ADAPTER_ENDPOINTS": str(endpoints)}
    with start_python(*command, cwd=tmp_path, env=env) as program:
        try:
            with editor:
                eventually(lambda: endpoints.exists() and endpoints.read_text().endswith("\n"))
                editor.attach({"connect": json.loads(endpoints.read_text())["client"]})
                stop = editor.next_stop()
                assert stop.function == "module_sync"
                stop.resume()
                program.wait(PATIENCE)
            assert output_of(program) == "Ok(2)\n"
        finally:
            program.kill()


def stopping():
    breakpoint()
    return "went on"


def test_breakpoint_with_no_debugger_names_the_fix(monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    with jido.Supervisor() as workers:
        error = jido.run(stopping, supervisor=workers).error
        assert error.raised(RuntimeError)
        assert "InProcessSupervisor" in error.message
        monkeypatch.setenv("PYTHONBREAKPOINT", "0")
        assert jido.run(stopping, supervisor=workers) == jido.Ok("went on")


def test_the_hook_that_pythonbreakpoint_names_is_called_by_the_action(monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "sys._getframe")
    with jido.Supervisor() as workers:
        assert jido.run(lambda: breakpoint().f_code.co_name, supervisor=workers) == jido.Ok("<lambda>")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_pdb_works_in_process(tmp_path, kind):
    script = f"""
        import jido_actors as jido

        {kind} double(n):
            breakpoint()
            return 2 * n

        print(jido.run(double, dict(n=21), supervisor=jido.InProcessSupervisor()))
    """
    (tmp_path / "keys").write_text("p n + 100\ncontinue\n")
    with open(tmp_path / "keys") as keys:
        output = run_script(tmp_path, script, stdin=keys)
    assert output.endswith("(Pdb) 121\n(Pdb) Ok(42)\n")
