"""Processes for actors. One is forked ahead of its need, since that is most of what a start takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jido_actors._loop.reactor import Alarm
from jido_actors._pool.fleet import Fleet
from jido_actors._pool.shipment import Shipment
from jido_actors._pool.worker import Workplace
from jido_actors._process.deaths import Death
from jido_actors._process.output import Output
from jido_actors._process.process import Process
from jido_actors._process.spawner import ChildProcess
from jido_actors._process.states import IDLE, STARTING
from jido_actors._wire import control, frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Initializer
from jido_actors._wire.frames import Frame
from jido_actors.errors import JidoError


class Blank(NamedTuple):
    """A process that has been sent its set-up, and no call. It is starting, or idle."""

    child: ChildProcess
    process: Process
    shipment: Shipment
    output: object  # Where it prints, as `Output.identity` gave it.


class Standby:
    """It lives on the reactor, and is the `ProcessListener` of the process that it keeps.

    It keeps none for a program that starts just one actor, and none where there is an initializer, which may
    take much memory or have effects. It lets one go after the `idle_timeout` of a worker.
    """

    def __init__(
        self, shared: Workplace, fleet: Fleet, initializer: Initializer | None, output: Output
    ) -> None:
        self._shared, self._fleet, self._initializer, self._output = shared, fleet, initializer, output
        self._has_given = False
        self._kept: Blank | None = None
        self._expiry: Alarm | None = None

    def take(self, ambient: Ambient) -> Blank:
        """Give it a listener at once. Raises `OSError` or `JidoError`."""
        blank = self._take_kept() or self._spawn(ambient)
        if self._has_given and self._initializer is None:
            self._shared.loop.call_soon(self._replenish, ambient)
        self._has_given = True
        return blank

    def let_go(self) -> None:
        if (kept := self._forget()) is not None:
            kept.process.listener = _Unheard()
            kept.process.kill()

    def _take_kept(self) -> Blank | None:
        kept = self._kept
        if kept is None:
            return None
        is_alive = kept.process.state in (STARTING, IDLE) and not kept.child.has_ended()
        if not is_alive or kept.output != self._output.identity():
            self.let_go()
            return None
        self._tell_template(kept, is_busy=True)
        return self._forget()

    def _spawn(self, ambient: Ambient) -> Blank:
        child, process, output = self._fleet.spawn()
        shipment = Shipment(process.connection, self._shared.options)
        process.send(shipment.set_up(self._initializer, ambient))
        return Blank(child, process, shipment, output)

    def _replenish(self, ambient: Ambient) -> None:
        if self._kept is not None or not self._fleet.has_template:
            return
        try:
            self._kept = self._spawn(ambient)
        except (OSError, JidoError):  # The next actor tries for itself, and can say why it failed.
            return
        self._kept.process.listener = self
        if seconds := self._shared.options.idle_timeout:
            self._expiry = self._shared.loop.call_at(self._shared.loop.now() + seconds, self.let_go)

    def _forget(self) -> Blank | None:
        if self._expiry is not None:
            self._expiry.cancel()
        kept, self._kept = self._kept, None
        return kept

    def _tell_template(self, kept: Blank, is_busy: bool) -> None:
        if self._shared.options.memory_limit:  # It measures a busy process often.
            kept.child.spawner.tell([control.BUSY, kept.child.id, is_busy])

    # As a `ProcessListener`.

    def on_ready(self) -> None:
        assert self._kept is not None
        self._tell_template(self._kept, is_busy=False)

    def on_frames(self, received: Sequence[Frame]) -> None:
        """A thread of a preloaded module may log."""
        assert self._kept is not None
        for frame in received:
            if frame.kind == frames.LOG:
                repay = self._kept.process.credits.charge(frame.kind, len(frame.payload))
                self._shared.relay_log(frame.payload, repay, None)

    def on_death(self, death: Death) -> None:
        self._forget()

    def on_slow_start(self) -> None:
        pass

    def on_exit_while_lent(self) -> None:
        pass


class _Unheard:
    """The listener of a process that has been let go."""

    def _ignore(self, *_: object) -> None:
        pass

    on_ready = on_frames = on_death = on_slow_start = on_exit_while_lent = _ignore
