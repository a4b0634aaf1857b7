"""What an execution that runs inside another knows of that one. To it, the inner execution is one job."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from jido_actors._machine import Call
from jido_actors._pool.backend import JobListener, Request


class Parent(NamedTuple):
    call: Call
    listener: JobListener
    deadline: float | None

    def bound(self, request: Request, now: float, expiry: float | None) -> Request:
        """An inner request, with the outer call's `visit`, its right to start and its time limits."""
        call = dataclasses.replace(request.call, visit=self.call.visit, may_start=self.call.may_start)
        # The limit counts from when the first Action starts, and not the wait for a worker.
        reports_start = expiry is None and self.call.timeout is not None
        if expiry is None and self.call.timeout is not None:
            expiry = now + self.call.timeout
        deadline = min(filter(None, (request.deadline, expiry, self.deadline)), default=None)
        return dataclasses.replace(request, call=call, deadline=deadline, reports_start=reports_start)
