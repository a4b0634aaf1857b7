"""Where workers' stdout and stderr go."""

from __future__ import annotations

import contextlib
import operator
import os
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jido_actors._loop.interrupts import reraise_interruption

_file_of = operator.attrgetter("st_dev", "st_ino")


class Opened(NamedTuple):
    descriptors: list[int]  # For stdout and stderr.
    identity: object


class Output:
    """A file that was given is duplicated, so the caller may close it. `None` follows the host's own."""

    def __init__(self, stdout: Any, stderr: Any) -> None:
        self._streams = [_own_copy(stdout), _own_copy(stderr)]
        self._followed = [number for number, stream in enumerate(self._streams, 1) if stream is None]

    def identity(self, descriptors: Sequence[int] = ()) -> object:
        """Changes when the host redirects a stream that the workers follow. `descriptors` stand for those."""
        try:
            return list(map(_file_of, map(os.fstat, descriptors or self._followed)))
        except OSError as failure:
            reraise_interruption(failure)
            return None

    @contextlib.contextmanager
    def opened(self) -> Iterator[Opened]:
        """The host's own streams are duplicated, since another thread may redirect them meanwhile."""
        with open(os.devnull, "wb") as null, contextlib.ExitStack() as copies:
            found: list[int] = []
            sources = [1, 2]
            for index, stream in enumerate(self._streams):
                if stream is None and _is_hosts_stream(sources[index]):
                    stream = sources[index] = os.dup(sources[index])
                    copies.callback(os.close, stream)
                elif stream == subprocess.STDOUT:
                    stream = found[0]
                found.append(null.fileno() if stream is None or stream == subprocess.DEVNULL else stream)
            yield Opened(found, self.identity([sources[number - 1] for number in self._followed]))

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
