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
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from app.jobs.files import store_upload
from app.jobs.store import JobStore
from fm_core.errors import FMError
from fm_core.storage.atomic import sync_folder

_JOB_ID = re.compile("[0-9a-f]{32}")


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

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def sweep(self, jobs: JobStore) -> None:
        """Remove what cancelled jobs and killed workers left."""
        if names := [path.name for path in self.root.iterdir() if _JOB_ID.fullmatch(path.name)]:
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
