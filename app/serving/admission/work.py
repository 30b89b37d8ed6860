"""A request's work as a series of short steps, so that it can be moved, refused or dropped."""

from collections.abc import Callable, Generator
from time import thread_time
from typing import Any, Generic, TypeVar

from app.errors import APIError
from app.serving.admission.gil import give_way

Result = TypeVar("Result")

# Between steps, the generator yields the seconds of work that it expects to remain. Or it yields a
# call that may block, such as loading a model, and is sent the call's result.
Steps = Generator[float | Callable[[], Any], Any, Result]

_FIRST_BLOCK = 8  # rows
_BLOCK_SECONDS = 0.004
_ENOUGH_TO_JUDGE = 0.2  # seconds


class Work(Generic[Result]):
    result: Result

    def __init__(self, steps: Steps[Result], seconds_left: float) -> None:
        self._steps, self.seconds_left = steps, seconds_left
        self.done = self.abandoned = False
        self.blocked_on: Callable[[], Any] | None = None
        self._reply: Any = None

    def advance(self, ceiling: float) -> None:
        """Take steps until it is done or blocked, or more than `ceiling` seconds remain."""
        try:
            while not self.abandoned:
                give_way()
                reply, self._reply = self._reply, None
                step = self._steps.send(reply)
                if callable(step):
                    self.blocked_on = step
                    return
                self.seconds_left = step
                if step > ceiling:
                    return
        except StopIteration as stop:
            self.result, self.done = stop.value, True

    def unblock(self) -> None:
        call, self.blocked_on = self.blocked_on, None
        if call and not self.abandoned:
            self._reply = call()


def in_blocks(
    count: int, handle: Callable[[slice], None], largest: int, time_limit: float
) -> Steps[None]:
    """Handle `count` rows in blocks of a few milliseconds, yielding the seconds that remain.

    The cost of a row is measured as it goes, so it is right for any model, route and machine.
    """
    done, size, timed_rows, timed_seconds = 0, min(_FIRST_BLOCK, largest), 0, 0.0
    while count - done > size:
        began = thread_time()
        handle(slice(done, done + size))
        seconds = max(thread_time() - began, 1e-6)
        if done:  # the first block may also have compiled a kernel
            timed_rows, timed_seconds = timed_rows + size, timed_seconds + seconds
        done += size
        if timed_seconds > _ENOUGH_TO_JUDGE and timed_seconds / timed_rows * count > time_limit:
            fit = int(time_limit / 2 * timed_rows / timed_seconds)
            raise APIError(
                413,
                "too_slow",
                f"These rows would take over {time_limit:g} s (FM_REQUEST_TIMEOUT). "
                f"Send about {fit:,} at a time.",
            )
        yield seconds / size * (count - done)
        size = max(1, min(int(size * _BLOCK_SECONDS / seconds), largest))
    handle(slice(done, count))
