"""Replace a file so that a reader, or a crash, finds the whole old one or the whole new one."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fm_core.storage.paths import local_path

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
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
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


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
