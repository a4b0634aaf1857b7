"""coverage.py and pytest-cov count the lines that workers run, with the settings that the manual gives."""

import re
import textwrap

import coverage
import pytest

from tests.support import ROOT, output_of, start_python

(RECIPE,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)

# A line that must be counted says `ran`, and one that must not says `missed`.
ACTIONS = """
    import os

    import jido_actors as jido

    def plain(n):
        if n > 0:  # ran
            return n  # ran
        return 0  # missed

    async def awaited(n):
        return n  # ran

    def failing(n):
        raise ValueError(n)  # ran

    def crashing(n):
        os._exit(n)  # missed

    def set_up():
        return None  # ran

    class Counter(jido.ProcessActor):
        def told(self):
            self.n = 1  # ran

        def asked(self):
            return self.n  # ran

        def on_stop(self):
            self.n = 0  # ran
"""
CALLS = """
    with jido.Supervisor(1, initializer=set_up) as workers:
        assert jido.run(plain, {"n": 1}, supervisor=workers) == jido.Ok(1)
        assert jido.run(failing, {"n": 1}, supervisor=workers).error.raised(ValueError)
        # The worker dies, but what its earlier calls ran still counts.
        assert jido.run(crashing, {"n": 1}, supervisor=workers).error.details["reason"] == "worker_exit"
    assert jido.run(awaited, {"n": 1}) == jido.Ok(1)  # This worker is alive until the program ends.
    counter = Counter.start()
    counter.proxy().told()
    assert counter.proxy().asked().get() == 1
    counter.stop()
"""
IMPORTS = """
    import jido_actors as jido
"""
FROM_MODULE = """
    from actions import *
"""


@pytest.fixture
def project(tmp_path):
    def write(settings="", **modules):
        (tmp_path / "pyproject.toml").write_text(RECIPE + settings)
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))

    return write


def python(folder, *arguments):
    return output_of(start_python("-m", *arguments, cwd=folder))


def check_marks(path):
    data = coverage.CoverageData(path.parent / ".coverage")
    data.read()
    counted = data.lines(str(path))
    lines = enumerate(path.read_text().splitlines(), 1)
    marked = {number: line for number, line in lines if line.endswith(("# ran", "# missed"))}
    assert [line for number, line in marked.items() if number in counted] == [
        line for line in marked.values() if line.endswith("# ran")
    ]
    assert list(path.parent.glob(".coverage.*")) == []
    return data


@pytest.mark.parametrize("home", ["actions", "script"])
def test_coverage_run(project, tmp_path, home):
    script = IMPORTS + (ACTIONS if home == "script" else FROM_MODULE) + CALLS
    project("branch = true\nsource = ['.']", actions=ACTIONS, script=script)
    python(tmp_path, "coverage", "run", "script.py")
    python(tmp_path, "coverage", "combine", "--quiet")
    path = tmp_path / f"{home}.py"
    arcs = check_marks(path).arcs(str(path))
    test = path.read_text().splitlines().index("    if n > 0:  # ran") + 1
    assert [end for start, end in arcs if start == test != end] == [test + 1]


@pytest.mark.parametrize(("home", "option"), [("actions", "--cov=actions"), ("test_it", "--cov")])
def test_pytest_cov(project, tmp_path, home, option):
    test = "\n    def test_it():" + textwrap.indent(CALLS, "    ")
    project(actions=ACTIONS, test_it=IMPORTS + (ACTIONS if home == "test_it" else FROM_MODULE) + test)
    report = python(tmp_path, "pytest", option)
    check_marks(tmp_path / f"{home}.py")
    assert re.search(rf"(?m)^{home}\.py +\d+ +2 ", report)  # So many are missed.


def test_a_stopped_call_counts_only_with_grace(project, tmp_path):
    script = """
        import jido_actors as jido
        from tests.seams import expire
        from tests.support import Gate, pause

        def killed(path):
            pause(path)  # missed

        def unwound(path):
            pause(path)  # ran

        def fresh():
            return 1  # ran

        for action, grace in (killed, 0), (unwound, 60):
            with Gate() as gate, jido.Supervisor(grace=grace) as workers:
                handle = jido.run_async(action, dict(path=gate.path), supervisor=workers)
                gate.arrival()
                expire(handle)
                assert jido.wait(handle).error.type == "timeout"
        with jido.Supervisor(max_calls_per_worker=1) as workers:
            assert jido.run(fresh, supervisor=workers) == jido.Ok(1)
    """
    project("source = ['.']", script=script)
    python(tmp_path, "coverage", "run", "script.py")
    python(tmp_path, "coverage", "combine", "--quiet")
    check_marks(tmp_path / "script.py")


def test_the_lines_of_actors_are_counted(project, tmp_path):
    script = """
        import logging
        import jido_actors as jido

        class Plain(jido.ProcessActor):
            def on_receive(self, message):
                if message == "told":
                    return None  # ran
                if message == "asked":
                    return 1  # ran
                return 2  # missed

            def on_stop(self):
                return None  # ran

        class Killed(jido.ProcessActor):
            async def on_receive(self, message):
                return message  # ran

        ref = Plain.start()
        ref.ask("asked")
        ref.tell("told")
        ref.stop()
        logging.disable()
        ref = Killed.start()
        ref.ask(1)
        ref.kill()
    """
    project("source = ['.']", script=script)
    python(tmp_path, "coverage", "run", "script.py")
    python(tmp_path, "coverage", "combine", "--quiet")
    check_marks(tmp_path / "script.py")
