"""Where the work on large data runs and where its results stay: threads here, or a cluster.

A result that is kept comes back as a handle. Handles may be passed to later calls, alone or in
lists, and a result is freed when its handle is dropped.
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

from fm_core.io import map_ahead

Handle = Any
Calls = Iterable[tuple[Any, ...]]

# Small results leave holes that large ones cannot use, and glibc keeps them unless it is asked.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_TRIM_BYTES = 160 * 10**6


class Workers(Protocol):
    count: int  # calls that run at once

    def fetch(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        """Each call's result, in order."""

    def keep(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        """Each call returns a summary and `kept` more values. Gives the summary and handles."""

    def share(self, value: Any) -> Handle:
        """Send once what many calls need."""


def itself(value: Any) -> Any:
    return value


class _Kept:
    def __init__(self, load: Callable[[], Any]) -> None:
        self.load = load


def _resolved(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_resolved(item) for item in argument]
    return argument.load() if isinstance(argument, _Kept) else argument


def _read_back(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)  # this process wrote it, in a folder that only its user can open


class Threads:
    """Keeps results in memory up to `room` bytes, and the rest in files under `scratch`."""

    def __init__(self, count: int, room: int, scratch: Path) -> None:
        self.count, self.spilled, self._released = count, False, 0
        self._room, self._scratch, self._lock = room, scratch, threading.RLock()

    def fetch(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        return map_ahead(lambda call: function(*map(_resolved, call)), calls, self.count)

    def keep(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        def run(*arguments: Any) -> tuple[Any, list[Handle]]:
            summary, *values = function(*arguments)
            return summary, [self.store(value) for value in values]

        return self.fetch(run, calls)

    def share(self, value: Any) -> Handle:
        return value

    def store(self, value: Any) -> _Kept:
        size = 0 if value is None else value.nbytes
        if self._reserve(size):
            handle = _Kept(partial(itself, value))
            weakref.finalize(handle, self._release, size)
            return handle
        self.spilled = True
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            pickle.dump(value, file, protocol=5)
        handle = _Kept(partial(_read_back, Path(file.name)))
        weakref.finalize(handle, Path(file.name).unlink, missing_ok=True)
        return handle

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            self._room -= size if fits else 0
            return fits

    def _release(self, size: int) -> None:
        with self._lock:
            self._room, self._released = self._room + size, self._released + size
            if self._released > _TRIM_BYTES and _trim:
                self._released = 0
                _trim(0)
