"""Make scoring threads share the GIL fairly with the event loop.

The loop takes the GIL anew for each socket event, and waits a whole switch interval whenever a busy
thread holds it. This convoy effect would limit it to a few hundred requests a second. So a thread
works for a short time slice, and then pauses until the loop has caught up.
"""

import asyncio
import threading
from contextlib import suppress
from time import perf_counter

_TIME_SLICE_SECONDS = 0.004
_PAUSE_ITERATIONS = 4
"""A request on a new connection needs about this many iterations of the loop."""
_MAX_PAUSE_SECONDS = 0.1


class _ThreadState(threading.local):
    loop: asyncio.AbstractEventLoop | None = None
    slice_ends = 0.0


_state = _ThreadState()


def share_gil_with(loop: asyncio.AbstractEventLoop) -> None:
    """Name the event loop to which this thread yields."""
    _state.loop = loop


def yield_to_loop() -> None:
    """Pause while the loop catches up, if this thread's time slice is over. It is cheap to call."""
    if (loop := _state.loop) and perf_counter() > _state.slice_ends:
        caught_up = threading.Event()
        with suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(_set_after_iterations, _PAUSE_ITERATIONS, caught_up)
            caught_up.wait(_MAX_PAUSE_SECONDS)
        _state.slice_ends = perf_counter() + _TIME_SLICE_SECONDS


def _set_after_iterations(iterations: int, event: threading.Event) -> None:
    if iterations:
        asyncio.get_running_loop().call_soon(_set_after_iterations, iterations - 1, event)
    else:
        event.set()
