"""Events from running Actions, Flows and workflows."""

from jido_actors._public import publish as _publish
from jido_actors.telemetry._subscriptions import Event, Subscription, attach

__all__ = ["Event", "Subscription", "attach"]
_publish(globals())
