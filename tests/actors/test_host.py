"""However the host ends, or if it forks, its actors leave nothing behind."""

import signal
import textwrap

import pytest

from tests.support import PATIENCE, output_of, run_script, start_script, wait_for_exit

PRELUDE = """
import logging, os, signal, subprocess, sys, time
import pykka
import jido_actors as jido

class Worker(jido.ProcessActor):
    def on_receive(self, message):
        return message

    def say(self, text):
        print(text)

    def nap(self):
        open("napping", "w").close()
        time.sleep(600)

    def family(self):
        self.process = subprocess.Popen(["sleep", "600"], start_new_session=True)
        self.child = Worker.start()
        return os.getpid(), self.process.pid, self.child.pid

    def on_stop(self):
        print("on_stop")
"""


def script(text):
    return PRELUDE + textwrap.dedent(text)


def test_at_exit_what_was_sent_is_handled_and_on_stop_runs(tmp_path):
    source = """
        proxy = Worker.start().proxy()
        for number in range(3):
            proxy.say.defer(number)
    """
    assert run_script(tmp_path, script(source)).split() == ["0", "1", "2", "on_stop"]


def test_at_exit_what_is_dropped_is_logged(tmp_path):
    source = """
        from jido_actors._pool import base
        base.EXIT_DRAIN = 0.2
        logging.basicConfig(stream=sys.stdout)
        ref = Worker.start()
        ref.proxy().nap.defer()
        while not os.path.exists("napping"):
            time.sleep(0.001)
        ref.tell(1)
        ref.tell(2)
    """
    assert "Worker lost 2 messages" in run_script(tmp_path, script(source))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_that_ends_the_host_leaves_nothing_behind(tmp_path, number):
    source = """
        with jido.Tree([jido.Child(Worker, name="w")]) as tree:
            print(*tree["w"].proxy().family().get(), flush=True)
            tree["w"].proxy().nap().get()
    """
    with start_script(tmp_path, script(source)) as host:
        pids = list(map(int, host.stdout.readline().split()))
        host.send_signal(number)
        assert host.wait(PATIENCE) == -number and len(pids) == 3
        for pid in pids:
            wait_for_exit(pid)


@pytest.mark.parametrize(
    "doing", ["tree.wait()", "while True: tree['w'].ask(1); [ref.ask(1) for _ in range(999)]"]
)
def test_a_handler_for_sigterm_can_stop_the_tree(tmp_path, doing):
    source = f"""
        with jido.Tree([jido.Child(Worker, name="w")]) as tree:
            ref = tree["w"]
            signal.signal(signal.SIGTERM, lambda *_: tree.stop(drain=30))
            ref.send_after(0.05, pykka.messages.ProxyCall(("say",), ("ready",), {{}}))
            try:
                {doing}
            except pykka.ActorDeadError:
                pass
        print("done")
    """
    host = start_script(tmp_path, script(source))
    assert host.stdout.readline() == "ready\n"
    host.terminate()
    assert output_of(host).split() == ["on_stop", "done"]


def test_ctrl_c_during_a_start_leaves_no_actor_and_frees_its_name(tmp_path):
    source = """
        class Slow(Worker):
            def __init__(self, host):
                os.kill(host, signal.SIGINT)
                time.sleep(600)

        try:
            jido.Child(Slow, [os.getpid()], name="slow").start()
        except KeyboardInterrupt:
            print(jido.whereis("slow"), pykka.ActorRegistry.get_all())
    """
    assert run_script(tmp_path, "import logging; logging.disable()" + script(source)) == "None []\n"


def test_a_fork_cannot_use_or_harm_the_hosts_actors_and_can_start_its_own(tmp_path):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        ref = jido.Child(Worker, name="w").start()
        for _ in range(20):
            ref.ask(1)
        if (pid := os.fork()) == 0:
            try:
                ref.ask(1)
            except jido.errors.ActorError as error:
                print(error.details["reason"], ref.is_alive(), ref.stop(), pykka.ActorRegistry.get_all())
            print(jido.Child(Worker, name="w").start().ask("own"), flush=True)
            sys.exit()
        os.waitpid(pid, 0)
        print(ref.ask("still"), ref.restarts, flush=True)
    """
    assert run_script(tmp_path, script(source)) == "forked False False []\nown\non_stop\nstill 0\non_stop\n"


def test_the_soft_limit_on_descriptors_does_not_limit_the_actors(tmp_path):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        del Worker.on_stop
        print(sum(Worker.start().ask(1) for _ in range(40)))
    """
    assert run_script(tmp_path, script(source)) == "40\n"
