"""A wait that can never end raises, whatever it passes through. One that can end does not."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pykka
import pytest

import jido_actors as jido
from jido_actors._actors.gateway import ActorGateway
from jido_actors._loop.reactor import reactor
from tests import seams
from tests.actors.cast import AsyncKeeper, Keeper, Relay, inside, refusal
from tests.support import PATIENCE, eventually, pause

pytestmark = pytest.mark.usefixtures("supervisor")
either_kind = pytest.mark.parametrize("cls", [Keeper, AsyncKeeper])


@pytest.fixture(autouse=True)
def _no_wait_is_remembered():
    yield
    eventually(lambda: not seams.is_any_wait_remembered())


def require_gil():
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        pytest.skip("without the GIL, the waits of pykka's own refs cannot be seen")


def let_it_be_reviewed():
    """For showing that no alarm comes."""
    time.sleep(6 * seams.seconds_between_deadlock_reviews())


@either_kind
def test_asking_oneself_raises_at_once_and_the_message_is_not_handled(cls):
    ref = cls.start()
    assert refusal(inside, ref, lambda self: self.actor_ref.ask("me")) == ("deadlock", False)
    assert refusal(inside, ref, lambda self: self.actor_ref.proxy().add(1).get()) == ("deadlock", False)
    assert ref.ask(("all",)) == []


class ThreadedRelay(pykka.ThreadingActor):
    use_daemon_thread, on_receive = True, Relay.on_receive


@pytest.mark.parametrize("middle", [Relay, ThreadedRelay])
def test_closing_a_cycle_raises_at_once_and_a_chain_does_not(middle, supervisor):
    if middle is ThreadedRelay and type(supervisor) is jido.InProcessSupervisor:
        require_gil()
    is_far = type(supervisor) not in (jido.Supervisor, jido.InProcessSupervisor)
    a, b, c = Relay.start(), middle.start(), Relay.start()
    assert refusal(a.ask, [b, c, a], timeout=PATIENCE)[0] == "deadlock"
    assert refusal(b.ask, [a, b], timeout=PATIENCE)[0] == "deadlock"
    for _ in range(3 if is_far else 50):
        assert a.ask([b, c]) == c.ask([b, a]) == "arrived"


def test_a_wait_that_has_timed_out_closes_no_cycle(gate):
    def give_up(_, other, path):
        with pytest.raises(pykka.Timeout):
            other.ask(("hold", path), timeout=0.01)

    class Returning(Keeper):
        def hold(self, path):
            super().hold(path)
            self.seen.append(self.seen[0].ask("back"))

    first, second = Keeper.start(), Returning.start()
    second.tell(first)
    inside(first, give_up, second, gate.path)
    gate.arrival().release()
    assert second.ask(("all",))[-1] == "back"


def test_a_wait_that_has_its_answer_closes_no_cycle_however_late_that_is_read(gate, events, monkeypatch):
    """With a handler attached, a failure is read on another thread before its future is settled."""

    class Asker(Keeper):
        def ask_twice(self, other):
            failing = other.ask(("fail",), block=False)
            other.tell(("ask_back", self.actor_ref))
            with pytest.raises(LookupError):
                failing.get()

        def ask_back(self, other):
            pause(self.seen[0], "asker")
            self.seen.append(other.ask("back"))

    first, second = Asker.start(), Asker.start(gate.path)
    with monkeypatch.context() as patch:
        seams.before_a_failure_is_reported(patch, lambda: pause(gate.path, "reader"))
        future = first.ask(("ask_twice", second), block=False)
        visitors = gate.arrivals(2)
    visitors["asker"].release()
    let_it_be_reviewed()
    visitors["reader"].release()
    assert (future.get(), second.ask(("all",))[-1]) == (None, "back")


@either_kind
def test_an_actor_that_stops_itself_by_its_ref_does_not_wait_for_itself(cls):
    ref = jido.Child(cls).start()
    assert inside(ref, lambda self: self.actor_ref.stop()) is True
    assert ref.actor_stopped.wait(PATIENCE)


# Awaits.


class AsyncRelay(jido.ProcessActor):
    async def on_receive(self, route):
        return await route[0].ask(route[1:], block=False) if route else "arrived"


def test_an_await_counts_if_the_actor_handles_one_message_at_a_time():
    a, b, overlapping = AsyncRelay.start(), Relay.start(), jido.Child(AsyncRelay, concurrency=2).start()
    assert refusal(a.ask, [a], timeout=PATIENCE) == ("deadlock", False)
    assert refusal(a.ask, [b, a], timeout=PATIENCE)[0] == "deadlock"
    assert refusal(b.ask, [a, b], timeout=PATIENCE)[0] == "deadlock"
    assert overlapping.ask([overlapping]) == overlapping.ask([b, overlapping]) == a.ask([b]) == "arrived"


def test_a_task_of_its_own_may_await_the_actor_and_on_start_may_not():
    class Eager(AsyncRelay):
        async def on_start(self):
            try:
                await self.actor_ref.ask([], block=False)
            except jido.errors.ActorError as error:
                self.reason = error.details["reason"]

        async def begin(self):
            self.task = asyncio.ensure_future(self.actor_ref.ask([], block=False))
            await asyncio.sleep(0.05)

        def result(self):
            return self.task.done() and self.task.result()

    proxy = Eager.start().proxy()
    proxy.begin().get()
    eventually(lambda: proxy.result().get() == "arrived")
    assert proxy.reason.get() == "deadlock"


@pytest.fixture
def late_news(monkeypatch):
    """From its first `unblock` on, a process's requests are held up, until the result is called."""
    held, serve = {}, ActorGateway.on_request

    def on_request(gateway, frame):
        if gateway in held or b"unblock" in frame.payload:
            held.setdefault(gateway, []).append(frame)
        else:
            serve(gateway, frame)

    def let_through():
        ActorGateway.on_request = serve
        for gateway, frames in held.items():
            for frame in frames:
                serve(gateway, frame)

    monkeypatch.setattr(ActorGateway, "on_request", on_request)
    return lambda: reactor.call_soon(let_through)


