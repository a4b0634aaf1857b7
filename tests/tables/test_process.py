import random
from selectors import EVENT_READ

import pytest

from jido_actors._process.process import SLOW_START, Process, ProcessLimits
from jido_actors._process.states import BUSY, DEAD, DYING, IDLE, LENT, STARTING, UNWINDING
from jido_actors._wire import frames
from jido_actors._wire.errors import encode_error
from jido_actors._wire.frames import Frame, FrameError
from jido_actors.errors import ConfigurationError

GREETING = Frame(frames.READY, 0, 0, b"")
ANSWER = Frame(frames.VALUE, 1, 0, b"answer")


class World:
    """All that is around one process: its connection, the system, and its owner. It notes what it is told."""

    fileno, is_backed_up, is_between_frames, pid = 3, False, True, None

    def __init__(self, loop, start_timeout=120.0, grace=0.0):
        self.loop, self.calls, self.frames, self.deaths, self.unread = loop, [], [], [], []
        self.is_in_reach, self.is_over = True, False
        self.process = Process(loop, self, self, ProcessLimits(start_timeout, grace))
        self.process.listener = self

    def __getattr__(self, name):
        return lambda *_: self.calls.append(name)

    def kill(self):
        self.calls.append("kill")
        return self.is_in_reach

    def last_words(self):
        return b""

    def is_template_busy(self):
        return False

    def has_ended(self):
        return self.is_over

    def receive(self, received):
        if not self.unread:
            raise BlockingIOError
        if isinstance(self.unread[0], Exception):
            raise self.unread[0]
        received.append(self.unread.pop(0))

    def on_frames(self, received):
        self.frames += received

    def on_death(self, death):
        self.deaths.append(death)

    def spawn(self):
        self.pid = 100
        self.process.on_spawned()

    def write(self, item):
        self.unread.append(item)
        if self.fileno in self.loop.watched:
            self.loop.watched[self.fileno](EVENT_READ)

    def ready(self):
        self.spawn()
        self.write(GREETING)
        self.calls.clear()
        return self.process


@pytest.mark.parametrize("order", [1, -1], ids=["report first", "greeting first"])
def test_it_is_ready_once_it_has_greeted_and_been_reported(loop, order):
    world = World(loop)
    first, second = [world.spawn, lambda: world.write(GREETING)][::order]
    first()
    assert world.process.state is STARTING
    second()
    loop.run(1000)
    assert (world.process.state, world.calls.count("on_ready"), "kill" in world.calls) == (IDLE, 1, False)


@pytest.mark.parametrize(("has_forked", "stage"), [(True, "the initializer"), (False, "preload")])
def test_a_start_is_noted_as_slow_and_then_fails(loop, has_forked, stage):
    world = World(loop)
    if has_forked:
        world.spawn()
    loop.run(SLOW_START)
    assert (world.process.state, world.calls.count("on_slow_start")) == (STARTING, 1)
    loop.run(119.9 - SLOW_START)
    assert world.process.state is STARTING
    loop.run(0.2)
    assert world.process.state is DYING
    world.process.on_exit(-9, None)
    assert f"{stage} took longer than start_timeout (120 s)" in world.deaths[0].start_failure.message


def test_a_greeting_that_holds_an_error_is_a_failed_start(loop):
    world = World(loop)
    world.spawn()
    world.write(GREETING._replace(payload=encode_error(ConfigurationError("no database"))))
    world.process.on_exit(-9, None)
    assert (world.deaths[0].start_failure.message, "on_ready" in world.calls) == ("no database", False)


def test_one_that_is_killed_before_its_id_is_known_is_killed_when_it_is(loop):
    world = World(loop)
    world.process.retire()
    world.calls.clear()
    world.spawn()
    world.process.on_exit(-9, None)
    assert ("kill" in world.calls, world.deaths[0].start_failure) == (True, None)


def test_grace_comes_before_the_kill_and_is_not_renewed(loop):
    world = World(loop, grace=2.0)
    process = world.ready()
    process.begin_work()
    process.stop()
    loop.run(1.5)
    process.stop()
    assert (process.state, world.calls) == (UNWINDING, ["unwind", "unwind"])
    loop.run(0.5)
    assert (process.state, world.calls) == (DYING, ["unwind", "unwind", "kill"])


def test_one_that_has_died_in_its_grace_is_not_signalled_again(loop):
    world = World(loop, grace=2.0)
    world.ready().begin_work()
    world.process.stop()
    world.process.on_exit(1, None)
    loop.run(2.0)
    assert world.calls.count("unwind") == 1


def paused(loop):
    world = World(loop)
    world.ready().begin_work()
    world.process.pause_reading(1.0)
    world.write(ANSWER)
    assert world.frames == []
    return world


