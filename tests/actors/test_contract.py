"""What an actor does beyond pykka, under every kind of supervisor."""

import asyncio
import contextvars
import copy
import dataclasses
import pickle
import threading

import numpy as np
import pykka
import pytest

import jido_actors as jido
from jido_actors import flow, workflow
from jido_actors._actors.post import PostOffice
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ActionTimeoutError, ActorError, ConfigurationError, InvalidInputError
from tests import seams
from tests.actors.cast import AsyncKeeper, Inbox, Keeper, Relay, inside, monitored, refusal
from tests.seams import expire
from tests.support import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("supervisor")
either_kind = pytest.mark.parametrize("cls", [Keeper, AsyncKeeper])


def held(ref, gate):
    """Returns a future for a message that the actor is in the middle of, and its visit at the gate."""
    return ref.ask(("hold", gate.path, "held"), block=False), gate.arrival()


# Messages.


@either_kind
def test_messages_and_replies_are_copies(cls):
    ref, message = cls.start(), {"array": np.arange(100_000), "list": [1]}
    ref.tell(message)
    message["list"].append(2)
    message["array"][0] = 7
    (reply,) = ref.ask(("all",))
    reply["list"].append(3)
    (again,) = ref.ask(("all",))
    assert again["list"] == [1] and np.array_equal(again["array"], np.arange(100_000))


def test_a_reply_that_cannot_cross_fails_its_ask_alone():
    ref = Keeper.start()
    with pytest.raises(jido.errors.ActionExecutionError, match="result"):
        inside(ref, lambda _: threading.Lock())
    assert ref.ask(1) == 1


def test_an_error_of_the_library_that_an_actor_raises_stays_one():
    def unwrap(_):
        jido.Err(KeyError("inner")).unwrap()

    with pytest.raises(jido.errors.ActionExecutionError, match="inner"):
        inside(Keeper.start(), unwrap)


def test_classes_and_functions_of_the_sender_travel_as_they_are_at_each_send():
    @dataclasses.dataclass
    class Point:
        x: int

    ref, results = Keeper.start(), []
    for factor in (2, 3):
        results.append(inside(ref, lambda _, point: Point(point.x * factor), Point(5)))  # noqa: B023
    assert results == [Point(10), Point(15)]


@either_kind
def test_a_full_queue_refuses_tell_and_ask(cls, gate):
    ref = jido.Child(cls, max_queued=2).start()
    _, visitor = held(ref, gate)
    ref.tell(1)
    last = ref.ask(2, block=False)
    assert refusal(ref.tell, 3) == refusal(ref.ask, 4) == ("overloaded", False)
    visitor.release()
    assert last.get() == 2 and ref.ask(("all",)) == [1, 2]


def test_letters_that_are_counted_twice_as_they_move_do_not_fill_the_queue(monkeypatch):
    ref, real = jido.Child(Keeper, max_queued=2).start(), PostOffice.count
    monkeypatch.setattr(PostOffice, "count", lambda post: real(post) + (0 if reactor.is_current() else 2))
    assert ref.ask(1) == 1


def test_awaiting_does_not_block_the_loop(gate):
    async def main():
        future = Keeper.start().proxy().hold(gate.path, "x")
        waiting = [asyncio.ensure_future(each) for each in (future, future.map(str.upper))]
        (await asyncio.to_thread(gate.arrival)).release()
        return await asyncio.gather(*waiting)

    assert asyncio.run(main()) == ["x", "X"]


# Async methods.


def test_async_handlers_overlap_up_to_concurrency_and_begin_in_order(gate):
    proxy = jido.Child(AsyncKeeper, concurrency=3).start().proxy()
    futures = [proxy.wait(gate.path, str(number)) for number in range(4)]
    visitors = gate.arrivals(3)
    assert sorted(visitors) == ["0", "1", "2"]
    visitors["1"].release()
    assert futures[1].get() == "1" and gate.arrival().label == "3"


def test_concurrency_has_no_upper_limit():
    class Meeting(jido.ProcessActor):
        def __init__(self):
            self.barrier = asyncio.Barrier(1500)

        async def on_receive(self, message):
            await self.barrier.wait()
            return message

    ref = jido.Child(Meeting, concurrency=1500).start()
    futures = [ref.ask(number, block=False) for number in range(1500)]
    assert pykka.get_all(futures, timeout=PATIENCE) == list(range(1500))


