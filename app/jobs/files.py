"""The files that jobs read: uploads in the job's own folder, and paths inside FM_DATA_DIR."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO

from app.errors import Refusal
from fm_core.errors import DataError, FMError, quoted
from fm_core.storage.atomic import replacing, sync_folder


def inside(data_dir: Path, pattern: str) -> list[Path]:
    """The files that a path or glob names. Links are followed, but never out of the folder."""
    root = data_dir.resolve()
    outside = Refusal(403, "path_refused", f"{quoted(pattern)} is not inside FM_DATA_DIR.")
    given = PurePath(pattern)
    if given.is_absolute():
        prefixes = [folder for folder in (root, data_dir) if given.is_relative_to(folder)]
        if not prefixes:
            raise outside
        given = given.relative_to(prefixes[0])
    if ".." in given.parts:
        raise outside
    try:
        matches = [] if (root / given).exists() else sorted(root.glob(str(given)))
        found = [path.resolve() for path in matches or [root / given]]
    except (ValueError, OSError, RuntimeError, IndexError):  # a NUL, too long, or a loop of links
        found = []
    if not all(path.is_relative_to(root) for path in found):
        raise outside
    if files := [path for path in found if path.is_file()]:
        return files
    raise DataError(f"No file in FM_DATA_DIR matches {quoted(pattern)}.")


def store_upload(folder: Path, filename: str | None, content: BinaryIO) -> Path:
    """Copy an upload into a folder. Its extension helps to tell its format, so that is kept."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", filename or "")[-80:].lstrip("._-")
    path = folder / (plain or "upload")
    with replacing(path) as file:
        shutil.copyfileobj(content, file, 1 << 20)
    return path


class JobFolders:
    """One folder for each unfinished job, or for an upload that a request is still using."""

    def __init__(self, home: Path) -> None:
        self.root = home / "jobs"
        self.root.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def new(self, name: str) -> Iterator[Path]:
        """An empty folder, which no sweep touches during the block, and which a failure removes."""
        with self._locked(fcntl.LOCK_SH):
            (self.root / name).mkdir()
            try:
                sync_folder(self.root)
                yield self.root / name
            except BaseException:
                self.remove(name)
                raise

    @contextmanager
    def holding(self, filename: str, content: BinaryIO) -> Iterator[Path]:
        """An upload as a file that lasts for the block."""
        with self.new(uuid.uuid4().hex) as folder:
            try:
                yield store_upload(folder, filename, content)
            except FMError as error:
                error.args = (str(error).replace(f"{folder}{os.sep}", ""),)
                raise
            self.remove(folder.name)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def sweep(self, in_use: Callable[[], set[str]]) -> None:
        """Remove what cancelled jobs and killed workers left."""
        if names := {path.name for path in self.root.iterdir()}:
            try:
                with self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                    for name in names - in_use():
                        self.remove(name)
            except BlockingIOError:
                return  # an upload is arriving, so the next sweep does it
