"""What has been sent to one worker, and how far it has got. It goes with the connection when that is lent."""

from __future__ import annotations

import marshal
import math
import os
from collections.abc import Sequence

from jido_actors._platform.rights import Rights, current_rights
from jido_actors._pool.job import Parcel
from jido_actors._pool.options import Options
from jido_actors._process.connection import Connection
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Definition, Initializer
from jido_actors._wire.frames import Buffer
from jido_actors._wire.inventory import Inventory


class Shipment:
    """Each input has a number: see the tickets in `Connection`."""

    def __init__(self, connection: Connection, options: Options) -> None:
        self._options = options
        self._connection = connection
        self._inventory = Inventory()
        # What the worker has been told.
        self._ambient: Ambient | None = None
        self._rights: Rights | None = None
        self._unused = 1  # No number is used twice, so the worker can tell what was taken back.
        self.due = 1  # The number whose answer comes next.
        self.end = 1  # One past the last number that the worker has taken or may still take.
        self.calls_left: float = options.max_calls_per_worker or math.inf
        self.completed = 0
        self.last_order = 0  # That of the latest job which it may have started. It gets no earlier one.

    def set_up(self, initializer: Initializer | None, ambient: Ambient) -> list[Buffer]:
        out: list[Buffer] = []
        blobs: list[Buffer] = []
        self._follow_rights()
        self._prepare(ambient, initializer.needs if initializer else (), out)
        field = None if initializer is None else initializer.packed.to_field(blobs)
        return out + frames.frame(frames.SET_UP, 0, marshal.dumps(field), blobs)

    def send(self, parcels: Sequence[Parcel], size: int, expect_soon: bool) -> None:
        """Write the calls and their tickets. `size` inputs of each are to run: a batch travels alone."""
        if len(parcels) == 1 and self.offer(parcels[0], size, expect_soon):
            self.issue_tickets()
        else:
            self.due = self.end = self._unused
            self.add(parcels, size, frames.EXPECT_SOON * expect_soon)

    def add(self, parcels: Sequence[Parcel], size: int = 1, hint: int = 0) -> None:
        """Behind those that the worker has. See `is_unbroken`."""
        self._follow_rights()
        parts = self._number(parcels, size, hint)
        self.issue_tickets()
        self._connection.send(parts)

    @property
    def is_unbroken(self) -> bool:
        """Whether nothing has been taken back since the worker was last idle."""
        return self.end == self._unused

    def offer(self, parcel: Parcel, size: int, expect_soon: bool) -> bool:
        """Write a call ahead of its tickets, and say whether those may follow. With none, it never starts.

        Reading the host's umask takes a while, which the worker spends on waking up. Only a lone call can go
        this way, since the worker takes a further frame for the sign that no ticket will come.
        """
        hint = frames.TICKET_FOLLOWS + frames.EXPECT_SOON * expect_soon
        self.due = self.end = self._unused
        self._connection.send(self._number((parcel,), size, hint))
        return not self._follow_rights()

    def _number(self, parcels: Sequence[Parcel], size: int, hint: int) -> list[Buffer]:
        out: list[Buffer] = []
        if self._inventory.dropped:
            out += frames.frame(frames.FORGET, 0, marshal.dumps(self._inventory.take_dropped()))
        number = self._unused
        for parcel in parcels:
            if parcel.needs or parcel.ambient is not self._ambient:
                self._prepare(parcel.ambient, parcel.needs, out)
            body = marshal.dumps((parcel.message, size, parcel.deadline, parcel.limit))  # A `CallBody`.
            out += frames.frame(frames.CALL, number, body, parcel.blobs, hint)
            number += size
        self._unused = number
        return out

    def issue_tickets(self) -> None:
        """Let the inputs that were last numbered start."""
        first, self.end = self.end, self._unused
        self._connection.issue_tickets(first, self.end - first)

    def _follow_rights(self) -> bool:
        """Returns whether the host's user or umask has changed. The next frames then tell the worker."""
        rights = current_rights()
        if rights == self._rights:
            return False
        self._rights, self._ambient = rights, None
        return True

    def count_answer(self) -> None:
        self.due += 1
        self.calls_left -= 1
        self.completed += 1

    def take_back(self) -> None:
        """Stop any further input from starting."""
        self.end -= self._connection.take_tickets()

    def assume_started(self) -> None:
        """After Ctrl-C, when nobody knows what was sent: count one input as running."""
        self._connection.take_tickets()
        self.end = self.due + 1

    def _prepare(self, ambient: Ambient, needs: Sequence[Definition], out: list[Buffer]) -> None:
        if ambient is not self._ambient:
            assert self._rights is not None
            told = ambient._replace(credentials=self._rights[0], umask=self._rights[1])
            told = _as_workers_see_it(told, self._options)
            out += frames.frame(frames.AMBIENT, 0, marshal.dumps(tuple(told)))
            self._ambient = ambient
        for definition in self._inventory.add(needs):
            blobs: list[Buffer] = []
            body = definition.packed.to_field(blobs), [need.id for need in definition.needs]
            out += frames.frame(frames.DEFINE, definition.id, marshal.dumps(body), blobs)


def _as_workers_see_it(ambient: Ambient, options: Options) -> Ambient:
    ambient = ambient._replace(environment=options.environment(ambient.environment))
    if options.sandbox is None:
        return ambient
    path = [os.path.normpath(os.path.join(ambient.directory, entry)) for entry in ambient.path]
    return ambient._replace(path=path)
