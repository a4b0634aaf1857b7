"""Run Actions on the nodes of a Ray cluster. Needs the `ray` extra.

    driver   Cluster ── RemoteNode ── Channel ══ Ray actor calls ══ Node ── Pool ── workers    each node

Ray places one actor on each node and carries messages to and from it. The actor hosts an ordinary process
pool, which does the killing. No user code runs in the actor, and what workers send passes through unopened.
"""

try:
    import ray  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "RaySupervisor needs Ray: install jido-actors with its `ray` extra"
    ) from missing

from jido_actors.integrations.ray._supervisor import RaySupervisor

RaySupervisor.__module__ = __name__
__all__ = ["RaySupervisor"]
