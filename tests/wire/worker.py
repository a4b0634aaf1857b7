"""One warm worker, so that a test sees what a call leaves behind for the next."""

import textwrap

import jido_actors as jido
from tests import support


class Worker:
    def __init__(self, **options):
        self.supervisor = jido.Supervisor(1, **options)

    def run(self, target, **input):
        return jido.run(target, input, supervisor=self.supervisor)

    def call(self, target, **input):
        return self.run(target, **input).unwrap()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.supervisor.stop()


def notebook(source, variables=None):
    """Run a cell, and return the notebook's globals."""
    variables = {"__name__": "notebook"} if variables is None else variables
    exec(compile(textwrap.dedent(source), "<cell>", "exec", dont_inherit=True), variables)
    return variables


def run_script(folder, source, future=False):
    """Run `source` as a script that has `jido`, `Worker` and a `worker`. Its own assertions are the test."""
    head = "from __future__ import annotations\n" * future
    head += f"import jido_actors as jido\nfrom {__name__} import Worker\nworker = Worker()\n"
    support.run_script(folder, head + textwrap.dedent(source))