def test_by_default_an_async_handler_has_the_actor_to_itself(gate):
    proxy = AsyncKeeper.start().proxy()
    first, second = proxy.wait(gate.path), proxy.add(1)
    visitor = gate.arrival()
    with pytest.raises(pykka.Timeout):
        second.get(timeout=0.05)
    visitor.release()
    assert (first.get(), second.get()) == ("", 2)


def test_tasks_run_on_between_messages_and_hooks_may_be_async():
    class Ticker(jido.ProcessActor):
        def __init__(self, listener):
            self.listener = listener

        async def on_start(self):
            self.task = asyncio.create_task(self.tick())

        async def tick(self):
            for number in range(3):
                await asyncio.sleep(0)
                await self.listener.ask(number, block=False)

        async def on_stop(self):
            await self.task
            self.listener.tell("stopped")

    listener = Keeper.start()
    ticker = Ticker.start(listener)
    eventually(lambda: listener.ask(("all",)) == [0, 1, 2])
    ticker.stop()
    assert listener.ask(("all",))[-1] == "stopped"


# The table of events.


def use_up_its_time(ref):
    """Of the message in hand. A `call_timeout` that is really short would strike the others too."""
    seams.age_the_message_in_hand(ref, 2 * PATIENCE)


@either_kind
def test_a_call_timeout_comes_by_itself(cls, gate):
    ref = jido.Child(cls, call_timeout=0.05, restart="temporary").start()
    assert refusal(ref.ask, ("hold", gate.path), timeout=PATIENCE)[0] == "call_timeout"


@either_kind
@pytest.mark.parametrize("end", ["kill", "call_timeout"])
def test_the_message_in_hand_fails_and_those_waiting_are_kept_in_order(cls, end, gate):
    ref = jido.Child(cls, call_timeout=2 * PATIENCE if end == "call_timeout" else None).start()
    ref.tell("forgotten")
    downs, (future, _) = monitored(ref), held(ref, gate)
    ref.tell(1)
    waiting = ref.ask(2, block=False)
    ref.kill() if end == "kill" else use_up_its_time(ref)
    assert refusal(future.get) == ({"kill": "killed"}.get(end, end), True)
    assert (waiting.get(), ref.ask(("all",)), ref.restarts, ref.is_alive()) == (2, [1, 2], 1, True)
    down = downs.next()
    assert (down.ref, type(down.error), down.restarting, down.dropped) == (ref, ActorError, True, 0)


@either_kind
def test_a_failed_tell_is_a_crash(cls, caplog):
    ref = jido.Child(cls).start()
    downs = monitored(ref)
    for message in (1, ("fail", "boom"), 2):
        ref.tell(message)
    assert ref.ask(("all",)) == [2]
    error = downs.next().error
    assert error.details["reason"] == "failed" and repr(error.original()) == "LookupError('boom')"
    eventually(lambda: "failed: LookupError: boom" in caplog.text and "in fail" in caplog.text)


@either_kind
@pytest.mark.parametrize("options", [{"on_restart": "fail"}, {"restart": "temporary"}], ids=str)
def test_waiting_messages_are_refused_and_lost_tells_are_counted_and_logged(cls, options, gate, caplog):
    ref = jido.Child(cls, **options).start()
    downs, (future, _) = monitored(ref), held(ref, gate)
    ref.tell(1)
    ref.tell(2)
    waiting = ref.ask(3, block=False)
    ref.kill()
    assert (refusal(future.get), refusal(waiting.get)) == (("killed", True), ("killed", False))
    down = downs.next()
    assert (down.restarting, down.dropped) == ("on_restart" in options, 2) == (ref.is_alive(), 2)
    eventually(lambda: "lost 2 messages" in caplog.text)


