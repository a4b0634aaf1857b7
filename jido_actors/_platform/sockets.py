"""Unix sockets, where systems differ."""

from __future__ import annotations

import select

# The `poll` event for a peer that will send no more.
HUNG_UP: int = getattr(select, "POLLRDHUP", select.POLLHUP)
