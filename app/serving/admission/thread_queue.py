"""A thread for work of one size, with a bound on how long its queue may be."""

import asyncio
import statistics
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any

from app.serving.admission import overloaded
from app.serving.admission.gil import take_turns_with
from app.serving.admission.work import Work

_REMEMBERED = 9


class ThreadQueue:
    def __init__(self, name: str, ceiling: float, max_wait: float) -> None:
        """It takes work that needs up to `ceiling` seconds."""
        self.ceiling, self._max_wait = ceiling, max_wait
        self._thread = ThreadPoolExecutor(1, name)
        self._admitted: set[Work[Any]] = set()
        self._lock = threading.Lock()
        # Time taken over time expected. It rises when other threads or processes want the core.
        self._slowdowns = deque([1.0] * _REMEMBERED, _REMEMBERED)

    def submit(self, work: Work[Any]) -> Future[None]:
        with self._lock:
            ahead = sum(other.seconds_left for other in self._admitted if not other.abandoned)
            if ahead * statistics.median(self._slowdowns) > self._max_wait:
                raise overloaded()
            self._admitted.add(work)
        return self._thread.submit(self._advance, work, asyncio.get_running_loop())

    def close(self) -> None:
        with self._lock:
            for work in self._admitted:
                work.abandoned = True
        self._thread.shutdown()

    def _advance(self, work: Work[Any], loop: asyncio.AbstractEventLoop) -> None:
        take_turns_with(loop)
        began, expected = perf_counter(), work.seconds_left
        try:
            work.advance(self.ceiling)
        finally:
            with self._lock:
                self._admitted.remove(work)
                if work.done:
                    self._slowdowns.append(max((perf_counter() - began) / expected, 1.0))