@either_kind
def test_a_stop_is_final_and_comes_after_what_was_sent(cls, gate):
    ref = jido.Child(cls).start()
    downs, (future, visitor) = monitored(ref), held(ref, gate)
    waiting, stopping = ref.ask(1, block=False), ref.stop(block=False)
    assert refusal(ref.tell, 2) == ("stopped", False)
    visitor.release()
    assert (future.get(), waiting.get(), stopping.get(), ref.pid) == ("held", 1, True, None)
    assert downs.next() == monitored(ref).next() == jido.Down(ref, None, False, 0)


@either_kind
def test_a_stop_gets_past_a_full_queue_when_its_drain_is_over(cls, gate):
    ref = jido.Child(cls).start()
    downs, (future, _) = monitored(ref), held(ref, gate)
    for number in range(100_000):
        ref.tell(number)
    assert ref.stop(timeout=PATIENCE, drain=0.01)
    assert refusal(future.get) == ("stopped", True)
    assert downs.next() == jido.Down(ref, None, False, 100_000)


@pytest.mark.usefixtures("time_for_on_stop")
def test_an_idle_actor_runs_on_stop_even_with_no_drain():
    class Polite(Keeper):
        def on_stop(self):
            self.seen[0].tell("goodbye")

    listener, ref = Keeper.start(), Polite.start()
    ref.ask(listener)
    ref.stop(drain=0)
    assert listener.ask(("all",)) == ["goodbye"]


def test_an_actor_that_keeps_itself_going_can_be_stopped():
    class Busy(Keeper):
        def on_receive(self, message):
            self.actor_ref.tell(message)

    downs = monitored(ref := Busy.start())
    ref.ask("again")
    ref.stop()
    assert downs.next().error is None


def test_a_stop_during_a_restart_still_handles_what_was_sent():
    ref = jido.Child(Keeper).start()
    ref.kill()
    ref.ask(0)
    ref.kill()  # The second restart backs off.
    future = ref.ask(1, block=False)
    assert ref.stop() and future.get() == 1


def test_stopping_a_supervisor_stops_its_actors_and_refuses_new_ones(supervisor):
    with type(supervisor)() as own:
        tree = jido.Tree([jido.Child(Keeper, name="a", supervisor=own)]).start()
        future = tree["a"].ask(1, block=False)
    tree.wait(PATIENCE)
    assert future.get(timeout=0) == 1 and jido.whereis("a") is None
    with pytest.raises(jido.errors.JidoError, match="supervisor has stopped"):
        jido.Child(Keeper, supervisor=own).start()


# ref.action


@either_kind
def test_a_method_is_a_target_that_is_checked_against_its_signature(cls):
    ref = cls.start()
    add = ref.action("add")
    assert (
        jido.run(add, {"a": "2"}) == jido.wait(jido.run_async(add, {"a": 1, "b": 2}), PATIENCE) == jido.Ok(3)
    )
    assert type(jido.run(add, {"a": "x"}).error) is InvalidInputError
    assert jido.run(ref.action("fail")).error.raised(LookupError)
    assert add(4, b=1) == 5 and ref.ask(("all",)) == [2, 1, 4]
    described = jido.describe(add)
    assert (described.name, described.description) == ("add", "Add two numbers.")
    assert list(described.input_schema["properties"]) == ["a", "b"]
    ref.stop()
    assert jido.run(add, {"a": 1}).error.type == "actor_error"


@pytest.mark.parametrize("name", ["missing", "_stop", "actor_ref", None])
def test_only_a_public_method_is_a_target(name):
    with pytest.raises(ConfigurationError, match="Keeper has no public method"):
        Keeper.start().action(name)


def test_a_method_gets_its_context_and_can_emit():
    class Reporter(jido.ProcessActor):
        async def work(self, context: jido.Context) -> str:
            context.emit("half")
            return f"{context['user']} {context.execution_id}"

    inbox = Inbox()
    handle = jido.run_async(Reporter.start().action("work"), None, {"user": "ada"}, reply_to=inbox)
    assert inbox.next() == jido.Progress(handle.ref, "half")
    assert jido.wait(handle, PATIENCE) == jido.Ok(f"ada {handle.execution_id}")


def test_a_method_that_an_action_calls_has_its_deadline_though_the_context_has_no_keys():
    class Clock(jido.ProcessActor):
        def has_deadline(self, context: jido.Context) -> bool:
            return context.remaining() is not None

    ref = Clock.start()
    assert jido.run(lambda: ref.action("has_deadline")(), timeout=PATIENCE) == jido.Ok(True)


