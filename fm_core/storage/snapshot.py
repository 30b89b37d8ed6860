"""Copy a file into memory, once for all the workers of a server.

A mapped file would change under a running process when someone copies over it, and would end that
process with SIGBUS when it is cut short. So a model is read from a copy.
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
    """The whole of an open file that is not empty, read-only and aligned to a page."""
    if (parent := multiprocessing.parent_process()) and hasattr(os, "memfd_create"):
        with suppress(OSError):  # without locks or /proc, each worker keeps a copy of its own
            status = os.fstat(file.fileno())
            name = f"fm-{status.st_dev}-{status.st_ino}-{status.st_ctime_ns}-{status.st_size}"
            return _shared_copy(file, name, parent.pid)
    return private_copy(file)


def private_copy(file: BinaryIO) -> memoryview:
    """Like `snapshot`, but for this process alone, so the file needs no descriptor."""
    # Populating the pages in one call is quicker than a fault for each.
    flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
    pages = mmap.mmap(-1, file.seek(0, os.SEEK_END), flags=flags)
    file.seek(0)
    return memoryview(pages)[: file.readinto(pages)].toreadonly()  # type: ignore[attr-defined]


def _shared_copy(file: BinaryIO, name: str, parent: int | None) -> memoryview:
    """Map a sibling's copy, or make one. It lives for as long as any worker has it mapped."""
    import psutil  # slow to import, and a lone worker does without it

    fcntl.flock(file, fcntl.LOCK_EX)  # held until the file is closed, so that one worker copies
    for sibling in psutil.Process(parent).children():
        for link in Path(f"/proc/{sibling.pid}/fd").glob("*"):
            with suppress(OSError):  # descriptors come and go
                if str(link.readlink()) == f"/memfd:{name} (deleted)":
                    return _mapped(link, name)
    with os.fdopen(os.memfd_create(name), "wb") as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
        return _mapped(Path(f"/proc/self/fd/{copy.fileno()}"), name)


def _mapped(link: Path, name: str) -> memoryview:
    with link.open("rb") as copy:
        if name not in str(Path(f"/proc/self/fd/{copy.fileno()}").readlink()):
            raise FileNotFoundError("The sibling has given that descriptor to another file.")
        return memoryview(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))
