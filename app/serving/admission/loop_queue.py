"""Short work that runs on the event loop, a little in each of its iterations.

A thread would cost more than scoring a few rows does. But the loop reads no socket while it
works, so a hundred such requests in one iteration would keep /health waiting.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter

TINY_BODY = 4096  # bytes; these go first
_SLICE = 0.002  # seconds of work in one iteration
_SMOOTHING = 0.1


class _Line:
    def __init__(self) -> None:
        self.waiting = deque[Callable[[], None]]()
        # From one departure to the next. It includes whatever else the loop did in between.
        self.mean_seconds, self.last_moved = _SLICE / 10, 0.0

    def moved(self, now: float) -> None:
        # One pause, such as the compiling of a kernel, must not pass for the usual cost.
        seconds = min(now - self.last_moved, 10 * self.mean_seconds)
        self.mean_seconds += _SMOOTHING * (seconds - self.mean_seconds)
        self.last_moved = now


class LoopQueue:
    """Belongs to one event loop."""

    def __init__(self, max_wait: float) -> None:
        self._max_wait = max_wait
        self._tiny, self._others = _Line(), _Line()
        self._spent, self._scheduled = 0.0, False

    def submit(self, size: int, work: Callable[[], None]) -> bool:
        """Do the work for a body of that size, now or soon. False if it would wait too long.

        `work` must not raise.
        """
        line = self._tiny if size <= TINY_BODY else self._others
        if not line.waiting:
            line.last_moved = perf_counter()
        if not line.waiting and self._spent < _SLICE:
            self._run(line, work)
        elif len(line.waiting) * line.mean_seconds <= self._max_wait:
            line.waiting.append(work)
        else:
            return False
        self._schedule()
        return True

    def _run(self, line: _Line, work: Callable[[], None]) -> None:
        began = perf_counter()
        work()
        line.moved(ended := perf_counter())
        self._spent += ended - began

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._next_iteration)

    def _next_iteration(self) -> None:
        self._scheduled, self._spent = False, 0.0
        for line in (self._tiny, self._others):
            while line.waiting:  # each line moves by at least one, so neither starves
                self._run(line, line.waiting.popleft())
                self._schedule()
                if self._spent >= _SLICE:
                    break