def test_a_method_is_a_step_of_a_flow_and_a_node_of_a_workflow():
    ref = Keeper.start()
    add = ref.action("add")
    each = flow.Map("each", add, {"a": flow.ref.item}, over=flow.ref.input["numbers"])
    summed = flow.Flow("f", [each], output=flow.ref.result["each"])
    assert jido.run(summed, {"numbers": list(range(50))}) == jido.Ok(list(range(1, 51)))
    graph = workflow.Graph("g")
    graph.add_node("add", add, output="sum")
    graph.add_edge(workflow.START, "add")
    graph.add_edge("add", workflow.END)
    assert graph.compile().invoke({"a": 70, "b": 2}).state["sum"] == 72
    assert sorted(ref.ask(("all",))) == [*range(50), 70]


@either_kind
def test_a_timeout_withdraws_a_waiting_call_and_lets_a_begun_one_run_on(cls, gate):
    ref = cls.start()
    begun = jido.run_async(ref.action("hold"), {"path": gate.path})
    visitor = gate.arrival()
    ref.tell("before")
    cancelled = jido.run_async(ref.action("add"), {"a": 1})
    late = jido.run(ref.action("add"), {"a": 2}, timeout=0.05).error
    ref.tell("after")
    jido.cancel(cancelled)
    expire(begun)
    running = jido.wait(begun, PATIENCE).error
    assert (type(late), late.details["started"], "runs_on" in late.details) == (
        ActionTimeoutError,
        False,
        False,
    )
    assert running.details["started"] and running.details["runs_on"] and "runs on" in running.message
    visitor.release()
    assert ref.ask(("all",)) == ["before", "after"] and ref.restarts == 0


# Refs.


def double(a: int) -> int:
    return 2 * a


def test_a_ref_serves_as_reply_to():
    ref = Keeper.start()
    handle = jido.run_async(double, {"a": 1}, reply_to=ref)
    eventually(lambda: ref.ask(("all",)))
    assert jido.handle_message(handle, ref.ask(("all",))[0]) == jido.Done(jido.Ok(2))


@either_kind
def test_an_actor_can_run_calls_and_hear_of_their_ends(cls):
    class Caller(cls):
        def on_start(self):
            self.handle = jido.run_async(double, {"a": 4}, reply_to=self.actor_ref)

        def on_receive(self, message):
            if done := jido.handle_message(self.handle, message):
                self.seen.append(done.result)

    proxy = Caller.start().proxy()
    eventually(lambda: proxy.seen.get() == [jido.Ok(8)])


class Threaded(pykka.ThreadingActor):
    def on_receive(self, message):
        return message[0].ask(*message[1:]) if type(message) is tuple else message


def use(given, context: jido.Context):
    given.tell("told")
    return given, context["other"].ask("asked"), context["other"]


@pytest.mark.parametrize("cls", [Keeper, Threaded])
def test_refs_travel_in_messages_replies_input_and_context(cls):
    ref, holder = cls.start(), Keeper.start()
    assert holder.ask([ref])[0] is ref
    assert inside(holder, lambda self: self.seen[0][0].ask("hello")) == "hello"
    assert inside(holder, lambda self: self.actor_ref) is holder
    assert jido.run(use, {"given": holder}, {"other": ref}) == jido.Ok((holder, "asked", ref))
    assert holder.ask(("all",))[-1] == "told"
    ref.stop()
    with pytest.raises(pykka.ActorDeadError):
        inside(holder, lambda self: self.seen[0][0].tell("too late"))


def test_an_exception_passes_through_a_chain_of_asks_as_its_own_class():
    with pytest.raises(LookupError, match="deep"):
        inside(Keeper.start(), lambda _, other: other.ask(("fail", "deep")), Keeper.start())


def test_many_threads_of_an_actor_can_ask_at_once():
    def fan_out(_, other):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(other.ask, range(40)))

    assert inside(Keeper.start(), fan_out, Keeper.start()) == list(range(40))


