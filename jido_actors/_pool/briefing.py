"""What one worker has been told, so that nothing is sent to it twice."""

from __future__ import annotations

import marshal
import weakref
from collections.abc import Iterable
from typing import Any

from jido_actors._pool.job import Job
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Definition, Initializer


class Briefing:
    """A worker keeps a definition for as long as the host does. Its methods add buffers to write to `out`."""

    def __init__(self) -> None:
        self._ambient: Ambient | None = None
        self._known: dict[int, weakref.ref[Definition]] = {}
        self._dropped: list[int] = []

    def set_up(self, initializer: Initializer | None, ambient: Ambient, out: list[Any]) -> None:
        self._brief(ambient, initializer.needs if initializer else (), out)
        blobs: list[Any] = []
        out += frames.frame(
            frames.SET_UP,
            0,
            marshal.dumps(None if initializer is None else initializer.packed.to_field(blobs)),
            blobs,
        )

    def call(self, job: Job, number: int, expect_soon: bool, out: list[Any]) -> None:
        request = job.request
        if request.needs or request.ambient is not self._ambient:
            self._brief(request.ambient, request.needs, out)
        body = marshal.dumps((request.fields, request.size, job.deadline, job.run_limit))
        out += frames.frame(frames.CALL, number, body, request.blobs, expect_soon)

    def forget_dropped(self, out: list[Any]) -> None:
        if self._dropped:
            ids = [self._dropped.pop() for _ in range(len(self._dropped))]
            for definition_id in ids:
                del self._known[definition_id]
            out += frames.frame(frames.FORGET, 0, marshal.dumps(ids))

    def _brief(self, ambient: Ambient, needs: Iterable[Definition], out: list[Any]) -> None:
        if ambient is not self._ambient:
            out += frames.frame(frames.AMBIENT, 0, marshal.dumps(tuple(self._as_told(ambient))))
            self._ambient = ambient
        self._define(needs, out)

    def _as_told(self, ambient: Ambient) -> Ambient:
        return ambient

    def _define(self, needs: Iterable[Definition], out: list[Any]) -> None:
        # Each goes after its own needs, since a worker links them up as they arrive.
        known = self._known
        missing = [need for need in needs if need.id not in known]
        while missing:
            if earlier := [need for need in missing[-1].needs if need.id not in known]:
                missing += earlier
            elif (definition := missing.pop()).id not in known:
                known[definition.id] = weakref.ref(definition, _Note(self._dropped, definition.id))
                blobs: list[Any] = []
                body = definition.packed.to_field(blobs), [need.id for need in definition.needs]
                out += frames.frame(frames.DEFINE, definition.id, marshal.dumps(body), blobs)


class _Note:
    """Notes that a definition is gone. It runs on whichever thread dropped it."""

    __slots__ = ("_dropped", "_id")

    def __init__(self, dropped: list[int], definition_id: int) -> None:
        self._dropped = dropped
        self._id = definition_id

    def __call__(self, _: object) -> None:
        self._dropped.append(self._id)
