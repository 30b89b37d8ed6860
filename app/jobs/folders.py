"""The folders in which jobs keep their uploads and scratch files."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from app.jobs.files import store_upload
from fm_core.errors import FMError
from fm_core.storage.atomic import sync_folder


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
