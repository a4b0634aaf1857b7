"""Actors in processes of this machine. Each is forked from its supervisor's template, as a worker is."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections import deque
from collections.abc import Callable, Sequence

from jido_actors._actors import birth, failures, framing, messages
from jido_actors._actors.lending import Loan, Settle
from jido_actors._actors.mailbox import Letter
from jido_actors._actors.place import FIRST_LETTER, Blueprint, Launch, Life, LifeListener, new_place
from jido_actors._actors.replies import Rule
from jido_actors._loop.reactor import Alarm, reactor
from jido_actors._machine import Call
from jido_actors._platform import procfs
from jido_actors._pool.backend import Request
from jido_actors._pool.job import Parcel
from jido_actors._pool.pool import Pool
from jido_actors._pool.remote import RemoteBackend
from jido_actors._process import deaths
from jido_actors._process.connection import MOST_TICKETS
from jido_actors._process.deaths import Death
from jido_actors._process.process import Process
from jido_actors._process.states import BUSY, LENT, STARTING
from jido_actors._wire import control, frames, uplink
from jido_actors._wire.code import Packed
from jido_actors._wire.frames import Buffer, Frame, FrameError
from jido_actors._wire.secret import for_sandbox
from jido_actors.errors import JidoError
from jido_actors.telemetry._tracker import Trace

_MOST_STARTING = 32  # The control socket holds only so many requests, and workers need some of those.
_REST = 0.05  # How long an actor is idle before the template is told. So a run of messages tells it once.


NewGateway = Callable[[Callable[[list[Buffer]], object]], uplink.Gateway]  # Given what writes to the process.


class PackingPlace:
    """What a `Place` does if its actors are processes, on whichever machine."""

    has_threads = False

    def __init__(self, backend: RemoteBackend) -> None:
        self._backend, options = backend, backend.options
        self.is_sandbox = options.sandbox is not None
        self.rule = Rule("refuse" if self.is_sandbox else "tuple", options.pickles_results)
        self.start_timeout = options.start_timeout
        self.pack: Callable[[messages.Message], Packed] = (
            for_sandbox(messages.pack) if self.is_sandbox else messages.pack
        )

    def parcel_of(self, blueprint: Blueprint) -> Parcel:
        name, cls, *rest = blueprint
        call = Call(birth.Birth(name, cls), dict(zip(Blueprint._fields[2:], rest, strict=True)), {})
        request = Request(
            call, Trace("", "", None), None, contextvars.Context(), self._backend.new_packer(False)
        )
        return dataclasses.replace(self._backend.prepare(request, bool).parcel, limit=None)


class ProcessPlace(PackingPlace):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self.pool = pool
        # The reactor's own.
        self._starting: set[_ProcessLife] = set()
        self._waiting: deque[_ProcessLife] = deque()

    def prepare(self, blueprint: Blueprint) -> Launch:
        parcel, concurrency = self.parcel_of(blueprint), blueprint.concurrency
        return lambda listener, tenure: self.launch(
            parcel, concurrency, listener, lambda send: uplink.gateways[0](send, self.is_sandbox, tenure)
        )

    def launch(self, parcel: Parcel, concurrency: int, listener: LifeListener, gateway: NewGateway) -> Life:
        return _ProcessLife(self, parcel, concurrency, listener, gateway)

    def queue(self, life: _ProcessLife) -> None:
        self._waiting.append(life)
        self.move_on(None)

    def move_on(self, past: _ProcessLife | None) -> None:
        """That one is no longer starting."""
        self._starting.discard(past)
        while self._waiting and len(self._starting) < _MOST_STARTING:
            if (life := self._waiting.popleft()).spawn():
                self._starting.add(life)


new_place.register(Pool, ProcessPlace)


class _ProcessLife:
    """A `Life` to its cell, and a `ProcessListener` to its process."""

    _process: Process

    def __init__(
        self,
        place: ProcessPlace,
        parcel: Parcel,
        concurrency: int,
        listener: LifeListener,
        gateway: NewGateway,
    ) -> None:
        self._place, self._parcel, self._listener = place, parcel, listener
        self._options = options = place.pool.options
        # A sandbox cannot be trusted with the tickets' pipe, which holds only so many. An actor that has
        # none gets a letter only when it is free for it, and the letter counts as begun from then on.
        self._has_tickets = options.sandbox is None and concurrency <= MOST_TICKETS
        self._hint = 0 if self._has_tickets else framing.NO_TICKET
        self.window = MOST_TICKETS if self._has_tickets else concurrency
        self._gateway = gateway(self._write)
        self._is_spawned = self._is_cancelled = False
        self._early: list[Frame] | None = []  # What comes before the template has told us its id.
        self._held: list[Buffer] = []  # Replies to its requests, until a loan has ended.
        self._last: Frame | None = None  # The answer to the call that is this life.
        self._is_metered = True  # What the template believes.
        self._rest_alarm: Alarm | None = None
        self._idle_since: float | None = None
        place.queue(self)

    def spawn(self) -> bool:
        """Returns whether it now has a process that is starting."""
        if self._is_cancelled:
            return False
        try:
            self._child, self._process, shipment, _ = self._place.pool.spawn(self._parcel.ambient)
        except (OSError, JidoError) as failure:
            self._cancel(failure if isinstance(failure, JidoError) else deaths.no_resources(failure))
            return False
        self._is_spawned, self._process.listener = True, self
        shipment.send([self._parcel], 1, False)
        self._process.update_watch()
        if self._process.state is STARTING:
            return True
        self._process.begin_work()  # It was forked ahead, and has greeted already.
        self._early = None
        return False

    # As a `Life`.

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._is_spawned else None

    def send(self, letters: Sequence[Letter]) -> None:
        parts: list[Buffer] = []
        for letter in letters:
            parts += framing.frame_of(letter, self._hint)
        if self._has_tickets:
            self._process.connection.issue_tickets(letters[0].number, len(letters))
        self._process.send(parts)
        self._be_busy()

    def take_back(self) -> int:
        return self._process.connection.take_tickets() if self._has_tickets and self._is_spawned else 0

    def poll(self) -> None:
        if self._is_spawned:
            self._process.poll()

    def rest(self) -> None:
        if self._options.memory_limit and self._is_metered and self._idle_since is None:
            self._idle_since = reactor.now()
            if self._rest_alarm is None:
                self._review_rest()

    def lend(self, number: int, settle: Settle, on_spent: Callable[[], object]) -> Loan | None:
        process = self._process
        if process.state is not BUSY or not process.connection.is_between_frames:
            return None
        try:
            loan = Loan(
                process.connection, number, self._hint, self._options.max_message_size, settle, on_spent
            )
        except OSError:  # There are no descriptors to spare.
            return None
        process.finish_work()
        process.lend()
        self._be_busy()
        return loan

    def end_loan(self) -> None:
        self._process.end_loan()
        self._process.begin_work()
        held, self._held = self._held, []
        self._write(held)
        self._process.catch_up()

    def kill(self, wants_stack: bool) -> None:
        if not self._is_spawned:
            self._cancel(failures.killed(self._parcel.name))
        elif self._process.state is BUSY:
            self._process.stop(wants_stack)
        elif self._process.state is STARTING:
            self._process.kill()

    def memory(self) -> int | None:
        pid = self.pid
        return None if pid is None else procfs.memory_of_family(pid)

    # As a `ProcessListener`.

    def on_slow_start(self) -> None:
        pass

    def on_ready(self) -> None:
        self._process.begin_work()
        self._place.move_on(self)
        early, self._early = self._early, None
        self._process.catch_up(early or ())

    def on_exit_while_lent(self) -> None:
        self._listener.recall()

    def on_frames(self, received: Sequence[Frame]) -> None:
        credits = self._process.credits
        for frame in received:
            kind = frame.kind
            if self._place.is_sandbox and kind in (frames.LOG, frames.PROGRESS) and credits.is_overdrawn:
                raise FrameError("it sent logs or progress without waiting for the host")
            if kind == frames.LOG:
                self._place.pool.relay_log(frame.payload, credits.charge(kind, len(frame.payload)), None)
            elif self._last is not None or kind in (frames.DOOMED, frames.RETIRING):
                continue
            elif self._early is not None:
                self._early.append(frame)
            elif kind == frames.REQUEST:
                self._gateway.on_request(frame)
            elif kind in frames.ANSWERS and frame.number < FIRST_LETTER:
                self._on_last(frame)
            elif kind == frames.READY:
                raise FrameError("it greeted twice")
            else:
                is_progress = kind == frames.PROGRESS
                self._listener.on_frame(
                    frame, credits.charge(kind, len(frame.payload)) if is_progress else bool
                )
        if self._process.state is BUSY:
            self._listener.on_lull()

    def on_death(self, death: Death) -> None:
        self._gateway.close()
        with contextlib.suppress(FrameError):  # It has started and died before we had its id.
            early, self._early = self._early, None
            self.on_frames(early or ())
        self._place.move_on(self)
        if self._rest_alarm is not None:
            self._rest_alarm.cancel()
        if death.start_failure is not None and self._was_set_up(death.start_failure):
            death = death._replace(start_failure=None)
        if death.start_failure is not None:
            self._place.pool.give_up(self._child.spawner)  # The next try imports `preload` afresh.
        self._listener.on_exit()
        if self._last is None or death.start_failure is not None:  # It may have answered with that, too.
            death = death._replace(stack=death.stack.replace("the Action", "the actor", 1))
            self._listener.on_end(death.start_failure or death.as_error(self._parcel.name), False)
        elif self._last.kind == frames.FAILURE:
            self._listener.on_end(self._last, True)
        else:
            self._listener.on_end(None, False)

    def _was_set_up(self, failure: JidoError) -> bool:
        """It may have begun its life and died, all before we had read its greeting."""
        return "pid" in failure.details and not self._process.connection.take_tickets()

    def _on_last(self, frame: Frame) -> None:
        self._last = frame
        if frame.kind != frames.FAILURE and self._process.state is BUSY:
            self._process.finish_work()
            self._process.retire()
        else:
            self._process.kill()

    def _cancel(self, error: JidoError) -> None:
        """It never had a process."""

        def end() -> None:
            self._gateway.close()
            self._listener.on_exit()
            self._listener.on_end(error, False)

        if not self._is_cancelled:
            self._is_cancelled = True
            reactor.call_soon(end)

    def _write(self, parts: list[Buffer]) -> None:
        if self._process.state is LENT:
            self._held += parts
            self._listener.recall()
        elif self._place.is_sandbox:
            self._process.send_reply(parts, self._options.max_message_size)
        else:
            self._process.send(parts)

    # `memory_limit`: the template measures a busy process often, and an idle one only if it stirs.

    def _be_busy(self) -> None:
        self._idle_since = None
        if not self._is_metered:
            self._tell_template(is_busy=True)

    def _review_rest(self) -> None:
        self._rest_alarm = None
        if self._idle_since is None:
            return
        if reactor.now() >= self._idle_since + _REST:
            self._tell_template(is_busy=False)
        else:
            self._rest_alarm = reactor.call_at(self._idle_since + _REST, self._review_rest)

    def _tell_template(self, is_busy: bool) -> None:
        self._is_metered = is_busy
        self._child.spawner.tell([control.BUSY, self._child.id, is_busy])
