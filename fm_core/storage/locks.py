"""File locks that exclude other threads, other processes, and other hosts that share the folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fm_core.storage.permissions import open_private


@contextmanager
def file_lock(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold `flock` on a file, which is created if needed.

    With LOCK_NB in `how`, this raises BlockingIOError if the lock is taken.

    NFS sends `flock` to its server only for a regular file that is open for writing, so a lock on a
    folder would stay on one host. `lockf` would not do, because all threads of a process share it.
    """
    with os.fdopen(open_private(path), "r+b") as file:
        fcntl.flock(file.fileno(), how)
        yield
