"""The interface for running work on large data, and its implementation with local threads.

A result can stay where it was computed, and then comes back as a handle. A later call that is given
a handle, alone or in a list, receives the value. The value is freed when its handle is dropped.
"""

import ctypes
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from fm_core.parallel.readahead import map_ahead

Handle = Any
Calls = Iterable[tuple[Any, ...]]
"""The positional arguments of each call, as for `itertools.starmap`."""

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_TRIM_BYTES = 160 * 10**6
"""After this many bytes are freed, glibc is asked to return free memory to the system.

Small results leave holes in the heap that large ones cannot use, and glibc would keep them.
"""


class Workers(Protocol):
    """Local threads or a Dask cluster, behind one interface."""

    count: int
    """How many calls run at once."""

    def starmap(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        """Call `function` with each tuple of arguments, and yield the results in order."""

    def persist(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        """Run the calls, but leave most of each result with the workers.

        Each call returns a small summary and then `kept` more values. This yields the summary, with
        a list of handles to those values.
        """

    def broadcast(self, value: Any) -> Handle:
        """Send a value that many calls need only once, and return a handle to it."""


def identity(value: Any) -> Any:
    """Return the argument. Mapping this over handles fetches their values."""
    return value


class _LocalHandle:
    """A value that is held in memory or spilled to a file. `load()` returns it."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load


def _resolve(argument: Any) -> Any:
    """Replace a handle by its value, also inside lists."""
    if isinstance(argument, list):
        return [_resolve(item) for item in argument]
    return argument.load() if isinstance(argument, _LocalHandle) else argument


def _load_spilled(path: Path) -> Any:
    """Unpickle a file that this process wrote, in a folder that only its user can open."""
    with path.open("rb") as file:
        return pickle.load(file)


class ThreadWorkers:
    """The `Workers` protocol on a thread pool.

    Results stay in memory up to `capacity` bytes, and the rest spill to files in the folder
    `scratch`.
    """

    def __init__(self, count: int, capacity: int, scratch: Path) -> None:
        self.count, self.spilled, self._released = count, False, 0
        self._free, self._scratch, self._lock = capacity, scratch, threading.RLock()

    def starmap(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        return map_ahead(lambda call: function(*map(_resolve, call)), calls, self.count)

    def persist(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        def run(*arguments: Any) -> tuple[Any, list[Handle]]:
            summary, *values = function(*arguments)
            return summary, [self.store(value) for value in values]

        return self.starmap(run, calls)

    def broadcast(self, value: Any) -> Handle:
        return value

    def store(self, value: Any) -> _LocalHandle:
        """Keep a value, which is None or has `nbytes`, and return its handle."""
        size = 0 if value is None else value.nbytes
        if self._reserve(size):
            handle = _LocalHandle(partial(identity, value))
            weakref.finalize(handle, self._release, size)
            return handle
        self.spilled = True
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            pickle.dump(value, file, protocol=5)
        handle = _LocalHandle(partial(_load_spilled, Path(file.name)))
        weakref.finalize(handle, Path(file.name).unlink, missing_ok=True)
        return handle

    def _reserve(self, size: int) -> bool:
        """Take `size` bytes of the capacity if they are free, and say whether they were."""
        with self._lock:
            fits = size <= self._free
            self._free -= size if fits else 0
            return fits

    def _release(self, size: int) -> None:
        """Give a freed value's bytes back to the capacity."""
        with self._lock:
            self._free, self._released = self._free + size, self._released + size
            if self._released > _TRIM_BYTES and _malloc_trim:
                self._released = 0
                _malloc_trim(0)
