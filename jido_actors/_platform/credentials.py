"""The user and groups that a process acts as. macOS does not show saved ids, so effective ones stand in."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

Ids = tuple[int, int, int]  # Real, effective and saved.
Credentials = tuple[Ids, Ids, tuple[int, ...]]  # User ids, group ids and supplementary groups.

_HAS_SAVED_IDS = hasattr(os, "getresuid")


def current_credentials() -> Credentials:
    if _HAS_SAVED_IDS:
        return os.getresuid(), os.getresgid(), tuple(os.getgroups())
    user, group = os.geteuid(), os.getegid()
    return (os.getuid(), user, user), (os.getgid(), group, group), tuple(os.getgroups())


def assume(credentials: Credentials) -> None:
    """Raises `OSError` if this process may not. It may then be left with more rights than it had."""
    users, groups, supplementary = credentials
    present = current_credentials()
    if 0 in present[0]:
        os.seteuid(0)  # Only root may choose its groups, so the user comes last.
    if set(supplementary) != set(present[2]):
        os.setgroups(supplementary)
    if _HAS_SAVED_IDS:
        _set_ids(os.setresgid, groups)
        _set_ids(os.setresuid, users)
    else:
        os.setregid(*groups[:2])
        os.setreuid(*users[:2])


def _set_ids(setter: Callable[[int, int, int], None], ids: Ids) -> None:
    real, effective, saved = ids
    with contextlib.suppress(PermissionError):
        setter(real, effective, saved)
        return
    setter(real, effective, effective)  # A saved id does not survive `exec`. To lack it is to have less.
