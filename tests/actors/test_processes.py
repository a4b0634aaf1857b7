"""What only a process can do, or have done to it."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading

import pytest

import jido_actors as jido
from jido_actors._actors import lending
from jido_actors._actors.future import ActorFuture
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ActorError, ConfigurationError, InvalidInputError
from tests import seams
from tests.actors.cast import AsyncKeeper, Keeper, monitored, refusal
from tests.support import PATIENCE, eventually, is_alive, pause

pytestmark = pytest.mark.usefixtures("in_processes")


@pytest.mark.parametrize(
    ("order", "details"),
    [
        (("exit", 7), {"reason": "crashed", "exit_code": 7}),
        (("call", lambda _: ctypes.string_at(0)), {"reason": "crashed", "signal": signal.SIGSEGV}),
        (("call", lambda _: sys.exit(2)), {"reason": "failed"}),
    ],
    ids=["exit", "segfault", "sys.exit"],
)
@pytest.mark.parametrize("cls", [Keeper, AsyncKeeper])
def test_a_crash_says_how_and_the_ref_stays_good(cls, order, details):
    ref = jido.Child(cls).start()
    pid = ref.pid
    with pytest.raises(ActorError) as raised:
        ref.ask(order)
    assert raised.value.details.items() >= {**details, "started": True}.items()
    assert ref.ask(("call", lambda _: os.getpid())) == ref.pid not in (pid, os.getpid())


def test_a_kill_returns_when_the_process_and_its_descendants_are_dead():
    ref = Keeper.start()
    child = ref.ask(("call", lambda _: subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
    pid = ref.pid
    ref.kill()
    assert not is_alive(pid) and not is_alive(child)


def test_actors_take_no_place_among_the_workers_and_no_thread():
    with jido.Supervisor(1, preload=["tests.actors.cast"]) as supervisor:
        jido.Child(Keeper, supervisor=supervisor).start().ask(1)
        threads = threading.active_count()
        refs = [jido.Child(Keeper, supervisor=supervisor).start() for _ in range(40)]
        assert jido.run(lambda: 1, supervisor=supervisor, timeout=PATIENCE) == jido.Ok(1)
        assert len({ref.ask(("call", lambda _: os.getpid())) for ref in refs}) == 40
        assert threading.active_count() < threads + 20 and supervisor.stats().workers == 1


def test_it_has_its_supervisors_preload_initializer_env_and_output(tmp_path, caplog):
    def look(_):
        print("printed")
        logging.getLogger("an.actor").warning("logged")
        return "colorsys" in sys.modules, sys.prepared, os.environ["GIVEN"]

    options = {
        "preload": ["colorsys"],
        "initializer": lambda: setattr(sys, "prepared", 1),
        "env": {"GIVEN": "x"},
    }
    with open(tmp_path / "out", "w") as out, jido.Supervisor(stdout=out, **options) as supervisor:
        assert jido.Child(Keeper, supervisor=supervisor).start().ask(("call", look)) == (True, 1, "x")
    assert (tmp_path / "out").read_text() == "printed\n"
    eventually(lambda: "logged" in caplog.text)


def test_memory_limit_restarts_it():
    def grow(self):
        while True:
            self.seen.append(bytearray(b"x" * 1_000_000))

    with jido.Supervisor(memory_limit=100 << 20) as supervisor:
        ref = jido.Child(Keeper, supervisor=supervisor).start()
        assert refusal(ref.ask, ("call", grow)) == ("memory_limit", True)
        assert ref.ask(("all",)) == []


class Tidy(jido.ProcessActor):
    def work(self, gate, path):
        try:
            pause(gate)
        finally:
            path.touch()


class AsyncTidy(Tidy):
    async def work(self, gate, path):
        import asyncio

        try:
            await asyncio.to_thread(pause, gate)
        finally:
            path.touch()


@pytest.mark.parametrize("cls", [Tidy, AsyncTidy])
def test_grace_lets_finally_blocks_run(cls, gate, tmp_path):
    with jido.Supervisor(grace=PATIENCE) as supervisor:
        ref = jido.Child(cls, supervisor=supervisor, restart="temporary").start()
        future = ref.proxy().work(gate.path, tmp_path / "tidied")
        gate.arrival()
        ref.kill()
        assert refusal(future.get) == ("killed", True) and (tmp_path / "tidied").exists()


def test_grace_lets_a_method_that_blocks_its_loop_await_in_its_clean_up(gate, tmp_path):
    class Blocker(jido.ProcessActor):
        async def work(self, path, note):
            try:
                pause(path)
            finally:
                await asyncio.sleep(0.01)
                note.touch()

    with jido.Supervisor(grace=PATIENCE) as supervisor:
        ref = jido.Child(Blocker, supervisor=supervisor, restart="temporary").start()
        future = ref.proxy().work(gate.path, tmp_path / "tidied")
        gate.arrival()
        ref.kill()
        assert refusal(future.get) == ("killed", True) and (tmp_path / "tidied").exists()


def test_a_start_that_hangs_or_cannot_import_fails(gate):
    with jido.Supervisor(start_timeout=PATIENCE) as supervisor:
        jido.Child(Keeper, supervisor=supervisor).start()
        seams.set_start_timeout_of_actors(supervisor, 0.2)  # Only now, since a template may take longer.
        hanging = jido.Child(Keeper, [("hold", gate.path)], supervisor=supervisor)
        assert refusal(hanging.start)[0] == "start_timeout"
    with jido.Supervisor(preload=["no_such"]) as supervisor, pytest.raises(ActorError, match="no_such"):
        jido.Child(Keeper, supervisor=supervisor).start()


def test_a_crash_before_its_greeting_is_read_is_not_put_down_to_preload(monkeypatch):
    seams.hear_no_greeting(monkeypatch)
    for initializer, blamed in [(None, "Keeper exited"), (lambda: os._exit(1), "the initializer")]:
        with jido.Supervisor(initializer=initializer) as own, pytest.raises(ActorError, match=blamed):
            jido.Child(Keeper, [("exit",)], supervisor=own).start()


def test_what_cannot_be_sent_is_named():
    ref, lock = Keeper.start(), threading.Lock()
    with pytest.raises(InvalidInputError, match=r"message\['key'\]"):
        ref.tell({"key": lock})
    with pytest.raises(InvalidInputError, match=r"message\['key'\]"):
        ref.ask(("call", lambda self: self.actor_ref.tell({"key": threading.Lock()})))
    with pytest.raises(InvalidInputError, match=r"\['args'\]\[0\]"):
        Keeper.start(lock)
    with pytest.raises(ConfigurationError, match="lock"):
        type("Locked", (Keeper,), {"lock": lock}).start()


def test_its_code_is_loaded_once_for_each_life():
    calls = []

    class Counting(jido.ProcessActor):
        def on_receive(self, message):
            calls.append(message)
            return len(calls)

    ref = jido.Child(Counting).start()
    assert [ref.ask(Counting) for _ in range(3)] == [1, 2, 3]
    ref.kill()
    assert ref.ask(0) == 1


# Lending.


@pytest.fixture(params=["with tickets", "without"])
def lent(monkeypatch, request):
    """An actor whose connection is on loan, and stays so until it is wanted back."""
    monkeypatch.setattr("jido_actors._actors.post.TERM", PATIENCE)
    seams.make_borrowers_wait(monkeypatch, 0.2)
    monkeypatch.setattr("jido_actors._actors.post.QUICK", PATIENCE)
    if request.param == "without":  # As in a sandbox.
        monkeypatch.setattr("jido_actors._actors.process_place.MOST_TICKETS", 0)
    ref = jido.Child(Keeper).start()

    def lend():
        eventually(lambda: ref.ask(("all",)) is not None and ref.pid and seams.loan_of(ref) is not None)
        return ref

    return lend


def test_a_borrower_notices_logs_requests_and_death(lent, caplog):
    lent().ask(("call", lambda _: logging.warning("from a loan")))
    eventually(lambda: "from a loan" in caplog.text)
    assert lent().ask(("call", lambda self: self.actor_ref.is_alive()))
    assert refusal(lent().ask, ("exit",)) == ("crashed", True)
    downs = monitored(lent())
    os.kill(lent().pid, signal.SIGKILL)
    assert downs.next().restarting and lent().ask(1) == 1


def test_an_await_and_a_call_read_a_lent_connection_themselves_and_let_other_tasks_run(lent, monkeypatch):
    async def main():
        asyncio.get_running_loop().call_soon((steps := []).append, "another task")
        steps.append(await ref.ask(1, block=False))
        return steps

    ref = lent()
    seams.make_borrowers_wait(monkeypatch, PATIENCE)
    ref.ask(0)
    loan = seams.loan_of(lent())
    assert asyncio.run(main()) == ["another task", 1]
    assert jido.run(ref.action("add"), {"a": "2"}) == jido.Ok(3)
    assert jido.run(ref.action("fail")).error.original().args == ("on purpose",)
    assert loan is not None and seams.loan_of(ref) is loan


@pytest.mark.parametrize("handler", ["raises", "waits"])
def test_a_signal_at_any_line_of_a_loan_loses_no_state_and_repeats_nothing(lent, handler):
    def trace(frame, event, _):
        nonlocal lines_left
        if frame.f_code.co_filename != lending.__file__:
            return None
        lines_left -= 1
        if lines_left == 0 and handler == "raises":
            raise KeyboardInterrupt
        if lines_left == 0:
            assert ref.ask(("add", -point), timeout=PATIENCE) == 1 - point
        return trace

    point = lines_left = 0
    while lines_left <= 0:
        ref, point = lent(), point + 1
        lines_left = point
        sys.settrace(trace)
        try:
            assert ref.ask(point, timeout=PATIENCE) == point
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
    seen = [number for number in ref.ask(("all",)) if number > 0]
    assert point > 30 and ref.restarts == 0 and seen == sorted(set(seen))
    assert handler == "raises" or seen == list(range(1, point + 1))
    assert ref.stop(timeout=PATIENCE)


def test_replies_follow_a_supervisor_that_pickles_its_results():
    class Opaque:
        def __init__(self, ref):
            self.ref = ref

    with jido.Supervisor(results="pickle") as supervisor:
        ref = jido.Child(Keeper, supervisor=supervisor).start()
        reply = ref.ask(("call", lambda self: Opaque(self.actor_ref)))
        assert (type(reply), reply.ref, ref.ask(1)) == (Opaque, ref, 1)
        with pytest.raises(LookupError):
            ref.ask(("fail",))


def test_many_that_end_at_once_do_not_each_have_the_templates_group_signalled(monkeypatch):
    """That took a time which grew as the square of their number."""

    def prod_all():
        with monkeypatch.context() as patch:
            patch.setattr(os, "killpg", lambda *arguments: signals.append(arguments))
            seams.prod_in_one_instant(patch, refs)

    signals = []
    with jido.Supervisor() as own:
        refs = [jido.Child(Keeper, supervisor=own).start() for _ in range(3)]
        reactor.call_soon((done := ActorFuture()).follow, prod_all)  # There, nothing else can come between.
        done.get(timeout=PATIENCE)
    assert len(signals) == 1


def test_a_stack_says_where_the_actor_was(in_processes):
    with pytest.raises(jido.errors.ActorError) as raised:
        Keeper.start().ask(("call", lambda _: os.abort()))
    assert "Where the actor was" in str(raised.value.__cause__)


def test_a_tree_that_is_private_to_an_actor_refuses_a_monitor_in_the_host(in_processes):
    def watch(self):
        with jido.InProcessSupervisor() as own, jido.Tree([jido.Child(Keeper, supervisor=own)]) as tree:
            tree.monitor(self.actor_ref)

    with pytest.raises(jido.errors.ConfigurationError, match="private"):
        Keeper.start().ask(("call", watch), timeout=PATIENCE)


def test_news_that_cannot_be_sent_to_a_monitor_is_logged_and_holds_up_no_stop(
    in_processes, monkeypatch, caplog
):
    def refuse(_):
        raise jido.errors.InvalidInputError("it cannot cross")

    monkeypatch.setattr(watcher := Keeper.start(), "tell", refuse)
    with jido.Tree([jido.Child(Keeper)]) as tree:
        tree.monitor(watcher)
    eventually(lambda: "could not be told" in caplog.text)
