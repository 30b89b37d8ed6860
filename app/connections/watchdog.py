"""Keeps one worker's connections within their time limits, and their number within its own."""

import asyncio
import heapq
import resource
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

from app.settings import Settings

if TYPE_CHECKING:
    from app.connections.protocol import GuardedProtocol

_LONGEST_TICK = 1.0  # seconds
_SPARE_DESCRIPTORS = 128  # for model files, databases and children
_EVICTED_SHARE = 0.05  # at a time, because finding them takes a look at every connection
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\n"
    b"connection: close\r\n\r\n"
)


class Watchdog:
    """One timer looks at every connection. A timer for each request would slow /predict."""

    def __init__(self, server_state: Any, settings: Settings) -> None:
        self._connections: set[GuardedProtocol] = server_state.connections
        self._tick = min(_LONGEST_TICK, settings.client_timeout / 4)
        self._most, self._ticking = settings.max_connections, False

    def admit(self, newcomer: "GuardedProtocol") -> None:
        if not self._ticking:
            self._check()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(self._most, max(descriptors - _SPARE_DESCRIPTORS, descriptors // 2))
        if len(self._connections) > most:
            self._make_room(newcomer, 1 + int(most * _EVICTED_SHARE))

    def _make_room(self, newcomer: "GuardedProtocol", count: int) -> None:
        """Drop the callers that have been silent longest. If all are being served, refuse."""
        silent = [c for c in self._connections if c.waits_for_caller and c is not newcomer]
        for connection in heapq.nsmallest(count, silent, key=lambda c: c.waiting_since):
            self._connections.discard(connection)
            connection.transport.abort()
        if not silent:
            newcomer.transport.write(_BUSY)
            newcomer.transport.close()

    def _check(self) -> None:
        now, self._ticking = monotonic(), bool(self._connections)
        if self._ticking:
            asyncio.get_running_loop().call_later(self._tick, self._check)
        for connection in list(self._connections):
            connection.check_time(now)


watchdog_of = cache(Watchdog)
