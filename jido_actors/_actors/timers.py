"""The timers that send to one actor. They live on the reactor."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

from jido_actors._actors.mailbox import Letter
from jido_actors._actors.post import PostOffice
from jido_actors._actors.quota import Release
from jido_actors._actors.tenure import Tenure, Then
from jido_actors._loop.reactor import Alarm, Loop


@dataclass(slots=True, eq=False)
class _Timer:
    id: str
    payload: Any
    period: float | None
    owner: Tenure | None
    release: Release | None
    alarm: Alarm | None = None
    tick: Letter | None = None  # The last one, until it has been handled.


class Timers:
    def __init__(self, loop: Loop, post: PostOffice) -> None:
        self._loop, self._post = loop, post
        self._timers: dict[str, _Timer] = {}

    def start(
        self,
        id: str,
        payload: Any,
        seconds: float,
        repeats: bool,
        owner: Tenure | None,
        release: Release | None,
    ) -> None:
        if id in self._timers:  # Only a sandbox would use an id twice.
            self._forget(self._timers[id])
        timer = self._timers[id] = _Timer(id, payload, seconds if repeats else None, owner, release)
        self._set(timer, self._loop.now() + seconds)
        if owner is not None:
            owner.adopt(timer, functools.partial(self._end_with_owner, id))

    def cancel(self, id: str) -> None:
        if (timer := self._timers.get(id)) is not None:
            if timer.tick is not None and self._post.withdraw(timer.tick):
                timer.tick = None
            self._forget(timer)

    def cancel_all(self) -> None:
        self._post.take_back()  # Once, and not for each tick.
        for id in list(self._timers):
            self.cancel(id)

    def _end_with_owner(self, id: str, _: float | None, then: Then) -> None:
        self._post.at_home(functools.partial(self.cancel, id))
        then()

    def _set(self, timer: _Timer, when: float) -> None:
        timer.alarm = self._loop.call_at(when, functools.partial(self._ring, timer, when))

    def _ring(self, timer: _Timer, due: float) -> None:
        if timer.tick is None:
            timer.tick = tick = Letter(timer.payload)
            tick.is_tick, tick.on_end = True, functools.partial(self._on_handled, timer)
            self._post.put(tick)
        if timer.period is not None:  # It keeps its beat, and skips those that it has missed.
            missed = max(math.floor((self._loop.now() - due) / timer.period), 0)
            self._set(timer, due + timer.period * (missed + 1))

    def _on_handled(self, timer: _Timer, _: object) -> None:
        timer.tick = None
        if timer.period is None or self._timers.get(timer.id) is not timer:
            self._forget(timer)

    def _forget(self, timer: _Timer) -> None:
        if self._timers.get(timer.id) is timer:
            del self._timers[timer.id]
        if timer.release is not None and timer.tick is None:
            timer.release()
        if timer.alarm is not None:
            timer.alarm.cancel()
        if timer.owner is not None:
            timer.owner.forget(timer)