@pytest.mark.parametrize("how", ["cancel", "timeout", "gather"])
def test_a_wait_that_was_given_up_closes_no_cycle_however_late_the_host_hears_of_it(gate, late_news, how):
    class Impatient(jido.ProcessActor):
        async def give_up(self, other, path):
            future = other.ask(("ask_later", path, self.actor_ref), block=False)
            try:
                async with asyncio.timeout(0.15 if how == "gather" else 0.01):
                    if how == "timeout":
                        future.get(timeout=0.01)
                    await (asyncio.gather(future) if how == "gather" else future)
            except (TimeoutError, pykka.Timeout):
                pause(path, "gave up")

        def on_receive(self, message):
            return message

    class Late(Keeper):
        def ask_later(self, path, ref):
            pause(path, "asker")
            self.seen.append(ref.ask("back"))

    other = Late.start()
    future = Impatient.start().proxy().give_up(other, gate.path)
    visitors = gate.arrivals(2)
    visitors["asker"].release()
    let_it_be_reviewed()
    late_news()
    visitors["gave up"].release()
    assert (future.get(), other.ask(("all",))) == (None, ["back"])


# Through other tasks.


async def by_gather(work):
    return (await asyncio.gather(asyncio.sleep(0), work))[1]


async def by_wait_for(work):
    return await asyncio.wait_for(work, 2 * PATIENCE)


async def by_shield(work):
    return await asyncio.shield(by_gather(work))


async def by_task(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0.06)
    return await task


async def by_wait(work):
    await asyncio.wait([task := asyncio.ensure_future(work)])
    return task.result()


async def by_task_group(work):
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(by_gather(work))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return task.result()


async def by_race(work):
    await asyncio.wait([task := asyncio.ensure_future(work)], return_when=asyncio.FIRST_COMPLETED)
    return task.result()


async def by_as_completed(work):
    return max([await each for each in asyncio.as_completed([asyncio.sleep(0, ""), work])])


class Delegating(AsyncRelay):
    async def through(self, way, route):
        return await way(route[0].ask(route[1:], block=False))

    async def call_through(self, way, action, route):
        return await way(jido.run_async(action, {"route": route}))


@pytest.mark.parametrize(
    "way", [by_gather, by_wait_for, by_shield, by_task, by_wait, by_task_group, by_race, by_as_completed]
)
def test_a_cycle_through_a_task_that_the_actor_waits_for_raises(way):
    ref, other = Delegating.start(), Relay.start()
    through = ref.proxy().through
    assert refusal(through(way, [ref]).get, timeout=PATIENCE) == ("deadlock", False)
    assert refusal(through(way, [other, ref]).get, timeout=PATIENCE)[0] == "deadlock"
    assert through(way, [other]).get() == "arrived"


def test_a_cycle_through_a_combined_future_raises():
    async def combined(future):
        return await future.join().filter(bool).reduce(max).map(str.upper)

    ref = Delegating.start()
    assert refusal(ref.proxy().through(combined, [ref]).get, timeout=PATIENCE) == ("deadlock", False)
    assert ref.proxy().through(combined, [Relay.start()]).get() == "ARRIVED"


def test_a_cycle_through_a_gathered_call_or_a_call_that_gathers_raises(supervisor):
    async def gathering(route):
        return await by_gather(route[0].ask(route[1:], block=False))

    ref = Delegating.start()
    assert reason(ref.proxy().call_through(by_gather, relay, [ref])) == "deadlock"
    if type(supervisor) is not jido.InProcessSupervisor:
        assert reason(ref.proxy().call_through(by_gather, gathering, [ref])) == "deadlock"


