"""Events from running Actions, Flows and workflows."""

from jido_actors.telemetry._subscriptions import Event, Subscription, attach

__all__ = ["Event", "Subscription", "attach"]
