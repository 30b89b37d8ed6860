"""Accept a burst of connections at once.

uvloop accepts one connection in each iteration of its loop. On a busy worker that is about a
hundred a second, so a health probe would wait for seconds behind other new connections.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_MAX_BURST = 100
"""This is fewer than the descriptors that the watchdog keeps spare."""


class Acceptor:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._starting: set[asyncio.Task[object]] = set()
        listener.setblocking(False)

    def accept_waiting(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Accept the listener's backlog. Call this whenever a connection has arrived."""
        if self._starting:
            return
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # The backlog is empty, or the listener has closed.
            for _ in range(_MAX_BURST):
                accepted = self._listener.accept()[0]
                task = loop.create_task(_connect(protocol, accepted))
                self._starting.add(task)
                task.add_done_callback(self._starting.discard)


async def _connect(protocol: Callable[[], asyncio.Protocol], accepted: socket.socket) -> None:
    with suppress(OSError):  # The client has already disconnected.
        await asyncio.get_running_loop().connect_accepted_socket(protocol, accepted)


shared_acceptor = cache(Acceptor)
