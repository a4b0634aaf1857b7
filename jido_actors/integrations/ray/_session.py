"""This process's connection to Ray, and every call that is made on it."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from jido_actors._pool.base import stop_all
from jido_actors.errors import ConfigurationError, JidoError
from jido_actors.integrations.ray._node import Node

_POLL_SECONDS = 0.1

# Ray neither starts an actor again nor repeats a call on it. The actor holds none of the node's resources.
_NodeActor: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(Node)
_is_inherited = False


class NodeInfo(NamedTuple):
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


def nodes() -> list[NodeInfo]:
    """A node with no CPUs, such as a head that was started with `--num-cpus=0`, gets no work."""
    check()
    return [
        NodeInfo(node["NodeID"], node["NodeManagerAddress"], node["Resources"]["CPU"])
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] and node["Resources"].get("CPU")
    ]


@contextlib.contextmanager
def _connected() -> Iterator[None]:
    """Ray ends the whole process if a thread is inside it during `ray.shutdown()`, so this holds that off."""
    with ray._private.worker._connect_or_shutdown_lock:
        check()
        yield


class NodeActor:
    """One node's actor. Its methods block, and raise whatever Ray raises."""

    def __init__(self, node: NodeInfo, arguments: tuple[Any, ...], is_cut: threading.Event) -> None:
        self._is_cut = is_cut
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        with _connected():
            self._handle = _NodeActor.options(scheduling_strategy=there, max_concurrency=2).remote(*arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        with _connected():
            reference = getattr(self._handle, method).remote(*arguments)
            answer = reference.future()  # `ray.get` would wait inside Ray.
        while not futures.wait([answer], _POLL_SECONDS).done:
            check()
            if self._is_cut.is_set():
                raise ConnectionAbortedError("the channel was cut")
        return answer.result()

    def kill(self) -> None:
        with _connected():
            ray.kill(self._handle)


def unfitness(node: NodeInfo, failure: Exception | None) -> JidoError | None:
    """Why a node that is there cannot run workers, or `None` if it was merely lost as it started."""
    if isinstance(failure, JidoError):
        why, details = failure.message, failure.details
    elif isinstance(failure, RayTaskError | RuntimeEnvSetupError) or getattr(
        failure, "actor_init_failed", False
    ):
        last_line = str(failure).strip().rpartition("\n")[2]
        why, details = f"{last_line} (it needs the driver's version of jido_actors)", {}
    else:
        return None
    message = f"the Ray node at {node.address} cannot run workers: {why}"
    error = ConfigurationError(message, {**details, "ray_node": node.id, "address": node.address})
    error.__cause__ = failure
    return error


def _after_fork() -> None:
    global _is_inherited
    if ray.is_initialized():
        _is_inherited = True
        atexit.unregister(ray.shutdown)  # It would hang up the connection that the parent still uses.


os.register_at_fork(after_in_child=_after_fork)