def test_a_ref_cannot_be_stored(tmp_path):
    ref = Keeper.start()
    assert copy.deepcopy([ref])[0] is ref
    with pytest.raises(TypeError, match="cannot be stored"):
        pickle.dumps(ref)
    graph = workflow.Graph("g")
    graph.add_node("n", lambda state: {"ref": ref})
    graph.add_edge(workflow.START, "n")
    graph.add_edge("n", workflow.END)
    assert "cannot be stored" in graph.compile(saver=workflow.MemorySaver()).invoke({}).error.message


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_actors_that_an_actor_starts_are_reachable_and_end_when_it_does(end):
    def start_some(_):
        tree = jido.Tree([jido.Child(Keeper, name="in a tree")]).start()
        tree.add(jido.Child(Keeper, [("add", 5)], name="added"))
        assert [child.name for child in tree.children()] == ["in a tree", "added"]
        assert jido.whereis("added") is tree["added"] and jido.whereis("nobody") is None
        return Keeper.start(), tree["in a tree"], tree["added"]

    parent = Keeper.start()
    started = inside(parent, start_some)
    assert started[2] is jido.whereis("added") and started[2].ask(("all",)) == [5]
    getattr(parent, end)()
    assert not any(ref.is_alive() for ref in started) and jido.whereis("added") is None


def test_an_actor_gets_the_exception_of_a_child_that_cannot_start():
    with pytest.raises(LookupError, match="no"):
        inside(Keeper.start(), lambda _: Keeper.start(("fail", "no")))


# Timers, monitors and names.


def test_timers_send_until_they_are_cancelled(gate):
    ref = Keeper.start()
    _, visitor = held(ref, gate)  # So that the cancel is in time, however late it is.
    ref.send_after(0.05, "never").cancel()
    visitor.release()
    ref.send_after(0.06, "once")
    timer = ref.send_every(0.001, "tick")
    eventually(lambda: "once" in (seen := ref.ask(("all",))) and seen.count("tick") > 2)
    timer.cancel()
    seen = ref.ask(("all",))
    ref.send_after(0.02, "end")
    eventually(lambda: ref.ask(("all",)) == [*seen, "end"])
    assert "never" not in seen and seen.count("once") == 1


def test_a_timer_has_one_tick_waiting_and_a_cancel_takes_it_back(gate):
    with jido.Tree([jido.Child(Keeper, name="a")]) as tree:
        ref, clock = tree["a"], Keeper.start()
        _, visitor = held(ref, gate)
        timer = ref.send_every(0.001, "tick")
        clock.send_after(0.05, "late")
        eventually(lambda: clock.ask(("all",)))
        assert tree.children()[0].queued == 1
        timer.cancel()
        visitor.release()
        assert ref.ask(("all",)) == []


def test_a_timer_that_an_actor_sets_ends_with_that_life_and_the_hosts_does_not():
    ref, other = jido.Child(Keeper).start(), Keeper.start()
    ref.send_every(0.001, "host's")
    inside(
        ref,
        lambda self, other: [each.send_every(0.001, "own") for each in (self.actor_ref, other)] and 0,
        other,
    )
    eventually(lambda: other.ask(("all",)))
    ref.kill()
    seen = other.ask(("all",))
    eventually(lambda: len(ref.ask(("all",))) > 20)
    assert set(ref.ask(("all",))) == {"host's"} and other.ask(("all",)) == seen


def test_a_stop_gets_past_many_timers(gate):
    ref = Keeper.start()
    downs, _ = monitored(ref), held(ref, gate)
    for _ in range(100_000):
        ref.send_after(0, "tick")
    assert ref.stop(timeout=PATIENCE, drain=0.01) and downs.next().dropped == 0


def test_an_actor_can_monitor_another():
    watcher, ref = Keeper.start(), jido.Child(Keeper).start()
    inside(watcher, lambda self, other: other.monitor(self.actor_ref), ref)
    ref.kill()
    ref.stop()
    found = inside(watcher, lambda self: [(d.ref, d.restarting, bool(d.error)) for d in self.seen])
    assert found == [(ref, True, True), (ref, False, False)]


