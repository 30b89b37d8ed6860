"""Write files atomically, so that a reader or a crash finds either the old content or the new."""

import errno
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fm_core.storage.paths import local_path
from fm_core.storage.permissions import create_private, make_private, open_private

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
"""The name of the temporary file that is renamed into place."""


@contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `path` if the block succeeds.

    A rename would replace a pipe, a device or a symbolic link itself. So a pipe or device is
    written directly, and a link is followed. With `private`, other users cannot read the new file.
    """
    path = local_path(path, "The output file")
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with os.fdopen(create_private(partial), "wb") if private else partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def overwrite(path: Path, json_text: bytes) -> None:
    """Write JSON over a file's own blocks, which works on a full disk but is not atomic.

    The file first grows by trailing spaces, so that it is still valid JSON if there is no room. The
    modification time is set again at the end, because readers watch it and a write sets it before
    the new bytes are there.
    """
    with os.fdopen(open_private(path), "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b" " * (len(json_text) - size))
        file.flush()
        file.seek(0)
        file.write(json_text.ljust(size))
        file.flush()
        os.fsync(file.fileno())
        with suppress(PermissionError):  # Only the owner may set the time.
            os.utime(file.fileno(), ns=(time.time_ns(), time.time_ns()))


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def quarantine(path: Path) -> Path:
    """Rename a damaged file so that a new one can take its place, and return its new path."""
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    kept = path.rename(path.with_name(f"{path.name}.damaged-{when}-{secrets.token_hex(2)}"))
    make_private(kept)
    return kept


def remove_partials(path: Path) -> None:
    """Remove the temporary files of killed writers. Nobody may be writing `path` now."""
    for sibling in path.parent.glob(".*.partial"):
        if (match := _PARTIAL.fullmatch(sibling.name)) and match[1] == path.name:
            sibling.unlink()


def sync_folder(folder: Path) -> None:
    """Make a rename inside `folder` survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
