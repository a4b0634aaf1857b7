import asyncio
import gc
import queue
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pykka
import pytest

import jido_actors as jido
from jido_actors import Context, Done, Notice, Ok, Progress, errors
from tests import seams
from tests.plugins import add
from tests.support import PATIENCE, eventually, pause

pytestmark = pytest.mark.usefixtures("supervisor")


def report(count: int, context: Context, path: str | None = None):
    for number in range(count):
        context.emit((number,))
    if path:
        pause(path)
    return count


def held(gate, **options):
    handle = jido.run_async(pause, {"path": gate.path}, **options)
    return handle, gate.arrival()


def test_a_handle_gives_its_result_once():
    handle = jido.run_async(add, {"a": 1})
    assert handle.owner is threading.current_thread()
    assert jido.wait(handle, None) == Ok(2)
    assert handle.done()
    assert not handle.actor.is_alive()
    with pytest.raises(errors.InvalidHandleError, match="already consumed"):
        jido.wait(handle)
    assert jido.cancel(handle) is None


def test_the_input_is_read_when_the_call_is_made():
    input = {"rows": [1]}
    handle = jido.run_async(lambda rows: rows, input)
    input["rows"].append(2)
    assert jido.wait(handle, None) == Ok([1])


@pytest.mark.parametrize("consume", [jido.wait, jido.cancel, lambda handle: jido.handle_message(handle, 1)])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_stranger_is_refused_and_disturbs_nothing(gate, consume, has_ended):
    handle, visitor = held(gate)
    if has_ended:
        visitor.release()
        eventually(handle.done)
    with ThreadPoolExecutor(1) as stranger, pytest.raises(errors.InvalidHandleError, match="belongs to"):
        stranger.submit(consume, handle).result()
    with pytest.raises(errors.InvalidHandleError) as refusal:
        consume("not a handle")
    assert refusal.value.to_dict()["type"] == "async_invalid_handle"
    visitor.release()
    assert jido.wait(handle, None) == Ok(None)


def test_the_actor_takes_no_orders_from_outside(gate):
    handle, visitor = held(gate)
    pykka.ActorRegistry.stop_all()
    for message in ("cancel", pykka.messages.ProxyGetAttr(("state",))):
        with pytest.raises(TypeError):
            handle.actor.ask(message)
    assert handle.actor.is_alive()
    visitor.release()
    assert jido.wait(handle, None) == Ok(None)
    with pytest.raises(pykka.ActorDeadError):
        handle.actor.ask("anything")


@pytest.mark.parametrize("limit", [-1, "5", float("nan"), True])
def test_a_malformed_wait_limit_consumes_nothing(limit):
    handle = jido.run_async(add, {"a": 1})
    with pytest.raises(errors.ConfigurationError):
        jido.wait(handle, limit)
    assert jido.wait(handle, float("inf")) == Ok(2)


def test_a_waits_limit_and_a_calls_limit_give_different_errors(gate):
    assert type(jido.wait(held(gate)[0], 0).error) is errors.AsyncTimeoutError
    timed = jido.run_async(pause, {"path": gate.path}, timeout=0.02)
    assert type(jido.wait(timed, None).error) is errors.ActionTimeoutError


def test_progress_comes_in_order_and_then_one_notice():
    mailbox = queue.Queue()
    handle = jido.run_async(report, {"count": 3000}, reply_to=mailbox)
    *progress, notice = [mailbox.get(timeout=PATIENCE) for _ in range(3001)]
    assert progress == [Progress(handle.ref, (number,)) for number in range(3000)]
    assert notice == Notice(handle.ref, handle.monitor_ref)
    assert jido.handle_message(handle, progress[0]) is None
    assert jido.handle_message(handle, Notice(-1, -1)) is None
    assert jido.handle_message(handle, notice) == Done(Ok(3000))
    assert jido.handle_message(handle, notice) is None
    assert mailbox.empty()


def test_progress_that_cannot_cross_fails_the_call():
    def emits(context: Context):
        context.emit([object()])

    assert jido.run(emits).error.details["path"] == "progress[0]"


@pytest.mark.parametrize("consume", [lambda handle: jido.wait(handle, 0), jido.cancel])
def test_a_notice_is_ignored_once_the_handle_is_consumed(gate, consume):
    mailbox = queue.SimpleQueue()
    handle, _ = held(gate, reply_to=mailbox)
    assert (
        jido.handle_message(handle, Notice(handle.ref, handle.monitor_ref)) is None
    )  # Too early to be real.
    consume(handle)
    assert jido.handle_message(handle, mailbox.get(timeout=PATIENCE)) is None
    with pytest.raises(errors.InvalidHandleError):
        jido.wait(handle)


@pytest.mark.parametrize("mailbox", [queue.Queue(1), asyncio.Queue(), [], print])
def test_an_unusable_mailbox_is_refused(mailbox):
    with pytest.raises(errors.ConfigurationError, match="reply_to"):
        jido.run_async(add, {"a": 1}, reply_to=mailbox)


def test_a_dead_actor_gives_an_execution_error(gate):
    mailbox = queue.Queue()
    handle, _ = held(gate, reply_to=mailbox)
    assert handle.actor.stop()
    done = jido.handle_message(handle, mailbox.get(timeout=PATIENCE))
    assert done
    assert type(done.result.error) is errors.AsyncExecutionError


