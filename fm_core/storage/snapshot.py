"""Copy a file into memory, once for all the worker processes of a server.

A memory-mapped file would change under a running process when someone copies over it, and would end
that process with SIGBUS if it were truncated. So a model is read from a copy.
"""

import fcntl
import mmap
import multiprocessing
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def snapshot(file: BinaryIO) -> memoryview:
    """Return a read-only, page-aligned copy of an open file that is not empty.

    Worker processes on Linux share one copy. Without file locks or /proc, each keeps its own.
    """
    if (parent := multiprocessing.parent_process()) and hasattr(os, "memfd_create"):
        with suppress(OSError):
            status = os.fstat(file.fileno())
            name = f"fm-{status.st_dev}-{status.st_ino}-{status.st_ctime_ns}-{status.st_size}"
            return _shared_copy(file, name, parent.pid)
    return private_copy(file)


def private_copy(file: BinaryIO) -> memoryview:
    """Like `snapshot`, but for this process alone, so the file needs no descriptor.

    MAP_POPULATE allocates the pages in one call, which is quicker than a page fault for each.
    """
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
    pages = mmap.mmap(-1, file.seek(0, os.SEEK_END), flags=flags)
    file.seek(0)
    return memoryview(pages)[: file.readinto(pages)].toreadonly()  # type: ignore[attr-defined]


def _shared_copy(file: BinaryIO, name: str, parent: int | None) -> memoryview:
    """Map the memfd of this name that a sibling process holds, or else create it.

    The copy lives for as long as any worker has it mapped. The lock is held until `file` is closed,
    so that only one worker copies. psutil is imported late, because a lone worker never needs it.
    """
    import psutil

    fcntl.flock(file, fcntl.LOCK_EX)
    for sibling in psutil.Process(parent).children():
        for link in Path(f"/proc/{sibling.pid}/fd").glob("*"):
            with suppress(OSError):  # The sibling may close a descriptor at any time.
                if str(link.readlink()) == f"/memfd:{name} (deleted)":
                    return _map_memfd(link, name)
    with os.fdopen(os.memfd_create(name), "wb") as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
        return _map_memfd(Path(f"/proc/self/fd/{copy.fileno()}"), name)


def _map_memfd(link: Path, name: str) -> memoryview:
    """Map the file behind a link in /proc, after checking that it is still the named memfd."""
    with link.open("rb") as copy:
        if name not in str(Path(f"/proc/self/fd/{copy.fileno()}").readlink()):
            raise FileNotFoundError("The sibling has given that descriptor to another file.")
        return memoryview(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))
