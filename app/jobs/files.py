"""The files that jobs read: uploads in the job's own folder, and paths inside FM_DATA_DIR."""

import os
import re
import shutil
from pathlib import Path, PurePath
from typing import BinaryIO

from app.errors import APIError
from fm_core.errors import DataError, quoted
from fm_core.file_discovery import data_files
from fm_core.storage.atomic import atomic_write


def resolve_data_path(data_dir: Path, pattern: str) -> list[Path]:
    """Return the files that a path, a folder or a glob names, all of them inside `data_dir`.

    Links are followed, but never out of `data_dir`. The returned paths keep their links, because a
    folder's name may hold the value of a column.
    """
    root = data_dir.resolve()
    outside = APIError(403, "path_refused", f"{quoted(pattern)} is not inside FM_DATA_DIR.")
    given = PurePath(pattern)
    if given.is_absolute():
        prefixes = [folder for folder in (root, data_dir) if given.is_relative_to(folder)]
        if not prefixes:
            raise outside
        given = given.relative_to(prefixes[0])
    if ".." in given.parts:
        raise outside
    if not given.parts:  # This is more likely an unset variable than a wish for every file.
        raise DataError("path must name a file, a folder or a glob inside FM_DATA_DIR.")

    def require_inside(path: Path) -> None:
        if not path.resolve().is_relative_to(root):
            raise outside

    named = root / given
    try:
        require_inside(named)
        if named.is_file():
            return [named]
        matches = [named] if named.exists() else sorted(root.glob(str(given)))
        if files := data_files(named, matches, require_inside):
            return files
    except DataError:
        raise
    except (ValueError, OSError, RuntimeError, IndexError):
        pass  # The path holds a NUL, is too long, or runs through a loop of links.
    raise DataError(f"No file in FM_DATA_DIR matches {quoted(pattern)}.")


def store_upload(folder: Path, filename: str | None, content: BinaryIO) -> Path:
    """Copy an upload into a folder. Its extension helps to tell its format, so that is kept."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", filename or "")[-80:].lstrip("._-")
    path = folder / (plain or "upload")
    with atomic_write(path) as file:
        os.fchmod(file.fileno(), 0o600)
        shutil.copyfileobj(content, file, 1 << 20)
    return path
