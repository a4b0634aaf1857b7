"""The supervisors that users make."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from typing import IO, Any

from jido_actors._supervisor import options
from jido_actors._supervisor.base import BaseSupervisor
from jido_actors._supervisor.in_process import Threaded
from jido_actors._supervisor.job import Backend
from jido_actors._supervisor.output import Output
from jido_actors._supervisor.pool import Pool
from jido_actors.errors import ConfigurationError


class Supervisor(BaseSupervisor):
    """Runs each Action in a worker process, which it can kill. A bad option raises `ConfigurationError`."""

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        preload: Iterable[str] = (),
        initializer: Callable[[], object] | None = None,
        max_calls_per_worker: int | None = None,
        max_queued: int | None = None,
        call_timeout: float | None = None,
        max_message_size: int | None = None,
        stdout: IO[Any] | int | None = None,
        stderr: IO[Any] | int | None = None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise options.refusal("initializer", initializer, "a function")
        self._options = options.Options(
            max_workers=_count("max_workers", max_workers, options.default_workers(os.cpu_count() or 1)),
            preload=options.module_names(preload),
            initializer=initializer,
            max_calls_per_worker=_count("max_calls_per_worker", max_calls_per_worker, 0) or None,
            max_queued=_count("max_queued", max_queued, 1_000_000, least=0),
            call_timeout=options.seconds("call_timeout", call_timeout),
            max_message_size=_count("max_message_size", max_message_size, 1 << 30, least=1024),
        )
        try:
            self._output = Output(options.output("stdout", stdout), options.output("stderr", stderr))
        except OSError as failure:
            raise ConfigurationError(f"stdout or stderr cannot be used: {failure}") from failure
        weakref.finalize(self, self._output.close)
        super().__init__()

    def stop(self, drain: float | None = 0.0) -> None:
        super().stop(drain)
        self._output.close()

    def _make_backend(self) -> Backend:
        pool = Pool(self._options, self._output)
        weakref.finalize(self, pool.abandon).atexit = False
        return pool


class InProcessSupervisor(BaseSupervisor):
    """Runs trusted Actions on threads of the host. At a timeout it abandons one, since it cannot kill it."""

    def _make_backend(self) -> Backend:
        return Threaded()


def _count(name: str, value: Any, default: int, least: int = 1) -> int:
    return default if value is None else options.count(name, value, least)


_default = Supervisor()  # It holds nothing until it is used.


def chosen(supervisor: object) -> BaseSupervisor:
    """The supervisor that a `supervisor=` argument means."""
    if supervisor is None:
        return BaseSupervisor._override or _default
    if not isinstance(supervisor, BaseSupervisor):
        raise options.refusal("supervisor", supervisor, "a supervisor, such as jido.Supervisor()")
    return supervisor
