"""The host's one child. It forks the template, and kills everything when the host or the template ends."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import traceback
from typing import NoReturn

from jido_actors._child import scratch, signals, stdio
from jido_actors._child.groups import GroupBook
from jido_actors._child.loop import Loop, leave
from jido_actors._child.sweep import sweep
from jido_actors._platform import prctl
from jido_actors._platform.processes import kill_group


def main(control_descriptor: int, lifeline: int, host_pid: int, scratch_folder: str) -> NoReturn:
    """The host never writes to `lifeline`, and hangs it up to have everything killed."""
    signals.leave_to_host()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the host ignores it, no child could be waited for.
    with contextlib.suppress(ConnectionError):
        os.write(lifeline, b"!")  # So the host knows that `sys.executable` is a Python that can run us.
    # The host's number for it may be too high for `close_all_but` to find.
    control = socket.socket(fileno=os.dup(control_descriptor))
    os.close(control_descriptor)
    can_sweep = prctl.adopt_orphans()
    keeper_end, template_end = socket.socketpair()  # Each sees the other's end as end-of-file.
    template_pid = os.fork()
    if template_pid == 0:
        os.close(lifeline)
        keeper_end.close()
        _become_template(control, template_end, host_pid, scratch_folder, can_sweep)
    template_end.close()
    stdio.release()
    groups = GroupBook(keeper_end)
    try:
        loop = Loop()
        loop.watch(lifeline, leave)
        loop.watch(keeper_end.fileno(), groups.read)
        # End-of-file would miss the death of a process whose own fork still holds the socket.
        loop.watch_exit(host_pid, leave)
        loop.watch_exit(template_pid, leave)
        while True:
            loop.turn()
    finally:
        os.kill(template_pid, signal.SIGKILL)
        os.waitpid(template_pid, 0)
        groups.kill_all()
        _end(scratch_folder, can_sweep)


def _end(scratch_folder: str, can_sweep: bool) -> NoReturn:
    if can_sweep:
        sweep()
    if scratch_folder:
        scratch.remove(scratch_folder)
    if not can_sweep:
        kill_group(os.getpgrp())  # This process, and whatever `preload` started.
    os._exit(0)  # This closes the control socket, which tells the host that all is dead.


def _become_template(
    control: socket.socket, keeper: socket.socket, host_pid: int, scratch_folder: str, can_sweep: bool
) -> NoReturn:
    try:
        from jido_actors._child.template import Template

        Template(control, keeper, host_pid, scratch_folder).serve()
    except (EOFError, ConnectionError):
        pass  # The host has gone.
    except BaseException:
        traceback.print_exc()
    finally:
        _end(scratch_folder, can_sweep)
