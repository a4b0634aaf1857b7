"""The calls that have been sent to one worker, and the tickets that decide which of them start.

Each input has a number, and the number is written to a pipe that both sides can read. The worker must take
an input's ticket before it starts that input. The host may take the tickets that are left. A read is atomic,
so each input is the worker's or the host's, never both: what the host takes back has not started and never
will, and it can go to another worker.
"""

from __future__ import annotations

import array
import os
from collections import deque

from jido_actors._platform.descriptors import ATOMIC_WRITE
from jido_actors._pool.job import Job
from jido_actors._wire.frames import TICKET

MOST_INPUTS = 512  # Their tickets fit in the smallest pipe, which holds one page.


class Shipment:
    def __init__(self) -> None:
        self.tickets, self._dispenser = os.pipe()
        os.set_blocking(self.tickets, False)
        self.credits, self.creditor = os.pipe()
        self.jobs: deque[Job] = deque()  # In order. The first is the one being worked on.
        self.due = 1  # The number whose reply comes next.
        self.end = 1  # One past the last number that the worker has taken or may still take.
        self._unused = 1  # Numbers are never used twice, so the worker can tell what was taken back.

    def begin(self, jobs: list[Job], inputs: int) -> int:
        """Returns the first number."""
        first = self.due = self._unused
        self.end = self._unused = first + inputs
        self.jobs += jobs
        if inputs == 1:
            os.write(self._dispenser, TICKET.pack(first))
        else:
            tickets = array.array("Q", range(first, self.end)).tobytes()
            for start in range(0, len(tickets), ATOMIC_WRITE):  # So that nobody can read half a ticket.
                os.write(self._dispenser, tickets[start : start + ATOMIC_WRITE])
        return first

    def take_back(self) -> list[Job]:
        """Stop anything more from starting. Returns the jobs of which nothing has started."""
        try:
            self.end -= len(os.read(self.tickets, MOST_INPUTS * TICKET.size)) // TICKET.size
        except BlockingIOError:
            return []
        # A batch travels alone, so wherever there are several jobs, each has one number.
        kept = self.end - self.due
        if self.jobs and self.jobs[0].replies:
            kept = 1
        return [self.jobs.pop() for _ in range(len(self.jobs) - kept)][::-1]

    def is_running(self, job: Job) -> bool:
        """After `take_back`: whether `job` is the last that the worker took, so that a kill hits it alone."""
        return self.due < self.end and self.jobs[-1] is job

    def close(self) -> None:
        os.close(self.tickets)
        os.close(self._dispenser)
        os.close(self.credits)
        os.close(self.creditor)
