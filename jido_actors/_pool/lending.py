"""Lets a caller's thread use an idle worker's connection by itself, as from a pool of database connections.

This is the one exception to "the reactor owns processes". It saves two switches between threads, which is
more than half of a small call. The reactor puts a worker on loan, and touches it no more until it holds the
loan's lock. A caller that gets the lock sends its job and waits a moment. If just the answer comes, the
worker stays on loan for the next caller. In any other case the caller gives it back, with all that it read.
There is one loan at a time, since a crowd of threads that each read a socket spend their time on switching.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from jido_actors._loop.interrupts import holds_up_calls, release_if_held, reraise_interruption
from jido_actors._loop.reactor import Alarm
from jido_actors._pool import speeds
from jido_actors._pool.backend import BLOCKED, Ended, Patience
from jido_actors._pool.job import Job
from jido_actors._pool.worker import Worker, Workplace
from jido_actors._wire import frames
from jido_actors._wire.frames import Frame, FrameError

MOMENT = 0.001  # The longest that a caller waits, and so the longest that a kill waits for a caller.
TERM = 0.05  # Loans last until then, so that a worker's logs, or its death, do not go unseen for long.


class _Loan:
    __slots__ = ("is_over", "is_recalled", "job", "lock", "output", "used_at", "worker")

    def __init__(self, worker: Worker, output: object) -> None:
        self.worker = worker
        self.output = output  # Where the worker prints.
        self.lock = threading.RLock()  # Unlike a plain lock, it knows which thread has it.
        self.is_recalled = False  # The reactor wants it. It is the only field that is written with no lock.
        self.is_over = False
        self.job: Job | None = None  # Set while a caller uses the connection.
        self.used_at = monotonic()


class Lender:
    """`output` says where workers should print. `on_return` is told when the worker comes back."""

    def __init__(
        self, shared: Workplace, output: Callable[[], object], on_return: Callable[[Worker], object]
    ):
        self._loop, self._queue, self._speeds = shared.loop, shared.queue, shared.speeds
        self._output = output
        self._on_return = on_return
        self._loan: _Loan | None = None  # The reactor sets it, and callers only read it.
        self._alarm: Alarm | None = None

    # On a caller's thread.

    @holds_up_calls
    def lend_to(self, job: Job, patience: Patience) -> bool:
        """Returns whether the job has been sent. If not, it is for the queue."""
        is_quick = self._speeds[job.parcel.kind] < speeds.QUICK
        # Its place in line is read first. A job that arrives after the look below must count as later.
        loan, order = self._loan, self._queue.arrivals + 1
        if loan is None or self._queue.inbox or self._queue.waiting:
            return False
        try:
            if (is_quick or patience is BLOCKED) and loan.lock.acquire(blocking=False):
                if loan.job is None:  # If it is not, a signal handler is calling in the middle of this loan.
                    loan.job = job
                    if not (loan.is_over or loan.is_recalled):
                        return self._use(loan, job, order, is_quick, patience)
                    loan.job = None
                loan.lock.release()
        except BaseException:  # Ctrl-C.
            if loan.job is job and not loan.is_over:
                loan.is_over = True
                self._loop.call_soon(self._take_over, loan, loan.worker.take_over_in_doubt, job)
            if loan.job is job or loan.job is None:
                release_if_held(loan.lock)
            raise
        return False

    def _use(self, loan: _Loan, job: Job, order: int, spins: bool, patience: Patience) -> bool:
        worker = loan.worker
        shipment, connection = worker.shipment, worker.process.connection
        loan.used_at = began = monotonic()
        is_fit = shipment.calls_left >= 2  # Retiring is for the reactor.
        if not (is_fit and shipment.offer(job.parcel, 1, spins) and loan.output == self._output()):
            loan.job, loan.is_recalled = None, True
            loan.lock.release()
            return False
        shipment.last_order = order
        shipment.issue_tickets()
        received: list[Frame] = []
        fault: Exception | None = None
        try:
            while not connection.is_backed_up and connection.wait(spins, patience is BLOCKED):
                connection.receive(received)
                if received or monotonic() > began + MOMENT:
                    break
        except (FrameError, EOFError, OSError) as failure:
            reraise_interruption(failure)
            fault = None if isinstance(failure, BlockingIOError) else failure
        answer = received[0] if len(received) == 1 and fault is None else None
        if answer is None or answer.kind not in frames.ANSWERS or answer.number != shipment.due:
            self._loop.call_soon(self._take_over, loan, worker.take_over, job, began, received, fault)
            loan.is_over = True
            loan.lock.release()
            return True
        shipment.count_answer()
        self._speeds.note(job.parcel.kind, answer.hint)
        loan.job = None
        loan.lock.release()
        if loan.is_recalled:
            self._loop.call_soon(self._recall, loan)
        job.listener(Ended(job, received, None, True, answer.hint < speeds.QUICK, began=began))
        return True

    # On the reactor.

    @property
    def has_loan(self) -> bool:
        return self._loan is not None

    def offer(self, worker: Worker, output: object) -> None:
        """There must be no other loan."""
        worker.process.lend()
        self._loan = _Loan(worker, output)
        if self._alarm is None:
            self._alarm = self._loop.call_at(self._loop.now() + TERM, self._review)

    def recall(self) -> None:
        """A worker that a caller is using comes back a moment later."""
        if self._loan is not None:
            self._recall(self._loan)

    def _recall(self, loan: _Loan) -> None:
        loan.is_recalled = True
        if loan.lock.acquire(blocking=False):
            was_over, loan.is_over = loan.is_over, True
            loan.lock.release()
            if not was_over:
                self._take_over(loan, loan.worker.process.catch_up)

    def _take_over(self, loan: _Loan, catch_up: Callable[..., object], *arguments: object) -> None:
        if loan is self._loan:  # After Ctrl-C, a caller may give it back twice.
            self._loan = None
            loan.worker.process.end_loan()
            catch_up(*arguments)
            self._on_return(loan.worker)

    def _review(self) -> None:
        now, loan = self._loop.now(), self._loan
        if loan is not None and (loan.is_recalled or now - loan.used_at >= TERM):
            self._recall(loan)
        self._alarm = self._loop.call_at(now + TERM, self._review) if self.has_loan else None
