"""Who is blocked on whom. It lives on the reactor, where it hears of a reply before any later wait.

An actor's own wait for a reply is told to us as it begins, and a cycle of those is found at once. Three kinds
of wait are not told: an actor's for a call, its wait for another task, and one for a `ThreadingActor` by
pykka's own ref. While a cycle could pass through one, `unseen` is asked about them at short intervals.

An actor that is down waits too: for those that its tree must stop before it starts anybody.

Another process may have given up its wait, and word of that may be on its way. So before a cycle counts,
each such process in it gets a probe. Its echo comes after all that it had said before.

A process whose calls use refs of the host's actors cannot see the rest of a cycle. It tells the host which of
those calls it is waiting for, as if the waits were its own.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jido_actors._actors import failures, unseen
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.seats import Party, Waiter, task_waiter
from jido_actors._loop.reactor import reactor
from jido_actors.errors import ActorError

if TYPE_CHECKING:
    import asyncio

_INTERVAL = 0.025


@dataclass(eq=False, slots=True)
class Wait:
    waiter: Waiter
    future: ActorFuture[Any]
    target: Party
    on_cycle: Callable[[ActorError], object]  # It must settle the future.
    needs_review: bool  # The waiter is a call or a task, or the target has a thread here, or is the host's.
    tell_host: Callable[[bool], object] | None = None  # If the target is the host's.
    is_told: bool = False
    echoed: int = 0  # The number of the last probe that its process has echoed.
    is_suspect: bool = False  # It seems to close a cycle, and the probes are out.

    def holds(self) -> bool:
        return self.future.needs_turn and not self.future.is_settled


class _Halt(NamedTuple):
    """The wait of the actor `down` for the end of `target`."""

    down: Party
    target: Party
    is_suspect: bool = False

    def holds(self) -> bool:
        return True


Edge = Wait | unseen.PykkaWait | _Halt
Edges = Callable[[Party], Iterable[Edge]]


class _Inquiry(NamedTuple):
    number: int  # That of its probes.
    waits: list[Wait]
    then: Callable[[bool], object]  # Told whether all of them still go on.


class WaitGraph:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._by_waiter: dict[str, dict[ActorFuture[Any], Wait]] = {}  # By its urn.
        self._to_review: dict[Wait, None] = {}
        self._is_review_due = False
        self._inquiries: dict[int, _Inquiry] = {}
        self._numbers = itertools.count(1)
        # By the urn of each actor that is between lives: who must stop before its next.
        self.down: dict[str, Callable[[], list[Party]]] = {}

    def begin(self, wait: Wait) -> None:
        self.end(wait.waiter.party, wait.future)
        if not wait.holds():
            return
        self._by_waiter.setdefault(wait.waiter.party.urn, {})[wait.future] = wait
        if wait.needs_review:
            self._to_review[wait] = None
            self._review_later()
        self._look_for_cycle(wait, self._known, wait.waiter.party)

    def on_tree_change(self) -> None:
        """It may have closed a cycle through an actor that is down."""
        if self.down:
            begun = [wait for own in self._by_waiter.values() for wait in own.values()]
            for wait in begun:
                if wait.target.urn in self.down:
                    self._look_for_cycle(wait, self._known, wait.waiter.party)

    def end(self, waiter: Party, future: ActorFuture[Any]) -> None:
        own = self._by_waiter.get(waiter.urn, {})
        if (wait := own.pop(future, None)) is None:
            return
        self._to_review.pop(wait, None)
        if not own:
            del self._by_waiter[waiter.urn]
        if wait.tell_host is not None and wait.is_told:
            wait.tell_host(False)
        self._conclude()

    def forget(self, waiter: Party) -> None:
        """That life of it is over."""
        for wait in self._told(waiter):
            self.end(waiter, wait.future)

    def on_echo(self, waiter: Party, future: ActorFuture[Any], number: int) -> None:
        if (wait := self._find(waiter, future)) is not None:
            wait.echoed = max(wait.echoed, number)
            self._conclude()

    def on_probe(self, echo: Callable[[], object]) -> None:
        """From the host. What it has been told of our waits is put right first."""

        def then(is_current: bool) -> None:
            if is_current:
                self._review()
                echo()
            else:
                self.on_probe(echo)

        self._inquire([wait for wait in self._to_review if wait.is_told], then)

    def _find(self, waiter: Party, future: ActorFuture[Any]) -> Wait | None:
        return self._by_waiter.get(waiter.urn, {}).get(future)

    def _goes_on(self, wait: Wait) -> bool:
        return self._find(wait.waiter.party, wait.future) is wait

    def _told(self, waiter: Party) -> list[Wait]:
        return list(self._by_waiter.get(waiter.urn, {}).values())

    def _known(self, waiter: Party) -> list[Edge]:
        halting = self.down.get(waiter.urn, list)()
        return [*self._told(waiter), *(_Halt(waiter, each) for each in halting)]

    def _look_for_cycle(self, wait: Wait, edges: Edges, waiter: Party) -> None:
        if wait.tell_host is not None or wait.is_suspect or not self._goes_on(wait):
            return
        cycles = (path for path in _paths(wait, edges) if path[-1].target.urn == waiter.urn)
        # One wait raises for each cycle, so that the others can end well.
        path = next((each for each in cycles if not any(edge.is_suspect for edge in each)), None)
        # A thread may have moved on while the rest of the path was being found.
        if path is not None and all(edge.holds() for edge in path):
            wait.is_suspect = True
            told = [edge for edge in path if isinstance(edge, Wait)]
            self._inquire(told, functools.partial(self._judge, wait, _error_of(waiter, path)))

    def _judge(self, wait: Wait, error: ActorError, is_cycle: bool) -> None:
        wait.is_suspect = False
        if is_cycle:
            self.end(wait.waiter.party, wait.future)
            wait.on_cycle(error)
        else:  # It may be in another.
            self._look_for_cycle(wait, self._known, wait.waiter.party)

    def _inquire(self, waits: list[Wait], then: Callable[[bool], object]) -> None:
        number = next(self._numbers)
        self._inquiries[number] = _Inquiry(number, waits, then)
        for wait in waits:
            if wait.waiter.probe is not None:
                wait.waiter.probe(number)
        self._conclude()

    def _conclude(self) -> None:
        for number, waits, then in list(self._inquiries.values()):
            all_go_on = all(map(self._goes_on, waits))
            is_heard = all(wait.waiter.probe is None or wait.echoed >= number for wait in waits)
            if (is_heard or not all_go_on) and number in self._inquiries:  # A `then` may have ended it.
                del self._inquiries[number]
                then(all_go_on)

    def _review_later(self) -> None:
        if self._to_review and not self._is_review_due:
            self._is_review_due = True
            reactor.call_at(reactor.now() + _INTERVAL, self._on_review_due)

    def _on_review_due(self) -> None:
        self._is_review_due = False
        self._review_later()
        self._review()

    def _review(self) -> None:
        sight = unseen.Sight()
        behind = {wait: sight.actor_behind(wait.waiter) for wait in self._to_review}
        of_calls: dict[str, list[Wait]] = {}
        for wait, actor in behind.items():
            if actor is not None and actor != wait.waiter.party:
                of_calls.setdefault(actor.urn, []).append(wait)

        def edges(party: Party) -> list[Edge]:
            calls = [wait for wait in of_calls.get(party.urn, ()) if wait in self._to_review]
            return [*self._known(party), *calls, *sight.pykka_waits(party)]

        for wait, actor in reversed(behind.items()):  # The last to begin is the one that closed it.
            if actor is not None:
                self._look_for_cycle(wait, edges, actor)
        if (own := sight.own()) is not None:
            holding = {path[-1] for first in edges(own) for path in _paths(first, edges)}
            for wait in self._to_review:
                if wait.tell_host is not None and wait.is_told != (wait in holding) and wait.holds():
                    wait.is_told = not wait.is_told
                    wait.tell_host(wait.is_told)


def _error_of(waiter: Party, cycle: list[Edge]) -> ActorError:
    if (halt := next((edge for edge in cycle if isinstance(edge, _Halt)), None)) is not None:
        return failures.held_down(halt.down.name, halt.target.name)
    return failures.deadlock([waiter.name, *(edge.target.name for edge in cycle[:-1])])


def _paths(first: Edge, edges: Edges) -> Iterator[list[Edge]]:
    """One that ends in each wait which can be reached."""
    paths, seen = [[first]], set()
    while paths:
        yield (path := paths.pop())
        if (party := path[-1].target).urn not in seen:
            seen.add(party.urn)
            paths += [[*path, edge] for edge in edges(party) if edge.holds()]


waits = WaitGraph()


@contextlib.contextmanager
def noting_task(
    begin_wait: Callable[[Waiter, ActorFuture[Any]], object],
    future: ActorFuture[Any],
    woken: asyncio.Future[None],
) -> Iterator[None]:
    """For a task that an actor may be waiting for, as in `gather`. A quick reply is never noted."""
    waiter, is_noted = task_waiter(woken), False

    def note() -> None:
        nonlocal is_noted
        reactor.start()
        is_noted = True
        reactor.call_soon(begin_wait, waiter, future)

    timer = woken.get_loop().call_later(_INTERVAL, note)
    try:
        yield
    finally:
        timer.cancel()
        if is_noted:
            reactor.call_soon(waits.end, waiter.party, future)
