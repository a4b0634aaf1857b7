"""A worker ends without Python's own clean-up, which would write out the files that are still open.

The collector lists those files, but not once `gc.freeze` has hidden them, as it has those of `preload`. So
each freeze first notes the files that it will hide. Only files on disk are written, since a pipe could block.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import stat
import weakref
from collections.abc import Callable, Iterable
from operator import methodcaller

_FILE = io.IOBase.__mro__[1]  # It is no abstract class, so a test against it runs no code of an Action.
# What `open` gives. To flush any other could change it, as a `SpooledTemporaryFile` would move to disk.
_PLAIN = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom

_hidden: list[weakref.ref[io.IOBase]] = []  # This process's own.
_shared: list[weakref.ref[io.IOBase]] = []  # The template's. Other workers write to them too.


def watch_freezes() -> None:
    """In the template, once."""
    freeze = gc.freeze

    @functools.wraps(freeze)
    def noting() -> None:
        _hidden.extend(map(weakref.ref, _visible()))
        freeze()

    gc.freeze = noting


def hand_down() -> None:
    """In the template, before a fork. What stayed in a buffer would be written again by each worker."""
    _shared.extend(each for each in _hidden if isinstance(each(), _PLAIN))
    _hidden.clear()
    _write_out(_alive(_shared), methodcaller("flush"))


def close_written() -> None:
    """In a worker, at its end."""
    _write_out([*_visible(), *_alive(_hidden)], methodcaller("close"))
    _write_out(_alive(_shared), methodcaller("flush"))


def _visible() -> list[io.IOBase]:
    return [each for each in gc.get_objects() if issubclass(type(each), _FILE)]


def _alive(references: list[weakref.ref[io.IOBase]]) -> list[io.IOBase]:
    return [file for each in references if (file := each()) is not None]


def _write_out(files: Iterable[io.IOBase], finish: Callable[[io.IOBase], object]) -> None:
    for file in sorted(files, key=_layer):
        with contextlib.suppress(Exception):  # It is closed, or has no descriptor.
            if file.writable() and file.fileno() > 2 and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                finish(file)


def _layer(file: io.IOBase) -> int:
    """Text lies over such as gzip, that over a buffer, and that over the descriptor. The top goes first."""
    if isinstance(file, io.RawIOBase):
        return 3
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 2
    return 0 if isinstance(file, io.TextIOBase) else 1
