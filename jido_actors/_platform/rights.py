"""Reading this process's user and umask, which the host does before every call.

`os.umask` can only swap the umask, and another thread could create a file in between.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re

from jido_actors._platform import procfs
from jido_actors._platform.credentials import Credentials, current_credentials

Rights = tuple[Credentials, int | None]  # With the umask, or `None` if there is no way to tell just now.

_HEAD = 448  # Bytes. The lines that are wanted come first, and this leaves room for some forty groups.
_HAS_PRELOADS = "LD_PRELOAD" in os.environ
_UMASK = re.compile(rb"\nUmask:\t([0-7]{4})\n")
_IDS = re.compile(rb"\nUid:(.*)\nGid:(.*)\n.*\nGroups:(.*)\n")


class _StatusFile:
    """Linux shows both in `/proc`. The file stays open, since opening it costs more than reading it."""

    def __init__(self) -> None:
        self._descriptor = -1
        os.register_at_fork(after_in_child=self._close)  # It would go on describing the parent.

    def rights(self) -> Rights | None:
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

    def _read(self) -> Rights | None:
        try:
            credentials, umask = _parsed(os.pread(self._descriptor, _HEAD, 0).partition(b"NStgid:\t")[0])
        except OSError as failure:
            if failure.errno is None:  # From a signal handler.
                raise
            return None
        return None if umask is None else (credentials or current_credentials(), umask)

    def _close(self) -> None:
        if self._descriptor != -1 and self._read() is not None:
            os.close(self._descriptor)
        self._descriptor = -1


@functools.lru_cache(maxsize=8)
def _parsed(head: bytes) -> tuple[Credentials | None, int | None]:
    umask, ids = _UMASK.search(head), _IDS.search(head)
    if umask is None or ids is None:
        return None, umask and int(umask[1], 8)
    users, groups, others = (tuple(map(int, line.split())) for line in ids.groups())
    # A worker goes by the C library's ids. Under `fakeroot` those differ from the kernel's, or may later.
    told = current_credentials()
    is_kernels = told == (users[:3], groups[:3], others) and not _HAS_PRELOADS
    return told if is_kernels else None, int(umask[1], 8)


_status = _StatusFile()


def current_rights() -> Rights:
    return _status.rights() or (current_credentials(), _umask_of_a_new_directory())


def _umask_of_a_new_directory() -> int | None:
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
