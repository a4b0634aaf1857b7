"""Reading the umask. `os.umask` can only swap it, and another thread could create a file in between."""

from __future__ import annotations

import contextlib
import os

from jido_actors._platform import procfs

_LABEL = b"\nUmask:\t"


class _StatusFile:
    """Linux shows the umask in `/proc`. The file stays open, since opening it costs more than reading it."""

    def __init__(self) -> None:
        self._descriptor = -1
        os.register_at_fork(after_in_child=self._close)  # It would go on describing the parent.

    def umask(self) -> int | None:
        found = self._read()
        if found is None and procfs.is_mounted():
            # The old one is not closed: a daemon may have done that, and given its number to another file.
            with contextlib.suppress(OSError):
                self._descriptor = os.open("/proc/self/status", os.O_RDONLY)
            if (found := self._read()) is None:  # As under gVisor.
                with contextlib.suppress(OSError):
                    os.close(self._descriptor)
                self._descriptor = -1
        return found

    def _read(self) -> int | None:
        try:
            return int(os.pread(self._descriptor, 96, 0).partition(_LABEL)[2][:4], 8)
        except (OSError, ValueError) as failure:
            if isinstance(failure, OSError) and failure.errno is None:  # From a signal handler.
                raise
            return None

    def _close(self) -> None:
        if self._read() is not None:
            os.close(self._descriptor)
        self._descriptor = -1


_status = _StatusFile()


def current_umask() -> int | None:
    """`None` if there is no way to tell just now."""
    found = _status.umask()
    return _seen_on_a_new_directory() if found is None else found


def _seen_on_a_new_directory() -> int | None:
    import tempfile

    try:
        path = os.path.join(tempfile.gettempdir(), f"jido-umask-{os.urandom(8).hex()}")
        os.mkdir(path, 0o777)  # A directory, since that takes no descriptor.
        try:
            return 0o777 & ~os.stat(path).st_mode
        finally:
            os.rmdir(path)
    except OSError:
        return None
