"""Write log lines to a pipe, socket or terminal without ever waiting for its reader.

`logging.handlers.QueueListener` does not fit: its `stop` waits for the reader, and a stream that
is stuck in a write holds a lock which Python needs in order to exit.
"""

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_FLUSH_PATIENCE = 1.0  # seconds
_NOTICE_EVERY = 1.0  # seconds, while lines are still being dropped


class LogBuffer:
    """`notice` gives the line that reports how many lines were dropped."""

    def __init__(self, descriptor: int, notice: Callable[[int], str]) -> None:
        self._descriptor, self._notice = descriptor, notice
        self._waiting, self._size, self._dropped = deque[bytes](), 0, 0
        self._changed = threading.Condition()
        self._writer: threading.Thread | None = None
        self._last_movement = self._last_notice = 0.0

    def add(self, lines: str, limit: int) -> None:
        """Queue whole lines, or drop them if `limit` bytes already wait."""
        with self._changed:
            if self._size >= limit:
                self._dropped += lines.count("\n")
                return
            if not self._waiting:
                self._last_movement = time.monotonic()
            self._append(lines)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write_all, name="log", daemon=True)
                self._writer.start()
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait a moment for the lines to be written, unless the reader has already stalled."""
        with self._changed:
            patience = self._last_movement + _FLUSH_PATIENCE - time.monotonic()
            self._changed.wait_for(lambda: not self._waiting, patience)

    def _append(self, lines: str) -> None:
        self._waiting.append(lines.encode())
        self._size += len(self._waiting[-1])

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                data = self._waiting[0]
            self._write(data)
            with self._changed:
                self._size -= len(self._waiting.popleft())
                self._last_movement = now = time.monotonic()
                if self._dropped and (not self._waiting or now - self._last_notice > _NOTICE_EVERY):
                    self._append(self._notice(self._dropped))
                    self._dropped, self._last_notice = 0, now
                self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # the reader has left, so nobody can be told
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # whoever shares the pipe made it non-blocking
                    select.select([], [self._descriptor], [])