def test_reading_goes_on_after_its_pause(loop):
    world = paused(loop)
    loop.run(0.9)
    assert world.fileno not in loop.watched
    loop.run(0.2)
    assert world.fileno in loop.watched


def test_an_answer_that_came_during_a_pause_is_read_before_a_time_limit_counts(loop):
    world = paused(loop)
    world.process.poll()
    assert world.frames == [ANSWER]


@pytest.mark.parametrize("change", [Process.kill, Process.finish_work])
def test_a_change_of_state_ends_a_pause(loop, change):
    world = paused(loop)
    change(world.process)
    assert world.fileno in loop.watched


def test_a_death_during_a_pause_loses_no_answer_and_leaves_no_alarm(loop):
    world = paused(loop)
    world.process.on_exit(1, None)
    assert (world.frames, len(world.deaths), loop.is_quiet) == ([ANSWER], 1, True)


def test_a_retired_process_that_lingers_is_killed(loop):
    world = World(loop)
    world.ready().retire()
    loop.run(0.001)
    assert world.calls == ["hang_up"]
    loop.run(1.0)
    assert "kill" in world.calls


def test_what_it_wrote_before_it_died_counts(loop):
    world = World(loop)
    world.ready().begin_work()
    world.unread += [ANSWER, EOFError()]
    world.process.on_exit(3, None)
    assert (world.frames, world.deaths[0].code, world.deaths[0].offence) == ([ANSWER], 3, None)


@pytest.mark.parametrize(
    ("fault", "offence"), [(FrameError("junk"), "junk"), (EOFError(), "it closed its socket")]
)
def test_a_broken_protocol_is_named_as_the_cause_of_death(loop, fault, offence):
    world = World(loop)
    world.ready().begin_work()
    world.write(fault)
    loop.run(0.06)
    assert world.calls.count("kill") == 1
    world.process.on_exit(-9, None)
    assert world.deaths[0].offence == offence


@pytest.mark.parametrize(
    ("is_in_reach", "is_over", "seconds"),
    [(False, False, 1.0), (True, True, 1.0), (True, False, 10.0)],
    ids=["it cannot be signalled", "the template is silent", "it is stuck in the kernel"],
)
def test_a_death_that_is_never_reported_is_not_waited_for_for_ever(loop, is_in_reach, is_over, seconds):
    world = World(loop)
    world.is_in_reach, world.is_over = is_in_reach, is_over
    world.ready().kill()
    loop.run(seconds - 0.1)
    assert (world.process.state, "prod" in world.calls) == (DYING, True)
    loop.run(0.2)
    assert (world.process.state, "abandon" in world.calls, loop.is_quiet) == (DEAD, True, True)


def test_the_reactor_keeps_off_a_lent_process_even_if_it_dies(loop):
    world = World(loop)
    process = world.ready()
    process.lend()
    process.on_exit(1, None)
    assert (process.state, loop.watched, world.calls) == (LENT, {}, ["on_exit_while_lent"])
    process.end_loan()
    process.begin_work()
    process.catch_up([ANSWER])
    assert (process.state, world.frames, world.deaths[0].code) == (DEAD, [ANSWER], 1)


@pytest.mark.parametrize("seed", range(200))
def test_in_any_order_of_events_it_dies_once_and_leaves_nothing(loop, seed):
    chance = random.Random(seed)
    world = World(loop, start_timeout=chance.choice([1.0, 30.0]), grace=chance.choice([0.0, 1.0]))
    process = world.process
    allowed = {
        STARTING: [process.retire, lambda: world.pid or world.spawn(), lambda: world.write(GREETING)] * 4,
        IDLE: [process.begin_work, process.begin_work, process.lend, process.retire],
        BUSY: [process.finish_work, process.finish_work, process.stop],
        LENT: [lambda: (process.end_loan(), process.catch_up())],
        UNWINDING: [process.stop],
        DYING: [process.kill, process.stop, process.retire],
        DEAD: [process.kill, process.stop, process.retire],
    }
    anytime = [
        lambda: loop.run(chance.expovariate(2)),
        lambda: world.write(chance.choice([ANSWER, ANSWER, EOFError(), FrameError("junk")])),
        lambda: process.on_exit(chance.choice([0, -9, None]), None),
    ]
    for _ in range(25):
        chance.choice(anytime if chance.random() < 0.2 else allowed[process.state])()
    if process.state is LENT:
        allowed[LENT][0]()
    process.kill()
    loop.run(11)
    assert (process.state, len(world.deaths), world.calls.count("close"), loop.is_quiet) == (DEAD, 1, 1, True)


def test_a_template_that_has_many_ends_to_report_is_given_longer(loop):
    world = World(loop)
    world.is_over, world.is_template_busy = True, lambda: True
    world.ready().kill()
    loop.run(9.9)
    assert world.process.state is DYING
    loop.run(0.2)
    assert world.process.state is DEAD
