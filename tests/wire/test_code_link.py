"""A host and a `Library` in a second process, joined by pipes. The other `test_code_*` files use it."""

import asyncio
import inspect
import io
import os
import pickle
import subprocess
import sys
import textwrap
import traceback
import weakref
from pathlib import Path

import pytest

from jido_actors._action.context import Context
from jido_actors._wire.code import Library, pack, pack_target
from jido_actors._wire.code.packing import in_order

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


class WorkerError(Exception):
    pass


class Link:
    def __init__(self):
        command = [sys.executable, "-W", "error", "-c", f"from {__name__} import serve; serve()"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT
        )
        self.has = {}
        self.sent = []  # The size of each Definition.

    def call(self, target, input=None, **more):
        return self.send(pack_target(target), pack(more if input is None else input))

    def send(self, target, input, each=False):
        gone = [id for id, reference in self.has.items() if reference() is None]
        self.forget(gone)
        missing = [need for need in in_order(target.needs + input.needs) if need.id not in self.has]
        self.has |= {need.id: weakref.ref(need) for need in missing}
        self.sent += [need.size for need in missing]
        definitions = [(need.id, *flat(need)) for need in missing]
        return self.ask("call", sys.path, definitions, flat(target), flat(input), each)

    def forget(self, ids):
        if ids:
            self.ask("forget", ids)
        for id in ids:
            del self.has[id]

    def ask(self, *request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        worked, value = pickle.load(self.process.stdout)
        if not worked:
            raise WorkerError(value)
        return value

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()


def flat(packed):
    return packed.data, [bytes(buffer) for buffer in packed.buffers]


def received(data, buffers):
    return data, [io.BytesIO(buffer) for buffer in buffers]


def serve():
    library = Library()

    def run(target, load_input):
        runnable = library.load_target(*target)
        input = load_input()
        if isinstance(runnable, str):
            return runnable
        value = runnable.perform(input, Context())
        return runnable.check_output(asyncio.run(value) if inspect.iscoroutine(value) else value)

    def call(path, definitions, target, input, each):
        sys.path[:] = path
        for id, *parts in definitions:
            library.define(id, *received(*parts))
        target = received(*target)
        if each:
            items = library.load_each(*received(*input))
            return [run(target, lambda item=item: item) for item in items]
        return run(target, lambda: library.load(*received(*input)))

    while sys.stdin.buffer.peek(1):
        verb, *arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = pickle.dumps((True, (call if verb == "call" else library.forget)(*arguments)))
        except Exception:
            reply = pickle.dumps((False, traceback.format_exc()))
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


def run_script(directory, text, future=False):
    """Run `text` as a script that has a `link`. Its own assertions are the test."""
    path = directory / "script.py"
    head = "from __future__ import annotations\n" * future + f"from {__name__} import *\n"
    path.write_text(f"{head}link = Link()\n{textwrap.dedent(text)}\nlink.__exit__()\n")
    done = subprocess.run([sys.executable, path], env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.fixture(scope="module")
def link():
    with Link() as link:
        yield link


def pid():
    return os.getpid()


def test_the_library_is_in_another_process(link):
    assert link.call(pid) == link.process.pid != os.getpid()


def test_a_broken_definition_fails_only_when_it_is_loaded(link):
    class Bomb:
        def __reduce__(self):
            return int, ("boom",)

    class Holder:
        __bomb__ = Bomb()

    with pytest.raises(WorkerError, match=r"(?s)load_target.*boom"):
        link.call(lambda: Holder.__name__)
    assert link.call(lambda: 1) == 1
