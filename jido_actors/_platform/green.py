"""gevent and eventlet, which replace Python's threads, queues and sockets with their own."""

from __future__ import annotations

import sys


def _is_patched_by_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


_WAS_PATCHED_AT_IMPORT = _is_patched_by_gevent()


def why_calls_would_hang() -> str | None:
    """A caller that waits on a real lock stops every green thread, the one that would wake it included."""
    if "gevent.monkey" in sys.modules and _is_patched_by_gevent() and not _WAS_PATCHED_AT_IMPORT:
        return (
            "gevent patched Python after jido_actors was imported; call monkey.patch_all() first of all"
            " (under gunicorn's --preload, at the top of its configuration file)"
        )
    if "eventlet.patcher" in sys.modules and sys.modules["eventlet.patcher"].already_patched:
        return "eventlet's monkey patches are not supported; use threads, asyncio or gevent"
    return None
