"""Locks that exclude other threads, other processes, and other hosts that share the folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fm_core.storage.permissions import open_private


@contextmanager
def locked(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold `flock` on a file, which is created if needed. With LOCK_NB, raises BlockingIOError.

    NFS sends `flock` to its server only for a regular file that is open for writing; a lock on a
    folder stays on one host. `lockf` would not do, because all threads of a process share it.
    """
    descriptor = open_private(path)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
