"""Keeping a worker to one thread until it is confined, since Landlock and seccomp confine only their caller.

A worker holds back the `fork_hooks` of preloaded modules until it is confined, so their threads are born
inside the sandbox. If a thread or a process is there all the same, the worker runs nothing.

The template's own threads are no danger: a fork copies only the thread that makes it.
"""

from __future__ import annotations

import os
import threading

from jido_actors._platform import procfs


def require_alone() -> None:
    """Raises `OSError` if this process has a second thread or a child. It works inside the sandbox too."""
    if os.stat("/proc/self/task").st_nlink != 3:  # Two for any directory, and one for each thread.
        found = f"a thread ({_other_threads()})"
    elif _has_children():
        found = f"a process ({_children()})"
    else:
        return
    raise OSError(
        f"the worker has {found} that began before the sandbox, and would not be confined. Take the module"
        " that starts it out of `preload`, and import it in `initializer`, which runs inside the sandbox"
    )


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _other_threads() -> str:
    known = {thread.native_id: thread.name for thread in threading.enumerate()}
    threads = {*known, *procfs.family(os.getpid()).get(os.getpid(), ())} - {os.getpid()}
    return ", ".join(sorted(known.get(thread) or _command(thread) for thread in threads)) or "native"


def _children() -> str:
    return ", ".join(map(_command, procfs.family(os.getpid()).keys() - {os.getpid()})) or "unnamed"


def _command(pid: int | None) -> str:
    return os.fsdecode(procfs.read_proc(f"{pid}/comm").strip()) or "unnamed"
