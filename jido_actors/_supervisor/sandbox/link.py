"""The link to a sandboxed worker, which may send only so much, and is dead before its answer counts."""

from __future__ import annotations

from jido_actors._supervisor.guarded import ANSWERS, GuardedLink
from jido_actors._wire import frames
from jido_actors._wire.frames import Frame, FrameError


class SandboxLink(GuardedLink):
    _received = 0
    _answer: Frame | None = None
    _has_exited = False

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
