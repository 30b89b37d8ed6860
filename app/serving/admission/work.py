"""A request's work as a series of short steps, between which it can change queue or stop."""

from collections.abc import Callable, Generator
from time import thread_time
from typing import Any, Generic, TypeVar

from app.errors import APIError
from app.serving.admission.gil import yield_to_loop

Result = TypeVar("Result")
Steps = Generator[float | Callable[[], Any], Any, Result]
"""A generator that does a request's work and returns its result.

Between steps it yields the seconds of work that it expects to remain. It may also yield a function
that blocks, such as one that loads a model, and is then sent that function's result.
"""

FIRST_BLOCK_ROWS = 8
_BLOCK_SECONDS = 0.004
_MIN_TIMED_SECONDS = 0.2
"""Rows are timed for this long before a request is refused as too slow."""


class Work(Generic[Result]):
    """Drives a `Steps` generator. `result` exists once `done` is true."""

    result: Result

    def __init__(self, steps: Steps[Result], seconds_left: float) -> None:
        self._steps, self.seconds_left = steps, seconds_left
        self.done = self.cancelled = False
        self.blocking_call: Callable[[], Any] | None = None
        self._call_result: Any = None

    def advance(self, max_seconds: float) -> None:
        """Take steps until the work is done or blocked, or more than `max_seconds` remain."""
        try:
            while not self.cancelled:
                yield_to_loop()
                call_result, self._call_result = self._call_result, None
                step = self._steps.send(call_result)
                if callable(step):
                    self.blocking_call = step
                    return
                self.seconds_left = step
                if step > max_seconds:
                    return
        except StopIteration as stop:
            self.result, self.done = stop.value, True

    def run_blocking_call(self) -> None:
        call, self.blocking_call = self.blocking_call, None
        if call and not self.cancelled:
            self._call_result = call()


def in_blocks(
    n_rows: int, handle: Callable[[slice], None], max_block_rows: int, time_limit: float
) -> Steps[None]:
    """Call `handle` on blocks of rows that take a few milliseconds each.

    The cost of a row is measured along the way, so the estimate of the remaining time suits any
    model, route and machine. Rows that would take over `time_limit` seconds get a 413.
    """
    done, size, timed_rows, timed_seconds = 0, min(FIRST_BLOCK_ROWS, max_block_rows), 0, 0.0
    while n_rows - done > size:
        started = thread_time()
        handle(slice(done, done + size))
        seconds = max(thread_time() - started, 1e-6)
        if done:  # The first block is not counted, because it may have compiled a kernel.
            timed_rows, timed_seconds = timed_rows + size, timed_seconds + seconds
        done += size
        if timed_seconds > _MIN_TIMED_SECONDS and timed_seconds / timed_rows * n_rows > time_limit:
            advised_rows = int(time_limit / 2 * timed_rows / timed_seconds)
            reason = f"These rows would take over {time_limit:g} s (FM_REQUEST_TIMEOUT)."
            raise APIError(413, "too_slow", f"{reason} Send about {advised_rows:,} at a time.")
        yield seconds / size * (n_rows - done)
        size = max(1, min(int(size * _BLOCK_SECONDS / seconds), max_block_rows))
    handle(slice(done, n_rows))
