"""Enforce the time limits of a worker's connections, and the limit on their number."""

import asyncio
import heapq
import resource
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

from app.settings import Settings

if TYPE_CHECKING:
    from app.connections.protocol import GuardedProtocol

_MAX_INTERVAL_SECONDS = 1.0
_SPARE_DESCRIPTORS = 128
"""These are kept free for model files, databases and child processes."""
_EVICTED_SHARE = 0.05
"""Several connections are evicted at a time, because finding them needs a full scan."""
_BUSY_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\n"
    b"connection: close\r\n\r\n"
)


class Watchdog:
    """Checks all connections from one timer, since a timer for each request would be slow."""

    def __init__(self, server_state: Any, settings: Settings) -> None:
        self._connections: set[GuardedProtocol] = server_state.connections
        self._interval = min(_MAX_INTERVAL_SECONDS, settings.client_timeout / 4)
        self._max_connections, self._is_running = settings.max_connections, False

    def admit(self, new: "GuardedProtocol") -> None:
        """Start watching a new connection, and make room for it if there are too many."""
        if not self._is_running:
            self._check()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = min(self._max_connections, max(descriptors - _SPARE_DESCRIPTORS, descriptors // 2))
        if len(self._connections) > limit:
            self._evict_idle(new, 1 + int(limit * _EVICTED_SHARE))

    def _evict_idle(self, new: "GuardedProtocol", count: int) -> None:
        """Close the connections that have been silent longest. If none is, refuse the new one."""
        idle = [c for c in self._connections if c.waits_for_client and c is not new]
        for connection in heapq.nsmallest(count, idle, key=lambda c: c.waiting_since):
            self._connections.discard(connection)
            connection.transport.abort()
        if not idle:
            new.transport.write(_BUSY_RESPONSE)
            new.transport.close()

    def _check(self) -> None:
        now, self._is_running = monotonic(), bool(self._connections)
        if self._is_running:
            asyncio.get_running_loop().call_later(self._interval, self._check)
        for connection in list(self._connections):
            connection.check_timeouts(now)


shared_watchdog = cache(Watchdog)
