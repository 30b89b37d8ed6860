"""Run short work on the event loop, a time slice in each of the loop's iterations.

Handing a few rows to a thread would cost more than scoring them. But the loop reads no socket while
it scores, so a hundred such requests in one iteration would keep /health waiting.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter

TINY_BODY = 4096
"""Bodies of up to this many bytes have priority."""
_TIME_SLICE = 0.002
"""The seconds of work in one iteration of the loop."""
_SMOOTHING = 0.1


class _PriorityLevel:
    """A FIFO queue, with an exponential moving average of the time between its departures."""

    def __init__(self) -> None:
        self.waiting = deque[Callable[[], None]]()
        self.mean_seconds, self.last_departure = _TIME_SLICE / 10, 0.0

    def record_departure(self, now: float) -> None:
        """Update the average. One long pause, such as the compiling of a kernel, is clipped."""
        seconds = min(now - self.last_departure, 10 * self.mean_seconds)
        self.mean_seconds += _SMOOTHING * (seconds - self.mean_seconds)
        self.last_departure = now


class LoopQueue:
    """The queue of one event loop. It refuses work that would wait over `max_wait` seconds."""

    def __init__(self, max_wait: float) -> None:
        self._max_wait = max_wait
        self._tiny, self._others = _PriorityLevel(), _PriorityLevel()
        self._seconds_spent, self._scheduled = 0.0, False

    def submit(self, body_size: int, work: Callable[[], None]) -> bool:
        """Call `work` now or soon, or return False to refuse it. `work` must not raise."""
        level = self._tiny if body_size <= TINY_BODY else self._others
        if not level.waiting:
            level.last_departure = perf_counter()
        if not level.waiting and self._seconds_spent < _TIME_SLICE:
            self._run(level, work)
        elif len(level.waiting) * level.mean_seconds <= self._max_wait:
            level.waiting.append(work)
        else:
            return False
        self._schedule()
        return True

    def _run(self, level: _PriorityLevel, work: Callable[[], None]) -> None:
        started = perf_counter()
        work()
        level.record_departure(ended := perf_counter())
        self._seconds_spent += ended - started

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._run_time_slice)

    def _run_time_slice(self) -> None:
        """Run waiting work. Each level moves by at least one item, so that neither starves."""
        self._scheduled, self._seconds_spent = False, 0.0
        for level in (self._tiny, self._others):
            while level.waiting:
                self._run(level, level.waiting.popleft())
                self._schedule()
                if self._seconds_spent >= _TIME_SLICE:
                    break
