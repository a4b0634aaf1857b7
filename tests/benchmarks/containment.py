"""What a fresh process, a sandbox and a memory limit cost."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import jido_actors as jido
from tests.benchmarks.harness import comparison
from tests.containment.arithmetic import add

INPUT = {"a": 1, "b": 2}
PAUSE = 0.02
SCRIPT = Path(__file__).parents[1] / "containment/fork_server.py"


@contextlib.contextmanager
def fork_server():
    """Gives a function that has the script start one process, and returns the script's own timing."""
    with subprocess.Popen([sys.executable, SCRIPT], stdin=PIPE, stdout=PIPE, text=True) as script:

        def measure():
            print(file=script.stdin, flush=True)
            return float(script.stdout.readline())

        yield measure


def calling(supervisor):
    def call():
        assert jido.run(add, INPUT, supervisor=supervisor).value == 3

    return call


def timed(work):
    def measure():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return measure


def after_a_pause(measure):
    """Calls that come one after another wait for the next process to be made. A lone call finds it ready."""
    return lambda: time.sleep(PAUSE) or measure()


def compare(title, **options):
    def contenders(arrange):
        with jido.Supervisor(**options) as supervisor, fork_server() as peer:
            yield {"jido": arrange(timed(calling(supervisor))), "fork server": arrange(peer)}

    comparison(f"{title}, back to back", goal=5, samples=100, unit="s")(lambda: contenders(lambda same: same))
    comparison(f"{title}, alone", goal=5, samples=50, unit="s")(lambda: contenders(after_a_pause))


compare("A call in a fresh process", max_calls_per_worker=1)
compare("A call in a fresh sandbox", sandbox=jido.Sandbox())


@comparison("A warm call with memory_limit and grace", samples=2000)
def guarded_call():
    with jido.Supervisor(memory_limit=1 << 30, grace=1) as guarded, jido.Supervisor() as plain:
        yield {"jido": calling(guarded), "floor: without them": calling(plain)}
