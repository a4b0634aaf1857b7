"""Finds the nodes of a cluster, and matches waiting jobs with them."""

from __future__ import annotations

import dataclasses
import logging
import math
import sys
import threading

from jido_actors._action.results import Err, Outcome
from jido_actors._loop.threads import log_warning
from jido_actors._machine import Call
from jido_actors._pool.backend import Ended, JobListener, Request, Stats, stopped
from jido_actors._pool.job import Job
from jido_actors._pool.lives import Milestone
from jido_actors._pool.options import Options, default_workers
from jido_actors._pool.remote import RemoteBackend, packed_initializer
from jido_actors._process import deaths
from jido_actors._process.output import Output
from jido_actors.errors import JidoError
from jido_actors.integrations.ray import _session
from jido_actors.integrations.ray._channel import NodeSettings
from jido_actors.integrations.ray._printing import Printer, routes
from jido_actors.integrations.ray._remote_node import NODE_LOST, RemoteNode
from jido_actors.integrations.ray._residents import RayLife
from jido_actors.integrations.ray._session import NodeInfo

logger = logging.getLogger("jido_actors")

_SURVEY_SECONDS = 1.0
# How long the first node to be ready waits for the rest, so as not to get all the work.
_GATHER_SECONDS = 2.0
_RETRY_SECONDS = 30.0  # How soon a node that could not run our code is tried again.
_LAST_WORDS = 1.0
_TOTALS = ("completed", "crashed", "slow_starts", "failed_starts")

_inherited: list[Cluster] = []  # Dropping an actor's handle calls into Ray, which a fork must not do.


