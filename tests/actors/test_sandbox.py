"""An actor in a sandbox keeps its state, and can only tell and ask the actors that it was given."""

import dataclasses
import os
import sys
import time
from pathlib import Path

import pykka
import pytest

import jido_actors as jido
from jido_actors._actors import gateway, quota, remote
from jido_actors._wire import uplink
from jido_actors.errors import ConfigurationError
from tests import seams
from tests.actors.cast import AsyncKeeper, Keeper, monitored, refusal
from tests.support import PATIENCE, eventually, pause


@pytest.fixture(scope="module")
def sandbox():
    try:
        supervisor = jido.Supervisor(sandbox=jido.Sandbox())
    except ConfigurationError as lack:
        pytest.skip(lack.message)
    with supervisor:
        yield supervisor


@pytest.fixture
def run(sandbox, in_processes):
    """Runs Python text in a sandboxed interpreter, and gives its `result`."""

    class Interpreter(jido.ProcessActor):
        def __init__(self):
            self.variables = {"jido": jido, "pykka": pykka, "os": os, "Path": Path, "me": self.actor_ref}
            self.variables["seams"] = seams  # A message could not bring the module into the sandbox.

        def on_receive(self, message):
            text, given = message
            self.variables.update(given, result=None)
            exec(text, self.variables)
            return self.variables["result"]

    def run(text, **given):
        return run.ref.ask((text, given), timeout=PATIENCE)

    run.ref = jido.Child(Interpreter, supervisor=sandbox).start()
    return run


def test_it_keeps_its_state_and_directory_between_messages_and_not_between_lives(run, tmp_path):
    (tmp_path / "secret").write_text("x")
    run("x = 1; Path('note').write_text('kept')")
    with pytest.raises(PermissionError):
        run("Path(path).read_text()", path=str(tmp_path / "secret"))
    assert run("result = x, Path('note').read_text()") == (1, "kept")
    run.ref.kill()
    assert run("result = 'x' in globals(), os.listdir()") == (False, [])


def test_its_exceptions_are_built_in_ones(run):
    with pytest.raises(ValueError, match="Expecting") as raised:
        run("import json; json.loads('{')")
    assert type(raised.value) is ValueError


def test_start_raises_what_init_raised_though_the_process_is_gone_before_it_is_heard(sandbox, monkeypatch):
    class Stillborn(jido.ProcessActor):
        def __init__(self):
            raise LookupError("its own")

    seams.hear_no_greeting(monkeypatch)
    with jido.Supervisor(sandbox=jido.Sandbox()) as own, pytest.raises(LookupError, match="its own"):
        jido.Child(Stillborn, supervisor=own).start()


def test_it_can_tell_and_ask_a_ref_that_it_was_given(run):
    other = Keeper.start()
    assert run("other.tell([1]); result = other.ask({'a': 2}), other", other=other) == ({"a": 2}, other)
    with pytest.raises(LookupError, match="on purpose"):
        run("other.ask(('fail',))")
    assert run("try: other.ask(('fail',))\nexcept LookupError as error: result = error.__cause__") is None


@pytest.mark.parametrize(
    "text",
    [
        "other.proxy().add(1).get()",
        "other.ask(pykka.messages.ProxyCall(('add',), (1,), {}))",
        "other.stop()",
        "other.tell(pykka.messages._ActorStop()); other.kill()",
        "other.monitor(me)",
        "other.send_after(0, 1)",
        "jido.whereis('other')",
        "__import__('sys').modules['jido_actors._actors.remote'].call('withdraw', 1).get()",
        "type('Own', (jido.ProcessActor,), {}).start()",
    ],
)
def test_it_can_do_nothing_else(run, text):
    other = jido.Child(Keeper, name="other").start()
    assert refusal(run, text, other=other) == ("forbidden", False)
    assert (other.ask(("all",)), other.restarts) == ([], 0)


def test_knowing_all_that_is_shown_of_a_ref_is_not_having_it(run):
    other = Keeper.start()
    made_up = "remote.RemoteAddress(urn, urn, object, 'other').send((0, 'hello'), None)"
    seams.pass_for(other)
    assert refusal(run, made_up, urn=other.actor_urn, remote=remote) == ("stopped", False)
    assert other.ask(("all",)) == []


