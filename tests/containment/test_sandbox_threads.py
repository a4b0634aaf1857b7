"""No thread or process that a preloaded module starts is left outside the sandbox, within a call's reach."""

import os
import socket
import subprocess
import sys

import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError
from tests.containment.probes import attempt
from tests.support import PATIENCE, run_script

TRACING = """
    import queue
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class Exporter(SpanExporter):
        def export(self, spans):
            results.put(self.work())

    results, exporter, provider = queue.Queue(), Exporter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=1))
    trace.set_tracer_provider(provider)
"""


@pytest.mark.parametrize("network", [False, True])
def test_opentelemetrys_thread_works_and_is_confined(supervise, project, tmp_path, network):
    project("tracing.py", TRACING)
    supervise(sandbox=jido.Sandbox(network=network), preload=["tracing"])

    def export(secret, address, patience):
        tracing = sys.modules["tracing"]
        tracing.exporter.work = lambda: (attempt(open, secret), attempt(socket.create_connection, address))
        tracing.trace.get_tracer("test").start_span("span").end()
        return tracing.results.get(timeout=patience)

    with socket.create_server(("127.0.0.1", 0)) as server:
        given = {"secret": tmp_path / "secret.txt", "address": server.getsockname(), "patience": PATIENCE}
        assert jido.run(export, given) == jido.Ok(("EACCES", "allowed" if network else "EPERM"))


def test_fork_hooks_run_once_each_in_order_and_inside(supervise, project, tmp_path):
    source = f"""
        import os, threading

        def start_process():
            if (pid := os.fork()) == 0:
                os._exit(len(ran))
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

        ran = []
        os.register_at_fork(after_in_child=lambda: ran.append("first"))
        in_own_fork = start_process()
        os.register_at_fork(after_in_child=lambda: ran.append(open({str(tmp_path / "secret.txt")!r}).read()))
        os.register_at_fork(after_in_child=lambda: ran.append("last"))
    """
    project("hooked.py", source)
    supervise(sandbox=jido.Sandbox(), preload=["hooked"], stderr=subprocess.DEVNULL)

    def look():
        hooked = sys.modules["hooked"]
        return hooked.in_own_fork, hooked.ran, hooked.start_process()

    assert jido.run(look) == jido.Ok((1, ["first", "last"], 4))


def test_what_a_module_starts_in_the_template_is_out_of_reach(supervise, project):
    source = """
        import subprocess, threading
        thread = threading.Thread(target=threading.Event().wait, daemon=True)
        thread.start()
        others = thread.native_id, subprocess.Popen(["sleep", "600"]).pid
    """
    project("busy.py", source)
    supervise(sandbox=jido.Sandbox(), preload=["busy"])

    def look():
        busy = sys.modules["busy"]
        return busy.thread.is_alive(), [attempt(os.kill, other, 0) for other in busy.others]

    assert jido.run(look) == jido.Ok((False, ["EPERM", "EPERM"]))


def test_a_thread_in_the_template_is_no_error_where_warnings_are(project, tmp_path):
    project("tracing.py", TRACING)
    source = """
        import jido_actors as jido
        for sandbox in (None, jido.Sandbox()):
            with jido.Supervisor(sandbox=sandbox, preload=["tracing"]) as supervisor:
                print(jido.run(lambda: 1, supervisor=supervisor))
    """
    assert run_script(tmp_path, source).split() == ["Ok(1)", "Ok(1)"]


STARTERS = """
    import ctypes, multiprocessing.util, os, sys, threading
    libc = ctypes.CDLL(None)

    def python_thread():
        threading.Thread(target=threading.Event().wait, name="flusher", daemon=True).start()

    def native_thread():
        thread = ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
        libc.pthread_setname_np(thread, b"native-pool")

    def process():
        os.posix_spawn("/bin/sleep", ["sleep", "600"], {})

    def after_the_fork(start):
        multiprocessing.util.register_after_fork(libc, lambda _: start())

    def as_the_call_arrives(start):
        class Finder:
            def find_spec(name, *_):
                if name == "plugin":
                    start()
        sys.meta_path.insert(0, Finder)
"""


@pytest.mark.parametrize(
    ("when", "starter", "named"),
    [
        ("after_the_fork", "python_thread", "a thread (flusher)"),
        ("after_the_fork", "native_thread", "a thread (native-pool)"),
        ("after_the_fork", "process", "a process ("),
        ("as_the_call_arrives", "python_thread", "a thread (flusher)"),
        ("as_the_call_arrives", "native_thread", "a thread (native)"),
        ("as_the_call_arrives", "process", "a process ("),
    ],
)
def test_nothing_runs_beside_what_began_before_the_sandbox(
    supervise, project, tmp_path, when, starter, named
):
    project("eager.py", f"{STARTERS}\n    {when}({starter})")
    out = project("out/old.txt").parent
    project("plugin.py", f"open({str(out / 'ran')!r}, 'w').close()\ndef tool(): pass")
    supervise(sandbox=jido.Sandbox(write=[out]), preload=["eager"])
    error = jido.run("plugin:tool").error
    assert type(error) is ConfigurationError and named in error.message and "`initializer`" in error.message
    assert not (out / "ran").exists()
