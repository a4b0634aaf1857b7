"""The supervisors that users make."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import IO, Any

from jido_actors._pool import options
from jido_actors._pool.base import BaseSupervisor
from jido_actors._pool.in_process import Threaded
from jido_actors._pool.job import Backend
from jido_actors._pool.output import Output
from jido_actors._pool.pool import Pool
from jido_actors._sandbox.policy import Sandbox
from jido_actors._wire.control import once_sandboxed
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
        memory_limit: int | None = None,
        max_message_size: int | None = None,
        grace: float = 0.0,
        stdout: IO[Any] | int | None = None,
        stderr: IO[Any] | int | None = None,
        sandbox: Sandbox | None = None,
    ) -> None:
        self._options = options.checked_options(
            max_workers,
            preload=preload,
            initializer=initializer,
            max_calls_per_worker=max_calls_per_worker,
            max_queued=max_queued,
            call_timeout=call_timeout,
            memory_limit=memory_limit,
            max_message_size=max_message_size,
            grace=grace,
            sandbox=sandbox,
        )
        self._require_support()
        try:
            self._output = Output(options.output("stdout", stdout), options.output("stderr", stderr))
        except OSError as failure:
            raise ConfigurationError(f"stdout or stderr cannot be used: {failure}") from failure
        weakref.finalize(self, self._output.close)
        super().__init__()

    def stop(self, drain: float | None = 0.0) -> None:
        super().stop(drain)
        self._output.close()

    def _require_support(self) -> None:
        options.require_support(self._options)

    def _make_backend(self) -> Backend:
        pool = Pool(self._options, self._output)
        weakref.finalize(self, pool.abandon).atexit = False
        return pool


class InProcessSupervisor(BaseSupervisor):
    """Runs trusted Actions on threads of the host. At a timeout it abandons one, since it cannot kill it."""

    def __init__(self) -> None:
        """It takes no options."""
        super().__init__()

    def _make_backend(self) -> Backend:
        return Threaded()


_default = Supervisor()  # It holds nothing until it is used.


def _stay_in_process() -> None:
    """A `run` inside a sandboxed Action runs in that Action's worker, which cannot supervise others."""
    BaseSupervisor._override = InProcessSupervisor()


once_sandboxed.append(_stay_in_process)


def chosen(supervisor: object) -> BaseSupervisor:
    """The supervisor that a `supervisor=` argument means."""
    if supervisor is None:
        return BaseSupervisor._override or _default
    if not isinstance(supervisor, BaseSupervisor):
        raise options.refusal("supervisor", supervisor, "a supervisor, such as jido.Supervisor()")
    return supervisor
