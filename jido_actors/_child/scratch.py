"""Removing a sandbox's temporary directory, whatever was left in it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator


def removal(root: str) -> Iterator[None]:
    """Removes a tree that nothing else is changing, one entry a step.

    `shutil.rmtree` cannot pause, and fails on a very deep tree or a directory without permissions.
    """
    names = (f"{root}/.{os.urandom(8).hex()}" for _ in itertools.count())
    pending = [root]
    with contextlib.suppress(OSError):
        os.chmod(root, 0o700)
        while pending:
            folder, found = pending[-1], len(pending)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        os.unlink(entry.path)
                    else:
                        os.chmod(entry.path, 0o700)
                        pending.append(entry.path if folder == root else next(names))
                        os.rename(entry.path, pending[-1])  # Up to the top, so that no path grows long.
                    yield
            if len(pending) == found:
                os.rmdir(pending.pop())


def remove(root: str) -> None:
    for _ in removal(root):
        pass
