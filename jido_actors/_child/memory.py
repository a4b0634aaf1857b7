"""`memory_limit`: the template measures each busy worker, with its descendants, and kills one that is over.

What counts is the anonymous and shared memory that is resident or swapped out. Address space that is only
reserved does not, and nor do mapped files, which the kernel can drop.
"""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Callable
from time import monotonic

from jido_actors._child.loop import PollLoop
from jido_actors._child.sweep import worker_processes
from jido_actors._platform import procfs, timers

# The next look comes before a worker that grows this fast, in bytes a second, could reach its limit.
_FASTEST_GROWTH = 8e9
_SOONEST, _LATEST = 0.002, 0.1
_REST_FOR_EFFORT = 4  # Measuring one worker takes at most a fifth of the template's time.
_STRAY_WORK = 0.01  # The processor time after which an idle worker is measured: it has a thread at work.
_BORROWING_SECONDS = 0.25  # How long a new process may take to reach its `exec`.

_WHOLE_PAGES = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", re.MULTILINE)
_SHARES_OF_PAGES = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)", re.MULTILINE)


class Meter:
    """Watches one worker. While that is idle and has no descendants, no alarm is set."""

    def __init__(self, pid: int, reaper: int, limit: int, loop: PollLoop, kill: Callable[[], object]) -> None:
        self._reaper = reaper
        self._kill = kill
        self._limit = limit
        self._loop = loop
        self._timer = timers.ProcessorTimer(pid, signal.SIGCHLD)
        self._is_busy = True
        self._is_due = False
        self._is_closed = False
        self._was_over = False
        self._first_seen: dict[int, float] = {}
        self.has_killed = False
        self._look_in(_SOONEST)

    def set_busy(self, is_busy: bool) -> None:
        self._is_busy = is_busy
        self._look_in(0.0)

    def on_signal(self) -> None:
        if not self._is_due and self._timer.has_rung():
            self._look_in(0.0)

    def close(self) -> None:
        self._is_closed = True
        self._timer.close()

    def _look_in(self, seconds: float) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        self._is_due = False
        if self._is_closed:
            return
        began = monotonic()
        family = worker_processes(self._reaper)
        self._first_seen = {pid: self._first_seen.get(pid, began) for pid in family}
        newcomers = {pid for pid, seen in self._first_seen.items() if began - seen < _BORROWING_SECONDS}
        room = self._limit - usage(family, newcomers, self._limit)
        # Shares change when a process ends in the middle of a look, so one look may count a page twice.
        if room < 0 and (self._was_over or len(family) == 1):
            self.has_killed = True
            self._kill()
            return
        self._was_over = room < 0
        if self._is_busy or len(family) > 1:
            pause = time_to_fill(room)
            self._look_in(pause if room < 0 else max(pause, (monotonic() - began) * _REST_FOR_EFFORT))
        elif not self._timer.ring_after(_STRAY_WORK):
            self._look_in(_LATEST)


def time_to_fill(room: int) -> float:
    """How long a worker with this many bytes to spare may go unmeasured."""
    return min(max(room / _FASTEST_GROWTH, _SOONEST), _LATEST)


def usage(family: dict[int, list[int]], newcomers: set[int], limit: int) -> int:
    """Counting a shared page for each process is quick. Dividing it up is slow, so that comes second."""
    quick = sum(_total(_WHOLE_PAGES, _report(threads, "status")) for threads in family.values())
    if quick <= limit:
        return quick
    shares: list[int] = []
    for pid, threads in family.items():  # Parents come first.
        report = _report(threads, "smaps_rollup")
        # A process that hides its report is charged in full.
        share = _total(_SHARES_OF_PAGES, report) or _total(_WHOLE_PAGES, _report(threads, "status"))
        # Until its `exec`, a child borrows its parent's memory, and reports about the same.
        if not (pid in newcomers and any(math.isclose(share, other, rel_tol=0.1) for other in shares)):
            shares.append(share)
    return sum(shares)


def _report(threads: list[int], name: str) -> bytes:
    for thread in threads:  # The first may have ended before the others, and then it shows no memory.
        report = procfs.read_proc(f"{thread}/{name}")
        if b"Rss" in report:
            return report
    return b""


def _total(fields: re.Pattern[bytes], report: bytes) -> int:
    return 1024 * sum(map(int, fields.findall(report)))
