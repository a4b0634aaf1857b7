"""What a user is told about the facilities that this system lacks."""

from __future__ import annotations

import functools
import logging

from jido_actors._platform import prctl, processes, procfs

logger = logging.getLogger("jido_actors")


def weaknesses() -> list[str]:
    """Each way in which a kill is weaker here than the manual says."""
    probes = {
        "a process that has left its worker's process group outlives a kill": prctl.can_adopt_orphans,
        "a busy worker outlives a kill of both processes that watch over it": prctl.can_die_with_parent,
        "a worker is signalled by its id, which may be another's if it has just died": (
            processes.can_signal_by_descriptor
        ),
        "when memory runs out, the system may kill the host before a worker": prctl.can_die_first,
    }
    return [weakness for weakness, is_covered in probes.items() if not is_covered()]


@functools.cache
def log_weaknesses_once() -> None:
    if found := weaknesses():
        logger.warning("kills are weaker on this system (see `jido doctor`): %s", "; ".join(found))


def memory_limit_lacks() -> str | None:
    """What it would take to measure a worker together with all its descendants."""
    if not procfs.is_mounted():
        return "Linux's /proc"
    if not procfs.can_measure_memory():
        return "RssAnon in /proc/self/status"
    if not procfs.can_find_families():
        return "/proc/thread-self/children"
    if not prctl.can_adopt_orphans():
        return "prctl(PR_SET_CHILD_SUBREAPER)"
    return None
