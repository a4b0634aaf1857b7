"""This process's connection to Ray, and every call that is made on it."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from jido_actors._supervisor.base import stop_all
from jido_actors.errors import ConfigurationError, JidoError
from jido_actors.integrations.ray._node import Node

_POLL_SECONDS = 0.1

# Ray neither starts an actor again nor repeats a call on it. The actor holds none of the node's resources.
_RemoteNode: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(Node)
_is_inherited = False


class Place(NamedTuple):
    """A node of the cluster."""

    id: str
    address: str
    cpus: float


def join(address: str | None) -> None:
    """Raises `ConfigurationError`. It never starts a cluster."""
    if not ray.is_initialized():
        try:
            ray.init(address=address or "auto")
        except (ConnectionError, RuntimeError, ValueError) as failure:
            raise ConfigurationError(f"cannot join a Ray cluster: {failure}") from failure
    elif address is not None:
        raise ConfigurationError("ray.init() has chosen a cluster already, so give no address")
    check()
    atexit.unregister(stop_all)
    atexit.register(stop_all)  # Last, so that it runs before Ray disconnects.


def check() -> None:
    """Call it before any use of Ray, which would otherwise start a cluster of its own."""
    if _is_inherited:
        raise ConfigurationError(
            "Ray cannot be used in a process that was forked after it connected; "
            "make the RaySupervisor after the fork, or start the process with 'spawn'"
        )
    if not ray.is_initialized():
        raise ConfigurationError(
            "this process has left its Ray cluster; stop a RaySupervisor before ray.shutdown()"
        )


def places() -> list[Place]:
    """A node with no CPUs, such as a head that was started with `--num-cpus=0`, gets no work."""
    check()
    return [
        Place(node["NodeID"], node["NodeManagerAddress"], node["Resources"]["CPU"])
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] and node["Resources"].get("CPU")
    ]


class Actor:
    """One node's actor. Its methods block, and raise whatever Ray raises."""

    def __init__(self, place: Place, arguments: tuple[Any, ...], is_cut: threading.Event) -> None:
        check()
        there = NodeAffinitySchedulingStrategy(place.id, soft=False)
        self._handle = _RemoteNode.options(scheduling_strategy=there, max_concurrency=2).remote(*arguments)
        self._is_cut = is_cut

    def call(self, method: str, *arguments: Any) -> Any:
        check()
        answer = getattr(self._handle, method).remote(*arguments)
        while not self._is_cut.is_set():
            check()
            try:
                return ray.get(answer, timeout=_POLL_SECONDS)
            except GetTimeoutError:
                pass
        raise ConnectionAbortedError("the line was cut")

    def kill(self) -> None:
        check()
        ray.kill(self._handle)


def unfitness(place: Place, failure: Exception | None) -> JidoError | None:
    """Why a node that is there cannot run workers, or `None` if it was merely lost as it started."""
    if isinstance(failure, JidoError):
        why, details = failure.message, failure.details
    elif isinstance(failure, RayTaskError | RuntimeEnvSetupError) or getattr(failure, "actor_init_failed", 0):
        last_line = str(failure).strip().rpartition("\n")[2]
        why, details = f"{last_line} (it needs the driver's version of jido_actors)", {}
    else:
        return None
    message = f"the Ray node at {place.address} cannot run workers: {why}"
    error = ConfigurationError(message, {**details, "ray_node": place.id, "address": place.address})
    error.__cause__ = failure
    return error


def leave_untouched(inherited: object) -> None:
    """In a fork, never free it, not even at exit: Ray's destructors wait for threads that are not there."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _after_fork() -> None:
    global _is_inherited
    if ray.is_initialized():
        _is_inherited = True
        atexit.unregister(ray.shutdown)  # It would hang up the connection that the parent still uses.
        leave_untouched([ray._private.state.state, ray._private.worker.global_worker])


os.register_at_fork(after_in_child=_after_fork)
