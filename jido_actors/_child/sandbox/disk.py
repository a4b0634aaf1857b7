"""The template kills a sandbox whose private directory holds too much.

Adding up a directory is slow, and asking its file system how full it is, is quick. So a directory is looked
through only once that file system has grown by enough to have put it over the limit.
"""

from __future__ import annotations

import contextlib
import math
import os
import stat
from collections.abc import Callable, Iterator
from time import monotonic

from jido_actors._child.loop import PollLoop
from jido_actors._child.sweep import worker_processes

_PAUSE = 0.1
_SLICE = 0.002  # How long the template adds up files before it looks at its other work.
_LEAST = 4096  # What an empty file counts for, since a file system can run out of inodes too.
_GONE = (FileNotFoundError, NotADirectoryError, ProcessLookupError)


class DiskMeter:
    def __init__(
        self, folder: str, reaper: int, limit: int, loop: PollLoop, kill: Callable[[], object]
    ) -> None:
        self._folder = folder
        self._reaper = reaper
        self._limit = limit
        self._loop = loop
        self._kill = kill
        self._root = os.path.dirname(folder)  # It lies on the same file system, and outlasts the folder.
        self._free = _free_space(self._root)
        self._at_most = 0.0  # What it held when last added up, and all that the file system has gained since.
        self._is_closed = False
        self.has_killed = False
        loop.call_later(_PAUSE, self._look)

    def close(self) -> None:
        self._is_closed = True

    def _look(self) -> None:
        if self._is_closed:
            return
        before, self._free = self._free, _free_space(self._root)
        self._at_most += max(before - self._free, 0)  # What others free must not pay for what it writes.
        if self._at_most > self._limit:
            self._add_up(self._sizes(), 0.0)
        else:
            self._loop.call_later(_PAUSE, self._look)

    def _add_up(self, sizes: Iterator[float], total: float) -> None:
        if self._is_closed:
            return
        until = monotonic() + _SLICE
        for size in sizes:
            total += size
            if total > self._limit:
                self.has_killed = True
                self._kill()
                return
            if monotonic() > until:
                break
        else:
            self._at_most = total
            self._loop.call_later(_PAUSE, self._look)
            return
        self._loop.call_later(0.0, lambda: self._add_up(sizes, total))

    def _sizes(self) -> Iterator[float]:
        seen: set[int] = set()
        try:
            for files in (_below(self._folder), _nameless(self._folder, self._reaper)):
                for each in files:
                    yield 0 if each.st_ino in seen else max(each.st_blocks * 512, _LEAST)
                    seen.add(each.st_ino)
        except OSError:  # It has hidden a directory, which may hold all that the file system has gained.
            yield math.inf


def _free_space(path: str) -> int:
    try:
        system = os.statvfs(path)
    except OSError:  # A cleaner of temporary files has removed it.
        return 0
    return system.f_bfree * system.f_frsize + system.f_ffree * _LEAST


def _below(root: str) -> Iterator[os.stat_result]:
    pending = [root]
    while pending:
        with contextlib.suppress(*_GONE), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(*_GONE):
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(entry.path)
                    yield found


def _nameless(root: str, reaper: int) -> Iterator[os.stat_result]:
    """The files that are open and have been removed, as a `tempfile.TemporaryFile` is."""
    for pid in worker_processes(reaper):
        # A process that is ending keeps its descriptors to itself.
        with contextlib.suppress(PermissionError, *_GONE), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with contextlib.suppress(*_GONE):
                    if os.readlink(entry.path).startswith(f"{root}/"):
                        yield os.stat(entry.path)
