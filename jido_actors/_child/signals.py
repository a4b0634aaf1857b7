"""SIGINT and SIGTERM are for the host to act on, but an Action's own children must still obey them."""

from __future__ import annotations

import os
import signal
from typing import Any

from jido_actors._platform.processes import SPARE_SIGNAL

_HOSTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
UNWIND = SPARE_SIGNAL  # Asks a worker to unwind its Action.


def leave_to_host() -> None:
    # A handler, because SIG_IGN would pass through `exec` to the programs that an Action starts.
    for number in _HOSTS:
        signal.signal(number, _ignore)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def restore_in_forks() -> None:
    # Blocked across the fork, or a `terminate()` straight after it could be lost to our handler.
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _ignore(*_: object) -> None:
    pass


def _block() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _HOSTS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HOSTS)


def _restore() -> None:
    for number, usual in _HOSTS.items():
        if signal.getsignal(number) is _ignore:
            signal.signal(number, usual)
    _unblock()
