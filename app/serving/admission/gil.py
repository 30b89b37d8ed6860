"""Let threads with long work take turns with the event loop.

The loop takes the GIL anew for each socket event, and waits a whole switch interval each time that
a busy thread holds it. It would then read a few hundred requests a second. So a thread works for a
short turn, and then rests until the loop has caught up.
"""

import asyncio
import threading
from contextlib import suppress
from time import perf_counter

_TURN = 0.004  # seconds
_REST = 4  # iterations of the loop, which is about what a request on a new connection needs
_LONGEST_REST = 0.1  # seconds


class _ThisThread(threading.local):
    loop: asyncio.AbstractEventLoop | None = None
    turn_ends = 0.0


_thread = _ThisThread()


def take_turns_with(loop: asyncio.AbstractEventLoop | None) -> None:
    """Name the loop to which this thread gives way."""
    _thread.loop = loop


def give_way() -> None:
    """Rest while the loop catches up, if this thread's turn is over. It is cheap to call."""
    if (loop := _thread.loop) and perf_counter() > _thread.turn_ends:
        caught_up = threading.Event()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_count_down, _REST, caught_up)
            caught_up.wait(_LONGEST_REST)
        _thread.turn_ends = perf_counter() + _TURN


def _count_down(iterations: int, done: threading.Event) -> None:
    if iterations:
        asyncio.get_running_loop().call_soon(_count_down, iterations - 1, done)
    else:
        done.set()
