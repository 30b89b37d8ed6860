"""The files that jobs read: uploads in the job's own folder, and paths inside FM_DATA_DIR."""

import re
import shutil
from pathlib import Path, PurePath
from typing import BinaryIO

from app.errors import Refusal
from fm_core.errors import DataError, quoted
from fm_core.storage.atomic import replacing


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
