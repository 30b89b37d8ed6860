"""Budgets for the bytes of requests and responses that a worker holds at once."""

import threading

from app.serving.admission import overloaded


class MemoryPool:
    def __init__(self, size: int) -> None:
        self._size, self._used, self._lock = size, 0, threading.Lock()

    def grow(self, held: int, wanted: int) -> None:
        """Raise one holder's share. A lone holder always fits, since its own limit allows it."""
        with self._lock:
            others = self._used - held
            if others and others + wanted > self._size:
                raise overloaded()
            self._used = others + wanted

    def release(self, held: int) -> None:
        with self._lock:
            self._used -= held


class Reservation:
    """One request's share of one pool."""

    __slots__ = ("_held", "_pool")

    def __init__(self) -> None:
        self._pool: MemoryPool | None = None
        self._held = 0

    def hold(self, pool: MemoryPool, size: int) -> None:
        if pool is not self._pool:
            self.release()
        if size > self._held:
            pool.grow(self._held, size)
            self._pool, self._held = pool, size

    def release(self) -> None:
        if self._pool:
            self._pool.release(self._held)
            self._pool, self._held = None, 0
