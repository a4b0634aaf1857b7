"""What the host lets into a sandbox, and what it takes from one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jido_actors._action.results import Continue, Err, Ok, Outcome, Redirect
from jido_actors._action.targets import innermost
from jido_actors._call.outcomes import decode_outcome
from jido_actors._machine import Call
from jido_actors._pool.job import Job
from jido_actors._pool.options import Options
from jido_actors._sandbox.reach import SentUp, reach_of
from jido_actors._sandbox.terms import terms_of
from jido_actors.errors import ActionExecutionError, ConfigurationError
from jido_actors.errors._foreign import as_error, explained
from jido_actors.flow import Flow

if TYPE_CHECKING:
    from jido_actors._pool.request import Request


class Border:
    def __init__(self, options: Options, make_request: Callable[[Job, Any], Request]) -> None:
        self._make_request = make_request
        self._initializer = options.initializer

    def request(self, job: Job) -> Request:
        """Raises `JidoError` if something cannot be sent."""
        terms = terms_of(job.call)
        request = self._make_request(job, terms.target)
        try:
            reach = reach_of(job.call.target)
            needed = reach if self._initializer is None else reach | reach_of(self._initializer)
        except Exception as failure:
            raise explained(
                ConfigurationError, "cannot tell which packages the call needs", failure
            ) from failure
        fields = *request.fields[:-2], sorted(needed), terms.checks_return_type
        job.reach = reach
        return request._replace(fields=fields)

    def admit(self, job: Job, kind: int, payload: bytes, blobs: Any, unknown: Any) -> Outcome:
        """The outcome that a worker sent, if its call could have had it. This may run user code."""
        mark = functools.partial(SentUp, job.reach)
        outcome = decode_outcome(kind, payload, blobs, unknown, mark)
        try:
            if isinstance(outcome, Ok):
                return terms_of(job.call).check(outcome)
            if isinstance(outcome, Continue):
                _check_continuation(job.call, outcome)
        except Exception as failure:
            return Err(as_error(failure))
        return outcome


def _check_continuation(call: Call, outcome: Continue) -> None:
    is_redirect = isinstance(outcome, Redirect)
    could_redirect = isinstance(call.target, str) and isinstance(innermost(outcome.target), Flow)
    if not call.may_continue or (is_redirect and not could_redirect):
        raise ActionExecutionError(
            "the worker sent a continuation that its call cannot have", {"reason": "protocol"}
        )
    terms_of(call).check_continuing()
