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

_FLUSH_TIMEOUT_SECONDS = 1.0
_NOTICE_INTERVAL_SECONDS = 1.0


class LogBuffer:
    """A bounded queue of lines, which a background thread writes to a file descriptor.

    `notice` formats the line that reports how many lines were dropped.
    """

    def __init__(self, descriptor: int, notice: Callable[[int], str]) -> None:
        self._descriptor, self._notice = descriptor, notice
        self._queue, self._size, self._dropped = deque[bytes](), 0, 0
        self._changed = threading.Condition()
        self._writer: threading.Thread | None = None
        self._last_progress = self._last_notice = 0.0

    def add(self, lines: str, limit: int) -> None:
        """Queue whole lines, or drop them if `limit` bytes are already queued."""
        with self._changed:
            if self._size >= limit:
                self._dropped += lines.count("\n")
                return
            if not self._queue:
                self._last_progress = time.monotonic()
            self._append(lines)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write_all, name="log", daemon=True)
                self._writer.start()
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait a moment for the lines to be written, unless the reader has already stalled."""
        with self._changed:
            timeout = self._last_progress + _FLUSH_TIMEOUT_SECONDS - time.monotonic()
            self._changed.wait_for(lambda: not self._queue, timeout)

    def _append(self, lines: str) -> None:
        self._queue.append(lines.encode())
        self._size += len(self._queue[-1])

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                data = self._queue[0]
            self._write(data)
            with self._changed:
                self._size -= len(self._queue.popleft())
                self._last_progress = now = time.monotonic()
                is_notice_due = now - self._last_notice > _NOTICE_INTERVAL_SECONDS
                if self._dropped and (is_notice_due or not self._queue):
                    self._append(self._notice(self._dropped))
                    self._dropped, self._last_notice = 0, now
                self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # The reader has gone, so nobody can be told.
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # Another user of the pipe made it non-blocking.
                    select.select([], [self._descriptor], [])
