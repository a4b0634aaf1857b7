"""Following a run that somebody else holds."""

import asyncio
import itertools
import threading

import pytest

import jido_actors as jido
from jido_actors.errors import ConfigurationError, NoCheckpointError, RunConflictError, SaverError
from jido_actors.workflow import Emit, MemorySaver, Runner, interrupt
from tests import seams
from tests.support import PATIENCE, eventually, pause
from tests.workflow.driver import fails, fan, line
from tests.workflow.processes import process
from tests.workflow.test_children import sends

STORED = [
    ("step", "__start__", 0),
    ("step", "a", 1),
    ("emit", "a", "one"),
    ("emit", "a", "two"),
    ("step", "b", 2),
]


def b(state, context):
    context.emit("token")
    if "gate" in state:
        pause(state["gate"])


def talking(saver):
    return line(("a", lambda state: jido.Ok({"n": 1}, [Emit("one"), Emit("two")])), b).compile(saver=saver)


def shown(events):
    return [(each.kind, each.node, each.value.step if each.kind == "step" else each.value) for each in events]


def test_a_reader_may_leave_and_come_back_at_any_event(saver):
    workflow = talking(saver)
    events = list(workflow.follow(run_id := workflow.invoke({}).run_id))
    assert shown(events) == STORED
    assert [each.value for each in events if each.kind == "step"] == saver.history(run_id)
    assert events[1].value.state == {"n": 1}
    for index, event in enumerate(events, 1):
        assert list(workflow.follow(run_id, after=event.cursor)) == events[index:]


def test_future_events_come_as_they_happen_with_progress_in_its_place(saver, gate):
    workflow = talking(saver)
    run_id = workflow.enqueue({"gate": gate.path})
    eager, lazy = workflow.follow(run_id), workflow.follow(run_id)
    with Runner([workflow]):
        early = list(itertools.islice(eager, 5))
        gate.arrival().release()
        rest = list(eager)
    assert shown(early + rest) == shown(lazy) == [*STORED[:4], ("progress", "b", "token"), STORED[4]]
    assert list(workflow.follow(run_id, after=early[-1].cursor)) == rest


def recover_in(store, run_id):
    with store() as saver:
        assert talking(saver).recover(run_id)


def test_a_run_in_another_process_is_followed_without_its_progress(durable_store, gate):
    with durable_store() as saver:
        workflow = talking(saver)
        events = workflow.follow(run_id := workflow.enqueue({"gate": gate.path}))
        with process(recover_in, durable_store, run_id):
            early = list(itertools.islice(events, 4))
            gate.arrival().release()
            assert shown([*early, *events]) == STORED


def test_async_for_goes_through_a_pause_and_survives_a_cancelled_wait(saver):
    workflow = line(("ask", lambda state: {"ok": interrupt()})).compile(saver=saver)
    run_id = workflow.invoke({}).run_id

    async def main():
        events = workflow.follow(run_id)
        first = await anext(events)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.02)
        handle = workflow.resume_async(run_id, True)
        rest = [event async for event in events]
        assert await handle
        return [first, *rest]

    assert shown(asyncio.run(main())) == [("step", "__start__", 0), ("step", "ask", 1)]
    assert not seams.is_watching(saver)


def test_it_ends_with_a_failed_run_after_its_undos(saver):
    workflow = line(("a", lambda state: None, {"compensate": lambda state: None}), fails).compile(saver=saver)
    assert [each.value.kind for each in workflow.follow(workflow.invoke({}).run_id)] == [
        "start",
        "node",
        "undo",
    ]


def test_progress_of_another_stores_run_with_the_same_id_is_not_given():
    ours, theirs = talking(MemorySaver()), talking(MemorySaver())
    ours.invoke({}, run_id="r")
    events = ours.follow("r")
    theirs.invoke({}, run_id="r")
    assert shown(events) == STORED


def test_a_reader_that_waits_hears_that_the_run_was_deleted(saver):
    workflow = talking(saver)
    events = workflow.follow(run_id := workflow.enqueue({}))
    next(events)
    deleter = threading.Thread(
        target=lambda: (eventually(lambda: seams.watcher_of(saver).followed), saver.delete(run_id))
    )
    deleter.start()
    with pytest.raises(NoCheckpointError):
        next(events)
    deleter.join(PATIENCE)


