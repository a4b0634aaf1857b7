"""Run a test module's function in a new interpreter."""

import contextlib
import pickle
import subprocess
import sys

from tests.support import ROOT

_MAIN = "import pickle, sys; function, args = pickle.load(sys.stdin.buffer); function(*args)"


@contextlib.contextmanager
def process(function, *args):
    """The process, whose `stdin` and `stdout` are pipes. It is killed at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", _MAIN], cwd=ROOT, bufsize=0, **pipes) as child:
        try:
            child.stdin.write(pickle.dumps((function, args)))
            yield child
        finally:
            child.kill()


def hear(child):
    return child.stdout.readline().decode().strip()


def tell(child):
    child.stdin.write(b"\n")


def await_word():
    sys.stdin.buffer.readline()