@pytest.mark.parametrize(
    "first_of",
    [
        lambda tasks: asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED),
        lambda tasks: next(iter(asyncio.as_completed(tasks))),
    ],
    ids=["wait", "as_completed"],
)
def test_a_task_that_the_actor_can_go_on_without_closes_no_cycle(first_of):
    def dawdle(frame, *_):
        """So that the race is looked at while asyncio has counted the rival out, and woken nobody yet."""
        if frame.f_code.co_name in ("_on_completion", "_handle_completion"):
            time.sleep(0.06)

    class Racing(AsyncRelay):
        async def race(self):
            self.task = asyncio.ensure_future(self.actor_ref.ask([], block=False))
            rival = asyncio.ensure_future(asyncio.sleep(0.2))
            sys.setprofile(dawdle)
            await first_of([self.task, rival])
            sys.setprofile(None)

        def result(self):
            return self.task.done() and self.task.result()

    proxy = Racing.start().proxy()
    proxy.race().get()
    eventually(lambda: proxy.result().get() == "arrived")


# Through calls.


def relay(route):
    return route[0].ask(route[1:])


async def await_relay(route):
    return await route[0].ask(route[1:], block=False)


def nest(route):
    return jido.run(relay, {"route": route}).unwrap()


class Calling:
    def by_run(self, action, route):
        return jido.run(action, {"route": route})

    def by_wait(self, action, route):
        return jido.wait(jido.run_async(action, {"route": route}), PATIENCE)

    on_receive = Relay.on_receive


class Caller(Calling, jido.ProcessActor):
    async def by_await(self, action, route):
        return await jido.run_async(action, {"route": route})

    def go(self, route):
        return self.on_receive(route)

    def by_action(self, other, route):
        return jido.run(other.action("go"), {"route": route})

    def meanwhile(self, action, input, path):
        self.handle = jido.run_async(action, input)
        pause(path, "busy")

    def handle_is_done(self):
        return self.handle.done()

    def result(self):
        return jido.wait(self.handle)


class ThreadedCaller(Calling, pykka.ThreadingActor):
    use_daemon_thread = True


def reason(future):
    return future.get(timeout=PATIENCE).error.details["reason"]


def test_a_cycle_through_an_actors_call_raises_and_a_chain_does_not(supervisor):
    ref, other = Caller.start(), Caller.start()
    proxy = ref.proxy()
    for way in (proxy.by_run, proxy.by_wait, proxy.by_await):
        assert reason(way(relay, [ref])) == reason(way(relay, [other, ref])) == "deadlock"
        assert way(relay, [other]).get() == jido.Ok("arrived")
    assert reason(proxy.by_action(ref, [])) == reason(proxy.by_action(other, [ref])) == "deadlock"
    assert proxy.by_action(other, []).get() == jido.Ok("arrived")
    if type(supervisor) is not jido.InProcessSupervisor:
        assert reason(proxy.by_run(await_relay, [ref])) == reason(proxy.by_run(nest, [ref])) == "deadlock"


def test_a_cycle_through_a_call_of_a_threading_actor_raises(supervisor):
    if type(supervisor) is jido.InProcessSupervisor:
        require_gil()
    ref, other = ThreadedCaller.start(), Relay.start()
    assert reason(ref.proxy().by_run(relay, [other, ref])) == "deadlock"
    assert ref.proxy().by_wait(relay, [other]).get() == jido.Ok("arrived")


def test_a_call_that_the_actor_is_not_waiting_for_may_ask_it(gate):
    def announce_and_ask(ref, path):
        pause(path, "asking")
        return ref.ask([])

    ref = Caller.start()
    ref.proxy().meanwhile(announce_and_ask, {"ref": ref, "path": gate.path}, gate.path)
    visitors = gate.arrivals(2)
    visitors["asking"].release()
    let_it_be_reviewed()
    visitors["busy"].release()
    eventually(lambda: ref.proxy().handle_is_done().get())
    assert ref.proxy().result().get() == jido.Ok("arrived")


def test_another_thread_of_a_call_is_not_taken_for_the_call():
    def leave_a_thread(route):
        with ThreadPoolExecutor() as pool:
            return type(pool.submit(route[0].ask, [], timeout=0.2).exception()).__name__

    ref = Caller.start()
    assert ref.proxy().by_run(leave_a_thread, [ref]).get() == jido.Ok("Timeout")


# Through pykka's own refs.


def test_a_cycle_through_several_threading_actors_raises_and_a_slow_chain_does_not(gate):
    require_gil()
    a, first, second, slow = Relay.start(), ThreadedRelay.start(), ThreadedRelay.start(), Keeper.start()
    assert refusal(a.ask, [first, second, a], timeout=PATIENCE)[0] == "deadlock"
    assert refusal(second.ask, [a, first, second], timeout=PATIENCE)[0] == "deadlock"
    slow.tell(("hold", gate.path))
    visitor, future = gate.arrival(), a.ask([first, second, slow], block=False)
    let_it_be_reviewed()
    visitor.release()
    assert future.get() == []
