"""A process that runs jobs: sending them, matching answers to them, taking them back and killing them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jido_actors._loop.reactor import Alarm, Loop
from jido_actors._pool import speeds
from jido_actors._pool.backend import STOPPED, Emitted, Ended, is_timeout, overran, stopped
from jido_actors._pool.job import KILLING, Job
from jido_actors._pool.logs import LogSink
from jido_actors._pool.options import Options
from jido_actors._pool.queue import JobQueue
from jido_actors._pool.shipment import Shipment
from jido_actors._process import deaths
from jido_actors._process.connection import MOST_TICKETS
from jido_actors._process.deaths import Death
from jido_actors._process.process import Process
from jido_actors._process.states import BUSY, DEAD, IDLE, LENT, UNWINDING
from jido_actors._wire import frames, uplink
from jido_actors._wire.actors import load_actors
from jido_actors._wire.frames import Frame, FrameError
from jido_actors.errors import JidoError

_RETRY = 0.01
STALL = 0.002  # After this long on one input, what waits behind it is taken back.
GATHERING = 0.0009  # Less than a millisecond, since a selector rounds its waits up to those.
_SMALL_ANSWER = 1024  # Larger ones could fill the socket in that time.


class WorkerListener(Protocol):
    def on_slow_start(self) -> None: ...
    def on_ready(self, worker: Worker) -> None: ...

    def on_advance(self, worker: Worker) -> None:
        """It has answered or given back some jobs, and is idle if that was all."""

    def on_exit_while_lent(self) -> None: ...
    def on_death(self, worker: Worker, death: Death, job: Job | None) -> None:
        """`job` is the one that it was running."""


class Workplace(NamedTuple):
    """What the workers of one pool share."""

    loop: Loop
    options: Options
    queue: JobQueue
    speeds: speeds.Speeds
    relay_log: LogSink


class Worker:
    def __init__(self, shared: Workplace, process: Process, listener: WorkerListener) -> None:
        self._loop, self._options, self._queue, self._speeds, self._relay_log = shared
        self._listener = listener
        self.process, process.listener = process, self
        self.shipment = Shipment(process.connection, self._options)
        self.jobs: deque[Job] = deque()  # In order. The first is the one whose answer is due.
        self.hint = ""  # What to say if a job of its times out.
        # These five are about the first job.
        self._began = 0.0
        self._size = 0  # How many of its inputs were sent.
        self._replies: list[Frame] = []
        self._has_logged = self._is_group_stopped = False
        self._since = 0.0  # When the input that is due was sent, or the one before it was answered.
        self._alarm: Alarm | None = None  # For that input's time limit, or for a stall.
        self._stall = STALL
        # If it is doomed, its next answer is held until it is dead. In a sandbox, it always is.
        self._is_doomed = self._options.sandbox is not None
        self._held: Frame | None = None
        self._is_deaf = False  # It has given its last answer, and nothing that it sends counts any more.
        self._allowance = math.inf if self._options.sandbox is None else self._options.max_message_size
        self._has_strayed = False
        self._gateway: uplink.Gateway | None = None  # Once one of its calls has used the ref of an actor.

    def send(self, jobs: Sequence[Job], expect_soon: bool) -> None:
        """It must be idle. Several jobs are sent only if each has one input."""
        size = int(min(jobs[0].parcel.size, self.shipment.calls_left))
        self._take_on(jobs, size, self._loop.now())
        self.shipment.send([job.parcel for job in jobs], size, expect_soon)
        self.process.update_watch()
        self._watch()

    def room_behind(self) -> int:
        """How many more jobs could wait behind the several that it has."""
        if self.process.state is not BUSY or self._is_doomed or not self.shipment.is_unbroken:
            return 0
        return int(min(MOST_TICKETS, self.shipment.calls_left)) - len(self.jobs)

    def top_up(self, jobs: Sequence[Job]) -> None:
        self._note_sent(jobs)
        self.shipment.add([job.parcel for job in jobs])
        self.process.update_watch()

    def take_over(self, job: Job, since: float, received: Sequence[Frame], fault: Exception | None) -> None:
        """A borrower has sent the job, and could not see it through."""
        self._queue.adopt(job, self.shipment.last_order)
        self._take_on([job], 1, since)
        self.process.catch_up(received, fault)
        if job.state is KILLING or self._queue.is_closed:
            self._queue.kill_now(job, job.verdict or stopped())
        self._watch()

    def take_over_in_doubt(self, job: Job) -> None:
        """Ctrl-C stopped a borrower somewhere, perhaps in the middle of a frame."""
        self._queue.adopt(job, self._queue.arrivals + 1)  # Any place will do, since it is never taken back.
        self._take_on([job], 1, self._loop.now())
        self.shipment.assume_started()
        self._is_deaf = True
        self.process.kill()
        self.process.catch_up()

    def retire(self) -> None:
        """Let it exit, once its jobs are done."""
        self.shipment.calls_left = 0
        if not self.jobs:
            self.process.retire()

    # As a job's `Destination`.

    def kill(self, job: Job) -> None:
        """A kill lands only on the last input that the worker has taken. Earlier ones are answered."""
        is_alone = job is self.jobs[0] and self.shipment.end - self.shipment.due == 1
        unstarted = self._take_tickets()
        if self.jobs and self.jobs[-1] is job and self.shipment.due < self.shipment.end:
            self.process.stop(is_timeout(job.verdict))
        elif is_alone:  # It has not even taken its ticket, so it may be stuck.
            self.process.kill()
        self._settle(unstarted)

    def withdraw(self, job: Job) -> None:
        self._settle(self._take_tickets())

    # As its process's `ProcessListener`.

    def on_slow_start(self) -> None:
        self._listener.on_slow_start()

    def on_ready(self) -> None:
        self._listener.on_ready(self)

    def on_exit_while_lent(self) -> None:
        self._listener.on_exit_while_lent()

    def on_frames(self, received: Sequence[Frame]) -> None:
        for frame in received:
            if self._is_deaf:
                break
            if self._allowance != math.inf:
                self._spend(frame)
            is_due = frame.number == self.shipment.due < self.shipment.end
            if is_due and frame.kind in frames.ANSWERS:
                self._on_answer(frame)
            elif is_due and frame.kind == frames.PROGRESS:
                done = self.process.credits.charge(frame.kind, len(frame.payload))
                self.jobs[0].listener(Emitted(self.jobs[0], frame.payload, done))
            else:
                self._on_other(frame)
        self._settle(())
        if self._replies and received[-1] is self._replies[-1]:
            self._let_answers_gather(received[-1])

    def on_death(self, death: Death) -> None:
        if self._gateway is not None:
            self._gateway.close()
        if self._alarm is not None:
            self._alarm.cancel()
        if self._held is not None:
            self._accept(self._held)
        unstarted = self._take_tickets()
        self._finish_if_cut_short()
        started, self.jobs = self.jobs, deque()
        self._listener.on_death(self, death, started[0] if started else None)
        self._queue.put_back(unstarted, is_to_blame=not started and self.shipment.calls_left > 0)
        for job in started:
            failure = cause_of_death(job, death)
            ended = Ended(job, self._replies, failure, True, False, self._has_logged, None, True, self.hint)
            self._queue.end(ended._replace(stack=death.stack * is_timeout(job.verdict), began=self._began))
            self._replies = []

    # Frames.

    def _spend(self, frame: Frame) -> None:
        self._allowance -= frame.size + frames.OVERHEAD * (frame.kind not in frames.ANSWERS)
        if self._allowance < 0:
            raise FrameError(f"its call sent more than max_message_size ({self._options.max_message_size})")

    def _on_answer(self, frame: Frame) -> None:
        if (
            self.process.state is UNWINDING
            and self._options.grace
            and self.shipment.end - self.shipment.due == 1
        ):
            self.process.kill()  # The Action has unwound. The call ends with its verdict, whatever this says.
            self._is_deaf = True
        elif self._is_doomed:
            self._held, self._is_deaf, self.shipment.calls_left = frame, True, 0
            self.process.kill()
        else:
            self._accept(frame)

    def _accept(self, frame: Frame) -> None:
        self.shipment.count_answer()
        self._replies.append(frame)
        self._since, self._stall = self._loop.now(), STALL
        if len(self._replies) == self._size or self.shipment.due == self.shipment.end:
            self._finish_first()
        elif frame.kind == frames.FAILURE:  # The worker has given up the rest of this batch.
            self.shipment.take_back()
            self._finish_if_cut_short()

    def _let_answers_gather(self, latest: Frame) -> None:
        """If the batch will last that long. A wake-up costs more than a small answer does."""
        seconds_left = (self.shipment.end - self.shipment.due) * latest.hint / 1e6
        may_ask = self._gateway is not None  # An item that asks an actor would wait out the pause.
        if seconds_left > GATHERING and latest.size < _SMALL_ANSWER and not may_ask:
            self.process.pause_reading(GATHERING)

    def _on_other(self, frame: Frame) -> None:
        if frame.kind == frames.LOG:
            self._has_logged = bool(self.jobs)
            job = self.jobs[0] if frame.number == self.shipment.due < self.shipment.end else None
            self._relay_log(frame.payload, self.process.credits.charge(frame.kind, len(frame.payload)), job)
        elif frame.kind == frames.REQUEST:
            if self._gateway is None:
                load_actors()
                self._gateway = uplink.gateways[0](self._send_reply, self._options.sandbox is not None, None)
            self._gateway.on_request(frame)
        elif frame.kind == frames.DOOMED:
            self._is_doomed = True
        elif frame.kind == frames.GROUP_STOPPED:
            self._is_group_stopped = True
        elif frame.kind == frames.RETIRING:
            self.shipment.calls_left = 0
            self._queue.put_back(self._take_tickets())
            self._finish_if_cut_short()
        elif frame.kind != frames.READY and 0 < frame.number < self.shipment.due and not self._has_strayed:
            # One late second answer is passed over, so that it does not cost the call that was sent since.
            self._has_strayed, self.shipment.calls_left = True, 0
        else:
            raise FrameError("it answered a call that it was not running")

    def _send_reply(self, parts: list[frames.Buffer]) -> None:
        if self.process.state is LENT:  # The call that asked is over, but a thread of it may still wait.
            self._loop.call_at(self._loop.now() + _RETRY, lambda: self._send_reply(parts))
        elif self._options.sandbox is not None:
            self.process.send_reply(parts, self._options.max_message_size)
        elif self.process.state is not DEAD:
            self.process.send(parts)

    # Jobs.

    def _take_on(self, jobs: Sequence[Job], size: int, since: float) -> None:
        self.process.begin_work()
        self._size, self._since, self._began = size, since, since
        self._note_sent(jobs)

    def _note_sent(self, jobs: Sequence[Job]) -> None:
        self.jobs += jobs
        for job in jobs:
            self._queue.sent(job, self, job.parcel.reports_start)
        self.shipment.last_order = jobs[-1].order

    def _take_tickets(self) -> list[Job]:
        """Stop anything more from starting. Returns the jobs of which nothing has started."""
        shipment = self.shipment
        shipment.take_back()
        # A batch travels alone, so wherever there are several jobs, each has one number.
        kept = 1 if self._replies else shipment.end - shipment.due
        unstarted = [self.jobs.pop() for _ in range(len(self.jobs) - kept)][::-1]
        if unstarted:
            shipment.last_order = unstarted[0].order - 1
        return unstarted

    def _finish_if_cut_short(self) -> None:
        if self.jobs and self.shipment.due == self.shipment.end:
            self._finish_first()

    def _finish_first(self) -> None:
        job, replies, has_logged = self.jobs.popleft(), self._replies, self._has_logged
        began, self._began, self._replies, self._has_logged = self._began, self._since, [], False
        microseconds = replies[-1].hint
        self._speeds.note(job.parcel.kind, microseconds)
        ended = Ended(job, replies, None, True, microseconds < speeds.QUICK, has_logged, began=began)
        if self._is_group_stopped:
            ended, self._is_group_stopped = ended._replace(is_group_stopped=True), False
        if not self.jobs:  # Before the caller hears, so that its next call finds this worker free.
            self._become_free()
        self._queue.end(ended)

    def _settle(self, unstarted: Sequence[Job]) -> None:
        """After any change to its jobs."""
        self._queue.put_back(unstarted)
        self._finish_if_cut_short()
        if self.jobs:
            self._watch()
            self._listener.on_advance(self)
        else:
            self._become_free()

    def _become_free(self) -> None:
        was_busy = self.process.state is BUSY
        if was_busy:
            self.process.finish_work()
        if self.process.state is IDLE and self.shipment.calls_left < 1:
            self.process.retire()
        if was_busy:
            self._listener.on_advance(self)

    # Time limits.

    def _watch(self) -> None:
        """One alarm serves the worker. An early one does no harm, so it is only ever brought forward."""
        if not self.jobs or self.process.state is not BUSY:
            return
        limit = self.jobs[0].parcel.limit
        seconds = math.inf if limit is None else limit
        if self.shipment.end - self.shipment.due > 1:
            seconds = min(seconds, self._stall)
        when, alarm = self._since + seconds, self._alarm
        if when < (math.inf if alarm is None or alarm.callback is None else alarm.when):
            if alarm is not None:
                alarm.cancel()
            self._alarm = self._loop.call_at(when, self._on_alarm)

    def _on_alarm(self) -> None:
        self.process.poll()  # The delay may have been the host's own.
        if not self.jobs or self.process.state is not BUSY:
            return
        job, waited = self.jobs[0], self._loop.now() - self._since
        if job.parcel.limit is not None and waited >= job.parcel.limit:
            self._queue.kill_now(job, overran(job.parcel.name, job.parcel.limit))
        elif self.shipment.end - self.shipment.due > 1 and waited >= self._stall:
            self._on_stall(job)
        self._watch()

    def _on_stall(self, job: Job) -> None:
        self._stall *= 2  # A frozen worker must not be sent the same batch every moment.
        self._speeds.note(job.parcel.kind, math.inf)
        unstarted = self._take_tickets()
        if job.parcel.is_batch and not unstarted:
            self._queue.cut(job, len(self._replies) + self.shipment.end - self.shipment.due)
        self._settle(unstarted)


def is_in_hand(job: Job) -> bool:
    """On any thread: whether a worker has been sent the job, and has none left ahead of it."""
    worker = job.place
    try:
        return isinstance(worker, Worker) and worker.jobs[0] is job
    except IndexError:
        return False


def cause_of_death(job: Job, death: Death) -> JidoError:
    if job.verdict is None:
        return death.as_error(job.parcel.name)
    if job.verdict.details.get("reason") == STOPPED:
        return job.verdict.with_details(**deaths.exit_details(death.pid, death.code))
    return job.verdict
