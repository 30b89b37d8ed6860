"""The folders in which jobs keep their uploads and scratch files.

FM_HOME/jobs may also hold the user's own files. A folder is ours only if it holds our marker, or if
a job record names it.
"""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from app.jobs.files import store_upload
from app.jobs.store import JobStore
from fm_core.errors import FMError
from fm_core.storage.atomic import sync_folder
from fm_core.storage.permissions import open_private

_JOB_ID = re.compile("[0-9a-f]{32}")
_PRIVATE = 0o700


def open_lock(path: Path) -> IO[bytes]:
    """A file whose `flock` holds across the hosts that share it over NFS.

    There it must be a regular file, readable for a shared lock and writable for an exclusive one.
    """
    return os.fdopen(open_private(path), "r+b")


class JobFolders:
    """One folder for each unfinished job, or for an upload that a request is still using."""

    def __init__(self, home: Path) -> None:
        self.root, self._lock_path = home / "jobs", home / "jobs.lock"
        with suppress(OSError):  # scoring needs no folder, and `new` tries again
            self.root.mkdir(_PRIVATE, parents=True, exist_ok=True)

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        with open_lock(self._lock_path) as lock:
            fcntl.flock(lock, how)
            yield

    @contextmanager
    def new(self, name: str) -> Iterator[Path]:
        """An empty folder, which no sweep touches during the block, and which a failure removes."""
        self.root.mkdir(_PRIVATE, parents=True, exist_ok=True)
        with self._locked(fcntl.LOCK_SH):
            (self.root / name).mkdir(_PRIVATE)
            try:
                self._marker(name).touch()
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

    def make_private(self, name: str) -> None:
        """Release 0.1.0 left the folders of queued jobs readable by all."""
        with suppress(OSError):  # it is gone, or another user's
            (self.root / name).chmod(_PRIVATE)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def sweep(self, jobs: JobStore) -> None:
        """Remove what cancelled jobs and killed workers left."""
        if names := [path.name for path in self.root.glob("*") if _JOB_ID.fullmatch(path.name)]:
            try:
                with self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                    statuses = jobs.statuses(names)
                    for name in names:
                        is_ours = name in statuses or os.path.lexists(self._marker(name))
                        if is_ours and statuses.get(name) not in ("queued", "running"):
                            self.remove(name)
            except BlockingIOError:
                return  # an upload is arriving, so the next sweep does it

    def _marker(self, name: str) -> Path:
        # It repeats the folder's name, so that a user's renamed copy is not marked.
        return self.root / name / f".fm-job-{name}"
