"""Replace a file so that a reader, or a crash, finds the whole old one or the whole new one."""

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
from fm_core.storage.permissions import create_private, open_private, restrict

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A file whose content takes the place of `path` once the block succeeds."""
    path = local_path(path, "The output file")
    # A rename would replace a pipe, a device or a link instead of writing through it.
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
    """Write JSON over a file's own blocks, which a full disk allows. A crash may tear the file."""
    with os.fdopen(open_private(path), "r+b") as file:
        # The file first grows by spaces, so that it is still valid if there is no room.
        size = file.seek(0, os.SEEK_END)
        file.write(b" " * (len(json_text) - size))
        file.flush()
        file.seek(0)
        file.write(json_text.ljust(size))
        file.flush()
        os.fsync(file.fileno())
        # Readers watch this time, and a write sets it before the new bytes are there.
        with suppress(PermissionError):  # Only the owner may set it.
            os.utime(file.fileno(), ns=(time.time_ns(), time.time_ns()))


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def set_aside(path: Path) -> Path:
    """Rename a damaged file, so that a new one can take its place. Returns where it now is."""
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    kept = path.rename(path.with_name(f"{path.name}.damaged-{when}-{secrets.token_hex(2)}"))
    restrict(kept)
    return kept


def remove_partials(path: Path) -> None:
    """Remove what killed writers of `path` left. Call it only when nobody is writing `path`."""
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
