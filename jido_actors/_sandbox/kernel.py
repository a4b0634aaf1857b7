"""Which walls this kernel's Landlock can build. Seccomp builds the others, so that all kernels hold alike."""

from __future__ import annotations

import landlockpy

# The first version of Landlock's ABI that governs each of these.
TRUNCATE_ABI = 3  # Linux 6.2
SIGNAL_ABI = 6  # Linux 6.12. The sandbox uses nothing that is newer.


def landlock_abi() -> int:
    """The version to use. Raises `OSError` if there is none, where the library would enforce nothing."""
    if not (abi := landlockpy.abi_version()):
        raise OSError("it needs Linux 5.15 or later with Landlock enabled, and this kernel has no Landlock")
    return min(abi, SIGNAL_ABI)
