"""The host's one child. It forks the template, and kills everything when the host or the template ends."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import traceback
import warnings
from typing import NoReturn

from jido_actors._child import scratch, signals, stdio
from jido_actors._child.loop import PollLoop, is_ready, leave
from jido_actors._child.sweep import sweep
from jido_actors._platform import prctl
from jido_actors._platform.processes import kill_group
from jido_actors._platform.title import set_title

_REAPER_SECONDS = 0.5  # How long reapers have to clean up after their workers, before they are killed too.


def main(name: str, control_descriptor: int, lifeline: int, host_pid: int, scratch_folder: str) -> NoReturn:
    """The host never writes to `lifeline`, and hangs it up to have everything killed."""
    signals.leave_to_host()
    set_title("keeper", name)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the host ignores it, no child could be waited for.
    with contextlib.suppress(ConnectionError):
        os.write(lifeline, b"!")  # So the host knows that `sys.executable` is a Python that can run us.
    # The host's number for it may be too high for `close_all_but` to find.
    control = socket.socket(fileno=os.dup(control_descriptor))
    os.close(control_descriptor)
    can_sweep = prctl.adopt_orphans()
    # Nothing is written to these pipes. Each reads as ended once all who hold its other end are gone.
    keeper_gone, keeper_alive = os.pipe()
    reapers_gone, reapers_alive = os.pipe()
    # A debugger has threads here. From Python 3.15, `-W error` would then fail the fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        template_pid = os.fork()
    try:
        if template_pid == 0:
            os.close(lifeline)
            os.close(keeper_alive)
            _run_template(control, keeper_gone, reapers_alive, host_pid, scratch_folder)
        else:
            os.close(keeper_gone)
            os.close(reapers_alive)
            _watch(lifeline, host_pid, template_pid)
    finally:  # Both processes end this way, since either may be the last.
        is_ready(reapers_gone, select.POLLIN, _REAPER_SECONDS)
        _clean_up(scratch_folder, can_sweep)


def _watch(lifeline: int, host_pid: int, template_pid: int) -> None:
    try:
        gc.freeze()  # Or the collector would write to, and so copy, the pages that the template shares.
        gc.enable()
        stdio.release()
        loop = PollLoop()
        loop.watch(lifeline, leave)
        # End-of-file would miss the death of a process whose own fork still holds the socket.
        loop.watch_exit(host_pid, leave)
        loop.watch_exit(template_pid, leave)
        loop.run()
    finally:
        os.kill(template_pid, signal.SIGKILL)
        os.waitpid(template_pid, 0)


def _run_template(
    control: socket.socket, keeper_gone: int, reapers_alive: int, host_pid: int, scratch_folder: str
) -> None:
    try:
        from jido_actors._child.template import Template  # Here, so that the keeper stays small.

        Template(control, reapers_alive, scratch_folder).serve(host_pid, keeper_gone)
    except (EOFError, ConnectionError):
        pass  # The host has gone.
    except BaseException:
        traceback.print_exc()
    finally:
        os.close(reapers_alive)


def _clean_up(scratch_folder: str, can_sweep: bool) -> NoReturn:
    if can_sweep:
        sweep()
    if scratch_folder:
        scratch.remove(scratch_folder)
    if not can_sweep:
        kill_group(os.getpgrp())  # This process, and whatever `preload` started.
    os._exit(0)  # This closes the control socket, which tells the host that all is dead.
