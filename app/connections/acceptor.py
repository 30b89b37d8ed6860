"""Accept a burst of connections at once.

uvloop accepts one connection in each iteration of its loop. On a busy worker that is about a
hundred a second, so a health probe would wait for seconds behind other newcomers.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache

_BURST = 100  # fewer than the descriptors that the watchdog keeps spare


class Acceptor:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._starting: set[asyncio.Task[object]] = set()
        listener.setblocking(False)

    def accept_waiting(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Call this when a connection has arrived, since more may wait behind it."""
        if self._starting:
            return
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # none waits, or the listener has closed
            for _ in range(_BURST):
                accepted = self._listener.accept()[0]
                task = loop.create_task(_serve(protocol, accepted))
                self._starting.add(task)
                task.add_done_callback(self._starting.discard)


async def _serve(protocol: Callable[[], asyncio.Protocol], accepted: socket.socket) -> None:
    with suppress(OSError):  # the caller has already left
        await asyncio.get_running_loop().connect_accepted_socket(protocol, accepted)


acceptor_of = cache(Acceptor)
