"""Signals that come while the main thread is blocked in one of the library's waits."""

import pytest

from tests.support import run_script

SOURCE = """
import os, signal, sys, threading, time
import jido_actors as jido
from jido_actors.workflow import END, START, Graph, MemorySaver, Runner

def hang(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    open("begun", "w").close()
    time.sleep(3600)

def begun(call):
    while not os.path.exists("begun"):
        time.sleep(0.01)
    return call

class Hanging(jido.ProcessActor):
    on_receive = hang

def place_of_main_thread():
    frame = sys._current_frames()[threading.main_thread().ident]
    return frame, frame.f_lasti

def signal_another_thread():
    def take_it_once_the_main_one_sleeps():
        before = None
        while before != (before := place_of_main_thread()):
            time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda *_: (print("heard", flush=True), os._exit(0)))
    threading.Thread(target=take_it_once_the_main_one_sleeps, daemon=True).start()

supervisor, executor = jido.Supervisor(2, grace=3600), jido.Executor(1, grace=3600)
graph = Graph("hanging").add_node("hang", lambda state: hang()).add_edge(START, "hang").add_edge("hang", END)
workflow = graph.compile(saver=MemorySaver())
"""
CALL = "handle = begun(jido.run_async(hang, supervisor=supervisor))"
FUTURE = "future = begun(executor.schedule(hang))"
ASK_IN_A_WORKER = "def ask(ref): signal_another_thread(); ref.ask(1)"
WAITS = [
    ("jido.run(int)", "jido.run(hang)"),
    (CALL, "jido.wait(handle, None)"),
    (CALL, "jido.cancel(handle)"),
    (CALL, "supervisor.stop(None)"),
    (CALL, "supervisor.stop()"),
    (FUTURE, "future.result()"),
    (FUTURE, "future.exception(3600)"),
    (FUTURE, "future.cancel()"),
    (FUTURE, "list(executor.map(abs, [1]))"),
    (FUTURE, "executor.shutdown()"),
    (FUTURE, "executor.terminate_workers()"),
    (FUTURE, "sys.exit()"),
    ("ref = Hanging.start()", "ref.ask(1)"),
    ("tree = jido.Tree([jido.Child(Hanging)]).start()", "tree.wait()"),
    ("jido.run(int)", "workflow.invoke({})"),
    ("jido.run(int)", "list(workflow.stream_events({}))"),
    ("run_id = workflow.enqueue({})", "workflow.result(run_id)"),
    ("run_id = workflow.enqueue({})", "list(workflow.follow(run_id))"),
    ("workflow.enqueue({}); runner = begun(Runner([workflow]).start())", "runner.stop(None)"),
    (ASK_IN_A_WORKER, "jido.run(ask, {'ref': Hanging.start()}); sys.stdout.flush(); os._exit(0)"),
]


@pytest.mark.parametrize(("before", "waiting"), WAITS, ids=[waiting for _, waiting in WAITS])
def test_a_handler_runs_although_another_thread_took_the_signal(tmp_path, before, waiting):
    signalling = "" if before is ASK_IN_A_WORKER else "signal_another_thread()"
    assert run_script(tmp_path, "\n".join([SOURCE, before, signalling, waiting])) == "heard\n"


def test_a_wait_runs_out_although_a_slow_handler_ran_in_it(tmp_path):
    source = """
        import signal, time
        import jido_actors as jido

        handle = jido.run_async(signal.pause)
        signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.7))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        print(type(jido.wait(handle, 1).error).__name__)
    """
    assert run_script(tmp_path, source) == "AsyncTimeoutError\n"
