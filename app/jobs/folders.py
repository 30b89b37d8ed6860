"""The folders in which jobs keep their uploads and scratch files.

FM_HOME/jobs may also hold the user's own files. A folder is ours only if it holds our marker, or if
a job record names it.
"""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from app.jobs.files import store_upload
from app.jobs.schemas import JobStatus
from fm_core.storage.atomic import sync_folder
from fm_core.storage.locks import file_lock

_is_job_id = re.compile("[0-9a-f]{32}").fullmatch
_PRIVATE = 0o700


class JobFolders:
    """One folder for each unfinished job, or for an upload that a request is still using."""

    def __init__(self, home: Path) -> None:
        self.root, self._lock_path = home / "jobs", home / "jobs.lock"
        with suppress(OSError):  # Scoring needs no folder, and `create` tries again.
            self.root.mkdir(_PRIVATE, parents=True, exist_ok=True)

    @contextmanager
    def create(self, name: str) -> Iterator[Path]:
        """Yield a new folder, which `remove_stale` spares meanwhile and a failure removes."""
        self.root.mkdir(_PRIVATE, parents=True, exist_ok=True)
        with file_lock(self._lock_path, fcntl.LOCK_SH):
            (self.root / name).mkdir(_PRIVATE)
            try:
                self._marker(name).touch()
                sync_folder(self.root)
                yield self.root / name
            except BaseException:
                self.remove(name)
                raise

    @contextmanager
    def temporary_upload(self, filename: str, content: BinaryIO) -> Iterator[Path]:
        """Store an upload in a file that lasts for the block."""
        with self.create(uuid.uuid4().hex) as folder:
            yield store_upload(folder, filename, content)
            self.remove(folder.name)

    def make_private(self, name: str) -> None:
        """Restrict a job's folder, which release 0.1.0 left readable by all."""
        with suppress(OSError):  # The folder may be gone, or belong to another user.
            (self.root / name).chmod(_PRIVATE)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def remove_stale(self, get_statuses: Callable[[list[str]], dict[str, JobStatus]]) -> None:
        """Remove the folders that cancelled jobs and killed workers have left.

        While an upload is arriving this does nothing, and leaves the work to the next call.
        """
        if not (names := [path.name for path in self.root.glob("*") if _is_job_id(path.name)]):
            return
        with suppress(BlockingIOError), file_lock(self._lock_path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            statuses = get_statuses(names)
            for name in names:
                is_ours = name in statuses or os.path.lexists(self._marker(name))
                if is_ours and statuses.get(name) not in ("queued", "running"):
                    self.remove(name)

    def _marker(self, name: str) -> Path:
        """The marker repeats the folder's name, so that a user's renamed copy is not marked."""
        return self.root / name / f".fm-job-{name}"
