"""Background work that repeats at an interval."""

import logging
import threading
from collections.abc import Callable

from app.logs import describe_exception, log_event


class PeriodicTask:
    """Call a function in a thread of its own, pausing `interval` seconds before each call.

    An exception does not end the thread. Of several failures in a row, only the first is logged.
    """

    def __init__(self, function: Callable[[], None], interval: float) -> None:
        self._function, self.interval, self._failing = function, interval, False
        self.stopping, self._woken = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._loop, name=function.__name__, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Make the next call without waiting for the interval to pass."""
        self._woken.set()

    def stop(self) -> None:
        """End the thread, and wait for a call that is under way."""
        self.stopping.set()
        self.wake()
        self._thread.join()

    def run_once(self) -> None:
        try:
            self._function()
            self._failing = False
        except Exception as error:
            if not self._failing:
                details = describe_exception(error)
                log_event("chore_failed", logging.ERROR, chore=self._thread.name, **details)
            self._failing = True

    def _loop(self) -> None:
        while not self.stopping.is_set():
            self._woken.wait(self.interval)
            self._woken.clear()
            if not self.stopping.is_set():
                self.run_once()
