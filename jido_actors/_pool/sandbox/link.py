"""The link to a sandboxed worker, which may send only so much, and is dead before its answer counts."""

from __future__ import annotations

import os

from jido_actors._pool.briefing import Briefing
from jido_actors._pool.guarded import ANSWERS, GuardedLink
from jido_actors._sandbox.policy import Sandbox
from jido_actors._wire import frames
from jido_actors._wire.ambient import Ambient
from jido_actors._wire.code import Initializer
from jido_actors._wire.frames import Frame, FrameError


class _Discreet(Briefing):
    """The host's environment never reaches the worker, not even its memory."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    def _as_told(self, ambient: Ambient) -> Ambient:
        environment = {os.fsencode(name): os.fsencode(text) for name, text in self._sandbox.env.items()}
        path = [os.path.normpath(os.path.join(ambient.directory, entry)) for entry in ambient.path]
        return ambient._replace(environment=environment, path=path)


class SandboxLink(GuardedLink):
    _received = 0
    _answer: Frame | None = None
    _has_exited = False

    def set_up(self, initializer: Initializer | None, ambient: Ambient) -> None:
        assert self._options.sandbox is not None
        self._briefing = _Discreet(self._options.sandbox)
        super().set_up(initializer, ambient)

    def _on_frame(self, frame: Frame) -> None:
        if self._answer is not None:
            return
        kind, number, _, payload, blobs = frame
        self._received += len(payload) + sum(len(blob.getvalue()) + frames.OVERHEAD for blob in blobs)
        if self._received > self._options.max_message_size:
            raise FrameError(f"its call sent more than max_message_size ({self._options.max_message_size})")
        if kind not in ANSWERS or self._is_unwinding or not self.shipment.due == number < self.shipment.end:
            self._received += frames.OVERHEAD * (kind != frames.READY)  # So that empty frames count too.
            super()._on_frame(frame)
            return
        self._answer = frame
        if self._has_exited:
            super()._on_frame(frame)
        else:
            self._destroy()

    def _on_exit(self, code: int | None, reason: str | None) -> None:
        self._has_exited = True
        if self._answer is not None:
            super()._on_frame(self._answer)
        super()._on_exit(code, reason)