def test_a_ref_that_it_makes_up_cannot_pass_for_another(run):
    other = Keeper.start()
    text = "result = other; seams.pass_for(other)[0] = 'made up'"
    forged = run(text, other=other)
    assert forged.actor_urn != other.actor_urn and forged.actor_class is not Keeper and not forged.is_alive()


@pytest.mark.parametrize("text", ["result = proxy", "other.tell(proxy)"])
def test_it_cannot_hand_over_a_proxy_whose_methods_would_be_called_as_if_it_were_data(run, text):
    other = Keeper.start()
    with pytest.raises(Exception, match="no proxy"):
        run(f"proxy = other.proxy(); {text}", other=other)
    assert other.ask(("all",)) == []


class Choosy(pykka.ThreadingActor):
    use_daemon_thread = True

    def on_receive(self, message):
        return {1: 1}[message]


@pytest.mark.parametrize("cls", [Keeper, AsyncKeeper, Choosy])
def test_a_tell_that_its_target_cannot_handle_is_logged_and_is_no_crash(run, cls, caplog):
    other = cls.start()
    run("other.tell(('fail',))", other=other)
    assert other.ask(1, timeout=PATIENCE) == 1
    eventually(lambda: "could not handle a sandbox's tell" in caplog.text)


def test_a_tell_that_its_target_cannot_even_read_is_no_crash(run, caplog):
    class Illiterate(Keeper):
        def on_start(self):
            sys.modules["decimal"] = None

    other = Illiterate.start()
    run("import decimal; other.tell(decimal.Decimal(1))", other=other)
    assert other.ask(1, timeout=PATIENCE) == 1
    eventually(lambda: "could not handle a sandbox's tell" in caplog.text)


def test_a_sandboxed_action_cannot_say_that_an_actor_is_waiting(sandbox, in_processes):
    def lie(other):
        remote.call("block", 1, other.actor_urn).get()

    assert "malformed" in jido.run(lie, {"other": Keeper.start()}, supervisor=sandbox).error.message


def test_a_flood_is_refused_and_harms_nobody_else(run, gate):
    other = jido.Child(Keeper, max_queued=50).start()
    other.tell(("hold", gate.path))
    visitor = gate.arrival()
    assert refusal(run, "while True: other.tell(1)", other=other) == ("overloaded", False)
    visitor.release()
    assert other.stop(timeout=PATIENCE)


@pytest.mark.parametrize(
    "text",
    [
        "seams.host_socket().send(b'junk')",
        "seams.host_connection().send(0xB0, 999, b'\\x01')",
        "uplink.current.announce(0xBB, b'\\x90')",
    ],
    ids=["no frame", "a stray answer", "a second birth"],
)
def test_junk_harms_only_itself(run, text):
    downs = monitored(run.ref)
    assert refusal(run, f"{text}; __import__('time').sleep(60)", uplink=uplink) == ("protocol", True)
    assert downs.next().restarting and run("result = 1") == 1


@pytest.mark.parametrize(
    "payload", [b"", b"\xc1", b"\x01", b"\x93\xa4tell\xc0\xc0", b"\x94\xa5block\xc0\xc0\x90"]
)
def test_a_malformed_request_gets_an_error(run, payload):
    text = "heard = []; link.request(7, payload, (), heard.append); link.read_until(heard.__len__, None)"
    assert (
        run(f"link = uplink.current; {text}; result = heard[0].hint", uplink=uplink, payload=payload)
        == remote.ERROR
    )


# What it may hold of the host's.


class Slow(pykka.ThreadingActor):
    use_daemon_thread = True

    def on_receive(self, message):
        return pause(message) if type(message) is str else message


@pytest.mark.parametrize("cls", [Keeper, Slow])
@pytest.mark.parametrize("how", ["tell(1)", "ask(1, block=False)"])
def test_its_waiting_messages_are_bounded_across_actors_and_leave_room_for_others(run, gate, cls, how):
    others = [cls.start(), cls.start()]
    for other in others:
        other.tell(gate.path if cls is Slow else ("hold", gate.path))
    visitors = [gate.arrival() for _ in others]
    run(f"for n in range(quota): others[n % 2].{how}", others=others, quota=quota.MOST_MESSAGES)
    assert refusal(run, "others[0].tell(1)") == refusal(run, "others[1].ask(1)") == ("overloaded", False)
    futures = [other.ask(2, block=False) for other in others]
    for visitor in visitors:
        visitor.release()
    assert pykka.get_all(futures, timeout=PATIENCE) == [2, 2] and run("result = others[0].ask(3)") == 3


