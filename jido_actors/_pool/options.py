"""Options, and the checks on their values."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jido_actors._platform import gaps
from jido_actors._sandbox import policy
from jido_actors._sandbox.policy import Sandbox, variables
from jido_actors._wire.control import SandboxSettings, Settings
from jido_actors.errors import ConfigurationError


@dataclass(frozen=True)
class Options:
    """A process supervisor's options, checked, with the defaults filled in."""

    max_workers: int
    preload: list[str]
    initializer: Callable[[], object] | None
    max_calls_per_worker: int | None
    max_queued: int
    call_timeout: float | None
    default_timeout: float | None  # For a call that has no limit of any other kind.
    max_message_size: int
    memory_limit: int | None
    grace: float
    sandbox: Sandbox | None
    start_timeout: float | None
    pickles_results: bool
    name: str
    min_workers: int
    idle_timeout: float | None
    env: Mapping[str, str] = field(repr=False)

    def environment(self, hosts: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """That of a worker. Nothing of the host's reaches a sandbox, not even its memory."""
        inherited, own = (hosts, self.env) if self.sandbox is None else ({}, {**self.sandbox.env, **self.env})
        return {**inherited, **{os.fsencode(name): os.fsencode(text) for name, text in own.items()}}

    def for_template(self, directory: str) -> Settings:
        """`directory` is the host's, which a sandbox keeps closed."""
        walls: SandboxSettings | None = None
        if (sandbox := self.sandbox) is not None:
            read, write = list(sandbox.read), list(sandbox.write)
            walls = {
                "read": read,
                "write": write,
                "network": sandbox.network,
                "private": directory,
                "disk_limit": policy.DISK_LIMIT,
            }
        limits = self.max_message_size, self.memory_limit, self.grace
        is_single_use = self.max_calls_per_worker == 1
        return Settings(
            self.name, self.preload, *limits, is_single_use, walls, self.pickles_results, self.max_workers
        )


def checked_options(
    max_workers: int | None,
    *,
    preload: Iterable[str],
    initializer: Callable[[], object] | None,
    max_calls_per_worker: int | None,
    max_queued: int | None,
    call_timeout: float | None,
    memory_limit: int | None,
    max_message_size: int | None,
    grace: float,
    sandbox: Sandbox | None,
    start_timeout: float | None,
    name: str,
    min_workers: int,
    idle_timeout: float | None,
    env: Mapping[str, str] | None,
    results: str,
) -> Options:
    """Raises `ConfigurationError`. Whether this machine can enforce them is for `require_support` to say."""
    if initializer is not None and not callable(initializer):
        raise refusal("initializer", initializer, "a function")
    if sandbox is not None and not isinstance(sandbox, Sandbox):
        raise refusal("sandbox", sandbox, "a jido.Sandbox()")
    if results not in ("data", "pickle"):
        raise refusal("results", results, "'data' or 'pickle'")
    if sandbox is not None and results == "pickle":
        message = "a sandbox cannot send its results by pickle, since unpickling runs the sender's code here"
        raise ConfigurationError(message, {"option": "results"})
    calls = _count_or("max_calls_per_worker", max_calls_per_worker, 0 if sandbox is None else 1)
    if sandbox is not None and calls != 1:
        raise refusal("max_calls_per_worker", calls, "1 in a sandbox, which gives each call a fresh process")
    if isinstance(grace, bool) or not isinstance(grace, float | int) or not 0 <= grace < 1e9:
        raise refusal("grace", grace, "a finite number of seconds, 0 or more")
    for option, limit in ("start_timeout", start_timeout), ("idle_timeout", idle_timeout):
        if limit == 0:
            raise refusal(option, limit, "a number of seconds above 0, or None")
    if not isinstance(name, str) or not 0 < len(name) <= 64 or not name.isprintable():
        raise refusal("name", name, "a string of 1 to 64 printable characters")
    least = count("min_workers", min_workers, least=0)
    most = _count_or("max_workers", max_workers, max(default_workers(os.cpu_count() or 1), least))
    if least > most:
        raise refusal("min_workers", least, f"at most max_workers ({most})")
    largest = 1 << 30 if sandbox is None else 32 << 20
    memory = _count_or("memory_limit", memory_limit, 0 if sandbox is None else policy.MEMORY_LIMIT, 1 << 20)
    return Options(
        max_workers=most,
        preload=module_names(preload),
        initializer=initializer,
        max_calls_per_worker=calls or None,
        max_queued=_count_or("max_queued", max_queued, 1_000_000, least=0),
        call_timeout=seconds("call_timeout", call_timeout),
        default_timeout=policy.TIME_LIMIT if sandbox is not None and call_timeout is None else None,
        max_message_size=min(_count_or("max_message_size", max_message_size, largest, 1024), sys.maxsize),
        memory_limit=min(memory, sys.maxsize) or None,
        grace=float(grace),
        sandbox=sandbox,
        start_timeout=seconds("start_timeout", start_timeout),
        name=str.__str__(name),
        min_workers=least,
        idle_timeout=seconds("idle_timeout", idle_timeout),
        env=variables({} if env is None else env),
        pickles_results=results == "pickle",
    )


def require_support(options: Options) -> None:
    """Raises `ConfigurationError` unless workers on this machine can be held to the options."""
    if options.sandbox is not None:
        options.sandbox._require_support()
    if options.memory_limit is not None and (lacking := gaps.memory_limit_lacks()):
        message = f"memory_limit cannot be enforced, since this system lacks {lacking}"
        raise ConfigurationError(message, {"option": "memory_limit"})


def _count_or(name: str, value: Any, default: int, least: int = 1) -> int:
    return default if value is None else count(name, value, least)


def default_workers(cores: int) -> int:
    return max(32, cores + 4)


def seconds(name: str, value: Any) -> float | None:
    """A time limit. Infinity is no limit."""
    if value is None:
        return None
    if type(value) is bool or not isinstance(value, (float, int)) or not value >= 0:
        raise refusal(name, value, "a number of seconds, 0 or more, or None")
    return float(value) if value < 1e9 else None


def count(name: str, value: Any, least: int = 1) -> int:
    if type(value) is bool or not isinstance(value, int) or value < least:
        raise refusal(name, value, f"a whole number, {least} or more")
    return value


def module_names(value: Iterable[str]) -> list[str]:
    names = [value] if isinstance(value, str) else list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(name, str) and re.fullmatch(r"\w+(\.\w+)*", name) for name in names):
        raise refusal("preload", value, "a list of module names")
    return names


def output(name: str, value: Any) -> Any:
    """What `subprocess` takes for a stream, as a descriptor or one of its constants."""
    constants = (subprocess.DEVNULL, subprocess.STDOUT) if name == "stderr" else (subprocess.DEVNULL,)
    if value is None or value in constants:
        return value
    try:
        if (value if isinstance(value, int) else value.fileno()) >= 0:
            return value
    except (AttributeError, OSError, ValueError):
        pass
    raise refusal(name, value, "an open file, a descriptor or subprocess.DEVNULL (for a pipe, use os.pipe())")


def refusal(name: str, value: object, wanted: str) -> ConfigurationError:
    shown = repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
    if isinstance(value, type):
        shown = f"the class {value.__name__}; add ()"
    return ConfigurationError(f"{name} must be {wanted}, not {shown[:80]}", {"option": name})
