"""Names for processes, by which another on the same machine can tell that one has died."""

from __future__ import annotations

import os

from jido_actors._platform import procfs
from jido_actors._platform.processes import has_ended, open_process


def this_process() -> str | None:
    """`None` where Linux's `/proc` is missing. Such a process is never known to be dead."""
    namespace = procfs.pid_namespace()
    return namespace and f"{os.uname().nodename} {namespace} {os.getpid()}"


def has_died(process: str | None) -> bool:
    """True only if that is certain, so never for another machine's process or a pid in use again."""
    place, _, pid = (process or "").rpartition(" ")
    if not place or place != (this_process() or "").rpartition(" ")[0]:
        return False
    try:
        descriptor = open_process(int(pid))
    except OSError as fault:
        return isinstance(fault, ProcessLookupError)
    try:
        return has_ended(int(pid), descriptor)  # Its parent may not have waited for it yet.
    finally:
        if descriptor is not None:
            os.close(descriptor)
