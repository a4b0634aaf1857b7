"""What a fresh process, a sandbox and a memory limit cost."""

import multiprocessing
import time

import jido_actors as jido
from tests.benchmarks.harness import comparison
from tests.containment.arithmetic import add, send_sum

INPUT = {"a": 1, "b": 2}
PAUSE = 0.02


def in_forkserver_process():
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    with ours, theirs:
        process = context.Process(target=send_sum, args=(theirs,), kwargs=INPUT)
        process.start()
        assert ours.recv() == 3
    process.join()
    process.close()


def calling(supervisor):
    def call():
        assert jido.run(add, INPUT, supervisor=supervisor).value == 3

    return call


def after_a_pause(work):
    """Calls that come one after another wait for the next process to be made. A lone call finds it ready."""

    def measure():
        time.sleep(PAUSE)
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return measure


def compare(title, **options):
    def contenders(arrange):
        with jido.Supervisor(**options) as supervisor:
            yield {"jido": arrange(calling(supervisor)), "fork server": arrange(in_forkserver_process)}

    comparison(f"{title}, back to back", goal=5, samples=100)(lambda: contenders(lambda work: work))
    comparison(f"{title}, alone", goal=5, samples=50, unit="s")(lambda: contenders(after_a_pause))


compare("A call in a fresh process", max_calls_per_worker=1)
compare("A call in a fresh sandbox", sandbox=jido.Sandbox())


@comparison("A warm call with memory_limit and grace", samples=2000)
def guarded_call():
    with jido.Supervisor(memory_limit=1 << 30, grace=1) as guarded, jido.Supervisor() as plain:
        yield {"jido": calling(guarded), "floor: without them": calling(plain)}