def test_a_watcher_hears_of_an_end_once_however_often_it_asked_and_is_forgotten_when_it_ends():
    gone, watcher, ref = Keeper.start(), Keeper.start(), Keeper.start()
    ref.monitor(gone)
    gone.stop()
    for _ in range(2):
        inside(watcher, lambda self, other: other.monitor(self.actor_ref), ref)
    assert seams.monitors_of(ref) == [watcher]
    ref.stop()
    assert inside(watcher, lambda self: len(self.seen)) == 1


def test_a_name_stays_through_restarts_and_is_free_as_stop_returns():
    for _ in range(5):
        ref = jido.Child(Keeper, name="a").start()
        ref.kill()
        assert jido.whereis("a") is ref
        ref.stop()
        assert jido.whereis("a") is None


def test_of_several_threads_one_gets_a_name():
    results, barrier = Inbox(), threading.Barrier(4)

    def take():
        barrier.wait()
        try:
            results.put(jido.Child(Keeper, name="a").start())
        except ConfigurationError as error:
            results.put(error.details["reason"])

    threads = [threading.Thread(target=take) for _ in range(4)]
    for thread in threads:
        thread.start()
    found = [results.next() for _ in threads]
    assert found.count("name_taken") == 3 and pykka.ActorRegistry.get_all() == [jido.whereis("a")]
    assert jido.whereis("a") in found


# Telemetry.


def test_each_life_and_each_message_has_its_events_under_the_senders_trace(events):
    def seen(prefix):
        return [event for event in list(events) if event.name.rpartition(".")[0] == prefix]

    ref = jido.Child(Keeper, name="a").start()
    handle = jido.run_async(ref.action("add"), {"a": 1})
    jido.wait(handle, PATIENCE)
    with pytest.raises(LookupError):
        ref.proxy().fail().get()
    ref.kill()
    ref.ask(1)
    ref.stop()
    eventually(lambda: len(seen("jido.actor")) == 4 and len(seen("jido.actor.message")) == 6)
    lives = {(event.name, event.metadata["restarts"]) for event in seen("jido.actor")}
    assert lives == {
        ("jido.actor.start", 0),
        ("jido.actor.error", 0),
        ("jido.actor.start", 1),
        ("jido.actor.stop", 1),
    }
    ends = {e.metadata["method"]: e for e in seen("jido.actor.message") if not e.name.endswith("start")}
    assert {method: e.name.rpartition(".")[2] for method, e in ends.items()} == {
        "add": "stop",
        "fail": "error",
        "on_receive": "stop",
    }
    call = seen("jido.action")[0].metadata
    assert (ends["add"].metadata["trace_id"], ends["add"].metadata["parent_span_id"]) == (
        call["trace_id"],
        call["span_id"],
    )


def test_what_an_actor_sends_is_under_the_message_that_it_is_handling(events):
    a, b = Relay.start(), Relay.start()
    a.ask([b])
    eventually(lambda: sum(event.name == "jido.actor.message.stop" for event in list(events)) == 2)
    by_urn = {e.metadata["urn"]: e.metadata for e in events if e.name == "jido.actor.message.stop"}
    outer, inner = by_urn[a.actor_urn], by_urn[b.actor_urn]
    assert (inner["trace_id"], inner["parent_span_id"]) == (outer["trace_id"], outer["span_id"])


def test_an_ask_with_no_timeout_calls_handlers_on_its_own_thread_and_misses_nothing():
    def note(event):
        seen.append((event.name.rpartition(".")[2], threading.current_thread()))

    ref, seen = Keeper.start(), []
    with jido.telemetry.attach(note, "jido.actor.message"):
        ref.ask(1)
        with pytest.raises(LookupError):
            ref.ask(("fail",))
    assert seen == [(name, threading.current_thread()) for name in ("start", "stop", "start", "error")]


def test_each_event_of_a_burst_has_the_context_variables_of_its_own_sender():
    ref, variable, seen = Keeper.start(), contextvars.ContextVar("sender"), []
    senders = [number // 7 for number in range(50)]
    with jido.telemetry.attach(lambda _: seen.append(variable.get()), "jido.actor.message"):
        for sender in senders:
            variable.set(sender)
            ref.tell(1)
        eventually(lambda: len(seen) == 2 * len(senders))
    assert sorted(seen) == sorted(2 * senders)
