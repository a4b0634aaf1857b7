"""Makes an Action's own OpenTelemetry spans join its caller's trace. It is loaded only when one may."""

from __future__ import annotations

import atexit
import functools

from opentelemetry import baggage, trace
from opentelemetry import context as otel_context

from jido_actors._action.context import Carrier, Context


def join_trace(context: Context, carrier: Carrier) -> None:
    """Make the Action's span the current one, for as long as the present `contextvars` context lasts."""
    # An Action that has no span of its own belongs to the nearest one that exists, as do calls that it makes.
    span_id = context._span_id or carrier["parent_id"]
    context._carrier = {**carrier, "parent_id": span_id, "is_remote": False}
    otel_context.attach(inside(context.trace_id, span_id, context._carrier))
    _flush_at_exit()


def inside(trace_id: str, span_id: str | None, carrier: Carrier) -> otel_context.Context:
    """The OpenTelemetry context of work that is done within the span `span_id`."""
    span = trace.INVALID_SPAN
    if span_id is not None:
        span = trace.NonRecordingSpan(span_context(trace_id, span_id, carrier))
    found = trace.set_span_in_context(span)
    for name, value in carrier["baggage"].items():
        found = baggage.set_baggage(name, value, found)
    return found


def span_context(trace_id: str, span_id: str, carrier: Carrier) -> trace.SpanContext:
    return trace.SpanContext(
        int(trace_id, 16),
        int(span_id, 16),
        is_remote=carrier["is_remote"] and span_id == carrier["parent_id"],
        trace_flags=trace.TraceFlags(carrier["flags"]),
        trace_state=trace.TraceState(carrier["state"]),
    )


@functools.cache
def _flush_at_exit() -> None:
    """A worker drops the exit hooks of its template, and with them that of an SDK set up by `preload`."""
    atexit.register(lambda: getattr(trace.get_tracer_provider(), "force_flush", bool)())
