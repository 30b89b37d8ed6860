"""A thread for work of one size class, with a limit on how long work may wait for it."""

import asyncio
import statistics
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any

from app.errors import overloaded
from app.serving.admission.gil import share_gil_with
from app.serving.admission.work import Work

_SLOWDOWN_SAMPLES = 9


class ThreadQueue:
    """Runs work that needs up to `max_seconds`, and refuses it if it would wait over `max_wait`.

    The wait is the expected time of the queued work, multiplied by the recent slowdown. That is
    the ratio of actual to expected time, which rises when others compete for the core.
    """

    def __init__(self, name: str, max_seconds: float, max_wait: float) -> None:
        self.max_seconds, self._max_wait = max_seconds, max_wait
        self._thread = ThreadPoolExecutor(1, name)
        self._admitted: set[Work[Any]] = set()
        self._lock = threading.Lock()
        self._slowdowns = deque([1.0] * _SLOWDOWN_SAMPLES, _SLOWDOWN_SAMPLES)

    def submit(self, work: Work[Any]) -> Future[None]:
        with self._lock:
            ahead = sum(other.seconds_left for other in self._admitted if not other.cancelled)
            if ahead * statistics.median(self._slowdowns) > self._max_wait:
                raise overloaded()
            self._admitted.add(work)
        return self._thread.submit(self._advance, work, asyncio.get_running_loop())

    def close(self) -> None:
        with self._lock:
            for work in self._admitted:
                work.cancelled = True
        self._thread.shutdown()

    def _advance(self, work: Work[Any], loop: asyncio.AbstractEventLoop) -> None:
        share_gil_with(loop)
        started, expected = perf_counter(), work.seconds_left
        try:
            work.advance(self.max_seconds)
        finally:
            with self._lock:
                self._admitted.remove(work)
                if work.done:
                    self._slowdowns.append(max((perf_counter() - started) / expected, 1.0))
