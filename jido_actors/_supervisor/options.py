"""Options, and the checks on their values."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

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
    max_message_size: int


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
    return ConfigurationError(f"{name} must be {wanted}, not {shown[:80]}", {"option": name})