def test_cancels_that_race_completion_end_each_call_once_and_hit_no_other():
    mailbox, chance, refs = queue.SimpleQueue(), random.Random(1), []
    for number in range(1000):
        handle = jido.run_async(add, {"a": number}, reply_to=mailbox)
        bystander = jido.run_async(add, {"a": number})
        refs.append(handle.ref)
        if chance.random() < 0.7:
            threading.Event().wait(chance.random() * 2e-4)  # Moves the cancel about; nothing depends on it.
        jido.cancel(handle)
        assert jido.wait(bystander, None) == Ok(number + 1)
    assert sorted(mailbox.get(timeout=PATIENCE).ref for _ in refs) == refs
    assert mailbox.empty()


def test_an_owner_that_ends_takes_its_work_along(gate, caplog):
    mailbox = queue.Queue()
    with ThreadPoolExecutor(1) as owner:
        handle, _ = owner.submit(held, gate, reply_to=mailbox).result()
    assert mailbox.get(timeout=PATIENCE).ref == handle.ref
    eventually(lambda: "executions were cancelled" in caplog.text)


@pytest.mark.parametrize("ending", ["stop", "fail"])
def test_a_pykka_actor_that_ends_takes_its_work_along(gate, ending):
    mailbox = queue.Queue()

    class Owner(pykka.ThreadingActor):
        def on_start(self):
            jido.run_async(pause, {"path": gate.path}, reply_to=mailbox)

        def on_receive(self, message):
            raise RuntimeError(message)

    owner = Owner.start()
    gate.arrival()
    owner.stop() if ending == "stop" else owner.tell("fail")
    assert type(mailbox.get(timeout=PATIENCE)) is Notice


def test_a_pykka_actor_gets_progress_and_its_result():
    seen = queue.Queue()

    class Owner(pykka.ThreadingActor):
        def on_start(self):
            self.handle = jido.run_async(report, {"count": 1}, reply_to=self.actor_ref)

        def on_receive(self, message):
            seen.put(jido.handle_message(self.handle, message) or message.value)

    owner = Owner.start()
    try:
        assert [seen.get(timeout=PATIENCE) for _ in range(2)] == [(0,), Done(Ok(1))]
    finally:
        owner.stop()


def test_dropping_a_handle_cancels_nothing_and_leaks_nothing(gate):
    mailbox = queue.Queue()
    handle = jido.run_async(lambda path: (pause(path), pause(path)), {"path": gate.path}, reply_to=mailbox)
    execution = weakref.ref(seams.execution_of(handle))
    del handle
    gc.collect()
    gate.arrival().release()
    gate.arrival().release()
    mailbox.get(timeout=PATIENCE)
    eventually(lambda: gc.collect() is None or execution() is None)


def test_a_burst_gives_each_handle_its_own_result():
    handles = [jido.run_async(add, {"a": number}) for number in range(3000)]
    assert [jido.wait(handle, None).value for handle in reversed(handles)] == list(range(3000, 0, -1))


def test_asyncio_can_gather_and_group_handles():
    async def main():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(jido.run_async(add, {"a": 0}))
        first = await jido.run_async(add, {"a": 1})
        return [task.result(), first, *await asyncio.gather(*[jido.run_async(add, {"a": n}) for n in (2, 3)])]

    assert asyncio.run(main()) == [Ok(1), Ok(2), Ok(3), Ok(4)]


def test_awaiting_a_finished_handle_lets_other_tasks_run():
    async def main():
        handle, ran = jido.run_async(add, {"a": 1}), []
        eventually(handle.done)
        asyncio.get_running_loop().call_soon(ran.append, True)
        return await handle, ran.copy()

    assert asyncio.run(main()) == (Ok(2), [True])


def test_a_handle_is_awaited_once():
    async def main():
        handle = jido.run_async(add, {"a": 1})
        assert await handle == Ok(2)
        with pytest.raises(errors.InvalidHandleError):
            await handle

    asyncio.run(main())


@pytest.mark.parametrize("limit", [0, 0.01])
def test_wait_for_cancels_the_work(gate, limit):
    async def main():
        handle, _ = held(gate)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle, limit)
        return handle.done()

    assert asyncio.run(main())


@pytest.mark.parametrize("has_begun", [False, True])
def test_cancelling_a_task_cancels_the_work(gate, has_begun):
    async def awaits(handle):
        return await handle

    async def main():
        handle, _ = held(gate)
        task = asyncio.ensure_future(awaits(handle) if has_begun else handle)
        if has_begun:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), handle.done()

    assert asyncio.run(main()) == (True, True)


def test_the_loop_runs_on_while_a_handle_is_awaited(gate):
    async def main():
        mailbox = asyncio.Queue()
        handle = jido.run_async(report, {"count": 1, "path": gate.path}, reply_to=mailbox)
        task = asyncio.ensure_future(handle)
        assert await mailbox.get() == Progress(handle.ref, (0,))
        gate.arrival().release()
        return await task, type(await mailbox.get())

    assert asyncio.run(main()) == (Ok(1), Notice)


def test_no_progress_follows_the_notice_of_a_cancelled_flood(supervisor):
    def flood(context: Context):
        for n in range(20_000):
            context.emit(n)

    mailboxes = [queue.Queue() for _ in range(10)]
    for mailbox in mailboxes:
        handle = jido.run_async(flood, reply_to=mailbox)
        assert mailbox.get(timeout=PATIENCE) == Progress(handle.ref, 0)
        jido.cancel(handle)
    for mailbox in mailboxes:
        while type(mailbox.get(timeout=PATIENCE)) is not Notice:
            pass
        assert mailbox.empty()
