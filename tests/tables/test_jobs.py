import random

import pytest

from jido_actors._pool.backend import Ended
from jido_actors._pool.job import ENDED, KILLING, QUEUED, SENT, Job
from jido_actors._pool.queue import JobQueue
from jido_actors.errors import ExecutionCancelledError

VERDICT = ExecutionCancelledError("first")


class World:
    """A queue, with the place that its jobs are sent to and the listener that hears of them."""

    def __init__(self, loop, max_queued=100, free_places=0):
        self.loop, self.events, self.killed, self.withdrawn = loop, [], [], []
        self.kill, self.withdraw = self.killed.append, self.withdrawn.append
        self.queue = JobQueue(loop, max_queued, lambda: free_places, lambda: loop.call_soon(self.queue.admit))

    def job(self, may_start=None):
        return Job(None, self.events.append, may_start)

    def submit(self, count=1, may_start=None):
        jobs = [self.job(may_start) for _ in range(count)]
        for job in jobs:
            self.queue.submit(job)
        self.loop.run()
        return jobs

    def send(self, count=1):
        return [self.queue.sent(job := self.queue.first(), self, False) or job for _ in range(count)]

    def reasons(self):
        return [event.failure.details.get("reason") for event in self.events]


@pytest.fixture
def world(loop):
    return World(loop)


def test_jobs_that_are_taken_back_keep_their_place_in_line(world):
    jobs = world.submit(6)
    sent = world.send(4)
    world.queue.put_back([sent[1]])
    world.queue.put_back([sent[0], sent[3]])
    assert world.send(5) == [jobs[n] for n in (0, 1, 3, 4, 5)]


def test_a_worker_gets_no_job_that_was_made_before_one_it_has_started(world):
    earlier, started, later = world.submit(3)
    world.send(2)
    world.queue.put_back([earlier])
    assert (world.queue.first(after=started.order), world.queue.first()) == (later, earlier)


def test_a_borrowers_job_goes_ahead_of_those_that_arrived_during_the_loan(world):
    (earlier,) = world.submit()
    world.send()
    borrowed, arrivals = world.job(), world.queue.arrivals
    (later,) = world.submit()
    world.queue.adopt(borrowed, arrivals + 1)
    world.queue.sent(borrowed, world, False)
    world.queue.put_back([earlier, borrowed])
    assert world.send(3) == [earlier, borrowed, later]


def test_a_queued_job_that_is_killed_ends_at_once(world):
    (job,) = world.submit()
    world.queue.kill_now(job, VERDICT)
    assert (job.state, world.events, world.queue.first()) == (ENDED, [Ended(job, failure=VERDICT)], None)


def test_a_sent_job_that_is_killed_ends_only_when_its_worker_lets_go(world):
    world.submit()
    (job,) = world.send()
    world.queue.kill_now(job, VERDICT)
    world.queue.kill_now(job, ExecutionCancelledError("second"))
    assert (job.state, world.killed[0], world.events) == (KILLING, job, [])
    world.queue.put_back([job])
    assert world.events == [Ended(job, failure=VERDICT)]


def test_a_kill_may_overtake_its_job(world):
    job = world.job()
    world.queue.kill_now(job, VERDICT)
    assert world.events == []
    world.queue.submit(job)
    world.loop.run()
    assert (world.events, len(world.queue)) == ([Ended(job, failure=VERDICT)], 0)


def test_a_job_that_its_caller_never_submitted_ends_when_disowned(world):
    job = world.job()
    world.queue.kill(job, VERDICT)
    world.queue.disown(job)
    world.loop.run()
    assert world.events == [Ended(job, failure=VERDICT)]


def test_a_job_that_lost_its_right_to_start_is_passed_over(world):
    world.submit(may_start=lambda: False)
    (job,) = world.submit()
    assert (world.queue.first(), world.events[0].failure.details["started"]) == (job, False)


def test_the_limit_counts_only_jobs_that_no_worker_could_take(loop):
    world = World(loop, max_queued=2, free_places=3)
    jobs = world.submit(7)
    assert ([event.job for event in world.events], set(world.reasons())) == (jobs[5:], {"overloaded"})


def test_a_job_whose_workers_keep_dying_fails(world):
    world.submit()
    for _ in range(5):
        assert world.events == []
        world.queue.put_back(world.send(), is_to_blame=True)
    assert world.reasons() == ["worker_exit"]


def test_closing_fails_what_waits_or_comes_later_and_kills_what_runs(world):
    world.submit(2)
    running = world.send()
    world.queue.close()
    world.submit()
    assert (world.killed, world.reasons()) == (running, ["supervisor_stopped"] * 2)


@pytest.mark.parametrize("seed", range(100))
def test_in_any_order_of_events_the_line_is_in_order_and_each_job_ends_once(world, seed):
    chance, queue, jobs = random.Random(seed), world.queue, world.submit(3)

    def some_placed():
        return [job for job in jobs if job.place is not None and chance.random() < 0.5]

    steps = [
        lambda: jobs.append(world.job()) or queue.submit(jobs[-1]),
        lambda: jobs.extend(world.submit(2)),
        lambda: world.send(min(len(queue.waiting), 3)),
        lambda: queue.put_back(some_placed()),
        lambda: [queue.end(Ended(job)) for job in some_placed()],
        lambda: queue.kill(chance.choice(jobs), VERDICT),
        lambda: queue.withdraw(chance.choice(jobs)),
        world.loop.run,
    ]
    for _ in range(60):
        chance.choice(steps)()
        assert list(queue.waiting) == [job for job in jobs if job.order and job.state is QUEUED]
        assert all(job.place is world for job in jobs if job.state is SENT)
    queue.close()
    queue.put_back([job for job in jobs if job.place is not None])
    world.loop.run()
    assert sorted(jobs.index(event.job) for event in world.events) == list(range(len(jobs)))