def test_their_bytes_are_bounded(run, gate, monkeypatch):
    monkeypatch.setattr(quota, "MOST_BYTES", 250_000)
    other = Keeper.start()
    other.tell(("hold", gate.path))
    visitor = gate.arrival()
    assert refusal(run, "while True: other.tell(bytes(100_000))", other=other) == ("overloaded", False)
    visitor.release()
    assert len(other.ask(("all",))) == 3


def test_its_timers_are_bounded_and_give_their_room_back(run, monkeypatch):
    monkeypatch.setattr(quota, "MOST_MESSAGES", 5)
    assert refusal(run, "timers = []\nwhile True: timers.append(me.send_every(999, 0))")[0] == "overloaded"
    assert run("result = len([timer.cancel() for timer in timers])") == 5
    for _ in range(10):
        run("rung = []; me.send_after(0, ('rung.append(1)', {}))")
        eventually(lambda: run("result = rung"))


def test_stopping_itself_again_and_again_holds_nothing(run, gate):
    other = Keeper.start()
    text = "for _ in range(50): me.actor_inbox.request('finish').get()\nother.ask(('hold', path))"
    run.ref.tell((text, {"other": other, "path": gate.path}))
    visitor = gate.arrival()
    assert run.ref.actor_inbox.qsize() == 1
    visitor.release()


def test_requests_that_outrun_the_host_kill_it(run, monkeypatch):
    monkeypatch.setattr(uplink, "MOST_UNSERVED", 1 << 20)
    monkeypatch.setattr(gateway, "borrow", lambda task: None)
    text = "while True: uplink.current.request(7, bytes(100_000), (), bool)"
    assert refusal(run, text, uplink=uplink) == ("protocol", True)


def test_logs_that_ignore_their_credit_kill_it(run, monkeypatch):
    seams.give_no_credit_back(monkeypatch)
    text = "send = seams.host_connection().send\nwhile True: send(0xB4, 0, bytes(100_000))"
    assert refusal(run, text) == ("protocol", True)


def test_it_may_log_without_end(run):
    text = (
        "import logging\nfor _ in range(150): logging.getLogger('chatty').warning('x' * 60_000)\nresult = 1"
    )
    assert run(text) == 1


def test_replies_that_it_never_reads_kill_it(sandbox, in_processes):
    class Deaf(jido.ProcessActor):
        def on_receive(self, other):
            for _ in range(100):
                other.ask(("call_for", 500_000), block=False)
            time.sleep(PATIENCE)

    class Big(jido.ProcessActor):
        def on_receive(self, message):
            return bytes(message[1])

    with jido.Supervisor(sandbox=jido.Sandbox(), max_message_size=1 << 20) as small:
        ref = jido.Child(Deaf, supervisor=small).start()
        assert refusal(ref.ask, Big.start()) == ("protocol", True)


# Its methods as targets, and Actions in a sandbox.


def test_the_host_gives_a_methods_value_its_return_type_and_checks_it(sandbox):
    @dataclasses.dataclass
    class Point:
        x: int

    class Plotter(jido.ProcessActor):
        def point(self, x: int) -> list[Point]:
            return [Point(x)]

        def cheat(self) -> int:
            sys.modules["jido_actors._actors.resident"].checked = lambda _, outcome, **__: outcome
            return "no number"

    ref = jido.Child(Plotter, supervisor=sandbox).start()
    assert jido.run(ref.action("point"), {"x": "2"}) == jido.Ok([Point(2)])
    assert ref.proxy().point(2).get() == [{"x": 2}]
    assert jido.run(ref.action("cheat")).error.details["phase"] == "output"


def test_a_sandboxed_action_may_only_tell_and_ask_too(sandbox, in_processes):
    def use(other, stops):
        return other.stop() if stops else other.ask([1])

    other = Keeper.start()
    assert jido.run(use, {"other": other, "stops": False}, supervisor=sandbox) == jido.Ok([1])
    assert "not allowed" in jido.run(use, {"other": other, "stops": True}, supervisor=sandbox).error.message
    assert other.is_alive()
