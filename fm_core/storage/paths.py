"""Paths that users give for what we store."""

import os
import re
from pathlib import Path

from fm_core.errors import OptionError, quoted

# Path("s3://bucket") is already "s3:/bucket", so one slash is enough.
_SCHEME = re.compile(r"([^/]+):(?:/|$)")


def local_path(path: str | os.PathLike[str], what: str) -> Path:
    """The path with `~` expanded. A URL is refused, or it would name a local folder like `s3:`."""
    if url := _SCHEME.match(os.fspath(path)):
        shown = quoted(f"{url[1]}://...")  # the rest may hold a password
        raise OptionError(f"{what} must be a local path, not a URL such as {shown}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on ~draft.fm)


def home_folder(home: str | os.PathLike[str] | None = None) -> Path:
    """The given folder, else FM_HOME, else ./.fm."""
    return local_path(home or os.environ.get("FM_HOME") or ".fm", "FM_HOME").absolute()
