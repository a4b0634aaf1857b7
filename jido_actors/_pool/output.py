"""Where workers' stdout and stderr go."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from jido_actors._loop.interrupts import reraise_interruption


class Output:
    """A file that was given is duplicated, so the caller may close it. `None` follows the host's own."""

    def __init__(self, stdout: Any, stderr: Any) -> None:
        self._streams = [_own_copy(stdout), _own_copy(stderr)]
        self._followed = [number for number, stream in enumerate(self._streams, 1) if stream is None]

    def identity(self) -> object:
        """Changes when the host redirects a stream that the workers follow."""
        try:
            return [os.fstat(number)[1:3] for number in self._followed]
        except OSError as failure:
            reraise_interruption(failure)
            return None

    @contextlib.contextmanager
    def descriptors(self) -> Iterator[list[int]]:
        with open(os.devnull, "wb") as null:
            found: list[int] = []
            for number, stream in enumerate(self._streams, 1):
                if stream is None:
                    found.append(number if _is_hosts_stream(number) else null.fileno())
                elif stream == subprocess.STDOUT:
                    found.append(found[0])
                else:
                    found.append(null.fileno() if stream == subprocess.DEVNULL else stream)
            yield found

    def close(self) -> None:
        streams, self._streams = self._streams, [subprocess.DEVNULL] * 2
        for stream in streams:
            if stream is not None and stream >= 0:
                os.close(stream)


def _own_copy(stream: Any) -> int | None:
    if stream is None or stream in (subprocess.DEVNULL, subprocess.STDOUT):
        return stream  # type: ignore[no-any-return]
    return os.dup(stream if isinstance(stream, int) else stream.fileno())


def _is_hosts_stream(number: int) -> bool:
    """A daemon may have closed it. Any other file that has its number now is not inheritable."""
    try:
        return os.get_inheritable(number)
    except OSError:
        return False
