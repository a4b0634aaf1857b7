"""The host's one child. It forks the template, and kills everything when the host or the template ends."""

from __future__ import annotations

import os
import select
import socket
import traceback
from typing import NoReturn

from jido_actors._platform import prctl, processes, sockets
from jido_actors._worker import scratch, signals, stdio
from jido_actors._worker.sweep import sweep


def main(control_descriptor: int, host_pid: int, scratch_folder: str) -> NoReturn:
    signals.leave_to_host()
    prctl.adopt_orphans()
    control = socket.socket(fileno=control_descriptor)
    try:
        # End-of-file would miss the death of a host whose own fork still holds the socket.
        host = processes.open_process(host_pid)
    except ProcessLookupError:
        _end(scratch_folder)
    keeper_alive, keeper_end = os.pipe()
    template_pid = os.fork()
    if template_pid == 0:
        os.close(keeper_end)
        _become_template(control, host, keeper_alive, scratch_folder)
    stdio.release()
    watch = select.poll()
    watch.register(control, sockets.HUNG_UP)
    for process in (host, processes.open_process(template_pid)):
        if process is not None:
            watch.register(process, select.POLLIN)
    watch.poll()
    _end(scratch_folder)


def _end(scratch_folder: str) -> NoReturn:
    sweep()
    if scratch_folder:
        scratch.remove(scratch_folder)
    os._exit(0)  # This closes the control socket, which tells the host that all is dead.


def _become_template(
    control: socket.socket, host: int | None, keeper_alive: int, scratch_folder: str
) -> NoReturn:
    try:
        from jido_actors._worker.template import Template

        Template(control, host, keeper_alive, scratch_folder).serve()
    except (EOFError, ConnectionError):
        pass  # The host has gone.
    except BaseException:
        traceback.print_exc()
    finally:
        _end(scratch_folder)