class Cluster(RemoteBackend):
    def __init__(self, options: Options, output: Output, nodes: list[NodeInfo], fits_workers: bool) -> None:
        """With `fits_workers`, each node's `max_workers` is the default for its own number of cores."""
        super().__init__(options, packed_initializer(options))
        self._fits_workers = fits_workers
        self._routes = routes(output)
        self._printer = Printer(output)
        self._nodes: dict[str, RemoteNode] = {}
        self._departing: list[RemoteNode] = []  # Gone, but their threads may not be.
        self._homeless: list[RayLife] = []  # Lives of actors that wait for a node.
        self._of_departed = Stats()
        self._unfit: dict[str, tuple[float, JidoError]] = {}  # When to try each again, and why it failed.
        self._obstacle: JidoError | None = None  # Why no node can be had.
        self._gathering_until: float | None = math.inf
        self._first_capacity = sum(map(self._capacity, nodes))
        self._is_closed = threading.Event()
        self._surveyor = threading.Thread(target=self._survey, name="jido-ray-surveyor", daemon=True)
        self._loop.call_soon(self._start)

    # On any thread.

    def prepare(self, request: Request, listener: JobListener) -> Job:
        _session.check()  # Nodes notice `ray.shutdown()` a moment later, and would report the call as lost.
        return super().prepare(request, listener)

    def outcomes(self, call: Call, ended: Ended) -> list[Outcome]:
        if ended.failure is not None and ended.failure.details.get("reason") == NODE_LOST:
            # Any input of a batch may have run. One that was left without an outcome would run again.
            assert isinstance(ended.job, Job)
            return [Err(ended.failure.with_details()) for _ in range(ended.job.parcel.size)]
        return super().outcomes(call, ended)

    def stats(self) -> Stats:
        nodes = list(self._nodes.values())
        return dataclasses.replace(
            _totals(self._of_departed, *(node.stats for node in nodes)),
            workers=sum(max(node.stats.workers, len(node.jobs)) for node in nodes),
            busy=sum(len(node.jobs) for node in nodes),
            queued=len(self.queue),
            starting=sum(node.stats.starting for node in nodes),
        )

    def close(self) -> None:
        closing = threading.Event()
        self.abandon()
        self._loop.call_soon(closing.set)
        closing.wait()
        for node in {*list(self._nodes.values()), *list(self._departing)}:
            node.wait_until_gone()
        for thread in (self._surveyor, self._printer.thread):
            if thread.is_alive():
                thread.join(_LAST_WORDS)
        self._lives.flush()

    def abandon(self) -> None:
        """Close without waiting."""
        if not self._is_closed.is_set():
            self._is_closed.set()
            self._loop.call_soon(self._close)

    def after_fork(self) -> None:
        _inherited.append(self)
        self._is_closed = threading.Event()
        self._is_closed.set()

    def _capacity(self, info: NodeInfo) -> int:
        fitting = max(default_workers(math.ceil(info.cpus)), self.options.min_workers)
        return fitting if self._fits_workers else self.options.max_workers

    def _survey(self) -> None:
        while not self._is_closed.is_set():
            try:
                self._loop.call_soon(self._on_survey, _session.nodes(), None)
            except JidoError as obstacle:
                self._loop.call_soon(self._on_survey, [], obstacle)
            except Exception as failure:  # The nodes that we have may still be in reach.
                logger.warning("cannot list the nodes of the Ray cluster: %s", failure)
            self._is_closed.wait(_SURVEY_SECONDS)

    # On the reactor.

    def house(self, life: RayLife) -> None:
        self._homeless.append(life)
        self._on_change()

    def on_room(self) -> None:
        if self._gathering_until == math.inf:
            self._gathering_until = self._loop.now() + _GATHER_SECONDS
            self._loop.call_at(self._gathering_until, self._on_change)
        self._on_change()

    def on_milestone(self, node: RemoteNode, milestone: Milestone) -> None:
        self._lives.announce(milestone, ray_node=node.info.id)

    def on_gone(self, node: RemoteNode, failure: Exception | None, lost_jobs: int) -> None:
        del self._nodes[node.info.id]
        self._of_departed = _totals(self._of_departed, node.stats, Stats(crashed=lost_jobs))
        self._departing = [*(old for old in self._departing if not old.channel.gone.is_set()), node]
        if not node.has_served and (error := _session.unfitness(node.info, failure)):
            self._unfit[node.info.id] = self._loop.now() + _RETRY_SECONDS, error
            log_warning("%s", error.message)
        self._finish_if_empty()
        self._on_change()

    def _free_places(self) -> int:
        nodes = self._nodes.values()
        return sum(node.capacity - len(node.jobs) for node in nodes) if nodes else self._first_capacity

    def _start(self) -> None:
        try:
            self._printer.thread.start()
            self._surveyor.start()
        except RuntimeError as failure:
            self._on_survey([], deaths.no_resources(failure))

    def _on_survey(self, nodes: list[NodeInfo], obstacle: JidoError | None) -> None:
        if self._is_closed.is_set():
            return
        now, alive = self._loop.now(), {info.id for info in nodes}
        self._unfit = {id: unfit for id, unfit in self._unfit.items() if id in alive and unfit[0] > now}
        self._obstacle = obstacle
        for info in nodes:
            if info.id not in self._nodes and info.id not in self._unfit:
                self._open(info)
        self._on_change()

    def _open(self, info: NodeInfo) -> None:
        # The queue and its limit are the driver's. Ray is given none of the user's code.
        changes = {"max_workers": self._capacity(info), "max_queued": sys.maxsize, "initializer": None}
        options = dataclasses.replace(self.options, **changes)  # type: ignore[arg-type]
        settings = NodeSettings(options, self.initializer, self._routes, self._printer)
        node = self._nodes[info.id] = RemoteNode(self._loop, self.queue, info, settings, self)
        node.open()

    def _why_no_node(self) -> JidoError | None:
        return self._obstacle or next((error for _, error in self._unfit.values()), None)

    def _house_all(self) -> None:
        """Each goes to the node that has the fewest actors for its cores."""
        lives, self._homeless = [life for life in self._homeless if not life.is_over], []
        heard = [] if self._is_gathering() else [node for node in self._nodes.values() if node.is_heard()]
        error = stopped() if self._is_closed.is_set() else None if self._nodes else self._why_no_node()
        for life in lives:
            if error is not None:
                life.end(error.with_details())
            elif heard:
                life.move_in(min(heard, key=lambda n: (len(n.residents.lives) + 1) / n.info.cpus).residents)
            else:
                self._homeless.append(life)

    def _balance(self) -> None:
        if self._homeless:
            self._house_all()
        if not self._nodes:
            if error := self._why_no_node():
                self.queue.fail_waiting(error)
        elif self.queue.waiting and not self._is_gathering():
            free = [node for node in self._nodes.values() if node.has_room()]
            while free and (job := self.queue.first()) is not None:
                node = min(free, key=RemoteNode.load)
                node.send(job)
                if not node.has_room():
                    free.remove(node)

    def _is_gathering(self) -> bool:
        until, nodes = self._gathering_until, self._nodes.values()
        if until is not None and (self._loop.now() >= until or all(node.has_served for node in nodes)):
            self._gathering_until = None
        return self._gathering_until is not None

    def _close(self) -> None:
        self.queue.close()
        self._house_all()
        for node in list(self._nodes.values()):
            node.close()
        self._finish_if_empty()

    def _kill_workers(self) -> None:
        for node in self._nodes.values():
            node.channel.cut()
            self._loop.call_soon(node.on_broken, None)

    def _finish_if_empty(self) -> None:
        if self._is_closed.is_set() and not self._nodes:
            self._printer.finish()


def _totals(*parts: Stats) -> Stats:
    return Stats(**{name: sum(getattr(part, name) for part in parts) for name in _TOTALS})
