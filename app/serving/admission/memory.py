"""Budgets for the bytes of requests and responses that a worker holds at once."""

import threading

from app.errors import overloaded


class MemoryPool:
    """A budget of `size` bytes, which requests share through their reservations."""

    def __init__(self, size: int) -> None:
        self._size, self._used, self._lock = size, 0, threading.Lock()

    def resize(self, old_size: int, new_size: int) -> None:
        """Change one request's share, or raise a 503 if the growth does not fit.

        A request that is alone always fits, because its own size limit has already allowed it.
        """
        with self._lock:
            others = self._used - old_size
            if new_size and others and others + new_size > self._size:
                raise overloaded()
            self._used = others + new_size


class Reservation:
    """One request's share of one pool."""

    _pool: MemoryPool | None = None
    _size = 0

    def reserve(self, pool: MemoryPool, size: int) -> None:
        """Grow the share to `size` bytes, giving up any share of another pool."""
        if pool is not self._pool:
            self.release()
        if size > self._size:
            pool.resize(self._size, size)
            self._pool, self._size = pool, size

    def release(self) -> None:
        if self._pool:
            self._pool.resize(self._size, 0)
            self._pool, self._size = None, 0