def test_a_wrong_run_or_cursor_is_refused():
    workflow = talking(saver := MemorySaver())
    first, second = workflow.invoke({}).run_id, workflow.invoke({}).run_id
    with pytest.raises(NoCheckpointError):
        next(workflow.follow("nobody"))
    with pytest.raises(RunConflictError, match="belongs to the graph"):
        next(line(fails, name="other").compile(saver=saver).follow(first))
    with pytest.raises(ConfigurationError, match="of another run"):
        next(workflow.follow(second, after=next(workflow.follow(first)).cursor))
    for cursor in (3, "", "a-b-c"):
        with pytest.raises(ConfigurationError, match="must be the cursor"):
            workflow.follow(first, after=cursor)


def test_a_forks_cursors_are_its_own():
    workflow = line(("a", lambda state: None), ("b", lambda state: None)).compile(saver=MemorySaver())
    source = workflow.invoke({}).run_id
    copy = workflow.fork(source, 1)
    workflow.recover(copy).unwrap()
    events = list(workflow.follow(copy))
    for place, event in enumerate(events, 1):
        assert list(workflow.follow(copy, after=event.cursor)) == events[place:]
    with pytest.raises(ConfigurationError, match="a cursor of another run"):
        list(workflow.follow(source, after=events[0].cursor))


def says(message):
    return lambda state: jido.Ok({}, [Emit(message), Emit(f"{message} again")])


def messages(events):
    return [(each.node, each.value) for each in events if each.kind == "emit"]


def test_a_childs_messages_come_in_their_place_and_once_from_any_cursor(saver):
    inner = line(("x", says("x"), {"compensate": says("undo x")}), name="inner").compile()
    child = line(("deep", inner), ("ask", lambda state: {"ok": interrupt()}), ("y", says("y")), name="child")
    parent = line(("a", says("a")), ("kid", child.compile()), ("z", says("z")), fails).compile(saver=saver)
    parent.resume(run_id := parent.invoke({}).run_id, True)
    events = list(parent.follow(run_id))
    said = [("a", "a"), ("kid/deep/x", "x"), ("kid/y", "y"), ("z", "z"), ("kid/deep/x", "undo x")]
    assert messages(events) == [(node, text + more) for node, text in said for more in ("", " again")]
    assert [each.value for each in events if each.kind == "step"] == saver.history(run_id)
    for index, event in enumerate(events, 1):
        assert list(parent.follow(run_id, after=event.cursor)) == events[index:]


def test_the_messages_and_progress_of_children_at_work_come_as_they_happen(saver, gate):
    child = line(("deep", talking(None)), ("y", says("y")), name="child").compile()
    parent = fan({"left": child, "right": child}).compile(saver=saver)
    events = parent.follow(run_id := parent.enqueue({"gate": gate.path}))
    with Runner([parent]):
        early = list(itertools.islice(events, 7))  # Neither child can end before the gate opens.
        for _ in range(2):
            gate.arrival().release()
        everything = [*early, *events]
    said = [("emit", "a", "one"), ("emit", "a", "two"), ("progress", "b", "token")]
    for side in ("left", "right"):
        its = [each for each in shown(early) if each[1].startswith(side)]
        assert sorted(its) == [(kind, f"{side}/deep/{node}", value) for kind, node, value in said]
    assert len(set(messages(everything))) == len(messages(everything)) == 8
    for index, event in enumerate(everything, 1):
        later = parent.follow(run_id, after=event.cursor)
        assert sorted(messages(later)) == sorted(messages(everything[index:]))


def test_a_cursor_does_not_grow_with_the_children():
    parent = sends(line(("x", says("x")), name="child").compile(), MemorySaver(), count=30)
    events = list(parent.follow(parent.invoke({}).run_id))
    assert len(messages(events)) == 60 and max(each.cursor.count("~") for each in events) == 1


def test_a_reader_goes_on_after_the_store_failed_to_give_a_child(monkeypatch):
    parent = line(("kid", talking(None)), name="parent").compile(saver=(saver := MemorySaver()))
    run_id, read_from = parent.invoke({}).run_id, saver.read_from

    def failing(wanted, seq):
        if wanted != run_id:
            monkeypatch.undo()
            raise SaverError("it is away")
        return read_from(wanted, seq)

    monkeypatch.setattr(saver, "read_from", failing)
    events = parent.follow(run_id)
    with pytest.raises(SaverError):
        next(events)
    assert list(events) == list(parent.follow(run_id))


def test_a_late_reader_gets_a_childs_progress_in_its_place():
    child = line(("deep", talking(None)), ("y", says("y")), name="child").compile()
    parent = line(("kid", child)).compile(saver=MemorySaver())
    events = parent.follow("run")
    parent.invoke({}, run_id="run")
    assert [value for _, _, value in shown(events)] == [0, "one", "two", "token", "y", "y again", 1]
